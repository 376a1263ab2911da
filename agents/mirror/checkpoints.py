"""The checkpoint connector: tells the target where the source's consumer groups stand."""

import math
import time
from contextlib import ExitStack, closing
from typing import NamedTuple

from tailrace.agents import stored
from tailrace.agents.job import Connector, Schedule
from tailrace.agents.mirror.link import MirrorLink
from tailrace.agents.mirror.translator import Translator
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import TailraceError
from tailrace.core.positions import TopicPartition
from tailrace.targets.kafka import mirrormaker
from tailrace.targets.kafka.failover_settings import CheckpointSettings
from tailrace.targets.kafka.translation import AHEAD
from tailrace.wire import log
from tailrace.wire.admin import list_groups
from tailrace.wire.cluster import Cluster
from tailrace.wire.offsets import Committed, GroupOffsets
from tailrace.wire.topics import ensure_own_topic


class Checkpoint(NamedTuple):
    source_offset: int
    target: Committed


#: By group and target partition.
Checkpoints = dict[str, dict[TopicPartition, Checkpoint]]


class Checkpointer:
    """Each round compares with what the target holds, and so mends what another copy wrote."""

    def __init__(
        self, settings: CheckpointSettings, worker: WorkerSettings, stack: ExitStack
    ) -> None:
        self._settings = settings
        self._link = link = MirrorLink(settings, worker)
        client_id = f"connector-adminclient-{settings.name}"
        self._source = stack.enter_context(Cluster(link.source_admin, client_id))
        self._target = stack.enter_context(Cluster(link.home, client_id))
        self._admin = stack.enter_context(Cluster(link.home_admin, client_id))
        self._translator = Translator(self._target, self._is_copy)
        self._log = log.Tail(self._target, settings.checkpoints_topic)
        self._written: dict[bytes, bytes] = {}
        self._groups: list[str] = []
        self._list_at = -math.inf

    def schedule(self) -> Schedule:
        settings = self._settings
        chores = (
            (self.emit, settings.emits, settings.emit_interval),
            (self.sync, settings.syncs, settings.sync_interval),
        )
        return {chore: interval for chore, is_on, interval in chores if is_on and settings.enabled}

    async def emit(self) -> list[str]:
        topic, full = self._settings.checkpoints_topic, self._target.prefix.full
        await ensure_own_topic(self._admin, topic, log.COMPACTED, self._settings.replicas)
        checkpoints, problems = await self._translate()
        await self._log.catch_up(self._written.update, self._written.clear)
        records = (
            mirrormaker.checkpoint(full(group), tp._replace(topic=full(tp.topic)), source, *target)
            for group, partitions in checkpoints.items()
            for tp, (source, target) in partitions.items()
        )
        if changed := [(key, value) for key, value in records if self._written.get(key) != value]:
            await log.write(self._target, topic, changed)
        return problems

    async def sync(self) -> list[str]:
        checkpoints, problems = await self._translate()
        for group, partitions in checkpoints.items():
            try:
                with closing(GroupOffsets(self._admin, group)) as offsets:
                    await offsets.advance({tp: each.target for tp, each in partitions.items()})
            except TailraceError as error:
                problems.insert(0, str(error))
        return problems

    async def _translate(self) -> tuple[Checkpoints, list[str]]:
        link, problems = self._link, list[str]()
        committed = await self._read_groups(problems)
        partitions = {
            (tp, at.offset) for offsets in committed.values() for tp, at in offsets.items()
        }
        topics = await self._source.refresh(tp.topic for tp, _ in partitions)
        translations, untranslated = await self._translator.translate(
            [(link.at_home(tp), offset) for tp, offset in partitions if tp.topic in topics],
            {link.home_topic(name): topic.id for name, topic in topics.items()},
        )
        problems += [f"{tp} gets no checkpoints: {why}" for tp, why in sorted(untranslated.items())]
        checkpoints: Checkpoints = {}
        for group, offsets in committed.items():
            for tp, (offset, metadata) in offsets.items():
                copy = link.at_home(tp)
                if found := translations.get((copy, offset)):
                    # A Tailrace sink's metadata speaks of the source's log.
                    kept = "" if stored.from_metadata(tp, metadata) else metadata
                    checkpoint = Checkpoint(offset, Committed(found.offset, kept))
                    checkpoints.setdefault(group, {})[copy] = checkpoint
                    # A group that keeps up is often a moment ahead, which is no fault.
                    if found.doubt not in (None, AHEAD):
                        problems.append(f"group {group} may re-read in {copy}: {found.doubt}")
        return checkpoints, problems

    async def _read_groups(self, problems: list[str]) -> dict[str, dict[TopicPartition, Committed]]:
        settings, committed = self._settings, {}
        if time.monotonic() >= self._list_at:
            groups, faults = await list_groups(self._source)
            problems += faults
            self._groups = sorted(filter(settings.wants_group, groups))
            if not faults:
                refreshes = settings.refreshes_groups and settings.groups_interval >= 0
                self._list_at = (
                    time.monotonic() + settings.groups_interval if refreshes else math.inf
                )
        for group in self._groups:
            try:
                with closing(GroupOffsets(self._source, group)) as offsets:
                    found = await offsets.read_all()
            except TailraceError as error:
                problems.append(str(error))
            else:
                committed[group] = {tp: at for tp, at in found.items() if self._link.selects(tp[0])}
        return committed

    def _is_copy(self, topic: str) -> bool:
        start = f"{self._settings.source_alias}{self._settings.separator}"
        names = (topic, topic.removeprefix(start))
        return any(self._link.selects(n) and self._link.home_topic(n) == topic for n in names)


CONNECTOR = Connector(
    CheckpointSettings, kind="source", chores=lambda *given: Checkpointer(*given).schedule()
)

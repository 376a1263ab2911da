"""The checkpoint connector: tells the target where the source's consumer groups stand."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing

from tailrace.agents.job import Connector, Schedule
from tailrace.agents.mirror.link import MirrorLink
from tailrace.agents.mirror.notes import checkpoint_of
from tailrace.agents.mirror.passage import Move, Passage, Place
from tailrace.agents.mirror.probe import probe_checkpoints
from tailrace.agents.mirror.ways import Way, may_be_two_way, way_out
from tailrace.config.worker import WorkerSettings
from tailrace.core.compute import compute
from tailrace.core.errors import TailraceError, Transient
from tailrace.core.positions import TopicPartition
from tailrace.core.usage import note_use
from tailrace.targets.kafka.checkpoint_log import CheckpointLog, Stamped
from tailrace.targets.kafka.failover_settings import CheckpointSettings
from tailrace.targets.kafka.translation import AHEAD, MIXED
from tailrace.wire import log
from tailrace.wire.admin import list_groups
from tailrace.wire.cluster import Cluster
from tailrace.wire.members import active_groups
from tailrace.wire.offsets import Committed, GroupOffsets
from tailrace.wire.topics import ensure_own_topic

#: A checkpoint that has not changed is written again after this many seconds, to date it.
CONFIRM_AFTER = 300.0
#: A group that keeps up is often a moment ahead, and two-way topics are mixed by design.
NO_FAULTS = (None, AHEAD, MIXED)


class Clients:
    """Those of a checkpoint connector. They connect when they are first used."""

    def __init__(
        self, settings: CheckpointSettings, worker: WorkerSettings, stack: ExitStack
    ) -> None:
        self.link = link = MirrorLink(settings, worker)
        client_id = f"connector-adminclient-{settings.name}"
        self.source, self.target, self.admin = (
            stack.enter_context(Cluster(client, client_id, lenient))
            for client, lenient in (
                (link.source_admin, True),
                (link.home, True),
                (link.home_admin, False),
            )
        )


def by_group(moves: Iterable[Move]) -> dict[str, dict[TopicPartition, Committed]]:
    offsets: dict[str, dict[TopicPartition, Committed]] = defaultdict(dict)
    for move in moves:
        offsets[move.place.group][move.place.destination] = move.commit
    return offsets


class Checkpointer:
    """Each round compares with what the target holds, and so mends what another copy wrote."""

    def __init__(
        self, settings: CheckpointSettings, worker: WorkerSettings, stack: ExitStack
    ) -> None:
        self._settings = settings
        self._clients = clients = Clients(settings, worker, stack)
        self._passage = Passage(
            clients.source, clients.target, may_be_two_way=may_be_two_way(settings)
        )
        self._log = CheckpointLog(clients.target, settings.checkpoints_topic)
        self._returns = Returns(clients.source)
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
        settings, admin = self._settings, self._clients.admin
        await ensure_own_topic(admin, settings.checkpoints_topic, log.COMPACTED, settings.replicas)
        moves, problems = await self._translate()
        await self._log.catch_up()
        if news := await compute(self._news, moves):
            await self._log.write(news)
            note_use(settings.checkpoints_topic)
        return problems

    async def sync(self) -> list[str]:
        moves, problems = await self._translate()
        for group, commits in by_group(moves).items():
            try:
                with closing(GroupOffsets(self._clients.admin, group)) as offsets:
                    await offsets.advance(commits)
            except TailraceError as error:
                problems.insert(0, str(error))
        return problems

    def _news(self, moves: Iterable[Move]) -> dict[bytes, Stamped]:
        news = {}
        for key, new in (checkpoint_of(move, self._clients.target.prefix) for move in moves):
            old = self._log.latest.get(key)
            if not old or old._replace(at=new.at) != new or new.at - old.at >= CONFIRM_AFTER:
                news[key] = new
        return news

    async def _translate(self) -> tuple[list[Move], list[str]]:
        problems = await self._list_groups()
        places, faults = await self._passage.places(self._groups, self._way_of)
        places = await self._returns.without_echoes(places)
        moves = await self._passage.moves(await self._passage.with_inverses(places))
        problems += faults.values()
        # The way back is an extra, which needs rights that a connector can do without.
        onward = [move for move in moves if not move.place.is_return]
        problems += sorted(
            {
                f"{at.destination} gets no checkpoints: {at.problem}"
                for at, to, _ in onward
                if not to
            }
        )
        problems += sorted(
            f"group {at.group} may re-read in {at.destination}: {to.doubt}"
            for at, to, _ in onward
            if to and to.doubt not in NO_FAULTS
        )
        return [move for move in moves if move.to], problems

    async def _list_groups(self) -> list[str]:
        settings = self._settings
        if time.monotonic() < self._list_at:
            return []
        groups, faults = await list_groups(self._clients.source)
        self._groups = sorted(filter(settings.wants_group, groups))
        if not faults:
            refreshes = settings.refreshes_groups and settings.groups_interval >= 0
            self._list_at = time.monotonic() + settings.groups_interval if refreshes else math.inf
        return faults

    def _way_of(self, topic: str) -> Way | None:
        if way := way_out(self._settings, self._clients.link, topic):
            return way
        original = self._settings.original_of(topic)
        return Way(original, is_return=True) if original else None


class Returns:
    """Tells a group's own offsets in a copy from those that sync has put there.

    Sent back, the latter could undo a rewind, or pass records that the copy's retention deleted.
    An offset is the group's own if it changed while the group had members, as sync is then refused.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._were_active: set[str] = set()
        self._seen: dict[tuple[str, TopicPartition], tuple[int, bool]] = {}

    async def without_echoes(self, places: Sequence[Place]) -> list[Place]:
        returns = {(at.group, at.origin): at.offset for at in places if at.is_return}
        try:
            active = await active_groups(self._cluster) if returns else set()
        except Transient:
            active = set()
        seen, recent = {}, active | self._were_active
        for key, offset in returns.items():
            before, was_own = self._seen.get(key, (offset, False))
            seen[key] = offset, was_own if offset == before else key[0] in recent
        self._seen, self._were_active = seen, active
        return [at for at in places if not at.is_return or seen[at.group, at.origin][1]]


CONNECTOR = Connector(
    CheckpointSettings,
    kind="source",
    chores=lambda *given: Checkpointer(*given).schedule(),
    probe=probe_checkpoints,
)

"""The mirror: copies batches from one cluster to another, in transactions."""

import math
import re
from collections.abc import AsyncGenerator, AsyncIterable, Collection

from tailrace.agents.job import Connector, Task
from tailrace.agents.link import Discovered, Link
from tailrace.config.worker import WorkerSettings
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal, TailraceError
from tailrace.core.events import Batch, Drain, Event, Tick
from tailrace.core.positions import TopicPartition
from tailrace.targets.kafka import offset_map
from tailrace.targets.kafka.offset_map import OffsetMap
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.targets.kafka.topics import prepare_topic
from tailrace.wire import log
from tailrace.wire.admin import Edge, ensure_own_topic, list_offsets
from tailrace.wire.batches import RawBatch
from tailrace.wire.cluster import Cluster
from tailrace.wire.outgoing import copies

# What a transaction may take beyond its interval and a session, for its last writes and commit.
COMMIT_ALLOWANCE_MS = 5000


async def mirror(
    task: Task[MirrorSettings], events: AsyncIterable[Event]
) -> AsyncGenerator[Event, None]:
    copy = _Copy(task)
    async for event in events:
        match event:
            case Batch(raw):
                await copy.send(raw)
            case Tick() if copy.is_due or task.memory.must_flush:
                await copy.commit()
            case Drain():
                await copy.commit()
        task.memory.hold(task.kafka.writer.queued)
        yield event


class _Copy:
    def __init__(self, task: Task[MirrorSettings]) -> None:
        self._task = task
        self._writer = task.kafka.writer
        self._size_limits: dict[str, int] = {}
        self._maps: dict[TopicPartition, OffsetMap] = {}
        self._sent: dict[TopicPartition, int] = {}
        self._committed_at = -math.inf

    @property
    def is_due(self) -> bool:
        elapsed = self._task.clock() - self._committed_at
        return not 0 <= elapsed < self._task.settings.commit_interval_ms / 1000

    async def send(self, raw: RawBatch) -> None:
        topic = self._task.settings.target_topic(raw.origin.topic)
        if topic not in self._size_limits:
            self._size_limits[topic] = await self._task.kafka.max_batch_size(topic)
        limit, target = self._size_limits[topic], TopicPartition(topic, raw.origin.partition)
        pieces, has_more = copies(raw, limit), True
        while has_more:
            batches, has_more = await compute(pieces.__next__)
            for batch in batches:
                if batch.size > limit:
                    self._sent[raw.origin] = offset = int(batch.offsets[0])
                    await self.commit()
                    raise Fatal(
                        f"the record at {raw.origin} offset {offset} takes {batch.size} bytes,"
                        f" and topic {topic} allows {limit}: raise its max.message.bytes"
                    )
                await self._writer.send(target, batch)
        self._sent[raw.origin] = raw.end

    async def commit(self) -> None:
        """The records, their anchors in the offset map and the positions commit as one."""
        if not self._sent:
            return
        anchors: log.Pairs = []
        for target, written in (await self._writer.flush()).items():
            if target not in self._maps:
                self._maps[target] = OffsetMap(self._task.settings.group, target)
            anchors += self._maps[target].records(written)
        await log.append(self._writer.send, offset_map.TOPIC, anchors)
        await self._task.positions.commit(self._sent)
        self._sent = {}
        self._committed_at = self._task.clock()


class MirrorLink(Link):
    def __init__(self, settings: MirrorSettings, worker: WorkerSettings) -> None:
        self._settings = settings
        self.source = settings.source
        self.home = settings.producer_target or settings.target or worker.bootstrap
        self.group = settings.group
        # Mirrors of one name from two sources must not share out each other's partitions.
        self.strategy = f"tailrace-{settings.source_alias}"
        self.offset_reset = settings.offset_reset
        refreshes = settings.refresh_enabled and settings.refresh_interval >= 0
        self.refresh_interval = max(0.1, settings.refresh_interval) if refreshes else math.inf
        self.transactional_prefix = f"{worker.group}-{settings.name}-"
        self.transactions_required = settings.exactly_once == "required"
        self.transaction_timeout_ms = settings.transaction_timeout_ms or (
            worker.task_session_timeout_ms + settings.commit_interval_ms + COMMIT_ALLOWANCE_MS
        )

    def selects(self, topic: str) -> bool:
        return self._settings.wants(topic) and not self._settings.why_skipped(topic)

    def home_topic(self, topic: str) -> str:
        return self._settings.target_topic(topic)

    async def check_first_start(
        self, home: Cluster, partitions: Collection[TopicPartition]
    ) -> None:
        if self.offset_reset == "latest" or self._settings.filled_target == "append":
            return
        targets = [self.at_home(tp) for tp in partitions]
        starts = await list_offsets(home, targets, Edge.EARLIEST)
        for target, end in (await list_offsets(home, targets, Edge.END)).items():
            if end > starts[target]:
                raise Fatal(
                    f"{target} holds records that this connector did not write. If another mirror"
                    " did, copying from the start would double them. Set"
                    " tailrace.filled.target=append to copy all the same"
                )

    async def discover(self, source: Cluster, home: Cluster) -> Discovered:
        settings, found = self._settings, Discovered()
        await ensure_own_topic(home, offset_map.TOPIC, log.COMPACTED)
        topics = await source.refresh()
        if source.id == home.id and settings.keeps_names:
            raise Fatal("source and target are one cluster: topics would be copied into themselves")
        own_copies = settings.target_topic("") if source.id == home.id else None
        for name in (pattern.pattern for pattern in settings.topics):
            if re.fullmatch(r"[\w.-]+", name) and not any(re.fullmatch(name, t) for t in topics):
                found.problems.append(f"topic {name} does not exist yet")
            elif name in topics and (reason := settings.why_skipped(name)):
                found.problems.append(f"topic {name} is not copied: {reason}")
        names = [name for name in topics if self.selects(name)]
        names = [name for name in names if not (own_copies and name.startswith(own_copies))]
        existing = await home.refresh()
        for name in names:
            try:
                copy = existing.get(self.home_topic(name))
                await prepare_topic(settings, source, home, name, copy)
            except TailraceError as error:
                found.problems.append(f"topic {name} is held back: {error}")
                if copy:
                    found.topics[name] = len(copy.leaders)
            else:
                found.topics[name] = len(topics[name].leaders)
        return found


CONNECTOR = Connector(MirrorSettings, mirror, kind="source", link=MirrorLink)

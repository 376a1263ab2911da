"""The mirror: copies batches from one cluster to another, in transactions."""

import asyncio
import math
import re
from collections.abc import AsyncGenerator, AsyncIterable, Collection, Mapping
from contextlib import suppress
from itertools import starmap

from tailrace.agents.job import Connector, Messages, Task
from tailrace.agents.link import Discovered, Link
from tailrace.config.clients import Client, connector_client
from tailrace.config.worker import WorkerSettings
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal, TailraceError, Transient
from tailrace.core.events import Assigned, Batch, Drain, Event, Tick
from tailrace.core.positions import Position, TopicPartition
from tailrace.targets.kafka import offset_map
from tailrace.targets.kafka.offset_map import OffsetMap
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.targets.kafka.topics import Preparer
from tailrace.wire import log
from tailrace.wire.admin import Edge, TopicTraits, ensure_own_topic, list_offsets
from tailrace.wire.batches import RawBatch
from tailrace.wire.cluster import Cluster
from tailrace.wire.outgoing import copies
from tailrace.wire.prefix import Prefix

# What a transaction may take beyond its interval and a session, for its last writes and commit.
COMMIT_ALLOWANCE_MS = 5000
RELEASE_TIMEOUT = 3.0


async def mirror(
    task: Task[MirrorSettings], events: AsyncIterable[Event]
) -> AsyncGenerator[Event, None]:
    copy = _Copy(task)
    async for event in events:
        match event:
            case Assigned(positions):
                copy.start(positions)
            case Batch(raw):
                await copy.send(raw)
            case Tick() if copy.is_due or task.memory.must_flush:
                await copy.commit()
                await copy.release_runs(everything=False)
            case Drain():
                await copy.commit()
                await copy.release_runs(everything=True)
        task.memory.hold(task.kafka.writer.queued)
        yield event


class _Copy:
    def __init__(self, task: Task[MirrorSettings]) -> None:
        self._task = task
        self._writer = task.kafka.writer
        self._traits: dict[str, TopicTraits] = {}
        self._maps: dict[TopicPartition, OffsetMap] = {}
        self._map_topic: Messages | None = None
        self._sent: dict[TopicPartition, int] = {}
        self._committed_at = -math.inf

    def start(self, positions: Mapping[TopicPartition, Position]) -> None:
        settings = self._task.settings
        for tp, position in positions.items():
            target = TopicPartition(settings.target_topic(tp.topic), tp.partition)
            self._maps[target] = OffsetMap(settings.group, target, position)

    @property
    def is_due(self) -> bool:
        elapsed = self._task.clock() - self._committed_at
        return not 0 <= elapsed < self._task.settings.commit_interval_ms / 1000

    async def send(self, raw: RawBatch) -> None:
        topic = self._task.settings.target_topic(raw.origin.topic)
        if topic not in self._traits:
            self._traits[topic] = await self._task.kafka.topic_traits(topic)
        limit = self._traits[topic].max_batch_size
        target = TopicPartition(topic, raw.origin.partition)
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
            self._maps[target].is_compacted = self._traits[target.topic].may_be_compacted
            anchors += self._maps[target].records(written, self._task.clock())
        await log.append(self._writer.send, offset_map.TOPIC, anchors)
        await self._task.positions.commit(self._sent)
        self._sent = {}
        self._committed_at = self._task.clock()

    async def release_runs(self, *, everything: bool) -> None:
        """Write the saved runs of quiet partitions. They describe what is committed, so they
        need no transaction, and translation is safe without them."""
        now = self._task.clock()
        due = [each for each in self._maps.values() if everything or each.is_due(now)]
        if records := [record for each in due for record in each.release()]:
            with suppress(Transient, TimeoutError):
                async with asyncio.timeout(RELEASE_TIMEOUT):
                    if not self._map_topic:
                        self._map_topic = await self._task.kafka.messages(offset_map.TOPIC)
                    await asyncio.gather(*starmap(self._map_topic.send, records))


class MirrorLink(Link):
    def __init__(self, settings: MirrorSettings, worker: WorkerSettings) -> None:
        self._settings = settings
        self._uses_creation_rules = worker.topic_creation
        self.source = connector_client("consumer", settings, worker)
        self.home = connector_client("producer", settings, worker)
        self.source_admin = _admin("source.admin", self.source, settings, worker)
        self.home_admin = _admin("admin", self.home, settings, worker)
        self._source_prefix = Prefix(self.source.prefix)
        self.session_timeout_ms = worker.task_session_timeout_ms
        self.heartbeat_interval_ms = worker.task_heartbeat_interval_ms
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
        return self._settings.wants(topic) and not self._why_skipped(topic)

    def _why_skipped(self, topic: str) -> str | None:
        """A rule holds a topic back whether or not it spells the cluster's prefix out."""
        spellings = (self._source_prefix.short(topic), self._source_prefix.full(topic))
        return next(filter(None, map(self._settings.why_skipped, spellings)), None)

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
        topics = await source.find(settings.topics)
        if source.id == home.id and settings.keeps_names:
            raise Fatal("source and target are one cluster: topics would be copied into themselves")
        for name in (pattern.pattern for pattern in settings.topics):
            if re.fullmatch(r"[\w.-]+", name) and not any(re.fullmatch(name, t) for t in topics):
                found.problems.append(f"topic {name} does not exist yet")
            elif name in topics and (reason := self._why_skipped(name)):
                found.problems.append(f"topic {name} is not copied: {reason}")
        names = [name for name in topics if self.selects(name)]
        if source.id == home.id:
            names = [name for name in names if not _is_copy(home, settings.target_topic(""), name)]
        existing = {home.prefix.full(name): topic for name, topic in (await home.refresh()).items()}
        client_id = f"connector-adminclient-{settings.name}"
        with (
            Cluster(self.source_admin, client_id) as source_admin,
            Cluster(self.home_admin, client_id) as home_admin,
        ):
            preparer = Preparer(settings, self._uses_creation_rules, source_admin, home_admin)
            for name in names:
                partitions = len(topics[name].leaders)
                copy = existing.get(home.prefix.full(self.home_topic(name)))
                try:
                    await preparer.prepare(name, partitions, copy)
                except TailraceError as error:
                    found.problems.append(f"topic {name} is held back: {error}")
                    if copy:
                        found.topics[name] = len(copy.leaders)
                else:
                    found.topics[name] = partitions
        return found


def _is_copy(cluster: Cluster, start: str, name: str) -> bool:
    return cluster.prefix.full(name).startswith(cluster.prefix.full(start))


def _admin(name: str, data: Client, settings: MirrorSettings, worker: WorkerSettings) -> Client:
    """Topics are managed where the records are, so an admin for other brokers is not used."""
    admin = connector_client(name, settings, worker)
    return admin if set(admin.bootstrap) & set(data.bootstrap) else data


CONNECTOR = Connector(MirrorSettings, mirror, kind="source", link=MirrorLink)

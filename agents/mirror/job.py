"""The mirror's job: copies batches from one cluster to another, in transactions."""

import asyncio
import math
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterable, Mapping
from contextlib import suppress

from tailrace.agents.job import Task
from tailrace.agents.mirror.transforming import Recalled, Routed
from tailrace.agents.mirror.verdicts import Verdicts
from tailrace.core.compute import compute
from tailrace.core.errors import Transient
from tailrace.core.events import Assigned, Batch, Drain, Event, Tick
from tailrace.core.positions import Position, TopicPartition
from tailrace.core.usage import note_use
from tailrace.targets.kafka import offset_map
from tailrace.targets.kafka.offset_map import OffsetMap
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.wire import log
from tailrace.wire.batches import RawBatch
from tailrace.wire.outgoing import copies, lone_copy
from tailrace.wire.rows import Unreadable
from tailrace.wire.topics import TopicTraits

#: Nothing is sent during a commit, so on a backlog commits should take only this share of the time.
COMMIT_SHARE = 0.1
RELEASE_TIMEOUT = 3.0
RELEASE_INTERVAL = 1.0


async def mirror(
    task: Task[MirrorSettings], events: AsyncIterable[Event]
) -> AsyncGenerator[Event, None]:
    copy = _Copy(task)
    async for event in events:
        match event:
            case Assigned(positions):
                copy.start(positions)
            case Batch(Routed() as routed):
                await copy.send_routed(routed)
            case Batch(raw):
                await copy.send(raw)
            case Tick(is_lull) if is_lull or copy.is_due or task.memory.must_flush:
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
        self._targets: dict[TopicPartition, TopicPartition] = {}
        self._verdicts: dict[TopicPartition, Verdicts] = {}
        self._maps: dict[TopicPartition, OffsetMap] = {}
        self._sent: dict[TopicPartition, int] = {}
        #: Where transforms have sent each partition's records since the last commit.
        self._routed_to: dict[TopicPartition, set[TopicPartition]] = defaultdict(set)
        self._committed_at = self._released_at = -math.inf
        self._commit_took = 0.0

    def start(self, positions: Mapping[TopicPartition, Position]) -> None:
        settings, producer = self._task.settings, self._writer.producer
        for tp, position in positions.items():
            target = self._targets[tp] = tp._replace(topic=settings.target_topic(tp.topic))
            self._maps[target] = OffsetMap(settings.group, target, position, producer)
            self._verdicts[tp] = Verdicts(settings, self._task.kafka, tp, position)

    @property
    def is_due(self) -> bool:
        elapsed = self._task.clock() - self._committed_at
        shortest, longest = self._task.settings.commit_intervals_ms
        interval = min(longest, max(shortest, 1000 * self._commit_took / COMMIT_SHARE))
        return not 0 <= elapsed < interval / 1000

    async def send(self, raw: RawBatch) -> None:
        await self._forward(raw, self._targets[raw.origin])

    async def send_routed(self, routed: Routed) -> None:
        origin, verdicts = routed.origin, self._verdicts[routed.origin]
        if routed.is_suspect:
            await self.commit()
        if verdicts.held:
            return
        self._routed_to[origin].update(routed.shares)
        for target, share in routed.shares.items():
            if isinstance(share, RawBatch):
                await self._forward(share, target)
            else:
                for batch in await compute(routed.packed, share, await self._size_limit(target)):
                    await self._writer.send(target, batch, verdicts.on_refusal)
                    note_use(target.topic)
        self._sent[origin] = routed.end
        if routed.is_suspect:
            await self.commit()

    async def _size_limit(self, target: TopicPartition) -> int:
        if target.topic not in self._traits:
            self._traits[target.topic] = await self._task.kafka.topic_traits(target.topic)
        return self._traits[target.topic].max_batch_size

    async def _forward(self, raw: RawBatch, target: TopicPartition) -> None:
        verdicts = self._verdicts[raw.origin]
        if verdicts.held:
            return
        size_limit = await self._size_limit(target)
        pieces, has_more, lone = copies(raw, size_limit), True, lone_copy(raw, size_limit)
        unsent = raw.start
        try:
            while has_more:
                batches, has_more = (lone, False) if lone else await compute(pieces.__next__)
                for batch in batches:
                    await self._writer.send(target, batch, verdicts.on_refusal)
                    unsent = int(batch.offsets[-1]) + 1
                    note_use(target.topic)
        except Unreadable as batch:
            rest = raw.since(unsent)
            self._sent[raw.origin] = unsent
            if batch.first > unsent:
                await self._forward(rest.until(batch.first), target)
            if verdicts.on_unreadable(batch):
                await self._forward(rest.since(batch.last + 1), target)
        else:
            self._sent[raw.origin] = raw.end

    async def commit(self) -> None:
        """The records, their anchors in the offset map and the positions commit as one."""
        if not self._sent:
            return
        anchors: log.Pairs = []
        now = self._task.clock()
        for target, written in (await self._writer.flush()).items():
            if of_copy := self._maps.get(target):
                of_copy.is_compacted = self._traits[target.topic].may_be_compacted
                anchors += of_copy.records(written, now)
        await self._recall_overtakers()
        await log.append(self._writer.send, offset_map.TOPIC, anchors)
        reached = {tp: self._verdicts[tp].limit(end) for tp, end in self._sent.items()}
        await self._task.positions.commit(reached)
        for tp in self._sent:
            if held := self._verdicts[tp].held:
                await self._task.kafka.hold(held)
        self._sent = {}
        self._committed_at = self._task.clock()
        self._commit_took = self._committed_at - now

    async def _recall_overtakers(self) -> None:
        """A refusal stops one target at once, but others may have records from beyond it."""
        routed_to, self._routed_to = self._routed_to, defaultdict(set)
        recalls = [
            Recalled(held, self._verdicts[tp].limit(self._sent[tp]))
            for tp, targets in routed_to.items()
            if len(targets) > 1 and (held := self._verdicts[tp].held)
        ]
        for held in recalls:
            await self._task.kafka.hold(held)
        if recalls:
            raise Transient(f"starting again from the last commit, as {recalls[0].cause}")

    async def release_runs(self, *, everything: bool) -> None:
        """Write the saved runs of quiet partitions. They describe what is committed, so they
        need no transaction, and translation is safe without them."""
        now = self._task.clock()
        if not everything and 0 <= now - self._released_at < RELEASE_INTERVAL:
            return
        self._released_at = now
        due = [each for each in self._maps.values() if everything or each.is_due(now)]
        if records := [record for each in due for record in each.release()]:
            with suppress(Transient, TimeoutError):
                async with asyncio.timeout(RELEASE_TIMEOUT):
                    await self._task.kafka.write(offset_map.TOPIC, records)

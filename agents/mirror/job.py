"""The mirror: copies batches from one cluster to another, in transactions."""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterable, Mapping
from contextlib import suppress
from itertools import starmap

from tailrace.agents.job import Messages, Task
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal, Transient
from tailrace.core.events import Assigned, Batch, Drain, Event, Tick
from tailrace.core.positions import Position, TopicPartition
from tailrace.targets.kafka import offset_map
from tailrace.targets.kafka.offset_map import OffsetMap
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.wire import log
from tailrace.wire.batches import RawBatch
from tailrace.wire.outgoing import copies
from tailrace.wire.topics import TopicTraits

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

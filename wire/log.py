"""Tailrace's own one-partition topics of small records."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing

from tailrace.core.budget import Budget
from tailrace.core.compute import compute, compute_unless_brief
from tailrace.core.errors import Transient
from tailrace.core.positions import Position, TopicPartition
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.batches import RawBatch
from tailrace.wire.cluster import Cluster
from tailrace.wire.columns import to_records
from tailrace.wire.fetch import Fetcher
from tailrace.wire.outgoing import Outgoing
from tailrace.wire.packing import pack_pairs
from tailrace.wire.produce import Producer

Pairs = list[tuple[bytes, bytes]]
Send = Callable[[TopicPartition, Outgoing], Awaitable[None]]

COMPACTED = {"cleanup.policy": "compact", "segment.bytes": str(16 << 20)}
#: Batches stay below a broker's default limit of a megabyte.
BATCH_BYTES = 512 << 10
STALL_TIMEOUT = 45.0


async def append(send: Send, topic: str, pairs: Pairs) -> None:
    """Queue (key, value) records through a producer's `send`. The caller flushes."""
    if not pairs:
        return
    size = sum(len(key) + len(value or b"") for key, value in pairs)
    for batch in await compute_unless_brief(size, pack_pairs, pairs, BATCH_BYTES):
        await send(TopicPartition(topic, 0), batch)


async def read_all(cluster: Cluster, topic: str) -> AsyncIterator[Pairs]:
    """Everything committed so far. It waits for open transactions, which may hide later records."""
    async for pairs, _ in read_from(cluster, topic, 0):
        yield pairs


async def read_from(cluster: Cluster, topic: str, start: int) -> AsyncIterator[tuple[Pairs, int]]:
    """The same from an offset on, each part with the offset after it."""
    tp = TopicPartition(topic, 0)
    end = (await list_offsets(cluster, [tp], Edge.END))[tp]
    async with aclosing(read_between(cluster, tp, start, end)) as batches:
        async for raw in batches:
            yield await compute(pairs_of, raw), raw.end


async def read_between(
    cluster: Cluster, tp: TopicPartition, start: int, end: int, *, committed: bool = True
) -> AsyncGenerator[RawBatch, None]:
    """What retention has left of a range of offsets, which must not reach past the log's end."""
    at = max(start, (await list_offsets(cluster, [tp], Edge.EARLIEST))[tp])
    async with aclosing(follow(cluster, tp, at, committed)) as batches:
        while at < end:
            raw = await next_batch(batches, f"{tp} past offset {at}")
            yield raw.until(end)
            at = raw.end


async def next_batch(batches: AsyncIterator[RawBatch], what: str) -> RawBatch:
    try:
        return await asyncio.wait_for(anext(batches), STALL_TIMEOUT)
    except TimeoutError:
        raise Transient(f"cannot read {what}") from None


class Tail:
    """Reads a topic in instalments, each record once."""

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._cluster = cluster
        self._tp = TopicPartition(topic, 0)
        self._topic_id: str | None = None
        self._offset = 0

    async def catch_up(self, take: Callable[[Pairs], None], reset: Callable[[], None]) -> None:
        """Pass on what `read_all` would add, off the event loop. A missing topic is empty.

        `reset` is called first if the log is no longer the one that was read.
        """
        cluster, tp = self._cluster, self._tp
        topic = (await cluster.refresh([tp.topic])).get(tp.topic)
        end = (await list_offsets(cluster, [tp], Edge.END))[tp] if topic else 0
        if (topic_id := topic.id if topic else None) != self._topic_id or end < self._offset:
            reset()
            self._topic_id, self._offset = topic_id, 0
        if end > self._offset:
            async with aclosing(read_between(cluster, tp, self._offset, end)) as batches:
                async for raw in batches:
                    await compute(take, await compute(pairs_of, raw))
                    self._offset = raw.end


async def write(cluster: Cluster, topic: str, pairs: Pairs) -> None:
    """Append records outside any transaction, at least once."""
    async with Producer(cluster) as producer:
        await append(producer.send, topic, pairs)
        await producer.flush()


def follow(
    cluster: Cluster, tp: TopicPartition, offset: int, committed: bool = True
) -> AsyncGenerator[RawBatch, None]:
    # With a budget of its own, since these records are what lets full buffers be committed.
    start, budget = {tp: Position(offset)}, Budget(4 << 20)
    return Fetcher(cluster, start, budget, lambda *_: True, committed=committed).batches()


def pairs_of(raw: RawBatch) -> Pairs:
    return [
        (key or b"", value or b"")
        for records in to_records(raw, ("key", "value"))
        for key, value in zip(records.key.to_pylist(), records.value.to_pylist(), strict=True)
    ]

"""Reading a range of each of many partitions at once, and other programs' keyed topics."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from typing import Any

import numpy as np
from aiokafka.partitioner import murmur2

from tailrace.core.budget import Budget
from tailrace.core.compute import compute
from tailrace.core.positions import Position, TopicPartition
from tailrace.wire import apis, log
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.batches import RawBatch
from tailrace.wire.cluster import Cluster, by_partition, by_topic
from tailrace.wire.codes import check
from tailrace.wire.columns import to_records
from tailrace.wire.fetch import Fetcher
from tailrace.wire.packing import pack_pairs
from tailrace.wire.produce import Producer

READ_BUDGET = 32 << 20


async def read_ranges(
    cluster: Cluster,
    ranges: Mapping[TopicPartition, range],
    take: Callable[[RawBatch], bool],
    *,
    committed: bool = True,
) -> None:
    """Pass on what retention has left of each range, off the event loop. `take` returns whether
    it wants more of that partition."""
    unread = {tp: offsets for tp, offsets in ranges.items() if offsets}
    starts = {tp: Position(offsets.start) for tp, offsets in unread.items()}
    fetcher = Fetcher(cluster, starts, Budget(READ_BUDGET), lambda *_: True, committed=committed)
    async with aclosing(fetcher.batches()) as batches:
        while unread:
            raw = await log.next_batch(batches, str(next(iter(unread))))
            if offsets := unread.get(raw.origin):
                wants_more = await compute(take, raw.until(offsets.stop))
                if raw.end >= offsets.stop or not wants_more:
                    fetcher.drop(raw.origin)
                    del unread[raw.origin]


async def last_values(cluster: Cluster, topic: str, reach: int | None = None) -> dict[bytes, bytes]:
    return {key: value for key, (value, _) in (await last_writes(cluster, topic, reach)).items()}


async def last_writes(
    cluster: Cluster, topic: str, reach: int | None = None
) -> dict[bytes, tuple[bytes, int]]:
    """Each key's value and time, of a topic that the cluster's last refresh found. It stops at an
    open transaction. With `reach`, only so many of a partition's last offsets are read."""
    partitions = [TopicPartition(topic, index) for index in cluster.topics[topic].leaders]
    starts = await list_offsets(cluster, partitions, Edge.EARLIEST)
    ends = await list_offsets(cluster, partitions, Edge.STABLE)
    writes: dict[bytes, tuple[bytes, int]] = {}

    def take(raw: RawBatch) -> bool:
        for records in to_records(raw, ("key", "value")):
            keys = records.key.fill_null(b"").dictionary_encode()
            lasts = np.zeros(len(keys.dictionary), np.int64)
            np.maximum.at(lasts, keys.indices.to_numpy(), np.arange(len(keys)))
            values, times = records.value.take(lasts), records.timestamps[lasts]
            found = zip(values.to_pylist(), times.tolist(), strict=True)
            writes.update(zip(keys.dictionary.to_pylist(), found, strict=True))
        return True

    ranges = {tp: range(starts[tp], ends[tp])[-reach if reach else 0 :] for tp in partitions}
    await read_ranges(cluster, ranges, take)
    return {key: write for key, write in writes.items() if write[0]}


async def write_keyed(cluster: Cluster, topic: str, pairs: Sequence[tuple[bytes, Any]]) -> None:
    """Append each record to the partition that Java's producer gives its key. A value is bytes,
    or None for a tombstone."""
    await cluster.await_leaders([TopicPartition(topic, 0)])
    count = len(cluster.topics[topic].leaders)

    def share_out() -> dict[int, log.Pairs]:
        shares = defaultdict(list)
        for key, value in pairs:
            shares[(murmur2(key) & 0x7FFFFFFF) % count].append((key, value))
        return shares

    async with Producer(cluster) as producer:
        for index, share in (await compute(share_out)).items():
            for batch in await compute(pack_pairs, share, log.BATCH_BYTES):
                await producer.send(TopicPartition(topic, index), batch)
        await producer.flush()


async def offsets_since(
    cluster: Cluster, times: Mapping[TopicPartition, int]
) -> dict[TopicPartition, int]:
    """The first committed record that is as late, of the partitions that have one."""
    by_leader, offsets = defaultdict(list), {}
    if times:
        await cluster.await_leaders(times)
    for tp, timestamp in times.items():
        by_leader[cluster.leader(tp)].append((tp, {"index": tp.partition, "timestamp": timestamp}))
    for address, entries in by_leader.items():
        request = {"isolation": apis.READ_COMMITTED, "topics": by_topic(entries)}
        response = await (await cluster.connect(address or "")).call(apis.LIST_OFFSETS, request)
        for tp, entry in by_partition(response.topics):
            check(entry.error, f"list the offsets of {tp}")
            offsets[tp] = entry.offset
    return {tp: offset for tp, offset in offsets.items() if offset >= 0}

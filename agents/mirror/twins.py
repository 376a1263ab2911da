"""Telling an echo by its contents, for a mirror that may not read its source's declarations."""

from collections.abc import Collection
from contextlib import aclosing
from dataclasses import replace

import numpy as np

from tailrace.core.compute import compute
from tailrace.core.positions import TopicPartition
from tailrace.wire import apis, log
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.batches import RawBatch
from tailrace.wire.cluster import Cluster, by_partition, by_topic
from tailrace.wire.columns import to_records
from tailrace.wire.rows import Unreadable

#: A timestamp, a key and a value.
Sample = tuple[int, bytes | None, bytes | None]


async def has_twin(
    raw: RawBatch, home: Cluster, copy: TopicPartition, copiers: Collection[int]
) -> bool:
    """Whether the first record is in `copy` already, from none of the producers in `copiers`.

    Only one fetch is searched, from the first record that is as late.
    """
    try:
        sample = await compute(_first, raw)
        if sample is None or (offset := await _offset_at(home, copy, sample[0])) < 0:
            return False
        end = (await list_offsets(home, [copy], Edge.STABLE))[copy]
        async with aclosing(log.read_between(home, copy, offset, end)) as batches:
            if (found := await anext(batches, None)) is None:
                return False
        others = found.headers[~np.isin(found.headers["producer"], list(copiers))]
        return await compute(_holds, replace(found, headers=others), sample)
    except Unreadable:
        return False


async def _offset_at(cluster: Cluster, tp: TopicPartition, timestamp: int) -> int:
    """Of the first committed record that is as late, or -1 if none can be found."""
    if timestamp < 0 or not (leader := cluster.leader(tp)):
        return -1
    topics = by_topic([(tp, {"index": tp.partition, "timestamp": timestamp})])
    request = {"isolation": apis.READ_COMMITTED, "topics": topics}
    response = await (await cluster.connect(leader)).call(apis.LIST_OFFSETS, request)
    ((_, entry),) = by_partition(response.topics)
    return -1 if entry.error else int(entry.offset)


def _first(raw: RawBatch) -> Sample | None:
    records = next(to_records(replace(raw, headers=raw.headers[:1]), ("key", "value")))
    if not len(records):
        return None
    return int(records.timestamps[0]), records.key[0].as_py(), records.value[0].as_py()


def _holds(raw: RawBatch, sample: Sample) -> bool:
    return any(
        (records.key[row].as_py(), records.value[row].as_py()) == sample[1:]
        for records in to_records(raw, ("key", "value"))
        for row in np.flatnonzero(records.timestamps == sample[0]).tolist()
    )

"""Transactions that their coordinator has ended, but that are still open in a partition.

A coordinator may take a partition with no leader for a deleted one, and write no marker to it;
Kafka 4.4 does. The producer's next marker there then decides for those records too.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import closing
from typing import Any, NamedTuple

from tailrace.core.errors import Fatal
from tailrace.core.positions import TopicPartition
from tailrace.wire.cluster import Cluster, Coordinator, by_partition, by_topic
from tailrace.wire.codes import check
from tailrace.wire.schema import Api, Array, int16, int32, int64, message, own_id, rows, text, topic

DESCRIBE_PRODUCERS = Api(
    "DescribeProducers",
    key=61,
    versions=range(1),
    flexible=0,
    request=message(topics=rows(name=topic, partitions=Array(int32))),
    response=message(
        throttle_ms=int32,
        topics=rows(
            name=topic,
            partitions=rows(
                index=int32,
                error=int16,
                reason=text,
                producers=rows(
                    id=int64,
                    epoch=int32,
                    sequence=int32,
                    timestamp=int64,
                    coordinator_epoch=int32,
                    open_from=int64,
                ),
            ),
        ),
    ),
)
DESCRIBE_TRANSACTIONS = Api(
    "DescribeTransactions",
    key=65,
    versions=range(1),
    flexible=0,
    request=message(ids=Array(own_id)),
    response=message(
        throttle_ms=int32,
        transactions=rows(
            error=int16,
            id=text,
            state=text,
            timeout_ms=int32,
            started_at=int64,
            producer=int64,
            epoch=int16,
            topics=rows(name=topic, partitions=Array(int32)),
        ),
    ),
)
LIST_TRANSACTIONS = Api(
    "ListTransactions",
    key=66,
    versions=range(1),
    flexible=0,
    request=message(states=Array(text)(()), producers=Array(int64)),
    response=message(
        throttle_ms=int32,
        error=int16,
        unknown_states=Array(text),
        transactions=rows(id=text, producer=int64, state=text),
    ),
)


#: Whether a transaction in that state commits. The next epoch aborts one that is ongoing.
OUTCOMES = {
    "PrepareCommit": True,
    "CompleteCommit": True,
    "Ongoing": False,
    "PrepareEpochFence": False,
    "PrepareAbort": False,
    "CompleteAbort": False,
}


class Open(NamedTuple):
    partition: TopicPartition
    producer: int
    #: The offset of its first record.
    first: int


async def find_hanging(
    cluster: Cluster, partitions: Collection[TopicPartition], is_own: Callable[[str], object]
) -> dict[str, list[Open]]:
    """Those of each transactional id that is the caller's. It needs Kafka 3.0."""
    opened = await _open_in(cluster, partitions)
    ids = await ids_of(cluster, {each.producer for each in opened})
    known = {pid: await _partitions_of(cluster, name) for pid, name in ids.items() if is_own(name)}
    unknown = {at for at in opened if at.partition not in known.get(at.producer, [at.partition])}
    hanging = defaultdict(list)
    # One that has ended in the usual way since the first look is not open at the second.
    for each in unknown & await _open_in(cluster, {each.partition for each in unknown}):
        hanging[ids[each.producer]].append(each)
    return hanging


async def last_outcome(cluster: Cluster, transactional_id: str) -> bool | None:
    """Whether the id's last transaction commits. A new epoch makes the coordinator forget it."""
    try:
        return OUTCOMES.get((await _describe(cluster, transactional_id)).state)
    except Fatal:  # A new id, an older broker, or a service that does not tell.
        return None


async def _open_in(cluster: Cluster, partitions: Collection[TopicPartition]) -> set[Open]:
    by_leader = defaultdict(list)
    if partitions:
        await cluster.await_leaders(partitions)
    for tp in partitions:
        by_leader[cluster.leader(tp) or ""].append((tp, tp.partition))
    opened = set()
    for address, entries in by_leader.items():
        broker = await cluster.connect(address)
        response = await broker.call(DESCRIBE_PRODUCERS, {"topics": by_topic(entries)})
        for tp, answer in by_partition(response.topics):
            check(answer.error, f"describe the producers of {tp}")
            opened |= {Open(tp, p.id, p.open_from) for p in answer.producers if p.open_from >= 0}
    return opened


async def ids_of(cluster: Cluster, producers: Collection[int] | None) -> dict[int, str]:
    """The transactional ids of some producers, or of all."""
    ids: dict[int, str] = {}
    for address in list(cluster.brokers.values()) if producers or producers is None else ():
        broker = await cluster.connect(address)
        response = await broker.call(LIST_TRANSACTIONS, {"producers": list(producers or ())})
        check(response.error, f"list the transactions of {address}")
        ids |= {each.producer: each.id for each in response.transactions}
    return ids


async def _partitions_of(cluster: Cluster, transactional_id: str) -> set[TopicPartition]:
    """Those that the coordinator has yet to write a marker to."""
    found = await _describe(cluster, transactional_id)
    return {TopicPartition(each.name, index) for each in found.topics for index in each.partitions}


async def _describe(cluster: Cluster, transactional_id: str) -> Any:
    doing, request = f"describe transaction {transactional_id}", {"ids": [transactional_id]}
    with closing(Coordinator(cluster, Coordinator.TRANSACTION, transactional_id)) as coordinator:
        (found,) = (await coordinator.require(DESCRIBE_TRANSACTIONS, request, doing)).transactions
    return found

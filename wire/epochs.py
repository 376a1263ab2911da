"""Whether a log still holds what was read from it."""

from collections import defaultdict
from collections.abc import Mapping

from tailrace.core.positions import Position, TopicPartition
from tailrace.wire.cluster import Cluster, by_partition, by_topic
from tailrace.wire.codes import check
from tailrace.wire.schema import Api, int16, int32, int64, message, rows, topic

EPOCH_ENDS = Api(
    "OffsetForLeaderEpoch",
    key=23,
    versions=range(2, 3),
    request=message(
        topics=rows(name=topic, partitions=rows(index=int32, current_epoch=int32(-1), epoch=int32))
    ),
    response=message(
        throttle_ms=int32,
        topics=rows(name=topic, partitions=rows(error=int16, index=int32, epoch=int32, end=int64)),
    ),
)


async def truncated(
    cluster: Cluster, positions: Mapping[TopicPartition, Position]
) -> set[TopicPartition]:
    """Those that have lost records before their position, even if they have grown again since.

    It asks only where the leader has changed, as of the last refresh.
    """
    by_leader = defaultdict(list)
    for tp, at in positions.items():
        if (leader := cluster.leader(tp)) and 0 <= at.epoch < cluster.leader_epoch(tp):
            by_leader[leader].append((tp, {"index": tp.partition, "epoch": at.epoch}))
    found = set()
    for leader, entries in by_leader.items():
        broker = await cluster.connect(leader)
        response = await broker.call(EPOCH_ENDS, {"topics": by_topic(entries)})
        for tp, answer in by_partition(response.topics):
            check(answer.error, f"look for a truncation of {tp}")
            if 0 <= answer.end < positions[tp].offset:
                found.add(tp)
    return found

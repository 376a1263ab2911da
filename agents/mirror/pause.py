"""With `auto.offset.reset=latest`: where a takeover starts what MirrorMaker 2 never copied from.

It stores nothing for a partition that was quiet all its life, and the latest offset would skip what
has come since it stopped. Any moment at which it ran divides those records from the older ones.
"""

import time
from collections.abc import Collection, Mapping

from tailrace.core.positions import Position, TopicPartition
from tailrace.targets.kafka.alignment import DISORDER_MS
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.cluster import Cluster
from tailrace.wire.ranges import offsets_since

#: A task may come to its partitions when the others have taken over all that has a position.
RECENT_MS = 24 * 3_600_000


def is_recent(moments: Collection[int]) -> bool:
    return max(moments) > time.time() * 1000 - RECENT_MS


async def cover_the_pause(
    source: Cluster, quiet: Collection[TopicPartition], ran_at: Mapping[TopicPartition, int]
) -> dict[TopicPartition, Position]:
    """`ran_at` has a moment at which MirrorMaker was copying each of some other partitions."""
    last = min(max(ran_at.values()), int(time.time() * 1000))
    # One of its tasks may have failed long before the others stopped.
    by_topic: dict[str, int] = {}
    for tp, moment in ran_at.items():
        topic = source.prefix.full(tp.topic)
        by_topic[topic] = min(moment, by_topic.get(topic, last))
    since = {
        tp: max(0, by_topic.get(source.prefix.full(tp.topic), last) - DISORDER_MS) for tp in quiet
    }
    # The ends come first, or a record that arrived between the two questions would be passed.
    starts = await list_offsets(source, quiet, Edge.STABLE)
    starts |= await offsets_since(source, since)
    return {tp: Position(offset) for tp, offset in starts.items()}

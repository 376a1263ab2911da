"""Finding the ends of logs, and listing groups."""

from collections import defaultdict
from collections.abc import Collection
from enum import Enum

from tailrace.core.errors import Transient
from tailrace.core.positions import TopicPartition
from tailrace.wire import apis
from tailrace.wire.cluster import Cluster, attempts, by_partition, by_topic
from tailrace.wire.codes import TRANSIENT, check, failure


class Edge(Enum):
    """A place in a log, as ListOffsets asks for it: (timestamp, isolation)."""

    EARLIEST = (-2, apis.READ_UNCOMMITTED)
    #: The start of the oldest open transaction, or else the end.
    STABLE = (-1, apis.READ_COMMITTED)
    END = (-1, apis.READ_UNCOMMITTED)


async def list_offsets(
    cluster: Cluster, partitions: Collection[TopicPartition], edge: Edge | int
) -> dict[TopicPartition, int]:
    """A number asks for the first record from that time on, in milliseconds. With none it is -1."""
    timestamp, isolation = edge.value if isinstance(edge, Edge) else (edge, apis.READ_COMMITTED)
    offsets: dict[TopicPartition, int] = {}
    if not partitions:
        return offsets
    async for _ in attempts():
        missing = [tp for tp in partitions if tp not in offsets]
        await cluster.await_leaders(missing)
        by_leader = defaultdict(list)
        for tp in missing:
            by_leader[cluster.leader(tp)].append((tp, {"index": tp[1], "timestamp": timestamp}))
        error = None
        for address, entries in by_leader.items():
            broker = await cluster.connect(address or "")
            request = {"isolation": isolation, "topics": by_topic(entries)}
            for tp, entry in by_partition((await broker.call(apis.LIST_OFFSETS, request)).topics):
                if entry.error:
                    error = failure(entry.error, f"list the offsets of {tp}")
                    if entry.error not in TRANSIENT:
                        raise error
                else:
                    offsets[tp] = entry.offset
        if error is None:
            return offsets
    assert error is not None
    raise error


async def list_groups(cluster: Cluster) -> tuple[set[str], list[str]]:
    """The consumer groups that the client may describe, and why some brokers' are missing."""
    await cluster.refresh([])
    names, faults = set(), []
    for address in list(cluster.brokers.values()):
        try:
            response = await (await cluster.connect(address)).call(apis.LIST_GROUPS, {})
            check(response.error, f"list the groups of {address}")
        except Transient as error:
            faults.append(str(error))
        else:
            # A group that only ever stored offsets has no protocol type.
            names |= {
                each.name for each in response.groups if each.protocol_type in ("consumer", "")
            }
    prefix = cluster.prefix
    return {prefix.short(name) for name in names if prefix.full(name) == name}, faults

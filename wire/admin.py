"""Creating, growing and describing topics, finding the ends of their logs, and listing groups."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from enum import Enum
from typing import Any, NamedTuple

from tailrace.core.errors import Fatal, Transient
from tailrace.core.positions import TopicPartition
from tailrace.wire import apis
from tailrace.wire.cluster import Cluster, attempts, by_partition, by_topic
from tailrace.wire.codes import TRANSIENT, Code, check, failure
from tailrace.wire.schema import Api

ADMIN_TIMEOUT_MS = 20_000
DEFAULT_MAX_MESSAGE_BYTES = 1_048_588
# Where a topic's config value comes from: the topic itself, or a broker's dynamic config.
_SET_DYNAMICALLY = (1, 2, 3)


class Edge(Enum):
    """A place in a log, as ListOffsets asks for it: (timestamp, isolation)."""

    EARLIEST = (-2, apis.READ_UNCOMMITTED)
    #: The start of the oldest open transaction, or else the end.
    STABLE = (-1, apis.READ_COMMITTED)
    END = (-1, apis.READ_UNCOMMITTED)


async def list_offsets(
    cluster: Cluster, partitions: Collection[TopicPartition], edge: Edge
) -> dict[TopicPartition, int]:
    timestamp, isolation = edge.value
    offsets: dict[TopicPartition, int] = {}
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


async def create_topic(
    cluster: Cluster, name: str, partitions: int, replicas: int, configs: Mapping[str, str]
) -> None:
    """It is no error if someone else was first."""
    entries = [{"name": key, "value": value} for key, value in configs.items()]
    topic = {"name": name, "partitions": partitions, "replicas": replicas, "configs": entries}
    outcome = await _ask_controller(cluster, apis.CREATE_TOPICS, topic)
    if outcome.error != Code.TOPIC_ALREADY_EXISTS:
        check(outcome.error, f"create topic {name}", outcome.reason)


async def grow_topic(cluster: Cluster, name: str, partitions: int) -> None:
    """It is no error if the topic has that many partitions already."""
    topic = {"name": name, "partitions": partitions}
    outcome = await _ask_controller(cluster, apis.CREATE_PARTITIONS, topic)
    if outcome.error != Code.INVALID_PARTITIONS:
        check(outcome.error, f"add partitions to topic {name}", outcome.reason)


async def ensure_own_topic(
    cluster: Cluster, name: str, configs: Mapping[str, str], replicas: int | None = None
) -> None:
    """Make one of Tailrace's one-partition topics, unless it exists, which needs no right."""
    if name not in await cluster.refresh([name]):
        await create_topic(cluster, name, 1, replicas or min(3, len(cluster.brokers)), configs)
    await cluster.await_leaders([TopicPartition(name, 0)])


async def topic_configs(cluster: Cluster, name: str, *, defaults: bool) -> dict[str, str]:
    """A topic's configs: all of them, or only those that someone set and that can be copied."""
    async for _ in attempts():
        broker = await cluster.any_broker()
        (topic,) = (await broker.call(apis.DESCRIBE_CONFIGS, {"topics": [{"name": name}]})).topics
        if topic.error != Code.UNKNOWN_TOPIC_OR_PARTITION:
            break
    check(topic.error, f"read the configs of topic {name}")
    return {
        entry.name: entry.value
        for entry in topic.configs
        if defaults
        or (entry.source in _SET_DYNAMICALLY and not (entry.read_only or entry.sensitive))
    }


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


class TopicTraits(NamedTuple):
    max_batch_size: int
    may_be_compacted: bool


async def topic_traits(cluster: Cluster, topic: str) -> TopicTraits:
    try:
        configs = await topic_configs(cluster, topic, defaults=True)
    except Fatal:  # Reading configs is a right that a connector can do without.
        configs = {}
    return TopicTraits(
        int(configs.get("max.message.bytes", DEFAULT_MAX_MESSAGE_BYTES)),
        "compact" in configs.get("cleanup.policy", "compact"),
    )


async def _ask_controller(cluster: Cluster, api: Api, topic: Mapping[str, Any]) -> Any:
    await cluster.refresh([])
    address = cluster.brokers.get(cluster.controller)
    broker = await (cluster.connect(address) if address else cluster.any_broker())
    return (await broker.call(api, {"topics": [topic], "timeout_ms": ADMIN_TIMEOUT_MS})).topics[0]

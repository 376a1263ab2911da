"""Creating and growing topics, and reading their configs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tailrace.core.errors import Fatal
from tailrace.core.positions import TopicPartition
from tailrace.wire import apis
from tailrace.wire.cluster import Cluster, attempts
from tailrace.wire.codes import Code, check
from tailrace.wire.schema import Api

ADMIN_TIMEOUT_MS = 20_000
DEFAULT_MAX_MESSAGE_BYTES = 1_048_588
# Where a topic's config value comes from: the topic itself, or a broker's dynamic config.
_SET_DYNAMICALLY = (1, 2, 3)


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

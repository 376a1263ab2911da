"""Creating and growing topics, and reading and changing their configs.

Each request takes many topics, and answers for each by itself.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from tailrace.core.compute import compute
from tailrace.core.errors import Fatal, TailraceError
from tailrace.core.positions import TopicPartition
from tailrace.wire import apis, schema
from tailrace.wire.cluster import Cluster, attempts
from tailrace.wire.codes import Code, failure
from tailrace.wire.rights import DESCRIBE, NEEDED, grant
from tailrace.wire.schema import Api, boolean, int8, int16, int32, message, rows, text

ADMIN_TIMEOUT_MS = 20_000
DEFAULT_MAX_MESSAGE_BYTES = 1_048_588
#: A KRaft controller refuses a request that makes over 10,000 metadata records.
MAX_CHANGES = 5000
_SET, _DELETE = 0, 1

ALTER_CONFIGS = Api(
    "IncrementalAlterConfigs",
    key=44,
    versions=range(1),
    request=message(
        topics=rows(
            kind=int8(2), name=schema.topic, configs=rows(name=text, operation=int8, value=text)
        ),
        validate_only=boolean(False),
    ),
    response=message(
        throttle_ms=int32, topics=rows(error=int16, reason=text, kind=int8, name=schema.topic)
    ),
)

#: Why the work on some topics failed.
Failures = dict[str, TailraceError]


class Origin(IntEnum):
    """Where the value of a topic's config comes from."""

    TOPIC = 1
    BROKER_FILE = 4
    BUILT_IN = 5


class Config(NamedTuple):
    value: str
    origin: int


class Shape(NamedTuple):
    partitions: int
    replicas: int
    configs: Mapping[str, str]


class TopicTraits(NamedTuple):
    max_batch_size: int
    may_be_compacted: bool


async def create_topics(
    cluster: Cluster, shapes: Mapping[str, Shape], *, dry_run: bool = False
) -> Failures:
    """It is no error if someone else was first."""
    topics = [
        {
            "name": name,
            "partitions": partitions,
            "replicas": replicas,
            "configs": [{"name": key, "value": value} for key, value in configs.items()],
        }
        for name, (partitions, replicas, configs) in shapes.items()
    ]
    return {
        name: _failure(cluster, outcome, "create", name, "Create")
        for name, outcome in (await _change(cluster, apis.CREATE_TOPICS, topics, dry_run)).items()
        if outcome.error not in (0, Code.TOPIC_ALREADY_EXISTS)
    }


async def grow_topics(cluster: Cluster, partitions: Mapping[str, int]) -> Failures:
    """It is no error if a topic has that many partitions already."""
    topics = [{"name": name, "partitions": count} for name, count in partitions.items()]
    return {
        name: _failure(cluster, outcome, "add partitions to", name, "Alter")
        for name, outcome in (await _change(cluster, apis.CREATE_PARTITIONS, topics)).items()
        if outcome.error not in (0, Code.INVALID_PARTITIONS)
    }


async def alter_configs(
    cluster: Cluster, changes: Mapping[str, Mapping[str, str | None]]
) -> Failures:
    """None takes a topic's own value away. Configs that are not named stay as they are."""
    topics = [
        {
            "name": name,
            "configs": [
                {"name": key, "operation": _DELETE if value is None else _SET, "value": value}
                for key, value in configs.items()
            ],
        }
        for name, configs in changes.items()
    ]
    return {
        name: _failure(cluster, outcome, "change the configs of", name, "AlterConfigs")
        for name, outcome in (await _change(cluster, ALTER_CONFIGS, topics)).items()
        if outcome.error
    }


async def describe_configs(
    cluster: Cluster, names: Collection[str], *, writable: bool
) -> tuple[dict[str, dict[str, Config]], Failures]:
    """Each topic's configs that have a value and are no secret: all, or the `writable` ones."""
    answers: dict[str, Any] = {}
    unknown = list(names)
    async for _ in attempts():  # A new topic takes a moment to reach every broker.
        if unknown:
            broker = await cluster.any_broker()
            request = {"topics": [{"name": name} for name in unknown]}
            frame = await broker.send(apis.DESCRIBE_CONFIGS, request)
            response = await compute(broker.decode, apis.DESCRIBE_CONFIGS, frame)
            answers |= _as_asked(cluster, unknown, response.topics)
        unknown = [n for n in unknown if answers[n].error == Code.UNKNOWN_TOPIC_OR_PARTITION]
        if not unknown:
            break
    found, failures = {}, {}
    for name, topic in answers.items():
        if topic.error:
            failures[name] = _failure(
                cluster, topic, "read the configs of", name, "DescribeConfigs"
            )
        else:
            found[name] = {
                entry.name: Config(entry.value, entry.source)
                for entry in topic.configs
                if entry.value is not None
                and not (entry.sensitive or (writable and entry.read_only))
            }
    return found, failures


async def missing_rights(cluster: Cluster, names: Collection[str], *needed: str) -> Failures:
    """Which topics the client may not describe, or Read or Write if those are `needed`.

    The topics need not exist. Kafka before 2.3 tells only of Describe.
    """
    if not names:
        return {}
    request = {"topics": [{"name": name} for name in names], "topic_rights": bool(needed)}
    response = await (await cluster.any_broker()).call(apis.METADATA, request)
    failures: Failures = {}
    for name, topic in _as_asked(cluster, names, response.topics).items():
        lacking = [op for op in needed if topic.rights & DESCRIBE and not topic.rights & NEEDED[op]]
        if topic.error == Code.TOPIC_AUTHORIZATION_FAILED:
            lacking = ["Describe"]
        if lacking:
            command = grant(cluster, lacking[0], "topic", name)
            failures[name] = Fatal(f"no right to {lacking[0]} topic {name}: run {command}")
    return failures


async def create_topic(
    cluster: Cluster, name: str, partitions: int, replicas: int, configs: Mapping[str, str]
) -> None:
    if failures := await create_topics(cluster, {name: Shape(partitions, replicas, configs)}):
        raise failures[name]


async def ensure_own_topic(
    cluster: Cluster, name: str, configs: Mapping[str, str], replicas: int | None = None
) -> None:
    """Make one of Tailrace's one-partition topics, unless it exists, which needs no right."""
    if name not in await cluster.refresh([name]):
        await create_topic(cluster, name, 1, replicas or min(3, len(cluster.brokers)), configs)
    if not cluster.leader(TopicPartition(name, 0)):
        await cluster.await_leaders([TopicPartition(name, 0)])


async def topic_configs(cluster: Cluster, name: str) -> dict[str, str]:
    found, failures = await describe_configs(cluster, [name], writable=False)
    if failures:
        raise failures[name]
    return {key: config.value for key, config in found[name].items()}


async def topic_traits(cluster: Cluster, topic: str) -> TopicTraits:
    try:
        configs = await topic_configs(cluster, topic)
    except Fatal:  # Reading configs is a right that a connector can do without.
        configs = {}
    return TopicTraits(
        int(configs.get("max.message.bytes", DEFAULT_MAX_MESSAGE_BYTES)),
        "compact" in configs.get("cleanup.policy", "compact"),
    )


def _failure(cluster: Cluster, outcome: Any, verb: str, name: str, right: str) -> TailraceError:
    doing = f"{verb} topic {name}"
    if outcome.error != Code.TOPIC_AUTHORIZATION_FAILED:
        return failure(outcome.error, doing, outcome.reason)
    return Fatal(f"{failure(outcome.error, doing)}: run {grant(cluster, right, 'topic', name)}")


def _as_asked(cluster: Cluster, names: Collection[str], topics: list[Any]) -> dict[str, Any]:
    """The answers under the caller's spelling of each name, with or without the prefix."""
    answers = {cluster.prefix.full(topic.name): topic for topic in topics}
    return {name: answers[cluster.prefix.full(name)] for name in names}


async def _change(
    cluster: Cluster, api: Api, topics: Sequence[dict[str, Any]], dry_run: bool = False
) -> dict[str, Any]:
    if not topics:
        return {}
    await cluster.refresh([])
    address = cluster.brokers.get(cluster.controller)
    broker = await (cluster.connect(address) if address else cluster.any_broker())
    outcomes = []
    for part in _in_parts(topics):
        request = {"topics": part, "timeout_ms": ADMIN_TIMEOUT_MS, "validate_only": dry_run}
        outcomes += (await broker.call(api, request)).topics
    return _as_asked(cluster, [topic["name"] for topic in topics], outcomes)


def _in_parts(topics: Sequence[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    part: list[dict[str, Any]] = []
    changes = 0
    for topic in topics:
        own = 1 + topic.get("partitions", 0) + len(topic.get("configs", ()))
        if part and changes + own > MAX_CHANGES:
            yield part
            part, changes = [], 0
        part.append(topic)
        changes += own
    yield part

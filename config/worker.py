"""A worker's settings, under Kafka Connect's keys."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    PrivateAttr,
    TypeAdapter,
    model_validator,
)

from tailrace.config.client_keys import OffsetReset
from tailrace.config.clients import open_stores, worker_client
from tailrace.config.connections import CLIENT_TUNING
from tailrace.config.connector import INTERNAL_PREFIX
from tailrace.config.creation import Count, NewTopic
from tailrace.config.extensions import WorkerExtensions
from tailrace.config.google_worker import WorkerGoogle
from tailrace.config.keys import AnyCase, Names, key
from tailrace.config.listeners import WorkerListeners
from tailrace.config.private import CONFIG_FILE, CONNECTOR_FILES
from tailrace.config.topics import legal_part
from tailrace.config.vault import WorkerVault
from tailrace.config.watching import Source
from tailrace.config.yandex_worker import WorkerYandex

LOG_FORMAT = "tailrace.log.format"
MAX_GROUP_LENGTH = 100
NOT_IN_A_TOPIC_NAME = re.compile(r"[^a-zA-Z0-9._-]")

OWN_TOPICS = "Tailrace keeps its state in topics of its own"
#: The storage settings that Tailrace's own topics do not take.
FIXED_STORAGE = {
    "topic": OWN_TOPICS,
    "partitions": "each of Tailrace's topics has one partition",
    "compression.type": "Tailrace's own records are not compressed",
    **dict.fromkeys(
        ("cleanup.policy", "retention.*", "unclean.leader.election.enable"),
        "it could lose what is stored",
    ),
}
#: The settings that follow a provider's new value: those that tasks start with, and the others.
TASKS_SECRETS = (
    *(f"{kind}_keys" for kind in ("tls", "sasl", "consumer", "producer", "admin")),
    *(f"{column}_converter_config" for column in ("key", "value", "header")),
)
OWN_SECRETS = ("api_token", "api_read_token", "https_keys", "provider_config")


class Origin(NamedTuple):
    """The config with its references, and what they gave at the start."""

    written: Mapping[str, str]
    sources: frozenset[Source]
    provided: Mapping[str, str]


def _check_group(name: str) -> str:
    if NOT_IN_A_TOPIC_NAME.search(name) or len(name) > MAX_GROUP_LENGTH:
        raise ValueError(f"must be at most {MAX_GROUP_LENGTH} letters, digits, '.', '_' and '-'")
    return name


def group_named_after(text: str) -> str:
    """A legal cluster name."""
    return legal_part(text, MAX_GROUP_LENGTH)


def _parse_size(text: Any) -> int:
    try:
        size = int(TypeAdapter(ByteSize).validate_python(text))
    except ValueError:
        raise ValueError(f"{text!r} is not a size such as 256MB or 1GiB") from None
    if size < 1_000_000:
        raise ValueError(f"{size} bytes is less than 1MB; write a size such as 256MB or 1GiB")
    return size


def _own_topic(replicas: int | None, configs: Mapping[str, str]) -> NewTopic:
    return NewTopic(1, replicas, {name: value for name, value in configs.items() if value})


class WorkerSettings(WorkerVault, WorkerYandex, WorkerGoogle, WorkerExtensions, WorkerListeners):
    group: Annotated[str, AfterValidator(_check_group)] = key(
        "tailrace.group", "tailrace", "The name of this cluster of workers."
    )
    connect_group: str | None = key(
        "group.id", None, "Names the cluster if tailrace.group is not set. It is never joined."
    )
    memory_bytes: Annotated[int, BeforeValidator(_parse_size)] = key(
        "tailrace.memory", 128 << 20, "The budget for records in memory: 256MB, 1GiB..."
    )
    log_format: Annotated[Literal["text", "json"], AnyCase] = key(
        LOG_FORMAT, "text", "With json, each line that the worker writes is a JSON object."
    )
    config_file: str | None = key(
        CONFIG_FILE, None, "The worker's properties file. It counts only as a variable."
    )
    connector_paths: Names = key(
        CONNECTOR_FILES, (), "Connector files, or folders of them, to apply at start."
    )
    file_paths: Names = key(
        "tailrace.file.paths", (), "The files and folders that connectors may follow."
    )
    key_converter: str | None = key("key.converter", None, "How sinks read keys by default.")
    key_converter_config: dict[str, str] = key("key.converter.*", {}, "That converter's settings.")
    value_converter: str | None = key("value.converter", None, "How sinks read values by default.")
    value_converter_config: dict[str, str] = key(
        "value.converter.*", {}, "That converter's settings."
    )
    header_converter: str | None = key(
        "header.converter", None, "How sinks read header values by default."
    )
    header_converter_config: dict[str, str] = key(
        "header.converter.*", {}, "That converter's settings."
    )
    flush_interval_ms: int = key(
        "offset.flush.interval.ms", 60_000, "How often object sinks publish their files.", ge=1
    )
    offsets_topic: str | None = key(
        "offset.storage.topic", None, "Where Kafka Connect kept a MirrorMaker 2's positions."
    )
    session_timeout_ms: int = key(
        "session.timeout.ms", 10_000, "How long a silent worker keeps its tasks.", ge=1000
    )
    heartbeat_interval_ms: int = key(
        "heartbeat.interval.ms",
        3000,
        "How often a worker says that it is alive: at least three times per timeout.",
        ge=50,
    )
    consumer_session_timeout_ms: int | None = key(
        "consumer.session.timeout.ms",
        None,
        "How long a silent task keeps its partitions. Default: session.timeout.ms.",
        ge=1000,
    )
    consumer_heartbeat_interval_ms: int | None = key(
        "consumer.heartbeat.interval.ms",
        None,
        "How often a task says that it is alive. Default: heartbeat.interval.ms.",
        ge=50,
    )
    offset_reset: OffsetReset = key(
        "consumer.auto.offset.reset", "earliest", "Where a sink starts with no position."
    )
    metadata_max_age_ms: int = key(
        "consumer.metadata.max.age.ms",
        10_000,
        "How often sinks look for new topics and partitions.",
        ge=100,
    )
    tracks_topics: bool = key(
        "topic.tracking.enable", True, "Whether to record the topics that each connector uses."
    )
    resets_topics: bool = key(
        "topic.tracking.allow.reset", True, "Whether the API may reset that record."
    )
    specs_replicas: Count | None = key(
        "config.storage.replication.factor",
        None,
        "Of the specs and commands topics. Default: 3, or as many as there are brokers.",
    )
    specs_configs: dict[str, str] = key("config.storage.*", {}, "Configs for those topics.")
    status_replicas: Count | None = key(
        "status.storage.replication.factor", None, "Of the status topic, with the same default."
    )
    status_configs: dict[str, str] = key("status.storage.*", {}, "Configs for that topic.")

    _origin: Origin | None = PrivateAttr(None)
    _edition: int = PrivateAttr(0)

    inert: ClassVar[Mapping[str, str]] = {
        "rest.extension.classes=": "no extensions are named",
        "rest.extension.classes=io.debezium.kcrestextension.debeziumconnectrestextension": (
            "Debezium's routes are not served"
        ),
        **{
            f"{store}.storage.{name}": reason
            for store in ("config", "status")
            for name, reason in FIXED_STORAGE.items()
        },
        "offset.storage.*": "positions are kept in each connector's group",
        "internal.*": OWN_TOPICS,
        "offset.flush.timeout.ms": "a flush is retried until it succeeds",
        "task.shutdown.graceful.timeout.ms": "tasks get 20 seconds to drain",
        "scheduled.rebalance.max.delay.ms": "a lost worker's tasks move at once",
        "rebalance.timeout.ms": "a rebalance waits for session.timeout.ms",
        "metadata.max.age.ms": "consumer.metadata.max.age.ms paces the search for topics",
        **dict.fromkeys(
            (
                *(
                    "retry.backoff.*",
                    "reconnect.backoff.*",
                    "receive.buffer.bytes",
                    "send.buffer.bytes",
                ),
                *("client.dns.lookup", "connections.max.idle.ms", "metadata.recovery.*"),
                "socket.connection.setup.timeout.max.ms",
            ),
            CLIENT_TUNING,
        ),
        "exactly.once.source.support": "exactly-once delivery needs no switch",
        "rest.advertised.listener": "workers never call each other",
        "connect.protocol": "workers share out tasks by a hash",
        "worker.*sync.*": "workers share out tasks by a hash",
        "inter.worker.*": "workers never call each other",
        "admin.listeners*": "there are no separate routes for administrators",
        "access.control.*": "requests from other origins are always refused",
        "metric*": "metrics are served at /metrics",
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        "rest.extension.classes": "Java extensions cannot run here; set TAILRACE_API_TOKEN",
        "consumer.group.id": "each connector has its own group: use consumer.override.group.id",
    }

    @classmethod
    def parse(cls, config: Mapping[str, str]) -> tuple[Self, dict[str, str]]:
        settings, notes = super().parse(config)
        idle = {"ssl", "sasl"} - set(settings.protocol.split("_"))
        if settings.has_https:
            settings.https_context()
            idle.discard("ssl")
        unused = [name for name in config if name.partition(".")[0] in idle]
        notes |= dict.fromkeys(unused, f"security.protocol is {settings.protocol.upper()}")
        if settings.listener_urls:
            replaced = config.keys() & {"rest.host.name", "rest.port"}
            notes |= dict.fromkeys(replaced, "listeners is set")
        elif settings.api_host != settings.rest_host:
            notes["rest.host.name"] = "without TAILRACE_API_TOKEN, the API listens on loopback"
        open_stores(worker_client(settings))
        return settings, notes

    @model_validator(mode="before")
    @classmethod
    def _name_the_cluster(cls, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("group.id"):
            return {"tailrace.group": group_named_after(values["group.id"]), **values}
        return values

    @property
    def origin(self) -> Origin | None:
        """None if no provider has given anything that can rotate."""
        return self._origin

    def with_origin(self, origin: Origin) -> Self:
        copy = self.model_copy()
        copy._origin = origin
        return copy

    @property
    def edition(self) -> int:
        """It rises whenever a secret that tasks start with is rotated."""
        return self._edition

    @classmethod
    def follows_rotation(cls, name: str) -> bool:
        field = cls.field_for(name)
        return any(field is cls.model_fields[each] for each in (*TASKS_SECRETS, *OWN_SECRETS))

    def adopt_secrets(self, newer: Self) -> None:
        """The one change in place, so that no holder of these settings keeps an old token."""
        concerns_tasks = any(getattr(self, name) != getattr(newer, name) for name in TASKS_SECRETS)
        vars(self).update({name: getattr(newer, name) for name in (*TASKS_SECRETS, *OWN_SECRETS)})
        self._edition += concerns_tasks

    @property
    def specs_topic(self) -> NewTopic:
        return _own_topic(self.specs_replicas, self.specs_configs)

    @property
    def status_topic(self) -> NewTopic:
        return _own_topic(self.status_replicas, self.status_configs)

    @property
    def task_session_timeout_ms(self) -> int:
        """How long a silent task keeps its partitions."""
        return self.consumer_session_timeout_ms or self.session_timeout_ms

    @property
    def task_heartbeat_interval_ms(self) -> int:
        interval = self.consumer_heartbeat_interval_ms or self.heartbeat_interval_ms
        return min(interval, self.task_session_timeout_ms // 3)

    @property
    def workers_group(self) -> str:
        """With the prefix spelt out, since Faust uses the name as it is."""
        return f"{self.prefix}{INTERNAL_PREFIX}{self.group}"

    def converter_keys(self, column: str) -> dict[str, str]:
        """The flat `<column>.converter` key with its sub-keys, or nothing if it is not set."""
        converter = getattr(self, f"{column}_converter")
        if converter is None:
            return {}
        sub_keys = getattr(self, f"{column}_converter_config")
        prefix = f"{column}.converter"
        return {prefix: converter} | {f"{prefix}.{name}": text for name, text in sub_keys.items()}

    def internal_topic(self, role: str) -> str:
        return f"{self.workers_group}-{role}"

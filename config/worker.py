"""A worker's settings, under Kafka Connect's keys."""

import re
import zlib
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, ByteSize, TypeAdapter, model_validator

from tailrace.config.clients import CLIENT_TUNING, PLAINTEXT_KEY, SECURITY_KEYS, OffsetReset
from tailrace.config.connector import INTERNAL_PREFIX
from tailrace.config.extensions import WorkerExtensions
from tailrace.config.keys import Addresses, Names, key
from tailrace.core.errors import InvalidConfig

DEFAULT_PORT = 8083
LOOPBACK = "127.0.0.1"
MAX_GROUP_LENGTH = 100
NOT_IN_A_TOPIC_NAME = re.compile(r"[^a-zA-Z0-9._-]")

OWN_TOPICS = "Tailrace keeps its state in topics of its own"


def _check_group(name: str) -> str:
    if NOT_IN_A_TOPIC_NAME.search(name) or len(name) > MAX_GROUP_LENGTH:
        raise ValueError(f"must be at most {MAX_GROUP_LENGTH} letters, digits, '.', '_' and '-'")
    return name


def group_named_after(text: str) -> str:
    """A legal cluster name. A checksum keeps apart texts that had to be altered."""
    legal = NOT_IN_A_TOPIC_NAME.sub("-", text)[: MAX_GROUP_LENGTH - 9]
    return legal if legal == text else f"{legal}-{zlib.crc32(text.encode()):08x}"


def _parse_size(text: Any) -> int:
    try:
        size = int(TypeAdapter(ByteSize).validate_python(text))
    except ValueError:
        raise ValueError(f"{text!r} is not a size such as 256MB or 1GiB") from None
    if size < 1_000_000:
        raise ValueError(f"{size} bytes is less than 1MB; write a size such as 256MB or 1GiB")
    return size


def _check_listener(text: str) -> str:
    url = urlsplit(text)
    if url.scheme == "https":
        raise ValueError("https is not supported yet; put a proxy that ends TLS in front")
    if url.scheme != "http" or "," in text or not url.port:
        raise ValueError("must be one address of the form http://host:port")
    return text


class WorkerSettings(WorkerExtensions):
    bootstrap: Addresses = key("bootstrap.servers", ("127.0.0.1:9092",), "The worker's Kafka.")
    group: Annotated[str, AfterValidator(_check_group)] = key(
        "tailrace.group", "tailrace", "The name of this cluster of workers."
    )
    connect_group: str | None = key(
        "group.id", None, "Names the cluster if tailrace.group is not set. It is never joined."
    )
    memory_bytes: Annotated[int, BeforeValidator(_parse_size)] = key(
        "tailrace.memory", 128 << 20, "The budget for records in memory: 256MB, 1GiB..."
    )
    connector_paths: Names = key(
        "tailrace.connectors", (), "Connector files, or folders of them, to apply at start."
    )
    api_token: str | None = key(
        "tailrace.api.token", None, "The token that API calls must carry.", secret=True, repr=False
    )
    listener: Annotated[str, AfterValidator(_check_listener)] = key(
        "listeners", f"http://{LOOPBACK}:{DEFAULT_PORT}", "Where the API listens."
    )
    advertised_host: str | None = key(
        "rest.advertised.host.name", None, "The host in this worker's id. Default: the machine's."
    )
    advertised_port: int | None = key(
        "rest.advertised.port", None, "The port in this worker's id.", ge=1, le=65535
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
    consumer_bootstrap: Addresses | None = key(
        "consumer.bootstrap.servers", None, "If set, must equal bootstrap.servers."
    )
    producer_bootstrap: Addresses | None = key(
        "producer.bootstrap.servers", None, "If set, must equal bootstrap.servers."
    )

    inert: ClassVar[Mapping[str, str]] = {
        **PLAINTEXT_KEY,
        "rest.extension.classes=": "no extensions are named",
        "connector.client.config.override.policy=all": "connectors may always override",
        "config.storage.*": OWN_TOPICS,
        "offset.storage.*": OWN_TOPICS,
        "status.storage.*": OWN_TOPICS,
        "internal.*": OWN_TOPICS,
        "offset.flush.timeout.ms": "a flush is retried until it succeeds",
        "task.shutdown.graceful.timeout.ms": "tasks get 20 seconds to drain",
        "scheduled.rebalance.max.delay.ms": "a lost worker's tasks move at once",
        "rebalance.timeout.ms": "a rebalance waits for session.timeout.ms",
        "request.timeout.ms": CLIENT_TUNING,
        "metadata.max.age.ms": "consumer.metadata.max.age.ms paces the search for topics",
        "exactly.once.source.support": "exactly-once delivery needs no switch",
        "rest.advertised.listener": "workers never call each other",
        "inter.worker.*": "workers never call each other",
        "topic.creation.enable": "a mirror always creates its target topics",
        "topic.tracking.*": "the topics in use are not tracked",
        "access.control.*": "requests from other origins are always refused",
        "metric*": "metrics are served at /metrics",
        "rest.host.name": "the API listens where listeners says",
        "rest.port": "the API listens where listeners says",
        "consumer.isolation.level": "only committed records are read",
        "consumer.*": CLIENT_TUNING,
        "producer.*": CLIENT_TUNING,
        "admin.*": CLIENT_TUNING,
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        **SECURITY_KEYS,
        "rest.extension.classes": "Java extensions cannot run here; set TAILRACE_API_TOKEN",
        "connector.client.config.override.policy": "only All is supported",
        "consumer.group.id": "each connector has its own group: use consumer.override.group.id",
        "*.interceptor.classes": "Java interceptors cannot run here",
    }

    @model_validator(mode="before")
    @classmethod
    def _name_the_cluster(cls, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("group.id"):
            return {"tailrace.group": group_named_after(values["group.id"]), **values}
        return values

    @model_validator(mode="after")
    def _one_cluster(self) -> Self:
        clients = {"consumer": self.consumer_bootstrap, "producer": self.producer_bootstrap}
        for client, addresses in clients.items():
            if addresses and set(addresses) != set(self.bootstrap):
                problem = "differs from bootstrap.servers; name other clusters in each connector"
                raise InvalidConfig({f"{client}.bootstrap.servers": problem})
        return self

    @property
    def api_host(self) -> str:
        """Connect's empty host means every interface, which only a token makes safe."""
        return urlsplit(self.listener).hostname or ("0.0.0.0" if self.api_token else LOOPBACK)

    @property
    def api_port(self) -> int:
        return urlsplit(self.listener).port or DEFAULT_PORT

    @property
    def task_session_timeout_ms(self) -> int:
        """How long a silent task keeps its partitions."""
        return self.consumer_session_timeout_ms or self.session_timeout_ms

    @property
    def task_heartbeat_interval_ms(self) -> int:
        interval = self.consumer_heartbeat_interval_ms or self.heartbeat_interval_ms
        return min(interval, self.task_session_timeout_ms // 3)

    def converter_keys(self, column: str) -> dict[str, str]:
        """The flat `<column>.converter` key with its sub-keys, or nothing if it is not set."""
        converter = getattr(self, f"{column}_converter")
        if converter is None:
            return {}
        sub_keys = getattr(self, f"{column}_converter_config")
        prefix = f"{column}.converter"
        return {prefix: converter} | {f"{prefix}.{name}": text for name, text in sub_keys.items()}

    def internal_topic(self, role: str) -> str:
        return f"{INTERNAL_PREFIX}{self.group}-{role}"

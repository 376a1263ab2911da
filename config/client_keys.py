"""The keys through which a worker and a connector set up their Kafka clients."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator

from tailrace.config.connections import SecurityProtocol, review
from tailrace.config.keys import Addresses, AnyCase, Names, Settings, key
from tailrace.core.errors import InvalidConfig

KINDS = ("consumer", "producer", "admin")

OffsetReset = Annotated[Literal["earliest", "latest"], AnyCase]

#: Interceptors that change no record. Confluent's and Strimzi's deployments add them.
_WATCHING_INTERCEPTORS = (
    "io.confluent.monitoring.clients.interceptor.monitoring{}interceptor",
    "io.opentelemetry.instrumentation.kafkaclients.v2_6.tracing{}interceptor",
    "io.opentracing.contrib.kafka.tracing{}interceptor",
)
_POLICY_CLASS = re.compile(
    r"^org\.apache\.kafka\.connect\.connector\.policy\.|ConnectorClientConfigOverridePolicy$"
)
OverridePolicy = Annotated[
    Literal["all", "none", "principal", "allowlist"],
    BeforeValidator(lambda name: _POLICY_CLASS.sub("", name).lower()),
]


def section(prefix: str, doc: str) -> Any:
    """Declare the Java client keys that follow a prefix."""
    return key(f"{prefix}*", {}, doc, repr=False)


class ClientSections(Settings):
    inert: ClassVar[Mapping[str, str]] = {
        "*.isolation.level": "only committed records are ever read",
        "*.interceptor.classes=": "none are named",
        **{
            f"*.interceptor.classes={name.format(kind)}": "Java's monitoring cannot run here"
            for name in _WATCHING_INTERCEPTORS
            for kind in ("consumer", "producer")
        },
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        "*.interceptor.classes": "Java interceptors cannot run here",
    }

    @classmethod
    def parse(cls, config: Mapping[str, str]) -> tuple[Self, dict[str, str]]:
        notes, problems = cls._review(config)
        try:
            settings, other_notes = super().parse(config)
        except InvalidConfig as error:
            raise InvalidConfig(problems | error.problems) from None
        if problems:
            raise InvalidConfig(problems)
        return settings, notes | other_notes

    @classmethod
    def _client_sections(cls) -> Mapping[str, str]:
        """The sections that hold client keys, each with the prefix of those keys."""
        raise NotImplementedError

    @classmethod
    def _review(cls, config: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
        """The notes and the problems of the keys in those sections."""
        notes: dict[str, str] = {}
        problems: dict[str, str] = {}
        sections = cls._client_sections()
        declared = [field.alias or "" for field in cls.model_fields.values()]
        for name, value in config.items():
            field = cls.field_for(name := name.strip())
            if field and (prefix := sections.get(field.alias or "")) is not None:
                try:
                    notes |= review({name.removeprefix(prefix): value}, prefix, declared)
                except InvalidConfig as error:
                    problems |= error.problems
        return notes, problems

    def keys_under(self, prefix: str) -> dict[str, str]:
        """The keys that are set under a prefix, without it, as text."""
        flat: dict[str, str] = {}
        for name, field in type(self).model_fields.items():
            alias, value = field.alias or "", getattr(self, name)
            if not alias.startswith(prefix) or name not in self.model_fields_set:
                continue
            if alias.endswith(".*"):
                flat |= {alias[:-1] + sub_key: text for sub_key, text in value.items()}
            elif value is not None:
                flat[alias] = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
        return {
            name.removeprefix(prefix): text
            for name, text in flat.items()
            if not name.startswith(f"{prefix}override.")
        }


class WorkerClients(ClientSections):
    bootstrap: Addresses = key("bootstrap.servers", ("127.0.0.1:9092",), "The worker's Kafka.")
    prefix: str = key(
        "tailrace.prefix",
        "",
        "Put before every topic, group and transactional id on the worker's Kafka.",
        pattern=r"^[a-zA-Z0-9._-]{0,100}$",
    )
    protocol: SecurityProtocol = key(
        "security.protocol", "plaintext", "Whether the worker's Kafka needs TLS, SASL or both."
    )
    tls_keys: dict[str, str] = section("ssl.", "Trust store, key store and hostname checking.")
    sasl_keys: dict[str, str] = section("sasl.", "The mechanism and the credentials.")
    client_id: str = key("client.id", "tailrace", "Names the worker's own connections.")
    request_timeout_ms: int = key(
        "request.timeout.ms", 30_000, "How long the worker's own requests may take.", ge=1000
    )
    connect_timeout_ms: int = key(
        "socket.connection.setup.timeout.ms", 5000, "How long connecting may take.", ge=1
    )
    consumer_keys: dict[str, str] = section("consumer.", "Client keys for connectors' reads.")
    producer_keys: dict[str, str] = section("producer.", "Client keys for connectors' writes.")
    admin_keys: dict[str, str] = section("admin.", "Client keys for creating connectors' topics.")
    override_policy: OverridePolicy = key(
        "connector.client.config.override.policy",
        "all",
        "Which client keys a connector may override.",
    )
    override_allowlist: Names = key(
        "connector.client.config.override.allowlist", (), "The keys that Allowlist lets through."
    )
    topic_creation: bool = key(
        "topic.creation.enable", True, "Whether connectors' topic.creation.* keys count."
    )
    store_paths: Names = key(
        "tailrace.store.paths",
        (),
        "The files and folders from which connectors may take key stores, key files and tokens.",
    )

    @classmethod
    def _client_sections(cls) -> Mapping[str, str]:
        return {"ssl.*": "", "sasl.*": ""} | {f"{kind}.*": f"{kind}." for kind in KINDS}


class ConnectorClients(ClientSections):
    consumer_overrides: dict[str, str] = section(
        "consumer.override.", "Client keys for a sink's reads, over the worker's."
    )
    producer_overrides: dict[str, str] = section(
        "producer.override.", "Client keys for writes to Kafka, over the worker's."
    )
    admin_overrides: dict[str, str] = section(
        "admin.override.", "Client keys for creating topics, over the worker's."
    )

    #: The prefixes of each client's keys, weakest first. A name ends in the client's kind.
    client_layers: ClassVar[Mapping[str, tuple[str, ...]]] = {
        kind: (f"{kind}.override.",) for kind in KINDS
    }
    #: The clients without which the connector cannot run.
    main_clients: ClassVar[tuple[str, ...]] = ("consumer",)

    inert: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("security.protocol", "ssl.*", "sasl.*"), "a client's keys count only under its prefix"
    )

    @classmethod
    def _client_sections(cls) -> Mapping[str, str]:
        return {f"{prefix}*": prefix for layers in cls.client_layers.values() for prefix in layers}


class SinkClients(ConnectorClients):
    group_id: str | None = key(
        "consumer.override.group.id", None, "The group that holds positions: connect-<name>."
    )
    bootstrap: Addresses | None = key(
        "consumer.override.bootstrap.servers", None, "Reads another cluster than the worker's."
    )
    offset_reset: OffsetReset | None = key(
        "consumer.override.auto.offset.reset",
        None,
        "Where a partition with no position starts. Default: the worker's setting.",
    )
    metadata_max_age_ms: int | None = key(
        "consumer.override.metadata.max.age.ms",
        None,
        "How often to look for new topics and partitions. Default: the worker's setting.",
        ge=100,
    )
    session_timeout_ms: int | None = key(
        "consumer.override.session.timeout.ms",
        None,
        "How long a silent task keeps its partitions. Default: the worker's setting.",
        ge=1000,
    )
    heartbeat_interval_ms: int | None = key(
        "consumer.override.heartbeat.interval.ms",
        None,
        "How often a task says that it is alive. Default: the worker's setting.",
        ge=50,
    )

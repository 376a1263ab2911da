"""The keys of a transfer into Kafka or Yandex Data Streams."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self

from pydantic import model_validator

from tailrace.config import sasl, tls
from tailrace.config.client_keys import section
from tailrace.config.clients import Client, connector_client
from tailrace.config.connections import BOOTSTRAP, PROTOCOL, make_client
from tailrace.config.connector import INTERNAL_PREFIX, Column
from tailrace.config.keys import REQUIRED, Addresses, AnyCase, key
from tailrace.config.topics import TopicName
from tailrace.config.worker import WorkerSettings
from tailrace.core.changes import Table
from tailrace.core.errors import Fatal, InvalidConfig
from tailrace.formats.parsers.base import table_of
from tailrace.targets.transfer.direct import DirectSettings
from tailrace.wire.codecs import Codec

Serializer = Literal["auto", "json", "debezium"]
FALLBACK_SUFFIX = "_unparsed"
MAX_TOPIC_LENGTH = 249


class StreamSettings(DirectSettings):
    topic: TopicName | None = key(
        "target.topic",
        None,
        "The one topic for all tables. Set this or target.topic.prefix.",
        max_length=MAX_TOPIC_LENGTH - len(FALLBACK_SUFFIX),
    )
    topic_prefix: TopicName | None = key(
        "target.topic.prefix", None, "Each table goes to <prefix>.<namespace>.<table>."
    )
    serializer: Annotated[Serializer, AnyCase] = key(
        "target.serializer", "auto", "auto, json or debezium."
    )
    partitions: int = key(
        "target.topic.partitions", 1, "How many partitions a new topic gets.", ge=1, le=10_000
    )
    commit_interval_ms: int = key(
        "target.commit.interval.ms", 1000, "How often to commit.", ge=1, le=30_000
    )
    exactly_once: Annotated[Literal["requested", "required"], AnyCase] = key(
        "exactly.once.support",
        "requested",
        "If required, a task fails where the target has no transactions.",
    )

    @model_validator(mode="after")
    def _one_destination(self) -> Self:
        if bool(self.topic) == bool(self.topic_prefix):
            raise InvalidConfig({"target.topic": "set exactly one of this and target.topic.prefix"})
        if INTERNAL_PREFIX in (self.topic or self.topic_prefix or ""):
            name = "target.topic" if self.topic else "target.topic.prefix"
            raise InvalidConfig({name: f"{INTERNAL_PREFIX} marks Tailrace's own topics"})
        return self

    @abstractmethod
    def target_client(self, worker: WorkerSettings) -> Client: ...

    @property
    def codec(self) -> Codec:
        return Codec.NONE

    @property
    def copies(self) -> bool:
        """Whether records go on as they are."""
        return self.serializer == "auto" and self.parser == "none"

    @property
    def writes_events(self) -> bool:
        return (self.parser if self.serializer == "auto" else self.serializer) == "debezium"

    @property
    def transactional_prefix(self) -> str:
        return f"tailrace-transfer-{self.group}-"

    def columns(self) -> Mapping[Column, str]:
        if self.copies:
            return dict.fromkeys(("key", "value", "header"), "bytes")
        return {**super().columns(), "key": "bytes"}

    def copied_table(self, topic: str) -> str:
        """The table that a topic's records count as, where they are copied."""
        return ".".join(filter(None, self.table_for("", table_of(topic))))

    def topic_for(self, table: Table | str, *, is_fallback: bool = False) -> str:
        """Raises `Fatal`."""
        if self.topic:
            return self.topic + FALLBACK_SUFFIX * is_fallback
        topic = re.sub(r"[^\w.-]", "_", f"{self.topic_prefix}.{table}", flags=re.ASCII)
        if len(topic) > MAX_TOPIC_LENGTH:
            raise Fatal(f"the topic for table {table} would have too long a name: set table.name")
        return topic


class KafkaSettings(StreamSettings):
    target_bootstrap: Addresses | None = key(
        "target.cluster.bootstrap.servers", None, "The cluster to write. Default: the worker's."
    )
    target_keys: dict[str, str] = section("target.cluster.", "Client keys for the target.")
    compression: Annotated[Literal["none", "gzip", "snappy", "lz4", "zstd"], AnyCase] = key(
        "target.compression", "lz4", "none, gzip, snappy, lz4 or zstd."
    )

    client_layers: ClassVar[Mapping[str, tuple[str, ...]]] = {
        **StreamSettings.client_layers,
        "target.producer": ("target.cluster.",),
    }
    main_clients: ClassVar[tuple[str, ...]] = ("consumer", "target.producer")

    def target_client(self, worker: WorkerSettings) -> Client:
        return connector_client("target.producer", self, worker)

    @property
    def codec(self) -> Codec:
        return Codec[self.compression.upper()]


class DataStreamsSettings(StreamSettings):
    """The service takes no compressed batches."""

    hosts: Addresses = key("target.hosts", REQUIRED, "The stream's Kafka API endpoint.")
    database: str = key(
        "target.database", REQUIRED, "The database's path, such as /ru-central1/b1g.../etn..."
    )
    user: str = key("target.user", "", "Only for a YDB that you run yourself.")
    password: str | None = key(
        "target.password", None, "A service account's API key, or the user's password.", secret=True
    )
    uses_tls: bool = key("target.tls", True, "Whether to connect over TLS.")
    authority: str | None = key("target.tls.ca", None, "The certificates to trust, as PEM text.")

    def target_client(self, worker: WorkerSettings) -> Client:
        keys = {BOOTSTRAP: ",".join(self.hosts), PROTOCOL: "ssl" if self.uses_tls else "plaintext"}
        if self.authority:
            keys |= {tls.TRUST_TEXT: self.authority, "ssl.truststore.type": "PEM"}
        client, user = make_client(keys, ""), f"{self.user}@{self.database}"
        if not self.password:
            return client
        return replace(client, login=sasl.Password("PLAIN", user, self.password))

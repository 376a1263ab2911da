"""The keys of `publish`, under its own names and those of CDAP's Confluent Kafka sink."""

import re
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, model_validator

from tailrace.config import sasl
from tailrace.config.connections import BOOTSTRAP, PROTOCOL, SECURITY_KEYS
from tailrace.config.connector import INTERNAL_PREFIX, ConnectorSettings
from tailrace.config.creation import TopicCreation
from tailrace.config.keys import REQUIRED, Addresses, AnyCase, key
from tailrace.config.topics import check_topic
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import InvalidConfig
from tailrace.formats.publish.inputs import format_of
from tailrace.formats.publish.settings import RecordSettings
from tailrace.targets.publish.files import refusal

PRODUCER = "producer.override."
FILE_DOC = "A file to follow, within the worker's tailrace.file.paths."
_MACRO = re.compile(r"\$\{([^${}]+)\}")
_ACKS = ("0", "1", "2", "-1", "all")


def check_destination(topic: str) -> str:
    if check_topic(topic).startswith("__") or INTERNAL_PREFIX in topic:
        raise ValueError(f"{topic} is one of Kafka's or Tailrace's own topics")
    return topic


def _check_file(path: str) -> str:
    if "\0" in path:
        raise ValueError("is not a path")
    return path


FollowedPath = Annotated[str, AfterValidator(_check_file)]
Compression = Annotated[Literal["none", "gzip", "snappy", "lz4", "zstd"], AnyCase]


class SourceSettings(ConnectorSettings, TopicCreation):
    """What `publish` and FileStreamSource share."""

    topic: Annotated[str, AfterValidator(check_destination)] = key(
        "topic", REQUIRED, "The topic that gets the records."
    )
    file: FollowedPath | None = key("file", None, FILE_DOC)
    compression: Compression = key(
        f"{PRODUCER}compression.type", "none", "How batches are compressed."
    )
    delivery_timeout_ms: int = key(
        f"{PRODUCER}delivery.timeout.ms",
        20_000,
        "How long a send is repeated while Kafka is out of reach.",
        ge=1000,
        le=600_000,
    )

    main_clients: ClassVar[tuple[str, ...]] = ("producer",)
    inert: ClassVar[Mapping[str, str]] = {
        "exactly.once.support": "delivery is always exactly once",
        "transaction.boundary*": "each block of records is one transaction",
        "offsets.storage.topic": "offsets are kept in a topic of Tailrace's own",
        "errors.deadletterqueue.*": "as in Kafka Connect, only sinks have dead letters",
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        f"{PRODUCER}partitioner.class": "Java classes cannot run here: use a partition field",
        f"{PRODUCER}partitioner.ignore.keys": "a key always picks its partition",
    }

    @property
    def patience(self) -> float:
        return self.delivery_timeout_ms / 1000

    def creates_topics(self) -> bool:
        return bool(self.creation_keys)

    def check_against(self, worker: WorkerSettings) -> dict[str, str]:
        if self.file and (problem := refusal(self.file, worker)):
            raise InvalidConfig({"file": problem})
        return {"tasks.max": "one task does all the work"} if self.tasks_max > 1 else {}


class PublishSettings(SourceSettings, RecordSettings):
    brokers: Addresses | None = key("brokers", None, "host:port,... Default: the worker's Kafka.")
    is_async: bool = key(
        "async", False, "Whether blocks are sent without waiting for the one before."
    )
    compression_type: Compression | None = key(
        "compression", None, "How batches are compressed.", formerly="compressionType"
    )
    kafka_properties: str = key(
        "kafka.properties",
        "",
        "Producer keys as k:v,k:v. They override the rest.",
        secret=True,
        formerly="kafkaProperties",
    )
    api_key: str = key(
        "cluster.api.key", "", "For SASL_SSL with PLAIN.", secret=True, formerly="clusterApiKey"
    )
    api_secret: str = key(
        "cluster.api.secret", "", "Its secret.", secret=True, formerly="clusterApiSecret"
    )
    transactions: bool = key(
        "transactions", True, "Whether to use transactions. A followed file always does."
    )
    tolerance: Annotated[Literal["none", "all"], AnyCase] = key(
        "errors.tolerance", "none", "Whether a connector skips bad rows and publishes the rest."
    )

    inert: ClassVar[Mapping[str, str]] = {"referenceName": "it is a label for CDAP's lineage"}
    unsupported: ClassVar[Mapping[str, str]] = {
        "transforms": "only FileStreamSource has transforms",
        "*.converter": "format says how values are written",
    }

    @classmethod
    def parse(cls, config: Mapping[str, str]) -> tuple[Self, dict[str, str]]:
        """The short keys become producer overrides, so that a worker's rules apply to them."""
        settings, notes = super().parse(config)
        if not (producer := settings._producer_keys()):
            return settings, notes
        has_address = config.get(PRODUCER + BOOTSTRAP, "").strip()
        if has_address and producer.keys() & {BOOTSTRAP, *SECURITY_KEYS}:
            problem = "cannot be set beside brokers, an API key or security in kafka.properties"
            raise InvalidConfig({PRODUCER + BOOTSTRAP: problem})
        return super().parse({**config, **{PRODUCER + k: text for k, text in producer.items()}})

    @property
    def takes_requests(self) -> bool:
        return not self.file

    def check_against(self, worker: WorkerSettings) -> dict[str, str]:
        if self.input_format in ("parquet", "avro"):
            raise InvalidConfig({"input.format": "a connector takes only csv, jsonl and lines"})
        return super().check_against(worker)

    @model_validator(mode="after")
    def _check_followed(self) -> Self:
        if self.file and format_of(self.file, self) in ("parquet", "avro"):
            raise InvalidConfig({"file": "only csv, jsonl and lines can be followed"})
        if self.file and self.encoding != "utf-8":
            raise InvalidConfig({"input.encoding": "a file that is followed must be UTF-8"})
        return self

    def _producer_keys(self) -> dict[str, str]:
        keys: dict[str, str] = {}
        if self.brokers:
            keys[BOOTSTRAP] = ",".join(self.brokers)
        if self.compression_type:
            keys["compression.type"] = self.compression_type
        if bool(self.api_key) != bool(self.api_secret):
            problem = "set both the cluster's API key and its secret, or neither"
            raise InvalidConfig({"cluster.api.key": problem})
        if self.api_key:
            user, password = (
                re.sub(r'["\\]', r"\\\g<0>", text) for text in (self.api_key, self.api_secret)
            )
            module = "org.apache.kafka.common.security.plain.PlainLoginModule"
            keys[sasl.JAAS] = f'{module} required username="{user}" password="{password}";'
            keys |= {PROTOCOL: "SASL_SSL", sasl.MECHANISM: "PLAIN"}
        return keys | _properties(self.kafka_properties)


def _properties(text: str) -> dict[str, str]:
    keys: dict[str, str] = {}
    # A comma that no key follows belongs to a value. `host:9092` is taken for no key.
    entries = re.split(r",(?=\s*[a-z][\w.]*\s*:|\s*$)", text)
    name = ""
    for entry in filter(str.strip, entries):
        if name == BOOTSTRAP and re.match(r"\s*[\w.]+:\d{4,5}\s*(,|$)", entry) and _is_host(entry):
            keys[name] += f",{entry}"
            continue
        name, colon, value = (part.strip() for part in entry.partition(":"))
        if not (colon and re.fullmatch(r"[a-z][\w.]*", name)):
            raise InvalidConfig({"kafka.properties": "should be key:value,key:value"})
        keys[name] = value
    # All of them are met by waiting for every replica. CDAP documents 2, which Kafka lacks.
    if (acks := keys.pop("acks", "all").lower()) not in _ACKS:
        raise InvalidConfig({"kafka.properties": f"acks should be one of {', '.join(_ACKS)}"})
    return keys | ({"acks": acks} if acks in ("0", "1") else {})


def _is_host(entry: str) -> bool:
    """Kafka's keys with so large a number are all times or sizes."""
    return not entry.partition(":")[0].endswith((".ms", ".size", ".bytes", ".memory", "retries"))


def with_arguments(config: Mapping[str, str], arguments: Mapping[str, str]) -> dict[str, str]:
    """Fill in each `${name}`, and CDAP's `${secure(name)}`. An argument is never read again."""

    def filled(owner: str, text: str) -> str:
        def argument(found: re.Match[str]) -> str:
            name = re.sub(r"^secure\((.*)\)$", r"\1", found[1].strip())
            if name not in arguments:
                hint = "; only a worker reads config providers" * (":" in name)
                raise InvalidConfig({owner: f"needs the argument {name}{hint}"})
            return arguments[name]

        return _MACRO.sub(argument, text)

    return {name: filled(name, text) for name, text in config.items()}

"""The keys that every connector takes, and those that every sink takes."""

import re
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, model_validator

from tailrace.config.keys import REQUIRED, Addresses, AnyCase, CommaSeparated, Regex, Settings, key
from tailrace.core.errors import InvalidConfig

Column = Literal["key", "value", "header"]
OffsetReset = Annotated[Literal["earliest", "latest"], AnyCase]

#: Every topic that Tailrace keeps for itself starts with this, and no pattern matches one.
INTERNAL_PREFIX = "__tailrace-"

NO_SECURITY = "secured Kafka connections are not supported yet"
SECURITY_KEYS = dict.fromkeys(("*security.protocol", "*sasl.*", "*ssl.*store*"), NO_SECURITY)
PLAINTEXT_KEY = {"*security.protocol=plaintext": "connections are plaintext"}
CLIENT_TUNING = "Tailrace sizes its own requests from the memory budget"


def _check_topic(name: str) -> str:
    if not re.fullmatch(r"[a-zA-Z0-9._-]{1,249}", name) or name in (".", ".."):
        raise ValueError(f"{name!r} is not a legal topic name")
    return name


def _check_name(name: str) -> str:
    if not name.isprintable() or "/" in name:
        raise ValueError("must not hold a slash or a control character")
    return name


TopicName = Annotated[str, AfterValidator(_check_topic)]


class ConnectorSettings(Settings):
    name: Annotated[str, AfterValidator(_check_name)] = key(
        "name", REQUIRED, "The connector's name, unique in the cluster.", max_length=256
    )
    connector_class: str = key(
        "connector.class", REQUIRED, "A Java connector's class, or mirror, s3 or iceberg."
    )
    tasks_max: int = key("tasks.max", 1, "How many tasks share the partitions.", ge=1, le=1024)
    retention_gap: Annotated[Literal["fail", "skip"], AnyCase] = key(
        "tailrace.retention.gap",
        "fail",
        "What to do when the source has deleted records that were not yet delivered.",
    )

    inert: ClassVar[Mapping[str, str]] = {
        **PLAINTEXT_KEY,
        "transforms=": "no transforms are named",
        "predicates=": "no predicates are named",
        "errors.tolerance=none": "a bad record always stops its task",
        "errors.deadletterqueue.topic.name=": "no topic is named",
        "errors.deadletterqueue.*": "there are no dead letters",
        "errors.log.*": "a bad record is always named in status",
        "errors.retry.*": "transient faults are always retried",
        "transforms.*": "the transform is not named in transforms",
        "predicates.*": "the predicate is not named in predicates",
        "tasks.max.enforce": "there are never more tasks than tasks.max",
        "config.action.reload": "there are no config providers",
        "*.isolation.level": "only committed records are ever read",
        "consumer.override.*": CLIENT_TUNING,
        "producer.override.*": CLIENT_TUNING,
        "admin.override.*": CLIENT_TUNING,
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        **SECURITY_KEYS,
        "transforms": "transforms are not supported yet",
        "predicates": "predicates are not supported yet",
        "errors.tolerance": "only none is supported: a bad record stops its task",
        "errors.deadletterqueue.topic.name": "dead letters are not supported yet",
        "*.interceptor.classes": "Java interceptors cannot run here",
    }

    @property
    def group(self) -> str:
        """The Kafka group of the connector's tasks, which holds its positions."""
        return f"connect-{self.name}"


class SinkSettings(ConnectorSettings):
    topics: Annotated[tuple[TopicName, ...], CommaSeparated] = key(
        "topics", (), "The topics to read. Set this or topics.regex."
    )
    topics_regex: Regex | None = key("topics.regex", None, "Reads topics whose whole name matches.")
    key_converter: str | None = key("key.converter", None, "How keys are read.", shapes=True)
    key_converter_config: dict[str, str] = key(
        "key.converter.*", {}, "The key converter's settings.", shapes=True
    )
    value_converter: str | None = key("value.converter", None, "How values are read.", shapes=True)
    value_converter_config: dict[str, str] = key(
        "value.converter.*", {}, "The value converter's settings.", shapes=True
    )
    header_converter: str | None = key(
        "header.converter", None, "How header values are read.", shapes=True
    )
    header_converter_config: dict[str, str] = key(
        "header.converter.*", {}, "The header converter's settings.", shapes=True
    )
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

    @model_validator(mode="after")
    def _one_topic_selector(self) -> Self:
        if bool(self.topics) == bool(self.topics_regex):
            raise InvalidConfig({"topics": "set exactly one of topics and topics.regex"})
        return self

    @property
    def group(self) -> str:
        return self.group_id or super().group

    def selects(self, topic: str) -> bool:
        if self.topics_regex is None:
            return topic in self.topics
        return not topic.startswith(INTERNAL_PREFIX) and bool(self.topics_regex.fullmatch(topic))

    def columns(self) -> Mapping[Column, str]:
        """The columns that the job reads, each with the converter to use if none is set."""
        return {"key": "bytes", "value": "bytes", "header": "bytes"}

    def check_converters(self, produced: Mapping[Column, str]) -> None:
        """Raise `InvalidConfig` if the job cannot use what the converters give.

        `produced` holds "bytes", "string" or "json" for each of `columns()`.
        """

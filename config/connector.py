"""The keys that every connector takes, and those that every sink takes."""

import re
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, model_validator

from tailrace.config.clients import ConnectorClients, SinkClients
from tailrace.config.keys import REQUIRED, AnyCase, CommaSeparated, Regex, key
from tailrace.core.errors import InvalidConfig

Column = Literal["key", "value", "header"]
Form = Literal["bytes", "json", "typed"]

#: Every topic that Tailrace keeps for itself starts with this, and no pattern matches one.
INTERNAL_PREFIX = "__tailrace-"


def _check_topic(name: str) -> str:
    if not re.fullmatch(r"[a-zA-Z0-9._-]{1,249}", name) or name in (".", ".."):
        raise ValueError(f"{name!r} is not a legal topic name")
    return name


def _check_name(name: str) -> str:
    if not name.isprintable() or "/" in name:
        raise ValueError("must not hold a slash or a control character")
    return name


TopicName = Annotated[str, AfterValidator(_check_topic)]


class ConnectorSettings(ConnectorClients):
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
        "tasks.max.enforce": "there are never more tasks than tasks.max",
        "config.action.reload": "references are resolved whenever a task starts",
    }

    @property
    def group(self) -> str:
        """The Kafka group of the connector's tasks, which holds its positions."""
        return f"connect-{self.name}"


class SinkSettings(ConnectorSettings, SinkClients):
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

    @model_validator(mode="after")
    def _one_topic_selector(self) -> Self:
        if bool(self.topics) == bool(self.topics_regex):
            raise InvalidConfig({"topics": "set exactly one of topics and topics.regex"})
        return self

    @property
    def group(self) -> str:
        return self.group_id or super().group

    @property
    def replayed_topic(self) -> str | None:
        """The dead-letter topic, if it is read beside the sink's own."""
        return None

    def selects(self, topic: str) -> bool:
        if topic == self.replayed_topic:
            return True
        if self.topics_regex is None:
            return topic in self.topics
        return not topic.startswith(INTERNAL_PREFIX) and bool(self.topics_regex.fullmatch(topic))

    def columns(self) -> Mapping[Column, str]:
        """The columns that the job reads, each with the converter to use if none is set."""
        return {"key": "bytes", "value": "bytes", "header": "bytes"}

    def form(self, column: Column) -> Form:
        """How the job takes a key or value that has a schema or has been transformed.

        "json": as `JSON`. "bytes": as bytes, and a record that holds neither bytes nor a string
        there is rejected. "typed": as `Mixed`, and so too whatever else the converter gives.
        """
        return "json"

    def check_converters(self, produced: Mapping[Column, str]) -> None:
        """Raise `InvalidConfig` if the job cannot use what the converters give.

        `produced` holds "bytes", "string" or "json" for each of `columns()`. Values with a schema
        count as "json".
        """

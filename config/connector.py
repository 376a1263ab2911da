"""The keys that every connector takes, and those that every sink takes."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ByteSize, TypeAdapter, model_validator

from tailrace.config.clients import ConnectorClients, SinkClients
from tailrace.config.keys import REQUIRED, AnyCase, Names, Regex, key
from tailrace.config.pipeline import DEAD_LETTER_TOPIC, PipelineSettings, SideTopic
from tailrace.config.restart import RestartSettings
from tailrace.config.topics import Selection, legal_part, parse_selection
from tailrace.core.errors import InvalidConfig

Column = Literal["key", "value", "header"]
Form = Literal["bytes", "json", "typed"]

#: Every topic that Tailrace keeps for itself starts with this, and no pattern matches one.
INTERNAL_PREFIX = "__tailrace-"
RESOLVED = "tailrace.resolved"
RATE_RECORDS, RATE_BYTES = "tailrace.rate.limit.records", "tailrace.rate.limit.bytes"


def _check_name(name: str) -> str:
    if not name.isprintable() or "/" in name:
        raise ValueError("must not hold a slash or a control character")
    return name


def _byte_count(text: Any) -> int:
    try:
        return int(TypeAdapter(ByteSize).validate_python(text))
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a size such as 500KB or 10MiB") from None


class ConnectorSettings(ConnectorClients, RestartSettings):
    name: Annotated[str, AfterValidator(_check_name)] = key(
        "name", REQUIRED, "The connector's name, unique in the cluster.", max_length=256
    )
    connector_class: str = key(
        "connector.class",
        REQUIRED,
        "A Java connector's class, or mirror, s3, gcs, iceberg, transfer or publish.",
    )
    tasks_max: int = key("tasks.max", 1, "How many tasks share the partitions.", ge=1, le=1024)
    retention_gap: Annotated[Literal["fail", "skip"], AnyCase] = key(
        "tailrace.retention.gap",
        "fail",
        "What to do when the source has deleted records that were not yet delivered.",
    )
    resolved: Names = key(
        RESOLVED,
        (),
        "The tokens of faults that may be passed. `tailrace resolve` and `skip` supply them.",
    )
    records_per_second: float | None = key(
        RATE_RECORDS,
        None,
        "The most records a second that all its tasks together read from Kafka.",
        ge=0.001,
        le=1e12,
    )
    bytes_per_second: Annotated[int, BeforeValidator(_byte_count)] | None = key(
        RATE_BYTES,
        None,
        "The same for bytes, as Kafka stores them: 500KB, 10MiB...",
        ge=1,
        le=10**15,
    )

    inert: ClassVar[Mapping[str, str]] = {
        "tasks.max.enforce": "there are never more tasks than tasks.max",
    }

    @property
    def group(self) -> str:
        """The Kafka group of the connector's tasks, which holds its positions."""
        return f"connect-{self.name}"

    @property
    def letter_topic(self) -> SideTopic:
        """Where its dead letters go. No pattern matches the default."""
        name = f"{INTERNAL_PREFIX}{legal_part(self.name, 150)}-dead-letters"
        return SideTopic(DEAD_LETTER_TOPIC, name, 1, None)

    def explain(self) -> Mapping[str, Sequence[str]]:
        """By key, lines for validation to show on what it will do."""
        return {}

    def check_against(self, worker: Any) -> dict[str, str]:
        """Raise `InvalidConfig` for what the worker's settings forbid. Returns notes, by key."""
        return {}

    def rewind_effect(self) -> str:
        """Tells someone who moves offsets back what becomes of the records that are read again."""
        return "They are delivered a second time."


class SinkSettings(ConnectorSettings, PipelineSettings, SinkClients):
    selection: Annotated[Selection | None, BeforeValidator(parse_selection)] = key(
        "topics", None, "Names or patterns of the topics to read. Set this or topics.regex."
    )
    topics_regex: Regex | None = key("topics.regex", None, "Reads topics whose whole name matches.")

    @model_validator(mode="after")
    def _one_topic_selector(self) -> Self:
        if bool(self.selection) == bool(self.topics_regex):
            raise InvalidConfig({"topics": "set exactly one of topics and topics.regex"})
        return self

    @property
    def topic_names(self) -> tuple[str, ...]:
        return self.selection.names if self.selection else ()

    @property
    def topic_patterns(self) -> tuple[re.Pattern[str], ...]:
        if self.topics_regex:
            return (self.topics_regex,)
        return self.selection.patterns if self.selection else ()

    @property
    def topics(self) -> tuple[str, ...]:
        """All the topics that are read, or none if a pattern leaves them open."""
        return () if self.topic_patterns else self.topic_names

    @property
    def group(self) -> str:
        return self.group_id or super().group

    @property
    def letter_topic(self) -> SideTopic:
        name = self.dead_letter_topic or super().letter_topic.name
        return SideTopic(DEAD_LETTER_TOPIC, name, 1, self.dead_letter_replicas)

    @property
    def replayed_topic(self) -> str | None:
        """The dead-letter topic, if it is read beside the sink's own."""
        is_asked = self.replay and self.replay.topic == self.letter_topic.name
        return self.letter_topic.name if is_asked else None

    def side_topics(self, connector: str) -> dict[str, SideTopic]:
        """Those of "letters", "success" and "error" that every task writes."""
        has_letters = self.dead_letter_topic or self.replayed_topic
        letters = {"letters": self.letter_topic} if has_letters else {}
        return letters | self.report_topics(connector)

    @model_validator(mode="after")
    def _reads_nothing_that_it_writes(self) -> Self:
        for topic in self.side_topics(self.name).values():
            if self._is_chosen(topic.name):
                problem = f"the sink would read {topic.name} too, and feed on its own output"
                raise InvalidConfig({topic.key: problem})
        return self

    @model_validator(mode="after")
    def _leaves_own_topics_alone(self) -> Self:
        """Some of them hold other connectors' secrets."""
        named = [("topics", topic) for topic in self.topic_names]
        written, own = self.side_topics(self.name).values(), super().letter_topic[:2]
        named += [(topic.key, topic.name) for topic in written if topic[:2] != own]
        for config_key, topic in named:
            if INTERNAL_PREFIX in topic:
                raise InvalidConfig({config_key: f"{topic} is one of Tailrace's own topics"})
        return self

    def selects(self, topic: str) -> bool:
        return topic == self.replayed_topic or self._is_chosen(topic)

    def _is_chosen(self, topic: str) -> bool:
        is_matched = any(pattern.fullmatch(topic) for pattern in self.topic_patterns)
        return topic in self.topic_names or (is_matched and not topic.startswith(INTERNAL_PREFIX))

    def columns(self) -> Mapping[Column, str]:
        """The columns that the job reads, each with the converter to use if none is set."""
        return {"key": "bytes", "value": "bytes", "header": "bytes"}

    @property
    def inherits_converters(self) -> bool:
        """Whether the worker's converters apply where the connector sets none."""
        return True

    @property
    def takes_raw_bytes(self) -> bool:
        """Whether no converter applies, whichever the connector or the worker sets."""
        return False

    def form(self, column: Column) -> Form:
        """How the job takes a key or value that has a schema or has been transformed.

        "json": as `JSON`. "bytes": as bytes, which for what is neither bytes nor a string are its
        text. "typed": as `Mixed`, and so too whatever else the converter gives.
        """
        return "json"

    def check_converters(self, produced: Mapping[Column, str]) -> None:
        """Raise `InvalidConfig` if the job cannot use what the converters give.

        `produced` holds "bytes", "string" or "json" for each of `columns()`. Values with a schema
        count as "json", or as "bytes" if that is the column's form and they may be bytes or text.
        """

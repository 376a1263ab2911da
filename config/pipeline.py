"""The keys of a sink's pipeline: converters, transforms, bad records and reports."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BeforeValidator, model_validator

from tailrace.config.keys import AnyCase, CommaSeparated, Names, Settings, key
from tailrace.config.topics import TopicName, check_topic
from tailrace.core.errors import InvalidConfig

DEAD_LETTER_TOPIC = "errors.deadletterqueue.topic.name"
TOLERANCE = "errors.tolerance"
REPLAY = "tailrace.replay"

ReportFormat = Annotated[Literal["json", "string"], AnyCase]


class SideTopic(NamedTuple):
    """A topic that a sink writes beside its target."""

    #: The config key that names it.
    key: str
    name: str
    partitions: int
    #: None for three, or as many as there are brokers.
    replicas: int | None


class ReplayGoal(NamedTuple):
    """The end of each partition of a dead-letter topic, as a replay was asked for."""

    topic: str
    topic_id: str
    ends: tuple[int, ...]

    def __str__(self) -> str:
        return ":".join([self.topic, self.topic_id, *map(str, self.ends)])


def _replay_goal(text: str) -> ReplayGoal:
    if not re.fullmatch(r"[^:]+:[^:]*(:[0-9]+)+", text):
        raise ValueError("must be topic:topic id:end of partition 0:end of partition 1...")
    topic, topic_id, *ends = text.split(":")
    return ReplayGoal(topic, topic_id, tuple(map(int, ends)))


def _replicas(name: str) -> Any:
    doc = "If the topic is created; -1 is the broker's. Default: 3, or all brokers if fewer."
    return key(name, None, doc, ge=-1, le=32767)


def _report_topic(kind: str, suffix: str) -> Any:
    doc = f"Blank for none. Default: ${{connector}}-{suffix}, once any reporter key is set."
    return key(f"reporter.{kind}.topic.name", None, doc)


class _ConverterKeys(Settings):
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


class TransformKeys(Settings):
    """Transforms, and what becomes of the records that they reject. A mirror has them too."""

    transforms: Names = key("transforms", (), "The transforms' aliases, in order.", shapes=True)
    transform_config: dict[str, str] = key(
        "transforms.*", {}, "By alias: type, predicate, negate and its own keys.", shapes=True
    )
    predicates: Names = key("predicates", (), "The predicates' aliases.", shapes=True)
    predicate_config: dict[str, str] = key(
        "predicates.*", {}, "By alias: type and its own keys.", shapes=True
    )

    tolerance: Annotated[Literal["none", "all"], AnyCase] = key(
        TOLERANCE,
        "none",
        "Whether a bad record is skipped, or stops its task (in a mirror, its partition).",
        shapes=True,
    )
    retry_timeout_ms: int = key(
        "errors.retry.timeout",
        0,
        "How long to retry a record that may yet pass, in ms; -1 is for ever. "
        "An outage is always waited for.",
        ge=-1,
    )
    retry_delay_max_ms: int = key(
        "errors.retry.delay.max.ms", 60_000, "The longest pause between those tries.", ge=0
    )
    logs_errors: bool = key("errors.log.enable", False, "Whether to log every bad record.")
    logs_messages: bool = key(
        "errors.log.include.messages", False, "Whether that shows its key and value."
    )

    @model_validator(mode="after")
    def _distinct_aliases(self) -> Self:
        for name, aliases in (("transforms", self.transforms), ("predicates", self.predicates)):
            if len(set(aliases)) < len(aliases):
                raise InvalidConfig({name: "names an alias twice"})
        return self


class PipelineSettings(TransformKeys, _ConverterKeys):
    dead_letter_topic: TopicName | None = key(
        DEAD_LETTER_TOPIC,
        None,
        "The topic that gets bad records. Without it, only `tailrace skip` makes letters.",
    )
    dead_letter_replicas: int | None = _replicas("errors.deadletterqueue.topic.replication.factor")
    context_headers: bool = key(
        "errors.deadletterqueue.context.headers.enable",
        False,
        "Whether dead letters carry Kafka Connect's __connect.errors. headers.",
    )
    replay: Annotated[ReplayGoal, BeforeValidator(_replay_goal)] | None = key(
        REPLAY, None, "How far dead letters are replayed. `tailrace replay` supplies it."
    )

    reporter_bootstrap: str | None = key(
        "reporter.bootstrap.servers", None, "The reports' cluster. Default: the producer's."
    )
    reporter_producer: dict[str, str] = key("reporter.producer.*", {}, "How reports are written.")
    reporter_admin: dict[str, str] = key("reporter.admin.*", {}, "How their topics are created.")
    # Lists, for a blank to count as a value.
    success_topic: Annotated[tuple[str, ...] | None, CommaSeparated] = _report_topic(
        "result", "success"
    )
    success_replicas: int | None = _replicas("reporter.result.topic.replication.factor")
    success_partitions: int = key("reporter.result.topic.partitions", 1, "If it is created.", ge=1)
    success_format: ReportFormat = key(
        "reporter.result.topic.value.format", "json", "How a success is described."
    )
    error_topic: Annotated[tuple[str, ...] | None, CommaSeparated] = _report_topic("error", "error")
    error_replicas: int | None = _replicas("reporter.error.topic.replication.factor")
    error_partitions: int = key("reporter.error.topic.partitions", 1, "If it is created.", ge=1)
    error_format: ReportFormat = key(
        "reporter.error.topic.value.format", "json", "How an error is described."
    )

    inert: ClassVar[Mapping[str, str]] = {
        "reporter.*.topic.key.format*": "reports have no key",
        "reporter.*.topic.value.format.*": "reports are JSON with no schema, or text",
    }

    def replay_problems(self) -> dict[str, str]:
        """By key, why a request for a replay is refused."""
        return {}

    def report_topics(self, connector: str) -> dict[str, SideTopic]:
        """Those of "success" and "error" that are written."""
        topics: dict[str, SideTopic] = {}
        fields = type(self).model_fields
        if not any(
            str(fields[name].alias).startswith("reporter.") for name in self.model_fields_set
        ):
            return topics
        for role in ("success", "error"):
            listed, config_key = getattr(self, f"{role}_topic"), fields[f"{role}_topic"].alias or ""
            text = f"${{connector}}-{role}" if listed is None else ",".join(listed)
            if name := text.replace("${connector}", connector):
                try:
                    check_topic(name)
                except ValueError as error:
                    raise InvalidConfig({config_key: str(error)}) from None
                sizes = getattr(self, f"{role}_partitions"), getattr(self, f"{role}_replicas")
                topics[role] = SideTopic(config_key, name, *sizes)
        return topics

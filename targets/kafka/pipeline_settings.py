"""The keys of a mirror's transforms and bad records, and what they mean for each topic."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Annotated, ClassVar, Literal, NamedTuple

from tailrace.config.connector import Column
from tailrace.config.creation import Patterns, matches
from tailrace.config.keys import AnyCase, key
from tailrace.config.pipeline import TransformKeys
from tailrace.core.errors import InvalidConfig
from tailrace.formats.steps import Binder, Step

Format = Annotated[Literal["bytes", "string", "json"], AnyCase]

MERGED = "tailrace.merged.topics"
#: Kafka allows one character less, so a name that is cut to this is still refused.
_TOO_LONG = 250
#: The transforms that can do anything with a key or value that has no fields.
_TAKE_BYTES = ("HoistField", "Cast")
_TAKE_STRINGS = (*_TAKE_BYTES, "TimestampConverter")


class Route(NamedTuple):
    """What the transforms do with the records of one topic."""

    #: The topic that has its positions, and the records that are not sent elsewhere.
    copy: str
    #: Those that each record must pass. With none, batches are forwarded as they are.
    steps: tuple[Step, ...] = ()
    #: The topic that takes whole batches in place of the copy, as it has other sources too.
    merged: str | None = None


class MirrorPipeline(TransformKeys):
    key_format: Format = key("tailrace.key.format", "bytes", "How transforms see keys.")
    value_format: Format = key("tailrace.value.format", "bytes", "How transforms see values.")
    merged: Patterns = key(
        MERGED, (), "Topics that transforms may send several source topics to. Not translated."
    )

    inert: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(
            ("key.converter*", "value.converter*", "header.converter*"),
            "a mirror copies bytes untouched; tailrace.value.format says how transforms see them",
        ),
        "errors.deadletterqueue.*": "as in Kafka Connect, only sinks have dead letters",
    }

    @property
    def skips_refused(self) -> bool:
        """Whether a record that the target refuses is left out."""
        return self.tolerance == "all"

    @property
    def formats(self) -> dict[Column, str]:
        return {"key": self.key_format, "value": self.value_format, "header": "bytes"}

    def routed(self, topic: str) -> str:
        """The copy of the topic that the replication policy gives this name."""
        return self.route(topic).copy if self.transforms else topic

    def route(self, topic: str) -> Route:
        if topic not in self._routes:
            self._routes[topic] = self._follow(topic)
        return self._routes[topic]

    def check_transforms(self, config: Mapping[str, str]) -> dict[str, str]:
        """Load the transforms, and return why some keys have no effect. Raises `InvalidConfig`."""
        steps, notes = self._bound
        for column in ("key", "value"):
            self._check_reading(steps, column)
            if any(step.built_in_name and column in step.plugin.writes for step in steps):
                _check_writing(config, f"{column}.converter", column)
        return notes

    @cached_property
    def _bound(self) -> tuple[list[Step], dict[str, str]]:
        binder = Binder()
        return binder.transforms(self), binder.notes

    @cached_property
    def _routes(self) -> dict[str, Route]:
        return {}

    def _follow(self, topic: str) -> Route:
        """Take a name through the chain, as a record that nothing else sends astray would go."""
        name, steps = topic, []
        is_sure, is_scattered = True, False
        for step in self._bound[0]:
            applies, renames = _applies(step, name), step.plugin.rename
            if not is_sure or applies is None:
                steps.append(step)
            elif applies:
                steps.append(replace(step, predicate=None, negate=False))
            if applies and renames:
                name = renames(step.settings, name)
            elif applies is not False:
                by_time = step.built_in_name == "TimestampRouter"
                is_sure &= bool(step.built_in_name) and not (renames or by_time)
                is_scattered |= by_time and bool(applies)
        name = name[:_TOO_LONG]
        is_merged = name != topic and matches(self.merged, name)
        copy = topic if is_scattered or is_merged else name
        if all(step.plugin.rename and not step.predicate for step in steps):
            return Route(copy, merged=name if is_merged else None)
        return Route(copy, tuple(steps))

    def _check_reading(self, steps: Sequence[Step], column: Column) -> None:
        """Refuse a transform that would reject every record."""
        form = self.formats[column]
        for step in steps if form != "json" else ():
            able = _TAKE_BYTES if form == "bytes" else _TAKE_STRINGS
            if column in step.plugin.reads and step.built_in_name not in (None, *able):
                problem = (
                    f"{step.label} needs fields, and a mirror reads each {column} as {form}:"
                    " set this to json if they are JSON"
                )
                raise InvalidConfig({f"tailrace.{column}.format": problem})
            if column in step.plugin.writes:
                return


def _applies(step: Step, topic: str) -> bool | None:
    """None if that depends on the record."""
    if step.predicate is None:
        return True
    test = step.predicate.plugin.test_topic
    return test and test(step.predicate.settings, topic) != step.negate


def _check_writing(config: Mapping[str, str], name: str, column: Column) -> None:
    """Refuse a converter that Kafka Connect would write in a format that a mirror does not."""
    keys = {key: value.strip() for key, value in config.items() if key.startswith(name)}
    if not keys.get(name):
        return
    converter = Binder().converter(column, keys)
    is_json = converter.class_name.rpartition(".")[2] in ("JsonConverter", "json")
    if converter.plugin.produces == "typed" and not (is_json and not converter.settings.schemas):
        problem = (
            f"a mirror writes a transformed {column} as bytes, text or JSON with no schema:"
            f" remove this key{f', or set {name}.schemas.enable=false' if is_json else ''}"
        )
        raise InvalidConfig({name: problem})

"""What a restore is asked to do. The keys are the command's options."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Annotated, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from tailrace.config.connector import INTERNAL_PREFIX
from tailrace.config.keys import CommaSeparated, Settings, key
from tailrace.config.topics import TopicName, check_topic
from tailrace.core.errors import InvalidConfig
from tailrace.core.records import Records
from tailrace.formats.files.backup import Group

SOURCE = "{{topic}}"
NO_END = 2**63 - 1
EPOCH = datetime.fromtimestamp(0, UTC)
LAST_DATE_MS = 253_402_300_799_000
#: Other lengths are more likely seconds, microseconds, or a date and time run together.
MILLISECOND_DIGITS = 13


def milliseconds(text: str) -> int:
    if text.isdecimal() and (len(text) == MILLISECOND_DIGITS or text == "0"):
        return int(text)
    try:
        time = datetime.fromisoformat(text.upper())
    except ValueError:
        example = "2026-01-31T12:00:00Z, or 13 digits of milliseconds since 1970"
        raise ValueError(f"{text!r} is not a time such as {example}") from None
    return (time.replace(tzinfo=time.tzinfo or UTC) - EPOCH) // timedelta(milliseconds=1)


def shown_time(milliseconds: int) -> str:
    if not 0 <= milliseconds <= LAST_DATE_MS:
        return "no time" if milliseconds < 0 else f"{milliseconds} ms"
    return f"{EPOCH + timedelta(milliseconds=milliseconds):%Y-%m-%dT%H:%M:%SZ}"


Time = Annotated[int, BeforeValidator(milliseconds)]


class Selection(Settings):
    """Options that choose among a connector's partitions."""

    topics: Annotated[tuple[TopicName, ...], CommaSeparated] = key("topic", (), "Only these.")
    partitions: Annotated[tuple[Annotated[int, Field(ge=0)], ...], CommaSeparated] = key(
        "partition", (), "Only these."
    )

    @classmethod
    def of(cls, options: Mapping[str, str]) -> Self:
        """An option that is blank or unknown is refused, since ignoring it would take in more."""
        if blank := [name for name, text in options.items() if not text.strip(" \t\r\n,")]:
            raise InvalidConfig(dict.fromkeys(blank, "is blank"))
        request, unknown = cls.parse(options)
        if unknown:
            raise InvalidConfig(unknown)
        return request


class Request(Selection):
    to: str = key("to", SOURCE, "The target topic.")
    from_offset: int = key("from-offset", 0, "The first source offset.", ge=0, le=NO_END)
    until_offset: int = key("until-offset", NO_END, "The one after the last.", ge=0, le=NO_END)
    from_time: Time | None = key("from-time", None, "The earliest timestamp.")
    until_time: Time | None = key("until-time", None, "The one after the latest.")
    prefix: str | None = key("prefix", None, "What the objects' names start with.")
    topic_id: str | None = key("topic-id", None, "Which of several topics of one name.")
    append: bool = key("append", False, "Whether the target may hold other records.")
    ignore_retention: bool = key("ignore-retention", False, "Whether records may be too old.")
    skip_foreign: bool = key("skip-foreign", False, "Whether other objects are passed over.")
    allow_gaps: bool = key("allow-gaps", False, "Whether the archive may lack files.")
    dry_run: bool = key("dry-run", False, "Whether to leave Kafka alone.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.until_offset <= self.from_offset:
            raise InvalidConfig({"until-offset": "must lie after from-offset"})
        if self.times and self.times[1] <= self.times[0]:
            raise InvalidConfig({"until-time": "must lie after from-time"})
        for topic in self.topics or ["t"]:
            self.target_of(topic)
        return self

    @property
    def times(self) -> tuple[int, int] | None:
        if self.from_time is None and self.until_time is None:
            return None
        return max(0, self.from_time or 0), NO_END if self.until_time is None else self.until_time

    @property
    def choice(self) -> list[object]:
        """Requests that agree on this continue one another, wherever they end."""
        return [self.from_offset, self.times, self.prefix]

    def target_of(self, topic: str) -> str:
        try:
            name = check_topic(self.to.replace(SOURCE, topic))
        except ValueError as error:
            raise InvalidConfig({"to": str(error)}) from None
        if INTERNAL_PREFIX in name:
            raise InvalidConfig({"to": f"{name} is one of Tailrace's own topics"})
        return name

    def touches(self, group: Group) -> bool:
        if self.times and not (self.times[0] <= group.max_time and group.min_time < self.times[1]):
            return False
        return self.from_offset <= group.last_offset and group.first_offset < self.until_offset

    def chosen(self, records: Records, start: int) -> Records:
        records = records.between(start, self.until_offset)
        if not self.times:
            return records
        stamps = records.timestamps
        return records.take(np.flatnonzero((self.times[0] <= stamps) & (stamps < self.times[1])))

"""Confluent's partitioners: by Kafka partition, by fields, and by time."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AfterValidator, BeforeValidator, model_validator

from tailrace.config.connector import Column
from tailrace.config.keys import REQUIRED, CommaSeparated, Settings, key
from tailrace.core.errors import InvalidConfig
from tailrace.core.kernels import Int64s
from tailrace.core.records import Records
from tailrace.formats.json.faults import refuse
from tailrace.targets.confluent.fields import FieldPath, field_texts, field_times
from tailrace.targets.confluent.joda import is_word, joda_tokens, print_time
from tailrace.targets.confluent.periods import EARLIEST, LATEST, millis_of, period_starts, time_at
from tailrace.targets.objects.escapes import MAX_KEY_BYTES, escape_key
from tailrace.targets.objects.partitioner import ESCAPED, Partitioner
from tailrace.targets.objects.settings import Zone, parse_zone

#: The keys that any of these partitioners takes.
KEYS = (
    *("directory.delim", "partition.field.name", "path.format", "partition.duration.ms"),
    *("locale", "timezone", "timestamp.extractor", "timestamp.field"),
)
HOUR_MS = 3_600_000

_EXTRACTOR_CLASS = re.compile(r".*\.TimeBasedPartitioner\$(\w+)TimestampExtractor")
_EXTRACTORS = {name.lower(): name for name in ("Wallclock", "Record", "RecordField")}
_MAY_NEED_ESCAPING = rf"[^ -~]|[%\\/=]|^null$|^.{{{MAX_KEY_BYTES}}}"


def _extractor(name: str) -> str:
    short = found[1] if (found := _EXTRACTOR_CLASS.fullmatch(name)) else name
    return _EXTRACTORS.get(short.lower(), name)


def _check_delimiter(text: str) -> str:
    if text != "/" and _escape(text) != text:
        raise ValueError("should be a slash, or text with none of / \\ % = or control characters")
    return text


class DefaultSettings(Settings):
    delimiter: Annotated[str, AfterValidator(_check_delimiter)] = key(
        "directory.delim", "/", "Stands between the parts of a folder's name."
    )

    @classmethod
    def parse(cls, config: Mapping[str, str]) -> tuple[Self, dict[str, str]]:
        settings, notes = super().parse(config)
        foreign = filter(notes.__contains__, KEYS)
        return settings, notes | dict.fromkeys(foreign, "it is for another partitioner")


class FieldSettings(DefaultSettings):
    names: Annotated[tuple[FieldPath, ...], CommaSeparated] = key(
        "partition.field.name", REQUIRED, "The value's fields that name the folders, outer first."
    )

    @model_validator(mode="after")
    def _has_a_field(self) -> Self:
        if not self.names:
            raise InvalidConfig({"partition.field.name": "is required"})
        return self


class TimeSettings(DefaultSettings):
    locale: str = key("locale", "en", "Words in a folder's name can only be English.")
    zone: Zone = key("timezone", "UTC", "The zone whose clock the folders follow.")
    extractor: Annotated[
        Literal["Wallclock", "Record", "RecordField"], BeforeValidator(_extractor)
    ] = key("timestamp.extractor", "Wallclock", "The time by which a record is filed.")
    field: FieldPath = key("timestamp.field", "timestamp", "The field that RecordField reads.")

    @classmethod
    def parse(cls, config: Mapping[str, str]) -> tuple[Self, dict[str, str]]:
        settings, notes = super().parse(config)
        if "field" in settings.model_fields_set and settings.extractor != "RecordField":
            notes["timestamp.field"] = "timestamp.extractor is not RecordField"
        return settings, notes

    @abstractmethod
    def layout(self) -> tuple[str, int]:
        """The folder's pattern, and the length of a period in milliseconds."""

    def _hive_pattern(self, *more: str) -> str:
        quoted = "'" + self.delimiter.replace("'", "''")
        return "'" + quoted.join(("year='YYYY", "month='MM", "day='dd", *more))


class HourlySettings(TimeSettings):
    def layout(self) -> tuple[str, int]:
        return self._hive_pattern("hour='HH"), HOUR_MS


class DailySettings(TimeSettings):
    def layout(self) -> tuple[str, int]:
        return self._hive_pattern(), 24 * HOUR_MS


class TimeBasedSettings(TimeSettings):
    path_format: str = key(
        "path.format", REQUIRED, "The folder, as a Joda-Time pattern.", max_length=500
    )
    duration_ms: int = key(
        "partition.duration.ms", REQUIRED, "The length of a folder's period.", ge=1, le=LATEST
    )

    @model_validator(mode="after")
    def _check_pattern(self) -> Self:
        pattern, _ = self.layout()
        try:
            example = print_time(datetime(2020, 1, 1, tzinfo=UTC), pattern)
        except ValueError as error:
            raise InvalidConfig({"path.format": str(error)}) from None
        if {"", ".", ".."} & set(example.split("/")):
            problem = f"gives {example!r}, in which a folder has no name or only dots"
            raise InvalidConfig({"path.format": problem})
        is_english = re.match(r"(en|us|root)(?![a-z])", self.locale.lower())
        if not is_english and any(map(is_word, joda_tokens(pattern))):
            problem = "words in path.format can only be English: use numbers, or set it to en"
            raise InvalidConfig({"locale": problem})
        return self

    def layout(self) -> tuple[str, int]:
        return self.path_format.removesuffix(self.delimiter), self.duration_ms


def _by_partition(_: DefaultSettings, records: Records) -> pa.Array:
    if records.places is None:
        return pa.repeat(f"partition={records.origin.partition}", len(records))
    numbers = records.places.field("partition").cast(pa.string())
    return pc.binary_join_element_wise("partition=", numbers, "")


def _by_fields(settings: FieldSettings, records: Records) -> pa.Array:
    pieces: list[str | pa.Array] = []
    for name in dict.fromkeys(settings.names):
        label = f"{settings.delimiter if pieces else ''}{_escape(name)}="
        pieces += [label, _escaped(field_texts(records.value, name)).fill_null("null")]
    return pa.ExtensionArray.from_storage(ESCAPED, pc.binary_join_element_wise(*pieces, ""))


def _escape(text: str) -> str:
    """After `name=`, nothing and dots are harmless, and another `=` is not."""
    return text if text in ("", ".", "..") else escape_key(text.encode()).replace("=", "%3D")


def _escaped(texts: pa.Array) -> pa.Array:
    encoded = texts.dictionary_encode()
    if not pc.match_substring_regex(encoded.dictionary, _MAY_NEED_ESCAPING).true_count:
        return texts
    return pa.array(map(_escape, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)


def _times(settings: TimeSettings, records: Records) -> Int64s | None:
    if settings.extractor == "Wallclock":
        return None
    unknown = EARLIEST - 1
    times, problem = np.where(records.timestamps < 0, unknown, records.timestamps), "its timestamp"
    if settings.extractor == "RecordField":
        times = field_times(records.value, settings.field, times)
        problem = f"field {settings.field}, read as milliseconds,"
    refuse(times == unknown, "it has no timestamp to choose its folder by")
    refuse((times < EARLIEST) | (times > LATEST), f"{problem} is outside the years 1 to 9999")
    return times


def _by_time(settings: TimeSettings, records: Records) -> pa.Array:
    times = _times(settings, records)
    assert times is not None, "the wall clock's folders come from of_clock"
    return _folders_at(settings, times)


def _of_clock(settings: TimeSettings, clock: datetime) -> str | None:
    if settings.extractor != "Wallclock":
        return None
    return _folders_at(settings, np.array([millis_of(clock)]))[0].as_py()


def _folders_at(settings: TimeSettings, times: Int64s) -> pa.Array:
    pattern, length = settings.layout()
    letters = {token.letter for token in joda_tokens(pattern)}
    # Short periods would otherwise have the same folder printed once for each record.
    grain = 1 if "S" in letters else 1000 if "s" in letters else 60_000
    starts = pc.dictionary_encode(period_starts(times, length, parse_zone(settings.zone)) // grain)
    names = [_folder(at * grain, settings.zone, pattern) for at in starts.dictionary.to_pylist()]
    return pa.array(names, pa.string()).take(starts.indices)


@lru_cache(4096)
def _folder(reading: int, zone: str, pattern: str) -> str:
    return print_time(time_at(reading, parse_zone(zone)), pattern)


def _columns(settings: TimeSettings) -> list[Column]:
    return ["value"] if settings.extractor == "RecordField" else []


DEFAULT = Partitioner(DefaultSettings, _by_partition)
FIELD = Partitioner(FieldSettings, _by_fields, ["value"])
TIME_BASED, HOURLY, DAILY = (
    Partitioner(settings, _by_time, _columns, _of_clock, _times)
    for settings in (TimeBasedSettings, HourlySettings, DailySettings)
)

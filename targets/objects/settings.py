"""The keys that Aiven's sinks share: what files hold and what they are called."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from datetime import UTC, timedelta, timezone, tzinfo
from typing import Annotated, Any, ClassVar, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, model_validator

from tailrace.config.connector import Column, SinkSettings
from tailrace.config.keys import AnyCase, CommaSeparated, key
from tailrace.core.errors import InvalidConfig
from tailrace.formats.compression import CODECS, Codec, CodecName
from tailrace.formats.lines import Csv, Field, JsonLines, LineFormat
from tailrace.targets.objects.names import (
    NAME_VARIABLES,
    Naming,
    Template,
    check_unique,
    split_template,
)
from tailrace.targets.objects.store import Store

DEFAULT_TEMPLATE = "{{topic}}-{{partition}}-{{start_offset}}"
UTC_OFFSET = re.compile(r"(?:UTC|GMT|UT)?([+-])(0?\d|1[0-8])(?::?(00|15|30|45))?")
COLUMN_OF_FIELD: dict[Field, Column] = {"key": "key", "value": "value", "headers": "header"}
JSONL_CONVERTERS: dict[Column, str] = {
    "key": "string",
    "value": "json",
    "header": "org.apache.kafka.connect.storage.SimpleHeaderConverter",
}


def parse_zone(name: str) -> tzinfo:
    if name.upper() in ("Z", "UT", "UTC"):
        return UTC
    if offset := UTC_OFFSET.fullmatch(name):
        sign, hours, minutes = offset.groups("0")
        return timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)))
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(
            f"{name!r} is neither a zone such as Europe/Berlin "
            "nor an offset in quarter hours such as +05:30"
        ) from None


def _check_zone(name: str) -> str:
    parse_zone(name)
    return name


def _refuse_later_formats(name: Any) -> Any:
    if name in ("json", "avro", "parquet"):
        raise ValueError(f"{name} files are not supported yet: use csv or jsonl")
    return name


Zone = Annotated[str, AfterValidator(_check_zone)]
TimeSource = Annotated[Literal["wallclock", "event"], AnyCase]
OutputType = Annotated[Literal["csv", "jsonl"], BeforeValidator(_refuse_later_formats), AnyCase]


class ObjectSettings(SinkSettings):
    output_type: OutputType = key("format.output.type", "csv", "csv or jsonl.", shapes=True)
    listed_fields: Annotated[tuple[Annotated[Field, AnyCase], ...], CommaSeparated] = key(
        "format.output.fields",
        (),
        "Any of key, value, offset, timestamp and headers. Default: value.",
        shapes=True,
        formerly="output_fields",
    )
    value_encoding: Annotated[Literal["base64", "none"], AnyCase] = key(
        "format.output.fields.value.encoding", "base64", "How csv holds values.", shapes=True
    )
    envelope: bool = key(
        "format.output.envelope", True, "If false, a jsonl line is its one field.", shapes=True
    )
    compression: Annotated[CodecName, AnyCase] | None = key(
        "file.compression.type",
        None,
        "none, gzip, snappy or zstd. Default: gzip on S3, with no suffix on the default name.",
        shapes=True,
        formerly="output_compression",
    )
    template: str | None = key(
        "file.name.template",
        None,
        f"The name of a file. Default: {DEFAULT_TEMPLATE} and the compression's suffix.",
        shapes=True,
    )
    max_records: int = key(
        "file.max.records", 0, "The most records in a file, or 0 for no limit.", shapes=True, ge=0
    )
    time_source: TimeSource = key(
        "file.name.timestamp.source", "wallclock", "The time that the template shows.", shapes=True
    )
    time_zone: Zone = key(
        "file.name.timestamp.timezone", "UTC", "The zone of the template's time.", shapes=True
    )
    flush_interval_ms: int | None = key(
        "tailrace.flush.interval.ms",
        None,
        "How often files are published. Default: the worker's offset.flush.interval.ms.",
        ge=1,
    )

    default_compression: ClassVar[CodecName] = "none"
    inert: ClassVar[Mapping[str, str]] = {
        "kafka.retry.backoff.ms": "transient faults are retried with Tailrace's own backoff",
        "file.max.bytes": "files end at the flush interval, or when memory is short",
        "avro.codec": "no Avro is written",
        "connect.parquet.*": "no Parquet is written",
    }

    @model_validator(mode="after")
    def _check_envelope(self) -> Self:
        if self.output_type == "jsonl" and not self.envelope and len(self.fields) > 1:
            problem = "false needs exactly one field in format.output.fields"
            raise InvalidConfig({"format.output.envelope": problem})
        return self

    @model_validator(mode="after")
    def _check_template(self) -> Self:
        try:
            check_unique(self._template().pieces, self.topics)
        except ValueError as error:
            raise InvalidConfig({"file.name.template": str(error)}) from None
        return self

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.listed_fields or ("value",)

    @property
    def codec(self) -> Codec:
        return CODECS[self.compression or self.default_compression]

    def columns(self) -> Mapping[Column, str]:
        return {
            column: JSONL_CONVERTERS[column] if self.output_type == "jsonl" else "bytes"
            for field, column in COLUMN_OF_FIELD.items()
            if field in self.fields
        }

    def check_converters(self, produced: Mapping[Column, str]) -> None:
        problems = {
            f"{column}.converter": "csv holds bytes or strings, not JSON: "
            "use ByteArrayConverter, or set format.output.type to jsonl"
            for column, kind in produced.items()
            if kind == "json" and self.output_type == "csv"
        }
        if problems:
            raise InvalidConfig(problems)

    def line_format(self) -> LineFormat:
        if self.output_type == "jsonl":
            return JsonLines(self.fields, self.envelope)
        return Csv(self.fields, raw_values=self.raw_values)

    @property
    def raw_values(self) -> bool:
        return self.value_encoding == "none"

    def naming(self) -> Naming:
        return Naming(self._template(), self.prefix_template(), self.codec.suffix, self.max_records)

    def prefix_template(self) -> Template | None:
        return None

    @abstractmethod
    def open_store(self) -> AbstractAsyncContextManager[Store]:
        """Connect, and check what can be checked without writing."""

    def _template(self) -> Template:
        text = self.template or DEFAULT_TEMPLATE + CODECS[self.compression or "none"].suffix
        pieces = split_template(text, NAME_VARIABLES)
        return Template(pieces, self.time_source == "event", parse_zone(self.time_zone))

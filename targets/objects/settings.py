"""The keys that Aiven's sinks share: what files hold and what they are called."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from datetime import UTC, timedelta, timezone, tzinfo
from typing import Annotated, Any, ClassVar, Literal, Self
from zoneinfo import ZoneInfo

import pyarrow as pa
from pydantic import AfterValidator, BeforeValidator, PrivateAttr, model_validator

from tailrace.config.connector import Column, Form, SinkSettings
from tailrace.config.keys import AnyCase, CommaSeparated, key
from tailrace.core import plugins
from tailrace.core.errors import Fatal, InvalidConfig
from tailrace.core.records import Records
from tailrace.formats.compression import CODECS, Codec, CodecName
from tailrace.formats.lines import Csv, Field, JsonLines, LineFormat
from tailrace.targets.objects.names import (
    NAME_VARIABLES,
    Naming,
    Template,
    check_unique,
    split_template,
)
from tailrace.targets.objects.partitioner import Partitioner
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


def _of_partitioner(texts: Mapping[str, str]) -> dict[str, str]:
    return {f"partitioner.{name}": text for name, text in texts.items()}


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
    partitioner_class: str | None = key(
        "partitioner.class", None, "A plugin that gives each record a folder.", shapes=True
    )
    partitioner_config: dict[str, str] = key(
        "partitioner.*", {}, "The partitioner's settings.", shapes=True
    )
    flush_interval_ms: int | None = key(
        "tailrace.flush.interval.ms",
        None,
        "How often files are published. Default: the worker's offset.flush.interval.ms.",
        ge=1,
    )

    _partitioner: tuple[Partitioner, Any] | None = PrivateAttr(None)

    default_compression: ClassVar[CodecName] = "none"
    inert: ClassVar[Mapping[str, str]] = {
        "kafka.retry.backoff.ms": "transient faults are retried with Tailrace's own backoff",
        "file.max.bytes": "files end at the flush interval, or when memory is short",
        "avro.codec": "no Avro is written",
        "connect.parquet.*": "no Parquet is written",
    }

    @classmethod
    def parse(cls, config: Mapping[str, str]) -> tuple[Self, dict[str, str]]:
        settings, notes = super().parse(config)
        ignored = dict.fromkeys(settings.partitioner_config, "partitioner.class is not set")
        if name := settings.partitioner_class:
            partitioner = plugins.load("partitioner", name, "partitioner.class")
            try:
                own, ignored = partitioner.settings.parse(settings.partitioner_config)
            except InvalidConfig as error:
                raise InvalidConfig(_of_partitioner(error.problems)) from None
            settings._partitioner = partitioner, own
        return settings, notes | _of_partitioner(ignored)

    @model_validator(mode="after")
    def _check_envelope(self) -> Self:
        if self.output_type == "jsonl" and not self.envelope and len(self.fields) > 1:
            problem = "false needs exactly one field in format.output.fields"
            raise InvalidConfig({"format.output.envelope": problem})
        return self

    @model_validator(mode="after")
    def _check_template(self) -> Self:
        try:
            check_unique(self._template().pieces, () if self.transforms else self.topics)
        except ValueError as error:
            raise InvalidConfig({"file.name.template": str(error)}) from None
        return self

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.listed_fields or ("value",)

    @property
    def codec(self) -> Codec:
        return CODECS[self.compression or self.default_compression]

    @property
    def topics_may_merge(self) -> bool:
        """Whether two source topics might be routed to one name."""
        return bool(self.transforms) and len(self.topics) != 1

    def columns(self) -> Mapping[Column, str]:
        looked_at = self._partitioner[0].reads if self._partitioner else ()
        return {
            column: "bytes" if self._is_in_csv(column) else JSONL_CONVERTERS[column]
            for field, column in COLUMN_OF_FIELD.items()
            if field in self.fields or column in looked_at
        }

    def form(self, column: Column) -> Form:
        return "bytes" if self._is_in_csv(column) else "json"

    def _is_in_csv(self, column: Column) -> bool:
        return self.output_type == "csv" and column in map(COLUMN_OF_FIELD.get, self.fields)

    def folders(self, records: Records) -> pa.Array | None:
        """Each record's folder, if there is a partitioner. Raises `Rejected`."""
        if not self._partitioner:
            return None
        partitioner, own = self._partitioner
        folders = partitioner.folders(own, records)
        if not isinstance(folders, pa.Array) or len(folders) != len(records):
            raise Fatal(f"{self.partitioner_class} must give an Arrow array, with a row per record")
        return folders

    def check_converters(self, produced: Mapping[Column, str]) -> None:
        problems = {
            f"{column}.converter": "csv holds bytes or strings, not numbers or JSON with no "
            "schema: use ByteArrayConverter, or set format.output.type to jsonl"
            for column, kind in produced.items()
            if kind == "json" and self._is_in_csv(column)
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
        templates = self._template(), self.prefix_template()
        replay = self.replay if self.replayed_topic else None
        return Naming(*templates, self.codec.suffix, self.max_records, replay)

    def prefix_template(self) -> Template | None:
        return None

    @abstractmethod
    def open_store(self) -> AbstractAsyncContextManager[Store]:
        """Connect, and check what can be checked without writing."""

    def _template(self) -> Template:
        text = self.template or DEFAULT_TEMPLATE + CODECS[self.compression or "none"].suffix
        pieces = split_template(text, NAME_VARIABLES)
        return Template(pieces, self.time_source == "event", parse_zone(self.time_zone))

"""Confluent's S3 sink: what files are called, when they end, and what becomes of tombstones."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import AfterValidator, BeforeValidator, model_validator

from tailrace.config.keys import REQUIRED, AnyCase, key
from tailrace.core.columns import Mixed, Rows, among
from tailrace.core.errors import InvalidConfig, Rejected
from tailrace.core.kernels import Flags, Int64s
from tailrace.core.records import Records
from tailrace.formats.files.base import FileFormat
from tailrace.targets.confluent.contents import ConfluentContents, FormatName, parse_format
from tailrace.targets.confluent.partitioners import KEYS
from tailrace.targets.confluent.side_files import SideFiles
from tailrace.targets.objects.escapes import escape
from tailrace.targets.objects.names import Naming, Rotation, Template
from tailrace.targets.objects.partitioner import ESCAPED
from tailrace.targets.objects.settings import Zone, parse_zone
from tailrace.targets.s3.confluent import ConfluentStore

#: Records of a quiet partition wait no longer, as retention would overtake them.
LONGEST_WAIT_MS = 24 * 3_600_000
NULLS_KEY = "behavior.on.null.values"


def _check_folder(text: str) -> str:
    if (inner := text.strip("/")) and escape(inner) != inner:
        raise ValueError("should be a path with no empty step, no . or .., and no % or \\")
    return inner


def _check_file_delimiter(text: str) -> str:
    if text.isdecimal() or not text.isprintable():
        raise ValueError("should be printable, and more than digits")
    return text


Folder = Annotated[str, AfterValidator(_check_folder)]
SideFormat = Annotated[FormatName, BeforeValidator(parse_format)]


def _of_partitioner(name: str, doc: str) -> Any:
    return key(name, None, doc, shapes=True)


class ConfluentSettings(ConfluentContents, ConfluentStore):
    topics_dir: Folder = key("topics.dir", "topics", "The top folder, or blank.", shapes=True)
    directory_delimiter: str = key("directory.delim", "/", "Follows each folder.", shapes=True)
    file_delimiter: Annotated[str, AfterValidator(_check_file_delimiter)] = key(
        "file.delim", "+", "Stands between topic, partition and offset.", shapes=True
    )
    offset_digits: int = key(
        "filename.offset.zero.pad.width", 10, "Pads the offset.", shapes=True, ge=0, le=100
    )
    partitioner_class: str | None = key(
        "partitioner.class",
        "io.confluent.connect.storage.partitioner.DefaultPartitioner",
        "Gives each record a folder.",
        shapes=True,
    )
    partition_fields: str | None = _of_partitioner("partition.field.name", "For FieldPartitioner.")
    path_format: str | None = _of_partitioner("path.format", "For TimeBasedPartitioner.")
    duration: str | None = _of_partitioner("partition.duration.ms", "For TimeBasedPartitioner.")
    locale: str | None = _of_partitioner("locale", "For the partitioners by time.")
    extractor: str | None = _of_partitioner("timestamp.extractor", "Or Record, or RecordField.")
    time_field: str | None = _of_partitioner("timestamp.field", "The field that RecordField reads.")
    zone: Zone = key("timezone", "UTC", "For folders and scheduled rotation.", shapes=True)
    flush_size: int = key(
        "flush.size", REQUIRED, "Ends a partition's files after so many records.", ge=1, lt=1 << 63
    )
    rotate_ms: int = key(
        "rotate.interval.ms", -1, "Ends them after so much of the partitioner's time.", lt=1 << 46
    )
    schedule_ms: int = key(
        "rotate.schedule.interval.ms", -1, "Ends them at each multiple of this since midnight."
    )
    rotates_at_each_folder: bool = key(
        "rotate.file.on.partition.change", True, "With rotate.interval.ms: also at a new folder."
    )
    compatibility: Annotated[Literal["none", "backward", "forward", "full"], AnyCase] = key(
        "schema.compatibility", "none", "Each schema gets files of its own, whatever this says."
    )
    on_nulls: Annotated[Literal["fail", "ignore", "write"], AnyCase] = key(
        NULLS_KEY, "fail", "For tombstones: fail, ignore or write.", shapes=True
    )
    tombstone_folder: Folder = key(
        "tombstone.encoded.partition", "tombstone", "Where they are written.", shapes=True
    )
    stores_keys: bool = key("store.kafka.keys", False, "Writes files of keys too.", shapes=True)
    keys_format: SideFormat = key("keys.format.class", "avro", "Their format.", shapes=True)
    stores_headers: bool = key(
        "store.kafka.headers", False, "Writes files of headers too.", shapes=True
    )
    headers_format: SideFormat = key("headers.format.class", "avro", "Their format.", shapes=True)

    inert: ClassVar[Mapping[str, str]] = {
        "retry.backoff.ms": "transient faults are retried with Tailrace's own backoff",
        "shutdown.timeout.ms": "a task drains within the worker's own limit",
        "schema.generator.class": "no Hive table is kept",
        "report.null.values.to.dlq": "an ignored tombstone makes no dead letter",
        "partitioner.max.open.files": "the memory budget limits open files",
        "max.files.scan.limit": "no names are scanned",
        "max.write.duration.ms": "uploads never hold up the group's heartbeats",
        **dict.fromkeys(
            ("s3.schema.partition.affix.type=", "s3.schema.partition.affix.type=none"),
            "folders show no schema",
        ),
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        "s3.schema.partition.affix.type": "folders cannot show a schema's name",
    }

    @classmethod
    def parse(cls, config: Mapping[str, str]) -> tuple[Self, dict[str, str]]:
        settings, notes = super().parse(config)
        # Parsing takes a blank value for unset.
        if any(name.strip() == "topics.dir" and not text.strip() for name, text in config.items()):
            settings = settings.model_copy(update={"topics_dir": ""})
        notes.pop("directory.delim", None)
        if settings.schedule_ms > 0:
            notes.pop("timezone", None)
        if settings.rotate_ms > 0 and not settings.has_time:
            notes["rotate.interval.ms"] = "the partitioner does not go by time"
        if settings.compatibility != "none":
            notes["schema.compatibility"] = "each schema gets files of its own: none is projected"
        return settings, notes

    @model_validator(mode="after")
    def _check_side_files(self) -> Self:
        if self.on_nulls == "write" and not self.stores_keys:
            raise InvalidConfig({NULLS_KEY: "write needs store.kafka.keys=true"})
        if self.stores_headers and self.headers_format == "bytearray":
            raise InvalidConfig({"headers.format.class": "headers are not a byte array"})
        return self

    def partitioner_keys(self) -> dict[str, str]:
        fields = type(self).model_fields
        given = {fields[name].alias or "": getattr(self, name) for name in self.model_fields_set}
        return super().partitioner_keys() | {name: given[name] for name in KEYS if name in given}

    def partitioner_key(self, name: str) -> str:
        is_top = name in KEYS and name not in self.partitioner_config
        return name if is_top else super().partitioner_key(name)

    def flush_interval(self, workers_ms: int) -> int:
        return self.flush_interval_ms or max(LONGEST_WAIT_MS, self.rotate_ms, self.schedule_ms)

    def format_names(self) -> list[FormatName]:
        sides = ((self.keys_format, self.stores_keys), (self.headers_format, self.stores_headers))
        return [self.format_name, *(name for name, is_stored in sides if is_stored)]

    def file_formats(self) -> Mapping[str, FileFormat]:
        formats = {self.suffix: self.file_format()}
        if self.stores_keys:
            keys = self.model_copy(update={"format_name": self.keys_format})
            formats[f".keys{keys.suffix}"] = SideFiles("key", keys.file_format())
        if self.stores_headers:
            headers = self.model_copy(update={"format_name": self.headers_format})
            formats[f".headers{headers.suffix}"] = SideFiles("header", headers.file_format())
        return formats

    def naming(self) -> Naming:
        step, gap = self.directory_delimiter, self.file_delimiter
        top = self.topics_dir and self.topics_dir + step
        texts = (top, step, "", gap, gap)
        variables = ("topic", "folder", "topic", "partition", "start_offset:padding=true")
        pieces = (*(piece for pair in zip(texts, variables, strict=True) for piece in pair), "")
        return Naming(
            Template(pieces),
            prefix=None,
            suffix="",
            max_records=0,
            replay=self.replay if self.replayed_topic else None,
            clock_folder=self.clock_folder,
            rotation=self._rotation(),
            offset_digits=self.offset_digits,
            folder_end=step,
        )

    @property
    def folder_apart(self) -> str:
        return self.tombstone_folder

    def wanted_rows(self, records: Records) -> Rows | None:
        if self.on_nulls == "write" or (nulls := _tombstones(records)) is None:
            return None
        if self.on_nulls == "fail":
            raise Rejected(np.flatnonzero(nulls).tolist(), f"its value is null: see {NULLS_KEY}")
        return np.flatnonzero(~nulls)

    def folders(self, records: Records) -> pa.Array | None:
        if (nulls := _tombstones(records)) is None:
            return super().folders(records)
        with among(rows := np.flatnonzero(~nulls)):
            others = super().folders(records.take(rows)) if len(rows) else None
        texts = pa.nulls(len(rows), pa.string()) if others is None else others.cast(pa.string())
        choices = pa.concat_arrays([pa.array([self.tombstone_folder]), texts])
        folders = choices.take(np.cumsum(~nulls) * ~nulls)
        is_escaped = others is not None and others.type == ESCAPED
        return pa.ExtensionArray.from_storage(ESCAPED, folders) if is_escaped else folders

    def times(self, records: Records) -> Int64s | None:
        if (nulls := _tombstones(records)) is None:
            return super().times(records)
        times = records.timestamps.copy()
        with among(rows := np.flatnonzero(~nulls)):
            if len(rows) and (others := super().times(records.take(rows))) is not None:
                times[rows] = others
        return times

    def _rotation(self) -> Rotation:
        interval = max(0, self.rotate_ms) * self.has_time
        by_records = 0 if self.clock_folder else interval
        return Rotation(
            self.flush_size,
            record_interval_ms=by_records,
            at_each_folder=by_records > 0 and self.rotates_at_each_folder,
            clock_interval_ms=interval - by_records,
            schedule_ms=max(0, self.schedule_ms),
            zone=parse_zone(self.zone),
        )


def _tombstones(records: Records) -> Flags | None:
    """None if there are none."""
    values: pa.Array | Mixed = records.value
    if not isinstance(values, Mixed):
        return values.is_null().to_numpy(zero_copy_only=False) if values.null_count else None
    nulls = np.zeros(len(records), np.bool_)
    for rows, data in values.groups:
        if data.array.null_count:
            nulls[rows] = data.array.is_null().to_numpy(zero_copy_only=False)
    return nulls if nulls.any() else None

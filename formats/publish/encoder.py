"""From a block of input to keys, values, times and partitions. No I/O."""

import time
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.errors import Fatal, Rejected
from tailrace.core.headers import no_headers
from tailrace.core.kernels import Int64s
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.core.sieve import Sieve
from tailrace.formats.json.faults import Faults, refuse
from tailrace.formats.publish import objects, values
from tailrace.formats.publish.arrow_values import to_data
from tailrace.formats.publish.blocks import Block, Failed
from tailrace.formats.publish.casts import flags, from_text
from tailrace.formats.publish.csv_reader import MAX_COLUMNS
from tailrace.formats.publish.settings import RecordSettings

Fields = dict[str, pa.Array]


class Encoded(NamedTuple):
    """Records of bytes for the topic in `origin`. Their offsets are their lines."""

    records: Records
    #: Negative where the key is to decide.
    partitions: Int64s | None = None


class Encoder:
    """Until it `is_settled`, it must be given one block at a time, in order."""

    def __init__(
        self,
        settings: RecordSettings,
        topic: str,
        avro: Any = None,
        *,
        is_stored: bool = False,
        is_resumed: bool = False,
    ) -> None:
        """`avro` is that of another encoder with these settings, which knows its schemas' ids.

        A stored connector has many first lines, so they must not decide the columns of its CSV.
        Where it resumes a file, they may lack a field that those before them had.
        """
        self._needs_list = is_stored and settings.format == "csv"
        self._is_resumed = is_resumed
        self.is_settled = False
        #: What was lost or assumed, each said once.
        self.notes: dict[str, None] = {}
        self._settings = settings
        self._topic = topic
        self._roles = settings.key_field, settings.time_field, settings.partition_field
        self.avro = avro
        #: For JSON that becomes columns: those of its first lines.
        self._columns: dict[str, pa.DataType] = {}
        self._types: dict[str, pa.DataType] = {}
        if settings.registry and not avro:
            from tailrace.formats.files.avro_schema import SchemaOptions
            from tailrace.formats.registry.registering import AvroWriter

            self.avro = AvroWriter(settings.registry, SchemaOptions(metadata=False))

    def __call__(self, block: Block) -> tuple[list[Encoded], list[Failed]]:
        """Raises `Unready`, or `Fatal` if the settings do not fit the input."""
        lines, rows, passed, failures = block.lines, block.rows, [], list(block.failures)
        if block.kind == "json" and not (written := objects.written_rows(rows)).all():
            lines, rows = lines[written], rows.filter(written)
        sieve = Sieve(len(rows))
        for some in filter(len, sieve):
            try:
                part = rows if len(some) == len(rows) else rows.take(some)
                passed.append(self._encode(lines[some], part, block.kind))
                self.is_settled = True
            except Rejected as rejected:
                if bad := sieve.reject(rejected):
                    failures += map(Failed, lines[list(bad.rows)].tolist(), bad.reasons)
        return passed, failures

    def _encode(self, lines: Int64s, rows: pa.Array, kind: str) -> Encoded:
        value, required = None, set()
        if kind == "json":
            fields, value = self._json_fields(rows)
        else:
            fields = self._table_fields(rows)
            required = {field.name for field in rows.type if not field.nullable}
        key_name, time_name, partition_name = names = [
            name and _find(name, fields) for name in self._roles
        ]
        count, partitions = len(lines), None
        key, times = pa.nulls(count, pa.binary()), np.full(count, int(time.time() * 1000))
        with (faults := Faults()):
            if time_name:
                times = self._times(fields[time_name], time_name, int(times[0]))
        with faults:
            if partition_name:
                partitions = _whole_numbers(fields[partition_name], partition_name, -1)
        faults.check()
        if key_name:
            key = self._key(fields[key_name], key_name, is_cell=kind == "cells")
        if value is None:
            left_out = () if self._settings.keeps_fields else names
            value = self._value({k: v for k, v in fields.items() if k not in left_out}, required)
        origin, span = TopicPartition(self._topic, 0), (int(lines[0]), int(lines[-1]) + 1)
        records = Records(origin, *span, lines, times, key, value, no_headers(count))
        return Encoded(records, partitions)

    def _table_fields(self, rows: pa.StructArray) -> Fields:
        fields = {field.name: rows.field(index) for index, field in enumerate(rows.type)}
        if len(fields) < rows.type.num_fields:
            raise Fatal("two of the input's fields have the same name")
        types = {_find(name, fields): kind for name, kind in self._settings.types.items()}
        faults = Faults()
        for name, kind in types.items():
            with faults:
                fields[name] = from_text(values.as_text(fields[name], name), kind, name)
        faults.check()
        return fields

    def _json_fields(self, lines: pa.Array) -> tuple[Fields, pa.Array | None]:
        """With the value too, if that is the line's own text."""
        settings, wanted = self._settings, [name for name in self._roles if name]
        stays_text = settings.format in (None, "json") and not self.avro
        if stays_text and settings.types:
            raise Fatal("input.types has no effect from JSON to JSON, where values stay as written")
        found = objects.Objects(lines, splits=bool(wanted) or not stays_text)
        may_lack = self.is_settled or self._is_resumed
        roles = [_find(name, found.names, name if may_lack else None) for name in wanted]
        if not (self.is_settled or stays_text):
            types = {_find(n, found.names, n): kind for n, kind in settings.types.items()}
            names = [*found.names, *types, *roles]
            if self._needs_list:
                if not types:
                    raise Fatal("from JSON to CSV, input.types must list the columns in order")
                names = [*types, *roles]
            self._types, self._columns = types, dict.fromkeys(names, pa.string()) | types
            if len(self._columns) > MAX_COLUMNS:
                raise Fatal(f"the first lines have over {MAX_COLUMNS} different fields")
        columns = dict.fromkeys(roles, pa.string()) if stays_text else self._columns
        fields, faults, names = {}, Faults(), list(columns)
        if not stays_text:
            found.refuse_others(columns)
        for name, column in zip(names, found.fields(names) if names else (), strict=True):
            with faults:
                if self.avro and name not in self._types:
                    if not self.is_settled:
                        columns[name] = objects.inferred_type(column)
                    objects.refuse_other_kinds(column, columns[name], name)
                fields[name] = from_text(column.text(f"field {name}"), columns[name], name)
        faults.check()
        return fields, found.without(() if settings.keeps_fields else names) if stays_text else None

    def _key(self, array: pa.Array, name: str, *, is_cell: bool) -> pa.Array:
        if is_cell and array.type == pa.string() and (empty := pc.equal(array, "")).true_count:
            array = pc.if_else(empty, None, array)
        if not self.avro:
            return values.as_bytes(array, name)
        data = to_data(array, name, for_text=False, optional=False)
        return self.avro.write(f"{self._topic}-key", data)

    def _value(self, fields: Fields, required: Collection[str]) -> pa.Array:
        if not fields:
            raise Fatal("no field is left for the value: set keep.fields=true")
        form, (name, first) = self._settings.format, next(iter(fields.items()))
        is_lone = len(fields) == 1
        if form == "bytes" and not is_lone:
            raise Fatal(f"the format bytes takes one field, and there are {_listed(fields)}")
        if form == "bytes" or (is_lone and not (form or self.avro) and _is_binary(first.type)):
            return values.as_bytes(first, name)
        described = [pa.field(n, array.type, n not in required) for n, array in fields.items()]
        rows = pa.StructArray.from_arrays(list(fields.values()), fields=described)
        if not self.avro:
            return values.csv_rows(rows) if form == "csv" else values.json_objects(rows)
        rows = first if is_lone and pa.types.is_struct(first.type) else rows
        data = to_data(rows, name, for_text=False, optional=False)
        data.schema = replace(data.schema, name="record")
        return self.avro.write(f"{self._topic}-value", data)

    def _times(self, array: pa.Array, name: str, now: int) -> Int64s:
        if pa.types.is_date(array.type):
            array = array.cast(pa.timestamp("ms", "UTC"))
        if pa.types.is_timestamp(array.type):
            return self._instants(array, name, now)
        if pa.types.is_integer(array.type):
            return _whole_numbers(array, name, now)
        text = values.as_text(array, name)
        if not (is_iso := flags(pc.match_substring(text, ":"))).any():
            return _whole_numbers(text, name, now)
        counted = _whole_numbers(pc.if_else(is_iso, None, text), name, now)
        spelt = from_text(pc.if_else(is_iso, text, None), pa.timestamp("ns", "UTC"), name)
        return np.where(is_iso, self._instants(spelt, name, now), counted)

    def _instants(self, array: pa.Array, name: str, now: int) -> Int64s:
        per_second = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[array.type.unit]
        counts = array.view(pa.int64()).fill_null(0).to_numpy()
        seconds, parts = np.divmod(counts, per_second)
        refuse((counts < 0) | (seconds > 2**53), f"field {name} is before 1970, or out of range")
        millis, finer = np.divmod(parts * 1000, per_second)
        if finer.any():
            self.notes[f"a record's time is field {name} cut to whole milliseconds"] = None
        if not array.type.tz:
            self.notes[f"field {name} has no time zone, and is taken as UTC"] = None
        return np.where(flags(array.is_valid()), seconds * 1000 + millis, now)


def _whole_numbers(array: pa.Array, name: str, missing: int) -> Int64s:
    if not pa.types.is_signed_integer(array.type):
        array = from_text(values.as_text(array, name), pa.int64(), name)
    refuse(flags(pc.less(array, 0)), f"field {name} is negative")
    return array.cast(pa.int64()).fill_null(missing).to_numpy()


def _is_binary(kind: pa.DataType) -> bool:
    return str(kind).partition("[")[0].removesuffix("_view").endswith("binary")


def _find(name: str, names: Collection[str], default: str | None = None) -> str:
    """The input's spelling of a field."""
    alike = [each for each in names if each.casefold() == name.casefold()]
    if found := name if name in names else alike[0] if len(alike) == 1 else default:
        return found
    raise Fatal(f"the input has no field {name}, but {_listed(names)}")


def _listed(names: Collection[str]) -> str:
    return f"{', '.join(names):.300}" or "none"

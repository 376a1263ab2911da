"""Transforms, predicates and converters written over one plain Python record at a time.

This is the slow way, for plugins: nothing built in uses it.
"""

import traceback
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from tailrace.config.connector import Column
from tailrace.config.keys import Settings
from tailrace.core.columns import Data, Mixed
from tailrace.core.errors import Fatal, Rejected, Transient, Unready
from tailrace.core.kernels import Flags
from tailrace.core.parts import Part
from tailrace.core.schemas import JSON, OPTIONAL_BYTES, OPTIONAL_STRING, SCHEMALESS, Schema
from tailrace.formats.converters import Converter
from tailrace.formats.row_schemas import schema_for
from tailrace.formats.row_values import Unfit, column, from_python, json_text, to_python
from tailrace.formats.transforms import Predicate, Transform

T = TypeVar("T")

EVERYTHING: tuple[Column, ...] = ("key", "value", "header")
PLAIN: dict[Schema, Literal["bytes", "string", "json"]] = {
    OPTIONAL_BYTES: "bytes",
    OPTIONAL_STRING: "string",
    SCHEMALESS: "json",
}


@dataclass(slots=True)
class Record:
    topic: str
    partition: int
    #: A transform cannot change it.
    offset: int
    #: Milliseconds since the epoch.
    timestamp: int | None
    key: Any
    value: Any
    headers: list[tuple[str, Any]]


def row_transform(
    settings: type[Settings],
    function: Callable[[Any, Record], Record | None],
    *,
    columns: Collection[Column] = EVERYTHING,
) -> Transform:
    """`function` returns the record, which it may change, or None to drop it.

    What `columns` leaves out reads as empty, and passes through as it is.
    """
    return Transform(settings, partial(_transform, function, columns), columns, columns)


def row_predicate(
    settings: type[Settings],
    function: Callable[[Any, Record], bool],
    *,
    columns: Collection[Column] = EVERYTHING,
) -> Predicate:
    def test(own: Settings, part: Part) -> Flags:
        view = _View(part, columns)
        return np.array(_each(len(part), lambda row: bool(function(own, view.record(row)))), bool)

    return Predicate(settings, test, columns)


def row_converter(
    settings: type[Settings], function: Callable[[Any, bytes], Any], schema: Schema = SCHEMALESS
) -> Converter:
    """`function` turns bytes into a value. It is not called for nulls."""
    produces = PLAIN.get(schema)

    def stored(own: Settings, raw: bytes | None) -> tuple[Schema, Any]:
        value = None if raw is None else function(own, raw)
        if produces is None:
            return _stored(value, schema)
        if produces != "json" and schema_for(value, schema) != schema:
            raise Unfit(f"the converter gave a {type(value).__name__}, not {produces}")
        return schema, from_python(value, schema)

    def convert(own: Settings, values: pa.Array) -> pa.Array | Mixed:
        raws = values.to_pylist()
        results = _each(len(raws), lambda row: stored(own, raws[row]))
        if produces:
            return column([value for _, value in results], schema)
        groups = defaultdict(list)
        for row, (found, _) in enumerate(results):
            groups[found].append(row)
        return Mixed([(np.array(g), _data([results[row] for row in g])) for g in groups.values()])

    return Converter(settings, produces or "typed", convert)


def _each(count: int, attempt: Callable[[int], T]) -> list[T]:
    """Raises one `Rejected` for all the rows that fail."""
    results, reasons, retriable = [], {}, True
    for row in range(count):
        try:
            results.append(attempt(row))
        except (Transient, Fatal, Unready, MemoryError):
            raise
        except Exception as error:
            reasons[row] = _reason(error)
            retriable &= isinstance(error, Rejected) and error.retriable
    if reasons:
        raise Rejected(list(reasons), list(reasons.values()), retriable=retriable)
    return results


def _reason(error: Exception) -> str:
    """An exception's own message may quote the record, so its place is given instead."""
    if isinstance(error, Rejected | Unfit):
        return str(error)
    places = [
        (frame.f_code, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith("tailrace.")
    ]
    if not places:
        return f"a value cannot pass between Python and the pipeline: {type(error).__name__}"
    code, line = [place for place in places if place[0].co_filename == places[0][0].co_filename][-1]
    return f"{type(error).__name__} in {code.co_name}, at {Path(code.co_filename).name} line {line}"


def _stored(value: Any, before: Schema) -> tuple[Schema, Any]:
    if value is None:
        return before if before in PLAIN else SCHEMALESS, None
    schema = schema_for(value, before)
    return schema, from_python(value, schema)


def _data(stored: list[tuple[Schema, Any]]) -> Data:
    schema = stored[0][0]
    return Data(column([value for _, value in stored], schema), schema)


class _Result(NamedTuple):
    topic: str
    partition: int
    timestamp: int
    key: tuple[Schema, Any]
    value: tuple[Schema, Any]
    headers: list[tuple[bytes, Any]]


class _View:
    """A part as records, and records as parts again."""

    def __init__(self, part: Part, columns: Collection[Column]) -> None:
        self._part = part
        self._columns = columns
        self._topics = part.topics.dictionary_decode().to_pylist()
        nothing = [None] * len(part)
        self._keys = part.key.array.to_pylist() if "key" in columns else nothing
        self._values = part.value.array.to_pylist() if "value" in columns else nothing
        self._headers = part.headers.to_pylist() if "header" in columns else nothing
        kind = part.headers.type.value_type.field("value").type
        self._header_schema = next(schema for schema in PLAIN if schema.arrow == kind)

    def record(self, row: int) -> Record:
        part = self._part
        return Record(
            self._topics[row],
            int(part.partitions[row]),
            int(part.offsets[row]),
            None if part.timestamps[row] == -1 else int(part.timestamps[row]),
            to_python(self._keys[row], part.key.schema),
            to_python(self._values[row], part.value.schema),
            [
                (name.decode(errors="surrogateescape"), to_python(value, self._header_schema))
                for name, value in map(dict.values, self._headers[row] or ())
            ],
        )

    def result(self, record: Record) -> _Result:
        if not isinstance(record, Record):
            raise Fatal(f"a transform must return a Record or None, not a {type(record).__name__}")
        timestamp = -1 if record.timestamp is None else record.timestamp
        if not (isinstance(record.topic, str) and record.topic and record.topic.isprintable()):
            raise Unfit("the topic must be a name")
        if not (isinstance(record.partition, int) and 0 <= record.partition < 1 << 31):
            raise Unfit("the partition must be an int32, and not negative")
        if not (isinstance(timestamp, int) and -(1 << 63) <= timestamp < 1 << 63):
            raise Unfit("the timestamp must be whole milliseconds, or None")
        part, columns = self._part, self._columns
        return _Result(
            record.topic,
            record.partition,
            timestamp,
            _stored(record.key if "key" in columns else None, part.key.schema),
            _stored(record.value if "value" in columns else None, part.value.schema),
            [
                (name.encode(errors="surrogateescape"), self._header_value(value))
                for name, value in (record.headers if "header" in columns else ())
            ],
        )

    def _header_value(self, value: Any) -> bytes | None:
        """Headers keep their type, so any other value becomes text, as the JSON converter's."""
        kind = self._header_schema.arrow
        if value is None or (isinstance(value, bytes) and kind == pa.binary()):
            return value
        if isinstance(value, str) and kind != JSON:
            return value.encode()
        text = json_text(value, SCHEMALESS)
        return text if kind == JSON else text.strip(b'"')

    def part(self, results: dict[int, _Result]) -> Part:
        """The results, by row, must agree in their schemas."""
        kept, columns = self._part.take(np.array(list(results))), self._columns
        topics, partitions, timestamps, keys, values, headers = map(
            list, zip(*results.values(), strict=True)
        )
        return Part(
            kept.rows,
            pa.array(topics, pa.string()).dictionary_encode(),
            np.array(partitions, np.int32),
            kept.offsets,
            np.array(timestamps, np.int64),
            _data(keys) if "key" in columns else kept.key,
            _data(values) if "value" in columns else kept.value,
            self._header_column(headers) if "header" in columns else kept.headers,
        )

    def _header_column(self, headers: list[list[tuple[bytes, Any]]]) -> pa.Array:
        names = pa.array([name for each in headers for name, _ in each], pa.binary())
        values = column([value for each in headers for _, value in each], self._header_schema)
        pairs = pa.StructArray.from_arrays([names, values], ["key", "value"])
        return pa.ListArray.from_arrays(np.cumsum([0, *map(len, headers)], dtype=np.int32), pairs)


def _transform(
    function: Callable[[Any, Record], Record | None],
    columns: Collection[Column],
    settings: Settings,
    part: Part,
) -> list[Part]:
    view = _View(part, columns)

    def attempt(row: int) -> _Result | None:
        record = function(settings, view.record(row))
        return None if record is None else view.result(record)

    groups: dict[tuple[Schema, Schema], dict[int, _Result]] = defaultdict(dict)
    for row, result in enumerate(_each(len(part), attempt)):
        if result:
            groups[result.key[0], result.value[0]][row] = result
    return [view.part(results) for results in groups.values()]

"""The types of values that have no schema.

Such a value has the type that its JSON suggests, unless a transform has given it another. That
is noted in the `fields` of the object that holds it, or in its own `parameters` if none does.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import cast

import numpy as np
import pyarrow as pa

from tailrace.core.columns import Data, Rows, among, interleave, rows_by
from tailrace.core.schemas import DECIMAL, OPTIONAL_STRING, SCHEMALESS, Schema, Type
from tailrace.formats.json.faults import Faults, refuse
from tailrace.formats.json.numbers import INT64_DIGITS, TOO_LARGE, scaled_int64
from tailrace.formats.json.values import ARRAY, BOOLEAN, NUMBER, OBJECT, STRING, Values
from tailrace.formats.typed.decimals import MAX_DIGITS, from_text
from tailrace.formats.typed.render import to_json

#: A registered schema may have parameters of its own.
_TYPE, _NAME = "tailrace.noted.type", "tailrace.noted.name"
_FRACTION, _HUGE = b".9"
_SCHEMA_OF = {
    STRING: OPTIONAL_STRING,
    BOOLEAN: Schema("boolean", True),
    NUMBER: Schema("int64", True),
    _FRACTION: Schema("float64", True),
    _HUGE: Schema("bytes", True, DECIMAL, parameters=(("scale", "0"),)),
    ARRAY: Schema("array", True, values=SCHEMALESS),
    OBJECT: Schema("map", True, keys=Schema("string"), values=SCHEMALESS),
}


@lru_cache(256)
def carrying(note: Schema) -> Schema:
    """The schema of a JSON column whose values are as a note says."""
    if note.type == "json":
        return note
    return Schema("json", True, parameters=((_TYPE, note.type), (_NAME, note.name or "")))


@lru_cache(256)
def note_of(schema: Schema) -> Schema | None:
    """The reverse of `carrying`, or None if there is nothing to note."""
    if kind := schema.parameter(_TYPE):
        return Schema(cast(Type, kind), True, schema.parameter(_NAME) or None)
    return schema if schema.fields else None


def without_schema(data: Data) -> Data:
    """Scalars as JSON that remembers their type."""
    return data if data.schema.type == "json" else Data(to_json(data), carrying(data.schema))


def arrow_nulls(data: Data) -> Data:
    """The same values, with the text `null` made an Arrow null."""
    return Data(Values.of(data.array).json(), data.schema) if data.schema.type == "json" else data


def by_type(values: Values, schema: Schema) -> list[tuple[Rows, Schema | None]]:
    """The rows of each type that occurs in a JSON column. The nulls' type is None."""
    note = note_of(schema)
    if note and note.type != "json":
        groups = rows_by(np.sign(values.kinds))
        return [(rows, note if values.kinds[rows[0]] else None) for rows in groups]
    kinds = values.kinds.copy()
    kinds[values.fractional()] = _FRACTION
    long = np.flatnonzero((kinds == NUMBER) & (values.ends - values.starts >= INT64_DIGITS))
    if len(long):
        kinds[long[scaled_int64(values.take(long))[1] == TOO_LARGE]] = _HUGE
    return [(rows, _SCHEMA_OF.get(int(kinds[rows[0]]))) for rows in rows_by(kinds)]


def convert_each(data: Data, kind: pa.DataType, convert: Callable[[Data], pa.Array]) -> pa.Array:
    """Apply a function of typed values to any column. Objects and arrays reach it as `JSON`."""
    if data.schema.type != "json":
        return convert(data)
    values = Values.of(data.array)
    groups = by_type(values, data.schema)
    arrays, faults = [], Faults()
    for rows, schema in groups:
        with faults, among(rows):
            some = values if len(rows) == len(values) else values.take(rows)
            arrays.append(convert(_read(some, schema)) if schema else pa.nulls(len(rows), kind))
    faults.check()
    return interleave(kind, [rows for rows, _ in groups], arrays)


def _read(values: Values, schema: Schema) -> Data:
    if schema.values:
        return Data(values.json())
    if schema.type.startswith("int"):
        return Data(pa.array(scaled_int64(values)[0]).cast(schema.arrow), schema)
    text = values.text("a string")
    if schema.name != DECIMAL:
        return Data(text.cast(schema.arrow), schema)
    refuse(values.ends - values.starts > MAX_DIGITS, f"a number has over {MAX_DIGITS} digits")
    return Data(pa.array([from_text(each, 0) for each in text.to_pylist()]), schema)

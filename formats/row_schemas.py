"""The schema of a Python value: the one that it had, as far as it still fits."""

import math
from collections.abc import Iterable
from dataclasses import replace
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.core.schemas import (
    DECIMAL,
    INSTANT,
    OPTIONAL_BYTES,
    OPTIONAL_STRING,
    PRECISION_PARAMETER,
    SCHEMALESS,
    TEMPORAL,
    UUID,
    Schema,
)
from tailrace.formats.row_values import Struct, decimal_bytes, usual_time_schema
from tailrace.formats.transforms.schemaless import carrying, note_of

BOOLEAN, INT64, FLOAT64 = Schema("boolean", True), Schema("int64", True), Schema("float64", True)
INTEGERS = {
    name: range(np.iinfo(name).min, np.iinfo(name).max + 1)
    for name in ("int8", "int16", "int32", "int64", "uint64")
}
UUID_LENGTH = 36


def schema_for(value: Any, before: Schema | None) -> Schema:
    """`before` is the schema of what stood in this place, if anything did."""
    if value is None:
        before = before or SCHEMALESS
        return before if before.optional else replace(before, optional=True)
    if isinstance(value, Struct) and value.schema and value.schema is not before:
        return _of_struct(value, value.schema)
    if before is None:
        return _usual(value)
    if before.type == "json" and not isinstance(value, bytes):
        note = _note(value, note_of(before))
        return before if note == note_of(before) else carrying(note or SCHEMALESS)
    if isinstance(value, dict | list | tuple):
        return _of_container(value, before) or _usual(value)
    return before if _fits(value, before) else _usual(value)


def _usual(value: Any) -> Schema:
    match value:
        case bool():
            return BOOLEAN
        case int() if int(value) in INTEGERS["int64"]:
            return INT64
        case int() | Decimal():
            exponent = Decimal(value).as_tuple().exponent
            scale = max(0, -exponent) if isinstance(exponent, int) else 0
            return Schema("bytes", True, DECIMAL, parameters=(("scale", str(scale)),))
        case float():
            return FLOAT64
        case str():
            return OPTIONAL_STRING
        case bytes():
            return OPTIONAL_BYTES
        case date() | time():
            return usual_time_schema(value)
        case dict() if any(isinstance(member, Struct) for member in value.values()):
            return _of_struct(value, Schema("struct", True))
        case list() | tuple() if value and isinstance(value[0], Struct):
            return _of_container(value, Schema("array", True, values=SCHEMALESS)) or SCHEMALESS
    return _note(value, None) or SCHEMALESS


def _note(value: Any, before: Schema | None) -> Schema | None:
    """What JSON cannot say of a value with no schema."""
    if isinstance(value, dict):
        old = dict(before.fields) if before else {}
        notes = ((name, _note(member, old.get(name))) for name, member in value.items())
        fields = tuple((name, note) for name, note in notes if note and isinstance(name, str))
        return Schema("json", True, fields=fields) if fields else None
    if before and before.type.startswith("float") and isinstance(value, Decimal):
        return before
    if before and before.name != DECIMAL and _fits(value, before):
        return before
    return _usual(value) if isinstance(value, bytes | date | time) else None


def _of_container(value: Any, before: Schema) -> Schema | None:
    is_dict = isinstance(value, dict)
    if before.type == "struct" and is_dict and before.name != INSTANT:
        return _of_struct(value, before)
    if before.keys and before.values:
        pairs = list(value.items()) if is_dict else value
        if not all(isinstance(p, tuple) and len(p) == 2 and p[0] is not None for p in pairs):
            return None
        keys = _shared((name for name, _ in pairs), before.keys)
        values = _shared((item for _, item in pairs), before.values)
    elif before.values and not is_dict:
        keys, values = None, _shared(value, before.values)
    else:
        return None
    if keys is before.keys and values is before.values:
        return before
    return replace(before, keys=keys, values=values, default=None)


def _of_struct(value: dict[Any, Any], before: Schema) -> Schema:
    if not all(isinstance(name, str) for name in value):
        return SCHEMALESS
    old = dict(before.fields)
    new = {name: schema_for(member, old.get(name)) for name, member in value.items()}
    return before if new == old else replace(before, fields=tuple(new.items()), default=None)


def _shared(items: Iterable[Any], before: Schema) -> Schema:
    """Items that differ in type become JSON."""
    items = list(items)
    schemas = [schema_for(item, before) for item in items if item is not None] or [before]
    if any(schema != schemas[0] for schema in schemas):
        return SCHEMALESS
    return schema_for(None, schemas[0]) if None in items else schemas[0]


def _fits(value: Any, schema: Schema) -> bool:
    if isinstance(value, bool):
        return schema.type == "boolean"
    if schema.name == DECIMAL:
        return isinstance(value, Decimal | int) and _fits_decimal(value, schema)
    if schema.name == INSTANT:
        return isinstance(value, datetime) and value.tzinfo is not None
    if schema.name in TEMPORAL and schema.type in INTEGERS:
        return _fits_time(value, TEMPORAL[schema.name])
    if schema.type in INTEGERS:
        return isinstance(value, int) and int(value) in INTEGERS[schema.type]
    if schema.type.startswith("float") and isinstance(value, int | float):
        with np.errstate(over="ignore"):
            return float(np.dtype(schema.type).type(value)) == value or math.isnan(value)
    if schema.type == "string":
        return isinstance(value, str) and (schema.name != UUID or len(value) == UUID_LENGTH)
    return schema.type == "bytes" and isinstance(value, bytes)


def _fits_decimal(value: Decimal | int, schema: Schema) -> bool:
    stored, precision = (
        decimal_bytes(value, schema),
        schema.parameter(PRECISION_PARAMETER),
    )
    if stored is None or precision is None:
        return stored is not None
    return len(str(abs(int.from_bytes(stored, signed=True)))) <= int(precision)


def _fits_time(value: Any, kind: pa.DataType) -> bool:
    if pa.types.is_timestamp(kind):
        if not isinstance(value, datetime) or bool(value.tzinfo) != bool(kind.tz):
            return False
        # Nanoseconds in an int64 reach from 1677 to 2262.
        return kind.unit != "ns" or 1677 < value.year < 2262
    if pa.types.is_time(kind):
        return isinstance(value, time)
    return isinstance(value, date) and not isinstance(value, datetime)

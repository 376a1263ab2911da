"""From values as Connect stores them to Arrow's own decimals, dates and times."""

from typing import Literal

import pyarrow as pa

from tailrace.core.columns import Data
from tailrace.core.schemas import PRECISION_PARAMETER, TEMPORAL, Schema
from tailrace.formats.json.faults import Faults, in_parents, refuse
from tailrace.formats.typed import decimals
from tailrace.formats.typed.decimals import DECIMAL128_DIGITS, DECIMAL256_DIGITS
from tailrace.formats.typed.nesting import is_instant, items, nested, valid_rows

#: For an `INSTANT`: "micros" cuts it, and "nanos" spans only 584 years.
InstantUnit = Literal["micros", "nanos"]
INSTANT_UNIT_KEY = "tailrace.protobuf.timestamps"

_PER_DAY = {"ms": 86_400_000, "us": 86_400_000_000}
_PER_SECOND = {"micros": 10**6, "nanos": 10**9}
_OUT_OF_RANGE = {
    "micros": "a timestamp is out of range",
    "nanos": f"a timestamp is outside the years 1678 to 2261: set {INSTANT_UNIT_KEY}=micros",
}


def logical_type(schema: Schema, unit: InstantUnit = "micros") -> pa.DataType:
    """The type that `to_logical` gives.

    A decimal that states no precision gets 38 digits, and one that no Arrow decimal can hold
    becomes a string.
    """
    if is_instant(schema):
        return pa.timestamp("ns" if unit == "nanos" else "us", "UTC")
    if schema.type == "struct":
        return pa.struct([(name, logical_type(field, unit)) for name, field in schema.fields])
    if schema.keys and schema.values:
        return pa.map_(logical_type(schema.keys, unit), logical_type(schema.values, unit))
    if schema.values:
        return pa.list_(logical_type(schema.values, unit))
    if (scale := decimals.scale_of(schema)) is not None:
        return _decimal_type(schema.parameter(PRECISION_PARAMETER) or "", scale)
    temporal = TEMPORAL.get(schema.name or "")
    return temporal if temporal and schema.type == f"int{temporal.bit_width}" else schema.arrow


def to_logical(data: Data, unit: InstantUnit = "micros") -> pa.Array:
    """Raises `Rejected` for values that the type cannot hold."""
    array, schema = data.array, data.schema
    kind = logical_type(schema, unit)
    if kind == array.type:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if is_instant(schema):
        seconds, nanos = (child.fill_null(0).to_numpy() for child in array.flatten())
        per_second = _PER_SECOND[unit]
        most = 2**63 // per_second - 4
        refuse((seconds > most) | (seconds < -most), _OUT_OF_RANGE[unit])
        counts = seconds * per_second + nanos // (10**9 // per_second)
        return pa.array(counts, kind, mask=~valid_rows(array))
    if schema.type == "struct":
        return nested(
            kind, valid_rows(array), _each(array.flatten(), [f for _, f in schema.fields], unit)
        )
    if schema.values:
        offsets, inner = items(array)
        with in_parents(offsets):
            if schema.keys:
                children = _each(inner.flatten(), [schema.keys, schema.values], unit)
            else:
                children = _each([inner], [schema.values], unit)
        return nested(kind, valid_rows(array), children, offsets)
    if (scale := decimals.scale_of(schema)) is not None:
        if pa.types.is_decimal(kind):
            return decimals.to_arrow_decimal(array, kind)
        return decimals.to_text(array, scale)
    if pa.types.is_time(kind):
        counts = array.fill_null(0).to_numpy()
        refuse((counts < 0) | (counts >= _PER_DAY[kind.unit]), "a time is not within a day")
    return array.view(kind)


def _each(arrays: list[pa.Array], schemas: list[Schema], unit: InstantUnit) -> list[pa.Array]:
    converted, faults = [], Faults()
    for array, schema in zip(arrays, schemas, strict=True):
        with faults:
            converted.append(to_logical(Data(array, schema), unit))
    faults.check()
    return converted


def _decimal_type(stated: str, scale: int) -> pa.DataType:
    known = stated.isdecimal() and len(stated) < 10 and int(stated)
    precision = max(known or DECIMAL128_DIGITS, abs(scale))
    if precision > DECIMAL256_DIGITS:
        return pa.string()
    return (pa.decimal128 if precision <= DECIMAL128_DIGITS else pa.decimal256)(precision, scale)

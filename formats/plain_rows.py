"""Arrow rows as JSON objects and CSV lines. Each function raises `Rejected`.

Bytes are base64, times are ISO 8601, and a decimal keeps all its digits.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.columns import Data
from tailrace.core.kernels import Flags, Int64s
from tailrace.core.schemas import JSON, SCHEMALESS, Schema, Type
from tailrace.formats.json.faults import Faults, in_parents, refuse
from tailrace.formats.json.times import DAY, EARLIEST, LATEST
from tailrace.formats.text import base64
from tailrace.formats.typed.nesting import items, nested, valid_rows
from tailrace.formats.typed.render import to_json

_SCALAR_TYPES: tuple[Type, ...] = (
    "boolean",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint64",
    "float32",
    "float64",
    "string",
    "bytes",
    "json",
)
_SCALARS = {schema.arrow: schema for schema in map(Schema, _SCALAR_TYPES)}


def json_rows(rows: pa.RecordBatch) -> pa.Array:
    """An object for each row, as a string."""
    columns, faults = [], Faults()
    for column in rows.columns:
        with faults:
            columns.append(as_data(column))
    faults.check()
    return json_objects(rows.schema.names, columns)


def json_objects(names: Sequence[str], columns: Sequence[Data]) -> pa.Array:
    fields = tuple((name, data.schema) for name, data in zip(names, columns, strict=True))
    schema, everywhere = Schema("struct", fields=fields), np.ones(len(columns[0]), np.bool_)
    structs = nested(schema.arrow, everywhere, [data.array for data in columns])
    return to_json(Data(structs, schema)).storage


def csv_rows(rows: pa.RecordBatch) -> pa.Array:
    """A line for each row, without its end. Text is always quoted, and a null is nothing."""
    cells, faults = [], Faults()
    for column in rows.columns:
        with faults:
            cells.append(_cells(column))
    faults.check()
    return pc.binary_join_element_wise(*cells, ",", null_handling="replace")


def as_data(column: pa.Array) -> Data:
    """With a schema under which `to_json` writes the values plainly."""
    kind = column.type
    if schema := _SCALARS.get(kind):
        return Data(column, schema)
    if pa.types.is_integer(kind):
        return as_data(column.cast(pa.int64()))
    if pa.types.is_decimal(kind):
        return Data(pa.ExtensionArray.from_storage(JSON, column.cast(pa.string())), SCHEMALESS)
    if pa.types.is_temporal(kind):
        return as_data(iso_text(column))
    bounds, inner = items(column)
    with in_parents(bounds):
        return in_lists(column, as_data(inner))


def in_lists(lists: pa.Array, converted: Data) -> Data:
    """The lists, with these values for their items."""
    schema = Schema("array", values=converted.schema)
    array = nested(schema.arrow, valid_rows(lists), [converted.array], items(lists)[0])
    return Data(array, schema)


def time_counts(times: pa.Array) -> tuple[Int64s, Flags]:
    """Dates or timestamps as numbers, and which of them are outside the years 1 to 9999."""
    is_date = pa.types.is_date(times.type)
    counts = times.view(pa.int32() if is_date else pa.int64()).fill_null(0).to_numpy()
    unit = DAY if is_date else 1
    return counts, (counts < EARLIEST // unit) | (counts > LATEST // unit)


def iso_text(times: pa.Array) -> pa.Array:
    kind = times.type
    if pa.types.is_time(kind):
        counts = times.view(pa.int64()).fill_null(0).to_numpy()
        refuse((counts < 0) | (counts >= DAY), "a time is not within a day")
        return times.cast(pa.string())
    counts, is_far = time_counts(times)
    if is_far.any():
        limits = np.iinfo(counts.dtype)
        refuse(is_far & (counts > limits.min) & (counts < limits.max), "a year is not 1 to 9999")
        words = pc.if_else(counts > 0, "infinity", "-infinity")
        return pc.if_else(is_far, words, iso_text(pc.if_else(is_far, pa.scalar(None, kind), times)))
    if pa.types.is_date(kind):
        return times.cast(pa.string())
    text = pc.binary_replace_slice(times.view(pa.timestamp("us")).cast(pa.string()), 10, 11, "T")
    return pc.binary_join_element_wise(text, "Z", "") if kind.tz else text


def _cells(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_temporal(kind):
        return iso_text(column)
    if kind == pa.binary():
        column = base64(column).view(pa.string())
    elif kind == JSON or pa.types.is_list(kind):
        column = to_json(as_data(column)).storage
    elif kind != pa.string():
        return column.cast(pa.string())
    return pc.binary_join_element_wise('"', pc.replace_substring(column, '"', '""'), '"', "")

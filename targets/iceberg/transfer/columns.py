"""A parser's columns as Iceberg's. No I/O."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyiceberg.catalog import Catalog
from pyiceberg.schema import Schema, assign_fresh_schema_ids

from tailrace.core.changes import Changes, Table
from tailrace.core.columns import Rows
from tailrace.core.errors import Fatal
from tailrace.core.schemas import JSON
from tailrace.formats.json.faults import Faults, refuse
from tailrace.formats.json.times import DAY, EARLIEST, LATEST
from tailrace.formats.typed.nesting import items, nested, valid_rows
from tailrace.targets.iceberg.layouts import Layout
from tailrace.targets.sql.stored import Family, Type
from tailrace.targets.transfer.direct import refuse_kept
from tailrace.targets.transfer.holding import Holder, date, held_columns, number, timestamp

#: Years 1 to 9999. Iceberg has no infinity.
DAYS = (EARLIEST // DAY, LATEST // DAY + 1)
_STORED_AS = {
    **dict.fromkeys((pa.int8(), pa.int16(), pa.uint8(), pa.uint16()), pa.int32()),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    JSON: pa.string(),
    pa.large_string(): pa.string(),
    pa.large_binary(): pa.binary(),
}
_NUMBERS = (pa.bool_(), pa.int32(), pa.int64(), pa.float32(), pa.float64())
_FAMILIES: dict[pa.DataType, Family] = {
    pa.string(): "text",
    pa.binary(): "binary",
    pa.time64("us"): "time",
}


class Fitted(NamedTuple):
    #: With the table's columns. Only the key of a deleted row counts.
    rows: pa.RecordBatch
    puts: Rows
    deletes: Rows


def schema_of(table: Table) -> Schema:
    """Rows that append need no identifiers. Raises `Fatal`."""
    key = () if table.appends else table.key
    fields = [pa.field(f.name, _stored(f.type), f.name not in key) for f in table.schema]
    try:
        schema = assign_fresh_schema_ids(Catalog._convert_schema_if_needed(pa.schema(fields)))
        ids = [field.field_id for field in schema.fields if field.name in key]
        return Schema(*schema.fields, identifier_field_ids=ids)
    except ValueError as error:
        raise Fatal(f"table {table} cannot be an Iceberg table: {error}") from None


def fit(layout: Layout, changes: Changes, rounded: Callable[[str], None]) -> Fitted:
    """The table has every column of the changes. Raises `Rejected`."""
    refuse_kept(changes, "an Iceberg row can only be replaced whole")
    is_put = np.ones(len(changes), np.bool_) if changes.deletes is None else ~changes.deletes
    given, faults = changes.rows, Faults()
    names = given.schema.names
    holders = {name: found for name in names if (found := _holder(layout.arrow.field(name).type))}
    scalars = replace(changes, rows=given.select(list(holders)))
    held, columns = held_columns(scalars, holders, rounded), []
    for field in layout.arrow:
        with faults:
            if field.name in held:
                column = held[field.name].cast(field.type)
            elif field.name in names:
                column = _list(given.column(field.name), field)
            else:
                column = pa.nulls(len(given), field.type)
            if not field.nullable:
                refuse(~valid_rows(column) & is_put, f"column {field.name} needs a value")
            columns.append(column)
    faults.check()
    rows = pa.RecordBatch.from_arrays(columns, schema=layout.arrow)
    return Fitted(rows, np.flatnonzero(is_put), np.flatnonzero(~is_put))


def _stored(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.list_(_stored(kind.value_type))
    return _STORED_AS.get(kind, kind)


def _holder(arrow: pa.DataType) -> Holder | None:
    """None for a list, and for a type that no parser gives."""
    kind = _stored(arrow)
    if pa.types.is_timestamp(kind) and kind.unit == "us":
        holder = timestamp("timestamp", DAYS, 6)
    elif pa.types.is_date(kind):
        holder = date("date", DAYS)
    elif kind in _FAMILIES:
        holder = Holder(Type(_FAMILIES[kind], str(kind)), kind)
    elif pa.types.is_decimal(kind) or kind in _NUMBERS:
        holder = number(str(kind), kind)
    else:
        return None
    return replace(holder, nullable=True)


def _list(column: pa.Array, field: pa.Field) -> pa.Array:
    kind, valid = field.type, valid_rows(column)
    if _stored(kind) != _stored(column.type):
        refuse(valid, f"column {field.name} ({kind}) cannot hold a value of this type")
        return pa.nulls(len(column), kind)
    bounds, inner = items(column)
    if inner.null_count and not kind.value_field.nullable:
        nulls = np.append(0, np.cumsum(~valid_rows(inner)))
        refuse(np.diff(nulls[bounds]) > 0, f"column {field.name} takes no list with a null")
    inner = (inner.storage if inner.type == JSON else inner).cast(kind.value_type)
    width = np.int64 if pa.types.is_large_list(kind) else np.int32
    return nested(kind, valid, [inner], bounds.astype(width))

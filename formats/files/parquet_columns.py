"""Columns in types that Parquet can hold, and which of them deserve a dictionary."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.columns import Data
from tailrace.core.schemas import JSON, OPTIONAL_STRING, SCHEMALESS, Schema
from tailrace.formats.json.faults import Faults, in_parents
from tailrace.formats.typed import decimals
from tailrace.formats.typed.logical import InstantUnit, logical_type, to_logical
from tailrace.formats.typed.nesting import is_instant, items, nested, valid_rows
from tailrace.formats.typed.render import to_json

#: Of Parquet's groups: a struct is one, and a list or a map two. Arrow's limits are 64 and 100.
MAX_LEVELS = 56
CACHED_SCHEMAS = 1024
#: A page can end only between two batches of rows, and is held several times over.
BATCH_BYTES, BATCH_ROWS = 256 << 10, 1024
DICTIONARY_SAMPLE_ROWS, DICTIONARY_SAMPLE_BYTES = 20_000, 4 << 20
#: With more distinct values than this in the sample, a dictionary costs both time and space.
DICTIONARY_DISTINCT_SHARE = 0.75


def stored_type(schema: Schema, unit: InstantUnit) -> pa.DataType:
    return _forms(schema, unit)[1]


def to_stored(data: Data, unit: InstantUnit) -> pa.Array:
    """Raises `Rejected` for values that `stored_type` cannot hold."""
    storable, kind = _forms(data.schema, unit)
    if kind == data.array.type:
        return data.array
    return to_logical(Data(_adapt(data.array, data.schema, storable), storable), unit)


@lru_cache(CACHED_SCHEMAS)
def _forms(schema: Schema, unit: InstantUnit) -> tuple[Schema, pa.DataType]:
    storable = _storable(schema, MAX_LEVELS)
    return storable, logical_type(storable, unit)


def _storable(schema: Schema, levels: int) -> Schema:
    if is_instant(schema):
        return schema
    if schema.type == "struct":
        if not schema.fields or levels < 1:
            return SCHEMALESS
        fields = tuple((name, _storable(field, levels - 1)) for name, field in schema.fields)
        return replace(schema, fields=fields)
    if not schema.values:
        return OPTIONAL_STRING if (decimals.scale_of(schema) or 0) < 0 else schema
    if levels < 3:
        return SCHEMALESS
    if schema.keys and (schema.keys.type != "string" or schema.keys.optional):
        return Schema("array", values=_storable(_entry(schema), levels - 2))
    return replace(schema, values=_storable(schema.values, levels - 2))


def _entry(schema: Schema) -> Schema:
    assert schema.keys and schema.values
    return Schema("struct", fields=(("key", schema.keys), ("value", schema.values)))


def _adapt(array: pa.Array, schema: Schema, storable: Schema) -> pa.Array:
    if schema == storable:
        return array
    if storable.type == "json":
        return to_json(Data(array, schema))
    if storable.type == "struct":
        children, faults = [], Faults()
        pairs = zip(array.flatten(), schema.fields, storable.fields, strict=True)
        for child, (_, field), (_, storable_field) in pairs:
            with faults:
                children.append(_adapt(child, field, storable_field))
        faults.check()
        return nested(storable.arrow, valid_rows(array), children)
    if not (schema.values and storable.values):
        return decimals.to_text(array, decimals.scale_of(schema) or 0)
    offsets, inner = items(array)
    with in_parents(offsets):
        if storable.keys:
            children = [inner.field(0), _adapt(inner.field(1), schema.values, storable.values)]
        elif schema.keys:
            entries = nested(_entry(schema).arrow, valid_rows(inner), inner.flatten())
            children = [_adapt(entries, _entry(schema), storable.values)]
        else:
            children = [_adapt(inner, schema.values, storable.values)]
    return nested(storable.arrow, valid_rows(array), children, offsets)


def leaves(path: str, kind: pa.DataType) -> Iterator[tuple[str, pa.DataType]]:
    """The path and type of each of Parquet's columns in a field."""
    if pa.types.is_struct(kind):
        for field in kind:
            yield from leaves(f"{path}.{field.name}", field.type)
    elif pa.types.is_map(kind):
        yield from leaves(f"{path}.key_value", kind.field(0).type)
    elif pa.types.is_list(kind):
        yield from leaves(f"{path}.list.element", kind.value_type)
    else:
        yield path, kind


def row_bytes(rows: pa.Table) -> int:
    return rows.nbytes // len(rows) + 1


def longest_in_last_leaf(array: pa.Array) -> int:
    """The bytes of the longest string, or 0 if that column holds none."""
    while pa.types.is_nested(array.type):
        is_struct = pa.types.is_struct(array.type)
        array = array.field(array.type.num_fields - 1) if is_struct else array.values
    if array.type not in (pa.binary(), pa.string(), JSON):
        return 0
    return pc.max(pc.binary_length(array.view(pa.binary()))).as_py() or 0


def batch_rows(rows: pa.Table) -> int:
    """For the writer's `write_batch_size`."""
    return min(BATCH_BYTES // row_bytes(rows) + 1, BATCH_ROWS)


def varied_columns(rows: pa.Table) -> set[str]:
    """The paths of those that are better off with no dictionary, to judge by the first rows."""
    sample = rows[: min(DICTIONARY_SAMPLE_BYTES // row_bytes(rows) + 1, DICTIONARY_SAMPLE_ROWS)]
    return set(_varied(sample.schema, sample.columns, ""))


def _varied(
    fields: Sequence[pa.Field], columns: Sequence[pa.ChunkedArray], prefix: str
) -> Iterator[str]:
    for field, column in zip(fields, columns, strict=True):
        if pa.types.is_struct(field.type):
            yield from _varied(field.type, column.flatten(), f"{prefix}{field.name}.")
        elif not pa.types.is_nested(field.type) and (
            isinstance(field.type, pa.BaseExtensionType)
            or pc.count_distinct(column).as_py()
            > (len(column) - column.null_count) * DICTIONARY_DISTINCT_SHARE
        ):
            yield prefix + field.name

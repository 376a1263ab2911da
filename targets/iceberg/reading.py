"""Reading a data file's columns by field id, as the table's schema has them now. It blocks.

pyiceberg's scan gives no positions, holds a whole file, and turns a null list of structs into an
empty one.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate, count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.conversions import from_bytes
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import PYARROW_PARQUET_FIELD_ID_KEY, schema_to_pyarrow
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.table.name_mapping import MappedField
from pyiceberg.transforms import IdentityTransform

from tailrace.core.columns import Rows
from tailrace.core.errors import Fatal
from tailrace.targets.iceberg.manifests import LiveFile, partition_type
from tailrace.targets.iceberg.protocol import File

BATCH_ROWS = 1 << 16
STREAM_BYTES = 1 << 20


class _Node(NamedTuple):
    """A field of a file."""

    id: int | None
    name: str
    children: Sequence["_Node"]
    #: The Parquet columns at or under it.
    leaves: Sequence[int]


@contextmanager
def open_parquet(io: FileIO, path: str, **options: Any) -> Iterator[pq.ParquetFile]:
    """Raises `Fatal` for what is not Parquet, and `OSError` if the store fails."""
    with io.new_input(path).open() as source:
        try:
            yield pq.ParquetFile(source, coerce_int96_timestamp_unit="us", **options)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            raise Fatal(f"cannot read {path} as Parquet of its table's schema: {error}") from None


def identity_values(spec: PartitionSpec, partition: Iterable[Any]) -> dict[int, Any]:
    """By field id, what a file's partition says of columns that the file may leave out."""
    return {
        field.source_id: value
        for field, value in zip(spec.fields, partition, strict=True)
        if isinstance(field.transform, IdentityTransform) and value is not None
    }


def constants_of(table: Table, file: LiveFile | File) -> dict[int, Any]:
    """A file's `identity_values`."""
    kinds: list[Any] = [each.field_type for each in partition_type(table, file.spec_id).fields]
    partition = [
        None if value is None else from_bytes(kind, value)
        for kind, value in zip(kinds, file.partition, strict=True)
    ]
    return identity_values(table.specs()[file.spec_id], partition)


def read_rows(
    table: Table,
    path: str,
    schema: Schema | None = None,
    constants: Mapping[int, Any] | None = None,
    batch_rows: int = BATCH_ROWS,
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Every row, deleted or not, in batches, each with the position of its first row.

    `schema` is the table's, or a selection from it, and batches have `schema_to_pyarrow` of it.
    `constants` are the file's `identity_values`. A batch never spans row groups.
    """
    wanted = schema_to_pyarrow(schema or table.schema())
    with open_parquet(table.io, path, pre_buffer=False, buffer_size=STREAM_BYTES) as file:
        nodes = _file_nodes(table, path, file.schema_arrow)
        leaves = sorted(_leaves(nodes, wanted)) or [0]
        footer = file.metadata
        sizes = [footer.row_group(index).num_rows for index in range(footer.num_row_groups)]
        for group, at in zip(range(len(sizes)), accumulate(sizes, initial=0), strict=False):
            for batch in file.reader.iter_batches(batch_rows, [group], leaves, use_threads=False):
                columns = _children(batch.to_struct_array(), nodes, wanted, constants or {})
                yield at, pa.RecordBatch.from_arrays(columns, schema=wanted)
                at += len(batch)


def rows_without(table: Table, file: LiveFile, dropped: Rows) -> Iterator[pa.RecordBatch]:
    """A data file's rows, but for those at these ascending positions."""
    if len(dropped) == file.record_count:
        return
    end = 0
    for start, batch in read_rows(table, file.path, constants=constants_of(table, file)):
        end = start + len(batch)
        gone = dropped[slice(*dropped.searchsorted((start, end)))]
        if not len(gone):
            yield batch
        elif len(gone) < len(batch):
            kept = np.ones(len(batch), bool)
            kept[gone - start] = False
            yield batch.filter(kept)
    if end != file.record_count:
        raise Fatal(f"{file.path} has {end} rows, and its manifest says {file.record_count}")


def projected(rows: pa.RecordBatch, schema: Schema) -> pa.RecordBatch:
    """Rows of one of a table's schemas, as a file of them would be read under another."""
    wanted, numbers = schema_to_pyarrow(schema), count()
    nodes = [_node(field, field.name, (), numbers) for field in rows.schema]
    columns = _children(rows.to_struct_array(), nodes, wanted, {})
    return pa.RecordBatch.from_arrays(columns, schema=wanted)


def field_id(field: pa.Field) -> int | None:
    text = (field.metadata or {}).get(PYARROW_PARQUET_FIELD_ID_KEY)
    return None if text is None else int(text)


def _file_nodes(table: Table, path: str, stored: pa.Schema) -> list[_Node]:
    mapping: Sequence[MappedField] = ()
    if all(field_id(field) is None for field in stored):
        if (named := table.name_mapping()) is None:
            raise Fatal(
                f"the data file {path} has no field ids, and its table no "
                "schema.name-mapping.default: set that property, or rewrite the file"
            )
        mapping = named.root
    numbers = count()
    return [_node(field, field.name, mapping, numbers) for field in stored]


def _node(
    field: pa.Field, name: str, mapping: Sequence[MappedField], numbers: Iterator[int]
) -> _Node:
    mapped = next((each for each in mapping if name in each.names), None)
    number, inner = (field_id(field), ()) if mapped is None else (mapped.field_id, mapped.fields)
    children = [_node(child, role, inner, numbers) for role, child in _parts(field.type)]
    leaves = [leaf for child in children for leaf in child.leaves] or [next(numbers)]
    return _Node(number, field.name, children, leaves)


def _parts(kind: pa.DataType) -> list[tuple[str, pa.Field]]:
    """A type's fields, under the names that a name mapping gives them."""
    if pa.types.is_struct(kind):
        return [(field.name, field) for field in kind]
    if pa.types.is_map(kind):
        return [("key", kind.key_field), ("value", kind.item_field)]
    return [("element", kind.value_field)] if pa.types.is_nested(kind) else []


def _leaves(nodes: Sequence[_Node], wanted: Iterable[pa.Field]) -> Iterator[int]:
    by_id = {node.id: node for node in nodes}
    for field in wanted:
        if node := by_id.get(field_id(field)):
            # Only a column under a struct can say where the struct is null.
            some = pa.types.is_struct(field.type) and list(_leaves(node.children, field.type))
            yield from some or node.leaves


def _children(
    structs: pa.StructArray,
    nodes: Sequence[_Node],
    wanted: Iterable[pa.Field],
    constants: Mapping[int, Any],
) -> list[pa.Array]:
    by_id = {node.id: node for node in nodes}
    return [
        _project(structs.field(node.name), node, field.type, constants)
        if (node := by_id.get(field_id(field)))
        else _absent(field, len(structs), constants)
        for field in wanted
    ]


def _project(
    array: pa.Array, node: _Node, kind: pa.DataType, constants: Mapping[int, Any]
) -> pa.Array:
    if not pa.types.is_nested(kind):
        return array.cast(kind, safe=not pa.types.is_temporal(kind))
    mask = array.is_null() if array.null_count else None
    if pa.types.is_struct(kind):
        children = _children(array, node.children, kind, constants)
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=mask)
    if pa.types.is_map(kind):
        keys = _project(array.keys, node.children[0], kind.key_type, {})
        items = _project(array.items, node.children[1], kind.item_type, {})
        return pa.MapArray.from_arrays(array.offsets, keys, items, kind, mask=mask)
    items = _project(array.values, node.children[0], kind.value_type, {})
    return pa.LargeListArray.from_arrays(array.offsets.cast(pa.int64()), items, kind, mask=mask)


def _absent(field: pa.Field, size: int, constants: Mapping[int, Any]) -> pa.Array:
    """A column that the file lacks. Parquet's writer takes no null in a required field."""
    kind = field.type
    if isinstance(kind, pa.BaseExtensionType):
        return _absent(field.with_type(kind.storage_type), size, constants).cast(kind)
    if (value := constants.get(field_id(field) or -1)) is not None:
        return pa.repeat(pa.scalar(getattr(value, "bytes", value), kind), size)
    if pa.types.is_struct(kind):
        children = [_absent(child, size, constants) for child in kind]
        mask = pa.repeat(field.nullable, size)
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=mask)
    nulls = pa.nulls(size, kind)
    if field.nullable:
        return nulls
    buffers = [None, *nulls.buffers()[1 : kind.num_buffers]]
    if pa.types.is_nested(kind):
        return pa.Array.from_buffers(kind, size, buffers, children=[nulls.values])
    return pa.Array.from_buffers(kind, size, buffers)

"""Partition specs: reading `partition-by`, and splitting rows by partition value."""

import re
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyiceberg import transforms
from pyiceberg.partitioning import PARTITION_FIELD_ID_START, PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.types import BinaryType, StructType

TIME_TRANSFORMS: dict[str, Callable[[], transforms.Transform[Any, Any]]] = {
    "year": transforms.YearTransform,
    "month": transforms.MonthTransform,
    "day": transforms.DayTransform,
    "hour": transforms.HourTransform,
}
TERM = re.compile(r"(\w+)\s*\(\s*([^(),]+?)\s*(?:,\s*([1-9][0-9]{0,8})\s*)?\)")
COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^()]*\))")


class Term(NamedTuple):
    column: str
    transform: transforms.Transform[Any, Any]
    #: The partition field's name, as Java's Iceberg gives it.
    name: str


def parse_terms(text: str) -> list[Term]:
    """Read a list such as `region, day(ts), bucket(id, 16)`. Raises `ValueError`."""
    terms = [_term(item.strip()) for item in COMMA_OUTSIDE_BRACKETS.split(text) if item.strip()]
    if len({term.name for term in terms}) < len(terms):
        raise ValueError("has the same partition field twice")
    return terms


def _term(text: str) -> Term:
    if not set(text) & set("(),"):
        return Term(text, transforms.IdentityTransform(), text)
    if match := TERM.fullmatch(text):
        kind, column, size = match[1].lower(), match[2], match[3]
        if not size and (unit := kind.removesuffix("s")) in TIME_TRANSFORMS:
            return Term(column, TIME_TRANSFORMS[unit](), f"{column}_{unit}")
        if size and kind == "bucket":
            return Term(column, transforms.BucketTransform(int(size)), f"{column}_bucket")
        if size and kind == "truncate":
            return Term(column, transforms.TruncateTransform(int(size)), f"{column}_trunc")
    raise ValueError(
        f"{text!r} is not a column, year(c), month(c), day(c), hour(c), bucket(c, N) "
        "or truncate(c, W)"
    )


def build_spec(terms: Sequence[Term], schema: Schema) -> PartitionSpec:
    """Raises `ValueError` if the schema does not fit the terms."""
    fields = []
    for field_id, term in enumerate(terms, PARTITION_FIELD_ID_START):
        if term.column not in schema.column_names:
            raise ValueError(f"partition-by names {term.column}, for which no record has a value")
        source = schema.find_field(term.column)
        if not _path(schema.as_struct(), source.field_id) or not term.transform.can_transform(
            source.field_type
        ):
            raise ValueError(
                f"partition-by cannot apply {term.transform} to {term.column}, "
                f"of type {source.field_type}"
            )
        fields.append(PartitionField(source.field_id, field_id, term.transform, term.name))
    return PartitionSpec(*fields)


def _path(struct: StructType, field_id: int) -> list[int]:
    """The positions that lead through structs to a field, or none."""
    for position, field in enumerate(struct.fields):
        if field.field_id == field_id:
            return [position]
        if isinstance(field.field_type, StructType) and (rest := _path(field.field_type, field_id)):
            return [position, *rest]
    return []


def value_types(spec: PartitionSpec, schema: Schema) -> list[Any]:
    return [field.field_type for field in spec.partition_type(schema).fields]


def groups(columns: Sequence[pa.Array]) -> list[NDArray[np.int64]]:
    """The rows of each distinct combination of values, ascending within each."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        encoded = pc.dictionary_encode(column, null_encoding="encode")
        combined = codes * len(encoded.dictionary) + encoded.indices.to_numpy()
        codes = pc.dictionary_encode(combined).indices.to_numpy().astype(np.int64)
    order = pc.sort_indices(codes).to_numpy().view(np.int64)
    return np.split(order, np.cumsum(np.bincount(codes))[:-1])


def split(
    batch: pa.RecordBatch, spec: PartitionSpec, schema: Schema
) -> list[tuple[tuple[Any, ...], pa.RecordBatch]]:
    """Each partition's values, as manifests hold them, with its rows."""
    if not spec.fields:
        return [((), batch)]
    keys = [_partition_values(batch, field, schema) for field in spec.fields]
    shares = groups(keys)
    firsts = np.array([rows[0] for rows in shares])
    partitions = zip(*(key.take(firsts).to_pylist() for key in keys), strict=True)
    return list(zip(partitions, share_out(batch, shares), strict=True))


def share_out(batch: pa.RecordBatch, shares: Sequence[NDArray[np.int64]]) -> list[pa.RecordBatch]:
    """A batch for each list of ascending rows. They are copies, so each is freed on its own."""
    if all(len(rows) == len(batch) for rows in shares):
        return [batch] * len(shares)
    ordered = batch.take(np.concatenate(shares))
    bounds = pairwise(accumulate(map(len, shares), initial=0))
    return [pa.concat_batches([ordered.slice(start, end - start)]) for start, end in bounds]


def _partition_values(batch: pa.RecordBatch, field: PartitionField, schema: Schema) -> pa.Array:
    transform = field.transform
    if isinstance(transform, transforms.VoidTransform):
        return pa.nulls(len(batch), pa.int32())
    top, *inner = _path(schema.as_struct(), field.source_id)
    source = pc.struct_field(batch.column(top), inner) if inner else batch.column(top)
    kind = schema.find_type(field.source_id)
    if isinstance(transform, transforms.TruncateTransform) and isinstance(kind, BinaryType):
        return pc.binary_slice(source, 0, transform.width)
    if not isinstance(transform, transforms.TimeTransform):
        source = _physical(source)
    return _physical(transform.pyarrow_transform(kind)(source))


def _physical(column: pa.Array) -> pa.Array:
    """Dates and times as integers and UUIDs as bytes, which is how Iceberg hashes them too."""
    if isinstance(column, pa.ExtensionArray):
        return column.storage
    if pa.types.is_temporal(column.type):
        return column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
    return column

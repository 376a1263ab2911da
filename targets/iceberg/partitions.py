"""Partition specs: reading `partition-by`, and finding rows' partition values."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg import transforms
from pyiceberg.partitioning import PARTITION_FIELD_ID_START, PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.types import BinaryType, StructType

from tailrace.core.columns import Rows
from tailrace.formats.typed.nesting import valid_rows

TIME_TRANSFORMS: dict[str, Callable[[], transforms.Transform[Any, Any]]] = {
    "year": transforms.YearTransform,
    "month": transforms.MonthTransform,
    "day": transforms.DayTransform,
    "hour": transforms.HourTransform,
}
_NUMPY_UNITS = {"year": "Y", "month": "M", "day": "D", "hour": "h"}
TERM = re.compile(r"(\w+)\s*\(([^()]*)\)")
SIZE = re.compile("[1-9][0-9]{0,8}")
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
        kind, (column, *others) = match[1].lower(), map(str.strip, match[2].split(","))
        if column and not others:
            if (unit := kind.removesuffix("s")) in TIME_TRANSFORMS:
                return Term(column, TIME_TRANSFORMS[unit](), f"{column}_{unit}")
            if kind == "identity":
                return Term(column, transforms.IdentityTransform(), column)
            if kind == "void":
                return Term(column, transforms.VoidTransform(), f"{column}_null")
        if len(others) == 1:
            column, size = (column, *others) if SIZE.fullmatch(others[0]) else (*others, column)
            if column and SIZE.fullmatch(size) and kind == "bucket":
                return Term(column, transforms.BucketTransform(int(size)), f"{column}_bucket")
            if column and SIZE.fullmatch(size) and kind == "truncate":
                return Term(column, transforms.TruncateTransform(int(size)), f"{column}_trunc")
    raise ValueError(
        f"{text!r} is not a column, identity(c), year(c), month(c), day(c), hour(c), "
        "bucket(c, N), truncate(c, W) or void(c)"
    )


def build_spec(
    terms: Sequence[Term], schema: Schema, *, case_insensitive: bool = False
) -> PartitionSpec:
    """Raises `ValueError` if the schema does not fit the terms."""
    fields = []
    for field_id, term in enumerate(terms, PARTITION_FIELD_ID_START):
        try:
            source = schema.find_field(term.column, case_sensitive=not case_insensitive)
        except ValueError:
            problem = f"partition-by names {term.column}, for which no record has a value"
            raise ValueError(problem) from None
        if not path_to(schema.as_struct(), source.field_id) or not term.transform.can_transform(
            source.field_type
        ):
            raise ValueError(
                f"partition-by cannot apply {term.transform} to {term.column}, "
                f"of type {source.field_type}"
            )
        fields.append(PartitionField(source.field_id, field_id, term.transform, term.name))
    return PartitionSpec(*fields)


def path_to(struct: StructType, field_id: int) -> list[int]:
    """The positions that lead through structs to a field, or none."""
    for position, field in enumerate(struct.fields):
        if field.field_id == field_id:
            return [position]
        kind = field.field_type
        if isinstance(kind, StructType) and (rest := path_to(kind, field_id)):
            return [position, *rest]
    return []


def column_at(rows: pa.RecordBatch | pa.Table, path: Sequence[int]) -> Any:
    """Null wherever a struct above it is."""
    top, *inner = path
    return pc.struct_field(rows.column(top), inner) if inner else rows.column(top)


def value_types(spec: PartitionSpec, schema: Schema) -> list[Any]:
    return [field.field_type for field in spec.partition_type(schema).fields]


def grouped(columns: Sequence[pa.Array]) -> tuple[Rows, Rows]:
    """Rows in the order of their combinations of values, and where each combination starts.

    Within one they ascend. The last bound is the number of rows.
    """
    codes, count = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        encoded = pc.dictionary_encode(column, null_encoding="encode")
        codes = codes * len(encoded.dictionary) + encoded.indices.to_numpy()
        if count > 1:
            encoded = pc.dictionary_encode(codes)
            codes = encoded.indices.to_numpy().astype(np.int64)
        count = len(encoded.dictionary)
    # For 16 bits, numpy's stable sort is a radix sort.
    order = np.argsort(codes.astype(np.uint16) if count <= 1 << 16 else codes, kind="stable")
    return order, np.concatenate([[0], np.cumsum(np.bincount(codes))])


def partition_values(batch: pa.RecordBatch, field: PartitionField, schema: Schema) -> pa.Array:
    """As manifests hold them."""
    transform = field.transform
    if isinstance(transform, transforms.VoidTransform):
        return pa.nulls(len(batch), pa.int32())
    source = column_at(batch, path_to(schema.as_struct(), field.source_id))
    kind = schema.find_type(field.source_id)
    if isinstance(transform, transforms.TimeTransform):
        return _elapsed(source, _NUMPY_UNITS[str(transform)])
    if isinstance(transform, transforms.TruncateTransform) and isinstance(kind, BinaryType):
        return pc.binary_slice(source, 0, transform.width)
    if pa.types.is_floating(source.type):
        # NaNs of any bits are one value.
        source = pc.if_else(pc.is_nan(source), pa.scalar(np.nan, source.type), source)
    return _physical(transform.pyarrow_transform(kind)(_physical(source)))


def _elapsed(times: pa.Array, unit: str) -> pa.Array:
    """Whole units since 1970, rounded down."""
    counts = _physical(times).fill_null(0).to_numpy().astype(np.int64)
    moments = counts.view("M8[D]" if pa.types.is_date(times.type) else "M8[us]")
    return pa.array(moments.astype(f"M8[{unit}]").astype(np.int32), mask=~valid_rows(times))


def _physical(column: pa.Array) -> pa.Array:
    """Dates and times as integers and UUIDs as bytes, which is how Iceberg hashes them too."""
    if isinstance(column, pa.ExtensionArray):
        return column.storage
    if pa.types.is_temporal(column.type):
        return column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
    return column

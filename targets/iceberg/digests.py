"""A 64-bit digest of each row of an Iceberg table. No I/O.

A row's digest is the sum of a hash for each field that is not null, salted with the field's id. So
it stays the same when a column is added, renamed, moved or promoted.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.core.kernels import Flags, Int32s, Int64s, inlined, kernel, readonly
from tailrace.formats.typed.nesting import items, valid_rows
from tailrace.targets.iceberg.reading import field_id
from tailrace.targets.iceberg.upserts.index import encode, hashes

_LOW_HALF = (1 << 32) - 1
_MULTIPLIER = 0x5851F42D4C957F2D


class Digests(NamedTuple):
    whole: Int64s
    #: The sum of each hash times its field id. Less `id * whole`, it is a digest of all the
    #: fields but that one.
    weighted: Int64s
    #: The highest id of a field that is not null, at any depth.
    newest: Int32s


def digests(rows: pa.RecordBatch, only: Collection[int] | None = None) -> Digests:
    """Of the fields with these ids, or of all."""
    return _of_fields(zip(rows.schema, rows.columns, strict=True), len(rows), only)


def _of_fields(
    columns: Iterable[tuple[pa.Field, pa.Array]], count: int, only: Collection[int] | None
) -> Digests:
    sums = Digests(*np.zeros((2, count), np.int64), np.zeros(count, np.int32))
    for number, column in _flattened(columns, only):
        valid = valid_rows(column)
        _add(readonly(_values(column, only, sums.newest), np.int64), valid, number, *sums)
    return sums


def _flattened(
    columns: Iterable[tuple[pa.Field, pa.Array]], only: Collection[int] | None
) -> Iterator[tuple[int, pa.Array]]:
    """Each struct is followed by its fields, which are null where it is."""
    for field, column in columns:
        number = field_id(field) or 0
        if column.null_count < len(column) and (only is None or number in only):
            yield number, column
            if pa.types.is_struct(field.type):
                yield from _flattened(zip(field.type, column.flatten(), strict=True), only)


def _values(column: pa.Array, only: Collection[int] | None, newest: Int32s) -> Int64s:
    """A number for each value. What lies in a list or a map also raises `newest`."""
    kind = column.type
    if pa.types.is_struct(kind):
        return np.zeros(len(column), np.int64)
    if pa.types.is_nested(kind):
        bounds, inner = items(column)
        is_map, sums = pa.types.is_map(kind), np.empty(len(column), np.int64)
        fields = [kind.key_field, kind.item_field] if is_map else [kind.value_field]
        arrays = inner.flatten() if is_map else [inner]
        each = _of_fields(zip(fields, arrays, strict=True), len(inner), only)
        _gather(each.whole, each.newest, bounds.astype(np.int64), not is_map, sums, newest)
        return sums
    if pa.types.is_floating(kind):
        numbers = column.cast(pa.float64()).to_numpy(zero_copy_only=False)
        return np.where(np.isnan(numbers), np.nan, numbers).view(np.int64)
    if pa.types.is_integer(kind) or pa.types.is_temporal(kind):
        stored = readonly(column.buffers()[1], np.uint8)
        width = kind.byte_width
        own = stored[column.offset * width : (column.offset + len(column)) * width]
        return own.view(f"i{width}").astype(np.int64, copy=False)
    return hashes(encode([column]))


@inlined
def _mixed(value: int) -> int:
    for _ in range(2):
        value = (value ^ (value >> 32) & _LOW_HALF) * _MULTIPLIER
    return value ^ (value >> 32) & _LOW_HALF


@kernel
def _add(
    values: Int64s, valid: Flags, number: int, whole: Int64s, weighted: Int64s, newest: Int32s
) -> None:
    salt = _mixed(number + _MULTIPLIER)
    for row in range(len(values)):
        if valid[row]:
            hashed = _mixed(values[row] ^ salt)
            whole[row] += hashed
            weighted[row] += hashed * number
            newest[row] = max(newest[row], number)


@kernel
def _gather(
    inner: Int64s, ids: Int32s, bounds: Int64s, is_ordered: bool, sums: Int64s, newest: Int32s
) -> None:
    for row in range(len(sums)):
        total = 0
        for at in range(bounds[row], bounds[row + 1]):
            total += _mixed(inner[at] + _MULTIPLIER + (at - bounds[row] if is_ordered else 0))
            newest[row] = max(newest[row], ids[at])
        sums[row] = total

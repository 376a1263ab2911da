"""Fingerprints of rows: 64 bits each, equal for equal values however Arrow holds them.

They are never stored, and are not proof against someone who sets out to forge a row.
"""

import hashlib
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import types

from tailrace.core.kernels import Bytes, Int64s, inlined, kernel, readonly

Prints = NDArray[np.uint64]
Column: TypeAlias = pa.Array | pa.ChunkedArray | NDArray[Any]

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def of_rows(rows: pa.Table | pa.RecordBatch | Mapping[str, Column]) -> Prints:
    """Columns count by name, in any order, and a null counts as no column."""
    if isinstance(rows, Mapping):
        return _of_fields(rows.items(), len(next(iter(rows.values()))))
    return _of_fields(zip(rows.schema.names, rows.columns, strict=True), len(rows))


def of_column(column: Column) -> Prints:
    """Alike are: text and bytes; all integers and booleans; all floats; times in any unit or zone;
    decimals of any scale; all lists; and maps, or a struct's fields, in any order. A null is 0."""
    if isinstance(column, pa.ChunkedArray):
        return np.concatenate([np.empty(0, np.uint64), *map(of_column, column.chunks)])
    column = pa.array(column) if isinstance(column, np.ndarray) else column
    if column.null_count == len(column):
        return np.zeros(len(column), np.uint64)
    prints = _of_values(column)
    if column.null_count:
        prints[np.asarray(column.is_null())] = 0
    return prints


def salted(prints: Prints, name: str) -> Prints:
    """Prints that equal only those with the same name, such as a table's."""
    return _mixed(prints, _salt(name))


def _of_values(column: pa.Array) -> Prints:
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        return of_column(column.storage)
    if types.is_dictionary(kind):
        return of_column(column.dictionary)[column.indices.fill_null(0).to_numpy()]
    if types.is_run_end_encoded(kind):
        return of_column(pc.run_end_decode(column))
    if types.is_struct(kind):
        return _of_fields(zip(kind.names, column.flatten(), strict=True), len(column))
    if types.is_union(kind):
        return _of_union(column)
    if types.is_nested(kind):
        return _of_lists(column)
    if types.is_decimal(kind):
        return salted(of_column(_plain_decimals(column)), "decimal")
    if types.is_floating(kind):
        floats = column.cast(pa.float64()).to_numpy(zero_copy_only=False)
        return _mixed(np.where(np.isnan(floats), np.nan, floats + 0.0).view(np.uint64), _salt("."))
    if types.is_interval(kind):
        return of_column(column.view(pa.binary(kind.byte_width)))
    if types.is_temporal(kind):
        unit = (
            86_400 * 10**9 if types.is_date32(kind) else _NANOSECONDS[getattr(kind, "unit", "ms")]
        )
        counts = _integers(column.view(pa.int32() if kind.bit_width == 32 else pa.int64()))
        return _mixed(counts * np.uint64(unit), _salt("time"))
    if types.is_integer(kind) or types.is_boolean(kind):
        return _mixed(_integers(column), _salt("integer"))
    column = column.cast(pa.large_binary())
    _, offsets, data = column.buffers()
    bounds = readonly(offsets, np.int64)[column.offset : column.offset + len(column) + 1]
    return _of_bytes(readonly(data or b""), bounds)


def _integers(column: pa.Array) -> Prints:
    return np.array(column.cast(pa.uint64(), safe=False).fill_null(0))


def _plain_decimals(column: pa.Array) -> pa.Array:
    """Digits with no trailing zeros, and their exponent."""
    whole = getattr(pa, f"decimal{column.type.bit_width}")(column.type.precision, 0)
    text = column.view(whole).cast(pa.string())
    digits = pc.ascii_rtrim(text, "0")
    kept = pc.binary_length(digits)
    zeros = pc.subtract(pc.binary_length(text), kept)
    exponents = pc.if_else(pc.equal(kept, 0), 0, pc.subtract(zeros, column.type.scale))
    return pa.StructArray.from_arrays([digits, exponents], ["digits", "exponent"])


def _of_fields(fields: Iterable[tuple[str, Column]], count: int) -> Prints:
    sums = np.zeros(count, np.uint64)
    for name, column in fields:
        prints = of_column(column)
        sums += salted(prints, name) * (prints != 0)
    return salted(sums, "fields")


def _of_union(column: pa.UnionArray) -> Prints:
    # Its type codes and offsets take no account of a slice.
    column = pa.concat_arrays([column])
    prints, codes = np.zeros(len(column), np.uint64), column.type_codes.to_numpy()
    for index, code in enumerate(column.type.type_codes):
        rows = np.flatnonzero(codes == code)
        places = column.offsets.to_numpy()[rows] if column.type.mode == "dense" else rows
        prints[rows] = of_column(column.field(index))[places]
    return prints


def _of_lists(column: pa.Array) -> Prints:
    if is_map := types.is_map(kind := column.type):
        entry = pa.struct([pa.field("key", kind.key_type, False), ("value", kind.item_type)])
        column = column.cast(pa.list_(entry))
    lengths = pc.list_value_length(column).cast(pa.int64()).fill_null(0)
    return _folded(of_column(column.flatten()), np.array(lengths), not is_map)


@lru_cache(4096)
def _salt(name: str) -> np.uint64:
    digest = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest))


@inlined
def _mix(value: Any) -> Any:
    """SplitMix64's finaliser: one to one, and each bit sways all."""
    value = (value ^ value >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ value >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return value ^ value >> np.uint64(31)


@kernel
def _mixed(values: Prints, salt: np.uint64) -> Prints:
    prints = np.empty(len(values), np.uint64)
    for row in range(len(values)):
        prints[row] = _mix(values[row] + salt)
    return prints


@kernel
def _folded(items: Prints, lengths: Int64s, is_ordered: bool) -> Prints:
    prints, at = np.empty(len(lengths), np.uint64), 0
    for row in range(len(lengths)):
        state = _GOLDEN
        for item in items[at : at + lengths[row]]:
            state = _mix(state + item) if is_ordered else state + _mix(item)
        prints[row] = _mix(state + np.uint64(lengths[row]))
        at += lengths[row]
    return prints


@kernel
def _of_bytes(data: Bytes, bounds: Int64s) -> Prints:
    prints = np.empty(len(bounds) - 1, np.uint64)
    for row in range(len(prints)):
        start, end = bounds[row], bounds[row + 1]
        whole = end - (end - start) % 8
        state, rest = _GOLDEN * np.uint64(end - start + 1), np.uint64(0)
        for word in data[start:whole].view(np.uint64):
            state = _mix(state ^ word)
        for at in range(whole, end):
            rest = rest << np.uint64(8) | np.uint64(data[at])
        prints[row] = _mix(state ^ rest)
    return prints

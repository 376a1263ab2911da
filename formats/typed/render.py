"""Typed columns as the JSON that Connect's JsonConverter writes for a payload."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.columns import Data
from tailrace.core.kernels import (
    Bytes,
    Flags,
    Int32s,
    column_of,
    copy_bytes,
    kernel,
    readonly,
    spans,
)
from tailrace.core.schemas import JSON, Schema
from tailrace.formats.json.faults import Budget, Faults, in_parents, refuse
from tailrace.formats.json.scan import COMMA, wide
from tailrace.formats.json.strings import offsets_of, quote
from tailrace.formats.text import base64
from tailrace.formats.typed import decimals
from tailrace.formats.typed.nesting import NANOS_PER_MS, is_instant, items, valid_rows
from tailrace.formats.typed.text import java_text

_NULL = np.frombuffer(b"null", np.uint8)
_MOST_SECONDS = 2**63 // 1000 - 3


def to_json(data: Data) -> pa.Array:
    """A `JSON` column, with Arrow nulls for null rows. Raises `Rejected`."""
    if data.schema.type == "json":
        return data.array
    text = _render(data.array, data.schema, Budget(data.array.get_total_buffer_size()))
    return pa.ExtensionArray.from_storage(JSON, text)


def _render(array: pa.Array, schema: Schema, budget: Budget) -> pa.Array:
    if array.null_count == len(array):
        return pa.nulls(len(array), pa.string())
    if is_instant(schema):
        return _instants(array)
    if schema.type == "struct":
        return _objects(array, schema, budget)
    if schema.values:
        return _collections(array, schema.keys, schema.values, budget)
    if schema.type == "json":
        return array.storage
    if schema.type == "string":
        return quote(array).storage
    if schema.type == "bytes":
        plain = decimals.scale_of(schema) is None
        return quote(base64(array if plain else decimals.shortest(array))).storage
    text = java_text(Data(array, schema))
    if pa.types.is_floating(array.type) and (finite := pc.is_finite(array)).false_count:
        return pc.if_else(finite, text, quote(text).storage)
    return text


def _objects(array: pa.Array, schema: Schema, budget: Budget) -> pa.Array:
    names = quote(pa.array([name for name, _ in schema.fields], pa.string())).to_pylist()
    labels = [f"{',' if index else '{'}{name}:".encode() for index, name in enumerate(names)]
    budget.charge((len(array) - array.null_count) * sum(map(len, labels)))
    members, faults = [], Faults()
    for child, (_, field) in zip(array.flatten(), schema.fields, strict=True):
        with faults:
            members.append(_render(child, field, budget))
    faults.check()
    return _side_by_side([*labels, b"}" if labels else b"{}"], members, valid_rows(array))


def _collections(array: pa.Array, keys: Schema | None, values: Schema, budget: Budget) -> pa.Array:
    offsets, inner = items(array)
    named = keys is not None and keys.type == "string"
    with in_parents(offsets):
        if keys:
            pair = [_render(inner.field(0), keys, budget), _render(inner.field(1), values, budget)]
            marks = [b"", b":", b""] if named else [b"[", b",", b"]"]
            text = _side_by_side(marks, pair, valid_rows(inner))
        else:
            text = _render(inner, values, budget)
    if text.null_count:
        text = text.fill_null("null")
    data, item_bounds, _ = spans(text)
    valid = valid_rows(array)
    punctuation = np.maximum(np.diff(offsets), 1) + 1
    bounds = offsets_of((np.diff(item_bounds[offsets]).astype(np.int64) + punctuation) * valid)
    out = np.empty(bounds[-1], np.uint8)
    opener, closer = b"{}" if named else b"[]"
    _enclose(data, item_bounds, offsets, valid, opener, closer, out)
    return column_of(pa.string(), out, bounds, valid)


def _side_by_side(marks: list[bytes], columns: list[pa.Array], valid: Flags) -> pa.Array:
    """Each row's texts in turn, with a mark before each and one at the end."""
    sizes = np.full(len(valid), sum(map(len, marks)), np.int64)
    parts = [spans(column) for column in columns]
    for column, (_, offsets, present) in zip(columns, parts, strict=True):
        lengths = offsets[1:] - offsets[:-1]
        sizes += np.where(present, lengths, len(_NULL)) if column.null_count else lengths
    bounds = offsets_of(sizes * valid)
    out, cursors = np.empty(bounds[-1], np.uint8), bounds[:-1].copy()
    parts.append((readonly(b""), readonly(np.zeros_like(bounds), np.int32), valid))
    for mark, part in zip(marks, parts, strict=True):
        _append(readonly(mark), *part, valid, out, cursors)
    return column_of(pa.string(), out, bounds, valid)


def _instants(array: pa.Array) -> pa.Array:
    seconds, nanos = (child.fill_null(0).to_numpy() for child in array.flatten())
    refuse((seconds > _MOST_SECONDS) | (seconds < -_MOST_SECONDS), "a timestamp is out of range")
    carried, fraction = np.divmod(nanos, NANOS_PER_MS)
    whole, nulls = seconds * 1000 + carried, ~valid_rows(array)
    if not fraction.any():
        return pa.array(whole, mask=nulls).cast(pa.string())
    negative = whole < 0
    borrows = negative & (fraction > 0)
    fraction = np.where(borrows, NANOS_PER_MS - fraction, fraction)
    digits = pc.ascii_lpad(pa.array(fraction).cast(pa.string()), 6, "0")
    magnitude = pa.array(np.abs(whole + borrows), mask=nulls).cast(pa.string())
    text = pc.binary_join_element_wise(pc.if_else(negative, "-", ""), magnitude, ".", digits, "")
    return pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")


@kernel
def _append(
    mark: Bytes,
    data: Bytes,
    offsets: Int32s,
    present: Flags,
    valid: Flags,
    out: Bytes,
    cursors: Int32s,
) -> None:
    for row in range(len(valid)):
        if valid[row]:
            at = copy_bytes(out, wide(cursors[row]), mark, 0, len(mark))
            if present[row]:
                start = wide(offsets[row])
                cursors[row] = copy_bytes(out, at, data, start, offsets[row + 1] - start)
            else:
                cursors[row] = copy_bytes(out, at, _NULL, 0, len(_NULL))


@kernel
def _enclose(
    data: Bytes, bounds: Int32s, offsets: Int32s, valid: Flags, opener: int, closer: int, out: Bytes
) -> None:
    at = 0
    for row in range(len(valid)):
        if valid[row]:
            out[at] = opener
            at += offsets[row] == offsets[row + 1]
            for item in range(offsets[row], offsets[row + 1]):
                start = wide(bounds[item])
                at = copy_bytes(out, at + 1, data, start, bounds[item + 1] - start)
                out[at] = COMMA
            out[at] = closer
            at += 1

"""Fetched batches as Arrow columns."""

from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa

from tailrace.core.headers import closed, no_headers
from tailrace.core.kernels import Bytes, Flags, Int32s, Int64s, column_of, copy_bytes, kernel
from tailrace.core.records import Records
from tailrace.wire.batches import RawBatch
from tailrace.wire.rows import STEP, Rows, Unreadable, open_rows
from tailrace.wire.varints import read_varint

ALL_COLUMNS = ("key", "value", "header")
#: An empty header takes two bytes, compresses to nothing, and takes twenty times that once opened.
MAX_HEADERS = 4_000_000
#: Smaller batches hardly compress. Opened at the usual step, they would give pieces so short that
#: the fixed cost of converting and transforming each would show.
TINY_BATCH_BYTES = 1 << 10


def to_records(raw: RawBatch, columns: Collection[str]) -> Iterator[Records]:
    """Pieces of bounded size that cover `raw`'s whole range between them, or `Unreadable`.

    Of the "key", "value" and "header" columns, only those named are filled.
    """
    start = raw.start
    are_tiny = raw.headers["size"].max(initial=0) < TINY_BATCH_BYTES
    for rows in open_rows(raw, raw.headers, 2 * STEP if are_tiny else STEP):
        end = raw.end if rows.end > raw.headers[-1]["last"] else rows.end
        try:
            filled = _columns(rows, columns)
        except (IndexError, ValueError) as error:
            yield from _by_halves(raw.since(start).until(end), columns, error)
        else:
            yield Records(raw.origin, start, end, rows.offsets, rows.timestamps, *filled)
        start = end
    if start < raw.end:
        yield Records.empty(raw.origin, start, raw.end)


def _by_halves(raw: RawBatch, columns: Collection[str], fault: Exception) -> Iterator[Records]:
    if len(raw.headers) == 1:
        raise Unreadable(raw, raw.headers[0], f"is malformed: {fault}")
    middle = int(raw.headers[len(raw.headers) // 2]["base"])
    yield from to_records(raw.until(middle), columns)
    yield from to_records(raw.since(middle), columns)


def _columns(rows: Rows, wanted: Collection[str]) -> tuple[pa.Array, pa.Array, pa.Array]:
    count = len(rows.offsets)
    keys, values, headers_at = _locate_fields(rows.plain, rows.starts, rows.ends)
    key = _gather(rows.plain, keys) if "key" in wanted else pa.nulls(count, pa.binary())
    value = _gather(rows.plain, values) if "value" in wanted else pa.nulls(count, pa.binary())
    if "header" not in wanted:
        return key, value, no_headers(count)
    bounds, names, contents = _locate_headers(rows.plain, headers_at, rows.ends)
    return key, value, closed(bounds, _gather(rows.plain, names), _gather(rows.plain, contents))


def _gather(plain: Bytes, places: Int64s) -> pa.Array:
    return column_of(pa.binary(), *_copy_out(plain, places))


# A "place" is a row of (offset, length) in the plain bytes. A length of -1 is a null.


@kernel
def _locate_fields(plain: Bytes, starts: Int64s, ends: Int64s) -> tuple[Int64s, Int64s, Int64s]:
    keys, values = np.empty((len(starts), 2), np.int64), np.empty((len(starts), 2), np.int64)
    headers_at = np.empty(len(starts), np.int64)
    for row in range(len(starts)):
        size, at = read_varint(plain, starts[row])
        keys[row, 0], keys[row, 1] = at, size
        size, at = read_varint(plain, at + max(size, 0))
        values[row, 0], values[row, 1] = at, size
        headers_at[row] = at + max(size, 0)
        if not starts[row] < headers_at[row] < ends[row]:
            raise ValueError("a field runs past its record")
    return keys, values, headers_at


@kernel
def _locate_headers(plain: Bytes, starts: Int64s, ends: Int64s) -> tuple[Int32s, Int64s, Int64s]:
    bounds = np.zeros(len(starts) + 1, np.int32)
    for row in range(len(starts)):
        count, at = read_varint(plain, starts[row])
        if not 0 <= count <= ends[row] - at:
            raise ValueError("a record counts more headers than it holds")
        bounds[row + 1] = bounds[row] + count
        if bounds[row + 1] > MAX_HEADERS:
            raise ValueError("it holds over four million headers")
    names, contents = np.empty((bounds[-1], 2), np.int64), np.empty((bounds[-1], 2), np.int64)
    for row in range(len(starts)):
        _, at = read_varint(plain, starts[row])
        for header in range(bounds[row], bounds[row + 1]):
            size, at = read_varint(plain, at)
            names[header, 0], names[header, 1] = at, size
            size, at = read_varint(plain, at + max(size, 0))
            contents[header, 0], contents[header, 1] = at, size
            at += max(size, 0)
        if at != ends[row]:
            raise ValueError("headers do not fill their record")
    return bounds, names, contents


@kernel
def _copy_out(plain: Bytes, places: Int64s) -> tuple[Bytes, Int32s, Flags]:
    bounds, valid = np.zeros(len(places) + 1, np.int32), np.empty(len(places), np.bool_)
    for row in range(len(places)):
        valid[row] = places[row, 1] >= 0
        bounds[row + 1] = bounds[row] + max(places[row, 1], 0)
    data = np.empty(bounds[-1], np.uint8)
    for row in range(len(places)):
        copy_bytes(data, bounds[row], plain, places[row, 0], bounds[row + 1] - bounds[row])
    return data, bounds, valid

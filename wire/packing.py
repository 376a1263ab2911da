"""Arrow columns as batches to produce."""

import time
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tailrace.core.headers import no_headers, opened
from tailrace.core.kernels import Bytes, Flags, Int32s, Int64s, copy_bytes, inlined, kernel, spans
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.wire.codecs import Codec
from tailrace.wire.outgoing import Outgoing, repack
from tailrace.wire.rows import Rows
from tailrace.wire.varints import write_varint

_Column = tuple[Bytes, Int32s, Flags]
_LONGEST_LENGTH = 5


def pack(records: Records, codec: int, size_limit: int) -> Iterator[Outgoing]:
    """Records of bytes, in order. Only a batch of one record can be larger than `size_limit`."""
    if not len(records):
        return
    bounds, names, contents = opened(records.headers)
    columns = [spans(column) for column in (records.key, records.value, names, contents)]
    room = sum(int(at[-1] - at[0]) + _LONGEST_LENGTH * len(at) for _, at, _ in columns)
    plain = np.empty(room + _LONGEST_LENGTH * len(records), np.uint8)
    edges = _write(plain, bounds, *columns)
    rows = Rows(
        codec, records.end, plain, records.offsets, records.timestamps, edges[:-1], edges[1:]
    )
    yield from repack(rows, size_limit)


def pack_pairs(pairs: Sequence[tuple[bytes, bytes]], size_limit: int) -> list[Outgoing]:
    """Tailrace's own small (key, value) records, stamped with the time."""
    count = len(pairs)
    keys, values = (pa.array([pair[side] for pair in pairs], pa.binary()) for side in (0, 1))
    times = np.full(count, int(time.time() * 1000))
    nowhere = TopicPartition("", 0)
    records = Records(nowhere, 0, count, np.arange(count), times, keys, values, no_headers(count))
    return list(pack(records, Codec.NONE, size_limit))


@inlined
def _write_field(out: Bytes, at: int, column: _Column, row: int) -> int:
    data, bounds, valid = column
    if not valid[row]:
        return write_varint(out, at, -1)
    size = bounds[row + 1] - bounds[row]
    return copy_bytes(out, write_varint(out, at, size), data, bounds[row], size)


@kernel
def _write(
    out: Bytes, bounds: Int32s, keys: _Column, values: _Column, names: _Column, contents: _Column
) -> Int64s:
    """Returns where each record starts, and where the last one ends."""
    edges, at = np.zeros(len(bounds), np.int64), 0
    for row in range(len(bounds) - 1):
        at = _write_field(out, _write_field(out, at, keys, row), values, row)
        at = write_varint(out, at, bounds[row + 1] - bounds[row])
        for header in range(bounds[row], bounds[row + 1]):
            at = _write_field(out, _write_field(out, at, names, header), contents, header)
        edges[row + 1] = at
    return edges

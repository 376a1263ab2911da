"""Batches to produce: fetched ones forwarded or repacked."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from tailrace.core.kernels import Bytes, Int64s, copy_bytes, kernel
from tailrace.wire.batches import (
    CODEC_MASK,
    DELETE_HORIZON,
    HEADER_SIZE,
    LOG_APPEND_TIME,
    TRANSACTIONAL,
    Headers,
    RawBatch,
)
from tailrace.wire.codecs import Codec, compress
from tailrace.wire.rows import Rows, open_rows
from tailrace.wire.varints import varint_size, write_varint

#: A request takes one batch for each partition, so batches below these sizes are merged.
#: Merging plain batches is a mere copy, which makes it worth while for larger ones.
SMALL_COMPRESSED, SMALL_PLAIN = 8 << 10, 256 << 10
#: The most plain bytes in a repacked batch.
PACKED_SIZE = 1 << 20
# The length, attributes, timestamp delta and offset delta of a record, at their longest.
_RECORD_PREFIX = 5 + 1 + 10 + 5
_UNCHECKED, _CHECKED = struct.Struct(">qiibI"), struct.Struct(">hiqqqhii")


@dataclass(frozen=True, slots=True)
class Outgoing:
    """A batch's records, with what its header must say about them."""

    body: Bytes
    codec: int
    base_time: int
    max_time: int
    #: The source offset of each record.
    offsets: range | Int64s

    @property
    def size(self) -> int:
        return HEADER_SIZE + len(self.body)

    def sealed(self, producer: int = -1, epoch: int = -1, sequence: int = -1) -> list[Any]:
        """The whole batch as buffers: in a transaction if it has a producer id."""
        count = len(self.offsets)
        attributes = self.codec | (TRANSACTIONAL if producer >= 0 else 0)
        checked = _CHECKED.pack(
            attributes, count - 1, self.base_time, self.max_time, producer, epoch, sequence, count
        )
        crc = crc32c(self.body.data, crc32c(checked), gil_release_mode=0)
        return [_UNCHECKED.pack(0, self.size - 12, -1, 2, crc) + checked, self.body.data]


def copies(raw: RawBatch, size_limit: int) -> Iterator[tuple[list[Outgoing], bool]]:
    """The fetched records as batches that a broker accepts, a bounded amount at a time.

    Each list comes with whether more follow. Only a batch of one record can be larger than
    `size_limit`.
    """
    headers = raw.headers
    whole = _forwardable(raw, size_limit)
    changes = np.flatnonzero(np.diff(whole.view(np.int8), prepend=-1, append=-1))
    ready: list[Outgoing] = []
    for first, after in pairwise(changes.tolist()):
        if whole[first]:
            ready += _forward(raw.data, headers[first:after])
            continue
        for rows in open_rows(raw, headers[first:after]):
            ready += repack(rows, size_limit)
            if sum(batch.size for batch in ready) > PACKED_SIZE:
                yield ready, True
                ready = []
    yield ready, False


def lone_copy(raw: RawBatch, size_limit: int) -> list[Outgoing] | None:
    """The same at no cost, if the fetch has brought one batch and that needs only a header."""
    if len(raw.headers) == 1 and _intact(raw, size_limit)[0]:
        return _forward(raw.data, raw.headers)
    return None


def _intact(raw: RawBatch, size_limit: int) -> NDArray[np.bool_]:
    """Which batches can travel with only a new header."""
    headers = raw.headers
    return (
        (headers["last"] - headers["base"] + 1 == headers["records"])
        & (headers["base"] >= raw.start)
        & (headers["last"] < raw.end)
        & (headers["attributes"] & (LOG_APPEND_TIME | DELETE_HORIZON) == 0)
        & (headers["size"] <= size_limit)
    )


def _forwardable(raw: RawBatch, size_limit: int) -> NDArray[np.bool_]:
    """Which batches are intact, and worth a request of their own."""
    attributes, size = raw.headers["attributes"], raw.headers["size"]
    intact = _intact(raw, size_limit)
    large = size >= np.where(attributes & CODEC_MASK, SMALL_COMPRESSED, SMALL_PLAIN)
    padded = np.concatenate(([True], intact & large, [True]))
    nothing_to_merge_with = padded[:-2] & padded[2:]
    return intact & (large | nothing_to_merge_with)


def _forward(data: Bytes, headers: Headers) -> list[Outgoing]:
    names = ("at", "size", "attributes", "base_time", "max_time", "base", "last")
    return [
        Outgoing(
            data[at + HEADER_SIZE : at + size],
            attributes & CODEC_MASK,
            base_time,
            max_time,
            range(base, last + 1),
        )
        for at, size, attributes, base_time, max_time, base, last in zip(
            *(headers[name].tolist() for name in names), strict=True
        )
    ]


def repack(rows: Rows, size_limit: int) -> Iterator[Outgoing]:
    # Data that does not compress grows a little: snappy, the worst, by a sixth.
    room = min(PACKED_SIZE, size_limit - HEADER_SIZE)
    room = room if rows.codec == Codec.NONE else room * 5 // 6 - 64
    filled = np.cumsum(rows.ends - rows.starts + _RECORD_PREFIX)
    first = before = 0
    while first < len(filled):
        after = max(first + 1, int(np.searchsorted(filled, before + room, side="right")))
        part, size = slice(first, after), int(filled[after - 1]) - before
        times = rows.timestamps[part]
        plain = _pack(rows.plain, rows.starts[part], rows.ends[part], times, size)
        body = compress(rows.codec, plain)
        yield Outgoing(body, rows.codec, int(times[0]), int(times.max()), rows.offsets[part])
        first, before = after, before + size


@kernel
def _pack(plain: Bytes, starts: Int64s, ends: Int64s, timestamps: Int64s, room: int) -> Bytes:
    """Renumber records from 0. Patching only the header would leave gaps that corrupt a log."""
    out, at = np.empty(room, np.uint8), 0
    for row in range(len(starts)):
        time_delta = timestamps[row] - timestamps[0]
        rest = ends[row] - starts[row]
        size = 1 + varint_size(time_delta) + varint_size(row) + rest
        at = write_varint(out, at, size)
        out[at] = 0
        at = write_varint(out, write_varint(out, at + 1, time_delta), row)
        at = copy_bytes(out, at, plain, starts[row], rest)
    return out[:at]

"""Opening batches: inflating them, and finding each record in the plain bytes."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tailrace.core.errors import Fatal
from tailrace.core.kernels import Bytes, Int64s, copy_bytes, kernel, readonly
from tailrace.wire.batches import CODEC_MASK, HEADER_SIZE, LOG_APPEND_TIME, Headers, RawBatch
from tailrace.wire.codecs import Codec, inflate
from tailrace.wire.varints import read_varint

#: Batches are opened about this much at a time, going by how well they usually compress.
STEP, USUAL_RATIO = 2 << 20, 4
#: Those that compress better are opened no more than this much at a time.
INFLATE_STEP = 8 << 20
#: The most that one batch may inflate to.
MAX_INFLATED = 128 << 20
_SMALLEST_RECORD = 7


@dataclass(frozen=True, slots=True)
class Rows:
    """Records in plain bytes. Each lies from its key's length up to the end of its headers."""

    codec: int
    #: The offset after the last batch that was opened.
    end: int
    plain: Bytes
    offsets: Int64s
    timestamps: Int64s
    starts: Int64s
    ends: Int64s


class Unreadable(Fatal):
    """A batch that matches its checksum, and yet cannot be opened."""

    def __init__(self, raw: RawBatch, header: Headers, fault: str) -> None:
        super().__init__(f"the batch at {raw.origin} offset {header['base']} {fault}")
        self.fault = fault
        self.first, self.last = int(header["base"]), int(header["last"])
        self.timestamp = int(header["max_time"])
        self.data = raw.data[header["at"] : header["at"] + header["size"]]


def open_rows(raw: RawBatch, headers: Headers, step: int = STEP) -> Iterator[Rows]:
    """The records that some of `raw`'s batches hold within its offset range, in order."""
    codecs = headers["attributes"] & CODEC_MASK
    steps = np.cumsum(headers["size"] * np.where(codecs, USUAL_RATIO, 1)) // step
    changes = np.flatnonzero(np.diff(steps * (CODEC_MASK + 1) + codecs, prepend=-1, append=-1))
    for first, after in pairwise(changes.tolist()):
        yield from _open(raw, headers[first:after], int(codecs[first]))


def _open(raw: RawBatch, headers: Headers, codec: int) -> Iterator[Rows]:
    found, fault = None, f"inflates past the limit of {MAX_INFLATED >> 20} MiB"
    try:
        plain = raw.data if codec == Codec.NONE else _inflate(raw.data, headers, codec)
        found = None if plain is None else _find(plain, headers, codec != 0, raw.start, raw.end)
    except MemoryError:
        raise
    except Exception as error:  # Each codec's library has its own exception.
        plain, fault = None, f"is malformed: {error}"
    if plain is not None and found is not None:
        yield Rows(codec, min(raw.end, int(headers[-1]["last"]) + 1), plain, *found)
    elif len(headers) == 1:
        raise Unreadable(raw, headers[0], fault)
    else:
        yield from _open(raw, headers[: len(headers) // 2], codec)
        yield from _open(raw, headers[len(headers) // 2 :], codec)


def _inflate(data: Bytes, headers: Headers, codec: int) -> Bytes | None:
    ends = np.cumsum(headers["size"] - HEADER_SIZE)
    frames = readonly(_join_bodies(data, headers, int(ends[-1])))
    return inflate(codec, frames, ends, MAX_INFLATED if len(headers) == 1 else INFLATE_STEP)


@kernel
def _join_bodies(data: Bytes, headers: Headers, size: int) -> Bytes:
    joined, at = np.empty(size, np.uint8), 0
    for header in headers:
        at = copy_bytes(joined, at, data, header["at"] + HEADER_SIZE, header["size"] - HEADER_SIZE)
    return joined


@kernel
def _find(
    plain: Bytes, headers: Headers, joined: bool, start: int, end: int
) -> tuple[Int64s, Int64s, Int64s, Int64s]:
    total = 0
    for header in headers:
        total += header["records"]
    if total * _SMALLEST_RECORD > len(plain):
        raise ValueError("it counts more records than it holds")
    offsets, timestamps = np.empty(total, np.int64), np.empty(total, np.int64)
    starts, ends = np.empty(total, np.int64), np.empty(total, np.int64)
    at = row = 0
    for header in headers:
        if not joined:
            at = header["at"] + HEADER_SIZE
        for _ in range(header["records"]):
            size, at = read_varint(plain, at)
            after = at + size
            time_delta, at = read_varint(plain, at + 1)
            offset_delta, at = read_varint(plain, at)
            if not at < after <= len(plain):
                raise ValueError("a record runs past its end")
            offsets[row] = header["base"] + offset_delta
            if header["attributes"] & LOG_APPEND_TIME:
                timestamps[row] = header["max_time"]
            else:
                timestamps[row] = header["base_time"] + time_delta
            starts[row], ends[row] = at, after
            row += start <= offsets[row] < end
            at = after
        if not joined and at != header["at"] + header["size"]:
            raise ValueError("its records do not fill it")
    if joined and at != len(plain):
        raise ValueError("its records do not fill it")
    return offsets[:row], timestamps[:row], starts[:row], ends[:row]

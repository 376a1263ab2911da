"""A hash table of a commit's keys. A hash only narrows the search: keys compare byte for byte."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.kernels import Bytes, Flags, Int32s, Int64s, inlined, kernel, readonly
from tailrace.formats.json.scan import same_bytes, word_at

#: A slot holds the upper half of a key's hash, and in the lower half its entry's number plus one.
_ENTRY = (1 << 32) - 1
_MULTIPLIER = 0x2545F4914F6CDD1D


def encode(columns: Sequence[pa.Array]) -> pa.Array:
    """Each row's columns as bytes that only equal rows share, or null if one of them is null."""
    if len(columns) == 1:
        return _as_bytes(columns[0])
    pieces = []
    for column in columns:
        if column.type in (pa.large_string(), pa.large_binary()):
            pieces.append(_as_bytes(pc.binary_length(column).cast(pa.int32())))
        pieces.append(_as_bytes(column))
    return pc.binary_join_element_wise(*pieces, pa.scalar(b"", pa.large_binary()))


def _as_bytes(column: pa.Array) -> pa.Array:
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if column.type == pa.bool_():
        column = column.cast(pa.int8())
    if column.type not in (pa.large_string(), pa.large_binary()):
        column = column.view(pa.binary(column.type.byte_width))
    return column.cast(pa.large_binary())


def _spans(keys: pa.Array) -> tuple[Bytes, Int64s]:
    _, offsets, data = keys.buffers()
    bounds = readonly(offsets, np.int64)[keys.offset : keys.offset + len(keys) + 1]
    return readonly(data or b""), bounds


def hashes(keys: pa.Array) -> Int64s:
    """Of keys from `encode`."""
    out = np.empty(len(keys), np.int64)
    _hash(*_spans(keys), out)
    return out


class KeyIndex:
    """Finds the last of the entries that have a key. Many threads may search it at once."""

    def __init__(self, keys: pa.Array) -> None:
        """`keys` come from `encode`, and none is null."""
        self._spans = _spans(keys)
        self._slots = np.zeros(1 << (len(keys) * 3 // 2 + 1).bit_length(), np.int64)
        #: A Bloom filter, small enough for the processor's cache. Most rows get no further.
        self._marks = np.zeros(len(self._slots), np.uint8)
        #: Whether no later entry has an entry's key.
        self.is_last = np.ones(len(keys), np.bool_)
        _insert(self._slots, self._marks, *self._spans, hashes(keys), self.is_last)

    def find(self, keys: pa.Array) -> Int32s:
        """The entry of each key, or -1."""
        entries, hashed = np.full(len(keys), -1, np.int32), hashes(keys)
        rows = _marked_rows(self._marks, hashed)
        _find(self._slots, *self._spans, *_spans(keys), hashed, rows, entries)
        if keys.null_count:
            entries[keys.is_null().to_numpy(zero_copy_only=False)] = -1
        return entries


@kernel
def _hash(data: Bytes, offsets: Int64s, out: Int64s) -> None:
    for row in range(len(out)):
        start, end = offsets[row], offsets[row + 1]
        value = (end - start) * _MULTIPLIER
        for at in range(start, end, 8):
            value = (value ^ word_at(data, at, end)) * _MULTIPLIER
            value ^= (value >> 32) & _ENTRY
        value *= _MULTIPLIER
        out[row] = value ^ (value >> 32) & _ENTRY


@inlined
def _slot(
    slots: Int64s, data: Bytes, offsets: Int64s, probe: Bytes, start: int, end: int, hashed: int
) -> int:
    """Where the key `probe[start:end]` is, or else the free slot for it."""
    at = hashed & (len(slots) - 1)
    while slots[at]:
        if (slots[at] ^ hashed) >> 32 == 0:
            entry = (slots[at] & _ENTRY) - 1
            own, size = offsets[entry], end - start
            if offsets[entry + 1] - own == size and same_bytes(data, own, probe, start, size):
                break
        at = (at + 1) & (len(slots) - 1)
    return at


@inlined
def _mark(hashed: int) -> int:
    return 1 << (hashed >> 32 & 7) | 1 << (hashed >> 35 & 7)


@kernel
def _marked_rows(marks: Bytes, hashed: Int64s) -> Int32s:
    rows, count = np.empty(len(hashed), np.int32), 0
    for row in range(len(hashed)):
        rows[count], mark = row, _mark(hashed[row])
        count += marks[hashed[row] & (len(marks) - 1)] & mark == mark
    return rows[:count]


@kernel
def _insert(
    slots: Int64s, marks: Bytes, data: Bytes, offsets: Int64s, hashed: Int64s, is_last: Flags
) -> None:
    for row in range(len(hashed)):
        at = _slot(slots, data, offsets, data, offsets[row], offsets[row + 1], hashed[row])
        if slots[at]:
            is_last[(slots[at] & _ENTRY) - 1] = False
        slots[at] = hashed[row] & ~_ENTRY | (row + 1)
        marks[hashed[row] & (len(marks) - 1)] |= _mark(hashed[row])


@kernel
def _find(
    slots: Int64s,
    data: Bytes,
    offsets: Int64s,
    probe: Bytes,
    bounds: Int64s,
    hashed: Int64s,
    rows: Int32s,
    entries: Int32s,
) -> None:
    for row in rows:
        at = _slot(slots, data, offsets, probe, bounds[row], bounds[row + 1], hashed[row])
        entries[row] = (slots[at] & _ENTRY) - 1

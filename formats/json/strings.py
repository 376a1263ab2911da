"""Between text and JSON's string literals."""

import numpy as np
import pyarrow as pa

from tailrace.core.errors import Rejected
from tailrace.core.kernels import Bytes, Flags, Int32s, Int64s, column_of, copy_bytes, kernel, spans
from tailrace.core.schemas import JSON
from tailrace.formats.json.scan import (
    BACKSLASH,
    LETTER_U,
    NINE,
    QUOTE,
    SPACE,
    ZERO,
    byte_at,
    find_quote_or_escape,
    find_special,
    prefetch,
    wide,
    word_at,
)

_FOUR_BYTE_LEAD = 0xF0
_HIGH_BITS = int.from_bytes(b"\x80" * 8, signed=True)
# The least code point that needs each number of continuation bytes.
_LEAST_POINT = (0, 0x80, 0x800, 0x10000)
_HEX_DIGITS = np.frombuffer(b"0123456789ABCDEF", np.uint8)
_LETTER_FOR = np.full(256, LETTER_U, np.uint8)
_LETTER_FOR[list(b'"\\\b\f\n\r\t')] = list(b'"\\bfnrt')
_BYTE_FOR = np.frombuffer(bytes.maketrans(b"bfnrt", b"\b\f\n\r\t"), np.uint8)


def utf8(column: pa.Array, reason: str = "not valid UTF-8 at byte {byte}") -> pa.Array:
    """A binary column as strings, with no copy. Raises `Rejected`."""
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid:
        places = bad_utf8(column)
        bad = np.flatnonzero(places >= 0)
        reasons = [reason.replace("{byte}", str(place)) for place in places[bad].tolist()]
        raise Rejected(bad.tolist(), reasons) from None


def bad_utf8(column: pa.Array) -> Int32s:
    """Where in each row the first byte is that is not valid UTF-8, or -1."""
    places = np.full(len(column), -1, np.int32)
    _find_bad_utf8(*spans(column), places)
    return places


@kernel
def _find_bad_utf8(data: Bytes, offsets: Int32s, valid: Flags, places: Int32s) -> None:
    for row in range(len(valid)):
        at, end = wide(offsets[row]), wide(offsets[row + 1])
        while valid[row] and at < end:
            if not word_at(data, at, end) & _HIGH_BITS:
                at += 8
                continue
            lead = byte_at(data, at, end)
            more = (lead >= 0xC0) + (lead >= 0xE0) + (lead >= _FOUR_BYTE_LEAD)
            sound, point = lead < 0x80 or 0xC0 <= lead < 0xF8, lead & 0x3F >> more
            for step in range(1, more + 1):
                byte = byte_at(data, at + step, end)
                sound &= byte >> 6 == 2
                point = point << 6 | byte & 0x3F
            if not sound or not _LEAST_POINT[more] <= point <= 0x10FFFF or point >> 11 == 0x1B:
                places[row] = at - offsets[row]
                break
            at += more + 1


def offsets_of(sizes: Int64s) -> Int32s:
    """Where rows of these sizes start and end in a column. Raises `Rejected`."""
    _require_room(sizes.sum())
    offsets = np.zeros(len(sizes) + 1, np.int32)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def _require_room(size: int) -> None:
    if size > np.iinfo(np.int32).max:
        raise Rejected([], "as text it would exceed 2 GiB")


def quote(strings: pa.Array) -> pa.Array:
    """Strings as `JSON`, escaping what Jackson does: quotes, backslashes, controls and emoji."""
    data, offsets, valid = spans(strings)
    text = data[offsets[0] : offsets[-1]]
    escapes = np.count_nonzero(text == QUOTE) + np.count_nonzero(text == BACKSLASH)
    room = len(text) + 2 * len(valid) + escapes + 5 * np.count_nonzero(text < SPACE)
    astral = np.count_nonzero(text >= _FOUR_BYTE_LEAD)
    _require_room(int(room + 8 * astral))
    out, bounds = np.empty(room, np.uint8), np.zeros(len(offsets), np.int32)
    _quote(data, offsets, valid, out, bounds)
    if astral:
        out = _as_surrogate_pairs(out, bounds, int(room + 8 * astral))
    return column_of(JSON, out, bounds, valid)


@kernel
def _as_surrogate_pairs(data: Bytes, bounds: Int32s, room: int) -> Bytes:
    """Escape each character beyond 16 bits, and move `bounds` to match."""
    out, at, written = np.empty(room, np.uint8), 0, 0
    for row in range(1, len(bounds)):
        while at < bounds[row]:
            if data[at] < _FOUR_BYTE_LEAD:
                out[written] = data[at]
                at, written = at + 1, written + 1
                continue
            point = np.int64(data[at] & 7)
            for step in range(1, 4):
                point = point << 6 | data[at + step] & 63
            at += 4
            for half in (0xD800 + (point - 0x10000 >> 10), 0xDC00 + (point & 0x3FF)):
                out[written], out[written + 1] = BACKSLASH, LETTER_U
                for digit in range(4):
                    out[written + 2 + digit] = _HEX_DIGITS[half >> 12 - 4 * digit & 15]
                written += 6
        bounds[row] = written
    return out


@kernel
def _quote(data: Bytes, offsets: Int32s, valid: Flags, out: Bytes, bounds: Int32s) -> None:
    written = 0
    for row in range(len(valid)):
        if valid[row]:
            at, end = wide(offsets[row]), wide(offsets[row + 1])
            out[written] = QUOTE
            written += 1
            while True:
                stop = find_special(data, at, end)
                written = copy_bytes(out, written, data, at, stop - at)
                if stop == end:
                    break
                byte = data[stop]
                out[written] = BACKSLASH
                out[written + 1] = _LETTER_FOR[byte]
                written += 2
                if _LETTER_FOR[byte] == LETTER_U:
                    out[written] = out[written + 1] = ZERO
                    out[written + 2] = _HEX_DIGITS[byte >> 4]
                    out[written + 3] = _HEX_DIGITS[byte & 15]
                    written += 4
                at = stop + 1
            out[written] = QUOTE
            written += 1
        bounds[row + 1] = written


def gather(data: Bytes, starts: Int32s, ends: Int32s, kinds: Bytes) -> tuple[Bytes, Int32s, bool]:
    """Join spans of `data`, unquoting those whose kind is `QUOTE` and leaving out those of 0.

    Returns the bytes, their offsets, and whether any string held half a surrogate pair, which
    comes out as three bytes that are not valid UTF-8.
    """
    out = np.empty((ends - starts).sum(), np.uint8)
    bounds = np.zeros(len(kinds) + 1, np.int32)
    halves = gather_into(data, starts, ends, kinds, out, bounds)
    return out, bounds, halves > 0


@kernel
def gather_into(
    data: Bytes, starts: Int32s, ends: Int32s, kinds: Bytes, out: Bytes, bounds: Int32s
) -> int:
    written = halves = 0
    for row in range(len(kinds)):
        prefetch(data, starts, row)
        quoted = kinds[row] == QUOTE
        at, end = wide(starts[row]) + quoted, wide(ends[row]) - quoted
        high, after_high = 0, -1
        while kinds[row] and at < end:
            stop = find_quote_or_escape(data, at, end) if quoted else end
            written = copy_bytes(out, written, data, at, stop - at)
            if stop == end:
                break
            at = stop + 2
            if data[stop + 1] != LETTER_U:
                out[written] = _BYTE_FOR[data[stop + 1]]
                written += 1
                continue
            code = 0
            for _ in range(4):
                digit = byte_at(data, at, end)
                code = code * 16 + (digit & 15) + 9 * (digit > NINE)
                at += 1
            if 0xDC00 <= code <= 0xDFFF and stop == after_high:
                code = 0x10000 + ((high & 0x3FF) << 10) + (code & 0x3FF)
                written -= 3
                halves -= 1
            elif 0xD800 <= code <= 0xDFFF:
                halves += 1
                if code < 0xDC00:
                    high, after_high = code, at
            more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
            out[written] = (0xFF80 >> more & 0xFF if more else 0) | code >> 6 * more
            for index in range(1, more + 1):
                out[written + index] = 0x80 | code >> 6 * (more - index) & 0x3F
            written += more + 1
        bounds[row + 1] = written
    return halves

"""Checking that each row is one JSON value, and making it compact."""

import numpy as np
import pyarrow as pa

from tailrace.core.errors import Rejected
from tailrace.core.kernels import Bytes, Flags, Int32s, column_of, copy_bytes, kernel, spans
from tailrace.core.schemas import JSON
from tailrace.formats.json.scan import (
    BACKSLASH,
    CLOSE_ARRAY,
    CLOSE_OBJECT,
    COLON,
    COMMA,
    LETTER_E,
    LETTER_U,
    LOWER,
    MINUS,
    NINE,
    OPEN_ARRAY,
    OPEN_OBJECT,
    PLUS,
    POINT,
    QUOTE,
    SPACE,
    ZERO,
    byte_at,
    find_special,
    wide,
    word_at,
)

MAX_DEPTH = 500

# The verdicts on a row.
SOUND, ZEROS_STRIPPED, UNEXPECTED, CUT_SHORT, TRAILING, BAD_ESCAPE, CONTROL, TOO_DEEP = range(8)
FAULTS = {
    UNEXPECTED: "unexpected character",
    CUT_SHORT: "the text ends inside a value",
    TRAILING: "more text follows the first value",
    BAD_ESCAPE: "bad escape in a string",
    CONTROL: "unescaped control character in a string",
    TOO_DEEP: f"nested more than {MAX_DEPTH} levels deep",
}

# What may come next. The first item of an object or array may also be its end.
_VALUE, _FIRST_VALUE, _NAME, _FIRST_NAME, _COLON, _SEPARATOR = range(6)
_BOM, _TRUE, _FALSE, _NULL = (
    int.from_bytes(word, "little") for word in (b"\xef\xbb\xbf", b"true", b"false", b"null")
)
_BLANK, _ESCAPE, _HEX = (
    np.isin(np.arange(256), list(members))
    for members in (b" \t\r\n", b'"\\/bfnrt', b"0123456789abcdefABCDEF")
)


def checked(strings: pa.Array) -> pa.Array:
    """Strings as a `JSON` column, with null for blank rows. Raises `Rejected`."""
    values, verdicts, stops = compact(strings)
    bad = np.flatnonzero(verdicts > ZEROS_STRIPPED)
    if len(bad):
        faults = zip(stops[bad].tolist(), verdicts[bad].tolist(), strict=True)
        reasons = [f"not valid JSON at byte {stop}: {FAULTS[fault]}" for stop, fault in faults]
        raise Rejected(bad.tolist(), reasons)
    return values


def compact(strings: pa.Array) -> tuple[pa.Array, Bytes, Int32s]:
    """The compact rows, a verdict on each, and where its check stopped. Faulty rows are null."""
    data, offsets, valid = spans(strings)
    out = np.empty(offsets[-1] - offsets[0], np.uint8)
    bounds = np.zeros(len(offsets), np.int32)
    verdicts = np.zeros(len(valid), np.uint8)
    stops = np.empty(len(valid), np.int32)
    closers = np.empty(MAX_DEPTH + 1, np.uint8)
    if _compact(data, offsets, valid, out, bounds, verdicts, stops, closers):
        data, offsets = out, bounds
    return column_of(JSON, data, offsets, valid), verdicts, stops


@kernel
def _compact(
    data: Bytes,
    offsets: Int32s,
    valid: Flags,
    out: Bytes,
    bounds: Int32s,
    verdicts: Bytes,
    stops: Int32s,
    closers: Bytes,
) -> bool:
    """Returns whether any byte was dropped. Until one is, nothing is written to `out`."""
    uncopied = wide(offsets[0])
    written = 0
    for row in range(len(valid)):
        start, end = wide(offsets[row]), wide(offsets[row + 1])
        at = start if valid[row] else end
        if word_at(data, at, min(at + 3, end)) == _BOM:
            written = copy_bytes(out, written, data, uncopied, at - uncopied)
            uncopied = at = at + 3
        expected, verdict = _VALUE, SOUND
        depth = closer = 0
        while at < end:
            byte = byte_at(data, at, end)
            if byte == QUOTE and expected <= _FIRST_NAME:
                at = find_special(data, at + 1, end)
                while byte_at(data, at, end) == BACKSLASH:
                    escape = byte_at(data, at + 1, end)
                    known, size = _ESCAPE[escape], 2
                    if escape == LETTER_U:
                        while size < 6 and _HEX[byte_at(data, at + size, end)]:
                            size += 1
                        known = size == 6
                    if not known:
                        break
                    at = find_special(data, at + size, end)
                byte = byte_at(data, at, end)
                if byte != QUOTE:
                    verdict = BAD_ESCAPE if byte == BACKSLASH else CONTROL
                    break
                at += 1
                if expected >= _NAME:
                    expected = _COLON
                    if byte_at(data, at, end) == COLON:
                        at += 1
                        expected = _VALUE
                    continue
            elif byte <= SPACE and _BLANK[byte]:
                written = copy_bytes(out, written, data, uncopied, at - uncopied)
                at += 1
                while _BLANK[byte_at(data, at, end)]:
                    at += 1
                uncopied = at
                continue
            elif expected <= _FIRST_VALUE and (ZERO <= byte <= NINE or byte == MINUS):
                at += byte == MINUS
                first = at
                while byte_at(data, at, end) == ZERO and ZERO <= byte_at(data, at + 1, end) <= NINE:
                    at += 1
                if at > first:
                    written = copy_bytes(out, written, data, uncopied, first - uncopied)
                    uncopied = at
                    verdict = ZEROS_STRIPPED
                while ZERO <= byte_at(data, at, end) <= NINE:
                    at += 1
                if at > first and byte_at(data, at, end) == POINT:
                    first = at = at + 1
                    while ZERO <= byte_at(data, at, end) <= NINE:
                        at += 1
                if at > first and byte_at(data, at, end) | LOWER == LETTER_E:
                    sign = byte_at(data, at + 1, end)
                    first = at = at + 1 + ((sign == PLUS) | (sign == MINUS))
                    while ZERO <= byte_at(data, at, end) <= NINE:
                        at += 1
                if at == first:
                    verdict = UNEXPECTED
                    break
            elif expected <= _FIRST_VALUE and (byte == OPEN_OBJECT) | (byte == OPEN_ARRAY):
                if depth == MAX_DEPTH:
                    verdict = TOO_DEEP
                    break
                closers[depth] = closer
                depth += 1
                at += 1
                closer = CLOSE_OBJECT if byte == OPEN_OBJECT else CLOSE_ARRAY
                expected = _FIRST_NAME if byte == OPEN_OBJECT else _FIRST_VALUE
                continue
            elif depth and byte == closer and expected in (_SEPARATOR, _FIRST_NAME, _FIRST_VALUE):
                depth -= 1
                closer = closers[depth]
                at += 1
            elif byte == COLON and expected == _COLON:
                at += 1
                expected = _VALUE
                continue
            elif expected <= _FIRST_VALUE and word_at(data, at, min(at + 4, end)) in (_TRUE, _NULL):
                at += 4
            elif expected <= _FIRST_VALUE and word_at(data, at, min(at + 5, end)) == _FALSE:
                at += 5
            elif not (depth and byte == COMMA and expected == _SEPARATOR):
                verdict = TRAILING if expected == _SEPARATOR and not depth else UNEXPECTED
                break
            expected = _SEPARATOR
            if depth and byte_at(data, at, end) == COMMA:
                at += 1
                expected = _NAME if closer == CLOSE_OBJECT else _VALUE
        if at >= end and (depth or verdict > ZEROS_STRIPPED):
            verdict = CUT_SHORT
        valid[row] = expected == _SEPARATOR and verdict <= ZEROS_STRIPPED
        verdicts[row] = verdict
        stops[row] = at - start
        bounds[row + 1] = written + end - uncopied
    if uncopied == offsets[0]:
        return False
    copy_bytes(out, written, data, uncopied, offsets[-1] - uncopied)
    return True

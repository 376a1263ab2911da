"""Lines of tab-separated `name=value` pairs, rewritten as JSON objects of strings."""

import numpy as np
import pyarrow as pa

from tailrace.core.kernels import Bytes, Flags, Int32s, column_of, copy_bytes, kernel, spans
from tailrace.core.schemas import JSON
from tailrace.formats.json.scan import (
    BACKSLASH,
    CLOSE_OBJECT,
    COLON,
    COMMA,
    OPEN_OBJECT,
    QUOTE,
    SPACE,
    byte_at,
    find_special,
    wide,
)
from tailrace.formats.json.values import scratch
from tailrace.formats.parsers.reasons import Reasons
from tailrace.formats.parsers.splitting import TAB

_EQUALS = ord("=")
_ESCAPE_SIZE = len(r"\u0000")
#: The JSON escapes of the bytes up to the backslash, one after another.
_ESCAPES = np.frombuffer(b"".join(b"\\u%04x" % byte for byte in range(BACKSLASH + 1)), np.uint8)
#: What may follow a backslash in TSKV, and means the same in JSON.
_SHARED_ESCAPE = np.isin(np.arange(256), list(b"\\nrt"))


def tskv_objects(lines: pa.Array, reasons: Reasons, *, unescape: bool) -> pa.Array:
    """Strings as a `JSON` column. Bad rows turn null."""
    data, offsets, valid = spans(lines)
    out = scratch(_ESCAPE_SIZE * (int(offsets[-1] - offsets[0]) + len(valid)), np.uint8)
    bounds = np.zeros(len(offsets), np.int32)
    _rewrite(data, offsets, valid, unescape, _ESCAPES, out, bounds)
    has_pairs = np.diff(bounds) > 0
    reasons.note(~has_pairs, "the line holds no name=value pair")
    return column_of(JSON, out[: bounds[-1]], bounds, has_pairs)


@kernel
def _rewrite(
    data: Bytes,
    offsets: Int32s,
    valid: Flags,
    unescape: bool,
    escapes: Bytes,
    out: Bytes,
    bounds: Int32s,
) -> None:
    to = 0
    for row in range(len(valid)):
        at, end = wide(offsets[row]), wide(offsets[row + 1])
        while valid[row] and at < end:
            pair = to
            out[to], out[to + 1] = COMMA if to > bounds[row] else OPEN_OBJECT, QUOTE
            to += 2
            byte = byte_at(data, at, end)
            while at < end and byte != _EQUALS and byte != TAB:
                if byte < SPACE or byte in (QUOTE, BACKSLASH):
                    to = copy_bytes(out, to, escapes, byte * _ESCAPE_SIZE, _ESCAPE_SIZE)
                else:
                    out[np.uint64(to)] = byte
                    to += 1
                at += 1
                byte = byte_at(data, at, end)
            at += 1
            if byte != _EQUALS:
                to = pair
                continue
            out[to], out[to + 1], out[to + 2] = QUOTE, COLON, QUOTE
            to += 3
            value_at, value_to, decodes = at, to, unescape
            while True:
                stop = find_special(data, at, end)
                to = copy_bytes(out, to, data, at, stop - at)
                byte, at = byte_at(data, stop, end), stop + 1
                if stop == end or byte == TAB:
                    break
                if byte != BACKSLASH or not decodes:
                    if byte < SPACE:
                        to = copy_bytes(out, to, escapes, byte * _ESCAPE_SIZE, _ESCAPE_SIZE)
                    else:
                        out[to], out[to + 1] = BACKSLASH, byte
                        to += 2
                elif _SHARED_ESCAPE[byte_at(data, at, end)]:
                    to = copy_bytes(out, to, data, stop, 2)
                    at += 1
                elif byte_at(data, at, end) != _EQUALS:
                    # The value was not escaped after all, so it is taken again as it is.
                    at, to, decodes = value_at, value_to, False
            out[to] = QUOTE
            to += 1
        if to > bounds[row]:
            out[to] = CLOSE_OBJECT
            to += 1
        bounds[row + 1] = to

"""Fingerprints of JSON text that survive Java's reading and writing it.

Members count in any order, strings however they are escaped, and fractions as the nearest double.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numba import types

from tailrace.agents.verify.prints import Prints
from tailrace.core.kernels import Bytes, Int32s, copy_bytes, inlined, kernel, spans
from tailrace.formats.json.scan import (
    BACKSLASH,
    CLOSE_ARRAY,
    CLOSE_OBJECT,
    COLON,
    COMMA,
    LETTER_E,
    LOWER,
    MINUS,
    NINE,
    OPEN_ARRAY,
    OPEN_OBJECT,
    PLUS,
    POINT,
    QUOTE,
    ZERO,
    byte_at,
    find_quote_or_escape,
    wide,
    word_at,
)
from tailrace.formats.json.strings import gather_into
from tailrace.formats.json.syntax import MAX_DEPTH

#: One exact division turns a fraction of so few digits into the nearest double.
_SHORT = 15
_POWERS = np.array([10**power for power in range(_SHORT + 1)], np.float64)
_strtod: Any = types.ExternalFunction("strtod", types.float64(types.uintp, types.uintp))


def of_json(lines: pa.Array) -> Prints:
    """Any bytes are taken, as a damaged file may hold them."""
    data, bounds, _ = spans(lines)
    scratch = np.empty(int(np.diff(bounds).max(initial=0)) + 8, np.uint8)
    return _of_json(data, bounds, scratch)


@inlined
def _stir(state: Any, value: Any) -> Any:
    state = (state ^ np.uint64(value)) * np.uint64(0x9E3779B97F4A7C15)
    return state ^ state >> np.uint64(29)


@inlined
def _of_span(data: Bytes, start: int, end: int, kind: int) -> Any:
    state = _stir(np.uint64(kind), end - start << 8)
    for at in range(start, end, 8):
        state = _stir(state, word_at(data, at, end))
    return state


@inlined
def _number(data: Bytes, at: int, end: int, scratch: Bytes) -> tuple[Any, int]:
    """Its print, and where it ends."""
    start, digits, point, is_short = at, 0, -1, True
    at += byte_at(data, at, end) == MINUS
    first = at
    while True:
        byte = byte_at(data, at, end)
        if ZERO <= byte <= NINE:
            digits = (digits * 10 + byte - ZERO) & (1 << 56) - 1
        elif byte == POINT and point < 0:
            point = at
        elif (byte | LOWER == LETTER_E) | (byte == PLUS) | (byte == MINUS):
            is_short = False
        else:
            break
        at += 1
    if is_short and point < 0:
        return _of_span(data, start, at, ZERO), at
    if is_short and at - first <= _SHORT + 1:
        value = (-digits if first > start else digits) / _POWERS[at - point - 1]
    else:
        scratch[copy_bytes(scratch, 0, data, start, at - start)] = 0
        value = _strtod(scratch.ctypes.data, 0)
    return _stir(np.uint64(POINT), np.float64(value + 0.0).view(np.uint64)), at


@kernel
def _of_json(data: Bytes, bounds: Int32s, scratch: Bytes) -> Prints:
    """A row's print is the sum, over its tokens, of each one's print stirred with its path."""
    prints = np.empty(len(bounds) - 1, np.uint64)
    # Of each open container: its path, and its count of commas if it is an array, or else -1.
    paths, counts = np.empty(MAX_DEPTH + 8, np.uint64), np.empty(MAX_DEPTH + 8, np.int64)
    span, kinds, size = np.empty(2, np.int32), np.full(1, QUOTE, np.uint8), np.empty(2, np.int32)
    for row in range(len(prints)):
        at, end = wide(bounds[row]), wide(bounds[row + 1])
        total, path, outer, count, depth = np.uint64(0), np.uint64(1), np.uint64(1), 0, 0
        while at < end:
            byte = byte_at(data, at, end)
            if byte == QUOTE:
                stop = plain = find_quote_or_escape(data, at + 1, end)
                while byte_at(data, stop, end) == BACKSLASH:
                    stop = find_quote_or_escape(data, min(stop + 2, end), end)
                if stop in (plain, end):
                    token = _of_span(data, at + 1, stop, QUOTE)
                else:
                    span[0], span[1] = at, stop + 1
                    gather_into(data, span[:1], span[1:], kinds, scratch, size)
                    token = _of_span(scratch, 0, wide(size[1]), QUOTE)
                at = stop + 1
                if count < 0 and byte_at(data, at, end) == COLON:
                    path, at = _stir(outer, token), at + 1
                    continue
            elif byte == COMMA:
                at, count = at + 1, count + (count >= 0)
                path = _stir(outer, count)
                continue
            elif ZERO <= byte <= NINE or byte == MINUS:
                token, at = _number(data, at, end, scratch)
            elif (byte == OPEN_OBJECT) | (byte == OPEN_ARRAY) and depth < len(paths):
                paths[depth], counts[depth] = outer, count
                outer, count = _stir(path, byte), -1 if byte == OPEN_OBJECT else 0
                at, depth, path, token = at + 1, depth + 1, _stir(outer, count), np.uint64(byte)
            elif depth and byte == (CLOSE_OBJECT if count < 0 else CLOSE_ARRAY):
                at, depth, path, token = at + 1, depth - 1, outer, np.uint64(byte)
                outer, count = paths[depth], counts[depth]
            else:
                at, path, token = at + 1, _stir(path, byte), np.uint64(byte)
            total += _stir(_stir(path, token), 0)
        prints[row] = total
    return prints

"""Reading number text exactly, as integers of up to 128 bits."""

import numpy as np

from tailrace.core.kernels import Bytes, Int32s, Int64s, kernel
from tailrace.formats.json.scan import (
    LETTER_E,
    LOWER,
    MINUS,
    NINE,
    PLUS,
    POINT,
    ZERO,
    byte_at,
    wide,
)
from tailrace.formats.json.values import Values

EXACT, ROUNDED, TOO_LARGE, MALFORMED = range(4)
INT64_DIGITS = 19

_LIMB_BITS = 48
_LIMB_MASK = (1 << _LIMB_BITS) - 1
# Beyond the length of any text, so a larger exponent gives the same result.
_EXPONENT_LIMIT = 1 << 40


def scaled(numbers: Values, scale: int, digits: int) -> tuple[Int64s, Bytes]:
    """Each unquoted number times 10**scale, rounded half up, if that has at most `digits` digits.

    Returns (low, high) pairs of words, as Arrow stores decimals, and each row's outcome.
    """
    words = np.zeros((len(numbers), 2), np.int64)
    outcomes = np.zeros(len(numbers), np.uint8)
    _scale(
        numbers.data, numbers.starts, numbers.ends, numbers.kinds, scale, digits, words, outcomes
    )
    return words, outcomes


def scaled_int64(numbers: Values, scale: int = 0) -> tuple[Int64s, Bytes]:
    words, outcomes = scaled(numbers, scale, INT64_DIGITS)
    low = np.ascontiguousarray(words[:, 0])
    outcomes[words[:, 1] != low >> 63] = TOO_LARGE
    return low, outcomes


@kernel
def _scale(
    data: Bytes,
    starts: Int32s,
    ends: Int32s,
    kinds: Bytes,
    scale: int,
    digits: int,
    words: Int64s,
    outcomes: Bytes,
) -> None:
    for row in range(len(kinds)):
        if not kinds[row]:
            continue
        at, end = wide(starts[row]), wide(ends[row])
        sign = byte_at(data, at, end)
        first = at = at + ((sign == MINUS) | (sign == PLUS))
        low = 0
        while ZERO <= byte_at(data, at, end) <= NINE:
            low = low * 10 + byte_at(data, at, end) - ZERO
            at += 1
        if at == end and scale == 0 and 0 < at - first <= min(digits, INT64_DIGITS - 1):
            words[row, 0] = low = -low if sign == MINUS else low
            words[row, 1] = low >> 63
            continue

        point = at
        dotted = byte_at(data, at, end) == POINT
        at += dotted
        while ZERO <= byte_at(data, at, end) <= NINE:
            at += 1
        last = at
        sound = last - first > dotted
        exponent = 0
        if byte_at(data, at, end) | LOWER == LETTER_E:
            direction = byte_at(data, at + 1, end)
            at += 1 + ((direction == MINUS) | (direction == PLUS))
            sound &= at < end
            while ZERO <= byte_at(data, at, end) <= NINE:
                exponent = min(exponent * 10 + byte_at(data, at, end) - ZERO, _EXPONENT_LIMIT)
                at += 1
            exponent = -exponent if direction == MINUS else exponent
        if not sound or at < end:
            outcomes[row] = MALFORMED
            continue

        # `place` counts the digits still to come before the result's units end.
        place = point - first + exponent + scale
        low = middle = high = used = nines = carry = 0
        at = first
        while used <= digits and (at < last or (place > 0 and used > 0)):
            at += at == point
            digit = byte_at(data, at, end) - ZERO if at < last else 0
            if place > 0:
                low = low * 10 + digit
                middle = middle * 10 + (low >> _LIMB_BITS)
                high = high * 10 + (middle >> _LIMB_BITS)
                low &= _LIMB_MASK
                middle &= _LIMB_MASK
                used += used > 0 or digit > 0
                nines += digit == 9
            elif digit:
                outcomes[row] = ROUNDED
                carry = place == 0 and digit >= 5
                break
            place -= 1
            at += 1
        if used > digits or (carry and nines == digits):
            outcomes[row] = TOO_LARGE
            continue
        low += carry
        if sign == MINUS:
            low, middle, high = -low, -middle, -high
        middle += low >> _LIMB_BITS
        high += middle >> _LIMB_BITS
        words[row, 0] = low & _LIMB_MASK | middle << _LIMB_BITS
        words[row, 1] = (middle & _LIMB_MASK) >> 64 - _LIMB_BITS | high << 2 * _LIMB_BITS - 64

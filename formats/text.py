"""Columns as ASCII text: base64, and instants as Java prints them."""

import numpy as np
import pyarrow as pa

from tailrace.core.kernels import Bytes, Flags, Int32s, Int64s, column_of, inlined, kernel, spans

ALPHABET = np.frombuffer(
    b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/", np.uint8
)
#: The two letters of each 12 bits.
PAIRS = np.column_stack((ALPHABET.repeat(64), np.tile(ALPHABET, 64))).view(np.uint16).ravel()
DIGIT_OF = np.full(256, -1, np.int64)
DIGIT_OF[ALPHABET] = range(64)
PAD, QUOTE, PLUS, DASH, COLON, DOT, ZERO, TIME, ZULU, SPACE = b'="+-:.0TZ '
LONGEST_INSTANT = len('"+292278994-08-17T07:12:55.807Z"')
MS_PER_DAY = 86_400_000
DAYS_PER_400_YEARS = 146_097
DAYS_FROM_MARCH_0000_TO_EPOCH = 719_468


def base64(column: pa.Array) -> pa.Array:
    """Standard, padded base64 of each row, as binary. Nulls stay null."""
    data, bounds, valid = spans(column)
    offsets = np.zeros(len(bounds), np.int32)
    np.cumsum((np.diff(bounds) + 2) // 3 * 4, out=offsets[1:])
    text = np.empty(offsets[-1], np.uint8)
    _write_base64(data, bounds, text)
    return column_of(pa.binary(), text, offsets, valid)


def unbase64(column: pa.Array) -> tuple[pa.Array, Flags]:
    """Each row decoded, and whether it was sound: padded, with blanks only between fours."""
    text, bounds, valid = spans(column)
    data = np.empty((bounds[-1] - bounds[0]) // 4 * 3, np.uint8)
    offsets, sound = np.zeros(len(bounds), np.int32), np.ones(len(valid), np.bool_)
    _read_base64(text, bounds, data, offsets, sound)
    return column_of(pa.binary(), data, offsets, valid), sound | ~valid


def json_instants(timestamps: Int64s) -> pa.Array:
    """Epoch milliseconds as quoted ISO 8601, as binary. A negative one gives null."""
    text = np.empty(len(timestamps) * LONGEST_INSTANT, np.uint8)
    offsets = np.zeros(len(timestamps) + 1, np.int32)
    _write_instants(timestamps, text, offsets)
    return column_of(pa.binary(), text, offsets, timestamps >= 0)


@kernel
def _write_base64(data: Bytes, bounds: Int32s, text: Bytes) -> None:
    # Unsigned indexes spare each access the check for a negative one.
    one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
    pairs, to = text.view(np.uint16), np.uint64(0)
    for row in range(len(bounds) - 1):
        at, end = np.uint64(bounds[row]), np.uint64(bounds[row + 1])
        while at + two < end:
            bits = np.int64(data[at]) << 16 | np.int64(data[at + one]) << 8 | data[at + two]
            pairs[to], pairs[to + one] = PAIRS[bits >> 12 & 4095], PAIRS[bits & 4095]
            at += three
            to += two
        if at < end:
            has_second = at + one < end
            bits = np.int64(data[at]) << 16 | (np.int64(data[at + one]) << 8 if has_second else 0)
            pairs[to], pairs[to + one] = PAIRS[bits >> 12 & 4095], PAIRS[bits & 4095]
            to += two
            text[two * to - one] = PAD
            if not has_second:
                text[two * to - two] = PAD


@kernel
def _read_base64(text: Bytes, bounds: Int32s, data: Bytes, offsets: Int32s, sound: Flags) -> None:
    to = 0
    for row in range(len(sound)):
        at, end = np.int64(bounds[row]), np.int64(bounds[row + 1])
        while at < end:
            if text[at] <= SPACE:
                at += 1
                continue
            if at + 4 > end:
                break
            size = 3 if text[at + 3] != PAD else 2 if text[at + 2] != PAD else 1
            bits = 0
            for place in range(size + 1):
                bits |= DIGIT_OF[text[at + place]] << 18 - 6 * place
            if bits < 0:
                break
            for place in range(size):
                data[to + place] = bits >> 16 - 8 * place & 0xFF
            at, to = at + 4, to + size
        sound[row] = at == end
        offsets[row + 1] = to


@inlined
def _write_field(text: Bytes, at: int, lead: int, number: int, digits: int) -> int:
    text[at] = lead
    for place in range(digits, 0, -1):
        text[at + place] = ZERO + number % 10
        number //= 10
    return at + 1 + digits


@inlined
def _date(days: int) -> tuple[int, int, int]:
    """The Gregorian date. Years are counted from March, which puts each leap day last."""
    era, day = divmod(days + DAYS_FROM_MARCH_0000_TO_EPOCH, DAYS_PER_400_YEARS)
    century = min(day // 36_524, 3)
    leap_cycle, day = divmod(day - century * 36_524, 1461)
    year = min(day // 365, 3)
    day -= year * 365
    year += era * 400 + century * 100 + leap_cycle * 4
    month = (5 * day + 2) // 153
    return year + month // 10, (month + 2) % 12 + 1, day - (153 * month + 2) // 5 + 1


@kernel
def _write_instants(timestamps: Int64s, text: Bytes, offsets: Int32s) -> None:
    at = 0
    for row in range(len(timestamps)):
        if timestamps[row] >= 0:
            days, ms = divmod(timestamps[row], MS_PER_DAY)
            year, month, day = _date(days)
            lead, digits = QUOTE, 4
            if year > 9999:
                text[at] = QUOTE
                at += 1
                lead = PLUS
                while year >= 10**digits:
                    digits += 1
            at = _write_field(text, at, lead, year, digits)
            at = _write_field(text, at, DASH, month, 2)
            at = _write_field(text, at, DASH, day, 2)
            at = _write_field(text, at, TIME, ms // 3_600_000, 2)
            at = _write_field(text, at, COLON, ms // 60_000 % 60, 2)
            at = _write_field(text, at, COLON, ms // 1000 % 60, 2)
            if ms % 1000:
                at = _write_field(text, at, DOT, ms % 1000, 3)
            text[at] = ZULU
            text[at + 1] = QUOTE
            at += 2
        offsets[row + 1] = at

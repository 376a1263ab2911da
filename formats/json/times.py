"""Reading ISO 8601 dates and times."""

import numpy as np

from tailrace.core.kernels import Bytes, Flags, Int32s, Int64s, kernel
from tailrace.formats.json.scan import (
    COLON,
    LETTER_T,
    LETTER_Z,
    LOWER,
    MINUS,
    NINE,
    PLUS,
    POINT,
    SPACE,
    ZERO,
    byte_at,
    wide,
    word_at,
)
from tailrace.formats.json.values import STRING, Values

SECOND = 1_000_000
DAY = 86_400 * SECOND

#: Days from the epoch to the start of each month, from year 0 to the end of 9999.
_MONTH_STARTS = np.arange("0000-01", "10000-02", dtype="M8[M]").astype("M8[D]").astype(np.int32)
#: The range of years 1 to 9999, in microseconds from the epoch.
EARLIEST, LATEST = int(_MONTH_STARTS[12]) * DAY, int(_MONTH_STARTS[-1]) * DAY - 1

# Two digits, read as one word, to their value. Anything else is out of every field's range.
_PAIRS = np.full(1 << 16, 255, np.uint8)
_PAIRS[[int.from_bytes(b"%02d" % pair, "little") for pair in range(100)]] = range(100)


def parse_iso(texts: Values, *, date: bool, time: bool, to_utc: bool) -> tuple[Int64s, Flags, bool]:
    """Microseconds for each unquoted string with just the given parts, which were sound, and
    whether any had nanoseconds too.

    An offset may follow a date with a time. It is applied if `to_utc`, and else ignored.
    """
    micros, sound = np.zeros(len(texts), np.int64), texts.kinds == STRING
    spans = texts.data, texts.starts, texts.ends
    return micros, sound, _parse(*spans, date, time, to_utc, _MONTH_STARTS, micros, sound)


@kernel
def _parse(
    data: Bytes,
    starts: Int32s,
    ends: Int32s,
    date: bool,
    time: bool,
    to_utc: bool,
    month_starts: Int32s,
    micros: Int64s,
    sound: Flags,
) -> bool:
    has_cut = False
    for row in range(len(sound)):
        if not sound[row]:
            continue
        at, end = wide(starts[row]), wide(ends[row])
        good, total = True, 0
        if date:
            word = word_at(data, at, end)
            century, year = _PAIRS[word & 0xFFFF], _PAIRS[word >> 16 & 0xFFFF]
            month, day = _PAIRS[word >> 40 & 0xFFFF], _PAIRS[word_at(data, at + 8, end) & 0xFFFF]
            good = word >> 32 & 0xFF == MINUS and word >> 56 == MINUS
            good &= century < 100 and year < 100 and 1 <= month <= 12 and day >= 1
            index = (century * 100 + year) * 12 + month - 1 if good else 0
            days = month_starts[index] + day - 1
            good &= days < month_starts[index + 1]
            total = days * DAY
            at += 10
        if date and time:
            good &= byte_at(data, at, end) | LOWER == LETTER_T or byte_at(data, at, end) == SPACE
            at += 1
        if time:
            word = word_at(data, at, end)
            hour, minute, second = _PAIRS[word & 0xFFFF], _PAIRS[word >> 24 & 0xFFFF], 0
            good &= word >> 16 & 0xFF == COLON
            at += 5
            if byte_at(data, at, end) == COLON:
                second = _PAIRS[word >> 48 & 0xFFFF]
                at += 3
                if byte_at(data, at, end) == POINT:
                    first = at = at + 1
                    fraction = 0
                    while ZERO <= byte_at(data, at, end) <= NINE:
                        if at < first + 6:
                            fraction = fraction * 10 + byte_at(data, at, end) - ZERO
                        elif byte_at(data, at, end) != ZERO:
                            has_cut = True
                        at += 1
                    for _ in range(first + 6 - at):
                        fraction *= 10
                    good &= first < at <= first + 9
                    total += fraction
            good &= hour < 24 and minute < 60 and second < 60
            total += ((hour * 60 + minute) * 60 + second) * SECOND
        sign = byte_at(data, at, end)
        if date and time and sign | LOWER == LETTER_Z:
            at += 1
        elif date and time and (sign == PLUS) | (sign == MINUS):
            hour, minute = _PAIRS[word_at(data, at + 1, end) & 0xFFFF], 0
            at += 3
            if at < end:
                at += byte_at(data, at, end) == COLON
                minute = _PAIRS[word_at(data, at, end) & 0xFFFF]
                at += 2
            good &= hour <= 18 and minute < 60
            total -= to_utc * (1 if sign == PLUS else -1) * (hour * 60 + minute) * 60 * SECOND
        micros[row] = total
        sound[row] = good and at == end
    return has_cut

"""Reading instants as a lenient SimpleDateFormat does in UTC."""

import time
from functools import lru_cache

import numpy as np
import pyarrow as pa

from tailrace.core.kernels import Bytes, Flags, Int32s, Int64s, inlined, kernel, spans
from tailrace.formats.json.faults import refuse
from tailrace.formats.json.scan import COLON, LOWER, MINUS, NINE, PLUS, SPACE, ZERO, byte_at, wide
from tailrace.formats.text import MS_PER_DAY, ZULU
from tailrace.formats.transforms.date_patterns import (
    UTC_NAME,
    WORDS,
    Token,
    date_of,
    days_of,
    tokens_of,
    weekday,
)

_LITERAL, _NUMBER, _SHORT_YEAR, _WORD, _ZONE, _ISO_ZONE = range(6)
_TAB = ord("\t")
_LARGEST_NUMBER = 2**31 - 1
_MOST_DAYS = 2**63 // MS_PER_DAY - 2
#: Added to a year that is written with two digits, to tell it from the year so numbered.
_TWO_DIGITS = 1 << 40
#: Hours east of Greenwich. GMT must stay first: only it may have an offset after it.
_ZONES = {
    **{"GMT": 0, "UTC": 0, UTC_NAME: 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2},
    **{"EEST": 3, "JST": 9, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6},
    **{"PST": -8, "PDT": -7},
}
#: The letters that set the same field of the calendar as another.
_SAME_AS = {"k": "H", "h": "K", "u": "E", "Z": "z", "X": "z"}


def _step(token: Token) -> tuple[int, list[tuple[str, int]]]:
    """How a token is read, and its words with their values, in the order to try them."""
    if not token.letter:
        return _LITERAL, [(token.text, 0)]
    if token.is_number:
        return _SHORT_YEAR if token.letter in "yY" and token.width <= 2 else _NUMBER, []
    if token.letter == "X":
        return _ISO_ZONE, []
    if token.letter in "zZ":
        return _ZONE, [(name.lower(), 60 * hours) for name, hours in _ZONES.items()]
    names = WORDS[token.letter]
    first = int(token.letter == "M")
    return _WORD, [
        (name[:size].lower(), value)
        for size in (None, 3)
        for value, name in enumerate(names, first)
    ]


@lru_cache(256)
def _program(pattern: str) -> tuple[Int64s, Bytes, Int32s, Int64s]:
    tokens, steps, words = tokens_of(pattern), [], list[tuple[str, int]]()
    for token, following in zip(tokens, [*tokens[1:], Token("")], strict=True):
        kind, own = _step(token)
        # Only a number that runs into another is held to its width.
        width = token.width if following.is_number or kind == _ISO_ZONE else 0
        steps.append((kind, width, len(words), len(words) + len(own)))
        words += own
    data, bounds, _ = spans(pa.array([word for word, _ in words], pa.string()))
    return np.array(steps), data, bounds, np.array([value for _, value in words], np.int64)


def parse_dates(text: pa.Array, pattern: str) -> Int64s:
    """Milliseconds since the epoch. A null's are arbitrary. Raises `Rejected`."""
    data, offsets, valid = spans(text)
    tokens = tokens_of(pattern)
    numbers, sound = np.zeros((len(tokens), len(text)), np.int64), valid.copy()
    _scan(data, offsets, *_program(pattern), numbers, sound)
    refuse(valid & ~sound, f"the text does not match the format {pattern}")
    # Ordered by last use: where fields disagree, the later wins.
    fields: dict[str, Int64s] = {}
    for token, number in zip(tokens, numbers, strict=True):
        if token.letter in ("k", "h"):
            number[number == (24 if token.letter == "k" else 12)] = 0
        elif token.letter in ("u", "F"):
            beyond = (number < 1) | (number > 7)
            refuse(valid & beyond, f"the {token.letter} of the format is not from 1 to 7")
        name = _SAME_AS.get(token.letter, token.letter)
        fields.pop(name, None)
        fields[name] = number
    days, time_of_day = _resolve_years(fields, len(text))
    refuse(np.abs(days + time_of_day // MS_PER_DAY) > _MOST_DAYS, "the date is out of range")
    return days * MS_PER_DAY + time_of_day


def _resolve_years(fields: dict[str, Int64s], count: int) -> tuple[Int64s, Int64s]:
    """Days and milliseconds. A year of two digits is in the century that began 80 years ago."""
    name = "Y" if _rank(fields, "Y") > _rank(fields, "y") else "y"
    year, time_of_day = fields.get(name, np.full(count, 1970)), _time_of_day(fields, count)
    if (short := year >= _TWO_DIGITS).any():
        today, now = divmod(int(time.time() * 1000), MS_PER_DAY)
        this_year, month, day = date_of(np.array([today]))
        first = this_year - 80
        year = np.where(short, first + (year - _TWO_DIGITS - first) % 100, year)
        start = days_of(first, month, day) * MS_PER_DAY + now
        early = _days(fields, year, name) * MS_PER_DAY + time_of_day < start
        year += 100 * (short & (year == first) & early)
    return _days(fields, year, name), time_of_day


def _rank(fields: dict[str, Int64s], letters: str) -> int:
    """How late the last of some fields was set, or 0 unless all were."""
    order = list(fields)
    return max(map(order.index, letters)) + 1 if set(letters) <= set(order) else 0


def _time_of_day(fields: dict[str, Int64s], count: int) -> Int64s:
    zero = np.zeros(count, np.int64)
    hour, half, minute, second, milli, zone = (fields.get(name, zero) for name in "KamsSz")
    hour = fields["H"] if _rank(fields, "H") > _rank(fields, "Ka") else hour + 12 * half
    return ((hour * 60 + minute - zone) * 60 + second) * 1000 + milli


def _days(fields: dict[str, Int64s], year: Int64s, year_name: str) -> Int64s:
    if year_name == "y" and "G" in fields:
        year = np.where(fields["G"], year, 1 - year)
    rules = ("d", "WE", "FE", "D", "wE")
    if not any(_rank(fields, rule) for rule in rules):
        rules = ("d", "W", "F", "E", "w")
    rule = "w" if year_name == "Y" else max(rules, key=lambda rule: _rank(fields, rule))[0]
    if rule in "WFE" and _rank(fields, "w") > _rank(fields, rule.replace("E", "F")):
        rule = "w"
    month, day = 0 if rule in "Dw" else fields.get("M", 1) - 1, fields.get("E", 0) % 7
    number = fields.get(rule.replace("E", "F"), 1)
    if rule in "dD":
        return days_of(year, month, number)
    first = days_of(year, month, 1)
    ahead = day - weekday(first)
    return np.add(first, (ahead if rule in "Ww" else ahead % 7) + 7 * (number - 1))


@inlined
def _digits(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The number at `at` and where it ends, or -1 for that if there is none."""
    number, start = 0, at
    while ZERO <= byte_at(data, at, end) <= NINE and number <= _LARGEST_NUMBER:
        number = number * 10 + byte_at(data, at, end) - ZERO
        at += 1
    return number, at if at > start and number <= _LARGEST_NUMBER else -1


@inlined
def _offset(
    data: Bytes, at: int, end: int, with_minutes: bool, colon: bool, short_hours: bool
) -> tuple[int, int]:
    """A signed offset in minutes, as `_digits` returns a number."""
    sign = byte_at(data, at, end)
    hours, stop = _digits(data, at + 1, min(at + 3, end))
    if (sign != PLUS and sign != MINUS) or stop < at + 3 - short_hours or hours > 23:
        return 0, -1
    minutes = 0
    if with_minutes:
        if colon and byte_at(data, stop, end) != COLON:
            return 0, -1
        at = stop + colon
        minutes, stop = _digits(data, at, min(at + 2, end))
        if stop != at + 2 or minutes > 59:
            return 0, -1
    return (60 * hours + minutes) * (1 if sign == PLUS else -1), stop


@kernel
def _scan(
    data: Bytes,
    offsets: Int32s,
    steps: Int64s,
    words: Bytes,
    bounds: Int32s,
    meanings: Int64s,
    numbers: Int64s,
    sound: Flags,
) -> None:
    for row in range(len(sound)):
        at, end = wide(offsets[row]), wide(offsets[row + 1])
        for step in range(len(steps) if sound[row] else 0):
            kind, width, first_word = steps[step, 0], steps[step, 1], steps[step, 2]
            limit = at + width if width else end
            byte = byte_at(data, at, end)
            while kind not in (_LITERAL, _WORD) and byte in (SPACE, _TAB):
                at += 1
                byte = byte_at(data, at, end)
            number, stop = 0, -1
            if kind in (_NUMBER, _SHORT_YEAR):
                if limit <= end:
                    number, stop = _digits(data, at + (byte == MINUS), limit)
                if byte == MINUS:
                    number = -number
                elif kind == _SHORT_YEAR and stop == at + 2:
                    number += _TWO_DIGITS
            elif kind == _ISO_ZONE:
                if byte == ZULU:
                    stop = at + 1
                else:
                    number, stop = _offset(data, at, end, width > 1, width == 3, False)
            elif kind == _ZONE and byte in (PLUS, MINUS):
                number, stop = _offset(data, at, end, True, False, False)
            else:
                for word in range(first_word, steps[step, 3]):
                    start, size = bounds[word], bounds[word + 1] - bounds[word]
                    same = 0
                    while same < size and at + same < end:
                        byte = data[at + same]
                        folds = kind != _LITERAL and byte > SPACE
                        if (byte | LOWER if folds else byte) != words[start + same]:
                            break
                        same += 1
                    if same == size:
                        number, stop = meanings[word], at + size
                        signed = byte_at(data, stop, end) in (PLUS, MINUS)
                        if kind == _ZONE and word == first_word and signed:
                            number, stop = _offset(data, stop, end, True, True, True)
                        break
            if stop < 0:
                sound[row] = False
                break
            numbers[step, row], at = number, stop

"""Writing instants as SimpleDateFormat does in UTC."""

from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa

from tailrace.core.kernels import Bytes, Int32s, Int64s, column_of, copy_bytes, kernel, spans
from tailrace.formats.json.scan import wide
from tailrace.formats.text import DASH, MS_PER_DAY, ZERO
from tailrace.formats.transforms.date_patterns import (
    UTC_NAME,
    WORDS,
    Token,
    date_of,
    days_of,
    tokens_of,
    weekday,
)

_LONGEST_NUMBER = 10


class _Moments:
    def __init__(self, millis: Int64s) -> None:
        self.days = millis // MS_PER_DAY
        self.time = millis - self.days * MS_PER_DAY

    @cached_property
    def date(self) -> tuple[Int64s, Int64s, Int64s]:
        return date_of(self.days)

    def field(self, token: Token) -> Int64s | int:
        """The number that a token prints, or an index into its words."""
        match token.letter:
            case "G":
                return np.clip(self.date[0], 0, 1)
            case "y":
                year = np.maximum(self.date[0], 1 - self.date[0])
                return year % 100 if token.width == 2 else year
            case "Y" | "w":  # A week belongs to the year of its Saturday.
                saturday = self.days + 6 - weekday(self.days)
                year = date_of(saturday)[0]
                if token.letter == "w":
                    return (saturday - days_of(year, 0, 1)) // 7 + 1
                return np.fmod(year, 100) if token.width == 2 else year
            case "M":
                return self.date[1] + token.is_number
            case "W":
                return (self.date[2] + 12 - weekday(self.days)) // 7
            case "D":
                return self.days - days_of(self.date[0], 0, 0)
            case "d":
                return self.date[2]
            case "F":
                return (self.date[2] + 6) // 7
            case "E":
                return weekday(self.days)
            case "u":
                return weekday(self.days - 1) + 1
            case "a":
                return self.time // (MS_PER_DAY // 2)
            case "H" | "K" | "k" | "h":
                hour, hours = self.time // 3_600_000, 24 if token.letter in "Hk" else 12
                return hour % hours if token.letter.isupper() else (hour - 1) % hours + 1
            case "m":
                return self.time // 60_000 % 60
            case "s":
                return self.time // 1000 % 60
            case "S":
                return self.time % 1000
        return 0


def _words(token: Token) -> list[str]:
    if token.is_number:
        return []
    if names := WORDS.get(token.letter):
        return [name if token.width >= 4 else name[:3] for name in names]
    zones = {"z": UTC_NAME if token.width >= 4 else "UTC", "Z": "+0000", "X": "Z"}
    return [zones.get(token.letter, token.text)]


@lru_cache(256)
def _layout(pattern: str) -> tuple[Int64s, Bytes, Int32s, int]:
    """Each token's width as a number, or else its first word; the words; the longest text."""
    steps, words, longest = [], list[bytes](), 0
    for token in tokens_of(pattern):
        own = [word.encode() for word in _words(token)]
        steps.append((0 if own else token.width, len(words)))
        longest += max(map(len, own), default=max(token.width + 1, _LONGEST_NUMBER))
        words += own
    data, bounds, _ = spans(pa.array(words, pa.binary()))
    return np.array(steps, np.int64).reshape(-1, 2), data, bounds, longest


def print_dates(millis: Int64s, pattern: str) -> pa.Array:
    steps, words, bounds, longest = _layout(pattern)
    moments = _Moments(millis)
    fields = np.empty((len(steps), len(millis)), np.int32)
    for index, token in enumerate(tokens_of(pattern)):
        fields[index] = moments.field(token)
    out, offsets = np.empty(longest * len(millis), np.uint8), np.zeros(len(millis) + 1, np.int32)
    _print(fields, steps, words, bounds, out, offsets)
    return column_of(pa.string(), out[: offsets[-1]], offsets, np.ones(len(millis), np.bool_))


@kernel
def _print(
    fields: Int32s, steps: Int64s, words: Bytes, bounds: Int32s, out: Bytes, offsets: Int32s
) -> None:
    at = 0
    for row in range(len(offsets) - 1):
        for step in range(len(steps)):
            number, width = wide(fields[step, row]), steps[step, 0]
            if not width:
                word = steps[step, 1] + number
                start = wide(bounds[word])
                at = copy_bytes(out, at, words, start, bounds[word + 1] - start)
                continue
            if number < 0:
                out[at] = DASH
                at, number = at + 1, -number
            digits, limit = 1, 10
            while number >= limit:
                digits, limit = digits + 1, limit * 10
            width = max(width, digits)
            for place in range(at + width - 1, at - 1, -1):
                out[place] = ZERO + number % 10
                number //= 10
            at += width
        offsets[row + 1] = at

"""The patterns of Java's SimpleDateFormat, and its calendar as it is in the United States."""

import re
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import AfterValidator

from tailrace.core.kernels import Int64s

_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July", "August"),
    *("September", "October", "November", "December"),
)
_WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
#: The words of each letter that has some.
WORDS = {"M": _MONTHS, "E": _WEEKDAYS, "G": ("BC", "AD"), "a": ("AM", "PM")}
UTC_NAME = "Coordinated Universal Time"

_LETTERS = "GyYMLwWDdFEuaHkKhmsSzZX"
_TOKEN = re.compile(r"([a-zA-Z])\1*|''|'((?:[^']|'')++)'|[^a-zA-Z']+")
#: 15 October 1582. Earlier days are in the Julian calendar.
_FIRST_GREGORIAN_DAY = -141_427
#: 1 March of the year 0, in each calendar. Counting from March puts each leap day last.
_GREGORIAN_ORIGIN, _JULIAN_ORIGIN = -719_468, -719_470


class Token(NamedTuple):
    """A letter repeated `width` times, or with no letter some literal text."""

    letter: str
    width: int = 0
    text: str = ""

    @property
    def is_number(self) -> bool:
        return self.width <= 2 if self.letter == "M" else self.letter not in "GEazZX"


@lru_cache(256)
def tokens_of(pattern: str, letters: str = _LETTERS) -> tuple[Token, ...]:
    """Raises `ValueError`."""
    tokens, at = [], 0
    while at < len(pattern):
        if not (found := _TOKEN.match(pattern, at)):
            raise ValueError(f"the quote at position {at} of {pattern!r} is not closed")
        at = found.end()
        if not found[1]:
            tokens.append(Token("", text=(found[2] or found[0]).replace("''", "'")))
        elif found[1] not in letters or found[0].startswith("XXXX"):
            raise ValueError(f"{found[0]} means nothing in a date pattern: quote literal letters")
        else:
            tokens.append(Token(found[1].replace("L", "M"), len(found[0])))
    return tuple(tokens)


def _checked(pattern: str) -> str:
    tokens_of(pattern)
    return pattern


DatePattern = Annotated[str, AfterValidator(_checked)]


def weekday(days: Int64s) -> Int64s:
    """Sunday is 0."""
    return (days + 4) % 7


def date_of(days: Int64s) -> tuple[Int64s, Int64s, Int64s]:
    """The year, in which 0 is 1 BC, the month from 0, and the day of the month from 1."""
    centuries = (4 * (days - _GREGORIAN_ORIGIN) + 3) // 146_097
    gregorian = days - _GREGORIAN_ORIGIN + centuries - centuries // 4
    julian = np.where(days < _FIRST_GREGORIAN_DAY, days - _JULIAN_ORIGIN, gregorian)
    year = (4 * julian + 3) // 1461
    day = julian - 1461 * year // 4
    month = (5 * day + 2) // 153
    carry = month // 10
    return year + carry, month + 2 - 12 * carry, day - (153 * month + 2) // 5 + 1


def days_of(year: Int64s, month: Int64s | int, day: Int64s | int) -> Int64s:
    """The reverse of `date_of`. A month or day that is out of range runs over into the next."""
    year, month = np.divmod(12 * year + month - 2, 12)
    julian = 1461 * year // 4 + (153 * month + 2) // 5 + day - 1
    gregorian = julian - year // 100 + year // 400 + _GREGORIAN_ORIGIN
    return np.where(gregorian < _FIRST_GREGORIAN_DAY, julian + _JULIAN_ORIGIN, gregorian)

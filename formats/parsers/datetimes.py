"""Instants, from seconds since the epoch or from text that can be read in one way only."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.kernels import Flags, Int64s, spans
from tailrace.formats.json.numbers import MALFORMED, ROUNDED, TOO_LARGE, scaled_int64
from tailrace.formats.json.scalars import Column
from tailrace.formats.json.times import EARLIEST, LATEST, parse_iso
from tailrace.formats.json.values import NUMBER, STRING, Values

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
#: Text with so many digits might as well be a year, a month or a date.
_DATE_DIGITS = (4, 6, 8)
#: The parts of a date, of its time and of its zone. Lower case.
_YEAR_FIRST = r"(?P<year>\d{4})[-./](?P<month>\d\d)[-./](?P<day>\d\d)"
_DAY_FIRST = r"(?:[a-z]{3}, )?(?P<day>\d\d?)[ /-](?P<month>[a-z]{3})[ /-](?P<year>\d{4})"
_TIME = (
    r"(?:[t :](?P<time>\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?)"
    r" ?(?:z|utc|gmt|(?P<zone>[+-]\d\d(?::?\d\d)?)(?: [a-z]{3,5})?)?)?"
)


def read_instants(column: Column) -> Int64s:
    """Microseconds. Text with no offset is in UTC."""
    column.expect(NUMBER, STRING)
    values = column.unquoted()
    micros, sound, has_cut = parse_iso(values, date=True, time=True, to_utc=True)
    left = (values.kinds != 0) & ~sound
    if left.any():
        seconds, outcomes = scaled_int64(values, 6)
        ambiguous = (values.kinds == STRING) & np.isin(values.ends - values.starts, _DATE_DIGITS)
        counted = left & (outcomes != MALFORMED) & ~ambiguous
        micros[counted] = np.where(outcomes == TOO_LARGE, LATEST + 1, seconds)[counted]
        has_cut |= bool((counted & (outcomes == ROUNDED)).any())
        left &= ~counted
    for date in (_YEAR_FIRST, _DAY_FIRST):
        if len(rows := np.flatnonzero(left)):
            text = _as_iso(column.text().take(rows), date)
            micros[rows], sound, is_cut = _parse(text)
            left[rows] = ~sound
            has_cut |= is_cut
    column.refuse(left, "that is no time in a known form, such as 2026-01-31T12:00:00Z")
    outside = (values.kinds != 0) & ((micros < EARLIEST) | (micros > LATEST))
    column.refuse(outside, "that is outside the years 1 to 9999; a number counts seconds")
    if has_cut:
        column.rounded.add(column.path)
    return micros


def _as_iso(text: pa.Array, date: str) -> pa.Array:
    """Null for text of another form."""
    found = pc.extract_regex(pc.ascii_lower(text), f"^ *{date}{_TIME} *$")
    part = dict(zip(found.type.names, found.flatten(), strict=True))
    month = part["month"]
    if date == _DAY_FIRST:
        month = pc.add(pc.index_in(month, pa.array(_MONTHS)), 1).cast(pa.string())
    month, day = (pc.ascii_lpad(digits, 2, "0") for digits in (month, part["day"]))
    time = pc.if_else(pc.equal(part["time"], ""), "00:00", part["time"])
    pieces = part["year"], "-", month, "-", day, "T", pc.replace_substring(time, ",", ".")
    return pc.binary_join_element_wise(*pieces, part["zone"], "")


def _parse(text: pa.Array) -> tuple[Int64s, Flags, bool]:
    data, offsets, valid = spans(text)
    values = Values(data, offsets[:-1].copy(), offsets[1:].copy(), valid * np.uint8(STRING))
    return parse_iso(values, date=True, time=True, to_utc=True)

"""Periods of a fixed length on a zone's wall clock, in milliseconds since the epoch."""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache

import numpy as np
import pyarrow.compute as pc

from tailrace.core.kernels import Int64s
from tailrace.formats.json import times
from tailrace.formats.text import MS_PER_DAY

#: Python's calendar, less a margin for the zones' offsets.
EARLIEST = times.EARLIEST // 1000 + 3 * MS_PER_DAY
LATEST = times.LATEST // 1000 - 3 * MS_PER_DAY

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def millis_of(time: datetime) -> int:
    return (time.astimezone(UTC) - _EPOCH) // _MILLISECOND


def period_starts(instants: Int64s, length: int, zone: tzinfo) -> Int64s:
    """What the wall clock reads as each instant's period starts. They count from its own 1970."""
    days = pc.dictionary_encode(instants // MS_PER_DAY)
    table = np.array([_offsets_on(day, zone) for day in days.dictionary.to_pylist()], np.int64)
    before, change, after = table[0] if len(table) == 1 else table[days.indices.to_numpy()].T
    readings = instants + np.where(instants < change, before, after)
    return np.maximum(readings // length * length, EARLIEST - MS_PER_DAY)


def time_at(reading: int, zone: tzinfo) -> datetime:
    """When the wall clock reads so, as Joda-Time has it. A skipped reading moves forward."""
    guess = _offset(reading, zone)
    offset = _offset(reading - guess, zone)
    if _offset(reading - offset, zone) != offset:
        offset = min(guess, offset)
    return _in_zone(reading - offset, zone)


@lru_cache(4096)
def _offsets_on(day: int, zone: tzinfo) -> tuple[int, int, int]:
    """The offset as a day starts in UTC, the instant at which it changes, and the new one."""
    start, end = day * MS_PER_DAY, (day + 1) * MS_PER_DAY
    before, after = _offset(start, zone), _offset(end, zone)
    if before == after:
        return before, end, after
    steps = bisect_left(range(start, end), True, key=lambda at: _offset(at, zone) != before)
    return before, start + steps, after


def _offset(instant: int, zone: tzinfo) -> int:
    return (_in_zone(instant, zone).utcoffset() or timedelta()) // _MILLISECOND


def _in_zone(instant: int, zone: tzinfo) -> datetime:
    return (_EPOCH + instant * _MILLISECOND).astimezone(zone)

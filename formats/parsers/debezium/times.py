"""Debezium's dates and times. A unit comes from the type's name, never from a value's size."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.kernels import Flags, Int64s, spans
from tailrace.core.schemas import DATE, TIME, TIMESTAMP
from tailrace.formats.json.faults import refuse
from tailrace.formats.json.times import DAY, parse_iso
from tailrace.formats.json.values import STRING, Values
from tailrace.formats.typed.nesting import valid_rows

#: Is told the rows whose nanoseconds are about to be cut, and may reject them.
OnCut: TypeAlias = Callable[[Flags], None]

_OWN = "io.debezium.time."
_TIME, _LOCAL, _INSTANT = pa.time64("us"), pa.timestamp("us"), pa.timestamp("us", "UTC")

#: By name: the column's type, and the nanoseconds in one unit.
COUNTED: dict[str, tuple[pa.DataType, int]] = {
    **dict.fromkeys((_OWN + "Time", TIME), (_TIME, 10**6)),
    **dict.fromkeys((_OWN + "MicroTime", "time-micros"), (_TIME, 1000)),
    _OWN + "NanoTime": (_TIME, 1),
    **dict.fromkeys((_OWN + "Timestamp", TIMESTAMP, "local-timestamp-millis"), (_LOCAL, 10**6)),
    **dict.fromkeys((_OWN + "MicroTimestamp", "local-timestamp-micros"), (_LOCAL, 1000)),
    **dict.fromkeys((_OWN + "NanoTimestamp", "local-timestamp-nanos"), (_LOCAL, 1)),
    "timestamp-micros": (_INSTANT, 1000),
    "timestamp-nanos": (_INSTANT, 1),
}
DAYS = (_OWN + "Date", DATE)
WRITTEN: dict[str, pa.DataType] = {
    _OWN + "ZonedTimestamp": _INSTANT,
    _OWN + "IsoTimestamp": _LOCAL,
    _OWN + "IsoDate": pa.date32(),
    _OWN + "IsoTime": _TIME,
}

_INT32, _INT64 = np.iinfo(np.int32), np.iinfo(np.int64)
#: The PostgreSQL driver's infinities, as Debezium gives them in microseconds.
_INFINITY, _MINUS_INFINITY = 9223372036825200000, -9223372036832400000
#: As dates they overflow 32 bits, in one way in the log, and in another in a snapshot, where the
#: worker's time zone may move them by a day. All are more than a million years ago.
_INFINITE_DAYS = (-2147472692, *range(-622191235, -622191232))
_MINUS_INFINITE_DAYS = (-2147472691, *range(-625821273, -625821270))
#: Later releases give days beyond any database's. This one is PostgreSQL's last.
_LAST_DAY = 2_145_042_905
_DAYS_IN_400_YEARS = 146_097
_LONG_YEAR = r"^\+?(?P<year>-?\d{4,6})(?P<rest>-.*)$"
_MOST_YEARS = 290_000


def from_days(array: pa.Array) -> pa.Array:
    days = array.fill_null(0).to_numpy().astype(np.int32)
    above = (days > _LAST_DAY) | np.isin(days, _INFINITE_DAYS)
    days[(days < -_LAST_DAY) | np.isin(days, _MINUS_INFINITE_DAYS)] = _INT32.min
    days[above] = _INT32.max
    return pa.array(days, pa.date32(), mask=~valid_rows(array))


def from_counts(array: pa.Array, kind: pa.DataType, nanos: int, on_cut: OnCut) -> pa.Array:
    counts = array.fill_null(0).to_numpy().astype(np.int64)
    per_unit = max(nanos // 1000, 1)
    above, below = counts >= _INFINITY // per_unit, counts <= _MINUS_INFINITY // per_unit
    if kind == _TIME:
        refuse(
            (counts < 0) | (counts >= DAY * 1000 // nanos), "it is not from 00:00 to before 24:00"
        )
    counts[above | below] = 0
    micros = counts * per_unit
    if nanos == 1:
        micros, rest = np.divmod(counts, 1000)
        on_cut(rest != 0)
    micros[above], micros[below] = _INT64.max, _INT64.min
    return pa.array(micros, kind, mask=~valid_rows(array))


def from_text(array: pa.Array, kind: pa.DataType, on_cut: OnCut) -> pa.Array:
    valid, is_date = valid_rows(array), kind == pa.date32()
    texts = array if pa.types.is_timestamp(kind) else pc.ascii_rtrim(array, "Z")
    micros, sound, has_nanos = _parse(texts, kind)
    if kind != _TIME and len(odd := np.flatnonzero(valid & ~sound)):
        micros[odd], sound[odd] = _far(texts.take(odd), kind)
    refuse(valid & ~sound, "it is a zero date, or no date or time in ISO 8601")
    if has_nanos:
        on_cut(np.asarray(pc.match_substring_regex(texts, r"\.\d{6}0*[1-9]").fill_null(False)))
    if not is_date:
        return pa.array(micros, kind, mask=~valid)
    days = (micros // DAY).astype(np.int32)
    days[micros == _INT64.max], days[micros == _INT64.min] = _INT32.max, _INT32.min
    return pa.array(days, kind, mask=~valid)


def _parse(texts: pa.Array, kind: pa.DataType) -> tuple[Int64s, Flags, bool]:
    data, offsets, valid = spans(texts)
    values = Values(data, offsets[:-1].copy(), offsets[1:].copy(), valid * np.uint8(STRING))
    return parse_iso(values, date=kind != _TIME, time=kind != pa.date32(), to_utc=True)


def _far(texts: pa.Array, kind: pa.DataType) -> tuple[Int64s, Flags]:
    """Infinities, and years with a sign. The calendar repeats every 400 years."""
    years, rests = pc.extract_regex(texts, _LONG_YEAR).flatten()
    cycles, near = np.divmod(years.cast(pa.int64()).fill_null(0).to_numpy() - 2000, 400)
    moved = pc.binary_join_element_wise(pa.array(near + 2000).cast(pa.string()), rests, "")
    micros, sound, _ = _parse(moved, kind)
    sound &= np.abs(cycles) < _MOST_YEARS // 400
    micros += cycles * _DAYS_IN_400_YEARS * DAY
    for word, value in (("infinity", _INT64.max), ("-infinity", _INT64.min)):
        named = np.asarray(pc.equal(texts, word))
        micros[named], sound[named] = value, True
    return micros, sound

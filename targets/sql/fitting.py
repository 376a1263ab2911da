"""Bringing values to a column's type. Servers round and cut in silence, so the checks are here."""

import json
from collections.abc import Callable
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.columns import among
from tailrace.core.errors import Rejected
from tailrace.core.kernels import Flags, spans
from tailrace.targets.sql.stored import DAY, YEARS_1_TO_9999, Column, Type
from tailrace.targets.sql.texts import Digits, flags, infinite, json_of, text_of, ticks

#: In JSON text, where the backslash is not itself escaped.
_NUL_ESCAPE = r"(^|[^\\])(\\\\)*\\u0000"
_LONG_NUMBER = r"(^|[\[,:])\s*-?([\d.]{16}|[\d.]+[eE][-+]?\d{3})"
_NOT_FINITE = r"(?i)^[-+]?(nan|inf|infinity)$"


class Fitting:
    """Fits the values of one column. Its methods raise `Rejected`."""

    def __init__(self, column: Column, on_rounding: Callable[[], None] | None) -> None:
        """With no `on_rounding`, a time that is too fine is refused."""
        self._column = column
        self._on_rounding = on_rounding

    def fit(self, values: pa.Array, kind: Type) -> pa.Array:
        """Decimals that are not integers, JSON and `other` types come back as text."""
        if values.null_count == len(values):
            return pa.nulls(len(values), _arrow_type(kind))
        return getattr(self, f"_{kind.family}")(values, kind)

    def refuse(self, bad: Flags, what: str) -> None:
        if bad.any():
            raise Rejected(np.flatnonzero(bad).tolist(), self._cannot_hold(what))

    def _cannot_hold(self, what: str) -> str:
        return f"column {self._column.name} ({self._column.type.name}) cannot hold {what}"

    def _require(self, values: pa.Array, good: Flags | bool, what: str) -> None:
        self.refuse(flags(values.is_valid()) & ~np.asarray(good), what)

    def _digits(self, values: pa.Array) -> Digits:
        return Digits.of(text_of(values))

    def _boolean(self, values: pa.Array, _kind: Type) -> pa.Array:
        if pa.types.is_boolean(values.type):
            return values
        text = text_of(values)
        known = pc.is_in(text, pa.array(["0", "1", "false", "true"]))
        self._require(values, flags(known), "what is neither true nor false")
        return text.cast(pa.bool_())

    def _integer(self, values: pa.Array, kind: Type) -> pa.Array:
        assert kind.bounds is not None
        if pa.types.is_date(values.type):
            values = values.view(pa.int32())
        elif pa.types.is_boolean(values.type):
            values = values.cast(pa.int8())
        elif not pa.types.is_integer(values.type):
            digits = self._digits(values)
            is_whole = digits.fit(20, 0)
            self._require(values, is_whole, "what is not an integer in its range")
            values = digits.integers(is_whole)
        low, high = kind.bounds
        extremes = pc.min_max(values).as_py()
        if extremes["min"] < low or extremes["max"] > high:
            wide = values.cast(pa.decimal128(38))
            within = pc.and_(
                pc.greater_equal(wide, Decimal(low)), pc.less_equal(wide, Decimal(high))
            )
            self._require(values, flags(within), "a number out of its range")
        return values.cast(kind.arrow)

    def _float(self, values: pa.Array, kind: Type) -> pa.Array:
        """A number fits if it is stored exactly, or reads back with the same digits."""
        if pa.types.is_floating(values.type):
            floats = values.cast(kind.arrow, safe=False)
            same = flags(pc.or_(pc.equal(floats, values), pc.is_nan(values)))
        else:
            text = text_of(values)
            same = flags(pc.match_substring_regex(text, _NOT_FINITE))
            self._require(values, same | Digits.of(text).is_number, "what is not a number")
            floats = text.cast(kind.arrow)
        if same.sum() < len(values) - values.null_count:
            same = same | self._digits(floats).equal(self._digits(values))
            self._require(values, same, "a number without rounding it")
        if not kind.holds_infinity:
            self._require(values, flags(pc.is_finite(floats)), "NaN or infinity")
        if kind.scale is not None:
            self._decimal(floats, kind)
        return floats

    def _decimal(self, values: pa.Array, kind: Type) -> pa.Array:
        source = values.type
        size, scale = kind.size, kind.scale or 0
        if pa.types.is_integer(source) and (size is None or 0 <= scale <= size - 20):
            return values
        text = text_of(values)
        if size is None:
            return text
        if pa.types.is_decimal(source) and (source.precision, source.scale) == (size, scale):
            return text
        fits = Digits.of(text).fit(size, scale)
        if kind.holds_infinity:
            fits |= flags(pc.equal(pc.ascii_lower(text), "nan"))
        self._require(values, fits, "a value that is not a number of its precision and scale")
        return values if pa.types.is_integer(source) else text

    def _text(self, values: pa.Array, kind: Type) -> pa.Array:
        text = text_of(values)
        if kind.size is not None:
            self.refuse(flags(pc.greater(pc.utf8_length(text), kind.size)), "so long a text")
        if not kind.holds_nul and not spans(text)[0].all():
            self.refuse(flags(pc.match_substring(text, "\0")), "the character NUL")
        if kind.is_fixed:
            self.refuse(flags(pc.ends_with(text, " ")), "a space at the end")
        if kind.members:
            self._require(text, flags(pc.is_in(text, pa.array(kind.members))), "an unlisted value")
        return text

    _other = _text

    def _binary(self, values: pa.Array, kind: Type) -> pa.Array:
        data = values if pa.types.is_binary(values.type) else text_of(values).cast(pa.binary())
        if kind.size is not None:
            misfit = pc.not_equal if kind.is_fixed else pc.greater
            self.refuse(flags(misfit(pc.binary_length(data), kind.size)), "bytes of this length")
        return data

    def _json(self, values: pa.Array, kind: Type) -> pa.Array:
        text = json_of(values)
        if not kind.holds_nul:
            self.refuse(flags(pc.match_substring_regex(text, _NUL_ESCAPE)), "the character NUL")
        if kind.rounds_numbers:
            suspect = flags(pc.match_substring_regex(text, _LONG_NUMBER)).copy()
            suspect[suspect] = [_would_round(each) for each in text.filter(suspect).to_pylist()]
            self.refuse(suspect, "a number without rounding it")
        return text

    def _date(self, values: pa.Array, kind: Type) -> pa.Array:
        if not pa.types.is_date(values.type):
            moments = self._moments(values)
            counts, limits = self._coarsened(moments, DAY) // DAY, np.iinfo(np.int32)
            days = np.where(infinite(moments), counts.clip(-1, 1) * np.int64(1 << 32), counts)
            days = days.clip(limits.min, limits.max).astype(np.int32)
            values = pa.array(days, pa.date32(), mask=flags(values.is_null()))
        return self._bounded(values, kind)

    def _timestamp(self, values: pa.Array, kind: Type) -> pa.Array:
        return self._to_scale(self._bounded(self._moments(values), kind), kind)

    def _time(self, values: pa.Array, kind: Type) -> pa.Array:
        self._require(values, pa.types.is_time(values.type), "what is not a time of day")
        return self._to_scale(values, kind)

    def _list(self, values: pa.Array, kind: Type) -> pa.Array:
        assert kind.element is not None
        if not pa.types.is_list(values.type):
            return self._text(values, kind)
        with among(pc.list_parent_indices(values).to_numpy()):
            items = self.fit(values.flatten(), kind.element)
        ends = np.cumsum(pc.list_value_length(values).fill_null(0).to_numpy())
        return pa.ListArray.from_arrays(np.append(0, ends), items, mask=values.is_null())

    def _moments(self, values: pa.Array) -> pa.Array:
        """As timestamps with no zone, in UTC if they had one."""
        naive = pa.timestamp("us")
        if pa.types.is_timestamp(values.type):
            return values.view(naive)
        if pa.types.is_date(values.type):
            days, endless, limits = ticks(values), infinite(values), np.iinfo(np.int64)
            self._require(values, endless | (abs(days) < limits.max // DAY), "so far a date")
            counts = np.where(endless, np.where(days > 0, limits.max, limits.min), days * DAY)
            return pa.array(counts, naive, mask=flags(values.is_null()))
        self._require(values, pa.types.is_string(values.type), "what is not a date")
        has_zone = pc.match_substring_regex(values, r":\d\d(\.\d+)?(Z|[-+][\d:]+)$")
        try:
            zoned = pc.if_else(has_zone, values, None).cast(pa.timestamp("us", "UTC"))
            return pc.coalesce(zoned.view(naive), pc.if_else(has_zone, None, values).cast(naive))
        except pa.ArrowInvalid:
            raise Rejected([], self._cannot_hold("text that is not an ISO 8601 date")) from None

    def _bounded(self, values: pa.Array, kind: Type) -> pa.Array:
        unit = DAY if pa.types.is_date(values.type) else 1
        low, high = kind.bounds or [bound // unit for bound in YEARS_1_TO_9999]
        counts = ticks(values)
        good = ((counts >= low) & (counts <= high)) | (infinite(values) & kind.holds_infinity)
        self._require(values, good, "a date out of its range")
        return values

    def _to_scale(self, values: pa.Array, kind: Type) -> pa.Array:
        if kind.scale in (None, 6):
            return values
        counts = self._coarsened(values, 10 ** (6 - kind.scale))
        return pa.array(counts, values.type, mask=flags(values.is_null()))

    def _coarsened(self, values: pa.Array, unit: int) -> np.ndarray:
        """Cut, where the server would round up into the next second or day."""
        counts = ticks(values)
        excess = np.where(infinite(values), 0, counts % unit)
        if self._on_rounding is None:
            self.refuse(excess != 0, "so fine a time in a key")
        elif excess.any():
            self._on_rounding()
        return counts - excess


def _arrow_type(kind: Type) -> pa.DataType:
    return kind.arrow or {
        "boolean": pa.bool_(),
        "decimal": pa.int64(),
        "binary": pa.binary(),
        "date": pa.date32(),
        "time": pa.time64("us"),
        "timestamp": pa.timestamp("us"),
    }.get(kind.family, pa.string())


def _would_round(document: str) -> bool:
    numbers: list[str] = []
    try:
        json.loads(document, parse_float=numbers.append, parse_int=numbers.append)
        return not all(map(_is_exact, numbers))
    except (RecursionError, ArithmeticError, ValueError):
        return True


def _is_exact(number: str) -> bool:
    exact = Decimal(number)
    is_integer = number.lstrip("-").isdigit() and -(1 << 63) <= exact < 1 << 64
    return is_integer or exact == Decimal(repr(float(number)))

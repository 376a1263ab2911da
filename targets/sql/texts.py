"""Whole columns as text, and what the digits of numbers in text amount to."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.kernels import Flags, Int64s
from tailrace.core.schemas import JSON
from tailrace.formats.json.strings import quote, utf8
from tailrace.formats.text import base64

_NUMBER = r"^(?:\+|(?P<sign>-))?(?P<whole>\d*)\.?(?P<part>\d*)(?:[eE]\+?(?P<power>-?\d{1,9}))?$"


def flags(condition: pa.Array) -> Flags:
    return condition.fill_null(False).to_numpy(zero_copy_only=False)


def plain(values: pa.Array) -> pa.Array:
    return values.storage if isinstance(values, pa.ExtensionArray) else values


def ticks(times: pa.Array) -> Int64s:
    """Dates, times or timestamps as numbers of their unit, and nulls as 0."""
    kind = pa.int32() if pa.types.is_date(times.type) else pa.int64()
    return times.view(kind).fill_null(0).to_numpy().astype(np.int64, copy=False)


def infinite(times: pa.Array) -> Flags:
    limits = np.iinfo(np.int32 if pa.types.is_date(times.type) else np.int64)
    counts = ticks(times)
    return (counts == limits.max) | (counts <= limits.min + 1)


def joined(*pieces: pa.Array | str | bytes) -> pa.Array:
    """Null where a piece is."""
    return pc.binary_join_element_wise(*pieces, b"" if isinstance(pieces[0], bytes) else "")


def text_of(values: pa.Array) -> pa.Array:
    """Raises `Rejected` for bytes that are not UTF-8."""
    kind = values.type
    if pa.types.is_list(kind):
        return json_of(values)
    if pa.types.is_binary(kind):
        return utf8(values)
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        endless = infinite(values)
        if endless.any():
            names = pc.if_else(ticks(values) > 0, "infinity", "-infinity")
            return pc.if_else(endless, names, text_of(pc.if_else(endless, None, values)))
        if getattr(kind, "tz", None):
            local = values.view(pa.timestamp("us")).cast(pa.string())
            return joined(pc.replace_substring(local, " ", "T"), "Z")
    return plain(values).cast(pa.string())


def json_of(values: pa.Array) -> pa.Array:
    kind = values.type
    if kind == JSON:
        return values.storage
    if pa.types.is_list(kind):
        return enclosed(values, json_of(values.flatten()).fill_null("null"), "[]")
    text = base64(values).cast(pa.string()) if pa.types.is_binary(kind) else text_of(values)
    if pa.types.is_floating(kind):
        return pc.if_else(pc.is_finite(values), text, joined('"', text, '"'))
    if pa.types.is_boolean(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        return text
    return plain(quote(text))


def enclosed(lists: pa.Array, items: pa.Array, brackets: str) -> pa.Array:
    """`items` are the texts of the flattened lists."""
    ends = np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy())
    regrouped = pa.ListArray.from_arrays(np.append(0, ends), items, mask=lists.is_null())
    return joined(brackets[0], pc.binary_join(regrouped, ","), brackets[1])


class Digits(NamedTuple):
    """Numbers as `figures` times ten to the `power`, with no zero at either end of the figures."""

    is_number: Flags
    is_negative: Flags
    figures: pa.Array
    power: Int64s

    @classmethod
    def of(cls, text: pa.Array) -> "Digits":
        parts = pc.extract_regex(text, _NUMBER).flatten()
        sign, whole, part, power = (each.fill_null("") for each in parts)
        written = joined(whole, part)
        shorn = pc.ascii_rtrim(written, "0")
        figures = pc.ascii_ltrim(shorn, "0")
        exponent = pc.if_else(pc.equal(power, ""), "0", power).cast(pa.int64()).to_numpy()
        shift = exponent - _sizes(part) + _sizes(written) - _sizes(shorn)
        is_zero = _sizes(figures) == 0
        is_negative = (_sizes(sign) > 0) & ~is_zero
        return cls(_sizes(written) > 0, is_negative, figures, np.where(is_zero, 0, shift))

    def fit(self, size: int, scale: int) -> Flags:
        is_zero = _sizes(self.figures) == 0
        is_short = _sizes(self.figures) + self.power <= size - scale
        return self.is_number & (is_zero | ((self.power >= -scale) & is_short))

    def equal(self, other: "Digits") -> Flags:
        same = flags(pc.equal(self.figures, other.figures)) & (self.power == other.power)
        return same & self.is_number & other.is_number

    def integers(self, chosen: Flags) -> pa.Array:
        """As decimals. The chosen ones are whole and have 38 digits at most; the rest are null."""
        zeros = pc.binary_repeat("0", np.where(chosen, self.power, 0))
        text = joined(pc.if_else(self.is_negative, "-0", "0"), self.figures, zeros)
        return pc.if_else(chosen, text, None).cast(pa.decimal128(38))


def plain_numbers(text: pa.Array) -> pa.Array:
    """One spelling for each number. Other text, such as NaN, is put in lower case."""
    digits = Digits.of(text)
    sign, power = pc.if_else(digits.is_negative, "-", ""), pa.array(digits.power).cast(pa.string())
    spelt = joined(sign, digits.figures, "e", power)
    return pc.if_else(digits.is_number, spelt, pc.ascii_lower(text))


def _sizes(text: pa.Array) -> Int64s:
    return pc.binary_length(text).to_numpy().astype(np.int64)

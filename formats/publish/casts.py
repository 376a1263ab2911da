"""From text to the type that a field was given. What would change on the way is rejected."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.errors import Rejected
from tailrace.core.kernels import Flags, spans
from tailrace.formats.json.faults import refuse

#: A double holds any number of so many digits.
_SAFE_DIGITS = 15
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?"
_DAY = r"\d{4}-\d\d-\d\d"
#: By the start of a type's name: what the text must be, and a pattern that all such text fits.
_FORMS = {
    "int": ("a whole number within its type's range", r"-?\d+"),
    "bool": ("true or false", "(?i)true|false|0|1"),
    "double": ("a number such as 1234.5", _NUMBER),
    "decimal": ("a number such as 1234.5, within its type's digits", _NUMBER),
    "date": ("a date such as 2026-01-31", _DAY),
    "timestamp": ("a time with its zone, such as 2026-01-31T12:00:00Z", rf"{_DAY}[T ].*[-+Z].*"),
}


def flags(array: pa.Array) -> Flags:
    return array.fill_null(False).to_numpy(zero_copy_only=False)


def from_text(text: pa.Array, kind: pa.DataType, name: str) -> pa.Array:
    """Blank text is null. Raises `Rejected`."""
    if kind == pa.string():
        return text
    what, pattern = next(form for start, form in _FORMS.items() if str(kind).startswith(start))
    reason = f"field {name} is not {what}"
    # Arrow reads hexadecimal integers, and lets them wrap. Only a fault is worth a pattern's time.
    data, bounds, _ = spans(text)
    if pa.types.is_integer(kind) and not (data[bounds[0] : bounds[-1]] > ord("9")).any():
        try:
            return text.cast(kind)
        except pa.ArrowInvalid:
            pass
    text = pc.utf8_trim_whitespace(text)
    text = pc.if_else(pc.equal(text, ""), None, text)
    refuse(flags(pc.invert(pc.match_substring_regex(text, f"^(?:{pattern})$"))), reason)
    if pa.types.is_decimal(kind):
        return _decimals(text, kind, reason)
    try:
        values = text.cast(kind)
    except pa.ArrowInvalid:
        raise Rejected([], reason) from None
    if kind == pa.float64():
        _check_doubles(text, values, name)
    return values


def _decimals(text: pa.Array, kind: pa.DataType, reason: str) -> pa.Array:
    """Arrow's parser and its rescaling both overflow in silence, so they get room to spare."""
    too_wide = pc.or_(
        pc.greater(pc.binary_length(text), 40),
        pc.match_substring_regex(text, r"[eE][-+]?0*([3-9]\d|[1-9]\d\d)$"),
    )
    whole_digits = rf"^[-+]?0*[1-9]\d{{{kind.precision - kind.scale}}}"
    refuse(flags(pc.or_(too_wide, pc.match_substring_regex(text, whole_digits))), reason)
    try:
        return text.cast(pa.decimal256(76, kind.scale)).cast(kind)
    except pa.ArrowInvalid:
        raise Rejected([], reason) from None


def _check_doubles(text: pa.Array, values: pa.Array, name: str) -> None:
    is_long = pc.greater(pc.binary_length(text), _SAFE_DIGITS)
    suspects = flags(pc.or_(is_long, pc.match_substring(text, "e", ignore_case=True)))
    if suspects.any():
        shortest = values.cast(pa.string())
        rows = np.flatnonzero(suspects & flags(pc.not_equal(text, shortest)))
        pairs = zip(rows, text.take(rows).to_pylist(), shortest.take(rows).to_pylist(), strict=True)
        if bad := [int(row) for row, given, kept in pairs if Decimal(given) != Decimal(kept)]:
            raise Rejected(bad, f"field {name} would be rounded as a double: make it a decimal")

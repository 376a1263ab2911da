"""From JSON values to the buffers of each flat Arrow type."""

import binascii
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.errors import Rejected
from tailrace.core.kernels import Bytes, Flags, Int32s, readonly, spans
from tailrace.formats.json.numbers import EXACT, MALFORMED, ROUNDED, TOO_LARGE, scaled, scaled_int64
from tailrace.formats.json.scan import LETTER_T
from tailrace.formats.json.short_numbers import short_doubles, short_integers
from tailrace.formats.json.strings import gather
from tailrace.formats.json.times import DAY, EARLIEST, LATEST, parse_iso
from tailrace.formats.json.values import ARRAY, BOOLEAN, NULL, NUMBER, OBJECT, STRING, Values
from tailrace.formats.text import unbase64

#: What a number counts in a timestamp column.
EpochUnit = Literal["s", "ms", "us", "ns"]

_MICROSECOND_DIGITS = {"s": 6, "ms": 3, "us": 0, "ns": 0}
KIND_NAMES = {
    NULL: "null or no value",
    STRING: "a string",
    NUMBER: "a number",
    BOOLEAN: "a boolean",
    OBJECT: "an object",
    ARRAY: "an array",
}
_UINT64_DIGITS = 20
_FLOAT = r"^[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|Infinity)$|^NaN$"
_UUID = r"^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$"
_BASE64 = r"^([[:alnum:]+/]{4})*([[:alnum:]+/]{2}(==)?|[[:alnum:]+/]{3}=?)?$"


@dataclass(frozen=True, slots=True)
class Column:
    """Values on their way into one field."""

    values: Values
    type: pa.DataType
    path: str
    epoch_unit: EpochUnit = "ms"
    #: Gains the path if a decimal or a time has finer digits than the type holds.
    rounded: set[str] = field(default_factory=set)

    def refuse(self, bad: Flags, detail: str = "") -> None:
        if bad.any():
            subject = f"column {self.path} of type {self._type_name}"
            reasons = {
                kind: f"{subject} got {name} {detail}".rstrip() for kind, name in KIND_NAMES.items()
            }
            kinds = self.values.kinds[bad].tolist()
            raise Rejected(np.flatnonzero(bad).tolist(), [reasons[kind] for kind in kinds])

    def expect(self, *allowed: int) -> None:
        bad = self.values.kinds != NULL
        for kind in allowed:
            bad &= self.values.kinds != kind
        self.refuse(bad)

    def only(self, *kinds: int) -> "Column":
        """With null for values of other kinds."""
        kept = self.values.kinds * np.isin(self.values.kinds, kinds)
        return replace(self, values=replace(self.values, kinds=kept))

    def text(self) -> pa.Array:
        return self.values.text(f"column {self.path}")

    def matching(self, pattern: str, detail: str) -> pa.Array:
        """The text, which must match."""
        text = self.text()
        matches = pc.match_substring_regex(text, pattern).fill_null(True)
        self.refuse(~matches.to_numpy(zero_copy_only=False), detail)
        return text

    def unquoted(self) -> Values:
        """The values with the same kinds, but strings as their bare text."""
        values = self.values
        if not (values.kinds == STRING).any():
            return values
        data, offsets, _ = gather(values.data, values.starts, values.ends, values.kinds)
        return Values(readonly(data), offsets[:-1], offsets[1:], values.kinds)

    @property
    def _type_name(self) -> str:
        return str(self.type).partition("<")[0] if self.type.num_fields else str(self.type)


def scalar_buffers(column: Column) -> list[pa.Buffer]:
    """The buffers after the validity bitmap. A null's slot holds zero or nothing."""
    for applies, read in _READERS:
        if applies(column.type):
            return [pa.py_buffer(buffer) for buffer in read(column)]
    raise TypeError(f"column {column.path}: JSON cannot be read as {column.type}")


def _strings(column: Column) -> list[Any]:
    data, offsets, _ = spans(column.text())
    return _varying(column, offsets, data)


def _varying(column: Column, offsets: Int32s, data: Bytes) -> list[Any]:
    large = column.type in (pa.large_string(), pa.large_binary())
    return [offsets.astype(np.int64) if large else offsets, data]


def _booleans(column: Column) -> list[Any]:
    column.expect(BOOLEAN, STRING)
    values = column.values
    if (values.kinds == STRING).any():
        text = column.matching("^([tT][rR][uU][eE]|[fF][aA][lL][sS][eE])$", "that is no boolean")
        return [pc.starts_with(pc.ascii_lower(text), "t").fill_null(False).buffers()[1]]
    return [
        np.packbits(values.data.take(values.starts, mode="clip") == LETTER_T, bitorder="little")
    ]


def _refuse_unread(column: Column, outcomes: Bytes) -> None:
    column.refuse(outcomes == MALFORMED, "that is no number")
    column.refuse(outcomes == TOO_LARGE, "that is out of range")


def _integers(column: Column) -> list[Any]:
    if column.type == pa.int64() and (short := short_integers(column.values)) is not None:
        return [short]
    column.expect(NUMBER, STRING)
    words, outcomes = scaled(column.unquoted(), 0, _UINT64_DIGITS)
    low, high = words.T
    numbers = low.astype(str(column.type))
    if column.type == pa.uint64():
        outcomes[high != 0] = TOO_LARGE
    else:
        outcomes[(high != low >> 63) | (numbers != low)] = TOO_LARGE
    if outcomes.any():
        _refuse_unread(column, outcomes)
        column.refuse(outcomes == ROUNDED, "with a fraction")
    return [numbers]


def _decimals(column: Column) -> list[Any]:
    column.expect(NUMBER, STRING)
    words, outcomes = scaled(column.unquoted(), column.type.scale, column.type.precision)
    _refuse_unread(column, outcomes)
    if (outcomes == ROUNDED).any():
        column.rounded.add(column.path)
    return [words]


def _floats(column: Column) -> list[Any]:
    if column.type == pa.float64() and (short := short_doubles(column.values)) is not None:
        return [short]
    column.expect(NUMBER, STRING)
    quoted = (column.values.kinds == STRING).any()
    text = column.matching(_FLOAT, "that is no number") if quoted else column.text()
    numbers = text.cast(column.type).fill_null(0).to_numpy()
    infinite = np.isinf(numbers)
    if infinite.any():
        meant = pc.ends_with(text, "Infinity").fill_null(False).to_numpy(zero_copy_only=False)
        column.refuse(infinite & ~meant, "that is out of range")
    return [numbers]


def _times(column: Column) -> list[Any]:
    """Numbers are days in a date column, and milliseconds in a time column."""
    column.expect(NUMBER, STRING)
    values = column.unquoted()
    date, time = column.type != pa.time64("us"), column.type != pa.date32()
    to_utc = date and time and column.type.tz is not None
    counts, sound, has_cut = parse_iso(values, date=date, time=time, to_utc=to_utc)
    column.refuse((values.kinds == STRING) & ~sound, "that is not in its ISO 8601 form")
    unit = 1 if time else DAY
    counts //= unit
    numeric = values.kinds == NUMBER
    if numeric.any():
        counted = column.epoch_unit if date and time else "ms"
        numbers, outcomes = scaled_int64(values, _MICROSECOND_DIGITS[counted] if time else 0)
        if counted == "ns":
            numbers, nanos = np.divmod(numbers, 1000)
            has_cut |= bool(nanos[numeric].any())
        column.refuse(numeric & (outcomes == ROUNDED), "with too fine a fraction")
        column.refuse(numeric & (outcomes != EXACT), "that is out of range")
        counts = np.where(numeric, numbers, counts)
    least, most = (EARLIEST // unit, LATEST // unit) if date else (0, DAY - 1)
    column.refuse((counts < least) | (counts > most), "that is out of range")
    if has_cut:
        column.rounded.add(column.path)
    return [counts if time else counts.astype(np.int32)]


def _joined(text: pa.Array) -> tuple[Any, Int32s]:
    data, offsets, _ = spans(text)
    return data[: offsets[-1]], offsets


def _uuids(column: Column) -> list[Any]:
    column.expect(STRING)
    text = column.matching(_UUID, "that is no UUID")
    digits, _ = _joined(pc.replace_substring(text, "-", "").fill_null("0" * 32))
    return [binascii.a2b_hex(digits)]


def _binaries(column: Column) -> list[Any]:
    column.expect(STRING)
    text = pc.ascii_rtrim(column.matching(_BASE64, "that is not base64"), "=").fill_null("")
    padding = pc.binary_repeat("=", -pc.binary_length(text).to_numpy().astype(np.int64) % 4)
    data, offsets, _ = spans(unbase64(pc.binary_join_element_wise(text, padding, ""))[0])
    if not pa.types.is_fixed_size_binary(column.type):
        return _varying(column, offsets, data)
    width, present = column.type.byte_width, column.values.kinds != NULL
    column.refuse(present & (np.diff(offsets) != width), "of another length")
    rows = np.zeros((len(text), width), np.uint8)
    rows[present] = data[: offsets[-1]].reshape(-1, width)
    return [rows]


def _one_of(*kinds: pa.DataType) -> Callable[[pa.DataType], bool]:
    return kinds.__contains__


_READERS: list[tuple[Callable[[pa.DataType], bool], Callable[[Column], list[Any]]]] = [
    (_one_of(pa.string(), pa.large_string()), _strings),
    (pa.types.is_integer, _integers),
    (_one_of(pa.float64(), pa.float32()), _floats),
    (pa.types.is_boolean, _booleans),
    (pa.types.is_decimal128, _decimals),
    (lambda kind: pa.types.is_timestamp(kind) and kind.unit == "us", _times),
    (_one_of(pa.date32(), pa.time64("us")), _times),
    (_one_of(pa.uuid()), _uuids),
    (_one_of(pa.binary(), pa.large_binary()), _binaries),
    (pa.types.is_fixed_size_binary, _binaries),
]

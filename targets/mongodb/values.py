"""Columns as BSON, with no Python object for a row."""

from decimal import Decimal, DecimalException
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from bson import Decimal128
from numpy.typing import NDArray

from tailrace.core.columns import among, interleave
from tailrace.core.errors import Rejected
from tailrace.core.kernels import Bytes, Int32s, column_of, spans
from tailrace.core.schemas import JSON
from tailrace.formats.json import values as json
from tailrace.formats.json.faults import Faults, in_parents, refuse
from tailrace.formats.json.strings import offsets_of
from tailrace.formats.typed.nesting import items, valid_rows

DOUBLE, STRING, DOCUMENT, ARRAY, BINARY = range(1, 6)
BOOLEAN, DATE, NULL, INT32, INT64, DECIMAL = 8, 9, 10, 16, 18, 19
#: MongoDB's limit, less the document that holds the column.
MOST_LEVELS = 99
_EXPONENT_BIAS, _EXPONENT_SHIFT = 6176, 49
_MS_PER_DAY = 86_400_000
_TOO_WIDE = "a number is past what a BSON decimal holds, which is 34 digits"


class Encoded(NamedTuple):
    kinds: Bytes
    #: Binary, and empty for a null.
    payloads: pa.Array


def join(*parts: pa.Array | bytes) -> pa.Array:
    return pc.binary_join_element_wise(*parts, b"")


def elements(name: str, values: Encoded) -> pa.Array:
    return join(_packed(values.kinds), name.encode() + b"\0", values.payloads)


def documents(*parts: pa.Array | bytes) -> pa.Array:
    """Documents that hold these elements, of which some are columns."""
    sizes = sum(len(p) if isinstance(p, bytes) else np.diff(spans(p)[1]) for p in parts)
    return join(_packed(np.asarray(sizes + 5, "<i4")), *parts, b"\0")


def encode(column: pa.Array, meaning: str | None = None) -> Encoded:
    """Times lose what is finer than a millisecond. Raises `Rejected`."""
    if column.null_count:
        rows = np.flatnonzero(valid_rows(column))
        with among(rows):
            return _merged(len(column), [(rows, encode(column.drop_null(), meaning))])
    kind = column.type
    if not len(column):
        return _merged(0, [])
    if kind == JSON:
        return _json(json.Values.of(column), MOST_LEVELS)
    if pa.types.is_list(kind):
        offsets, inner = items(column)
        with in_parents(offsets):
            return _nested(ARRAY, offsets, _indexes(offsets), encode(inner, meaning))
    if meaning == "decimal":
        return _each(column, decimals_only=True)
    if pa.types.is_decimal(kind):
        return _decimals(column)
    if pa.types.is_string(kind) or pa.types.is_time(kind):
        text = column.cast(pa.string()).view(pa.binary())
        return _all(STRING, join(_packed(np.diff(spans(text)[1]) + 1), text, b"\0"))
    if pa.types.is_binary(kind):
        return _all(BINARY, join(_packed(np.diff(spans(column)[1])), b"\0", column))
    if pa.types.is_temporal(kind):
        ticks = column.view(f"int{kind.bit_width}").to_numpy()
        limits = np.iinfo(ticks.dtype)
        refuse((ticks <= limits.min + 1) | (ticks == limits.max), "BSON has no infinite date")
        ms = ticks.astype("<i8") * _MS_PER_DAY if pa.types.is_date(kind) else ticks // 1000
        return _all(DATE, _packed(ms))
    return _numbers(column.to_numpy(zero_copy_only=False))


def _numbers(numbers: NDArray) -> Encoded:
    if numbers.dtype == np.bool_:
        return _all(BOOLEAN, _packed(numbers))
    if numbers.dtype.kind == "f":
        return _all(DOUBLE, _packed(numbers.astype("<f8")))
    if np.can_cast(numbers.dtype, np.int32):
        return _all(INT32, _packed(numbers.astype("<i4")))
    if numbers.dtype != np.uint64 or not (huge := numbers >= 2**63).any():
        return _all(INT64, _packed(numbers.astype("<i8")))
    words = np.full((huge.sum(), 2), _EXPONENT_BIAS << _EXPONENT_SHIFT, "<u8")
    words[:, 0] = numbers[huge]
    parts = [
        (np.flatnonzero(~huge), _numbers(numbers[~huge])),
        (np.flatnonzero(huge), _all(DECIMAL, _packed(words))),
    ]
    return _merged(len(numbers), parts)


def _decimals(column: pa.Array) -> Encoded:
    unscaled = column.view(pa.decimal128(38, 0))
    size = pc.abs(unscaled)
    if pc.any(pc.greater_equal(size, pa.scalar(Decimal(10**34), size.type))).as_py():
        return _each(column.cast(pa.string()), decimals_only=True)
    words = np.frombuffer(size.buffers()[1], "<u8", 2 * len(size)).reshape(-1, 2).copy()
    negative = pc.not_equal(size, unscaled).to_numpy(zero_copy_only=False)
    words[:, 1] |= np.uint64(_EXPONENT_BIAS - column.type.scale << _EXPONENT_SHIFT)
    words[negative, 1] |= np.uint64(1 << 63)
    return _all(DECIMAL, _packed(words))


def _each(texts: pa.Array, *, decimals_only: bool = False) -> Encoded:
    """Numbers one by one, each in the first type that holds its digits."""
    kinds, payloads, wide = np.full(len(texts), DECIMAL, np.uint8), [], []
    for row, text in enumerate(texts.to_pylist()):
        try:
            number, whole = Decimal(text), text.lstrip("-").isdigit()
            if not decimals_only and whole and -(2**63) <= number < 2**63:
                kinds[row] = INT64
                payloads.append(int(number).to_bytes(8, "little", signed=True))
            elif not decimals_only and not whole and Decimal(repr(float(text))) == number:
                kinds[row] = DOUBLE
                payloads.append(np.float64(text).tobytes())
            else:
                payloads.append(Decimal128(text).bid)
        except (DecimalException, ValueError):
            wide.append(row)
    if wide:
        raise Rejected(wide, _TOO_WIDE)
    return Encoded(kinds, pa.array(payloads, pa.binary()))


def _json(values: json.Values, levels: int) -> Encoded:
    parts, faults = [], Faults()
    for kind in (json.STRING, json.NUMBER, json.BOOLEAN, json.OBJECT, json.ARRAY):
        if len(rows := np.flatnonzero(values.kinds == kind)):
            with faults, among(rows):
                parts.append((rows, _json_of_kind(values.take(rows), kind, levels)))
    faults.check()
    return _merged(len(values), parts)


def _json_of_kind(values: json.Values, kind: int, levels: int) -> Encoded:
    if kind == json.STRING:
        return encode(values.text("a JSON string"))
    if kind == json.BOOLEAN:
        return _numbers(values.data[values.starts] == json.BOOLEAN)
    if kind == json.NUMBER:
        return _json_numbers(values)
    refuse(np.full(len(values), not levels), "JSON is nested deeper than MongoDB's 100 levels")
    members = values.split(kind)
    offsets = members.offsets
    if kind == json.ARRAY:
        with in_parents(offsets):
            return _nested(ARRAY, offsets, _indexes(offsets), _json(members.values, levels - 1))
    names, codes = members.distinct_names()
    kept = members.last_of_each(codes)
    with members.blaming_parents(kept):
        with_nul = np.array(["\0" in name for name in names], np.bool_)
        refuse(with_nul[codes[kept]], "a BSON name cannot hold a NUL")
        inner = _json(members.values.take(kept), levels - 1)
    labels = pa.array(names, pa.binary()).take(codes[kept])
    return _nested(DOCUMENT, np.searchsorted(kept, offsets), labels, inner)


def _json_numbers(values: json.Values) -> Encoded:
    text, fractional = values.text("a number"), values.fractional()
    sizes = values.ends - values.starts
    integers = np.flatnonzero(~fractional & (sizes <= 18))
    # A double keeps any 15 digits, and any number that is its own shortest text.
    doubles = np.flatnonzero(fractional)
    written = text.take(doubles)
    numbers = written.cast(pa.float64())
    same = pc.match_substring_regex(written, r"^[-.0-9]{1,16}$")
    if same.false_count:
        same = pc.or_(same, pc.equal(numbers.cast(pa.string()), written))
    doubles = doubles[same.to_numpy(zero_copy_only=False)]
    left = np.ones(len(values), np.bool_)
    left[integers] = left[doubles] = False
    with among(others := np.flatnonzero(left)):
        parts = [
            (others, _each(text.take(others))),
            (integers, _numbers(text.take(integers).cast(pa.int64()).to_numpy())),
            (doubles, _numbers(numbers.filter(same).to_numpy())),
        ]
    return _merged(len(values), parts)


def _indexes(offsets: Int32s) -> pa.Array:
    places = np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))
    return pa.array(places).cast(pa.string()).view(pa.binary())


def _nested(kind: int, offsets: NDArray, names: pa.Array, inner: Encoded) -> Encoded:
    data, bounds, _ = spans(join(_packed(inner.kinds), names, b"\0", inner.payloads))
    everyone = np.ones(len(offsets) - 1, np.bool_)
    return _all(kind, documents(column_of(pa.binary(), data, bounds[offsets], everyone)))


def _merged(count: int, parts: list[tuple[NDArray, Encoded]]) -> Encoded:
    """Each part at its rows, and null in the others."""
    parts = [(rows, part) for rows, part in parts if len(rows)]
    if parts and len(parts[0][0]) == count:
        return parts[0][1]
    kinds, sizes = np.full(count, NULL, np.uint8), np.zeros(count, np.int64)
    for rows, part in parts:
        kinds[rows], sizes[rows] = part.kinds, np.diff(spans(part.payloads)[1])
    data = np.empty(0, np.uint8)
    if parts:
        places, payloads = [rows for rows, _ in parts], [part.payloads for _, part in parts]
        data = spans(interleave(pa.binary(), places, payloads))[0]
    return Encoded(kinds, column_of(pa.binary(), data, offsets_of(sizes), np.ones(count, np.bool_)))


def _all(kind: int, payloads: pa.Array) -> Encoded:
    return Encoded(np.full(len(payloads), kind, np.uint8), payloads)


def _packed(numbers: NDArray) -> pa.Array:
    """The bytes of each number, or of each row of numbers."""
    width = numbers.nbytes // len(numbers) if len(numbers) else 1
    offsets = np.arange(0, numbers.nbytes + 1, width, dtype=np.int32)
    data = np.ascontiguousarray(numbers).reshape(-1).view(np.uint8)
    return column_of(pa.binary(), data, offsets, np.ones(len(numbers), np.bool_))

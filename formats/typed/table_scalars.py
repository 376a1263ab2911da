"""Scalars with a schema into a column of a given type, where no text is needed on the way."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.columns import Data
from tailrace.formats.json.faults import refuse
from tailrace.formats.json.times import DAY, EARLIEST, LATEST
from tailrace.formats.typed.decimals import scale_of, to_arrow_decimal
from tailrace.formats.typed.logical import logical_type, to_logical
from tailrace.formats.typed.nesting import is_instant, valid_rows

STRINGS = (pa.string(), pa.large_string())
_BINARIES = (pa.binary(), pa.large_binary())
_UINT64_DIGITS = 20
_MICROSECONDS_IN = {"ms": 1000, "us": 1}


def convert_directly(data: Data, kind: pa.DataType) -> pa.Array | None:
    """The values as `kind`, or None if the rules for JSON should decide. Raises `Rejected`."""
    source = logical_type(data.schema)
    if (scale := scale_of(data.schema)) is not None:
        return _decimals(data.array, scale, kind)
    if pa.types.is_temporal(source):
        return _times(data, kind) if pa.types.is_temporal(kind) or kind in STRINGS else None
    if source == pa.binary() and kind not in STRINGS:
        return _bytes(data.array, kind)
    return data.array.cast(kind) if _widens(source, kind) else None


def loses_nanoseconds(data: Data, kind: pa.DataType) -> bool:
    """Whether `convert_directly` cuts any of these values."""
    if is_instant(data.schema):
        counts = data.array.flatten()[1]
    elif pa.types.is_timestamp(kind) and getattr(logical_type(data.schema), "unit", "") == "ns":
        counts = data.array
    else:
        return False
    return bool((counts.fill_null(0).to_numpy() % 1000).any())


def _widens(source: pa.DataType, kind: pa.DataType) -> bool:
    if pa.types.is_integer(source) and pa.types.is_decimal(kind):
        return kind.precision - kind.scale >= _UINT64_DIGITS
    if pa.types.is_signed_integer(source) and pa.types.is_signed_integer(kind):
        return source.bit_width <= kind.bit_width
    if pa.types.is_floating(kind) and (pa.types.is_integer(source) or source == pa.float32()):
        return source == kind or source.bit_width < kind.bit_width
    return source == kind or (source == pa.string() and kind in STRINGS)


def _decimals(unscaled: pa.Array, scale: int, kind: pa.DataType) -> pa.Array | None:
    if not pa.types.is_decimal128(kind) or not 0 <= kind.scale - scale < kind.precision:
        return None
    fitting = pa.decimal128(kind.precision - kind.scale + scale, scale)
    return to_arrow_decimal(unscaled, fitting).cast(kind)


def _bytes(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """As JSON they would be base64, which can pass for a number."""
    if kind in _BINARIES:
        return array.cast(kind)
    stored = kind.storage_type if kind == pa.uuid() else kind
    if not pa.types.is_fixed_size_binary(stored):
        refuse(valid_rows(array), "got bytes")
    lengths = pc.binary_length(array).fill_null(stored.byte_width).to_numpy()
    refuse(lengths != stored.byte_width, "got bytes of another length")
    return array.cast(stored).cast(kind)


def _times(data: Data, kind: pa.DataType) -> pa.Array:
    """A date in a timestamp column is its midnight. With no zone, a time counts as UTC."""
    times, valid = to_logical(data), valid_rows(data.array)
    source = times.type
    if pa.types.is_time(source):
        if kind not in STRINGS and kind != pa.time64("us"):
            refuse(valid, "got a time of day")
        return times.cast(kind)
    is_date = pa.types.is_date(source)
    if not (kind in STRINGS or pa.types.is_timestamp(kind) or kind == source):
        refuse(valid, "got a date" if is_date else "got a timestamp")
    counts = times.view(data.array.type if is_date else pa.int64()).fill_null(0).to_numpy()
    if is_date or source.unit != "ns":
        unit = DAY if is_date else _MICROSECONDS_IN[source.unit]
        refuse((counts < EARLIEST // unit) | (counts > LATEST // unit), "got a time out of range")
        microseconds = counts.astype(np.int64) * unit
    else:
        microseconds = counts // 1000
    if pa.types.is_timestamp(kind):
        return pa.array(microseconds, pa.timestamp("us", kind.tz), mask=~valid).cast(kind)
    if is_date:
        return times.cast(kind)
    text = pc.replace_substring(times.view(pa.timestamp(source.unit)).cast(pa.string()), " ", "T")
    return pc.binary_join_element_wise(text, "Z" if source.tz else "", "").cast(kind)

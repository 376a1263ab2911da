"""The Protobuf messages and enums that are read as single values."""

from collections.abc import Mapping
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor

from tailrace.core.columns import Data, interleave, rows_by
from tailrace.core.kernels import Int64s
from tailrace.core.schemas import (
    DATE,
    DECIMAL,
    INSTANT,
    PRECISION_PARAMETER,
    TIME,
    Schema,
)
from tailrace.formats.binary.columns import Convert, Refuse
from tailrace.formats.typed.decimals import MAX_BYTES, MAX_DIGITS, to_text

TimeOfDay = Literal["millis", "micros", "cut"]

#: The messages that stand for JSON.
DYNAMIC = {f"google.protobuf.{name}" for name in ("Struct", "Value", "ListValue")}
_WRAPPERS = {
    f"google.protobuf.{name}Value"
    for name in ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
}

_FIRST_SECOND, _LAST_SECOND = -62_135_596_800, 253_402_300_799
_BILLION = 10**9
_MAX_RESCALED_DIGITS, _MAX_RESCALED_BYTES = 100, 128

_INT32 = FieldDescriptor.TYPE_INT32
_INSTANT = Schema(
    "struct", name=INSTANT, fields=(("seconds", Schema("int64")), ("nanos", Schema("int32")))
)


def logical_type(
    message: Descriptor, meta: Mapping[str, str], time_of_day: TimeOfDay
) -> tuple[Schema, Convert] | None:
    """`meta` has the parameters of the field's `confluent.field_meta`.

    A message with the name of one of these, but with other fields, is an ordinary message.
    """
    types = [
        None if field.is_repeated or field.has_presence else field.type for field in message.fields
    ]
    match message.full_name, types:
        case "google.protobuf.Timestamp", [FieldDescriptor.TYPE_INT64, FieldDescriptor.TYPE_INT32]:
            names = [field.name for field in message.fields]
            return (_INSTANT, _instants) if names == ["seconds", "nanos"] else None
        case "google.type.Date", _ if types == [_INT32] * 3:
            return Schema("int32", name=DATE), _dates
        case "google.type.TimeOfDay", _ if types == [_INT32] * 4:
            in_micros = time_of_day == "micros"
            schema = (
                Schema("int64", name="time-micros") if in_micros else Schema("int32", name=TIME)
            )
            return schema, partial(_times, time_of_day)
        case "confluent.type.Decimal", _ if types == [
            FieldDescriptor.TYPE_BYTES,
            FieldDescriptor.TYPE_UINT32,
            _INT32,
        ]:
            return _decimal(meta)
    return None


def is_wrapper(message: Descriptor) -> bool:
    plain = [not (f.is_repeated or f.has_presence) for f in message.fields]
    return message.full_name in _WRAPPERS and plain == [True]


def unwrap(wrapper: Data, _refuse: Refuse) -> pa.Array:
    return wrapper.array.flatten()[0]


def enum_names(enum: EnumDescriptor) -> Convert:
    numbers = pa.array([value.number for value in enum.values], pa.int32())
    names = pa.array([value.name for value in enum.values], pa.string())
    prefix, closed = f"UNKNOWN_ENUM_VALUE_{enum.name}_", enum.is_closed

    def convert(data: Data, refuse: Refuse) -> pa.Array:
        known = names.take(pc.index_in(data.array, numbers))
        if known.null_count == data.array.null_count:
            return known
        if closed:
            unknown = pc.and_(known.is_null(), data.array.is_valid())
            refuse(unknown.to_numpy(zero_copy_only=False), "the enum has no value with that number")
        made_up = pc.binary_join_element_wise(prefix, data.array.cast(pa.string()), "")
        return pc.coalesce(known, made_up)

    return convert


def _numbers(message: Data) -> list[Int64s]:
    return [part.fill_null(0).to_numpy().astype(np.int64) for part in message.array.flatten()]


def _nulls(message: Data) -> np.ndarray:
    return message.array.is_null().to_numpy(zero_copy_only=False)


def _instants(message: Data, refuse: Refuse) -> pa.Array:
    seconds, nanos = _numbers(message)
    bad = (seconds < _FIRST_SECOND) | (seconds > _LAST_SECOND) | (nanos < 0) | (nanos >= _BILLION)
    refuse(bad, "the Timestamp's seconds or nanos are out of range")
    return message.array


def _dates(message: Data, refuse: Refuse) -> pa.Array:
    year, month, day = _numbers(message)
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    real = (year >= 1) & (year <= 9999) & (month >= 1) & (month <= 12)
    real &= days.astype("datetime64[M]") == months
    refuse(~real & ~_nulls(message), "the Date is not a whole, real date")
    return pa.array(days.astype(np.int32), mask=~real)


def _times(time_of_day: TimeOfDay, message: Data, refuse: Refuse) -> pa.Array:
    total = np.zeros(len(message), np.int64)
    for part, limit in zip(_numbers(message), (24, 60, 60, _BILLION), strict=True):
        refuse((part < 0) | (part >= limit), "the TimeOfDay is not within a day")
        total = total * limit + part
    unit, kind = (1000, pa.int64()) if time_of_day == "micros" else (1_000_000, pa.int32())
    if time_of_day != "cut":
        reason = f"the TimeOfDay is finer than {time_of_day}: see tailrace.time.of.day"
        refuse(total % unit != 0, reason)
    return pa.array(total // unit, mask=_nulls(message)).cast(kind, safe=False)


def _unscaled(message: Data) -> pa.Array:
    """Protobuf leaves out a zero's bytes."""
    unscaled = message.array.flatten()[0]
    return pc.if_else(pc.equal(pc.binary_length(unscaled), 0), b"\0", unscaled)


def _decimal_texts(message: Data, refuse: Refuse) -> pa.Array:
    unscaled, scales = _unscaled(message), message.array.flatten()[2].fill_null(0).to_numpy()
    sizes = pc.binary_length(unscaled).fill_null(0).to_numpy()
    beyond = (sizes > MAX_BYTES) | (scales > MAX_DIGITS) | (scales < -MAX_DIGITS)
    refuse(beyond, f"the Decimal's digits or scale are beyond {MAX_DIGITS}")
    unscaled, scales = pc.if_else(beyond, None, unscaled), np.where(beyond, 0, scales)
    groups = rows_by(scales)
    texts = [to_text(unscaled.take(rows), int(scales[rows[0]])) for rows in groups]
    return interleave(pa.string(), groups, texts)


def _decimals(scale: int, message: Data, refuse: Refuse) -> pa.Array:
    unscaled, scales = _unscaled(message), message.array.flatten()[2]
    shifts = scale - scales.fill_null(scale).to_numpy().astype(np.int64)
    if shifts.any():
        others = pa.array(shifts != 0)
        values = map(_rescale, unscaled.filter(others).to_pylist(), shifts[shifts != 0].tolist())
        unscaled = pc.replace_with_mask(unscaled, others, pa.array(values, pa.binary()))
        refuse(
            unscaled.is_null().to_numpy(zero_copy_only=False) & (shifts != 0),
            f"the Decimal does not fit the scale {scale} that its field_meta gives",
        )
    return unscaled


def _rescale(unscaled: bytes, shift: int) -> bytes | None:
    if abs(shift) > _MAX_RESCALED_DIGITS or len(unscaled) > _MAX_RESCALED_BYTES:
        return None
    number = int.from_bytes(unscaled, signed=True) * 10 ** max(shift, 0)
    number, lost = divmod(number, 10 ** max(-shift, 0))
    size = max(number, ~number).bit_length() // 8 + 1
    return None if lost else number.to_bytes(size, signed=True)


def _decimal(meta: Mapping[str, str]) -> tuple[Schema, Convert]:
    scale, precision = (meta.get(name, "") for name in ("scale", "precision"))
    if not (scale.removeprefix("-").isdecimal() and len(scale) < 10):
        # Each value has a scale of its own, which Connect's Decimal cannot hold.
        return Schema("string"), _decimal_texts
    parameters = {"scale": scale} | (
        {PRECISION_PARAMETER: precision} if precision.isdecimal() else {}
    )
    schema = Schema("bytes", name=DECIMAL, parameters=tuple(parameters.items()))
    return schema, partial(_decimals, int(scale))

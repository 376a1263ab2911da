"""The transform that converts between the forms of a timestamp."""

from dataclasses import replace
from functools import partial
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import model_validator

from tailrace.config.keys import REQUIRED, key
from tailrace.core.columns import Data
from tailrace.core.errors import InvalidConfig
from tailrace.core.kernels import Flags, Int64s
from tailrace.core.parts import Part
from tailrace.core.schemas import DATE, TIME, TIMESTAMP, Schema
from tailrace.formats.json.faults import refuse
from tailrace.formats.text import MS_PER_DAY
from tailrace.formats.transforms.checks import naming, refuse_all
from tailrace.formats.transforms.date_parsing import parse_dates
from tailrace.formats.transforms.date_patterns import DatePattern
from tailrace.formats.transforms.date_printing import print_dates
from tailrace.formats.transforms.instants import instants, integers, saturated, time_name
from tailrace.formats.transforms.objects import fields_of, key_and_value
from tailrace.formats.transforms.schemaless import convert_each, without_schema
from tailrace.formats.transforms.settings import FieldSettings
from tailrace.formats.transforms.structs import converted_default
from tailrace.formats.typed.nesting import NANOS_PER_MS, valid_rows

_SCHEMAS = {
    (target, optional): replace(schema, optional=optional)
    for optional in (False, True)
    for target, schema in {
        "string": Schema("string"),
        "unix": Schema("int64"),
        "Date": Schema("int32", name=DATE, version=1),
        "Time": Schema("int32", name=TIME, version=1),
        "Timestamp": Schema("int64", name=TIMESTAMP, version=1),
    }.items()
}
_PER_MS = {"milliseconds": 1, "microseconds": 1000, "nanoseconds": NANOS_PER_MS}
_NO_TIMESTAMP = "expected a string, an int64 or a type of time"


class TimestampConverterSettings(FieldSettings):
    field: str | None = key("field", None, "The field to convert. Unset, the whole is converted.")
    target: Literal["string", "unix", "Date", "Time", "Timestamp"] = key(
        "target.type", REQUIRED, "The form to convert to."
    )
    pattern: DatePattern | None = key(
        "format", None, "The SimpleDateFormat pattern of strings that are read or written."
    )
    precision: Literal["seconds", "milliseconds", "microseconds", "nanoseconds"] = key(
        "unix.precision", "milliseconds", "The unit of numbers that are read or written."
    )

    @model_validator(mode="after")
    def _strings_have_a_format(self) -> Self:
        if self.target == "string" and not self.pattern:
            raise InvalidConfig({"format": "is required when target.type is string"})
        return self


def _is_timestamp(schema: Schema) -> bool:
    return schema.type in ("string", "int64") or time_name(schema) is not None


def _toward_zero(counts: Int64s, divisor: int) -> Int64s:
    return (counts + (counts < 0) * (divisor - 1)) // divisor


def _read(
    settings: TimestampConverterSettings, data: Data, valid: Flags
) -> tuple[Int64s, Int64s | int]:
    if time_name(data.schema):
        return instants(data)
    if data.schema.type == "int64":
        if settings.precision == "seconds":
            return saturated(integers(data.array), 1000), 0
        return _toward_zero(integers(data.array), _PER_MS[settings.precision]), 0
    if data.schema.type == "string" and settings.pattern:
        return parse_dates(data.array, settings.pattern), 0
    is_text = data.schema.type == "string"
    refuse(valid, "a string cannot be read unless format is set" if is_text else _NO_TIMESTAMP)
    return np.zeros(len(data), np.int64), 0


def _convert_typed(settings: TimestampConverterSettings, data: Data) -> pa.Array:
    valid = valid_rows(data.array)
    millis, nanos = _read(settings, data, valid)
    match settings.target:
        case "string":
            text = print_dates(millis, settings.pattern or "")
            return text if valid.all() else pc.if_else(valid, text, None)
        case "unix" if settings.precision == "seconds":
            counts = _toward_zero(millis, 1000)
        case "unix":
            per_ms = _PER_MS[settings.precision]
            counts = saturated(millis, per_ms, nanos // (NANOS_PER_MS // per_ms))
        case "Date":
            counts = (millis // MS_PER_DAY).astype(np.int32)
            refuse(valid & (counts != millis // MS_PER_DAY), "the date is out of range")
        case "Time":
            counts = (millis % MS_PER_DAY).astype(np.int32)
        case "Timestamp":
            counts = millis
    return pa.array(counts, mask=None if valid.all() else ~valid)


def _converted(settings: TimestampConverterSettings, data: Data) -> Data:
    schema = _SCHEMAS[settings.target, data.schema.optional]
    return Data(convert_each(data, schema.arrow, partial(_convert_typed, settings)), schema)


def _convert_field(settings: TimestampConverterSettings, name: str, data: Data) -> Data:
    fields = fields_of(data, settings.defaults)
    if fields.has(name):
        with naming(name):
            field = fields.get(name)
            if field.schema.type != "json" and not _is_timestamp(field.schema):
                refuse(fields.present, _NO_TIMESTAMP)
            converted = _converted(settings, field)
        fields.put(name, converted)
    if data.schema.default is None:
        return fields.close(data.schema)
    default = converted_default(data, partial(_convert_field, settings, name))
    return fields.close(replace(data.schema, default=default))


def _convert(settings: TimestampConverterSettings, data: Data, _part: Part) -> Data:
    if settings.field:
        return _convert_field(settings, settings.field, data)
    if data.schema.type == "json":
        return without_schema(_converted(settings, data))
    if not _is_timestamp(data.schema):
        refuse_all(data, _NO_TIMESTAMP)
    return _converted(settings, data)


TIMESTAMP_CONVERTER_KEY, TIMESTAMP_CONVERTER_VALUE = key_and_value(
    TimestampConverterSettings, _convert
)

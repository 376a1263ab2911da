"""Arrow's types as the schemas that the JSON and Avro encoders take, with nothing lost."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.columns import Data
from tailrace.core.errors import Fatal, Rejected
from tailrace.core.kernels import column_of, readonly
from tailrace.core.schemas import DECIMAL, JSON, PRECISION_PARAMETER, TEMPORAL, Schema
from tailrace.formats.json.faults import in_parents, refuse
from tailrace.formats.json.strings import utf8
from tailrace.formats.json.syntax import checked
from tailrace.formats.publish.blocks import NOT_UTF8
from tailrace.formats.typed import decimals
from tailrace.formats.typed.nesting import items, nested, valid_rows

_PLAIN: dict[str, Any] = {
    **{name: name for name in ("int8", "int16", "int32", "int64", "uint64", "string")},
    **{"uint8": "int16", "uint16": "int32", "uint32": "int64", "bool": "boolean"},
    **{"halffloat": "float32", "float": "float32", "double": "float64"},
    **dict.fromkeys(("large_string", "string_view", "null"), "string"),
    **dict.fromkeys(("binary", "large_binary", "binary_view", "fixed_size_binary"), "bytes"),
}
_TEMPORAL_NAMES = {kind: name for name, kind in TEMPORAL.items()}


def to_data(array: pa.Array, name: str, *, for_text: bool, optional: bool = True) -> Data:
    """`for_text` spells decimals out, and dates and times as ISO 8601. `name` is the field's."""
    data = _convert(array, name, for_text)
    return Data(data.array, replace(data.schema, optional=optional))


def _convert(array: pa.Array, name: str, for_text: bool) -> Data:
    kind = array.type
    if plain := _PLAIN.get(str(kind).partition("[")[0]):
        schema = Schema(plain)
        array = array.cast(schema.arrow)
        if plain == "string":  # Neither CSV's reader nor Parquet's has checked it.
            array = utf8(array.view(pa.binary()), f"field {name} is {NOT_UTF8}")
        return Data(array, schema)
    if pa.types.is_dictionary(kind):
        return _convert(array.dictionary_decode(), name, for_text)
    if isinstance(kind, pa.JsonType):
        return Data(checked(array.storage.cast(pa.string())))
    if isinstance(kind, pa.UuidType):
        return Data(pa.array([each and str(each) for each in array.to_pylist()], pa.string()))
    if isinstance(kind, pa.BaseExtensionType):
        return _convert(array.storage, name, for_text)
    if pa.types.is_decimal(kind):
        if for_text:
            return Data(pa.ExtensionArray.from_storage(JSON, array.cast(pa.string())))
        return _decimal(array)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind):
        return _iso(array) if for_text else _temporal(array, name)
    if pa.types.is_struct(kind):
        children = [
            to_data(child, field.name, for_text=for_text, optional=field.nullable)
            for field, child in zip(kind, array.flatten(), strict=True)
        ]
        fields = tuple((f.name, child.schema) for f, child in zip(kind, children, strict=True))
        schema = Schema("struct", fields=fields)
        return Data(nested(schema.arrow, valid_rows(array), [c.array for c in children]), schema)
    if pa.types.is_map(kind) or hasattr(kind, "value_field"):
        return _collection(array, name, for_text)
    raise Fatal(f"field {name} has the type {kind}, which cannot be published: cast it first")


def _collection(array: pa.Array, name: str, for_text: bool) -> Data:
    is_map = pa.types.is_map(array.type)
    offsets, inner = items(array if is_map else array.cast(pa.list_(array.type.value_field)))
    with in_parents(offsets):
        keys = [to_data(inner.field(0), name, for_text=for_text, optional=False)] if is_map else []
        values = to_data(inner.field(1) if is_map else inner, name, for_text=for_text)
    schema = Schema("array", values=values.schema)
    if keys:
        schema = replace(schema, type="map", keys=keys[0].schema)
    children = [each.array for each in (*keys, values)]
    return Data(nested(schema.arrow, valid_rows(array), children, offsets), schema)


def _decimal(array: pa.Array) -> Data:
    kind, width = array.type, array.type.byte_width
    words = readonly(array.buffers()[1] or b"")[array.offset * width :][: len(array) * width]
    big_endian = np.ascontiguousarray(words.reshape(-1, width)[:, ::-1]).ravel()
    bounds = np.arange(len(array) + 1, dtype=np.int32) * width
    unscaled = decimals.shortest(column_of(pa.binary(), big_endian, bounds, valid_rows(array)))
    parameters = ("scale", str(kind.scale)), (PRECISION_PARAMETER, str(kind.precision))
    return Data(unscaled, Schema("bytes", name=DECIMAL, parameters=parameters))


def _iso(array: pa.Array) -> Data:
    kind = array.type
    if not pa.types.is_timestamp(kind):
        text = array.cast(pa.string())
    else:
        text = array.view(pa.timestamp(kind.unit)).cast(pa.string())
        text = pc.replace_substring(text, " ", "T")
        text = pc.binary_join_element_wise(text, "Z", "") if kind.tz else text
    beyond = pc.starts_with(text, "<").fill_null(False).to_numpy(zero_copy_only=False)
    refuse(beyond, "a date or time is out of range")
    return Data(text)


def _temporal(array: pa.Array, name: str) -> Data:
    kind = array.type
    if pa.types.is_timestamp(kind):
        kind = pa.timestamp("ms" if kind.unit == "s" else kind.unit, kind.tz and "UTC")
    elif pa.types.is_time(kind):
        kind = pa.time32("ms") if kind.bit_width == 32 else pa.time64("us")
    else:
        kind = pa.date32()
    schema = Schema("int32" if kind.bit_width == 32 else "int64", name=_TEMPORAL_NAMES[kind])
    try:
        return Data(array.cast(kind).view(schema.arrow), schema)
    except pa.ArrowInvalid:
        raise Rejected([], f"field {name} is finer or later than Avro can hold") from None

"""PostgreSQL's types: those of new columns, and what existing ones hold."""

from dataclasses import replace

import pyarrow as pa

from tailrace.core.changes import meaning_of
from tailrace.core.schemas import JSON
from tailrace.targets.sql.stored import DAY, Type

_DECLARED = {
    pa.bool_(): "boolean",
    **dict.fromkeys((pa.int8(), pa.uint8(), pa.int16()), "smallint"),
    **dict.fromkeys((pa.uint16(), pa.int32()), "integer"),
    **dict.fromkeys((pa.uint32(), pa.int64()), "bigint"),
    pa.uint64(): "numeric(20)",
    pa.float32(): "real",
    pa.float64(): "double precision",
    pa.string(): "text",
    pa.binary(): "bytea",
    pa.date32(): "date",
    pa.time64("us"): "time",
}
#: From 4714 BC. The server checks the upper ends.
_FIRST_DAY = -2_440_588
_FIXED = {
    "bool": Type("boolean", ""),
    "int2": Type("integer", "", pa.int16(), (-(1 << 15), (1 << 15) - 1)),
    "int4": Type("integer", "", pa.int32(), (-(1 << 31), (1 << 31) - 1)),
    "int8": Type("integer", "", pa.int64(), (-(1 << 63), (1 << 63) - 1)),
    "float4": Type("float", "", pa.float32()),
    "float8": Type("float", "", pa.float64()),
    "money": Type("decimal", "", size=19, scale=2),
    "text": Type("text", "", holds_nul=False),
    "name": Type("other", "", size=63, holds_nul=False),
    "char": Type("other", "", size=1, holds_nul=False),
    "bytea": Type("binary", ""),
    "json": Type("json", ""),
    "jsonb": Type("json", "", holds_nul=False),
    "date": Type("date", "", bounds=(_FIRST_DAY, (1 << 31) - 1)),
}


def declared(field: pa.Field) -> str:
    kind = field.type
    if pa.types.is_list(kind):
        item = kind.value_field
        return declared(item if meaning_of(item) else field.with_type(item.type)) + "[]"
    if meaning := meaning_of(field):
        return "numeric" if meaning == "decimal" else meaning
    if pa.types.is_decimal(kind):
        is_usual = 0 <= kind.scale <= kind.precision
        return f"numeric({kind.precision},{kind.scale})" if is_usual else "numeric"
    if pa.types.is_timestamp(kind):
        return "timestamptz" if kind.tz else "timestamp"
    return "jsonb" if kind == JSON else _DECLARED[kind]


def stored_type(internal: str, name: str, modifier: int, is_array: bool) -> Type:
    """`internal` is the `typname` of the type or of its elements, and `name` has no modifier."""
    if is_array:
        element = stored_type(internal, name.removesuffix("[]"), modifier, False)
        if element.family in ("date", "timestamp"):
            # They go as text, which has no form for other years.
            element = replace(element, bounds=None)
        return Type("list", name, holds_nul=False, element=element)
    given = None if modifier < 0 else modifier
    if internal in _FIXED:
        return replace(_FIXED[internal], name=name)
    if internal in ("varchar", "bpchar"):
        return Type("text", name, size=given and given - 4, holds_nul=False)
    if internal == "numeric":
        if given is None:
            return Type("decimal", name)
        # The scale is a signed number of 11 bits.
        scale = (((given - 4) & 0x7FF) ^ 0x400) - 0x400
        return Type("decimal", name, size=(given - 4) >> 16, scale=scale)
    if internal in ("timestamp", "timestamptz"):
        return Type("timestamp", name, bounds=(_FIRST_DAY * DAY, (1 << 63) - 1), scale=given)
    if internal == "time":
        return Type("time", name, scale=given)
    return Type("other", name, holds_nul=False)

"""MySQL's types: those of new columns, and what existing ones hold."""

import re
from collections.abc import Sequence
from datetime import datetime

import pyarrow as pa

from tailrace.core.changes import meaning_of
from tailrace.core.schemas import JSON
from tailrace.targets.sql.stored import Type, micros

#: Tells apart every two texts, also by their trailing spaces.
EXACT = "utf8mb4_0900_bin"
KEY_BYTES = 3072
#: More than any other type takes in an index.
FIXED_KEY_BYTES = 32

_INTEGERS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
_DECLARED = {
    pa.bool_(): "boolean",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.binary(): "longblob",
    pa.date32(): "date",
    pa.time64("us"): "time(6)",
}
_TIMESTAMPS = (micros(datetime(1970, 1, 1, 0, 0, 1)), (1 << 31) * 1_000_000 - 1)


def declared(field: pa.Field) -> str:
    kind = field.type
    if kind == JSON or pa.types.is_list(kind):
        return "json"
    if pa.types.is_integer(kind):
        name = next(name for name, bits in _INTEGERS.items() if bits == kind.bit_width)
        return name if pa.types.is_signed_integer(kind) else f"{name} unsigned"
    if pa.types.is_decimal(kind) and 0 <= kind.scale <= min(30, kind.precision):
        return f"decimal({kind.precision},{kind.scale})"
    if pa.types.is_timestamp(kind):
        return "datetime(6)"
    text = "varchar(36)" if meaning_of(field) == "uuid" else "longtext"
    return _DECLARED.get(kind, f"{text} COLLATE {EXACT}")


def declared_with_key(schema: pa.Schema, key: Sequence[str]) -> list[str]:
    """The key's columns of unbounded length share what an index can hold."""
    types = {field.name: declared(field) for field in schema}
    unbounded = [name for name in key if types[name].startswith(("long", "json"))]
    fixed = sum(144 if "varchar" in types[n] else FIXED_KEY_BYTES for n in {*key} - {*unbounded})
    for name in unbounded:
        share = (KEY_BYTES - fixed) // len(unbounded)
        is_binary = types[name] == "longblob"
        types[name] = (
            f"varbinary({share})" if is_binary else f"varchar({share // 4}) COLLATE {EXACT}"
        )
    return list(types.values())


def stored_type(
    base: str, name: str, length: int | None, size: int | None, scale: int | None, fine: int | None
) -> Type:
    """From a row of `information_schema.columns`."""
    if base in _INTEGERS or base == "bit":
        bits = _INTEGERS.get(base) or size or 1
        if base == "bit" or "unsigned" in name:
            return Type("integer", name, pa.uint64(), (0, (1 << bits) - 1))
        return Type("integer", name, pa.int64(), (-(1 << bits - 1), (1 << bits - 1) - 1))
    if base == "year":
        return Type("integer", name, pa.int64(), (1901, 2155))
    if base in ("float", "double"):
        arrow = pa.float32() if base == "float" else pa.float64()
        return Type("float", name, arrow, size=size, scale=scale, holds_infinity=False)
    if base == "decimal":
        return Type("decimal", name, size=size, scale=scale, holds_infinity=False)
    if base.endswith(("char", "text")):
        return Type("text", name, size=length, is_fixed=base == "char")
    if base.endswith(("binary", "blob")):
        return Type("binary", name, size=length, is_fixed=base == "binary")
    if base == "enum":
        # The server would take a member in another case, and a number for a member's place.
        listed = re.findall("'((?:[^']|'')*)'", name)
        members = (each.replace("''", "'").replace("\\\\", "\\") for each in listed)
        return Type("text", name, members=tuple(members))
    if base == "json":
        return Type("json", name, rounds_numbers=True)
    if base in ("datetime", "timestamp"):
        bounds = _TIMESTAMPS if base == "timestamp" else None
        return Type("timestamp", name, bounds=bounds, scale=fine, holds_infinity=False)
    if base == "date":
        return Type("date", name, holds_infinity=False)
    return Type("time", name, scale=fine) if base == "time" else Type("other", name)

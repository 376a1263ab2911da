"""ClickHouse's types: those that new columns get, and what an existing one holds."""

import re
from dataclasses import replace

import pyarrow as pa

from tailrace.core.changes import meaning_of
from tailrace.targets.sql.stored import Type
from tailrace.targets.transfer.holding import UUID_PATTERN, Holder, date, number, timestamp

_PLAIN = {
    "Bool": pa.bool_(),
    **{f"Int{bits}": pa.type_for_alias(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"UInt{bits}": pa.type_for_alias(f"uint{bits}") for bits in (8, 16, 32, 64)},
    "Float32": pa.float32(),
    "Float64": pa.float64(),
}
_NAMES = {arrow: name for name, arrow in _PLAIN.items()} | {pa.date32(): "Date32"}

#: The days of Date32 and DateTime64: from 1900 to 2299, or on newer servers from 1 to 9999.
NARROW_DAYS, WIDE_DAYS = (-25_567, 120_530), (-719_162, 2_932_897)
IS_WIDE = (
    "toString(toDate32('0001-01-01')) = '0001-01-01' AND "
    "toString(toDateTime64('9999-12-31 00:00:00', 0, 'UTC')) = '9999-12-31 00:00:00'"
)
#: Nanoseconds in 64 bits.
_NANOSECOND_DAYS = (-25_567, 106_751)


def _name(arrow: pa.DataType) -> str:
    if pa.types.is_timestamp(arrow):
        return "DateTime64(6, 'UTC')"
    if pa.types.is_decimal(arrow):
        return f"Decimal({arrow.precision}, {arrow.scale})"
    # An Array cannot be null, so a list is JSON text.
    return _NAMES.get(arrow, "String")


def new_type(field: pa.Field) -> str:
    name = "UUID" if meaning_of(field) == "uuid" else _name(field.type)
    return f"Nullable({name})" if field.nullable else name


def wire_type(arrow: pa.DataType) -> str:
    """The type in which the server reads an Arrow column unchanged."""
    if pa.types.is_list(arrow):
        return f"Array({wire_type(arrow.value_type)})"
    return f"Nullable({_name(arrow)})"


def holder_of(declared: str, days: tuple[int, int]) -> Holder | None:
    """None for a type whose values cannot be checked here."""
    kind, _, inner = declared.removesuffix(")").partition("(")
    if kind in ("Nullable", "LowCardinality", "Array"):
        if (held := holder_of(inner, days)) is None:
            return None
        if kind == "Array":
            return Holder(Type("list", declared), pa.list_(held.arrow), item=held)
        nullable = held.nullable or kind == "Nullable"
        return replace(held, type=replace(held.type, name=declared), nullable=nullable)
    if kind in _PLAIN:
        return number(declared, _PLAIN[kind])
    text = Holder(Type("binary", declared), pa.binary())
    match kind:
        case "String":
            return text
        case "FixedString":
            return Holder(Type("binary", declared, size=int(inner), is_fixed=True), pa.binary())
        case "Date" | "Date32":
            return date(declared, (0, 1 << 16) if kind == "Date" else days)
        case "DateTime":
            return timestamp(declared, (0, 2**32 // 86_400), 0)
        case "DateTime64":
            digits = int(inner[0])
            return timestamp(declared, days if digits < 8 else _NANOSECOND_DAYS, digits)
        case "Decimal":
            precision, scale = map(int, inner.split(","))
            decimal = pa.decimal128 if precision <= 38 else pa.decimal256
            return number(declared, decimal(precision, scale))
        case "UUID":
            return replace(text, pattern=UUID_PATTERN)
        case "Enum8" | "Enum16":
            labels = (re.sub(r"\\(.)", r"\1", x) for x in re.findall(r"'((?:\\.|[^'])*)'", inner))
            return replace(text, pattern=f"^({'|'.join(map(re.escape, labels))})$")
    return None

"""YDB's types: those that new columns get, what an existing one holds, and its values."""

import uuid
from dataclasses import replace
from typing import Any

import pyarrow as pa
import ydb

from tailrace.core.changes import meaning_of
from tailrace.core.schemas import JSON
from tailrace.targets.sql.stored import Type
from tailrace.targets.transfer.holding import (
    SIGNED_DAYS,
    UNSIGNED_DAYS,
    UUID_PATTERN,
    Holder,
    date,
    number,
    plain_values,
    timestamp,
)

MAX_VALUE_BYTES = 16 << 20
MAX_DECIMAL_DIGITS = 35

_PLAIN = {
    "Bool": pa.bool_(),
    **{f"Int{bits}": pa.type_for_alias(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"Uint{bits}": pa.type_for_alias(f"uint{bits}") for bits in (8, 16, 32, 64)},
    "Float": pa.float32(),
    "Double": pa.float64(),
}
_NAMES = {arrow: name for name, arrow in _PLAIN.items()}
_NAMES |= {pa.binary(): "String", pa.date32(): "Date32"}
_TEXTS = (
    Type("text", "Utf8"),
    Type("json", "Json"),
    Type("json", "JsonDocument", rounds_numbers=True),
)
_HOLDERS = {
    holder.name: holder
    for holder in (
        *(number(name, arrow) for name, arrow in _PLAIN.items()),
        *(Holder(kind, pa.string(), max_bytes=MAX_VALUE_BYTES) for kind in _TEXTS),
        Holder(Type("binary", "String"), pa.binary(), max_bytes=MAX_VALUE_BYTES),
        Holder(Type("text", "UUID"), pa.string(), pattern=UUID_PATTERN),
        date("Date", UNSIGNED_DAYS),
        date("Date32", SIGNED_DAYS),
        timestamp("Datetime", UNSIGNED_DAYS, 0),
        timestamp("Datetime64", SIGNED_DAYS, 0),
        timestamp("Timestamp", UNSIGNED_DAYS, 6),
        timestamp("Timestamp64", SIGNED_DAYS, 6),
    )
}


def new_type(field: pa.Field, is_key: bool) -> str:
    kind = field.type
    if pa.types.is_timestamp(kind):
        return "Timestamp64"
    if pa.types.is_decimal(kind) and kind.precision <= MAX_DECIMAL_DIGITS:
        return f"Decimal({kind.precision},{kind.scale})"
    if meaning_of(field) == "uuid":
        return "Uuid"
    # Neither JSON nor a float can be in a key.
    if kind == JSON or pa.types.is_list(kind):
        return "Utf8" if is_key else "Json"
    return "Utf8" if is_key and pa.types.is_floating(kind) else _NAMES.get(kind, "Utf8")


def holder_of(kind: Any) -> Holder | None:
    if nullable := isinstance(kind, ydb.OptionalType):
        kind = kind.item
    if isinstance(kind, ydb.DecimalType):
        return replace(
            number(str(kind), pa.decimal128(kind.precision, kind.scale)), nullable=nullable
        )
    holder = _HOLDERS.get(getattr(kind, "name", ""))
    return holder and replace(holder, nullable=nullable)


def driver_type(holder: Holder) -> Any:
    if pa.types.is_decimal(holder.arrow):
        kind: Any = ydb.DecimalType(holder.arrow.precision, holder.arrow.scale)
    else:
        kind = ydb.PrimitiveType[holder.name]
    return ydb.OptionalType(kind) if holder.nullable else kind


def driver_values(array: pa.Array, holder: Holder) -> list[Any]:
    values = plain_values(array, holder)
    return [text and uuid.UUID(text) for text in values] if holder.name == "UUID" else values


def declared(holder: Holder) -> str:
    name = "Uuid" if holder.name == "UUID" else holder.name
    return f"Optional<{name}>" if holder.nullable else name

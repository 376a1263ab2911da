"""YTsaurus's types: those that new columns get, what an existing one holds, and its values."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import orjson
import pyarrow as pa

from tailrace.core.schemas import JSON
from tailrace.targets.sql.stored import Type
from tailrace.targets.transfer.holding import (
    SIGNED_DAYS,
    UNSIGNED_DAYS,
    Holder,
    date,
    number,
    plain_values,
    timestamp,
)
from tailrace.targets.ytsaurus.driver import yson

MAX_VALUE_BYTES = 16 << 20
#: YSON's limit, less the row itself.
_MAX_DEPTH = 63

_PLAIN = {
    "boolean": pa.bool_(),
    **{
        name: pa.type_for_alias(name)
        for bits in (8, 16, 32, 64)
        for name in (f"int{bits}", f"uint{bits}")
    },
    "float": pa.float32(),
    "double": pa.float64(),
}
_NAMES = {arrow: name for name, arrow in _PLAIN.items()}
_NAMES |= {pa.binary(): "string", pa.date32(): "date32"}
_UNSIGNED = ("date", "datetime", "timestamp")
_TEXTS = (Type("text", "utf8"), Type("json", "json"), Type("json", "any", rounds_numbers=True))
_HOLDERS = {
    holder.name: holder
    for holder in (
        *(number(name, arrow) for name, arrow in _PLAIN.items()),
        *(Holder(kind, pa.string(), max_bytes=MAX_VALUE_BYTES) for kind in _TEXTS),
        Holder(Type("binary", "string"), pa.binary(), max_bytes=MAX_VALUE_BYTES),
        date("date", UNSIGNED_DAYS),
        date("date32", SIGNED_DAYS),
        timestamp("datetime", UNSIGNED_DAYS, 0),
        timestamp("datetime64", SIGNED_DAYS, 0),
        timestamp("timestamp", UNSIGNED_DAYS, 6),
        timestamp("timestamp64", SIGNED_DAYS, 6),
    )
}


def new_column(field: pa.Field, is_key: bool) -> dict[str, Any]:
    name = "timestamp64" if pa.types.is_timestamp(field.type) else _NAMES.get(field.type, "utf8")
    if not is_key and (field.type == JSON or pa.types.is_list(field.type)):
        name = "json"
    return {"name": field.name, "type": name} | ({"sort_order": "ascending"} if is_key else {})


def holder_of(column: Mapping[str, Any]) -> Holder | None:
    exact = column.get("type_v3", "")
    if isinstance(exact, Mapping) and exact["type_name"] == "optional":
        exact = exact["item"]
    # A decimal or a list shows as a string or as any in `type`.
    if isinstance(exact, Mapping) or "expression" in column or "aggregate" in column:
        return None
    holder = _HOLDERS.get(column["type"])
    return holder and replace(holder, nullable=not column.get("required"))


def is_unsigned(kind: str) -> bool:
    return kind in _UNSIGNED or kind.startswith("uint")


def yson_values(array: pa.Array, holder: Holder) -> list[Any]:
    values = plain_values(array, holder)
    if is_unsigned(holder.name):
        return [None if value is None else yson.YsonUint64(value) for value in values]
    if holder.name == "any":
        return [None if text is None else from_json(text) for text in values]
    return values


def from_json(text: str) -> Any:
    """Raises `ValueError` if YSON cannot hold it."""

    def check(value: Any, depth: int) -> None:
        if depth > _MAX_DEPTH:
            raise ValueError
        if isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                check(item, depth + 1)

    def whole(digits: str) -> int:
        if not -(2**63) <= (number := int(digits)) < 2**64:
            raise ValueError
        return number if number < 2**63 else yson.YsonUint64(number)

    check(orjson.loads(text), 0)
    return json.loads(text, parse_int=whole)

"""A table as an index: its name, its fields and their types."""

import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from tailrace.core.changes import Table, meaning_of
from tailrace.core.schemas import JSON
from tailrace.targets.documents.names import fields_of, made_legal

#: Ends the name of the field that takes a column's bytes where they are not UTF-8.
BASE64 = "__base64"
_METADATA = {
    *("_id", "_index", "_type", "_source", "_routing", "_version", "_seq_no", "_primary_term"),
    *("_ignored", "_field_names", "_doc_count", "_nested_path", "_data_stream_timestamp", "_size"),
}
# What OpenSearch gives a string by itself.
_TEXT = {"type": "text", "fields": {"keyword": {"type": "keyword", "ignore_above": 256}}}
_KEYWORD = {"type": "keyword", "ignore_above": 8191}


def index_of(table: Table) -> str:
    name = str(table).lower()
    legal = re.sub(r'[\\/*?"<>| ,#:\0-\x1f]', "_", name)
    # A dot would start a system's index.
    return made_legal(name, re.sub(r"^(?=[-_+.]|tailrace_positions$)", "t", legal), 255)


def fields(table: Table) -> dict[str, str]:
    """A dot makes a path of objects, so it stays only where it can be one."""
    names = set(table.schema.names)

    def rename(name: str) -> str:
        steps = name.split(".")
        parents = {".".join(steps[:count]) for count in range(1, len(steps))}
        if not all(map(str.strip, steps)) or parents & (names | _METADATA):
            name = name.replace(".", "_")
        return f"{name}_" if name in _METADATA or name.endswith(BASE64) else name

    return fields_of(table, rename)


def wanted(table: Table) -> dict[str, Mapping[str, Any]]:
    """The mapping of each field in a new index."""
    mappings = {}
    for column, name in zip(table.schema, fields(table).values(), strict=True):
        mappings[name] = mapping_of(column)
        if column.type == pa.binary():
            mappings[name + BASE64] = {"type": "binary"}
    return mappings


def mapping_of(column: pa.Field) -> Mapping[str, Any]:
    kind = column.type
    if pa.types.is_list(kind):
        item = kind.value_field
        return {"type": "binary"} if item.type == pa.binary() else mapping_of(item)
    if kind == JSON:
        # Stored and not indexed, so that no two shapes can clash.
        return {"type": "object", "enabled": False}
    if pa.types.is_boolean(kind):
        return {"type": "boolean"}
    if pa.types.is_integer(kind):
        return {"type": "unsigned_long" if kind == pa.uint64() else "long"}
    if pa.types.is_floating(kind):
        return {"type": "double"}
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return {"type": "date"}
    exact = meaning_of(column) not in (None, "xml")
    return _KEYWORD if exact or pa.types.is_decimal(kind) or pa.types.is_time(kind) else _TEXT


def find(mapping: Mapping[str, Any], path: str) -> Mapping[str, Any] | None:
    for step in path.split("."):
        if step not in mapping.get("properties", ()):
            return None
        mapping = mapping["properties"][step]
    return mapping

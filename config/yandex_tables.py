"""Yandex's `static_tables`, which gives each topic a table, as the Iceberg sink's routing keys."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from tailrace.core.errors import InvalidConfig

ALL_TABLES, PAIRS = "iceberg.tables", "tailrace.iceberg.topic.tables"
DYNAMIC, ROUTE_FIELD = "iceberg.tables.dynamic-enabled", "iceberg.tables.route-field"

_WAYS_OUT = (
    f"In properties, write the pairs as {PAIRS}=topic:db.table,... or repeat the list as"
    f" {ALL_TABLES} to send every record to every table"
)


def table_keys(
    sink: Mapping[str, Any], properties: Mapping[str, str], field: str
) -> dict[str, str]:
    """Raises `InvalidConfig` for `field` if it is not clear which topic goes to which table."""
    if "dynamic_tables" in sink:
        return {DYNAMIC: "true"}
    listed = sink.get("static_tables", {}).get("tables", "")
    tables = items(listed)
    if not tables:
        return {}
    if PAIRS in properties:
        if set(tables) != {table for _, table in pairs_in(properties[PAIRS])}:
            raise InvalidConfig({field: f"must list the tables of {PAIRS}, and no others"})
        return {}
    if len(tables) == 1 or properties.keys() & {ALL_TABLES, ROUTE_FIELD}:
        return {ALL_TABLES: listed.strip()}
    try:
        pairs = _pair(items(sink.get("topics", "").replace("|", ",")), tables)
    except ValueError as cause:
        raise InvalidConfig(
            {field: f"each topic gets one table, but {cause}. {_WAYS_OUT}"}
        ) from None
    return {PAIRS: ",".join(f"{topic}:{table}" for topic, table in pairs)}


def items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def pairs_in(text: str) -> list[tuple[str, str]]:
    split = (item.partition(":") for item in items(text))
    return [(topic.strip(), table.strip()) for topic, _, table in split]


def _pair(topics: list[str], tables: list[str]) -> list[tuple[str, str]]:
    """By name if every topic has a table of its own name, and else in order."""
    if not topics or not all(re.fullmatch(r"[\w.-]+", topic) for topic in topics):
        raise ValueError("a pattern does not say which topics there are")
    if len(topics) != len(tables):
        raise ValueError(f"topics lists {len(topics)} and tables lists {len(tables)}")
    named: dict[str, set[str]] = defaultdict(set)
    for table in tables:
        for name in (table, table.rpartition(".")[2]):
            named[_plain(name)].add(table)
    namesakes = [named[_plain(topic)] for topic in topics]
    if all(len(found) == 1 for found in namesakes):
        by_name = [min(found) for found in namesakes]
        if sorted(by_name) == sorted(tables):
            return list(zip(topics, by_name, strict=True))
    for topic, table, found in zip(topics, tables, namesakes, strict=True):
        if found and table not in found:
            raise ValueError(f"{topic} goes to {table} by order and to {min(found)} by name")
    return list(zip(topics, tables, strict=True))


def _plain(name: str) -> str:
    return re.sub(r"[.-]", "_", name.lower())

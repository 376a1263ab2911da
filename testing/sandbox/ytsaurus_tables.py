"""Sorted dynamic tables as YTsaurus's documentation describes them. A method is a command."""

import json
import math
import re
import secrets
from collections.abc import Iterator
from typing import Any

from yt import yson

from tailrace.testing.sandbox.row_store import Conflict, Key, Row, RowStore, Transaction

_NO_SUCH_PATH, _EXISTS, _SCHEMA_VIOLATION, _INCOMPATIBLE, _NAN_KEY = 500, 501, 307, 316, 325
_LOCK_CONFLICT, _NOT_MOUNTED, _TOO_MANY_ROWS, _NO_SUCH_TRANSACTION = 1700, 1702, 1717, 11000
_MAX_TRANSACTION_ROWS = 100_000
_DAY = 86_400
_SIGNED = {f"int{bits}": range(-(1 << bits - 1), 1 << bits - 1) for bits in (8, 16, 32, 64)} | {
    "date32": range(-53_375_809, 53_375_808),
    "timestamp64": range(-53_375_809 * _DAY * 10**6, 53_375_808 * _DAY * 10**6),
}
_UNSIGNED = {f"uint{bits}": range(1 << bits) for bits in (8, 16, 32, 64)} | {
    "date": range(49_673),
    "datetime": range(49_673 * _DAY),
    "timestamp": range(49_673 * _DAY * 10**6),
}


class Refusal(Exception):
    def __init__(self, code: int, text: str) -> None:
        super().__init__(text)
        self.code = code


class Commands:
    """Each takes its parameters, and its rows, whose texts are bytes."""

    def __init__(self) -> None:
        self._store = RowStore()
        self._transactions: dict[str, Transaction] = {}

    def exists(self, given: Any) -> Any:
        return {"value": given["path"] in self._store.definitions}

    def get(self, given: Any) -> Any:
        path, _, attribute = given["path"].partition("/@")
        value = self._table(path)[attribute]
        if attribute == "schema":
            value = yson.to_yson_type(value, {"strict": True, "unique_keys": True})
        return value if given.get("return_only_value") else {"value": value}

    def create(self, given: Any) -> Any:
        path, attributes = str(given["path"]), given["attributes"]
        if path not in self._store.definitions:
            schema = attributes["schema"]
            if attributes.get("dynamic") and not schema.attributes.get("unique_keys"):
                raise Refusal(1, '"unique_keys" cannot be "false" for a sorted dynamic table')
            dynamic = bool(attributes.get("dynamic"))
            self._define(path, schema=_columns(schema), dynamic=dynamic, tablet_state="unmounted")
        elif not given.get("ignore_existing"):
            raise Refusal(_EXISTS, f"Node {path} already exists")
        return {"node_id": _guid()}

    def mount_table(self, given: Any) -> Any:
        return self._define(given["path"], tablet_state="mounted")

    def unmount_table(self, given: Any) -> Any:
        return self._define(given["path"], tablet_state="unmounted")

    def alter_table(self, given: Any) -> Any:
        table, columns = self._table(given["path"]), _columns(given["schema"])
        if table["tablet_state"] != "unmounted":
            raise Refusal(1, "Cannot change table schema since not all tablets are unmounted")
        if not given["schema"].attributes.get("unique_keys"):
            raise Refusal(_INCOMPATIBLE, "The keys of a dynamic table must stay unique")
        if any(column not in columns for column in table["schema"]):
            raise Refusal(_INCOMPATIBLE, "Cannot remove or change a column of a strict schema")
        return self._define(given["path"], schema=columns)

    def start_transaction(self, given: Any) -> Any:
        if given.get("type") != "tablet" or not given.get("sticky"):
            raise Refusal(1, "Tablet transactions must be sticky")
        self._transactions[identity := _guid()] = self._store.begin()
        return {"transaction_id": identity}

    def abort_transaction(self, given: Any) -> Any:
        self._transaction(given)
        del self._transactions[given["transaction_id"]]
        return {}

    def commit_transaction(self, given: Any) -> Any:
        transaction = self._transaction(given)
        self.abort_transaction(given)
        if len(transaction.writes) > _MAX_TRANSACTION_ROWS:
            raise Refusal(_TOO_MANY_ROWS, "Transaction affects too many rows")
        # Snapshot isolation: only writes conflict.
        transaction.guarded = {(path, key) for path, key, _ in transaction.writes}
        for path in {path for path, _ in transaction.guarded}:
            self._mounted(path)
        try:
            self._store.commit(transaction)
        except Conflict:
            raise Refusal(_LOCK_CONFLICT, "Row lock conflict") from None
        return {}

    def insert_rows(self, given: Any, rows: list[Any]) -> Any:
        path, writes = str(given["path"]), self._transaction(given).writes
        schema = self._mounted(path)["schema"]
        blank = {} if given.get("update") else {column["name"]: b"#" for column in schema}
        required = [column["name"] for column in schema if column["required"]]
        for key, row in self._checked(path, rows):
            if any(row.get(name, b"#") == b"#" for name in required):
                raise Refusal(_SCHEMA_VIOLATION, "A required column cannot be null")
            writes.append((path, key, blank | row))
        return {}

    def delete_rows(self, given: Any, rows: list[Any]) -> Any:
        path = str(given["path"])
        self._transaction(given).writes += [(path, k, None) for k, _ in self._checked(path, rows)]
        return {}

    def lookup_rows(self, given: Any, rows: list[Any]) -> list[Row]:
        self._transaction(given)
        keys = [key for key, _ in self._checked(given["path"], rows)]
        stored = self._store.rows[given["path"]]
        return [self._shown(given["path"], stored[key]) for key in keys if key in stored]

    def select_rows(self, given: Any) -> list[Row]:
        paging = r"( WHERE \(.+\) > \(.+\))? ORDER BY (.+) LIMIT (\d+)"
        if not (query := re.fullmatch(rf"\* FROM \[(.+?)\](?:{paging})?", given["query"])):
            raise Refusal(1, "The stand-in does not know this query")
        path, after, order, limit = query.groups()
        self._mounted(path)
        rows = [self._shown(path, row) for row in self._store.rows[path].values()]
        if order:
            # Any fixed order serves for pages.
            names = re.findall(r"\[(.+?)\]", order)
            keyed = {tuple(row[name] for name in names): row for row in rows}
            given_key = given["placeholder_values"].values() if after else ()
            last = tuple(yson.dumps(value, "binary") for value in given_key)
            rows = [keyed[key] for key in sorted(keyed) if key > last][: int(limit)]
        return rows

    def _table(self, path: str) -> dict[str, Any]:
        if path not in self._store.definitions:
            raise Refusal(_NO_SUCH_PATH, f"Error resolving path {path}")
        return self._store.definitions[path]

    def _mounted(self, path: str) -> dict[str, Any]:
        if (table := self._table(path))["tablet_state"] != "mounted":
            raise Refusal(_NOT_MOUNTED, f"Table {path} has no mounted tablets")
        return table

    def _define(self, path: str, **attributes: Any) -> Any:
        self._store.define(str(path), self._store.definitions.get(path, {}) | attributes)
        return {}

    def _transaction(self, given: Any) -> Transaction:
        if given["transaction_id"] not in self._transactions:
            raise Refusal(_NO_SUCH_TRANSACTION, "Sticky transaction is not found")
        return self._transactions[given["transaction_id"]]

    def _checked(self, path: str, rows: list[Any]) -> Iterator[tuple[Key, Row]]:
        columns = {column["name"].encode(): column for column in self._mounted(path)["schema"]}
        key = [column["name"] for column in columns.values() if "sort_order" in column]
        for given in rows:
            for name, value in given.items():
                if name not in columns:
                    raise Refusal(_SCHEMA_VIOLATION, "Unexpected column")
                _check(columns[name], value)
            row = {name.decode(): _packed(value) for name, value in given.items()}
            if not set(key) <= row.keys():
                raise Refusal(_SCHEMA_VIOLATION, "Missing key column")
            yield tuple(row[name] for name in key), row

    def _shown(self, path: str, row: Row) -> Row:
        return {
            column["name"]: row.get(column["name"], b"#") for column in self._table(path)["schema"]
        }


def _packed(value: Any) -> bytes:
    return yson.dumps(value, "binary", encoding=None)


def _guid() -> str:
    return "-".join(f"{secrets.randbits(32):x}" for _ in range(4))


def _columns(schema: Any) -> list[dict[str, Any]]:
    """With each type in both of its forms."""
    columns = []
    for column in yson.yson_to_json(list(schema)):
        if column["name"].startswith("$") or not 0 < len(column["name"].encode()) <= 256:
            raise Refusal(1, "Invalid column name")
        exact = {"boolean": "bool", "any": "yson"}.get(column["type"], column["type"])
        required = bool(column.get("required"))
        optional = {"type_name": "optional", "item": exact}
        columns.append(column | {"required": required, "type_v3": exact if required else optional})
    is_key = ["sort_order" in column for column in columns]
    if is_key != sorted(is_key, reverse=True):
        raise Refusal(1, "Key columns must form a prefix of the schema")
    return columns


def _check(column: dict[str, Any], value: Any) -> None:
    kind = column["type"]
    if isinstance(value, yson.YsonEntity) or kind == "any":
        return
    if kind in _SIGNED:
        fits = isinstance(value, yson.YsonInt64) and int(value) in _SIGNED[kind]
    elif kind in _UNSIGNED:
        fits = isinstance(value, yson.YsonUint64) and int(value) in _UNSIGNED[kind]
    elif kind in ("float", "double"):
        if (fits := isinstance(value, float)) and "sort_order" in column and math.isnan(value):
            raise Refusal(_NAN_KEY, "Key cannot be NaN")
    elif kind == "boolean":
        fits = isinstance(value, yson.YsonBoolean)
    else:
        fits = isinstance(value, bytes) and len(value) <= 16 << 20 and _is_valid(kind, value)
    if not fits:
        raise Refusal(_SCHEMA_VIOLATION, f"Invalid value of type {kind}")


def _is_valid(kind: str, text: bytes) -> bool:
    try:
        if kind != "string":
            (json.loads if kind == "json" else str)(text.decode())
    except ValueError:
        return False
    return True

"""Row tables as YDB's documentation describes them, and the statements that a transfer needs."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ydb import DecimalType, OptionalType, PrimitiveType, StatusCode
from ydb._apis import ydb_value
from ydb.convert import type_to_native

from tailrace.testing.sandbox.row_store import Key, Row, RowStore, Transaction

_NULL = ydb_value.Value(null_flag_value=0).SerializeToString()
_COLUMN = re.compile(r"`([^`]*)` (\w+(?:\(\d+,\d+\))?)( NOT NULL)?")
_NOT_IN_KEYS = {"Float", "Double", "Json", "JsonDocument", "Yson"}
_DAY = 86_400
_RANGES = {
    **{f"Int{bits}": range(-(1 << bits - 1), 1 << bits - 1) for bits in (8, 16)},
    **{f"Uint{bits}": range(1 << bits) for bits in (8, 16)},
    "Date": range(49_673),
    "Datetime": range(49_673 * _DAY),
    "Timestamp": range(49_673 * _DAY * 10**6),
    "Date32": range(-53_375_809, 53_375_808),
    "Timestamp64": range(-53_375_809 * _DAY * 10**6, 53_375_808 * _DAY * 10**6),
}


class Refusal(Exception):
    def __init__(self, status: StatusCode, text: str) -> None:
        super().__init__(text)
        self.status = status


class Definition(NamedTuple):
    #: Each column's type, and whether it takes null.
    columns: dict[str, tuple[str, bool]]
    key: list[str]
    indexes: list[str]

    def type_of(self, column: str) -> Any:
        name, nullable = self.columns[column]
        if digits := re.findall(r"\d+", name) if name.startswith("Decimal") else None:
            kind: Any = DecimalType(*map(int, digits))
        else:
            kind = PrimitiveType["UUID" if name == "Uuid" else name]
        return (OptionalType(kind) if nullable else kind).proto


class Tables:
    def __init__(self) -> None:
        self.store = RowStore()

    def definition(self, path: str) -> Definition:
        if path not in self.store.definitions:
            raise Refusal(StatusCode.SCHEME_ERROR, f"Cannot find table {path}")
        return self.store.definitions[path]

    def alter(self, query: str) -> None:
        if new := re.fullmatch(r"CREATE TABLE IF NOT EXISTS `(.+?)` \((.*)KEY \((.*)\)\)", query):
            path, key = new[1], re.findall("`(.*?)`", new[3])
            table = Definition(_columns(new[2]), key, re.findall(r"INDEX (\w+)", new[2]))
            if not re.fullmatch(r"(/[\w-][\w.-]{0,254})+", path, re.ASCII):
                raise Refusal(StatusCode.SCHEME_ERROR, "The path has a forbidden symbol")
            if any(table.columns[name][0] in _NOT_IN_KEYS for name in key):
                raise Refusal(StatusCode.SCHEME_ERROR, "A column has a wrong type for a key")
            if path not in self.store.definitions:
                self.store.define(path, table)
        elif wider := re.fullmatch(r"ALTER TABLE `(.+?)` (ADD COLUMN .*)", query):
            table, added = self.definition(wider[1]), _columns(wider[2])
            if added.keys() & table.columns.keys():
                raise Refusal(StatusCode.GENERIC_ERROR, "The column already exists")
            self.store.define(wider[1], table._replace(columns=table.columns | added))
        else:
            raise Refusal(StatusCode.GENERIC_ERROR, "The stand-in does not know this statement")

    def execute(self, query: str, rows: Any, transaction: Transaction) -> Any:
        """Its result set, or None. `rows` is the parameter `$rows`."""
        if whole := re.fullmatch(r"SELECT \* FROM `(.+)`", query):
            table = self.definition(whole[1])
            return _result(table, list(self.store.rows[whole[1]].values()))
        declaration, _, statement = query.removesuffix(";").partition(";\n")
        members = rows.type.list_type.item.struct_type.members
        declared = ", ".join(f"`{each.name}`: {_spelled(each.type)}" for each in members)
        if declaration != f"DECLARE $rows AS List<Struct<{declared}>>":
            raise Refusal(StatusCode.BAD_REQUEST, "Parameter $rows type mismatch")
        given = r"SELECT \* FROM AS_TABLE\(\$rows\)"
        if upsert := re.fullmatch(f"UPSERT INTO `(.+)` {given}", statement):
            self.upsert(upsert[1], rows, transaction)
        elif delete := re.fullmatch(f"DELETE FROM `(.+)` ON {given}", statement):
            transaction.writes += [(delete[1], key, None) for key, _ in self._rows(delete[1], rows)]
        elif join := re.match(
            r"SELECT t\.\* FROM AS_TABLE.* INNER JOIN `(.+?)` AS t ON", statement
        ):
            keys, stored = [key for key, _ in self._rows(join[1], rows)], self.store.rows[join[1]]
            transaction.guarded |= {(join[1], key) for key in keys}
            return _result(self.definition(join[1]), [stored[k] for k in keys if k in stored])
        else:
            raise Refusal(StatusCode.GENERIC_ERROR, "The stand-in does not know this statement")
        return None

    def upsert(self, path: str, rows: Any, transaction: Transaction) -> None:
        columns = self.definition(path).columns
        required = [name for name, (_, nullable) in columns.items() if not nullable]
        for key, row in self._rows(path, rows):
            if any(row.get(name, _NULL) == _NULL for name in required):
                raise Refusal(StatusCode.BAD_REQUEST, "Missing not null column in input")
            transaction.writes.append((path, key, row))

    def _rows(self, path: str, rows: Any) -> Iterator[tuple[Key, Row]]:
        table, members = self.definition(path), rows.type.list_type.item.struct_type.members
        for member in members:
            if member.name not in table.columns or member.type != table.type_of(member.name):
                raise Refusal(StatusCode.GENERIC_ERROR, f"Failed to convert {member.name}")
        names = [member.name for member in members]
        if not set(table.key) <= set(names):
            raise Refusal(StatusCode.GENERIC_ERROR, "Missing key column in input")
        for item in rows.value.items:
            row = {}
            for name, value in zip(names, item.items, strict=True):
                _check(table.columns[name][0], value)
                row[name] = value.SerializeToString()
            if sum(len(row[name]) for name in table.key) > (1 << 20) + 64:
                raise Refusal(StatusCode.PRECONDITION_FAILED, "The key is too large")
            yield tuple(row[name] for name in table.key), row


def _columns(text: str) -> dict[str, tuple[str, bool]]:
    columns = {name: (kind, not required) for name, kind, required in _COLUMN.findall(text)}
    if not all(re.fullmatch(r"(?!__ydb_)[\w-]{1,255}", name, re.ASCII) for name in columns):
        raise Refusal(StatusCode.SCHEME_ERROR, "Invalid name for column")
    return columns


def _spelled(kind: Any) -> str:
    if kind.HasField("optional_type"):
        return f"Optional<{_spelled(kind.optional_type.item)}>"
    return str(type_to_native(kind)).replace("UUID", "Uuid")


def _check(kind: str, value: Any) -> None:
    if (field := value.WhichOneof("value")) == "null_flag_value":
        return
    if kind in _RANGES and getattr(value, field) not in _RANGES[kind]:
        raise Refusal(StatusCode.BAD_REQUEST, f"Invalid {kind} value")
    if kind.startswith("Json"):
        try:
            json.loads(value.text_value)
        except ValueError:
            raise Refusal(StatusCode.BAD_REQUEST, "Invalid Json value") from None


def _result(table: Definition, rows: list[Row]) -> Any:
    result = ydb_value.ResultSet()
    for name in table.columns:
        result.columns.add(name=name, type=table.type_of(name))
    for row in rows:
        items = result.rows.add().items
        for name in table.columns:
            items.add().ParseFromString(row.get(name, _NULL))
    return result

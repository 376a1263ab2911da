"""Sorted dynamic tables of YTsaurus, written in tablet transactions through an HTTP proxy."""

import http.client
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.changes import Table
from tailrace.core.errors import Fatal, Transient
from tailrace.targets.sql.texts import flags
from tailrace.targets.transfer.threaded import Stored, plain_name
from tailrace.targets.ytsaurus import types
from tailrace.targets.ytsaurus.driver import (
    REQUEST_MS,
    YtClient,
    YtError,
    connect,
    make_formatted_request,
    make_request,
    yson,
)

if TYPE_CHECKING:
    from tailrace.targets.ytsaurus.settings import YtsaurusSettings

MAX_NAME_BYTES = 255
_NO_SUCH_TRANSACTION = 11000
_REFUSED = {109, 110, 111, 900, 901}
#: A schema's violation, and the limits of rows, of an account and of a transaction.
_NEEDS_A_PERSON = {306, 307, 308, 311, 314, 316, 319, 320, 321, 326, 902, 1717}
_FAULTS = (YtError, OSError, http.client.HTTPException)


class Ytsaurus:
    def __init__(self, settings: "YtsaurusSettings") -> None:
        self.group = settings.group
        self._directory = settings.path.rstrip("/")
        self._attributes = {"tablet_cell_bundle": settings.bundle} if settings.bundle else {}
        self._open = ExitStack()
        self._client = self._open.enter_context(connect(settings))

    def table_name(self, table: Table) -> str:
        name = f"{table.namespace}_{table.name}" if table.namespace else table.name
        return plain_name(name, r"[^A-Za-z0-9_.-]", MAX_NAME_BYTES)

    def column_name(self, name: str) -> str:
        return plain_name(name, r"^\$", MAX_NAME_BYTES)

    def prepare(self, name: str, schema: pa.Schema, key: Sequence[str]) -> Stored:
        path, client = f"{self._directory}/{name}", self._client
        ordered = [*key, *(name for name in schema.names if name not in key)]
        wanted = [types.new_column(schema.field(name), name in key) for name in ordered]
        with translated(f"preparing {path}"):
            if not client.exists(path):
                unique = yson.to_yson_type(wanted, {"strict": True, "unique_keys": True})
                attributes = {"dynamic": True, "schema": unique, **self._attributes}
                client.create("table", path, True, ignore_existing=True, attributes=attributes)
            columns = client.get(f"{path}/@schema")
            if not client.get(f"{path}/@dynamic") or not any("sort_order" in c for c in columns):
                raise Fatal(f"{path} is not a sorted dynamic table")
            if _lacking(columns, wanted):
                client.unmount_table(path, sync=True)
                columns = client.get(f"{path}/@schema")
                columns.extend(_lacking(columns, wanted))
                client.alter_table(path, schema=columns)
            # A task may have died before it mounted the table.
            if client.get(f"{path}/@tablet_state") != "mounted":
                client.mount_table(path, sync=True)
        return stored_of(path, columns)

    def refusals(self, table: Stored, rows: pa.RecordBatch) -> Mapping[int, str]:
        refused: dict[int, str] = {}
        for name, values in zip(rows.column_names, rows.columns, strict=True):
            kind = table.holders[name].name
            if name in table.key and pa.types.is_floating(values.type):
                unordered = np.flatnonzero(flags(pc.is_nan(values))).tolist()
                refused |= dict.fromkeys(unordered, f"column {name}: a key cannot be NaN")
            if kind == "any":
                for row, text in enumerate(values.to_pylist()):
                    try:
                        types.from_json("0" if text is None else text)
                    except ValueError:
                        refused[row] = f"column {name}: the value does not fit {kind}"
        return refused

    @contextmanager
    def transaction(self) -> Iterator["_Transaction"]:
        with translated("a transaction"):
            # The client's own call would send the worker's command line too.
            options = {"type": "tablet", "sticky": True, "timeout": REQUEST_MS}
            started = make_formatted_request(
                "start_transaction", options, None, client=self._client
            )
            identity = started["transaction_id"]
            try:
                yield _Transaction(self._client, identity)
            except BaseException:
                with suppress(*_FAULTS):
                    self._client.abort_transaction(identity)
                raise
            self._client.commit_transaction(identity)

    def close(self) -> None:
        self._open.close()


class _Transaction:
    def __init__(self, client: YtClient, identity: str) -> None:
        self._client = client
        self._identity = identity

    def look_up(self, table: Stored, keys: pa.RecordBatch) -> list[dict[str, Any]]:
        answer = self._send("lookup_rows", table, keys, output_format="yson")
        return list(yson.loads(answer, yson_type="list_fragment", always_create_attributes=False))

    def upsert(self, table: Stored, rows: pa.RecordBatch) -> None:
        self._send("insert_rows", table, rows, update=True)

    append = upsert

    def delete(self, table: Stored, keys: pa.RecordBatch) -> None:
        self._send("delete_rows", table, keys)

    def _send(self, command: str, table: Stored, rows: pa.RecordBatch, **options: object) -> bytes:
        names = rows.column_names
        columns = [types.yson_values(rows[name], table.holders[name]) for name in names]
        records = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
        data = yson.dumps(records, yson_format="binary", yson_type="list_fragment")
        options |= {"path": table.path, "transaction_id": self._identity, "input_format": "yson"}
        return make_request(command, options, data, client=self._client)


def stored_of(path: str, columns: Sequence[Mapping]) -> Stored:
    key = (c["name"] for c in columns if "sort_order" in c and "expression" not in c)
    holders = {str(c["name"]): holder for c in columns if (holder := types.holder_of(c))}
    return Stored(path, tuple(map(str, key)), holders)


def _lacking(columns: Sequence[Mapping], wanted: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """An existing table keeps its key."""
    names = {column["name"] for column in columns}
    return [{"name": c["name"], "type": c["type"]} for c in wanted if c["name"] not in names]


def _codes(error: Any) -> set[int]:
    fields = error if isinstance(error, Mapping) else vars(error)
    inner = (_codes(each) for each in fields.get("inner_errors") or ())
    return {int(fields.get("code") or 1)}.union(*inner)


@contextmanager
def translated(what: str) -> Iterator[None]:
    """The server's own text may quote values, so only its codes are passed on."""
    try:
        yield
    except _FAULTS as error:
        codes = _codes(error) - {1} if isinstance(error, YtError) else set()
        message = f"YTsaurus failed {what}: {type(error).__name__}"
        if codes:
            message += f", code {', '.join(map(str, sorted(codes)))}"
        if _NO_SUCH_TRANSACTION in codes:
            message += ". If this lasts, target.url is a balancer: it must name one proxy"
        if codes & _REFUSED or type(error).__name__ == "YtTokenError":
            raise Fatal(f"{message}: check the login in target.token, and its rights") from None
        raise (Fatal if codes & _NEEDS_A_PERSON else Transient)(message) from None

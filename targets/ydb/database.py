"""Row tables of YDB, written in serializable transactions of its query service."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import TimeoutError as NoAnswer
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import certifi
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import ydb
from yarl import URL

from tailrace.core.changes import Table
from tailrace.core.errors import Fatal, Transient
from tailrace.targets.transfer.threaded import Stored, plain_name
from tailrace.targets.ydb import types

if TYPE_CHECKING:
    from tailrace.targets.ydb.settings import YdbSettings

CONNECT_SECONDS, REQUEST_SECONDS = 10, 60
MAX_KEY_BYTES = 1 << 20
MAX_NAME_BYTES = 255
_NEEDS_A_PERSON = (
    ydb.BadRequest,
    ydb.SchemeError,
    ydb.GenericError,
    ydb.PreconditionFailed,
    ydb.Unsupported,
    ydb.issues.Unimplemented,
)


class Ydb:
    def __init__(self, settings: "YdbSettings") -> None:
        self.group = settings.group
        self._directory = posixpath.normpath(f"{settings.database}/{settings.path}")
        self._limit = ydb.BaseRequestSettings().with_timeout(REQUEST_SECONDS)
        config: Any = _driver_config(settings)
        self._driver = ydb.Driver(config)
        if settings.user:
            # The driver's own config for a login lacks our options.
            config.credentials.driver_config = config
        self._sessions = ydb.QuerySessionPool(self._driver, size=1)

    def table_name(self, table: Table) -> str:
        """As in Yandex's transfer, `_` follows a namespace."""
        name = f"{table.namespace}_{table.name}" if table.namespace else table.name
        return plain_name(name, r"[^A-Za-z0-9_.-]|^\.", MAX_NAME_BYTES)

    def column_name(self, name: str) -> str:
        return plain_name(name, r"[^A-Za-z0-9_-]|(?<=^__)y(?=db_)", MAX_NAME_BYTES)

    def prepare(self, name: str, schema: pa.Schema, key: Sequence[str]) -> Stored:
        path = f"{self._directory}/{name}"
        columns = {f.name: f"`{f.name}` {types.new_type(f, f.name in key)}" for f in schema}
        with translated(f"preparing {path}"):
            self._driver.wait(CONNECT_SECONDS)
            try:
                found = self._describe(path)
            except ydb.SchemeError:
                self._alter(
                    f"CREATE TABLE IF NOT EXISTS `{path}` "
                    f"({', '.join(columns.values())}, PRIMARY KEY ({_listed(key)}))"
                )
                found = self._describe(path)
            while missing := [name for name in columns if name not in _names(found)]:
                additions = ", ".join(f"ADD COLUMN {columns[name]}" for name in missing)
                try:
                    self._alter(f"ALTER TABLE `{path}` {additions}")
                except (ydb.GenericError, ydb.SchemeError, ydb.BadRequest):
                    # Another task may have added some of them.
                    if not set(missing) & _names(self._describe(path)):
                        raise
                found = self._describe(path)
        return stored_of(path, found)

    def refusals(self, table: Stored, rows: pa.RecordBatch) -> Mapping[int, str]:
        key_bytes = np.zeros(len(rows), np.int64)
        for name, values in zip(rows.column_names, rows.columns, strict=True):
            if name in table.key and values.type in (pa.string(), pa.binary()):
                key_bytes += pc.binary_length(values).fill_null(0).to_numpy()
            elif name in table.key:
                key_bytes += values.type.bit_width // 8 or 1
        too_long = np.flatnonzero(key_bytes > MAX_KEY_BYTES).tolist()
        return dict.fromkeys(too_long, "the key is over 1 MiB")

    @contextmanager
    def transaction(self) -> Iterator["_Transaction"]:
        with translated("a transaction"), self._sessions.checkout(CONNECT_SECONDS) as session:
            context = session.transaction(ydb.QuerySerializableReadWrite())
            try:
                yield _Transaction(context, self._driver.table_client, self._limit)
            except BaseException:
                with suppress(ydb.Error, RuntimeError):
                    context.rollback(self._limit)
                raise
            context.commit(self._limit)

    def close(self) -> None:
        try:
            self._sessions.stop(CONNECT_SECONDS)
        finally:
            self._driver.stop(CONNECT_SECONDS)

    def _describe(self, path: str) -> Any:
        session = self._driver.table_client.session().create(self._limit)
        try:
            return session.describe_table(path, ydb.DescribeTableSettings().with_timeout(30))
        finally:
            with suppress(ydb.Error):
                session.delete(self._limit)

    def _alter(self, statement: str) -> None:
        with self._sessions.checkout(CONNECT_SECONDS) as session:
            list(session.execute(statement, settings=self._limit))


class _Transaction:
    def __init__(
        self, context: ydb.QueryTxContext, bulk: ydb.TableClient, limit: ydb.BaseRequestSettings
    ) -> None:
        self._bulk = bulk
        self._context = context
        self._limit = limit

    def look_up(self, table: Stored, keys: pa.RecordBatch) -> list[dict[str, Any]]:
        same = " AND ".join(f"t.`{name}` = k.`{name}`" for name in table.key)
        query = f"SELECT t.* FROM AS_TABLE($rows) AS k INNER JOIN `{table.path}` AS t ON {same}"
        return self._execute(query, table, keys)

    def upsert(self, table: Stored, rows: pa.RecordBatch) -> None:
        self._execute(f"UPSERT INTO `{table.path}` SELECT * FROM AS_TABLE($rows)", table, rows)

    def append(self, table: Stored, rows: pa.RecordBatch) -> None:
        # A bulk upsert cannot keep an index up to date.
        if table.has_indexes:
            self.upsert(table, rows)
        else:
            columns = ydb.BulkUpsertColumns()
            for name in rows.column_names:
                columns.add_column(name, types.driver_type(table.holders[name]))
            self._bulk.bulk_upsert(table.path, _records(table, rows), columns, self._limit)

    def delete(self, table: Stored, keys: pa.RecordBatch) -> None:
        self._execute(f"DELETE FROM `{table.path}` ON SELECT * FROM AS_TABLE($rows)", table, keys)

    def _execute(self, query: str, table: Stored, rows: pa.RecordBatch) -> list[dict[str, Any]]:
        struct, names = ydb.StructType(), rows.column_names
        for name in names:
            struct.add_member(name, types.driver_type(table.holders[name]))
        parameters = {"$rows": ydb.TypedValue(_records(table, rows), ydb.ListType(struct))}
        members = ", ".join(f"`{name}`: {types.declared(table.holders[name])}" for name in names)
        query = f"DECLARE $rows AS List<Struct<{members}>>;\n{query};"
        results = self._context.execute(query, parameters, settings=self._limit)
        return [dict(row) for result in results for row in result.rows]


def stored_of(path: str, description: Any) -> Stored:
    holders = {c.name: holder for c in description.columns if (holder := types.holder_of(c.type))}
    return Stored(path, tuple(description.primary_key), holders, bool(description.indexes))


def _records(table: Stored, rows: pa.RecordBatch) -> list[dict[str, Any]]:
    names = rows.column_names
    columns = [types.driver_values(rows[name], table.holders[name]) for name in names]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _driver_config(settings: "YdbSettings") -> ydb.DriverConfig:
    """With credentials given, the driver looks for none in variables, files or metadata."""
    credentials: Any = ydb.AnonymousCredentials()
    if settings.token:
        credentials = ydb.AccessTokenCredentials(settings.token)
    elif settings.user:
        credentials = ydb.StaticCredentials.from_user_password(settings.user, settings.password)
    # Unless it is given certificates, the driver sends a password without TLS, even for grpcs.
    roots = (settings.tls_ca or certifi.contents()).encode() if settings.uses_tls else None
    return ydb.DriverConfig(
        str(URL(settings.url).origin()),
        settings.database,
        credentials=credentials,
        root_certificates=roots,
        primary_user_agent="tailrace",
        # One connection, to the address that was given: a session lives in one node.
        disable_discovery=True,
        grpc_lb_policy_name="pick_first",
        channel_options=[("grpc.enable_http_proxy", 0)],
    )


def _names(description: Any) -> set[str]:
    return {column.name for column in description.columns}


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


@contextmanager
def translated(what: str) -> Iterator[None]:
    """The server's own text may quote values, so only its status is passed on."""
    try:
        yield
    except (ydb.Error, NoAnswer) as error:
        # The driver reports a refused login as a fault of the connection.
        faults = (error, error.__context__)
        if any(isinstance(fault, ydb.Unauthenticated | ydb.Unauthorized) for fault in faults):
            raise Fatal(f"YDB refuses the login, or the rights for {what}") from None
        kind = Fatal if isinstance(error, _NEEDS_A_PERSON) else Transient
        raise kind(f"YDB failed {what}: {type(error).__name__}") from None

"""Sessions of MySQL."""

import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import pymysql
from pymysql.constants import ER

from tailrace.config.tls import TRUST_TEXT, ssl_context
from tailrace.core.changes import Table
from tailrace.core.errors import Fatal, Rejected, TailraceError, Transient
from tailrace.targets.sql.mysql_rows import row_lists
from tailrace.targets.sql.mysql_types import EXACT, declared, declared_with_key, stored_type
from tailrace.targets.sql.session import (
    CONNECT_SECONDS,
    GRACE_SECONDS,
    LOCK_SECONDS,
    TLS_ADVICE,
    Duplicate,
    Load,
    Session,
    names_of,
)
from tailrace.targets.sql.stored import Column, Stored, quoted

_SETUP = f"""
SET SESSION sql_mode = 'ANSI_QUOTES,STRICT_ALL_TABLES,NO_ZERO_DATE,NO_ZERO_IN_DATE,\
ERROR_FOR_DIVISION_BY_ZERO,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION',
  time_zone = '+00:00', transaction_isolation = 'READ-COMMITTED', completion_type = 'NO_CHAIN',
  sql_notes = 1, sql_safe_updates = 0, sql_select_limit = 18446744073709551615,
  unique_checks = 1, foreign_key_checks = 1,
  innodb_lock_wait_timeout = {LOCK_SECONDS}, lock_wait_timeout = {LOCK_SECONDS}"""
_WHERE = "WHERE table_schema = %s AND table_name = %s"
_COLUMNS = f"""
SELECT column_name, is_nullable = 'YES', column_default IS NOT NULL OR extra LIKE '%%auto_inc%%',
  generation_expression <> '', collation_name, data_type, column_type,
  character_maximum_length, numeric_precision, numeric_scale, datetime_precision
FROM information_schema.columns {_WHERE}"""
_KEYS = f"""
SELECT index_name, IF(sub_part IS NULL, column_name, NULL) FROM information_schema.statistics
{_WHERE} AND non_unique = 0 ORDER BY index_name <> 'PRIMARY', index_name"""

_ERRORS = {code: name for name, code in vars(ER).items() if isinstance(code, int)}
_FOREIGN_KEY = {1216, 1217, 1451, 1452}
#: Beside SQLSTATEs 22 and 23: a cut value, a bad string, a trigger's signal, a check, deep JSON.
_BAD_ROW = {1118, 1265, 1300, 1366, 1644, 3819, 3157, 3854, 3988, *_FOREIGN_KEY}
#: Too busy, stopping, read-only, out of room, killed, locked, or a table that has changed.
_PASSING = {
    *(1021, 1037, 1038, 1040, 1041, 1053, 1054, 1114, 1146, 1180, 1203, 1205, 1206, 1213, 1226),
    *(1290, 1317, 1412, 1792, 1836, 3024, 3058, 3100, 3101, 3572, 4031),
}
#: Warnings that say nothing of a value: of deprecation, of the binary log, of a query's plan.
_HARMLESS = {1287, 1592, 1681, 1739, 3170}
_NO_TLS = 2026


class MysqlSession(Session):
    name_bytes = 64
    unnamable = r"[\x00\U00010000-\U0010ffff]|\s\Z|^$"
    ignores_case = True
    _connection: Any = None

    def connect(self, host: str, port: int) -> None:
        settings = self.settings
        tls = ssl_context({TRUST_TEXT: settings.tls_ca or ""}) if settings.tls else None
        self._connection = pymysql.connect(
            host=host,
            port=port,
            database=settings.database,
            user=settings.user,
            password=settings.password.encode(),
            charset="utf8mb4",
            collation=EXACT,
            ssl=tls,
            ssl_disabled=not settings.tls,
            local_infile=False,
            autocommit=True,
            program_name="tailrace",
            defer_connect=True,
        )
        with self._translated(f"{host}:{port}: "):
            link = socket.create_connection((host, port), CONNECT_SECONDS)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._watch(link.fileno())
            link.settimeout(None)
            self._connection.connect(link)
        self.run(_SETUP)
        query = "SELECT @@read_only, @@max_allowed_packet, @@lower_case_table_names"
        [(is_read_only, self._packet_bytes, folds)] = self.run(query)
        self.default_namespace, self.ignores_case_of_tables = settings.database, bool(folds)
        if is_read_only:
            raise self.failure(Transient, f"{host}:{port} is read-only")

    def close(self) -> None:
        if self._connection is not None:
            with suppress(pymysql.Error):
                self._connection.close()
        super().close()

    @contextmanager
    def _translated(self, where: str = "") -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self.failure(Transient, f"{where}{error}") from None
        except RuntimeError:
            self.interrupt()
            raise self.failure(Fatal, f"{where}the server asked for a local file") from None
        except pymysql.Error as error:
            raise self._meaning(error, where) from None

    def _meaning(self, error: Exception, where: str) -> TailraceError:
        code, message = error.args if len(error.args) == 2 else (0, str(error))
        state = getattr(error, "sqlstate", None) or ""
        if code in _BAD_ROW or state.startswith(("22", "23")):
            return _refusal(code)
        is_untrusted = isinstance(
            getattr(error, "original_exception", None), ssl.SSLCertVerificationError
        )
        is_lost = (not code or 2000 <= code < 3000) and code != _NO_TLS and not is_untrusted
        kind = Transient if is_lost or code in _PASSING or state.startswith("08") else Fatal
        if code == _NO_TLS or is_untrusted:
            message = f"{message}. {TLS_ADVICE}"
        if code == ER.PARSE_ERROR:
            message = "it cannot parse a statement; MySQL 8.0.19 or later is needed"
        return self.failure(kind, f"{where}{message or 'the connection is lost'} ({code})")

    def run(self, statement: str, parameters: Sequence[Any] | None = None) -> Sequence[Any]:
        with self._translated(), self._connection.cursor() as cursor:
            cursor.execute(statement, parameters)
            return cursor.fetchall()

    def change(self, statement: str | bytes) -> None:
        with self._translated(), self._connection.cursor() as cursor:
            cursor.execute(statement)
            if cursor.warning_count:
                codes = [code for _, code, _ in self._connection.show_warnings()]
                for code in codes or [ER.WARN_DATA_TRUNCATED]:
                    if code not in _HARMLESS:
                        raise _refusal(code)

    def begin(self) -> None:
        self.run("START TRANSACTION")

    def end(self, how: str) -> None:
        self.run(how)
        self.run("DO RELEASE_ALL_LOCKS()")

    def claim(self, locks: Sequence[int]) -> None:
        for name in (f"tailrace.{lock}" for lock in locks):
            if self.run("SELECT GET_LOCK(%s, %s)", [name, GRACE_SECONDS])[0][0]:
                continue
            [(holder,)] = self.run("SELECT IS_USED_LOCK(%s)", [name])
            if holder is not None:
                # It may have ended by itself since.
                with suppress(Fatal):
                    self.run("KILL %s", [holder])
            if not self.run("SELECT GET_LOCK(%s, %s)", [name, LOCK_SECONDS])[0][0]:
                raise self.failure(Transient, f"session {holder} still writes this partition")

    def describe(self, namespace: str, name: str) -> Stored | None:
        place = [namespace, name]
        if not (found := self.run(f"SELECT engine FROM information_schema.tables {_WHERE}", place)):
            return None
        if found[0][0] != "InnoDB":
            problem = "is no InnoDB table, so a write to it could not be undone"
            raise self.failure(Fatal, f"{namespace}.{name} {problem}")
        columns = {}
        for column, nullable, default, computed, order, base, kind, *sizes in self.run(
            _COLUMNS, place
        ):
            columns[self.fold(column)] = Column(
                column,
                stored_type(base, f"{kind} COLLATE {order}" if order else kind, *sizes),
                bool(nullable),
                not (nullable or default or computed),
                bool(computed),
                is_loose=order not in (None, EXACT),
            )
        indexes: dict[str, set[str]] = {}
        for index, column in self.run(_KEYS, place):
            indexes.setdefault(index, set()).add(column)
        # An index on a prefix or an expression has None for that part.
        keys = [frozenset(key) for key in indexes.values() if None not in key]
        return Stored(quoted(namespace, name), columns, keys, len(keys) == len(indexes))

    def pin(self, table: Table) -> None:
        # A reader's lock could not become a writer's while an ALTER waits: that is a deadlock.
        self.run(f"SELECT 1 FROM {quoted(table.namespace, table.name)} LIMIT 0 FOR UPDATE")

    def create(self, table: Table, key: Sequence[str]) -> None:
        query = "SELECT 1 FROM information_schema.schemata WHERE schema_name = %s"
        if not self.run(query, [table.namespace]):
            self.alter(f"CREATE DATABASE {quoted(table.namespace)}")
        shape = self.definitions(table, key, declared_with_key(table.schema, key))
        self.alter(f"CREATE TABLE {shape} ENGINE InnoDB ROW_FORMAT DYNAMIC COLLATE {EXACT}")

    def declare(self, field: pa.Field) -> str:
        return declared(field)

    def _insert(self, destination: str, loads: Sequence[Load], ending: str = "") -> None:
        head, tail = f"INSERT INTO {destination} VALUES ".encode(), ending.encode()
        for rows in row_lists(loads, self._packet_bytes - len(head) - len(tail) - 16):
            self.change(b"".join((head, rows, tail)))

    def insert(self, table: Stored, loads: Sequence[Load]) -> None:
        self._insert(f"{table.name} ({names_of(loads)})", loads)

    def can_upsert(self, table: Stored, key: frozenset[str]) -> bool:
        """ON DUPLICATE KEY would overwrite whatever row any unique index takes for equal."""
        return table.is_plain and set(table.keys) == {key}

    def upsert(self, table: Stored, loads: Sequence[Load], key: frozenset[str]) -> None:
        names = [quoted(column.name) for column, _ in loads if column.name not in key]
        updates = (f"{name} = __new.{name}" for name in names or map(quoted, key))
        ending = f" AS __new ON DUPLICATE KEY UPDATE {', '.join(updates)}"
        self._insert(f"{table.name} ({names_of(loads)})", loads, ending)

    def stage(self, loads: Sequence[Load], key: frozenset[str]) -> tuple[str, list[str]]:
        names = [f"c{number}" for number in range(len(loads))]
        shape = (f"{n} {load.column.type.name} NULL" for n, load in zip(names, loads, strict=True))
        # Temporary tables are the one kind whose DDL does not commit.
        self.run("DROP TEMPORARY TABLE IF EXISTS __tailrace_stage")
        self.run(
            "CREATE TEMPORARY TABLE __tailrace_stage"
            f" (n bigint AUTO_INCREMENT PRIMARY KEY, {', '.join(shape)}) ENGINE InnoDB"
        )
        self._insert(f"__tailrace_stage ({', '.join(names)})", loads)
        return "__tailrace_stage s", [f"s.{name}" for name in names]

    def same(self, column: Column, value: str) -> str:
        name = f"t.{quoted(column.name)}"
        exactly = f" AND CAST({name} AS BINARY) = CAST({value} AS BINARY)"
        return f"{name} = {value}{exactly if column.is_loose else ''}"

    def update_from(self, table: Stored, stage: str, values: dict[str, str], match: str) -> None:
        updates = ", ".join(f"t.{name} = {value}" for name, value in values.items())
        self.change(f"UPDATE {stage} JOIN {table.name} t ON {match} SET {updates}")

    def delete_from(self, table: Stored, stage: str, match: str) -> None:
        self.change(f"DELETE t FROM {stage} JOIN {table.name} t ON {match}")


def _refusal(code: int) -> Rejected:
    """The server's own message may quote the row."""
    what = _ERRORS.get(code, "a value or a check").replace("_", " ").lower()
    kind = Duplicate if code == ER.DUP_ENTRY else Rejected
    return kind([], f"refused: {what} (MySQL error {code})", retriable=code in _FOREIGN_KEY)

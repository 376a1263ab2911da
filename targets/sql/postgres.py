"""Sessions of PostgreSQL and Greenplum."""

import hashlib
import re
import ssl
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import psycopg
import pyarrow as pa

from tailrace.config.tls import nameless_file
from tailrace.core.changes import Table
from tailrace.core.errors import Fatal, Rejected, Transient
from tailrace.targets.sql.binary_copy import copy_data, goes_as_text
from tailrace.targets.sql.postgres_types import declared, stored_type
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
from tailrace.targets.transfer.database import MARKS_TABLE

#: So many rows are staged in a new file, or the search for a bad one would keep scanning those of
#: its earlier tries. For fewer, the file costs more.
TRUNCATE_ROWS = 200
#: libpq gives no code for a refused connection.
_NEEDS_A_PERSON = re.compile(
    "authentication failed|no password supplied|does not exist|pg_hba|permission denied"
    "|not permitted to log in"
)
_DISTRUST = re.compile("certificate|does not support SSL")
#: Starts of SQLSTATEs.
_BAD_ROW = ("21", "22", "23", "27", "44", "54", "P0")
_PASSING = ("08", "25", "40", "53", "55P03", "55006", "57", "58", "42P01", "42703", "42P07", "XX")

#: A new schema with the user's name goes to the head of the search path, and would hide the marks.
_SESSION = """
SELECT coalesce((
  SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
  WHERE relname = %s AND pg_table_is_visible(c.oid)
    AND pg_get_userbyid(relowner) = current_user AND current_schema() = current_user
), current_schema(), 'public'), current_setting('transaction_read_only')"""
_TABLE = """
SELECT c.oid, c.relkind IN ('r', 'p') AND NOT c.relhasrules AND NOT {has_row_security}
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = %s AND c.relname = %s"""
#: Domains are followed down to their base type.
_COLUMNS = """
WITH RECURSIVE a AS (
  SELECT attnum, attname, atttypid AS type, atttypmod AS modifier, attnotnull,
    atthasdef OR {is_identity} AS has_default, {is_computed} AS is_computed, attcollation
  FROM pg_attribute WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped
  UNION ALL
  SELECT attnum, attname, typbasetype, greatest(modifier, typtypmod), attnotnull,
    has_default OR typdefault IS NOT NULL, is_computed, attcollation
  FROM a JOIN pg_type t ON t.oid = a.type AND typtype = 'd'
)
SELECT attnum, attname, NOT attnotnull, attnotnull AND NOT has_default, is_computed,
  t.typname = 'citext' OR attcollation IN (SELECT oid FROM pg_collation WHERE {is_loose}),
  coalesce(e.typname, t.typname), format_type(t.oid, -1), modifier, e.oid IS NOT NULL
FROM a JOIN pg_type t ON t.oid = a.type AND t.typtype <> 'd'
LEFT JOIN pg_type e ON e.oid = t.typelem AND t.typcategory = 'A'"""
_KEYS = """
SELECT (indkey::int2[])[0:{key_size} - 1] FROM pg_index
WHERE indrelid = %s AND indisunique AND indisvalid AND indimmediate
  AND indpred IS NULL AND indexprs IS NULL
ORDER BY indisprimary DESC, indexrelid"""
_EVICT = """
SELECT pg_terminate_backend(pid) FROM pg_locks
WHERE locktype = 'advisory' AND granted AND objsubid = 1 AND pid <> pg_backend_pid()
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND (classid::bigint << 32 | objid::bigint) = ANY (%s::bigint[])"""


class PostgresSession(Session):
    name_bytes = 63
    _connection: psycopg.Connection[Any] | None = None

    def connect(self, host: str, port: int) -> None:
        settings = self.settings
        with ExitStack() as stack:
            trusted = ssl.get_default_verify_paths().cafile or "system"
            if settings.tls_ca:
                trusted = stack.enter_context(nameless_file(settings.trusted_pem()))
            tls = {"sslmode": "verify-full", "sslrootcert": trusted}
            try:
                self._connection = psycopg.connect(
                    host=host,
                    port=port,
                    dbname=settings.database,
                    user=settings.user,
                    password=settings.password,
                    # The worker's own files and tickets log no connector in.
                    passfile="/dev/null/none",
                    sslcertmode="disable",
                    gssencmode="disable",
                    client_encoding="UTF8",
                    application_name="tailrace",
                    connect_timeout=CONNECT_SECONDS,
                    autocommit=True,
                    # A pooler may give each transaction another session.
                    prepare_threshold=None,
                    **(tls if settings.tls else {"sslmode": "disable"}),  # type: ignore[arg-type]
                )
            except psycopg.Error as error:
                problem = str(error)
                if _DISTRUST.search(problem):
                    raise self.failure(Fatal, f"{problem}. {TLS_ADVICE}") from None
                kind = Fatal if _NEEDS_A_PERSON.search(problem) else Transient
                raise self.failure(kind, problem) from None
        self._watch(self._connection.fileno())
        self._version = self._connection.info.server_version
        [(self.default_namespace, read_only)] = self.run(_SESSION, [MARKS_TABLE])
        if read_only == "on":
            raise self.failure(Transient, f"{host}:{port} is read-only")

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        super().close()

    @contextmanager
    def _cursor(self) -> Iterator[psycopg.Cursor[Any]]:
        assert self._connection is not None
        try:
            with self._connection.cursor() as cursor:
                yield cursor
        except psycopg.Error as error:
            state, details = error.sqlstate, error.diag
            if state is None:
                raise self.failure(Transient, str(error)) from None
            if not state.startswith(_BAD_ROW):
                kind = Transient if state.startswith(_PASSING) else Fatal
                raise self.failure(kind, f"{details.message_primary} ({state})") from None
            # The server's own message may quote the row.
            what = re.sub("(?<=.)(?=[A-Z])", " ", type(error).__name__).lower()
            where = details.constraint_name or details.column_name
            reason = f"{what}{f' of {where}' if where else ''} (SQLSTATE {state})"
            refusal = Duplicate if state == "23505" else Rejected
            raise refusal([], reason, retriable=state == "23503") from None

    def run(self, statement: str, parameters: Sequence[Any] | None = None) -> Sequence[Any]:
        with self._cursor() as cursor:
            cursor.execute(statement.encode(), parameters)
            return cursor.fetchall() if cursor.description else ()

    def alter(self, statement: str) -> None:
        # One message is one transaction, which the server ends even if this process freezes.
        self.run(f"SET LOCAL lock_timeout = '{LOCK_SECONDS}s'; {statement}")

    def begin(self) -> None:
        self.run(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL TimeZone = 'UTC';"
            f"SET LOCAL lock_timeout = '{LOCK_SECONDS}s'; SET CONSTRAINTS ALL IMMEDIATE;"
            # Kafka's offsets move after the commit, so it must be on disk by then.
            "SELECT set_config('synchronous_commit', 'on', true)"
            " WHERE current_setting('synchronous_commit') = 'off'"
            + ("; SET LOCAL jit = off" if self._version >= 110000 else "")
        )

    def claim(self, locks: Sequence[int]) -> None:
        held = "SELECT n FROM unnest(%s::bigint[]) n WHERE NOT pg_try_advisory_xact_lock(n)"
        if not (busy := [lock for (lock,) in self.run(held, [list(locks)])]):
            return
        wait = "SELECT pg_advisory_xact_lock(n) FROM unnest(%s::bigint[]) n"
        self.run(f"SAVEPOINT claim; SET LOCAL lock_timeout = '{GRACE_SECONDS}s'")
        try:
            self.run(wait, [busy])
        except Transient:
            self.run("ROLLBACK TO SAVEPOINT claim")
            self.run(_EVICT, [busy])
            self.run(wait, [busy])
        self.run(f"SET LOCAL lock_timeout = '{LOCK_SECONDS}s'")

    def describe(self, namespace: str, name: str) -> Stored | None:
        def since(version: int, condition: str, otherwise: str = "false") -> str:
            return condition if self._version >= version else otherwise

        query = _TABLE.format(has_row_security=since(90500, "c.relrowsecurity"))
        if not (found := self.run(query, [namespace, name])):
            return None
        [(oid, is_plain)] = found
        query = _COLUMNS.format(
            is_identity=since(100000, "attidentity <> ''"),
            is_computed=since(120000, "attgenerated <> ''"),
            is_loose=since(120000, "NOT collisdeterministic"),
        )
        columns = {
            number: Column(column, stored_type(*facts[4:]), *facts[:4])
            for number, column, *facts in self.run(query, [oid])
        }
        indexes = self.run(_KEYS.format(key_size=since(110000, "indnkeyatts", "indnatts")), [oid])
        keys = [frozenset(columns[number].name for number in key) for (key,) in indexes]
        by_name = {column.name: column for column in columns.values()}
        return Stored(quoted(namespace, name), by_name, keys, is_plain)

    def pin(self, table: Table) -> None:
        self.run(f"LOCK TABLE {quoted(table.namespace, table.name)} IN ACCESS SHARE MODE")

    def create(self, table: Table, key: Sequence[str]) -> None:
        # IF NOT EXISTS would need the right to create schemas even where it exists.
        if not self.run("SELECT 1 FROM pg_namespace WHERE nspname = %s", [table.namespace]):
            self.alter(f"CREATE SCHEMA {quoted(table.namespace)}")
        types = [declared(field) for field in table.schema]
        self.alter(f"CREATE TABLE {self.definitions(table, key, types)}{self._spread(key)}")

    def _spread(self, key: Sequence[str]) -> str:
        return ""

    def declare(self, field: pa.Field) -> str:
        return declared(field)

    def _copy(self, destination: str, loads: Sequence[Load]) -> None:
        statement = f"COPY {destination} FROM STDIN WITH BINARY".encode()
        with self._cursor() as cursor, cursor.copy(statement) as copy:
            for piece in copy_data(loads):
                copy.write(piece)

    def insert(self, table: Stored, loads: Sequence[Load]) -> None:
        if table.is_plain and not any(map(goes_as_text, loads)):
            self._copy(f"{table.name} ({names_of(loads)})", loads)
        else:
            stage, values = self.stage(loads, frozenset())
            self.insert_from(table, loads, f"SELECT {', '.join(values)} FROM {stage}")

    def can_upsert(self, table: Stored, key: frozenset[str]) -> bool:
        return table.is_plain

    def upsert(self, table: Stored, loads: Sequence[Load], key: frozenset[str]) -> None:
        stage, values = self.stage(loads, frozenset())
        others = [quoted(column.name) for column, _ in loads if column.name not in key]
        updates = ", ".join(f"{name} = excluded.{name}" for name in others)
        action = f"UPDATE SET {updates}" if others else "NOTHING"
        conflict = f"ON CONFLICT ({', '.join(map(quoted, key))}) DO {action}"
        self.insert_from(table, loads, f"SELECT {', '.join(values)} FROM {stage} {conflict}")

    def stage(self, loads: Sequence[Load], key: frozenset[str]) -> tuple[str, list[str]]:
        columns, values = [], []
        for number, load in enumerate(loads):
            kind = load.column.type
            # The cast has no modifier: with one it would cut what an assignment refuses.
            cast = "::numeric" if kind.family == "decimal" else f"::{kind.name}"
            columns.append(f"c{number} {'text' if goes_as_text(load) else kind.name}")
            values.append(f"s.c{number}{cast if goes_as_text(load) else ''}")
        keyed = [f"c{number}" for number, load in enumerate(loads) if load.column.name in key]
        shape = f"({', '.join(columns)}) ON COMMIT DELETE ROWS{self._spread(keyed)}"
        stage = "pg_temp.tailrace_" + hashlib.sha256(shape.encode()).hexdigest()[:32]
        emptying = "TRUNCATE" if len(loads[0].values) >= TRUNCATE_ROWS else "DELETE FROM"
        self.run(f"CREATE TEMPORARY TABLE IF NOT EXISTS {stage} {shape}; {emptying} {stage}")
        self._copy(stage, loads)
        if keyed:
            # Or the planner may scan a large table for a few rows.
            self.run(f"ANALYZE {stage} ({', '.join(keyed)})")
        return f"{stage} s", values

    def same(self, column: Column, value: str) -> str:
        name = f"t.{quoted(column.name)}"
        exactly = f' AND {name}::text COLLATE "C" = {value}::text'
        return f"{name} = {value}{exactly if column.is_loose else ''}"

    def update_from(self, table: Stored, stage: str, values: dict[str, str], match: str) -> None:
        updates = ", ".join(f"{name} = {value}" for name, value in values.items())
        self.run(f"UPDATE {table.name} t SET {updates} FROM {stage} WHERE {match}")

    def delete_from(self, table: Stored, stage: str, match: str) -> None:
        self.run(f"DELETE FROM {table.name} t USING {stage} WHERE {match}")

    def insert_from(self, table: Stored, loads: Sequence[Load], query: str) -> None:
        # As COPY does, keep the records' values in an identity column.
        overriding = "OVERRIDING SYSTEM VALUE " if self._version >= 100000 else ""
        super().insert_from(table, loads, overriding + query)


class GreenplumSession(PostgresSession):
    """Greenplum 6 is PostgreSQL 9.4, which has no ON CONFLICT."""

    def connect(self, host: str, port: int) -> None:
        super().connect(host, port)
        [(banner,)] = self.run("SELECT version()")
        self._is_distributed = bool(re.search("Greenplum|Greengage|Cloudberry", banner))
        if not self._is_distributed:
            self._version = 90400

    def _spread(self, key: Sequence[str]) -> str:
        if not self._is_distributed:
            return ""
        return (
            f" DISTRIBUTED BY ({', '.join(map(quoted, key))})" if key else " DISTRIBUTED RANDOMLY"
        )

    def can_upsert(self, table: Stored, key: frozenset[str]) -> bool:
        return False

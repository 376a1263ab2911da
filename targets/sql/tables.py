"""Naming tables, creating them and adding columns."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from tailrace.core.changes import Table
from tailrace.core.errors import Fatal, Rejected, TailraceError
from tailrace.targets.sql.session import Session
from tailrace.targets.sql.stored import quoted
from tailrace.targets.transfer.database import MARKS_TABLE
from tailrace.targets.transfer.names import Names, shortened

#: Another task may be first with the namespace, then the table, then a column.
RACES = 3


class Tables:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._fold: Callable[[str], str] = str.lower if session.ignores_case_of_tables else str
        self._namespaces = Names("namespaces", self._storable, self._fold)
        self._tables: dict[str, Names] = {}

    def _storable(self, name: str) -> str:
        return shortened(re.sub(self._session.unnamable, "_", name), self._session.name_bytes)

    def named(self, table: Table) -> Table:
        """The table under the names that it has in the database."""
        namespace = self._namespaces(table.namespace or self._session.default_namespace)
        tables = self._tables.setdefault(namespace, Names("tables", self._storable, self._fold))
        name = tables(table.name)
        if self._fold(name) == MARKS_TABLE:
            raise Fatal(f"the table {MARKS_TABLE} holds positions: set another in table.renames")
        column = Names(f"columns of {table}", self._storable, self._session.fold)
        schema = pa.schema([field.with_name(column(field.name)) for field in table.schema])
        key = tuple(map(column, table.key))
        return replace(table, namespace=namespace, name=name, schema=schema, key=key)

    def ensure(self, named: Table) -> None:
        for _ in range(RACES):
            with suppress(TailraceError):
                return self._complete(named)
        try:
            return self._complete(named)
        except Rejected as error:
            raise Fatal(f"table {named} cannot be created or altered: {error}") from None

    def _complete(self, table: Table) -> None:
        session = self._session
        if (stored := session.describe(table.namespace, table.name)) is None:
            # A primary key holds no null, and the source of a row tells it apart by itself.
            full = [name for name in table.key if not table.schema.field(name).nullable]
            session.create(table, full if table.appends and full else table.key)
        elif lacking := [f for f in table.schema if session.fold(f.name) not in stored.columns]:
            added = (
                f"ADD COLUMN {quoted(field.name)} {session.declare(field)}" for field in lacking
            )
            session.alter(f"ALTER TABLE {stored.name} {', '.join(added)}")

"""What differs between SQL databases: a blocking connection, and its dialect."""

import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from tailrace.core.changes import Table
from tailrace.core.errors import Rejected, TailraceError
from tailrace.targets.sql.settings import SqlSettings
from tailrace.targets.sql.stored import Column, Stored, quoted

CONNECT_SECONDS = 10
#: How long a partition's former owner has to end its transaction, before its session is ended.
GRACE_SECONDS = 5
LOCK_SECONDS = 20
TLS_ADVICE = "Check target.tls and target.tls.ca"


class Duplicate(Rejected):
    """A unique index refused a row."""


class Load(NamedTuple):
    """Values that fit a column."""

    column: Column
    values: pa.Array


class Session(ABC):
    """Its methods block, and raise only `TailraceError` for what the server refuses."""

    name_bytes: ClassVar[int]
    #: Matches what a name cannot hold.
    unnamable: ClassVar[str] = r"\x00|^$"
    ignores_case: ClassVar[bool] = False
    ignores_case_of_tables = False
    #: Where tables with no namespace go. Known once connected.
    default_namespace: str

    def __init__(self, settings: SqlSettings) -> None:
        self.settings = settings
        self._socket: socket.socket | None = None

    def interrupt(self) -> None:
        """From any thread: break the connection, and so end the call that waits on it."""
        if (watched := self._socket) is not None:
            with suppress(OSError):
                watched.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()

    def _watch(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=os.dup(descriptor))

    def fold(self, name: str) -> str:
        """Names of columns that fold alike are the same."""
        return name.lower() if self.ignores_case else name

    @abstractmethod
    def connect(self, host: str, port: int) -> None:
        """Raises `Transient` for a host that is read-only."""

    @abstractmethod
    def run(self, statement: str, parameters: Sequence[Any] | None = None) -> Sequence[Any]:
        """The rows of its result, if it has one."""

    def change(self, statement: str) -> None:
        """Run a statement that stores values."""
        self.run(statement)

    def alter(self, statement: str) -> None:
        """Run DDL, outside any transaction."""
        self.run(statement)

    @abstractmethod
    def begin(self) -> None: ...

    def end(self, how: str) -> None:
        """COMMIT or ROLLBACK, and give up the claims."""
        self.run(how)

    @abstractmethod
    def claim(self, locks: Sequence[int]) -> None:
        """Hold these until the transaction ends, evicting a holder that outstays its grace."""

    @abstractmethod
    def describe(self, namespace: str, name: str) -> Stored | None: ...

    @abstractmethod
    def pin(self, table: Table) -> None:
        """Keep a table's definition as it is until the transaction ends."""

    @abstractmethod
    def create(self, table: Table, key: Sequence[str]) -> None:
        """With its namespace, if that is missing. Its names are final."""

    @abstractmethod
    def declare(self, field: pa.Field) -> str:
        """The type of a new column outside the key."""

    def definitions(self, table: Table, key: Sequence[str], types: Sequence[str]) -> str:
        columns = [f"{quoted(n)} {kind}" for n, kind in zip(table.schema.names, types, strict=True)]
        primary = f"PRIMARY KEY ({', '.join(map(quoted, key))})"
        return f"{quoted(table.namespace, table.name)} ({', '.join(columns)}, {primary})"

    @abstractmethod
    def insert(self, table: Stored, loads: Sequence[Load]) -> None: ...

    @abstractmethod
    def can_upsert(self, table: Stored, key: frozenset[str]) -> bool:
        """One statement can insert or update by this unique key, and by no other."""

    @abstractmethod
    def upsert(self, table: Stored, loads: Sequence[Load], key: frozenset[str]) -> None: ...

    @abstractmethod
    def stage(self, loads: Sequence[Load], key: frozenset[str]) -> tuple[str, list[str]]:
        """Fill a temporary table. Returns it, aliased `s`, and an expression for each load."""

    @abstractmethod
    def same(self, column: Column, value: str) -> str:
        """A condition: the column of `t` is exactly the value."""

    @abstractmethod
    def update_from(self, table: Stored, stage: str, values: dict[str, str], match: str) -> None:
        """The table is aliased `t`, here and in `delete_from`."""

    @abstractmethod
    def delete_from(self, table: Stored, stage: str, match: str) -> None: ...

    def insert_from(self, table: Stored, loads: Sequence[Load], query: str) -> None:
        self.change(f"INSERT INTO {table.name} ({names_of(loads)}) {query}")

    def failure(self, kind: type[TailraceError], problem: str) -> TailraceError:
        return kind(f"{self.settings.product}: {' '.join(problem.split())}")


def names_of(loads: Sequence[Load]) -> str:
    return ", ".join(quoted(load.column.name) for load in loads)

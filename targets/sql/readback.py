"""Reading the tables of a SQL database back, all in one snapshot with its marks."""

from abc import abstractmethod
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Callable,
    Collection,
    Generator,
    Mapping,
    Sequence,
)
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.changes import Table
from tailrace.core.errors import TailraceError
from tailrace.core.positions import TopicPartition
from tailrace.core.schemas import JSON
from tailrace.targets.sql.adapting import adapted
from tailrace.targets.sql.database import SessionThread, opened
from tailrace.targets.sql.fitting import Fitting
from tailrace.targets.sql.marks import Marks
from tailrace.targets.sql.session import Session
from tailrace.targets.sql.settings import SqlSettings
from tailrace.targets.sql.stored import Column, Stored, Type
from tailrace.targets.sql.tables import Tables
from tailrace.targets.sql.texts import flags, infinite, plain_numbers, text_of, ticks
from tailrace.targets.transfer.database import Mark
from tailrace.targets.transfer.readback import LACKING, Columns, Reader, Shelf

T = TypeVar("T")
Pages = Generator[list[pa.Array], None, None]
#: Stand for infinite dates and timestamps.
EARLIEST, LATEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


class ReadingSession(Session):
    _pages: Pages | None = None

    @abstractmethod
    def begin_snapshot(self) -> None: ...

    @abstractmethod
    def pages(self, table: Stored, columns: Sequence[Column]) -> Pages:
        """Numbers as such, dates and times as counts since 1970, and the rest as text or bytes."""

    def spelled(self, table: Stored, column: Column, values: pa.Array) -> pa.Array:
        """Fitted values as the server prints them. Raises `Rejected`."""
        return values

    def can_spell(self, kind: Type) -> bool:
        return kind.family != "other"

    def start(self, table: Stored, columns: Sequence[Column]) -> None:
        self._pages = self.pages(table, columns)

    def next_page(self) -> list[pa.Array] | None:
        assert self._pages is not None
        return next(self._pages, None)

    def close(self) -> None:
        # A driver would read an unfinished result to its end.
        self.interrupt()
        if self._pages is not None:
            with suppress(TailraceError):
                self._pages.close()
        super().close()


@asynccontextmanager
async def reading(settings: SqlSettings, kind: type[ReadingSession]) -> AsyncIterator[Reader]:
    async with opened(settings, kind) as (session, thread):
        yield _SqlReader(session, thread)


class _SqlReader(Reader):
    def __init__(self, session: ReadingSession, thread: SessionThread) -> None:
        self._session, self._thread = session, thread
        self._tables = Tables(session)

    async def call(self, work: Callable[[], T]) -> T:
        return await self._thread.call(work)

    async def shelf(self, table: Table) -> Shelf | None:
        named = self._tables.named(table)
        stored = await self._thread.call(self._session.describe, named.namespace, named.name)
        return _SqlShelf(self._session, self._thread, table, named, stored) if stored else None

    @asynccontextmanager
    async def snapshot(
        self, partitions: Collection[TopicPartition]
    ) -> AsyncIterator[Mapping[TopicPartition, Mark]]:
        session, call, marks = self._session, self._thread.call, Marks(self._session)
        has_marks = await call(session.describe, marks.table.namespace, marks.table.name)
        await call(session.begin_snapshot)
        yield await call(marks.read, partitions) if has_marks else {}
        await call(session.run, "ROLLBACK")


class _SqlShelf(Shelf):
    def __init__(
        self,
        session: ReadingSession,
        thread: SessionThread,
        table: Table,
        named: Table,
        stored: Stored,
    ) -> None:
        super().__init__(table)
        self._session, self._thread, self._stored = session, thread, stored
        self._columns: dict[str, Column] = {}
        for name, stored_name in zip(table.schema.names, named.schema.names, strict=True):
            if (column := stored.columns.get(session.fold(stored_name))) is None:
                self.unchecked[name] = LACKING
            elif column.is_computed:
                self.unchecked[name] = "the server computes it"
            elif not session.can_spell(column.type):
                self.unchecked[name] = f"its type is {column.type.name}"
            else:
                self._columns[name] = column
        folded = set(map(session.fold, named.schema.names))
        self.others = [each.name for name, each in stored.columns.items() if name not in folded]
        names = {column.name: name for name, column in self._columns.items()}
        own = frozenset(stored_name for stored_name in names if names[stored_name] in table.key)
        unique = stored.unique_key(own, names if table.appends else own)
        if unique and not table.holds_bad_rows:
            self.key = tuple(name for stored_name, name in names.items() if stored_name in unique)

    def held(self, field: pa.Field, values: pa.Array) -> pa.Array:
        column, table = self._columns[field.name], self.table
        on_rounding = partial(self.rounded.add, field.name)
        is_exact = field.name in table.key and not table.appends
        values = adapted(table, field, values, column.type, on_rounding)
        values = Fitting(column, None if is_exact else on_rounding).fit(values, column.type)
        if pa.types.is_temporal(values.type):
            counts = ticks(values)
            counts = np.where(infinite(values), np.where(counts > 0, LATEST, EARLIEST), counts)
            return pa.array(counts, mask=flags(values.is_null()))
        return _by_value(self._session.spelled(self._stored, column, values), column.type)

    async def scan(self, names: Sequence[str]) -> AsyncGenerator[Columns, None]:
        columns = [self._columns[name] for name in names]

        def read() -> Columns | None:
            if (page := self._session.next_page()) is None:
                return None
            triples = zip(names, page, columns, strict=True)
            return {name: _by_value(values, column.type) for name, values, column in triples}

        self._session.start(self._stored, columns)
        while page := await self._thread.call(read):
            yield page


def _by_value(values: pa.Array, kind: Type) -> pa.Array:
    if kind.family == "decimal":
        return plain_numbers(text_of(values))
    if kind.family == "json":
        return pa.ExtensionArray.from_storage(JSON, values.view(pa.string()))
    if kind.name == "character":
        return pc.ascii_rtrim(values.view(pa.string()), " ")
    return values

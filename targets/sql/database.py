"""A SQL database as a transfer sees it. The session, and all work on rows, run on one thread."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from tailrace.core.changes import Changes, Table
from tailrace.core.errors import Fatal, Rejected, TailraceError, Transient
from tailrace.core.positions import TopicPartition
from tailrace.targets.sql.marks import Marks
from tailrace.targets.sql.session import CONNECT_SECONDS, Session
from tailrace.targets.sql.settings import SqlSettings
from tailrace.targets.sql.tables import Tables
from tailrace.targets.sql.writer import Writer
from tailrace.targets.transfer.database import Mark, Move, Step
from tailrace.targets.transfer.rounding import Rounding

S = TypeVar("S", bound=Session)
T = TypeVar("T")


@asynccontextmanager
async def connected(settings: SqlSettings, kind: type[Session]) -> AsyncIterator["SqlDatabase"]:
    async with opened(settings, kind) as (session, thread):
        yield SqlDatabase(session, thread)


@asynccontextmanager
async def opened(settings: SqlSettings, kind: type[S]) -> AsyncIterator[tuple[S, "SessionThread"]]:
    """Through the first host that takes writes."""
    failures: list[TailraceError] = []
    for host, port in settings.addresses():
        session = kind(settings)
        thread = SessionThread(session)
        try:
            try:
                await thread.call(session.connect, host, port, seconds=CONNECT_SECONDS)
            except (Transient, Fatal) as error:
                failures.append(error)
                continue
            yield session, thread
            return
        finally:
            thread.close()
    is_lasting = any(isinstance(failure, Fatal) for failure in failures)
    raise (Fatal if is_lasting else Transient)("; ".join(map(str, failures)))


class SessionThread:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._pool = ThreadPoolExecutor(1, thread_name_prefix="sql")

    async def call(self, work: Callable[..., T], *arguments: Any, seconds: float = 0) -> T:
        session = self._session
        seconds = seconds or session.settings.timeout_ms / 1000
        try:
            async with asyncio.timeout(seconds):
                return await asyncio.wrap_future(self._pool.submit(work, *arguments))
        except TimeoutError:
            session.interrupt()
            raise session.failure(Transient, f"no answer in {seconds:g} s") from None
        except asyncio.CancelledError:
            session.interrupt()
            raise

    def close(self) -> None:
        self._pool.submit(self._session.close)
        self._pool.shutdown(wait=False)


class SqlDatabase:
    def __init__(self, session: Session, thread: SessionThread) -> None:
        self._session, self._call = session, thread.call
        self._marks = Marks(session)
        self._has_marks = False
        self._tables = Tables(session)
        self._rounding = Rounding(session.settings.name)
        self._writers: dict[Table, Writer] = {}
        self._pinned: set[Writer] = set()

    async def marks(self, partitions: Collection[TopicPartition]) -> Mapping[TopicPartition, Mark]:
        # The claim waits for a commit that is under way, and frees a frozen owner's locks.
        async with self._transaction(partitions):
            table = self._marks.table
            if not await self._call(self._session.describe, table.namespace, table.name):
                return {}
            return await self._call(self._marks.read, partitions)

    async def prepare(self, table: Table) -> None:
        named = self._tables.named(table)
        await self._ensure_marks()
        await self._call(self._tables.ensure, named)
        on_rounding = partial(self._rounding.warn, table)
        self._writers[table] = Writer(self._session, table, named, on_rounding)

    @asynccontextmanager
    async def step(self, moves: Mapping[TopicPartition, Move]) -> AsyncIterator[Step]:
        await self._ensure_marks()
        self._pinned.clear()
        async with self._transaction(moves):
            await self._call(self._marks.check, moves)
            yield self
            await self._call(self._marks.move, moves)

    async def write(self, changes: Changes) -> None:
        await self._call(self._write, changes)

    async def _ensure_marks(self) -> None:
        """Before any other table, as their place tells later sessions the default namespace."""
        if not self._has_marks:
            await self._call(self._tables.ensure, self._marks.table)
            self._has_marks = True

    def _write(self, changes: Changes) -> None:
        writer = self._writers[changes.table]
        if writer not in self._pinned:
            # In each step: values fitted to a type that has changed since could be misread.
            self._session.pin(writer.named)
            writer.adopt(self._session.describe(writer.named.namespace, writer.named.name))
            self._pinned.add(writer)
        writer.write(changes)

    @asynccontextmanager
    async def _transaction(self, partitions: Collection[TopicPartition]) -> AsyncIterator[None]:
        try:
            await self._call(self._session.begin)
            await self._call(self._marks.claim, partitions)
            yield
        except Exception:
            with suppress(TailraceError):
                await self._call(self._session.end, "ROLLBACK")
            raise
        except BaseException:
            self._session.interrupt()
            raise
        try:
            await self._call(self._session.end, "COMMIT")
        except Rejected as error:
            raise self._session.failure(Fatal, f"the commit was refused: {error}") from None

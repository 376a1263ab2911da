"""A `Database` on a blocking driver, whose transactions end at the first bad row.

Rows are checked here and held back. A step's transaction starts only at its end, so it is short.
"""

import asyncio
import hashlib
import re
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from tailrace.core.changes import Changes, Table
from tailrace.core.columns import rows_by
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal, Fenced, Rejected, require_format
from tailrace.core.positions import TopicPartition
from tailrace.targets.sql.texts import flags
from tailrace.targets.transfer.database import MARK_FORMAT, MARKS_TABLE, Mark, Move, Step
from tailrace.targets.transfer.holding import Holder, held_columns
from tailrace.targets.transfer.names import HASH_LENGTH, Names, shortened
from tailrace.targets.transfer.rounding import Rounding

B = TypeVar("B", bound="Blocking")
T = TypeVar("T")
REQUEST_ROWS, REQUEST_BYTES = 5000, 4 << 20

MARKS = Table(
    "",
    MARKS_TABLE,
    pa.schema(
        [
            pa.field("group", pa.string(), False),
            pa.field("topic", pa.string(), False),
            pa.field("partition", pa.int64(), False),
            ("offset", pa.int64()),
            ("topic_id", pa.string()),
            ("era", pa.int64()),
            ("format", pa.int64()),
        ]
    ),
    ("group", "topic", "partition"),
)


@dataclass(frozen=True, slots=True)
class Stored:
    """A table in the database."""

    path: str
    key: tuple[str, ...]
    #: By the stored names. It lacks the columns of types that cannot be written.
    holders: Mapping[str, Holder]
    has_indexes: bool = False


class _Write(NamedTuple):
    table: Stored
    verb: Literal["upsert", "append", "delete"]
    rows: pa.RecordBatch


class Transaction(Protocol):
    def look_up(self, table: Stored, keys: pa.RecordBatch) -> list[dict[str, Any]]:
        """The rows that exist. If another writes one that this writes too, one of them fails."""

    def upsert(self, table: Stored, rows: pa.RecordBatch) -> None:
        """Other columns of a stored row stay as they are."""

    def append(self, table: Stored, rows: pa.RecordBatch) -> None:
        """An upsert whose repeat is harmless, and which may outlast a failed transaction."""

    def delete(self, table: Stored, keys: pa.RecordBatch) -> None: ...


class Blocking(Protocol):
    """Its calls come from one thread, each with a time limit."""

    group: str

    def table_name(self, table: Table) -> str: ...

    def column_name(self, name: str) -> str: ...

    def prepare(self, name: str, schema: pa.Schema, key: Sequence[str]) -> Stored:
        """Create the table, or add the columns that it lacks."""

    def refusals(self, table: Stored, rows: pa.RecordBatch) -> Mapping[int, str]:
        """Why rows cannot be stored, though each value fits its holder. No I/O."""

    def transaction(self) -> AbstractContextManager[Transaction]:
        """Commits on a clean exit."""

    def close(self) -> None: ...


def plain_name(name: str, forbidden: str, max_bytes: int) -> str:
    """With `_` for what a pattern forbids, and then a hash so that names stay apart."""
    if (plain := re.sub(forbidden, "_", name)) != name:
        plain += "_" + hashlib.sha256(name.encode()).hexdigest()[:HASH_LENGTH]
    return shortened(plain, max_bytes)


@asynccontextmanager
async def open_threaded(name: str, connect: Callable[[], Blocking]) -> AsyncIterator["Threaded"]:
    async with on_thread(connect) as (driver, thread):
        yield Threaded(driver, thread, Rounding(name))


@asynccontextmanager
async def on_thread(connect: Callable[[], B]) -> AsyncIterator[tuple[B, ThreadPoolExecutor]]:
    thread = ThreadPoolExecutor(1, thread_name_prefix="database")
    connecting = thread.submit(connect)
    try:
        yield await asyncio.wrap_future(connecting), thread
    finally:
        # A cancelled call may still be running. The thread closes the driver after it.
        thread.submit(lambda: connecting.result().close())
        thread.shutdown(wait=False)


class Threaded:
    def __init__(self, driver: Blocking, thread: ThreadPoolExecutor, rounding: Rounding) -> None:
        self._driver = driver
        self._thread = thread
        self._rounding = rounding
        self._tables: dict[str, Stored] = {}
        self._stored_names: dict[str, str] = {}
        self._table_names = Names("tables", self._stored_names.__getitem__)
        self._writes: list[_Write] = []

    async def marks(self, partitions: Collection[TopicPartition]) -> Mapping[TopicPartition, Mark]:
        def read() -> dict[TopicPartition, Mark]:
            with self._driver.transaction() as transaction:
                return self._read_marks(transaction, partitions)

        await self.prepare(MARKS)
        return await self._call(read)

    async def prepare(self, table: Table) -> None:
        self._stored_names[str(table)] = self._driver.table_name(table)
        name = self._table_names(str(table))
        column = Names(f"columns of {table}", self._driver.column_name)
        schema = pa.schema(field.with_name(column(field.name)) for field in table.schema)
        key = [*map(column, table.key)]
        stored = await self._call(partial(self._driver.prepare, name, schema, key))
        # Rows that only append stay apart under any wider key of their own columns.
        widest = set(schema.names if table.appends else key)
        if not set(key) <= set(stored.key) <= widest:
            raise Fatal(
                f"the table {stored.path} has the key {', '.join(stored.key)}, "
                f"and the records have {', '.join(key)}"
            )
        for lacking in set(schema.names) - set(stored.holders):
            raise Fatal(f"the column {lacking} of {stored.path} has a type that cannot be written")
        self._tables[str(table)] = stored

    @asynccontextmanager
    async def step(self, moves: Mapping[TopicPartition, Move]) -> AsyncIterator[Step]:
        try:
            yield self
            await self._call(partial(self._commit, moves, self._writes))
        finally:
            self._writes = []

    async def write(self, changes: Changes) -> None:
        self._writes += await compute(self._planned, changes)

    def _planned(self, changes: Changes) -> list[_Write]:
        """The deletes, and an upsert for each set of columns that rows change."""
        table, stored_name = self._tables[str(changes.table)], self._driver.column_name
        holders = {name: table.holders[stored_name(name)] for name in changes.rows.column_names}
        columns = held_columns(changes, holders, partial(self._rounding.warn, changes.table))
        rows = pa.record_batch({stored_name(name): values for name, values in columns.items()})
        deletes = np.zeros(len(changes), bool) if changes.deletes is None else changes.deletes
        refused = dict(self._driver.refusals(table, rows))
        for name, holder in table.holders.items():
            if not holder.nullable:
                absent = name not in rows.column_names
                lacking = ~deletes if absent else flags(rows[name].is_null()) & ~deletes
                reason = f"column {name}: every write must give it a value"
                refused |= dict.fromkeys(np.flatnonzero(lacking).tolist(), reason)
        if refused:
            raise Rejected(sorted(refused), [refused[row] for row in sorted(refused)])
        shapes = np.column_stack([deletes, *(kept & ~deletes for kept in changes.kept.values())])
        labels = np.unique(shapes, axis=0, return_inverse=True)[1] if changes.kept else deletes
        writes = []
        for alike in rows_by(labels.ravel().astype(np.int64)):
            first = alike[0]
            if deletes[first]:
                writes.append(_Write(table, "delete", rows.select(table.key).take(alike)))
            else:
                kept = [stored_name(name) for name, keeps in changes.kept.items() if keeps[first]]
                verb: Any = "append" if changes.table.appends else "upsert"
                writes.append(_Write(table, verb, rows.drop_columns(kept).take(alike)))
        return writes

    def _commit(
        self,
        moves: Mapping[TopicPartition, Move],
        writes: list[_Write],
    ) -> None:
        with self._driver.transaction() as transaction:
            stored = self._read_marks(transaction, moves)
            for partition, move in moves.items():
                if stored.get(partition) != move.old:
                    raise Fenced(f"another task has moved the mark of {partition}")
            for table, verb, rows in writes:
                for part in _requests(rows):
                    getattr(transaction, verb)(table, part)
            marks = [
                self._key(partition) | move.new._asdict() | {"format": MARK_FORMAT}
                for partition, move in moves.items()
            ]
            if marks:
                transaction.upsert(self._tables[MARKS_TABLE], pa.RecordBatch.from_pylist(marks))

    def _read_marks(
        self, transaction: Transaction, partitions: Collection[TopicPartition]
    ) -> dict[TopicPartition, Mark]:
        marks = {}
        if partitions:
            keys = pa.RecordBatch.from_pylist([*map(self._key, partitions)])
            for row in transaction.look_up(self._tables[MARKS_TABLE], keys):
                require_format(f"The table {MARKS_TABLE}", row["format"], MARK_FORMAT)
                partition = TopicPartition(row["topic"], int(row["partition"]))
                marks[partition] = Mark(int(row["offset"]), row["topic_id"], int(row["era"]))
        return marks

    def _key(self, partition: TopicPartition) -> dict[str, Any]:
        return {"group": self._driver.group, **partition._asdict()}

    async def _call(self, function: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(function))


def _requests(rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    if len(rows) == 1 or (len(rows) <= REQUEST_ROWS and rows.nbytes <= REQUEST_BYTES):
        yield rows
    else:
        yield from _requests(rows[: len(rows) // 2])
        yield from _requests(rows[len(rows) // 2 :])

"""Storing each change once in ClickHouse."""

import secrets
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.core.changes import Changes, Table
from tailrace.core.columns import Rows, rows_by
from tailrace.core.compute import compute
from tailrace.core.errors import Rejected
from tailrace.core.positions import TopicPartition
from tailrace.targets.clickhouse import tables, versions
from tailrace.targets.clickhouse.claims import Claims
from tailrace.targets.clickhouse.lookup import Columns, differing, look_up
from tailrace.targets.clickhouse.server import Server, connect
from tailrace.targets.clickhouse.types import IS_WIDE, NARROW_DAYS, WIDE_DAYS
from tailrace.targets.transfer.database import Mark, Move, Step
from tailrace.targets.transfer.holding import held_columns
from tailrace.targets.transfer.names import Names
from tailrace.targets.transfer.rounding import Rounding

if TYPE_CHECKING:
    from tailrace.targets.clickhouse.settings import ClickHouseSettings


@asynccontextmanager
async def open_clickhouse(settings: "ClickHouseSettings") -> AsyncIterator["ClickHouse"]:
    async with connect(settings) as server:
        yield ClickHouse(server, settings, await days_of(server))


async def days_of(server: Server) -> tuple[int, int]:
    is_wide = (await server.select(f"SELECT {IS_WIDE}"))[0][0].as_py()
    return WIDE_DAYS if is_wide else NARROW_DAYS


class ClickHouse:
    def __init__(
        self, server: Server, settings: "ClickHouseSettings", days: tuple[int, int]
    ) -> None:
        self._server = server
        self._group = settings.group
        self._replayed_topic = settings.replayed_topic
        self._days = days
        self._claims = Claims(server, settings.group)
        self._tables: dict[str, tables.Stored] = {}
        self._names = Names("tables", lambda source: self._tables[source].name)
        self._rounding = Rounding(settings.name)
        self._moves: Mapping[TopicPartition, Move] = {}
        #: The partitions with rows that this step looked for, and those with any that it found.
        self._sought: set[TopicPartition] = set()
        self._found: set[TopicPartition] = set()
        #: Tables that may hold some rows of an insert that the server refused in this step.
        self._refusing: set[str] = set()

    async def marks(self, partitions: Collection[TopicPartition]) -> Mapping[TopicPartition, Mark]:
        self._claims = Claims(self._server, self._group)
        await self._claims.create_table()
        return await self._claims.marks(partitions)

    async def prepare(self, table: Table) -> None:
        self._tables[str(table)] = await tables.prepare(self._server, table, self._days)
        self._names(str(table))

    @asynccontextmanager
    async def step(self, moves: Mapping[TopicPartition, Move]) -> AsyncIterator[Step]:
        self._moves = moves
        self._sought, self._found, self._refusing = set(), set(), set()
        try:
            await self._claims.begin(moves)
            yield self
            await self._claims.finish(moves, self._sought - self._found)
        except BaseException:
            self._claims = Claims(self._server, self._group)
            raise

    async def write(self, changes: Changes) -> None:
        table = self._tables[str(changes.table)]
        rounded = partial(self._rounding.warn, table.name)
        columns = await compute(held_columns, changes, table.holders, rounded)
        keys = {name: columns[name] for name in changes.table.key}
        if changes.table.appends:
            columns = await self._not_yet_stored(table, changes, columns, keys)
        elif table.versioning:
            found = await look_up(self._server, table, keys, versions.needed(table, changes))
            sources = await compute(self._source_hashes, changes)
            columns = await compute(versions.versioned, table, changes, columns, sources, found)
        else:
            columns = await self._unversioned(table, changes, columns, keys)
        if len(next(iter(columns.values()))):
            try:
                await self._claims.insert(table.name, columns)
            except Rejected:
                self._refusing.add(table.name)
                raise

    async def _not_yet_stored(
        self, table: tables.Stored, changes: Changes, columns: Columns, keys: Columns
    ) -> Columns:
        if table.name not in self._refusing and not await self._is_in_doubt(changes):
            return columns
        if self._claims.reuses_offsets:
            keys = keys | {name: each for name, each in columns.items() if _joins(each.type)}
        exists = (await look_up(self._server, table, keys, ())).exists
        if not (changes.table.holds_bad_rows or self._has_letters):
            for partition, rows in await compute(list, _by_partition(changes)):
                self._sought.add(partition)
                if exists[rows].any():
                    self._found.add(partition)
        return await compute(_only, columns, ~exists)

    async def _unversioned(
        self, table: tables.Stored, changes: Changes, columns: Columns, keys: Columns
    ) -> Columns:
        """Refuses the changes that such a table cannot make, and leaves out repeats."""
        refused = np.zeros(len(changes), bool)
        for marked in (changes.deletes, *changes.kept.values()):
            refused = refused if marked is None else refused | marked
        if not table.last_wins:
            others = [name for name in columns if name not in keys]
            found = await look_up(self._server, table, keys, others)
            refused |= await compute(differing, columns, found, others)
            columns = await compute(_only, columns, ~found.exists)
        if refused.any():
            reason = f"the table {table.name} needs the column {tables.VERSION} for this change"
            raise Rejected(np.flatnonzero(refused).tolist(), reason)
        return columns

    @property
    def _has_letters(self) -> bool:
        """The source of a replayed dead letter is not where this step has read it."""
        return any(partition.topic == self._replayed_topic for partition in self._moves)

    async def _is_in_doubt(self, changes: Changes) -> bool:
        if self._has_letters:
            return True
        limits = {partition: self._doubted_until(partition) for partition in self._moves}
        if not any(limits.values()):
            return False
        offsets = changes.sources["offset"].to_numpy()
        shares = _by_partition(changes)
        return await compute(any, (offsets[rows].min() < limits[tp] for tp, rows in shares))

    def _doubted_until(self, partition: TopicPartition) -> int:
        """The offset before which this step's rows may be stored already, or 0."""
        old, new = self._moves[partition]
        if old is None or not self._claims.is_ahead(partition):
            return new.offset
        reach = self._claims.doubted[partition]
        return reach if reach > old.offset or new.era != old.era else 0

    def _source_hashes(self, changes: Changes) -> NDArray[np.uint64]:
        hashes = np.full(len(changes), secrets.randbits(64), np.uint64)
        if not self._has_letters:
            for tp, rows in _by_partition(changes):
                hashes[rows] = versions.source_hash(self._group, tp, self._moves[tp].new.topic_id)
        return hashes


def _by_partition(changes: Changes) -> Iterator[tuple[TopicPartition, Rows]]:
    topics, partitions = changes.sources["topic"], changes.sources["partition"].to_numpy()
    for rows in rows_by(topics.indices.to_numpy().astype(np.int64) << 32 | partitions):
        yield TopicPartition(topics[rows[0]].as_py(), int(partitions[rows[0]])), rows


def _joins(kind: pa.DataType) -> bool:
    return not (pa.types.is_floating(kind) or pa.types.is_list(kind))


def _only(columns: Columns, wanted: NDArray[np.bool_]) -> Columns:
    mask = pa.array(wanted)
    return {name: values.filter(mask) for name, values in columns.items()}

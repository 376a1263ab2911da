"""Storing each change once in ClickHouse."""

from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.core.changes import Changes, Table
from tailrace.core.columns import rows_by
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
from tailrace.targets.transfer.rounding import Rounding

if TYPE_CHECKING:
    from tailrace.targets.clickhouse.settings import ClickHouseSettings


@asynccontextmanager
async def open_clickhouse(settings: "ClickHouseSettings") -> AsyncIterator["ClickHouse"]:
    async with connect(settings) as server:
        is_wide = (await server.select(f"SELECT {IS_WIDE}"))[0][0].as_py()
        yield ClickHouse(server, settings, WIDE_DAYS if is_wide else NARROW_DAYS)


class ClickHouse:
    def __init__(
        self, server: Server, settings: "ClickHouseSettings", days: tuple[int, int]
    ) -> None:
        self._server = server
        self._group = settings.group
        self._days = days
        self._claims = Claims(server, settings.group)
        self._tables: dict[str, tables.Stored] = {}
        self._rounding = Rounding(settings.name)
        self._moves: Mapping[TopicPartition, Move] = {}
        #: Tables whose last check found rows: an earlier writer may have got further still.
        self._overlapping: set[str] = set()
        #: Tables that may hold some rows of an insert that the server refused in this step.
        self._refusing: set[str] = set()

    async def marks(self, partitions: Collection[TopicPartition]) -> Mapping[TopicPartition, Mark]:
        self._claims = Claims(self._server, self._group)
        await self._claims.create_table()
        return await self._claims.marks(partitions)

    async def prepare(self, table: Table) -> None:
        self._tables[str(table)] = await tables.prepare(self._server, table, self._days)

    @asynccontextmanager
    async def step(self, moves: Mapping[TopicPartition, Move]) -> AsyncIterator[Step]:
        self._moves = moves
        self._refusing.clear()
        try:
            await self._claims.begin(moves)
            yield self
            await self._claims.finish(moves)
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
            sources = await compute(_by_partition, changes, self._source_hash, np.uint64)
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
        if table.name not in self._overlapping | self._refusing:
            if not any(map(self._doubted_until, self._moves)):
                return columns
            limits = await compute(_by_partition, changes, self._doubted_until, np.int64)
            if not (changes.sources["offset"].to_numpy() < limits).any():
                return columns
        if self._claims.reuses_offsets:
            keys = keys | {name: each for name, each in columns.items() if _joins(each.type)}
        exists = (await look_up(self._server, table, keys, ())).exists
        if not exists.any():
            self._overlapping.discard(table.name)
            return columns
        self._overlapping.add(table.name)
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

    def _doubted_until(self, partition: TopicPartition) -> int:
        """The offset before which this step's rows may be stored already, or 0."""
        old, new = self._moves[partition]
        if old is None:
            return new.offset
        reach = self._claims.doubted[partition]
        return reach if reach > old.offset or new.era != old.era else 0

    def _source_hash(self, partition: TopicPartition) -> int:
        return versions.source_hash(self._group, partition, self._moves[partition].new.topic_id)


def _by_partition(changes: Changes, of: Callable[[TopicPartition], int], kind: Any) -> NDArray[Any]:
    topics, partitions = changes.sources["topic"], changes.sources["partition"].to_numpy()
    values = np.empty(len(changes), kind)
    for rows in rows_by(topics.indices.to_numpy().astype(np.int64) << 32 | partitions):
        values[rows] = of(TopicPartition(topics[rows[0]].as_py(), int(partitions[rows[0]])))
    return values


def _joins(kind: pa.DataType) -> bool:
    return not (pa.types.is_floating(kind) or pa.types.is_list(kind))


def _only(columns: Columns, wanted: NDArray[np.bool_]) -> Columns:
    mask = pa.array(wanted)
    return {name: values.filter(mask) for name, values in columns.items()}

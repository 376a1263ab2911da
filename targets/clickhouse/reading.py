"""Reading ClickHouse back, as a user's query with FINAL sees it."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import TYPE_CHECKING

from tailrace.core.changes import Table
from tailrace.core.compute import compute
from tailrace.targets.clickhouse import tables
from tailrace.targets.clickhouse.database import days_of
from tailrace.targets.clickhouse.server import Server, connect, literal, quoted
from tailrace.targets.clickhouse.types import wire_type
from tailrace.targets.transfer.held_shelf import HeldShelf, by_value
from tailrace.targets.transfer.readback import Columns, Reader, Shelf

if TYPE_CHECKING:
    import pyarrow as pa

    from tailrace.targets.clickhouse.settings import ClickHouseSettings

BLOCK_ROWS = 8192
_BOOKKEEPING = ("__tailrace_", "__data_transfer_")


@asynccontextmanager
async def reading(settings: "ClickHouseSettings") -> AsyncIterator[Reader]:
    async with connect(settings) as server:
        yield _Reader(server, await days_of(server))


class _Reader(Reader):
    def __init__(self, server: Server, days: tuple[int, int]) -> None:
        self._server, self._days = server, days

    async def shelf(self, table: Table) -> Shelf | None:
        name = await tables.name_of(self._server, table)
        found = await tables.find(self._server, name)
        return _Shelf(self._server, table, name, found, self._days) if found else None


class _Shelf(HeldShelf):
    def __init__(
        self, server: Server, table: Table, name: str, found: tables.Found, days: tuple[int, int]
    ) -> None:
        holders = found.holders(days)
        super().__init__(table, {column: holders.get(column) for column in table.schema.names})
        unfilled = (column for column in found.types if column not in table.schema.names)
        self.others = [column for column in unfilled if not column.startswith(_BOOKKEEPING)]
        self.expires = " TTL " in found.definition
        self._server = server
        self._rows = quoted(name) + " FINAL" * ("Replacing" in found.engine)
        if versioning := tables.versioning_of(found):
            self._rows += f" WHERE {quoted(versioning[1])} = 0"

    async def scan(self, names: Sequence[str]) -> AsyncGenerator[Columns, None]:
        holders = [self.holders[name] for name in names]
        chosen = ", ".join(
            f"CAST({quoted(name)}, {literal(wire_type(holder.arrow))}) AS __value{number}"
            for number, (name, holder) in enumerate(zip(names, holders, strict=True))
        )

        def columns_of(block: "pa.RecordBatch") -> Columns:
            triples = zip(names, block.columns, holders, strict=True)
            return {name: by_value(each.cast(held.arrow), held) for name, each, held in triples}

        query = f"SELECT {chosen} FROM {self._rows} SETTINGS max_block_size = {BLOCK_ROWS}"
        async with aclosing(self._server.stream(query)) as blocks:
            async for block in blocks:
                yield await compute(columns_of, block)

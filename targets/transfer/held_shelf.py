"""Reading back a database that takes typed values."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.changes import Table
from tailrace.core.schemas import JSON
from tailrace.targets.transfer.holding import INSTANT, UUID_PATTERN, Holder, held_column
from tailrace.targets.transfer.readback import Columns, Reader, Shelf
from tailrace.targets.transfer.threaded import Blocking, Stored, on_thread


class HeldShelf(Shelf):
    def __init__(self, table: Table, holders: Mapping[str, Holder | None]) -> None:
        """`holders` are by the records' names."""
        super().__init__(table)
        self.holders = {name: holder for name, holder in holders.items() if holder}
        for name in table.schema.names:
            if name not in self.holders:
                self.unchecked[name] = "the table lacks it, or has it in a type that is not written"

    def held(self, field: pa.Field, values: pa.Array) -> pa.Array:
        holder = self.holders[field.name]
        return by_value(held_column(self.table, field, values, holder, self.rounded.add), holder)


def by_value(values: pa.Array, holder: Holder) -> pa.Array:
    if holder.item:
        ends = pc.subtract(values.offsets, values.offsets[0])
        return pa.ListArray.from_arrays(ends, by_value(values.flatten(), holder.item))
    if holder.type.family == "json":
        return pa.ExtensionArray.from_storage(JSON, values)
    return pc.ascii_lower(values.view(pa.string())) if holder.pattern == UUID_PATTERN else values


def from_plain(values: Sequence[Any], holder: Holder) -> pa.Array:
    """The reverse of `plain_values`."""
    if holder.arrow == INSTANT:
        unit = 10 ** (6 - (holder.type.scale or 0))
        return pc.multiply(pa.array(values, pa.int64()), unit).view(INSTANT)
    return by_value(pa.array(values, holder.arrow), holder)


class Scanning(Blocking, Protocol):
    def find(self, name: str) -> Stored | None: ...

    def pages(self, table: Stored, names: Sequence[str]) -> Iterator[list[pa.Array]]: ...


@asynccontextmanager
async def read_threaded(connect: Callable[[], Scanning]) -> AsyncIterator[Reader]:
    async with on_thread(connect) as (driver, thread):
        yield _ThreadedReader(driver, partial(asyncio.get_running_loop().run_in_executor, thread))


class _ThreadedReader(Reader):
    def __init__(self, driver: Scanning, call: Callable[..., Any]) -> None:
        self._driver, self._call = driver, call

    async def shelf(self, table: Table) -> Shelf | None:
        stored = await self._call(self._driver.find, self._driver.table_name(table))
        return stored and _ThreadedShelf(table, stored, self._driver, self._call)


class _ThreadedShelf(HeldShelf):
    def __init__(
        self, table: Table, stored: Stored, driver: Scanning, call: Callable[..., Any]
    ) -> None:
        names = {name: driver.column_name(name) for name in table.schema.names}
        super().__init__(table, {name: stored.holders.get(names[name]) for name in names})
        self._stored, self._driver, self._call = stored, driver, call
        self.others = [name for name in stored.holders if name not in names.values()]

    async def scan(self, names: Sequence[str]) -> AsyncGenerator[Columns, None]:
        pages = self._driver.pages(self._stored, [*map(self._driver.column_name, names)])
        while page := await self._call(next, pages, None):
            yield dict(zip(names, page, strict=True))

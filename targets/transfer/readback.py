"""What `tailrace verify` asks of a database. Nothing here writes, locks or creates."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar

import pyarrow as pa

from tailrace.core.changes import Changes, Table
from tailrace.core.compute import compute
from tailrace.core.positions import TopicPartition
from tailrace.targets.transfer.database import Mark

T = TypeVar("T")
#: By the names that the records give them. `JSON` columns compare by value.
Columns = Mapping[str, pa.Array]

#: About how much of a table is read at once.
PAGE_BYTES = 4 << 20
LACKING = "the table lacks it"


class Shelf(ABC):
    """A stored table, as it takes the rows of one `Table`."""

    def __init__(self, table: Table) -> None:
        self.table = table
        #: The columns by which one row replaces another.
        self.key = table.key
        #: The columns that cannot be compared, and why.
        self.unchecked: dict[str, str] = {}
        #: The columns that `held` has found to be less precise than the records' times.
        self.rounded: set[str] = set()
        #: Stored columns that the records do not fill, where the database lists them.
        self.others: Sequence[str] = ()
        #: What tells rows apart beside the key's columns. `scan` is asked for these names too.
        self.ids: Sequence[str] = ()
        #: The database deletes old rows by itself.
        self.expires = False

    @abstractmethod
    def held(self, field: pa.Field, values: pa.Array) -> pa.Array:
        """The values as `scan` would give them back. Raises `Rejected` if they do not fit."""

    @abstractmethod
    def scan(self, names: Sequence[str]) -> AsyncGenerator[Columns, None]:
        """Every row, doubles too, a page at a time."""

    def ids_of(self, changes: Changes) -> Columns:
        return {}


class Reader(ABC):
    """One connection. Its calls come one at a time, and raise `Transient` or `Fatal`."""

    @abstractmethod
    async def shelf(self, table: Table) -> Shelf | None:
        """None if there is no such table."""

    @asynccontextmanager
    async def snapshot(
        self, partitions: Collection[TopicPartition]
    ) -> AsyncIterator[Mapping[TopicPartition, Mark]]:
        """Scans run within it. It gives the marks that they all agree with, if there are any."""
        yield {}

    async def call(self, work: Callable[[], T]) -> T:
        """Run work that calls `Shelf.held`."""
        return await compute(work)

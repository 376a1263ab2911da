"""A table under upkeep."""

from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from pyiceberg.exceptions import CommitFailedException
from pyiceberg.table import Table

from tailrace.core.errors import Transient
from tailrace.targets.iceberg.catalogs.base import Catalog
from tailrace.targets.iceberg.commits import MAX_ATTEMPTS, VALID_THROUGH, load_destination
from tailrace.targets.iceberg.protocol import Destination
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.iceberg.snapshots import Change, commit_change, head_of
from tailrace.targets.iceberg.stamps import stored_stamp

T = TypeVar("T")

#: Work in short steps, each of which blocks, and gives the bytes that are held until the next.
#: It may be left after any step, and two may run on one table.
Steps = Iterator[int]


@dataclass(frozen=True)
class Site:
    catalog: Catalog
    settings: IcebergSettings
    destination: Destination
    #: The worker's budget.
    memory_bytes: int
    clock: Callable[[], float]

    def load(self) -> Table:
        """Raises `Fatal` after a rollback, whose traces and files an expiry would remove."""
        table = load_destination(self.catalog, self.destination)
        stored_stamp(self.catalog, self.settings, table, self.destination.branch)
        return table

    def replace(self, table: Table, change: Change) -> Table:
        """Commit a change that alters no row. The head still says how complete the table is."""
        branch = self.destination.branch
        head = head_of(table, branch)
        if head and head.summary and (through := head.summary[VALID_THROUGH]):
            change = change._replace(summary={VALID_THROUGH: through})
        return commit_change(self.catalog, table, branch, change)

    def now_ms(self) -> int:
        return int(self.clock() * 1000)


class BeforeCommit(int):
    """The bytes that are held, from a step after which comes one that commits."""


def insisting(attempt: Callable[[], T], held: int = 0) -> Generator[int, None, T]:
    """Load and commit within one step, as a rest between the two would invite a conflict."""
    for _ in range(MAX_ATTEMPTS):
        yield BeforeCommit(held)
        with suppress(CommitFailedException):
            return attempt()
    raise Transient(f"other writers won {MAX_ATTEMPTS} times")

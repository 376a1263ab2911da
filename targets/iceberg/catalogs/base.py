"""What the sink asks of a catalog. Every call blocks."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar, TypeVarTuple, cast

from pyiceberg.exceptions import CommitFailedException, NoSuchTableError
from pyiceberg.io import FileIO
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.update import TableRequirement, TableUpdate

from tailrace.core.errors import Fatal, Transient

if TYPE_CHECKING:
    from tailrace.targets.iceberg.storage import Warehouse

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

FEW = 8

_THREADS = ThreadPoolExecutor(6, thread_name_prefix="iceberg")


class BadName(Fatal):
    """The catalog cannot hold an Iceberg table of this name. `why` does not quote it."""

    def __init__(self, name: str, why: str) -> None:
        super().__init__(f"table {name} {why}")
        self.why = why


async def blocking(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Call the catalog or the warehouse. If they hang, the loop's own few threads stay free."""
    return await asyncio.get_running_loop().run_in_executor(_THREADS, function, *arguments)


@contextmanager
def attempting(action: str) -> Iterator[None]:
    """Turn an `OSError` or a conflict into a `Transient` that names `action`.

    A catalog raises its client's faults as `OSError`, `Transient` or `Fatal`.
    """
    try:
        yield
    except (OSError, CommitFailedException) as error:
        raise Transient(f"cannot {action}: {error}") from None


def name_of(table: Table) -> str:
    return ".".join(table.name())


class Catalog(ABC):
    warehouse: "Warehouse"

    @abstractmethod
    def find(self, name: str) -> Table | None:
        """The table as it is now. It may lack its snapshot log, and snapshots that no ref names."""

    @abstractmethod
    def table_names(self) -> set[str]: ...

    def names_under(self, namespaces: Collection[str]) -> set[str]:
        """At least the tables of these namespaces."""
        return self.table_names()

    def candidates(self, names: Collection[str]) -> set[str]:
        """Those of these names that are worth a `find`. A few cost less than any listing."""
        if len(names) <= FEW:
            return set(names)
        namespaces = {name.rpartition(".")[0] for name in names}
        listed = self.names_under(namespaces) if len(namespaces) <= FEW else self.table_names()
        return listed.intersection(names)

    @abstractmethod
    def create(
        self, name: str, schema: Schema, spec: PartitionSpec, properties: Mapping[str, str]
    ) -> None:
        """Create a table and its namespace, unless another task is first."""

    @abstractmethod
    def commit(
        self, table: Table, requirements: Sequence[TableRequirement], updates: Sequence[TableUpdate]
    ) -> Table:
        """Try once, and return the new table. `table` is left as it is.

        `CommitFailedException` is a conflict. After any other error, the outcome is unknown.
        """

    def close(self) -> None:
        """Close the connections that are idle. It does not block."""
        self.warehouse.close()

    def history(self, table: Table) -> Sequence[Snapshot]:
        """All the snapshots that the table had when it was loaded."""
        return table.metadata.snapshots

    def ancestry(self, table: Table, snapshot: Snapshot | None) -> Iterator[Snapshot]:
        """A snapshot, then its ancestors up to the first that has expired."""
        by_id = {known.snapshot_id: known for known in self.history(table)}
        while snapshot:
            yield snapshot
            snapshot = by_id.pop(snapshot.parent_snapshot_id or -1, None)

    def as_table(self, name: str, metadata: TableMetadata, location: str, io: FileIO) -> Table:
        """A table whose own methods, such as `update_schema`, commit through this catalog."""
        return Table(tuple(name.split(".")), metadata, location, io, cast(Any, _Adapter(self)))


class _Adapter:
    """The part of pyiceberg's catalog that its tables call."""

    def __init__(self, catalog: Catalog) -> None:
        self.commit_table = catalog.commit
        self._find = catalog.find

    def load_table(self, identifier: Sequence[str]) -> Table:
        if table := self._find(".".join(identifier)):
            return table
        raise NoSuchTableError(".".join(identifier))

    def _delete_old_metadata(self, *_: object) -> None:
        """`Catalog.commit` has seen to it."""

"""A catalog that reads another, and keeps every change to itself."""

from collections.abc import Iterator, Mapping, Sequence

from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.table.metadata import TableMetadata, new_table_metadata
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import TableRequirement, TableUpdate, update_table_metadata

from tailrace.targets.iceberg.catalogs.base import Catalog, name_of

NOWHERE = "sketch:"


class Sketch(Catalog):
    """Its tables lead to no warehouse, and commit only here."""

    def __init__(self, real: Catalog | None) -> None:
        """None stands for an empty one."""
        #: The tables that the real catalog has, as they were found there.
        self.originals: dict[str, Table] = {}
        self._real = real
        self._metadata: dict[str, TableMetadata] = {}

    def find(self, name: str) -> Table | None:
        if name not in self._metadata:
            if not (self._real and (table := self._real.find(name))):
                return None
            self.originals[name], self._metadata[name] = table, table.metadata
        return self._table(name)

    def table_names(self) -> set[str]:
        return (self._real.table_names() if self._real else set()) | self._metadata.keys()

    def create(
        self, name: str, schema: Schema, spec: PartitionSpec, properties: Mapping[str, str]
    ) -> None:
        layout = schema, spec, UNSORTED_SORT_ORDER
        self._metadata[name] = new_table_metadata(*layout, NOWHERE, dict(properties))

    def commit(
        self, table: Table, requirements: Sequence[TableRequirement], updates: Sequence[TableUpdate]
    ) -> Table:
        name = name_of(table)
        self._metadata[name] = update_table_metadata(self._metadata[name], tuple(updates))
        return self._table(name)

    def history(self, table: Table) -> Sequence[Snapshot]:
        original = self.originals.get(name_of(table))
        return self._real.history(original) if self._real and original else ()

    def ancestry(self, table: Table, snapshot: Snapshot | None) -> Iterator[Snapshot]:
        original = self.originals.get(name_of(table))
        return self._real.ancestry(original, snapshot) if self._real and original else iter(())

    def _table(self, name: str) -> Table:
        return self.as_table(name, self._metadata[name], NOWHERE, PyArrowFileIO())

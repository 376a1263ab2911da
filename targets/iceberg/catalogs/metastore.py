"""A catalog that only points at each table's metadata file, which we read and write ourselves."""

import logging
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from pyiceberg.exceptions import CommitFailedException
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.table.metadata import TableMetadata, new_table_metadata
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import TableRequirement, TableUpdate

from tailrace.core.errors import Fatal
from tailrace.targets.iceberg import metadata_files
from tailrace.targets.iceberg.catalogs.base import Catalog, attempting, name_of
from tailrace.targets.iceberg.metadata import Document

if TYPE_CHECKING:
    from tailrace.targets.iceberg.storage import Warehouse

log = logging.getLogger(__name__)

DELETE_AFTER_COMMIT = "write.metadata.delete-after-commit.enabled"


class Metastore(Catalog):
    def __init__(self, warehouse: "Warehouse", root: str | None) -> None:
        """`root` is where the tables of a namespace with no location go."""
        self.warehouse = warehouse
        self.root = root

    @abstractmethod
    def pointer(self, name: str) -> str | None:
        """The location of a table's current metadata file."""

    @abstractmethod
    def swap(self, name: str, old: str | None, new: str, metadata: TableMetadata) -> bool:
        """Point at `new` if the pointer is `old`, atomically. With no `old`, create the table.

        False is a conflict. Raises if the outcome is unknown.
        """

    @abstractmethod
    def ensure_namespace(self, namespace: str) -> str | None:
        """Create a namespace if it is missing, and return its location if it has one."""

    def table_location(self, name: str) -> str:
        """Where a new table goes. Its namespace exists afterwards."""
        namespace, _, table = name.rpartition(".")
        if location := self.ensure_namespace(namespace):
            return f"{location.rstrip('/')}/{table}"
        if not self.root:
            raise Fatal(
                f"cannot create table {name}: its namespace has no location, "
                "so set iceberg.catalog.warehouse"
            )
        return f"{self.root.rstrip('/')}/{name.replace('.', '/')}"

    def find(self, name: str) -> Table | None:
        with attempting(f"load table {name}"):
            location = self.pointer(name)
            while location:
                try:
                    document = metadata_files.read(self.warehouse, location)
                    return self.as_table(name, document.metadata, location, self.warehouse)
                except FileNotFoundError:
                    # A later commit may have deleted it.
                    missing, location = location, self.pointer(name)
                    if location == missing:
                        raise
        return None

    def create(
        self, name: str, schema: Schema, spec: PartitionSpec, properties: Mapping[str, str]
    ) -> None:
        with attempting(f"create table {name}"):
            if self.pointer(name):
                return
            metadata = new_table_metadata(
                schema, spec, UNSORTED_SORT_ORDER, self.table_location(name), dict(properties)
            )
            document = Document.parse(metadata.model_dump_json().encode())
            self.swap(name, None, metadata_files.write(self.warehouse, document, None), metadata)

    def commit(
        self, table: Table, requirements: Sequence[TableRequirement], updates: Sequence[TableUpdate]
    ) -> Table:
        """Any commit since `table` was loaded is a conflict."""
        name, old = name_of(table), table.metadata_location
        conflict = CommitFailedException(f"another writer has changed table {name}")
        try:
            base = self._document(table)
        except FileNotFoundError:
            raise conflict from None
        for requirement in requirements:
            requirement.validate(base.metadata)
        document = base.updated(updates, old)
        new = metadata_files.write(self.warehouse, document, old)
        if not self.swap(name, old, new, document.metadata):
            metadata_files.forget(new)
            raise conflict
        metadata_files.forget(old)
        if document.metadata.properties.get(DELETE_AFTER_COMMIT, "").lower() == "true":
            self._delete(base.earlier_files() - document.earlier_files())
        return self.as_table(name, document.metadata, new, self.warehouse)

    def history(self, table: Table) -> Sequence[Snapshot]:
        return self._document(table).history()

    def ancestry(self, table: Table, snapshot: Snapshot | None) -> Iterator[Snapshot]:
        document = self._document(table)
        while snapshot:
            yield snapshot
            snapshot = document.snapshot(snapshot.parent_snapshot_id)

    def _document(self, table: Table) -> Document:
        return metadata_files.read(self.warehouse, table.metadata_location)

    def _delete(self, locations: set[str]) -> None:
        for location in locations:
            try:
                self.warehouse.delete(location)
            except OSError as error:
                log.warning("Cannot delete the old metadata file %s: %s", location, error)

"""A catalog in memory over tables in a folder, for tests of what is written."""

from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.conversions import to_bytes
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.schema import Schema
from pyiceberg.table.snapshots import Operation
from pyiceberg.types import LongType, NestedField, StringType

from tailrace.targets.iceberg import manifests, metadata_files
from tailrace.targets.iceberg.catalogs.metastore import Metastore
from tailrace.targets.iceberg.protocol import File, Metrics
from tailrace.targets.iceberg.snapshots import Change, commit_change
from tests.support import iceberg

SCHEMA = Schema(NestedField(1, "id", LongType()), NestedField(2, "kind", StringType()))
POSITIONS = Schema(
    NestedField(2147483546, "file_path", StringType(), required=True),
    NestedField(2147483545, "pos", LongType(), required=True),
)


def forget_everything():
    """As in a new process."""
    for cache in (metadata_files.DOCUMENTS, manifests.LISTS, manifests.FILES):
        cache.clear()


class LocalCatalog(Metastore):
    """Its helpers work on the table db.t."""

    def __init__(self, folder):
        super().__init__(PyArrowFileIO(), str(folder))
        self.pointers = {}

    def pointer(self, name):
        return self.pointers.get(name)

    def swap(self, name, old, new, metadata):
        if self.pointers.get(name) != old:
            return False
        self.pointers[name] = new
        return True

    def table_names(self):
        return set(self.pointers)

    def ensure_namespace(self, namespace):
        return None

    def make(self, schema=SCHEMA, spec=UNPARTITIONED_PARTITION_SPEC, **properties):
        self.create("db.t", schema, spec, properties)

    @property
    def table(self):
        return self.find("db.t")

    def file(self, rows, *partition):
        """A data file in the current schema and spec."""
        table = self.table
        kinds = manifests.partition_type(table, table.spec().spec_id).fields
        values = [
            None if value is None else to_bytes(kind.field_type, value)
            for kind, value in zip(kinds, partition, strict=True)
        ]
        return self._write(table.schema(), rows, spec_id=table.spec().spec_id, partition=values)

    def deletes(self, file, *positions):
        return self._write(
            POSITIONS,
            [{"file_path": file.path, "pos": at} for at in positions],
            spec_id=file.spec_id,
            partition=file.partition,
            content=1,
            referenced_data_file=file.path,
        )

    def _write(self, schema, rows, **members):
        path = f"{self.root}/{uuid4()}.parquet"
        pq.write_table(pa.Table.from_pylist(rows, schema.as_arrow()), path)
        size = len(self.warehouse.new_input(path))
        metrics = Metrics(record_count=len(rows), file_size_in_bytes=size)
        return File(path=path, metrics=metrics, **members)

    def change(self, *added, operation=Operation.APPEND, branch="main", **rest):
        return commit_change(self, self.table, branch, Change(operation, added, **rest))

    def live(self, branch="main"):
        table = self.table
        files = manifests.live_files(table, table.snapshot_by_name(branch))
        return {file.path: file for file in files}

    def ids(self, condition="true"):
        """As DuckDB reads them."""
        sql = f"SELECT id FROM iceberg_scan(?) WHERE {condition} ORDER BY id"
        return [row["id"] for row in iceberg.query(None, sql, self.pointers["db.t"])]

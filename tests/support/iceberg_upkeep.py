"""A table that is written file by file, with a model of the rows at each of its snapshots."""

import time
from functools import partial
from uuid import uuid4

import numpy as np
import pyarrow as pa
from pyiceberg.conversions import to_bytes
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.snapshots import Operation
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import IntegerType, LongType, NestedField, StringType

from tailrace.targets.iceberg.catalogs import open_catalog
from tailrace.targets.iceberg.deletes import write_positions
from tailrace.targets.iceberg.manifests import live_files
from tailrace.targets.iceberg.parquet import ParquetFile, WriteOptions
from tailrace.targets.iceberg.protocol import Destination, File
from tailrace.targets.iceberg.reading import read_rows
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.iceberg.snapshots import Change, commit_change
from tailrace.targets.iceberg.upkeep import files
from tailrace.targets.iceberg.upkeep.compaction import compact
from tailrace.targets.iceberg.upkeep.expiry import expire
from tailrace.targets.iceberg.upkeep.marks import marked
from tailrace.targets.iceberg.upkeep.removal import remove_expired
from tailrace.targets.iceberg.upkeep.site import Site
from tests.support import iceberg

SCHEMA = Schema(
    NestedField(1, "id", LongType()),
    NestedField(2, "part", IntegerType()),
    NestedField(3, "text", StringType()),
)
BY_PART = PartitionSpec(PartitionField(2, 1000, IdentityTransform(), "part"))
HOUR, DAY = 3600, 86_400
RETENTION = {"tailrace.iceberg.retention.ms": "0", "tailrace.iceberg.retention.grace.ms": "3600000"}


def finish(steps):
    for _ in steps:
        pass


def before_commit(plot, *rivals):
    """Each rival runs just before one of upkeep's commits reaches the catalog."""
    real, waiting = plot.catalog.commit, list(rivals)

    def commit(*arguments):
        if waiting:
            plot.catalog.commit = real
            waiting.pop(0)()
            plot.catalog.commit = commit
        return real(*arguments)

    plot.catalog.commit = commit


class Plot:
    def __init__(self, lake, name="db.t", branch="main", schema=SCHEMA, **options):
        self.lake, self.name, self.branch = lake, name, branch
        self.other = lake.catalog
        self.other.create_namespace_if_not_exists(name.partition(".")[0])
        self.uuid = self.other.create_table(name, schema, **options).metadata.table_uuid
        self.catalog = open_catalog(IcebergSettings.parse(lake.config)[0])
        self.ids = set()
        #: By snapshot id.
        self.model = {}
        #: How far upkeep's clock is ahead.
        self.ahead = 1
        self._next_id = 0

    def site(self, memory=128 << 20, **config):
        settings = IcebergSettings.parse(self.lake.config | RETENTION | config)[0]
        destination = Destination(self.name, self.branch, self.uuid)
        return Site(self.catalog, settings, destination, memory, lambda: time.time() + self.ahead)

    def table(self):
        return self.catalog.find(self.name)

    def foreign(self):
        """As another engine has it."""
        return self.other.load_table(self.name)

    def live(self, content=0):
        table = self.table()
        found = live_files(table, table.snapshot_by_name(self.branch))
        return [file for file in found if file.content == content]

    def new_rows(self, count, part=0, **values):
        self._next_id += count
        ids = range(self._next_id - count, self._next_id)
        return [{"id": number, "part": part, "text": f"row {number}", **values} for number in ids]

    def upload(self, rows, *, mark=True):
        table = self.table()
        file = ParquetFile(table.schema(), WriteOptions.of({}))
        for at in range(0, len(rows), 3):
            arrow = schema_to_pyarrow(table.schema())
            file.write([pa.RecordBatch.from_pylist(rows[at : at + 3], arrow)])
        content, metrics = file.close()
        name = f"{uuid4()}-000000000-00000.parquet"
        path = table.location_provider().new_data_location(
            marked(name, self.uuid) if mark else name
        )
        table.io.upload(path, content)
        encode = partial(to_bytes, table.schema().find_type(2))
        partition = tuple(encode(rows[0]["part"]) for _ in table.spec().fields)
        return File(path=path, spec_id=table.spec().spec_id, partition=partition, metrics=metrics)

    def commit(self, added, operation=Operation.APPEND, removed=()):
        commit_change(self.catalog, self.table(), self.branch, Change(operation, added, removed))
        return self.note()

    def note(self):
        head = self.table().snapshot_by_name(self.branch).snapshot_id
        self.model[head] = sorted(self.ids)
        return head

    def append(self, count=4, part=0, *, files=1, mark=True, **values):
        batches = [self.new_rows(count, part, **values) for _ in range(files)]
        self.ids.update(row["id"] for rows in batches for row in rows)
        return self.commit([self.upload(rows, mark=mark) for rows in batches])

    def append_foreign(self, count=4):
        rows, table = self.new_rows(count), self.foreign()
        table.append(pa.Table.from_pylist(rows, table.schema().as_arrow()), branch=self.branch)
        self.ids.update(row["id"] for row in rows)
        return self.note()

    def ids_in(self, file):
        batches = read_rows(self.table(), file.path)
        return [number for _, batch in batches for number in batch["id"].to_pylist()]

    def delete(self, ids):
        """As an upsert does: one position-delete file for each data file."""
        table, added = self.table(), []
        for file in self.live():
            if len(positions := np.flatnonzero(np.isin(self.ids_in(file), list(ids)))):
                path, metrics = write_positions(table, file.path, positions)
                place = {"spec_id": file.spec_id, "partition": file.partition}
                added.append(
                    File(
                        path=path,
                        metrics=metrics,
                        content=1,
                        referenced_data_file=file.path,
                        **place,
                    )
                )
        self.ids -= set(ids)
        return self.commit(added, Operation.OVERWRITE)

    def compact(self, **options):
        finish(compact(self.site(**options)))
        return self.note()

    def expire_and_remove(self, **config):
        expire(self.site(**config))
        self.ahead += 2 * HOUR
        finish(remove_expired(self.site(**config)))

    def snapshots(self):
        return [snapshot.snapshot_id for snapshot in self.catalog.history(self.table())]

    def duck(self, snapshot=None, columns="*", location=None):
        table = self.table()
        snapshot = snapshot or table.snapshot_by_name(self.branch).snapshot_id
        sql = f"SELECT {columns} FROM iceberg_scan(?, snapshot_from_id={snapshot}) ORDER BY id"
        return iceberg.query(self.lake.minio, sql, location or table.metadata_location)

    def check(self, *snapshots):
        """Both readers see the model's rows: at these snapshots, else at all that it knows."""
        foreign = self.foreign()
        for snapshot in snapshots or [each for each in self.snapshots() if each in self.model]:
            assert [row["id"] for row in self.duck(snapshot, "id")] == self.model[snapshot]
            rows = foreign.scan(snapshot_id=snapshot, selected_fields=("id",)).to_arrow()
            assert sorted(rows["id"].to_pylist()) == self.model[snapshot]

    def stored(self):
        """All that lies in the table's folders, but its metadata files."""
        paths = (path for found, _ in files.listing(self.table()) for path, _ in found)
        return {path for path in paths if not path.endswith(".metadata.json")}

    def reachable(self):
        """By pyiceberg's reading."""
        table = self.foreign()
        manifests = {each for at in table.snapshots() for each in at.manifests(table.io)}
        entries = (entry for each in manifests for entry in each.fetch_manifest_entry(table.io))
        return {
            *(snapshot.manifest_list for snapshot in table.snapshots()),
            *(manifest.manifest_path for manifest in manifests),
            *(entry.data_file.file_path for entry in entries),
        }

"""What the Iceberg sinks write, and DuckDB's count of it."""

import contextlib
import io
import sqlite3
from functools import cache
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.json
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import StaticTable, Table
from pyiceberg.transforms import BucketTransform

from benchmarks import encodings
from benchmarks.backlog import pool_events, random_ids
from benchmarks.buckets import S3Bucket
from benchmarks.outputs import JSON, Contents, Output
from benchmarks.rig import BenchmarkError, Rig
from tests.support.iceberg import duck

TABLE = "shop.events"
TABLE_PARTITIONS = 1000
UPSERTED_ROWS = 10_000_000

_ROWS_PER_FILE = 1_000_000


@cache
def event_rows() -> pa.Table:
    return pyarrow.json.read_json(io.BytesIO(b"\n".join(pool_events(0))))


class IcebergTable(Output):
    """Watched in the catalog, as the Java sink moves its offsets before it commits the table."""

    def __init__(self, rig: Rig, name: str) -> None:
        super().__init__(rig, name)
        self._bucket = S3Bucket(rig, name)
        self._database = rig.store.folder / f"{name}.sqlite"
        self._control_topic = f"{name}-control"
        #: By table: the location of its metadata when it was last read, and the rows that it gave.
        self._seen: dict[str, tuple[str, int]] = {}
        self._store_access = {
            "warehouse": f"s3://{name}/warehouse",
            "s3.endpoint": rig.store.endpoint,
            "s3.access-key-id": rig.store.access_key,
            "s3.secret-access-key": rig.store.secret_key,
            "client.region": rig.store.region,
        }
        rig.source.create_topics([self._control_topic], 1)
        uri = f"sqlite:///{self._database}"
        self._catalog = SqlCatalog("iceberg", uri=uri, **self._store_access)
        # Of two Java tasks that create it at once, one fails.
        self._catalog.create_namespace("shop")

    def connector(self, interval_ms: int) -> dict[str, str]:
        catalog = self._store_access | {
            "type": "jdbc",
            "uri": f"jdbc:sqlite:{self._database}",
            "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
            "s3.path-style-access": "true",
        }
        return {
            "connector.class": "org.apache.iceberg.connect.IcebergSinkConnector",
            "iceberg.tables": TABLE,
            "iceberg.tables.auto-create-enabled": "true",
            "iceberg.control.topic": self._control_topic,
            "iceberg.control.commit.interval-ms": str(interval_ms),
            # The Java sink's tasks can miss the first commit, and would then idle for 30 s.
            "iceberg.control.commit.timeout-ms": "5000",
            **{f"iceberg.catalog.{key}": value for key, value in catalog.items()},
            **JSON,
        }

    def create(self, name: str, schema: pa.Schema) -> Table:
        """With the codec that either sink gives a table that it creates."""
        properties = {"write.parquet.compression-codec": "zstd"}
        return self._catalog.create_table(name, schema, properties=properties)

    def has_reached(self, counts: list[int]) -> bool:
        for name, location in self._locations().items():
            if location != self._seen.get(name, ("", 0))[0]:
                key = location.removeprefix(f"s3://{self.name}/")
                self._seen[name] = location, self._progress(orjson.loads(self._bucket.read(key)))
        arrived = sum(records for _, records in self._seen.values())
        return arrived >= sum(count - self.bad_among(count) for count in counts)

    def read_back(self) -> Contents:
        rows = sum(self._count(name, location) for name, location in self._locations().items())
        return Contents(rows, sum(self.file_sizes().values()))

    def file_sizes(self) -> dict[str, int]:
        """Of the data and delete files in the current snapshots, by path."""
        return {
            file.file_path: file.file_size_in_bytes
            for location in self._locations().values()
            for task in StaticTable.from_metadata(location, self._store_access).scan().plan_files()
            for file in (task.file, *task.delete_files)
        }

    def remove(self) -> None:
        self.rig.source.delete_topics([self._control_topic])
        self._catalog.close()
        self._bucket.remove()

    def _progress(self, metadata: dict[str, Any]) -> int:
        """How many records a table has taken."""
        for snapshot in metadata.get("snapshots", ()):
            if snapshot["snapshot-id"] == metadata.get("current-snapshot-id"):
                return int(snapshot["summary"]["total-records"])
        return 0

    def _count(self, _name: str, location: str) -> int:
        return self._select("count(quantity)", location).fetchone()[0]

    def _select(self, columns: str, location: str) -> Any:
        return duck(self.rig.store).execute(f"SELECT {columns} FROM iceberg_scan(?)", [location])

    def _locations(self) -> dict[str, str]:
        query = "SELECT table_namespace || '.' || table_name, metadata_location FROM iceberg_tables"
        with contextlib.closing(sqlite3.connect(self._database, timeout=60)) as catalog:
            return dict(catalog.execute(query).fetchall())


class _ManyFiles(IcebergTable):
    """A round of files takes longer than the usual interval, and must not time out."""

    def connector(self, interval_ms: int) -> dict[str, str]:
        return super().connector(5 * interval_ms) | {"iceberg.control.commit.timeout-ms": "60000"}


class RoutedTables(_ManyFiles):
    """A row counts only in the table that it names."""

    def __init__(self, rig: Rig, name: str) -> None:
        super().__init__(rig, name)
        schema = event_rows().schema.append(pa.field(encodings.ROUTE_FIELD, pa.string()))
        for table in encodings.ROUTES:
            self.create(table, schema)

    def connector(self, interval_ms: int) -> dict[str, str]:
        config = super().connector(interval_ms)
        del config["iceberg.tables"]
        return config | {
            "iceberg.tables.dynamic-enabled": "true",
            "iceberg.tables.route-field": encodings.ROUTE_FIELD,
        }

    def _count(self, name: str, location: str) -> int:
        counted = f"count(quantity) FILTER ({encodings.ROUTE_FIELD} = '{name}')"
        return self._select(counted, location).fetchone()[0]


class PartitionedTable(_ManyFiles):
    def __init__(self, rig: Rig, name: str) -> None:
        super().__init__(rig, name)
        with self.create(TABLE, event_rows().schema).update_spec() as spec:
            spec.add_field("user_id", BucketTransform(TABLE_PARTITIONS))


class UpsertedTable(IcebergTable):
    """It starts with a row for every id, in no order. The Java sink can only append to it."""

    def __init__(self, rig: Rig, name: str) -> None:
        super().__init__(rig, name)
        self._counts: list[int] = []
        events = event_rows().drop_columns("id")
        keys = [pa.field("id", pa.int64(), nullable=False), pa.field("version", pa.int64())]
        schema = pa.schema([*keys, *events.schema])
        ids = np.random.default_rng(0).permutation(UPSERTED_ROWS)
        with self.create(TABLE, schema).transaction() as load:
            for some in np.split(ids, UPSERTED_ROWS // _ROWS_PER_FILE):
                rest = pa.concat_tables([events] * (len(some) // len(events))).columns
                load.append(pa.table([some, np.zeros_like(some), *rest], schema=schema))
        self._size_before = sum(self.file_sizes().values())

    def connector(self, interval_ms: int) -> dict[str, str]:
        upserts = {
            "iceberg.tables.upsert-mode-enabled": "true",
            "iceberg.tables.default-id-columns": "id",
        }
        return super().connector(interval_ms) | ({} if self.is_peers else upserts)

    def has_reached(self, counts: list[int]) -> bool:
        self._counts = counts
        return super().has_reached(counts)

    def read_back(self) -> Contents:
        records, size = super().read_back()
        return Contents(records, size - self._size_before)

    def _progress(self, metadata: dict[str, Any]) -> int:
        if self.is_peers:
            return super()._progress(metadata) - UPSERTED_ROWS
        stored = metadata["properties"].get(f"tailrace.offsets.connect-{self.name}/main")
        return sum(orjson.loads(stored)["offsets"].values()) if stored else 0

    def _count(self, name: str, location: str) -> int:
        """Upserts all count if each id has one row, with the version of its last record."""
        if self.is_peers:
            return super()._count(name, location) - UPSERTED_ROWS
        expected = np.zeros(UPSERTED_ROWS, np.int64)
        for partition, count in enumerate(self._counts):
            ids = random_ids(UPSERTED_ROWS, partition, count)
            np.maximum.at(expected, ids, np.arange(1, count + 1))
        found = self._select("id, version", location).fetchnumpy()
        if wrong := np.count_nonzero(np.bincount(found["id"], minlength=UPSERTED_ROWS) != 1):
            raise BenchmarkError(f"{wrong:,} ids have no row or several.")
        if stale := np.count_nonzero(expected[found["id"]] != found["version"]):
            raise BenchmarkError(f"{stale:,} rows are not from the last record of their id.")
        return sum(self._counts)

"""Each kind of target: the connector that fills it, its progress, and a count of what it holds."""

import contextlib
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import orjson
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import StaticTable

from benchmarks.buckets import S3Bucket
from benchmarks.rig import Broker, Rig

_BYTES_CONVERTER = "org.apache.kafka.connect.converters.ByteArrayConverter"

BYTES = {"key.converter": _BYTES_CONVERTER, "value.converter": _BYTES_CONVERTER}
JSON = {
    "key.converter": "org.apache.kafka.connect.storage.StringConverter",
    "value.converter": "org.apache.kafka.connect.json.JsonConverter",
    "value.converter.schemas.enable": "false",
}


class Contents(NamedTuple):
    records: int
    size: int


class Output(ABC):
    """`name` is that of the connector, its source topic and whatever it writes to."""

    def __init__(self, rig: Rig, name: str) -> None:
        self.rig = rig
        self.name = name
        #: How many of a partition's first records will never arrive.
        self.bad_among: Callable[[int], int] = lambda _: 0

    @property
    def worker_broker(self) -> Broker:
        return self.rig.source

    @abstractmethod
    def connector(self, interval_ms: int) -> dict[str, str]:
        """The config that both sides are given."""

    def java_keys(self) -> dict[str, str]:
        """What a Java connector needs besides, to do the same."""
        return {}

    @abstractmethod
    def has_reached(self, counts: list[int]) -> bool:
        """Whether so many records of each source partition are durable and visible. Cheap."""

    def reached_at(self) -> float:
        """The time at which `has_reached`, which was just called, became true."""
        return time.time()

    @abstractmethod
    def read_back(self) -> Contents: ...

    @abstractmethod
    def remove(self) -> None: ...


class IcebergTable(Output):
    """Watched in the catalog, as the Java sink moves its offsets before it commits the table."""

    def __init__(self, rig: Rig, name: str) -> None:
        super().__init__(rig, name)
        self._bucket = S3Bucket(rig, name)
        self._catalog = rig.store.folder / f"{name}.sqlite"
        self._control_topic = f"{name}-control"
        self._metadata_location = ""
        self._records = 0
        self._store_access = {
            "s3.endpoint": rig.store.endpoint,
            "s3.access-key-id": rig.store.access_key,
            "s3.secret-access-key": rig.store.secret_key,
            "client.region": rig.store.region,
        }
        rig.source.create_topics([self._control_topic], 1)
        # Of two Java tasks that create it at once, one fails.
        SqlCatalog("iceberg", uri=f"sqlite:///{self._catalog}").create_namespace("shop")

    def connector(self, interval_ms: int) -> dict[str, str]:
        catalog = self._store_access | {
            "type": "jdbc",
            "uri": f"jdbc:sqlite:{self._catalog}",
            "warehouse": f"s3://{self.name}/warehouse",
            "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
            "s3.path-style-access": "true",
        }
        return {
            "connector.class": "org.apache.iceberg.connect.IcebergSinkConnector",
            "iceberg.tables": "shop.events",
            "iceberg.tables.auto-create-enabled": "true",
            "iceberg.control.topic": self._control_topic,
            "iceberg.control.commit.interval-ms": str(interval_ms),
            # The Java sink's tasks can miss the first commit, and would then idle for 30 s.
            "iceberg.control.commit.timeout-ms": "5000",
            **{f"iceberg.catalog.{key}": value for key, value in catalog.items()},
            **JSON,
        }

    def has_reached(self, counts: list[int]) -> bool:
        location = self._current_metadata_location()
        if location and location != self._metadata_location:
            self._metadata_location = location
            key = location.removeprefix(f"s3://{self.name}/")
            metadata = orjson.loads(self._bucket.read(key))
            for snapshot in metadata.get("snapshots", ()):
                if snapshot["snapshot-id"] == metadata.get("current-snapshot-id"):
                    self._records = int(snapshot["summary"]["total-records"])
        return self._records >= sum(count - self.bad_among(count) for count in counts)

    def read_back(self) -> Contents:
        table = StaticTable.from_metadata(self._current_metadata_location(), self._store_access)
        scan = table.scan(selected_fields=("quantity",))
        rows = sum(len(batch) - batch[0].null_count for batch in scan.to_arrow_batch_reader())
        return Contents(rows, sum(task.file.file_size_in_bytes for task in scan.plan_files()))

    def remove(self) -> None:
        self.rig.source.delete_topics([self._control_topic])
        self._bucket.remove()

    def _current_metadata_location(self) -> str:
        """Empty until the sink has made its table."""
        with contextlib.closing(sqlite3.connect(self._catalog)) as catalog:
            row = catalog.execute("select metadata_location from iceberg_tables").fetchone()
        return row[0] if row else ""

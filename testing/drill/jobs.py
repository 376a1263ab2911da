"""Each job's connector, and a reader of its target that shares no code with it."""

import gzip
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractContextManager,
    asynccontextmanager,
    closing,
    contextmanager,
)
from typing import Any

import orjson
import psycopg
from aiokafka import AIOKafkaConsumer, TopicPartition
from pyiceberg.catalog.sql import SqlCatalog

from tailrace.testing.configs import archive_keys, iceberg_keys, mirror_keys, warehouse
from tailrace.testing.drill.servers import BUCKET, DATABASE, SOURCE, STORE, TARGET, Servers
from tailrace.testing.drill.traffic import TOPIC, Record


class Job(ABC):
    """It is made before the servers start, and asks for those that it needs."""

    config: dict[str, str]
    #: The name of its target's server.
    writes_to: str
    #: Whether `read` gives each partition's records in an order that the job promises.
    is_ordered = True

    def __init__(self, servers: Servers, partitions: range) -> None:
        self._servers = servers
        self._reached = dict.fromkeys(partitions, 0)

    @abstractmethod
    def watching(self) -> AbstractContextManager[object]:
        """The other methods are called inside it."""

    def has_reached(self, count: int) -> bool:
        """Whether every partition has got that far in the target. It reads only what is new."""
        for partition in self._reached:
            if self._reached[partition] < count:
                self._catch_up(partition)
            if self._reached[partition] < count:
                return False
        return True

    @abstractmethod
    def _catch_up(self, partition: int) -> None:
        """Bring `_reached` up to date, at least for this partition."""

    @abstractmethod
    def read(self) -> Iterator[Record]:
        """All that the target holds."""


class Mirror(Job):
    writes_to = TARGET

    def __init__(self, servers: Servers, partitions: range) -> None:
        super().__init__(servers, partitions)
        self._bootstrap = servers.target.bootstrap
        self._copies = [TopicPartition(f"primary.{TOPIC}", index) for index in partitions]
        self.config = mirror_keys(servers.relays[SOURCE].address, servers.relays[TARGET].address)

    @contextmanager
    def watching(self) -> Iterator[None]:
        with self._servers.background.within(self._consuming()) as self._follower:
            yield

    def _catch_up(self, partition: int) -> None:
        for record in self._take(self._follower):
            self._reached[record["part"]] = record["number"] + 1

    def read(self) -> Iterator[Record]:
        run = self._servers.background.run
        with self._servers.background.within(self._consuming()) as reader:
            for copy, end in run(reader.end_offsets(self._copies)).items():
                while run(reader.position(copy)) < end:
                    yield from self._take(reader)

    def _take(self, consumer: AIOKafkaConsumer) -> Iterator[Record]:
        while fetched := self._servers.background.run(consumer.getmany(timeout_ms=20)):
            for copy, messages in fetched.items():
                for message in messages:
                    record = orjson.loads(message.value)
                    yield record | {"part": copy.partition}

    @asynccontextmanager
    async def _consuming(self) -> AsyncIterator[AIOKafkaConsumer]:
        async with AIOKafkaConsumer(
            bootstrap_servers=self._bootstrap,
            isolation_level="read_committed",
            auto_offset_reset="earliest",
            fetch_max_wait_ms=100,
        ) as consumer:
            consumer.assign(self._copies)
            yield consumer


class InStore(Job):
    writes_to = STORE

    def __init__(self, servers: Servers, partitions: range) -> None:
        super().__init__(servers, partitions)
        self._place = servers.store, servers.store_proxy.endpoint, BUCKET

    @contextmanager
    def watching(self) -> Iterator[None]:
        with closing(self._servers.store.client()) as self._client:
            yield

    def _object(self, key: str) -> bytes:
        return self._client.get_object(Bucket=BUCKET, Key=key)["Body"].read()


class Archive(InStore):
    def __init__(self, servers: Servers, partitions: range) -> None:
        super().__init__(servers, partitions)
        self.config = archive_keys(*self._place) | {
            "file.name.template": "{{topic}}/{{partition}}/{{start_offset:padding=true}}.gz",
            "tailrace.flush.interval.ms": "1000",
        }

    def _catch_up(self, partition: int) -> None:
        """A record's number is its offset, and so tells which names are new."""
        folder = f"{TOPIC}/{partition}/"
        if new := list(self._keys(folder, f"{folder}{self._reached[partition]:020}")):
            self._reached[partition] = self._records(new[-1])[-1]["number"] + 1

    def read(self) -> Iterator[Record]:
        for key in self._keys(f"{TOPIC}/", f"{TOPIC}/"):
            yield from self._records(key)

    def _keys(self, prefix: str, after: str) -> Iterator[str]:
        listing = self._client.get_paginator("list_objects_v2")
        for page in listing.paginate(Bucket=BUCKET, Prefix=prefix, StartAfter=after):
            yield from (file["Key"] for file in page.get("Contents", []))

    def _records(self, key: str) -> list[Record]:
        lines = gzip.decompress(self._object(key)).splitlines()
        return [orjson.loads(line)["value"] for line in lines]


class Iceberg(InStore):
    is_ordered = False
    _TABLE = "drill.records"

    def __init__(self, servers: Servers, partitions: range) -> None:
        super().__init__(servers, partitions)
        self._catalog = servers.store.folder / "catalog.db"
        self._location: str | None = None
        self.config = iceberg_keys(self._catalog, warehouse(*self._place)) | {
            "iceberg.tables": self._TABLE,
            # With a commit each second, the metadata would otherwise outgrow the rows.
            "iceberg.tables.auto-create-props.write.metadata.delete-after-commit.enabled": "true",
            "tailrace.iceberg.retention.ms": "60000",
            "tailrace.iceberg.retention.grace.ms": "120000",
        }

    @contextmanager
    def watching(self) -> Iterator[None]:
        store = self._servers.store
        direct = warehouse(store, store.endpoint, BUCKET)
        self._tables = SqlCatalog("iceberg", uri=f"sqlite:///{self._catalog}", **direct)
        with closing(self._tables), super().watching():
            yield

    def _catch_up(self, partition: int) -> None:
        """By the offsets that each commit stores in the table. `read` goes by the rows alone."""
        with closing(sqlite3.connect(self._catalog, timeout=0.1)) as catalog:
            try:
                row = catalog.execute("SELECT metadata_location FROM iceberg_tables").fetchone()
            except sqlite3.OperationalError:  # A frozen worker may hold its lock.
                return
        if row and row[0] != self._location:
            self._location = row[0]
            metadata = orjson.loads(self._object(row[0].removeprefix(f"s3://{BUCKET}/")))
            for name, text in metadata["properties"].items():
                if name.startswith("tailrace.offsets."):
                    for place, offset in orjson.loads(text)["offsets"].items():
                        self._reached[int(place.rpartition("/")[2])] = offset

    def read(self) -> Iterator[Record]:
        if self._tables.table_exists(self._TABLE):
            for batch in self._tables.load_table(self._TABLE).scan().to_arrow_batch_reader():
                yield from batch.to_pylist()


class Transfer(Job):
    writes_to = DATABASE
    is_ordered = False

    def __init__(self, servers: Servers, partitions: range) -> None:
        super().__init__(servers, partitions)
        server = servers.database
        self._login: dict[str, Any] = {"user": server.user, "password": server.password}
        self.config = {
            "connector.class": "transfer",
            "parser": "json",
            "parser.fields": "part:int64,number:int64,text:utf8",
            "target": "postgresql",
            "target.hosts": servers.relays[DATABASE].address,
            "target.tls": "false",
            "target.database": server.database,
            **{f"target.{name}": value for name, value in self._login.items()},
        }

    @contextmanager
    def watching(self) -> Iterator[None]:
        server = self._servers.database
        place: dict[str, Any] = {"host": server.host, "port": server.port}
        with psycopg.connect(
            dbname=server.database, autocommit=True, **place, **self._login
        ) as self._connection:
            # With no key, so that a doubled record is a second row.
            self._connection.execute(f"CREATE TABLE {TOPIC} (part int8, number int8, text text)")
            self._connection.execute(f"CREATE INDEX ON {TOPIC} (part, number)")
            yield

    def _catch_up(self, partition: int) -> None:
        query = f"SELECT coalesce(max(number) + 1, 0) FROM {TOPIC} WHERE part = %s"
        [(self._reached[partition],)] = self._connection.execute(query, [partition])

    def read(self) -> Iterator[Record]:
        with self._connection.cursor(row_factory=psycopg.rows.dict_row) as cursor:
            yield from cursor.stream(f"SELECT part, number, text FROM {TOPIC}")


JOBS: dict[str, type[Job]] = {
    "mirror": Mirror,
    "s3": Archive,
    "iceberg": Iceberg,
    "postgresql": Transfer,
}

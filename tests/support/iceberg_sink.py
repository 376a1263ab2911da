"""An Iceberg sink on `FakeKafka`, with a real catalog and store."""

import asyncio

import orjson

from tailrace.core.events import Drain
from tailrace.core.positions import TopicPartition
from tailrace.testing import FakeKafka
from tests.support import iceberg

P0, P1 = TopicPartition("events", 0), TopicPartition("events", 1)
INTERVAL, TIMEOUT = 60, 30
DYNAMIC = {
    "iceberg.tables": "",
    "iceberg.tables.dynamic-enabled": "true",
    "iceberg.tables.route-field": "to",
}


class Lake:
    def __init__(self, minio, bucket, folder):
        self.minio, self.bucket = minio, bucket
        self.kafka = FakeKafka()
        self.database = folder / "catalog.db"
        self.config = {
            "name": "sink",
            "connector.class": "org.apache.iceberg.connect.IcebergSinkConnector",
            "topics": "events",
            "iceberg.tables": "db.t",
            "iceberg.tables.auto-create-enabled": "true",
            "iceberg.control.commit.interval-ms": str(INTERVAL * 1000),
            "iceberg.control.commit.timeout-ms": str(TIMEOUT * 1000),
            "iceberg.catalog.type": "jdbc",
            "iceberg.catalog.uri": f"jdbc:sqlite:{self.database}",
            "iceberg.catalog.warehouse": f"s3://{bucket}/warehouse",
            "iceberg.catalog.client.region": minio.region,
            "iceberg.catalog.s3.endpoint": minio.endpoint,
            "iceberg.catalog.s3.access-key-id": minio.access_key,
            "iceberg.catalog.s3.secret-access-key": minio.secret_key,
        }

    @property
    def catalog(self):
        """pyiceberg's own, as another engine."""
        return iceberg.other_engine(self.config)

    def create(self, schema, name="db.t", **options):
        self.catalog.create_namespace_if_not_exists("db")
        return self.catalog.create_table(name, schema, **options)

    def table(self, name="db.t"):
        return self.catalog.load_table(name)

    def send(self, rows, partition=P0):
        self.kafka.append(partition, [orjson.dumps(r) if isinstance(r, dict) else r for r in rows])

    def send_ids(self, ids, partition=P0, **members):
        self.send([{"id": number, **members} for number in ids], partition)

    def task(self, partitions=None, index=0):
        return self.kafka.task(self.config, partitions, index)

    async def drain(self, partitions=None):
        """One whole assignment: read everything, and commit it."""
        async with self.task(partitions) as task:
            await task.consume()
            await task.put(Drain())

    def rows(self, name="db.t"):
        return iceberg.read_table(self.database, name, self.minio)

    def ids(self, name="db.t"):
        return sorted(row["id"] for row in self.rows(name))

    def ids_where(self, condition):
        sql = f"SELECT id FROM iceberg_scan(?) WHERE {condition} ORDER BY id"
        location = iceberg.metadata_locations(self.database)["db.t"]
        return [row["id"] for row in iceberg.query(self.minio, sql, location)]

    def files(self):
        return [task.file for task in self.table().scan().plan_files()]

    def floor(self, partition=P0):
        position = self.kafka.positions.get(partition)
        return position.offset if position else 0


async def tick_until(check, *tasks):
    """Let these tasks attend to their messages, with the clock standing, until `check` holds."""
    async with asyncio.timeout(30):
        while not check():
            for task in tasks:
                await task.tick()
            await asyncio.sleep(0.01)

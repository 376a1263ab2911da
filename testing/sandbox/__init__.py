"""Real servers on loopback, for the demo, tests and benchmarks. No Docker, no system Java."""

from tailrace.testing.sandbox.connect import ConnectWorker
from tailrace.testing.sandbox.downloads import SandboxError
from tailrace.testing.sandbox.gcs import FakeGcs
from tailrace.testing.sandbox.glue import FakeGlue
from tailrace.testing.sandbox.hive import HiveMetastore
from tailrace.testing.sandbox.iceberg_rest import IcebergRest
from tailrace.testing.sandbox.kafka import Kafka
from tailrace.testing.sandbox.minio import Minio
from tailrace.testing.sandbox.mirrormaker import MirrorMaker
from tailrace.testing.sandbox.mongodb import MongoDb
from tailrace.testing.sandbox.mysql import Mysql
from tailrace.testing.sandbox.opensearch import OpenSearch
from tailrace.testing.sandbox.postgres import Postgres
from tailrace.testing.sandbox.registry import SchemaRegistry
from tailrace.testing.sandbox.stand_in import ClickHouse, FakeYdb, FakeYtsaurus
from tailrace.testing.sandbox.worker import Worker

__all__ = [
    "ClickHouse",
    "ConnectWorker",
    "FakeGcs",
    "FakeGlue",
    "FakeYdb",
    "FakeYtsaurus",
    "HiveMetastore",
    "IcebergRest",
    "Kafka",
    "Minio",
    "MirrorMaker",
    "MongoDb",
    "Mysql",
    "OpenSearch",
    "Postgres",
    "SandboxError",
    "SchemaRegistry",
    "Worker",
]

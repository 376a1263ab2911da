"""Object Storage and Iceberg, on MinIO."""

import functools
import json
import re

from tests.support import iceberg
from tests.support.s3 import list_keys, list_objects, read_object
from tests.transfer.targets.base import Target


class InBucket(Target):
    slow = True

    def __init__(self, fixture, name):
        super().__init__(fixture, name)
        self.server, self.bucket = fixture("minio"), fixture("bucket")


class ObjectStorage(InBucket):
    cannot = frozenset({"upserts", "deletes", "kept columns", "existing tables", "marks"})

    def __init__(self, fixture, name):
        super().__init__(fixture, name)
        self._once = functools.cache(lambda name, version: self.body(name))
        self.config = {
            "target": "object-storage",
            "aws.s3.bucket.name": self.bucket,
            "aws.s3.endpoint": self.server.endpoint,
            "aws.s3.region": self.server.region,
            "aws.access.key.id": self.server.access_key,
            "aws.secret.access.key": self.server.secret_key,
            "tailrace.flush.interval.ms": "500",
        }

    def names(self):
        return list_keys(self.server, self.bucket)

    def body(self, name):
        return read_object(self.server, self.bucket, name)

    def read(self, table):
        own = re.compile(rf".*/{re.escape(table)}(?!_unparsed|_dlq|_Proc)(_.+)?_\d+-\d+_\d+\.json")
        listed = list_objects(self.server, self.bucket)
        bodies = [self._once(at["Key"], at["ETag"]) for at in listed if own.fullmatch(at["Key"])]
        return [json.loads(line) for body in bodies for line in body.splitlines()]


class Iceberg(InBucket):
    # It has no integer of 16 bits.
    cannot = frozenset({"kept columns", "existing tables"})

    def __init__(self, fixture, name):
        super().__init__(fixture, name)
        self.database = fixture("tmp_path") / "catalog.db"
        self.config = {
            "target": "iceberg",
            "iceberg.control.commit.interval-ms": "500",
            "iceberg.control.commit.timeout-ms": "2000",
            "iceberg.catalog.type": "jdbc",
            "iceberg.catalog.uri": f"jdbc:sqlite:{self.database}",
            "iceberg.catalog.warehouse": f"s3://{self.bucket}/warehouse",
            "iceberg.catalog.client.region": self.server.region,
            "iceberg.catalog.s3.endpoint": self.server.endpoint,
            "iceberg.catalog.s3.access-key-id": self.server.access_key,
            "iceberg.catalog.s3.secret-access-key": self.server.secret_key,
        }

    @property
    def fake(self):
        return self._fake

    @fake.setter
    def fake(self, kafka):
        """With no topic id, a table's offsets are not trusted further than the group has read."""
        self._fake = kafka
        if kafka:
            kafka.topic_id = "first"

    @property
    def catalog(self):
        """pyiceberg's own, as another engine."""
        sink = {"name": "other", "connector.class": "iceberg", "topics": "t"}
        own = {name: value for name, value in self.config.items() if name != "target"}
        return iceberg.other_engine(sink | own | {"iceberg.tables": "db.t"})

    def read(self, table):
        name = table if "." in table else f"default.{table}"
        return iceberg.read_table(self.database, name, self.server)

"""What the delivery suite needs to know of each job. A new target adds one class to `JOBS`."""

import gzip
import json
from abc import ABC, abstractmethod
from collections import defaultdict

from tailrace.testing.sandbox import FakeGcs
from tests.support import iceberg, kafka, s3

JSON_SINK = {
    "value.converter": "org.apache.kafka.connect.json.JsonConverter",
    "value.converter.schemas.enable": "false",
    "consumer.override.metadata.max.age.ms": "500",
}


def new_bucket(store, source):
    store.create_bucket(source.prefix)
    return source.prefix


def s3_keys(minio, bucket):
    return {
        "connector.class": "io.aiven.kafka.connect.s3.AivenKafkaConnectS3SinkConnector",
        "aws.s3.bucket.name": bucket,
        "aws.s3.endpoint": minio.endpoint,
        "aws.s3.region": minio.region,
        "aws.access.key.id": minio.access_key,
        "aws.secret.access.key": minio.secret_key,
    }


class Job(ABC):
    """One connector's target. `fixture` gives the value of a pytest fixture by its name."""

    #: The key that takes a regular expression for topics.
    pattern_key = "topics.regex"
    #: Whether the job parses values, and so can meet one that it cannot parse.
    parses = True
    #: The task's state when a partition's log is not what it was.
    state_at_log_fault = "FAILED"
    #: The connector's config, apart from its name, topics and tasks.max.
    config: dict
    #: A change of config under which the same records must still arrive.
    update: dict

    def __init__(self, source, fixture):
        self.source = source
        #: The cluster that holds the group `connect-<name>`.
        self.group_bootstrap = source.bootstrap

    @abstractmethod
    def read(self):
        """The target's records, by an independent reader: a list for each separately ordered part.

        Each list holds the records' values as dicts, in stored order.
        """

    def watch(self):  # noqa: B027
        """Look for a fault that later writes would cover up."""

    def break_target(self):
        self.server.stop()

    def mend_target(self):
        self.server.start()


class Mirror(Job):
    pattern_key = "topics"
    parses = False
    state_at_log_fault = "RUNNING"

    def __init__(self, source, fixture):
        super().__init__(source, fixture)
        self.server = fixture("target_kafka")
        self.group_bootstrap = self.server.bootstrap
        self.config = {
            "connector.class": "org.apache.kafka.connect.mirror.MirrorSourceConnector",
            "source.cluster.alias": "east",
            "source.cluster.bootstrap.servers": source.bootstrap,
            "target.cluster.bootstrap.servers": self.server.bootstrap,
            "replication.factor": "1",
            "refresh.topics.interval.seconds": "1",
            # Another test's heartbeats would be copied, and counted.
            "heartbeats.replication.enabled": "false",
        }
        self.update = {"refresh.topics.interval.seconds": "2"}

    def read(self):
        values = []
        for topic in {topic for topic, _ in self.source.written}:
            for message in kafka.read_to_end(self.server.bootstrap, f"east.{topic}"):
                value = json.loads(message.value())
                assert (value["topic"], value["partition"]) == (topic, message.partition())
                values.append(value)
        return [values]


class InObjects(Job):
    """Aiven's keys, with names that sort in the order of each partition's records."""

    def __init__(self, source, fixture):
        super().__init__(source, fixture)
        self.config = {
            **JSON_SINK,
            "format.output.type": "jsonl",
            "file.compression.type": "gzip",
            "file.name.template": "{{topic}}/{{partition}}/{{start_offset:padding=true}}.gz",
            "tailrace.flush.interval.ms": "500",
        }
        self.update = {"file.max.records": "25"}
        self._values_by_version = {}

    @abstractmethod
    def versions(self):
        """Each object's name, and what changes when it is overwritten."""

    @abstractmethod
    def body(self, name): ...

    def read(self):
        return [[value for values in self.files().values() for value in values]]

    def files(self):
        """The values in each object, in the order of their names."""
        versions = sorted(self.versions())
        for name, version in versions:
            if (name, version) not in self._values_by_version:
                values = self._values_by_version[name, version] = self.decode(self.body(name))
                assert values and all(self.belongs(value, name) for value in values), name
        return {name: self._values_by_version[name, version] for name, version in versions}

    def decode(self, body):
        return [json.loads(line)["value"] for line in gzip.decompress(body).split(b"\n")]

    def belongs(self, value, name):
        topic, partition, *_ = name.split("/")
        is_replay = partition.startswith("replay-")
        return value["topic"] == topic and (is_replay or str(value["partition"]) == partition)


class S3(InObjects):
    def __init__(self, source, fixture):
        super().__init__(source, fixture)
        self.server = fixture("minio")
        self.bucket = new_bucket(self.server, source)
        self.config |= s3_keys(self.server, self.bucket)

    def versions(self):
        return [(each["Key"], each["ETag"]) for each in s3.list_objects(self.server, self.bucket)]

    def body(self, name):
        return s3.read_object(self.server, self.bucket, name)


class Gcs(InObjects):
    def __init__(self, source, fixture):
        super().__init__(source, fixture)
        # The session's server keeps its objects in memory, so an outage would lose them.
        self.server = FakeGcs("filesystem")
        fixture("request").addfinalizer(self.server.close)
        self.server.start()
        self.bucket = new_bucket(self.server, source)
        self.config |= {
            "connector.class": "io.aiven.kafka.connect.gcs.GcsSinkConnector",
            "gcs.bucket.name": self.bucket,
            "gcs.endpoint": self.server.endpoint,
            "gcs.retry.backoff.initial.delay.ms": "100",
            "gcs.retry.backoff.max.attempts": "2",
        }

    def versions(self):
        return [(each["name"], each["generation"]) for each in self.server.listing(self.bucket)]

    def body(self, name):
        return self.server.read(self.bucket, name)


class Iceberg(Job):
    def __init__(self, source, fixture):
        super().__init__(source, fixture)
        self.server = minio = fixture("minio")
        self.catalog = fixture("tmp_path") / "catalog.db"
        bucket = new_bucket(minio, source)
        self.config = {
            **JSON_SINK,
            "connector.class": "org.apache.iceberg.connect.IcebergSinkConnector",
            "iceberg.catalog.type": "jdbc",
            "iceberg.catalog.uri": f"jdbc:sqlite:{self.catalog}",
            "iceberg.catalog.warehouse": f"s3://{bucket}/warehouse",
            "iceberg.catalog.s3.endpoint": minio.endpoint,
            "iceberg.catalog.s3.access-key-id": minio.access_key,
            "iceberg.catalog.s3.secret-access-key": minio.secret_key,
            "iceberg.catalog.s3.path-style-access": "true",
            "iceberg.catalog.client.region": minio.region,
            "iceberg.tables.dynamic-enabled": "true",
            "iceberg.tables.route-field": "route",
            "iceberg.tables.auto-create-enabled": "true",
            "iceberg.control.commit.interval-ms": "1000",
            "iceberg.control.commit.timeout-ms": "3000",
        }
        self.update = {"iceberg.control.commit.interval-ms": "700"}
        self._values_by_version = {}

    def read(self):
        versions = iceberg.metadata_locations(self.catalog).items()
        self._values_by_version = {
            version: self._values_by_version.get(version) or self._read_table(*version)
            for version in versions
        }
        return list(self._values_by_version.values())

    def _read_table(self, table, location):
        """Rows by commit, then as they lie in their file. One commit's files have no order."""
        rows = iceberg.query(
            self.server,
            """
            SELECT data.*, filename, manifest_sequence_number AS commit_number
            FROM iceberg_scan($1) AS data
            LEFT JOIN (SELECT * FROM iceberg_metadata($1) WHERE status != 'DELETED')
                ON filename = file_path
            ORDER BY file_row_number
            """,
            location,
        )
        runs = defaultdict(list)
        for row in rows:
            assert row["route"] == table
            runs[row["filename"], row["topic"], row["partition"]].append(row)
        ordered = sorted(runs.values(), key=lambda r: (r[0]["commit_number"], r[0]["sequence"]))
        return [row for run in ordered for row in run]


JOBS = [Mirror, S3, Iceberg]
#: GCS shares all but its uploads with S3, so it joins only the tests in which the store matters.
WITH_GCS = [*JOBS, Gcs]

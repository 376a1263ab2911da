"""What the delivery suite needs to know of each job. A new target adds one class to `JOBS`."""

import gzip
import json
from abc import ABC, abstractmethod
from collections import defaultdict

from tests.support import iceberg, kafka, s3

JSON_SINK = {
    "value.converter": "org.apache.kafka.connect.json.JsonConverter",
    "value.converter.schemas.enable": "false",
    "consumer.override.metadata.max.age.ms": "500",
}


def new_bucket(minio, source):
    minio.create_bucket(source.prefix)
    return source.prefix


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


class S3(Job):
    def __init__(self, source, fixture):
        super().__init__(source, fixture)
        self.server = minio = fixture("minio")
        self.bucket = new_bucket(minio, source)
        self.config = {
            **JSON_SINK,
            "connector.class": "io.aiven.kafka.connect.s3.AivenKafkaConnectS3SinkConnector",
            "aws.s3.bucket.name": self.bucket,
            "aws.s3.endpoint": minio.endpoint,
            "aws.s3.region": minio.region,
            "aws.access.key.id": minio.access_key,
            "aws.secret.access.key": minio.secret_key,
            "format.output.type": "jsonl",
            "file.compression.type": "gzip",
            "file.name.template": "{{topic}}/{{partition}}/{{start_offset:padding=true}}.gz",
            "tailrace.flush.interval.ms": "500",
        }
        self.update = {"file.max.records": "25"}
        self._values_by_version = {}

    def read(self):
        values = []
        for entry in s3.list_objects(self.server, self.bucket):
            version = entry["Key"], entry["ETag"]
            if version not in self._values_by_version:
                self._values_by_version[version] = self._read_file(entry["Key"])
            values += self._values_by_version[version]
        return [values]

    def _read_file(self, key):
        lines = gzip.decompress(s3.read_object(self.server, self.bucket, key)).split(b"\n")
        values = [json.loads(line)["value"] for line in lines]
        topic, partition, _ = key.split("/")
        assert all(v["topic"] == topic for v in values)
        assert partition.startswith("replay-") or all(
            str(v["partition"]) == partition for v in values
        )
        return values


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

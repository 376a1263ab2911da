"""What the Java Iceberg sink leaves behind, written by hand: files, control records and offsets."""

import io
import json
import struct
from uuid import uuid4

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.snapshots import Operation
from pyiceberg.transforms import TruncateTransform
from pyiceberg.types import LongType, NestedField

from tailrace.targets.iceberg.catalogs import open_catalog
from tailrace.targets.iceberg.protocol import File, Metrics
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.iceberg.snapshots import Change, commit_change
from tests.support import iceberg
from tests.support import kafka as client
from tests.support.iceberg_sink import Lake
from tests.support.waiting import eventually

SCHEMA = Schema(NestedField(1, "id", LongType()))
BY_TENS = PartitionSpec(PartitionField(1, 1000, TruncateTransform(10), "id_trunc"))


def group_offsets(bootstrap, group):
    answers = client.admin(bootstrap).list_consumer_group_offsets(
        [ConsumerGroupTopicPartitions(group)]
    )
    found = answers[group].result(client.TIMEOUT).topic_partitions
    return {(tp.topic, tp.partition): tp.offset for tp in found}


def set_group_offsets(bootstrap, group, offsets):
    def committed():
        wanted = [TopicPartition(*tp, offset) for tp, offset in offsets.items()]
        request = [ConsumerGroupTopicPartitions(group, wanted)]
        answer = client.admin(bootstrap).alter_consumer_group_offsets(request)[group]
        assert not answer.exception(client.TIMEOUT)
        assert not any(tp.error for tp in answer.result().topic_partitions)

    eventually(committed)


def _record(record_name, /, **fields):
    members = [{"name": name, "type": kind} for name, kind in fields.items()]
    return {"type": "record", "name": record_name, "fields": members}


def _list(items):
    return ["null", {"type": "array", "items": items}]


_FILE = _record(
    "File",
    file_path="string",
    file_format="string",
    spec_id=["null", "int"],
    partition=_record("Partition", id_trunc=["null", "long"]),
    record_count="long",
    file_size_in_bytes="long",
    lower_bounds=_list(_record("Bound", key="int", value="bytes")),
    upper_bounds=_list("Bound"),
    key_metadata=["null", "bytes"],
)
_UUID = {"type": "fixed", "name": "uuid_fixed", "size": 16, "logicalType": "uuid"}
_TABLE = _record(
    "Table", namespace=_list("string"), name="string", table_uuid=["null", "uuid_fixed"]
)
_PAYLOAD = _record(
    "DataWritten", table_reference=_TABLE, data_files=_list(_FILE), delete_files=_list("File")
)
_EVENT = _record("Event", id=_UUID, type="int", group_id="string", payload=_PAYLOAD)


def data_written(group, table, uuid, files, deletes=None):
    namespace, name = table.split(".")
    reference = {"namespace": [namespace], "name": name, "table_uuid": uuid.bytes}
    payload = {"table_reference": reference, "data_files": files, "delete_files": deletes}
    event = {"id": uuid4().bytes, "type": 1, "group_id": group, "payload": payload}
    fastavro.schemaless_writer(datum := io.BytesIO(), _EVENT, event)
    # As Java has it: the UUID's type is in no namespace, yet is referred to from inside one.
    text = json.dumps(_EVENT | {"namespace": "events"})
    schema = text.replace('"size"', '"namespace": "", "size"').encode()
    return b"\xc2\x01" + struct.pack(">H", len(schema)) + schema + datum.getvalue()


class JavaSink:
    """The topic has the ids 0 to 39, at those offsets. The sink reads them ten at a time."""

    def __init__(self, bootstrap, name, minio, bucket, folder):
        self.bootstrap, self.name, self.minio = bootstrap, name, minio
        self.control, self.group = f"{name}-control", f"connect-{name}"
        lake = Lake(minio, bucket, folder)
        self._database = lake.database
        self.config = lake.config | {
            "name": name,
            "topics": name,
            "iceberg.control.topic": self.control,
            "iceberg.control.commit.interval-ms": "100",
        }
        self.catalog = open_catalog(IcebergSettings.parse(self.config)[0])
        self.catalog.create("db.t", SCHEMA, BY_TENS, {})
        client.create_topic(bootstrap, name)
        client.create_topic(bootstrap, self.control)
        client.produce(bootstrap, name, [b'{"id": %d}' % number for number in range(40)])
        self._read = 0
        self._uncommitted = []

    @property
    def table(self):
        return self.catalog.find("db.t")

    @property
    def control_end(self):
        return client.end_offsets(self.bootstrap, self.control)[0]

    def close_file(self):
        """The next ten records as a file, which nothing knows of yet."""
        first, table = self._read, self.table
        path, data = f"{table.location()}/data/{uuid4()}.parquet", io.BytesIO()
        pq.write_table(pa.table({"id": range(first, first + 10)}, SCHEMA.as_arrow()), data)
        bucket, key = path.split("/", 3)[2:]
        self.minio.client().put_object(Bucket=bucket, Key=key, Body=data.getvalue())
        return {
            "file_path": path,
            "file_format": "PARQUET",
            "spec_id": 0,
            "partition": {"id_trunc": first},
            "record_count": 10,
            "file_size_in_bytes": len(data.getvalue()),
            "lower_bounds": [{"key": 1, "value": struct.pack("<q", first)}],
            "upper_bounds": [{"key": 1, "value": struct.pack("<q", first + 9)}],
        }

    def event(self, file, **changes):
        known = {"group": self.group, "table": "db.t", "uuid": self.table.metadata.table_uuid}
        return data_written(files=[file], **(known | changes))

    def answer(self, file_changes=None, **changes):
        """What a task does in a round: announce a file, and move the group past its records."""
        file = self.close_file() | (file_changes or {})
        client.produce(self.bootstrap, self.control, [self.event(file, **changes)])
        self._read += 10
        self._uncommitted.append(file)
        set_group_offsets(self.bootstrap, self.group, {(self.name, 0): self._read})
        return file

    def commit_table(self, mark=None):
        files = [
            File(
                path=file["file_path"],
                spec_id=0,
                partition=[struct.pack("<q", file["partition"]["id_trunc"])],
                metrics=Metrics(record_count=10, file_size_in_bytes=file["file_size_in_bytes"]),
            )
            for file in self._uncommitted
        ]
        marks = json.dumps({"0": self.control_end if mark is None else mark})
        summary = {f"kafka.connect.offsets.{self.control}.{self.group}": marks}
        self.change(Change(Operation.APPEND, files, summary=summary))
        self._uncommitted = []

    def change(self, change):
        commit_change(self.catalog, self.table, "main", change)

    def whole_round(self):
        self.answer()
        self.commit_table()
        offsets = {(self.control, 0): self.control_end}
        set_group_offsets(self.bootstrap, f"{self.group}-coord", offsets)

    def ids(self):
        return sorted(row["id"] for row in iceberg.read_table(self._database, "db.t", self.minio))

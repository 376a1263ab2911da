"""Avro files through the archive agent, against MinIO."""

import json

from tailrace.core.events import Drain
from tailrace.core.positions import TopicPartition
from tailrace.testing import FakeKafka
from tests.support.archive import s3_config
from tests.support.avro_files import read_avro
from tests.support.s3 import read_objects


def enveloped(kind, value):
    schema = {"type": "struct", "fields": [{"field": "id", "type": kind}]}
    return json.dumps({"schema": schema, "payload": {"id": value}}).encode()


async def test_alternating_schemas_and_tombstones_give_a_file_each(minio, bucket):
    keys = {
        "aws.s3.bucket.name": bucket,
        "aws.s3.endpoint": minio.endpoint,
        "aws.access.key.id": minio.access_key,
        "aws.secret.access.key": minio.secret_key,
        "format.output.type": "avro",
        "format.output.envelope": "false",
        "file.compression.type": "none",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
    }
    kafka = FakeKafka()
    values = [enveloped("int32", 1), enveloped("string", "a"), None]
    kafka.append(TopicPartition("t", 0), values * 2)
    async with kafka.task(s3_config(keys)) as task:
        await task.consume()
        await task.put(Drain())
    assert {name: read_avro(data) for name, data in read_objects(minio, bucket).items()} == {
        "t-0-0.avro": [{"id": 1}] * 2,
        "t-0-1.avro": [{"id": "a"}] * 2,
        "t-0-2.avro": [{"value": None}] * 2,
    }

"""Tailrace against Aiven's own S3 sink: `pytest tests/aiven --aiven FOLDER`."""

import gzip
import io
import json
from contextlib import closing

import pytest
import zstandard
from aiokafka.codec import snappy_decode
from confluent_kafka import Consumer, KafkaException, TopicPartition

from tailrace.testing.sandbox import Worker
from tests.aiven.cases import CASES, PARTITIONS, RECORDS_PER_PARTITION, VALUES, records
from tests.delivery.jobs import S3, s3_keys
from tests.delivery.pipeline import WORKER_PROPERTIES, Pipeline
from tests.support import s3
from tests.support.kafka import TIMEOUT, client_config, create_topic, produce
from tests.support.tasks import RunningTask
from tests.support.waiting import eventually

UNPACK_BY_MAGIC = {
    b"\x1f\x8b\x08": gzip.decompress,
    b"\x82SNAPPY\x00": snappy_decode,
    b"\x28\xb5\x2f\xfd": lambda body: zstandard.open(io.BytesIO(body)).read(),
}


@pytest.fixture(scope="module")
def topics(aiven, kafka, unique):
    topics = {kind: unique(kind) for kind in VALUES}
    for kind, topic in topics.items():
        create_topic(kafka.bootstrap, topic, PARTITIONS, {"retention.ms": "-1"})
        produce(kafka.bootstrap, topic, records(kind))
    return topics


def has_committed_all(bootstrap, config):
    partitions = [TopicPartition(config["topics"], number) for number in range(PARTITIONS)]
    settings = client_config(bootstrap) | {"group.id": f"connect-{config['name']}"}
    with closing(Consumer(settings)) as group:
        try:
            positions = group.committed(partitions, TIMEOUT)
        except KafkaException as error:  # A new broker has no coordinator yet.
            raise AssertionError(error) from error
    return [each.offset for each in positions] == [RECORDS_PER_PARTITION] * PARTITIONS


def run_aiven(worker, bootstrap, config):
    name = config["name"]

    def finished():
        _, status = worker.request("GET", f"/connectors/{name}/status")
        for task in status.get("tasks", ()):
            if task["state"] == "FAILED":
                pytest.fail(task["trace"])
        return has_committed_all(bootstrap, config)

    code, answer = worker.request("POST", "/connectors", {"name": name, "config": config})
    assert code == 201, answer
    try:
        eventually(finished)
    finally:
        worker.request("DELETE", f"/connectors/{name}")


def run_tailrace(bootstrap, config):
    with RunningTask(bootstrap, config, worker={"offset.flush.interval.ms": "200"}) as task:
        eventually(lambda: bool(task.error) or has_committed_all(bootstrap, config))
    assert task.error is None


def unpacked(body):
    """The container's first bytes, and what it holds."""
    for magic, unpack in UNPACK_BY_MAGIC.items():
        if body.startswith(magic):
            return magic, unpack(body)
    return b"", body


def by_meaning(text):
    """The same lines, whatever the order of members and the spelling of values."""
    return [
        line if line in (b"[", b"]") else (json.loads(line.rstrip(b",")), line.endswith(b","))
        for line in text.split(b"\n")
    ]


@pytest.mark.parametrize("case", CASES)
def test_both_sinks_write_the_same_objects(case, aiven, topics, kafka, minio, unique):
    kind, keys = CASES[case]
    theirs, ours = unique("aiven"), unique("tailrace")

    def config(name):
        minio.create_bucket(name)
        return {"name": name, "topics": topics[kind], **s3_keys(minio, name), **keys}

    run_tailrace(kafka.bootstrap, config(ours))
    run_aiven(aiven, kafka.bootstrap, config(theirs))

    expected, found = (s3.read_objects(minio, bucket) for bucket in (theirs, ours))
    assert len(expected) >= PARTITIONS
    assert list(found) == list(expected)
    # Aiven's sink reorders the members of JSON that has no schema.
    comparable = by_meaning if kind == "json" else lambda text: text.split(b"\n")
    for name in expected:
        (their_magic, their_text), (magic, text) = unpacked(expected[name]), unpacked(found[name])
        assert magic == their_magic, name
        assert comparable(text) == comparable(their_text), name


def test_a_takeover_under_traffic_leaves_no_gap_and_no_double(aiven, request, kafka, unique):
    pipeline = Pipeline(S3, aiven, request.getfixturevalue, partitions=3)
    with Worker(kafka.bootstrap, unique("takeover"), WORKER_PROPERTIES) as tailrace:
        with pipeline.source.flowing():
            pipeline.create({"tasks.max": "2"})
            eventually(lambda: len(pipeline.delivered()) > 0)
            pipeline.await_flow()

            # Tailrace starts first, and must wait for the Java tasks to leave the group.
            pipeline.worker = tailrace
            pipeline.create()
            eventually(lambda: any(task.get("trace") for task in pipeline.tasks()))
            pipeline.await_flow()
            assert sum(pipeline.metric("tailrace_records_read_total")) == 0

            assert aiven.request("DELETE", f"/connectors/{pipeline.name}")[0] == 204
            pipeline.await_flow()
        pipeline.await_delivery()
        read = sum(pipeline.metric("tailrace_records_read_total"))
    assert pipeline.delivered() == pipeline.source.records()
    assert 0 < read < len(pipeline.source.records())

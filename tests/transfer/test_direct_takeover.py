"""A transfer into a topic, a bucket or a lake goes on from the group of a Yandex transfer."""

import json

import pytest
from confluent_kafka import Consumer, TopicPartition

from tailrace.testing.sandbox import Worker
from tests.support import kafka as client
from tests.support.waiting import eventually
from tests.transfer.runs import APPENDS
from tests.transfer.targets.files import Iceberg, ObjectStorage
from tests.transfer.targets.streams import DataStreams, Kafka

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def worker(kafka, unique):
    with Worker(kafka.bootstrap, unique("takeover")) as server:
        yield server


@pytest.mark.parametrize("adapter", [Kafka, DataStreams, ObjectStorage, Iceberg])
def test_it_starts_at_the_offsets_of_the_group_and_moves_them(
    request, kafka, worker, unique, adapter
):
    topic, group = unique("t").replace("-", "_"), unique("dtt")
    target = adapter(request.getfixturevalue, topic)
    client.create_topic(kafka.bootstrap, topic)
    client.produce(kafka.bootstrap, topic, [json.dumps({"id": n}) for n in range(6)])
    former = Consumer(client.client_config(kafka.bootstrap) | {"group.id": group})
    former.commit(offsets=[TopicPartition(topic, 0, 4)], asynchronous=False)
    former.close()

    config = {"connector.class": "transfer", "topics": topic, "transfer.id": group}
    path = f"/connectors/{topic}"
    status, answer = worker.request("PUT", f"{path}/config", config | APPENDS | target.config)
    assert status == 201, answer
    eventually(lambda: client.group_offsets(kafka.bootstrap, group) == {(topic, 0): 6})
    worker.request("DELETE", path)
    assert sorted(row["id"] for row in target.read(topic)) == [4, 5]

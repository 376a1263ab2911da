"""Transforms on a mirror between real brokers, checked with librdkafka."""

import random
from contextlib import closing

import pytest
from confluent_kafka import Consumer, TopicPartition

from tests.support import kafka as client
from tests.support.chains import STRIP, chain, has_header, router, topic_is
from tests.support.tasks import RunningTask
from tests.support.waiting import eventually

DAY = 86_400_000
BY_DAY = {"type": "TimestampRouter", "timestamp.format": "d"}


class Flow:
    def __init__(self, source, target, name):
        self.source, self.target, self.name = source.bootstrap, target.bootstrap, name

    def task(self, keys, kind="mirror"):
        config = {
            "name": f"{self.name}-{kind}",
            "connector.class": kind,
            "source.cluster.alias": "east",
            "source.cluster.bootstrap.servers": self.source,
            "topics": f"{self.name}.*",
            "heartbeats.replication.enabled": "false",
            "replication.factor": "1",
            "tailrace.commit.interval.ms": "20",
            **keys,
        }
        return RunningTask(self.target, config)

    def fill(self, suffix, records, partitions=1, **arguments):
        topic = self.name + suffix
        if not client.partitions_of(self.source, topic):
            client.create_topic(self.source, topic, partitions)
        client.produce(self.source, topic, records, **arguments)

    def values(self, topic):
        return [message.value() for message in client.read_to_end(self.target, topic)]

    def await_values(self, task, topic, wanted):
        eventually(lambda: task.error or len(self.values(topic)) >= len(wanted))
        assert task.error is None
        assert self.values(topic) == wanted


@pytest.fixture
def flow(kafka, target_kafka, unique):
    return Flow(kafka, target_kafka, unique("shaped"))


def consumer(bootstrap, group):
    return closing(Consumer({**client.client_config(bootstrap), "group.id": group}))


def hold_of(task):
    eventually(lambda: bool(task.error or task.holds))
    assert task.error is None
    return task.holds[0]


def test_a_renamed_and_filtered_copy_is_translated_exactly(flow):
    rng, name = random.Random(3), flow.name
    kept = [n for n in range(300) if rng.random() < 0.6 and not 100 <= n < 150 and n < 290]
    records = [{"value": b"%d" % n, "headers": {} if n in kept else {"x": ""}} for n in range(300)]
    keys = chain({"type": "Filter"} | has_header("x"), STRIP)
    flow.fill("", records[:120], config={"compression.type": "zstd"})
    with flow.task(keys) as task:
        flow.await_values(task, name, [b"%d" % n for n in kept if n < 120])
        flow.fill("", records[120:], config={"compression.type": "lz4"})
        flow.await_values(task, name, [b"%d" % n for n in kept])
    assert not client.partitions_of(flow.target, f"east.{name}")

    offsets = [1, 57, 110, 149, 200, 295]
    for offset in offsets:
        with consumer(flow.source, f"{name}-{offset}") as group:
            group.commit(offsets=[TopicPartition(name, 0, offset)], asynchronous=False)
    copies = client.read_to_end(flow.target, name)
    syncing = {
        "groups": f"{name}-.*",
        "sync.group.offsets.enabled": "true",
        "sync.group.offsets.interval.seconds": "0.1",
        "emit.checkpoints.enabled": "false",
    }
    with flow.task(keys | syncing, "checkpoints"):
        for offset in offsets:
            with consumer(flow.target, f"{name}-{offset}") as group:

                def resumed(group=group):
                    return group.committed([TopicPartition(name, 0)], client.TIMEOUT)[0].offset

                eventually(lambda: resumed() >= 0)
                at = resumed()
            unread = [int(message.value()) for message in copies if message.offset() >= at]
            assert unread == [n for n in kept if n >= offset]


def test_an_illegal_name_and_a_rejected_record_hold_back_nothing_else(flow):
    name = flow.name
    flow.fill("-odd", [b"{}"])
    flow.fill("-cards", [b'{"card":"1"}', b"?", b'{"card":"2"}'], partitions=2)
    flow.fill("-cards", [b'{"card":"3"}'], partition=1)
    keys = {"tailrace.value.format": "json"} | chain(
        router(".*-odd", "no good"), {"type": "MaskField$Value", "fields": "card"}
    )
    with flow.task(keys) as task:
        held = hold_of(task)
        flow.await_values(task, f"east.{name}-cards", [b'{"card":""}'] * 2)
        assert f"topic {name}-odd is held back" in task.trace
        assert "partition 0 offset 1" in task.trace
        assert "tailrace resolve" in task.trace
    with flow.task(keys | {"tailrace.resolved": held.way_out.token}) as task:
        flow.await_values(task, f"east.{name}-cards", [b'{"card":""}'] * 3)


def test_topics_merge_exactly_once_and_never_into_a_copy(flow):
    merged = f"{flow.name}-all"
    keys = chain(router(".*", merged))
    flow.fill("-a", [b"a1"])
    flow.fill("-b", [b"b1"], partitions=3, partition=2)
    for wanted in ([b"a1", b"b1"], [b"a1", b"a2", b"b1"]):
        with flow.task(keys | {"tailrace.merged.topics": merged}) as task:
            flow.await_values(task, merged, wanted)
        flow.fill("-a", [b"a2"])
    into_copy = chain(router(".*", f"east.{flow.name}-b") | has_header("x") | {"negate": "true"})
    with flow.task(into_copy) as task:
        assert "it is the copy of a topic" in hold_of(task).cause
    assert flow.values(f"east.{flow.name}-b") == []


def test_a_refusal_in_one_routed_topic_doubles_nothing_in_another(flow):
    first, second = (f"east.{flow.name}-{day}" for day in (1, 2))
    client.create_topic(flow.target, first, config={"max.message.bytes": "1000"})
    given = [b"0", b"1", b"2" * 2000, b"3", b"4", b"5"]
    flow.fill("", [{"value": v, "timestamp": 1 + n % 2 * DAY} for n, v in enumerate(given)])
    with flow.task(chain(BY_DAY)) as task:
        held = hold_of(task)
        assert "offset 2" in held.cause
        flow.await_values(task, second, [b"1"])
    assert (flow.values(first), flow.values(second)) == ([b"0"], [b"1"])
    with flow.task(chain(BY_DAY) | {"tailrace.resolved": held.way_out.token}) as task:
        flow.await_values(task, second, [b"1", b"3", b"5"])
    assert flow.values(first) == [b"0", b"4"]


def test_a_renamed_copy_is_new_and_does_not_silently_repeat_routed_records(flow):
    name, aside = flow.name, f"{flow.name}-aside"
    divert = router(".*", aside) | has_header("x")
    flow.fill("", [b"plain", {"value": b"marked", "headers": {"x": ""}}])
    with flow.task(chain(divert)) as task:
        flow.await_values(task, aside, [b"marked"])
    renamed = chain(divert, STRIP | topic_is("east.*"))
    with flow.task(renamed) as task:
        held = hold_of(task)
        assert f"were copied when its copy was east.{name}" in held.cause
    assert flow.values(aside) == [b"marked"]
    with flow.task(renamed | {"tailrace.resolved": held.way_out.token}) as task:
        flow.await_values(task, name, [b"plain"])
    assert (flow.values(aside), flow.values(f"east.{name}")) == ([b"marked"] * 2, [b"plain"])

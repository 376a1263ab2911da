"""A sink's source as a checker gets it, with a checker whose target is a list of offsets."""

import time
from dataclasses import replace

import numpy as np
import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from tailrace.agents.plan import make_plan
from tailrace.agents.verify import reruns
from tailrace.agents.verify.prints import of_column
from tailrace.agents.verify.source import read_source
from tailrace.config.environment import BROKER, load_worker_settings
from tailrace.config.keys import Settings
from tailrace.core.errors import Rejected, Transient
from tailrace.formats.steps import Step
from tailrace.formats.transforms import Transform
from tailrace.service.verify import verify
from tests.support import kafka as client
from tests.support.verify import problems
from tests.support.waiting import eventually

#: Offset 2 is filtered, 3 and 4 fail the converter, and the job refuses 5.
VALUES = [b"0", b"1", None, b"{", b"{", b"5", b"6", b"7"]
PASSWORD = "hunter2-hunter2"
TRANSFORMS = "org.apache.kafka.connect.transforms"
HELD = {}


async def checker(check):
    held = HELD[check.plan.settings.name]
    if held is None:
        raise Transient(f"the store refuses {PASSWORD}")

    async def take(records, is_due):
        if 5 in records.offsets:
            raise Rejected([], "it does not fit")
        comparison.expect(records.origin, records.offsets, of_column(records.offsets), is_due)

    async with check.by_offset() as comparison:
        await read_source(check, take)
        comparison.found_at(next(iter(check.spans)), np.array(held), of_column(np.array(held)))


class Sink:
    def __init__(self, bootstrap, name):
        self.bootstrap, self.name, self.dead = bootstrap, name, f"{name}-dead"
        client.create_topic(bootstrap, name)
        client.produce(bootstrap, name, VALUES)
        self.commit(name, len(VALUES))

    def commit(self, topic, offset):
        group = ConsumerGroupTopicPartitions(
            f"connect-{self.name}", [TopicPartition(topic, 0, offset)]
        )

        def is_stored():
            for answer in (
                client.admin(self.bootstrap).alter_consumer_group_offsets([group]).values()
            ):
                stored = answer.result(client.TIMEOUT)
                assert not stored.topic_partitions[0].error

        eventually(is_stored)

    def letter(self, *offsets):
        """As Kafka Connect writes them."""
        context = {"connector.name": self.name, "topic": self.name, "partition": "0"}
        letters = [
            {
                "headers": {
                    f"__connect.errors.{k}": v for k, v in (context | {"offset": str(at)}).items()
                }
            }
            for at in offsets
        ]
        client.produce(self.bootstrap, self.dead, letters)

    async def verify(self, held, changes, plugin=None):
        config = {
            "name": self.name,
            "connector.class": "s3",
            "topics": self.name,
            "aws.s3.bucket.name": "unused",
            "aws.s3.endpoint": "http://127.0.0.1:1",
            "aws.s3.region": "us-east-1",
            "aws.access.key.id": "nobody",
            "aws.secret.access.key": PASSWORD,
            "format.output.type": "jsonl",
            "value.converter": "json",
            "transforms": "drop",
            "transforms.drop.type": f"{TRANSFORMS}.Filter",
            "transforms.drop.predicate": "gone",
            "predicates": "gone",
            "predicates.gone.type": f"{TRANSFORMS}.predicates.RecordIsTombstone",
        }
        plan = make_plan(config | changes, load_worker_settings({BROKER: self.bootstrap})[0])
        if plugin:
            step = Step("transform own", "own", Transform(Settings, plugin), None)
            plan = replace(plan, pipeline=replace(plan.pipeline, transforms=[step]))
        connector = replace(plan.connector, verifier=f"{__name__}:checker")
        HELD[self.name] = held
        return [line async for line in verify(replace(plan, connector=connector), {})][-1]


@pytest.fixture
def sink(kafka, unique):
    return Sink(kafka.bootstrap, unique("sink"))


async def test_bad_records_are_accounted_for_only_where_they_are_tolerated(sink):
    report = await sink.verify([0, 1, 6, 7], {"errors.tolerance": "all"})
    assert (report["verdict"], report["accounted"]) == ("ok", {"filtered": 1, "bad": 3})
    assert problems(await sink.verify([0, 1, 6, 7], {})) == [("missing", 0, 3, 5)]


async def test_a_record_is_in_the_target_or_among_the_letters(sink):
    config = {"errors.tolerance": "all", "errors.deadletterqueue.topic.name": sink.dead}
    client.create_topic(sink.bootstrap, sink.dead)
    sink.letter(6, 3, 5)
    report = await sink.verify([0, 1, 7], config)
    assert problems(report) == [("missing", 0, 4, 4)]
    assert report["accounted"] == {"filtered": 1, "dead_letter": 3}

    sink.commit(sink.dead, 3)  # A replay, in which two fail again.
    sink.letter(3, 4, 5)
    assert problems(await sink.verify([0, 1, 7], config)) == [("missing", 0, 6, 6)]
    assert problems(await sink.verify([0, 1, 7, 6, 6], config)) == [("doubled", 0, 6, 6)]
    assert (await sink.verify([0, 1, 7, 6], config))["verdict"] == "ok"

    client.delete_records(sink.bootstrap, sink.dead, 0, 4)
    report = await sink.verify([0, 1, 7, 6], config)
    assert (report["verdict"], report["totals"]["unchecked"]) == ("incomplete", 1)


async def test_a_target_that_fails_leaves_it_incomplete_and_shows_no_secret(sink):
    report = await sink.verify(None, {})
    assert report["verdict"] == "incomplete"
    assert "the store refuses" in report["unchecked"][0]["why"] and PASSWORD not in str(report)


async def test_a_plugin_that_uses_the_clock_is_said_and_is_no_alarm(sink, monkeypatch):
    def stamp(_, part):
        return replace(part, timestamps=np.full(len(part), time.time_ns()))

    monkeypatch.setattr(reruns, "PAUSE_SECONDS", 0.01)
    report = await sink.verify([0, 1, 2, 6], {"errors.tolerance": "all"}, stamp)
    assert report["verdict"] == "incomplete" and "another result" in report["unchecked"][0]["why"]
    report = await sink.verify([0, 1, 2, 6], {"errors.tolerance": "all"}, lambda _, part: part)
    assert problems(report) == [("missing", 0, 7, 7)]

"""The mirror's agent, with no broker."""

import random
from itertools import count

import numpy as np
import orjson
import pytest

from tailrace.core.errors import Fenced, Transient
from tailrace.core.events import Drain
from tailrace.core.positions import TopicPartition
from tailrace.targets.kafka import offset_map
from tailrace.testing import FakeKafka

CONFIG = {
    "name": "copy",
    "connector.class": "org.apache.kafka.connect.mirror.MirrorSourceConnector",
    "source.cluster.alias": "east",
    "source.cluster.bootstrap.servers": "127.0.0.1:9092",
}
SOURCE, TARGET = TopicPartition("orders", 2), TopicPartition("east.orders", 2)


def contents(records):
    return [record[1:] for record in records]


async def test_records_appear_whole_at_the_commit_and_not_before():
    kafka = FakeKafka()
    kafka.append(
        SOURCE,
        [b"a", None, b""],
        keys=[None, b"k", b""],
        headers=[[("h", b"\xff"), ("h", None)], [], []],
        timestamps=[5, 3, 2**50],
    )
    async with kafka.task(CONFIG) as task:
        await task.consume()
        assert kafka.target[TARGET] == []
        await task.tick()
    assert contents(kafka.target[TARGET]) == contents(kafka.logs[SOURCE])
    assert kafka.positions[SOURCE].offset == 3


async def test_commits_keep_to_their_interval():
    kafka = FakeKafka()
    kafka.append(SOURCE, [b"a", b"b"])
    async with kafka.task(CONFIG) as task:
        await task.consume(limit=1)
        await task.tick()
        await task.consume()
        await task.tick(0.4)
        assert len(kafka.target[TARGET]) == 1
        await task.tick(0.2)
        assert len(kafka.target[TARGET]) == 2


@pytest.mark.parametrize(("given", "early", "due"), [("", 1.9, 0.2), ("500", 0.4, 0.2)])
async def test_slow_commits_stretch_only_the_default_interval(given, early, due):
    def take_long(step):
        if step == "after commit":
            kafka.now += 1

    kafka = FakeKafka()
    kafka.on_step = take_long
    kafka.append(SOURCE, [b"a", b"b"])
    async with kafka.task(CONFIG | {"tailrace.commit.interval.ms": given}) as task:
        await task.consume(limit=1)
        await task.tick()
        await task.consume()
        await task.tick(early)
        assert len(kafka.target[TARGET]) == 1
        await task.tick(due)
        assert len(kafka.target[TARGET]) == 2


async def test_an_old_owner_cannot_commit():
    kafka = FakeKafka()
    kafka.append(SOURCE, [b"a"])
    async with kafka.task(CONFIG) as old, kafka.task(CONFIG, index=1) as new:
        await old.consume()
        await new.consume()
        await new.put(Drain())
        with pytest.raises(Fenced):
            await old.put(Drain())
    assert len(kafka.target[TARGET]) == 1


async def test_a_crash_at_any_step_loses_and_doubles_nothing():
    for crash_at in count():
        kafka, steps = FakeKafka(), count()
        kafka.append(SOURCE, [b"%d" % n for n in range(9)])

        def crash(step, steps=steps, crash_at=crash_at):
            if next(steps) == crash_at:
                raise Transient(step)

        kafka.on_step, crashes = crash, 0
        while SOURCE not in kafka.positions or kafka.positions[SOURCE].offset < 9:
            try:
                async with kafka.task(CONFIG) as task:
                    for _ in range(3):
                        await task.consume(limit=3)
                        await task.tick(1)
            except Transient:
                crashes += 1
        assert contents(kafka.target[TARGET]) == contents(kafka.logs[SOURCE])
        if not crashes:
            break
    assert crash_at > 10


async def test_the_offset_map_places_every_record_of_a_compacted_topic():
    kafka, rng = FakeKafka(), random.Random(7)
    kafka.append(SOURCE, [b"%d" % n for n in range(2000)])
    kafka.remove(SOURCE, [*rng.sample(range(1000), 600), *range(1400, 1450)])
    async with kafka.task(CONFIG) as task:
        for _ in range(20):
            await task.consume(limit=100)
            await task.tick(1)
    anchors = {}
    for record in kafka.target[TopicPartition(offset_map.TOPIC, 0)]:
        value = orjson.loads(record.value)
        steps = np.cumsum([value["target_steps"], value["source_steps"]], axis=1)
        anchors |= dict(zip(*steps.tolist(), strict=True))
    source_offset = None
    for record in kafka.target[TARGET]:
        source_offset = anchors[record.offset] if record.offset in anchors else source_offset + 1
        assert source_offset == int(record.value)
    assert len(kafka.target[TARGET]) == 1350
    assert len(anchors) < 300


async def test_a_record_too_large_for_the_target_is_named_after_those_before_it_commit():
    kafka = FakeKafka()
    kafka.max_batch_size = 1000
    kafka.append(SOURCE, [b"x" * 600, b"y" * 600, b"z" * 2000, b"later"])
    async with kafka.task(CONFIG) as task:
        await task.consume()
        await task.tick()
    assert "orders partition 2 offset 2" in task.holds[SOURCE].cause
    assert "--entity-name east.orders --add-config max.message.bytes=" in task.holds[SOURCE].fix
    assert [record.value[:1] for record in kafka.target[TARGET]] == [b"x", b"y"]
    assert kafka.positions[SOURCE].offset == 2

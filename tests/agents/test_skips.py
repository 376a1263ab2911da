"""`tailrace skip` and `resolve` as a sink's task follows them."""

import asyncio

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions
from confluent_kafka import TopicPartition as Offset

from tailrace.agents.failures import Failure
from tailrace.agents.plan import make_plan
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import Transient
from tailrace.core.events import Drain
from tailrace.core.holds import Held
from tailrace.core.positions import Position, TopicPartition
from tailrace.service.letters import letter_box
from tailrace.service.offsets_site import visit
from tailrace.testing import FakeKafka
from tailrace.wire import rows
from tests.support import kafka as client
from tests.support.archive import s3_config
from tests.support.archive_world import FIRST, LINES, make_world
from tests.support.gcs import gcs_config
from tests.support.iceberg_sink import Lake
from tests.support.memory_sink import MemorySink
from tests.support.tasks import RunningTask
from tests.support.waiting import eventually

ORDERS, OTHER = TopicPartition("orders", 0), TopicPartition("orders", 1)
LETTERS = TopicPartition("__tailrace-s-dead-letters", 0)
CONFIG = {"name": "s", "connector.class": "memory", "topics": "orders"}
FLATTEN = {"transforms": "f", "transforms.f.type": "Flatten$Value"}


@pytest.fixture
def sink(monkeypatch):
    return MemorySink(refuses="refuse").install(monkeypatch)


@pytest.fixture
def fake():
    return FakeKafka()


def approving(*holds):
    return {"tailrace.resolved": ",".join(held.way_out.token for held in holds)}


async def run(fake, keys=()):
    async with fake.task(CONFIG | dict(keys)) as task:
        await task.consume()
        await task.tick()


async def stuck(work):
    with pytest.raises(Held) as raised:
        await work
    return raised.value


@pytest.mark.parametrize("blames", ["all", "first", "none"])
async def test_each_approval_passes_one_record_at_any_stage(sink, fake, blames):
    sink.blames = blames
    values = [b"{}", b"{", b'{"refuse":1}', b'{"refuse":2}', b"[]", b"{}", b"[", b"{}"]
    fake.append(ORDERS, values, [b"key"] * 8, [[("h", b"1")]] * 8)
    holds = []
    for offset in (1, 2, 3, 4, 6):
        holds.append(await stuck(run(fake, FLATTEN | approving(*holds))))
        assert holds[-1].offset == offset
    await run(fake, FLATTEN | approving(*holds))
    assert sink.column("offset") == [0, 5, 7]
    letters = [(each.key, each.value, each.headers[0]) for each in fake.target[LETTERS]]
    assert letters == [(b"key", values[n], ("h", b"1")) for n in (1, 2, 3, 4, 6)]


@pytest.mark.parametrize("elsewhere", ["partition", "topic id", "era"])
async def test_an_approval_covers_no_other_record_at_its_offset(sink, fake, elsewhere):
    fake.append(ORDERS, [b"{"])
    held = await stuck(run(fake))
    if elsewhere == "partition":
        fake.append(OTHER, [b"{"])
    else:
        fake.positions[ORDERS] = Position(0, era=1) if elsewhere == "era" else Position(0, "new")
    again = await stuck(run(fake, approving(held)))
    assert again.offset == 0 and again.way_out != held.way_out


async def test_a_record_that_passes_after_all_is_delivered(sink, fake):
    fake.append(ORDERS, [b"{"])
    await run(fake, approving(await stuck(run(fake))) | {"value.converter": "string"})
    assert (sink.column("value"), fake.target[LETTERS]) == (["{"], [])


@pytest.mark.parametrize("step", ["before announce", "after announce", "before commit"])
@pytest.mark.parametrize("mended", [{}, {"value.converter": "string"}])
async def test_after_a_crash_the_record_is_one_letter_and_not_delivered(sink, fake, step, mended):
    def crash(at):
        if at == step:
            raise Transient(at)

    fake.append(ORDERS, [b"{", b"1"])
    approval = approving(await stuck(run(fake)))
    fake.on_step = crash
    with pytest.raises(Transient):
        await run(fake, approval)
    fake.on_step = lambda at: None
    await run(fake, approval | mended)
    assert (sink.column("offset"), len(fake.target[LETTERS])) == ([1], 1)


async def test_the_default_topic_gets_no_record_that_tolerance_drops(sink, fake):
    fake.append(ORDERS, [b"{", b"[", b"1"])
    await run(fake, approving(await stuck(run(fake))) | {"errors.tolerance": "all"})
    assert [letter.value for letter in fake.target[LETTERS]] == [b"{"]


async def test_a_letter_in_the_default_topic_is_replayed_once(sink, fake):
    fake.append(ORDERS, [b"{", b"1"])
    keys = approving(await stuck(run(fake))) | {"topics": "", "topics.regex": ".*"}
    await run(fake, keys)
    for _ in range(2):
        await run(
            fake, keys | {"tailrace.replay": f"{LETTERS.topic}::1", "value.converter": "string"}
        )
    assert sink.column("offset") == [1, 0]


async def test_records_of_an_announced_cut_are_skipped_in_turn(monkeypatch):
    """No position moves until the cut is whole, so each start meets the earlier ones again."""
    world, config = make_world(monkeypatch), s3_config(LINES)
    world.kafka.append(FIRST, [b"0", b"{", b"2", b"[", b"4"])
    await world.crash_after_announcing(config)
    config |= {"value.converter": "json", "value.converter.schemas.enable": "false"}
    holds = []
    for offset in (1, 3):
        holds.append(await stuck(world.drain(config | approving(*holds))))
        assert (holds[-1].offset, world.objects) == (offset, {})
    await world.drain(config | approving(*holds))
    assert world.stored() == {b"0": 1, b"2": 1, b"4": 1}
    letters = world.kafka.target[TopicPartition("__tailrace-archive-dead-letters", 0)]
    assert [letter.value for letter in letters] == [b"{", b"["]


def test_work_under_earlier_settings_keeps_the_approvals(sink):
    plan = make_plan(CONFIG, WorkerSettings.parse({})[0]).approving(["token"])
    assert plan.under({"value.converter": "string"}).settings.resolved == ("token",)


async def test_a_row_that_an_iceberg_table_rejects(minio, bucket, tmp_path):
    lake = Lake(minio, bucket, tmp_path)
    lake.send_ids([1])
    await lake.drain()
    lake.send_ids([2, "three", 4])
    lake.config |= approving(await stuck(lake.drain()))
    await lake.drain()
    (letter,) = lake.kafka.target[TopicPartition("__tailrace-sink-dead-letters", 0)]
    assert (lake.ids(), letter.value) == ([1, 2, 4], b'{"id":"three"}')


async def test_a_gcs_sink_goes_on_past_a_record(fake, gcs, gcs_bucket):
    keys = LINES | {"value.converter": "json", "value.converter.schemas.enable": "false"}
    config = gcs_config(gcs.endpoint, gcs_bucket, keys)

    async def drain(more=()):
        async with fake.task(config | dict(more)) as task:
            await task.consume()
            await task.put(Drain())

    fake.append(FIRST, [b"1", b"{", b"2"])
    await drain(approving(await stuck(drain())))
    assert sorted(gcs.objects(gcs_bucket).values()) == [b"1", b"2"]


class Source:
    def __init__(self, bootstrap, topic):
        self.bootstrap, self.topic = bootstrap, topic

    def task(self, keys=()):
        config = CONFIG | {"name": self.topic, "topics": self.topic} | dict(keys)
        return RunningTask(self.bootstrap, config)

    def failure(self, keys=()):
        with self.task(keys) as task:
            task.failure()
        return task.error

    def produce(self, *values, partition=0, **config):
        client.produce(self.bootstrap, self.topic, values, partition, config)

    def listed(self, keys=(), cursor=None, limit=10):
        async def ask():
            async with letter_box(self.task(keys).plan) as box:
                return await box.page(cursor, limit)

        return [(each["offset"], each["state"]) for each in asyncio.run(ask())["letters"]]


@pytest.fixture
def source(kafka, unique):
    topic = unique("skip")
    client.create_topic(kafka.bootstrap, topic, 2)
    return Source(kafka.bootstrap, topic)


def test_a_record_that_failed_several_tasks_is_listed_once(sink, source):
    keys = {"errors.deadletterqueue.topic.name": f"{source.topic}-dead"}
    source.produce(b"{", b"1")
    source.failure(keys)
    held = source.failure(keys)
    topic = source.topic
    assert str(held).endswith(f"tailrace skip {topic} --topic {topic} --partition 0 --offset 0")
    assert source.listed(keys) == [(0, "STOPPED_TASK")]
    with source.task(keys | approving(held)):
        eventually(lambda: sink.column("value") == ["1"])
    assert source.listed(keys) == source.listed(keys, limit=1) == [(0, "WAITING")]


@pytest.mark.parametrize("limit", [{}, {"tailrace.rate.limit.records": "10"}])
def test_a_batch_that_cannot_be_read(sink, source, monkeypatch, limit):
    monkeypatch.setattr(rows, "MAX_INFLATED", 100_000)
    monkeypatch.setattr(rows, "INFLATE_STEP", 50_000)
    for values in ([b"1"], [b"2", b" " * 500_000], [b"3"]):
        source.produce(*values, **{"compression.type": "zstd", "linger.ms": 200})
    with source.task(limit | approving(source.failure(limit))):
        eventually(lambda: sink.column("value") == ["1", "3"])
    assert source.listed() == [(1, "UNREADABLE")]


def test_a_record_that_is_retried_for_ever(sink, source, monkeypatch):
    monkeypatch.setattr(Failure, "retriable", property(lambda _: True, lambda *_: None))
    keys = {"errors.retry.timeout": "-1"}
    source.produce(b"{", b"1")
    with source.task(keys) as task:
        eventually(lambda: "tailrace skip" in str(task.trace))
        (held,) = task.holds
    with source.task(keys | approving(held)) as task:
        eventually(lambda: (sink.column("value"), task.holds, task.trace) == (["1"], [], None))
    assert source.listed() == [(0, "WAITING")]


def test_a_recreated_topic_is_read_from_its_start_once_approved(sink, source):
    source.produce(b"1", b"2")
    with source.task():
        eventually(lambda: sink.column("value") == ["1", "2"])
    client.delete_topic(source.bootstrap, source.topic)
    client.create_topic(source.bootstrap, source.topic, 2)
    source.produce(b"3")
    held = source.failure()
    assert "was recreated" in str(held) and len(held.others) == 1
    assert f"tailrace resolve {source.topic} --topic {source.topic} ;" in str(held)
    assert source.failure(approving(held)).partition == held.others[0].partition
    sink.ends.clear()
    with source.task(approving(held, *held.others)):
        eventually(lambda: sink.column("value") == ["1", "2", "3"])


def test_letters_at_one_offset_of_two_logs_are_both_replayed(sink, source):
    letters = f"{source.topic}-dead"
    keys = {"errors.deadletterqueue.topic.name": letters, "errors.tolerance": "all"}

    def set_aside(value, count, more=()):
        source.produce(value)
        with source.task(keys | dict(more)):
            eventually(lambda: len(source.listed(keys)) == count)

    set_aside(b"{old", 1)
    client.delete_topic(source.bootstrap, source.topic)
    client.create_topic(source.bootstrap, source.topic, 2)
    held = source.failure(keys)
    set_aside(b"{new", 2, approving(held, *held.others))

    async def goal():
        async with letter_box(source.task(keys).plan) as box:
            return str(await box.goal())

    with source.task(keys | {"tailrace.replay": asyncio.run(goal()), "value.converter": "string"}):
        eventually(lambda: sink.column("value") == ["{old", "{new"])


async def test_after_a_truncation_a_key_gets_its_newer_record_at_a_lower_offset(monkeypatch):
    world = make_world(monkeypatch)
    config = s3_config(LINES | {"file.name.template": "{{key}}", "key.converter": "string"})
    world.kafka.append(FIRST, [b"first", b"lost"], [b"k", b"k"])
    await world.drain(config)
    world.kafka.logs[FIRST], world.kafka.ends[FIRST] = [], 0
    world.kafka.now += 1
    world.kafka.append(FIRST, [b"newer"], [b"k"])
    world.kafka.positions[FIRST] = world.kafka.positions[FIRST].after_break().rewound_to(0)
    await world.drain(config)
    assert world.stored() == {b"newer": 1}


def test_a_position_past_the_logs_end_goes_back_once_approved(sink, source):
    source.produce(b"1")
    group = f"connect-{source.topic}"
    beyond = ConsumerGroupTopicPartitions(group, [Offset(source.topic, 0, 9)])
    client.admin(source.bootstrap).alter_consumer_group_offsets([beyond])[group].result()
    held = source.failure()
    assert "read up to offset 9, but diverges at 1" in str(held) and "resolve" in str(held)
    with source.task(approving(held)):
        eventually(lambda: client.group_offsets(source.bootstrap, group)[source.topic, 0] == 1)
        source.produce(b"2")
        eventually(lambda: sink.column("value") == ["2"])
    positions = asyncio.run(_positions(source.task().plan))
    assert positions[TopicPartition(source.topic, 0)].breaks == 1


async def _positions(plan):
    async with visit(plan, 60) as site:
        return await site.positions(site.partitions())

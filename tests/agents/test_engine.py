"""What the engine does for every sink, shown with the S3 sink on real servers."""

import gzip

import pytest
from confluent_kafka import Consumer, TopicPartition

from tailrace.agents import long_details, stored
from tailrace.agents.store import PositionStore
from tailrace.core.errors import Fatal, Transient
from tailrace.core.positions import Pending, Position
from tailrace.targets.objects.uploads import Uploader
from tailrace.testing.events import events
from tailrace.wire.group import Member
from tests.support import kafka as client
from tests.support import s3
from tests.support.tasks import RunningTask
from tests.support.waiting import eventually


class Sink:
    def __init__(self, kafka, minio, bucket, topic):
        self.bootstrap, self.minio, self.bucket, self.topic = kafka.bootstrap, minio, bucket, topic

    def task(self, settings=(), **arguments):
        config = {
            "name": self.topic,
            "connector.class": "s3",
            "topics": self.topic,
            "aws.s3.bucket.name": self.bucket,
            "aws.s3.endpoint": self.minio.endpoint,
            "aws.s3.region": self.minio.region,
            "aws.access.key.id": self.minio.access_key,
            "aws.secret.access.key": self.minio.secret_key,
            "format.output.fields": "offset",
            "file.compression.type": "none",
            "file.name.template": "{{topic}}/{{partition}}-{{start_offset}}",
            "tailrace.flush.interval.ms": "200",
            **dict(settings),
        }
        return RunningTask(self.bootstrap, config, **arguments)

    def produce(self, values, **arguments):
        client.produce(self.bootstrap, self.topic, values, **arguments)

    def files(self):
        objects = s3.read_objects(self.minio, self.bucket)
        return {name.partition("/")[2]: body for name, body in objects.items()}

    def commit(self, offset):
        config = client.client_config(self.bootstrap) | {"group.id": f"connect-{self.topic}"}
        consumer = Consumer(config)
        position = TopicPartition(self.topic, 0, offset)
        consumer.commit(offsets=[position], asynchronous=False)
        consumer.close()


def count_lines(body):
    return len(gzip.decompress(body).splitlines())


@pytest.fixture
def sink(kafka, minio, bucket, unique):
    topic = unique("sink")
    client.create_topic(kafka.bootstrap, topic)
    return Sink(kafka, minio, bucket, topic)


def test_the_backoff_of_an_outage_ends_once_the_task_is_in_its_group_again(sink, monkeypatch):
    def fail_at_first(owner, name, times):
        faults, real = [Transient("away")] * times, getattr(owner, name)

        async def flaky(*arguments):
            if faults:
                raise faults.pop()
            return await real(*arguments)

        monkeypatch.setattr(owner, name, flaky)

    counts = []
    monkeypatch.setattr("tailrace.agents.task.backoff", lambda count: counts.append(count) or 0)
    fail_at_first(Member, "join", 4)
    fail_at_first(PositionStore, "load", 3)
    sink.produce([b"v"])
    with sink.task():
        eventually(lambda: bool(sink.files()))
    assert counts[:7] == [1, 2, 3, 4, 1, 2, 3]


def test_work_interrupted_under_old_settings_is_finished_under_them(sink, monkeypatch):
    complete = Uploader.complete

    async def die_after_one_file(uploader, drafts):
        await complete(uploader, drafts[:1])
        raise Fatal("died")

    sink.produce([b"v"] * 5)
    with monkeypatch.context() as patch:
        patch.setattr(Uploader, "complete", die_after_one_file)
        with sink.task({"file.max.records": "2"}) as task:
            assert task.failure() == "died"
    assert sink.files() == {"0-0": b"0\n1"}
    sink.produce([b"v"] * 3)
    with sink.task({"file.name.template": "{{topic}}/new-{{partition}}-{{start_offset}}"}):
        wanted = {"0-0": b"0\n1", "0-2": b"2\n3", "0-4": b"4", "new-0-5": b"5\n6\n7"}
        eventually(lambda: sink.files() == wanted)


def test_a_sink_goes_on_from_an_offset_that_another_client_committed(sink):
    sink.produce([b"v"] * 5)
    sink.commit(3)
    with sink.task():
        eventually(lambda: sink.files() == {"0-3": b"3\n4"})


def test_a_position_of_a_newer_format_is_refused_by_name():
    with pytest.raises(Fatal, match="format version 2"):
        stored.from_metadata(("t", 0), '{"tailrace":2,"offset":0}')


def test_a_position_of_the_first_format_opens():
    metadata = (
        '{"tailrace":1,"offset":4,"topic_id":"ab","epoch":2,"later":0,'
        '"pending":{"end":9,"detail":{"a":1},"rules":"r"},"target_id":"cd","target_offset":7}'
    )
    wanted = Position(4, "ab", 2, Pending(9, {"a": 1}, "r"), "cd", 7, unknown={"later": 0})
    assert stored.from_metadata(("t", 0), metadata) == wanted


def test_a_stop_publishes_what_is_buffered(sink):
    sink.produce([b"v"] * 2)
    with sink.task({"tailrace.flush.interval.ms": "600000"}) as task:
        eventually(lambda: task.budget.used > 0)
    assert sink.files() == {"0-0": b"0\n1"}


def test_a_backlog_far_larger_than_the_budget_is_flushed_early(sink):
    client.grow_topic(sink.bootstrap, sink.topic, 20)
    values = [bytes(event) for event in events(10_000)]
    for partition in range(20):
        sink.produce(values, partition=partition, config={"compression.type": "lz4"})
    settings = {
        "tailrace.flush.interval.ms": "600000",
        "format.output.fields": "value",
        "format.output.fields.value.encoding": "none",
        "file.compression.type": "gzip",
    }
    with sink.task(settings, memory=6 << 20) as task:
        eventually(lambda: len(sink.files()) >= 5)
    with sink.task(settings | {"tailrace.flush.interval.ms": "200"}):
        eventually(lambda: sum(map(count_lines, sink.files().values())) == 200_000)
    assert (task.error, task.budget.used) == (None, 0)


def test_an_unreachable_broker_is_named(sink):
    with sink.task({"consumer.override.bootstrap.servers": "127.0.0.1:1"}) as task:
        eventually(lambda: task.trace == "cannot reach Kafka at 127.0.0.1:1: Connection refused")


def test_a_long_list_of_files_outlives_its_owner_and_is_then_deleted(sink, monkeypatch):
    complete = Uploader.complete

    async def die_after_one_file(uploader, drafts):
        await complete(uploader, drafts[:1])
        raise Fatal("died")

    def pieces():
        records = client.read_to_end(sink.bootstrap, "__tailrace-positions")
        latest = {record.key(): record.value() for record in records}
        return [v for k, v in latest.items() if f'{sink.topic}","detail"'.encode() in k]

    monkeypatch.setattr(long_details, "MAX_CHARACTERS", 100)
    monkeypatch.setattr(long_details, "PIECE_CHARACTERS", 60)
    sink.produce([b"v"] * 9)
    with monkeypatch.context() as patch:
        patch.setattr(Uploader, "complete", die_after_one_file)
        with sink.task({"file.max.records": "1"}) as task:
            assert task.failure() == "died"
    assert len(pieces()) > 1 and all(pieces())
    from_group, answers = PositionStore._from_group, []

    async def remember(store, partitions):
        answers.append(await from_group(store, partitions))
        return answers[-1]

    async def wake_with_old_answer(store, partitions):
        return answers.pop() if answers else await from_group(store, partitions)

    monkeypatch.setattr(PositionStore, "_from_group", remember)
    with sink.task():
        eventually(lambda: not any(pieces()))
    assert sink.files() == {f"0-{offset}": b"%d" % offset for offset in range(9)}

    del answers[1:]
    monkeypatch.setattr(PositionStore, "_from_group", wake_with_old_answer)
    sink.produce([b"v"])
    with sink.task():
        eventually(lambda: "0-9" in sink.files())


def test_a_value_that_returns_gives_its_object_another_version(sink):
    by_key = {"file.name.template": "{{key}}", "format.output.fields": "value"}
    versions = set()

    def has_versions(count):
        versions.update(each["ETag"] for each in s3.list_objects(sink.minio, sink.bucket))
        return len(versions) == count

    with sink.task(by_key | {"file.compression.type": ""}):
        for count in (1, 2):
            sink.produce([b"v"])
            eventually(lambda count=count: has_versions(count))
    assert gzip.decompress(s3.read_object(sink.minio, sink.bucket, "null")) == b"dg=="


def test_the_last_record_of_a_key_overwrites_the_one_before(sink):
    by_key = {"file.name.template": "last/{{key}}"}
    with sink.task(by_key):
        for last in (b"1", b"3"):
            sink.produce([b"v"] * 2)
            eventually(lambda last=last: sink.files() == {"null": last})

"""Dead letters and reports on real brokers."""

import asyncio
import json

import pytest
from confluent_kafka.admin import ConfigResource

from tailrace.core.errors import InvalidConfig
from tailrace.service.letters import letter_box, parse_cursor
from tailrace.testing.sandbox.server import free_port
from tailrace.wire import rows
from tests.support import kafka as client
from tests.support.memory_sink import MemorySink
from tests.support.tasks import RunningTask
from tests.support.waiting import eventually


class Flow:
    def __init__(self, bootstrap, topic, sink):
        self.bootstrap, self.topic, self.sink, self.dead = bootstrap, topic, sink, f"dead-{topic}"

    def task(self, keys=()):
        config = {
            "name": self.topic,
            "connector.class": "memory",
            "topics": self.topic,
            "errors.tolerance": "all",
            "errors.deadletterqueue.topic.name": self.dead,
        }
        return RunningTask(self.bootstrap, config | dict(keys))

    def produce(self, *records, **config):
        client.produce(self.bootstrap, self.topic, records, config=config)

    def letters(self):
        return client.read_to_end(self.bootstrap, self.dead)

    def await_values(self, *values):
        eventually(lambda: self.sink.column("value") == list(values))

    def ask(self, question, keys=()):
        async def asking():
            async with letter_box(self.task(keys).plan) as box:
                return await question(box)

        return asyncio.run(asking())

    def replaying(self):
        goal = self.ask(lambda box: box.goal())
        return self.task({"value.converter": "string", "tailrace.replay": str(goal)})


@pytest.fixture
def flow(kafka, unique, monkeypatch):
    topic = unique("bad")
    client.create_topic(kafka.bootstrap, topic)
    return Flow(kafka.bootstrap, topic, MemorySink().install(monkeypatch))


def test_a_letter_keeps_its_record_and_its_topic_keeps_it(flow):
    large = b"{" + bytes(range(256)) * 3800
    flow.produce({"value": large, "key": b"k", "timestamp": 5, "headers": [("h", None)]}, b"1")
    with flow.task():
        flow.await_values("1")
    (letter,) = flow.letters()
    assert (letter.key(), letter.value(), letter.timestamp()[1]) == (b"k", large, 5)
    assert letter.headers()[0] == ("h", None)
    topic = ConfigResource("topic", flow.dead)
    configs = client.admin(flow.bootstrap).describe_configs([topic])[topic].result()
    assert configs["retention.ms"].value == "-1"


def test_a_compression_bomb_affects_its_batch_alone(flow, monkeypatch):
    monkeypatch.setattr(rows, "MAX_INFLATED", 100_000)
    monkeypatch.setattr(rows, "INFLATE_STEP", 50_000)
    for values in ([b"1"], [b"2", b" " * 500_000], [b"3"]):
        flow.produce(*values, **{"compression.type": "zstd", "linger.ms": 200})
    with flow.task({"errors.tolerance": "none"}) as task:
        assert "offset 1 inflates past the limit" in task.failure()
    with flow.task():
        flow.await_values("1", "3")
    (letter,) = flow.ask(lambda box: box.page(None, 10))["letters"]
    assert (letter["offset"], letter["stage"], letter["state"]) == (
        1,
        "KAFKA_CONSUME",
        "UNREADABLE",
    )
    assert "offsets 1 to 2" in letter["reason"]


def test_a_dead_letter_topic_that_is_down_is_waited_for(flow):
    flow.produce(b"{", b"1")
    with flow.task({"producer.override.bootstrap.servers": f"127.0.0.1:{free_port()}"}) as task:
        eventually(lambda: "cannot reach Kafka" in str(task.trace))
    assert (task.error, flow.sink.rows) == (None, [])
    with flow.task() as task:
        flow.await_values("1")
        client.delete_topic(flow.bootstrap, flow.dead)
        flow.produce(b"[", b"2")
        flow.await_values("1", "2")
    assert [letter.value() for letter in flow.letters()] == [b"["]


def test_a_letter_that_its_topic_refuses_stops_the_task_and_is_not_lost(flow):
    client.create_topic(flow.bootstrap, flow.dead, config={"max.message.bytes": "100"})
    flow.produce(b"1")
    flow.produce(b"{", b"2")
    with flow.task() as task:
        assert flow.dead in task.failure()
    assert "2" not in flow.sink.column("value")


def test_letters_are_listed_page_by_page(flow):
    client.create_topic(flow.bootstrap, flow.dead, partitions=3)
    client.produce(flow.bootstrap, flow.dead, [b"a stranger's"], partition=2)
    flow.produce(*[b"{"] * 5, b"1")
    with flow.task():
        flow.await_values("1")
    cursor, offsets = "", []
    while cursor is not None:
        page = flow.ask(lambda box, cursor=cursor: box.page(parse_cursor(cursor), 2))
        cursor = page["next"]
        offsets += [letter["offset"] for letter in page["letters"]]
    assert offsets == [0, 1, 2, 3, 4]
    with pytest.raises(InvalidConfig, match="partition:offset"):
        parse_cursor("0:-1")


def test_a_replay_ends_at_its_goal_and_outlives_its_topic(flow):
    flow.produce(b"{", b"1")
    with flow.task():
        flow.await_values("1")
    first = flow.replaying()
    flow.produce(b"[", b"2")
    with flow.task():
        flow.await_values("1", "2")
    with first:
        flow.await_values("1", "2", "{")
    assert [letter["offset"] for letter in flow.ask(lambda b: b.page(None, 9))["letters"]] == [2]
    client.delete_topic(flow.bootstrap, flow.dead)
    flow.sink.ends.pop((flow.dead, 0))
    flow.produce(b"]", b"3")
    with flow.task({"tailrace.replay": str(first.plan.settings.replay)}):
        flow.await_values("1", "2", "{", "3")
    with flow.replaying():
        flow.await_values("1", "2", "{", "3", "]")


def test_reports_and_letters_may_go_to_another_cluster(flow, target_kafka):
    flow.produce(b"{", b"1")
    other = {"producer.override.bootstrap.servers": target_kafka.bootstrap}
    with flow.task(other | {"reporter.bootstrap.servers": target_kafka.bootstrap}):
        flow.await_values("1")
    for suffix, offset in (("success", 1), ("error", 0)):
        (report,) = client.read_to_end(target_kafka.bootstrap, f"{flow.topic}-{suffix}")
        assert json.loads(report.value())["offset"] == offset
    assert len(flow.ask(lambda box: box.page(None, 9), other)["letters"]) == 1
    with pytest.raises(InvalidConfig, match="another cluster"):
        flow.ask(lambda box: box.goal(), other)


def test_there_is_no_replay_of_letters_that_are_replayed_or_deleted(flow):
    flow.produce(b"{", b"1")
    with flow.task():
        flow.await_values("1")
    with flow.replaying():
        flow.await_values("1", "{")
    assert flow.ask(lambda box: box.goal()) is None
    flow.produce(b"[", b"2")
    with flow.task():
        flow.await_values("1", "{", "2")
    client.delete_records(flow.bootstrap, flow.dead, 0, 2)
    assert flow.ask(lambda box: box.goal()) is None

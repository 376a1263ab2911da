"""The messages of a transfer into Kafka or Data Streams, on a real broker."""

import json
import random

import pytest

from tailrace.core.errors import Fatal, InvalidConfig
from tailrace.core.events import Drain
from tailrace.testing import FakeKafka
from tailrace.wire import apis
from tailrace.wire.connection import Connection
from tests.support import kafka as client
from tests.support.secured import PASSWORD, SecuredKafka, jaas
from tests.transfer.runs import APPENDS, DEBEZIUM, UNAVAILABLE, UPSERTS, Run
from tests.transfer.targets.streams import DataStreams, Kafka

pytestmark = pytest.mark.slow


def run_into(adapter, request):
    target = adapter(request.getfixturevalue, request.getfixturevalue("unique")("t"))
    target.fake = FakeKafka()
    return Run(target)


@pytest.fixture
def run(request):
    return run_into(Kafka, request)


@pytest.fixture
def stream(request):
    return run_into(DataStreams, request)


def pairs(run, topic=None):
    messages = run.target.messages(topic or f"out.{run.topic}")
    return [tuple(json.loads(part or "null") for part in (m.key(), m.value())) for m in messages]


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
async def test_with_no_parser_records_are_copied(run, codec):
    sent = [(b"k", b"\xff\x00", [("h", b"1"), ("h", None)]), (None, b"", []), (b"", None, [])]
    keys, values, headers = zip(*sent, strict=True)
    run.kafka.append(run.tp, values, keys, headers)
    await run.deliver({"target.compression": codec})
    copies = run.target.messages(f"out.{run.topic}")
    assert [(m.key(), m.value(), m.headers() or []) for m in copies] == sent


async def test_json_keys_rows_by_their_key_and_deletes_with_a_tombstone(run):
    run.change("c", 1, name="a")
    run.change("u", 1, name=UNAVAILABLE)
    run.change("d", 1, name=None)
    await run.deliver(DEBEZIUM | {"target.serializer": "JSON"})
    assert pairs(run) == [({"id": 1}, {"id": 1, "name": "a"}), ({"id": 1}, None)]
    [(_, aside)] = pairs(run, f"out.{run.topic}_unparsed")
    assert aside["_offset"] == 1 and "target.serializer=debezium" in aside["reason"]


async def test_debezium_events_keep_their_operations(run):
    for op in "cud":
        run.change(op, 1, name=op)
    await run.deliver(DEBEZIUM)
    keys, values = zip(*pairs(run), strict=True)
    assert [key["payload"] for key in keys] == [{"id": 1}] * 3
    events = [value["payload"] for value in values]
    assert [(event["op"], event["after"]) for event in events] == [
        ("c", {"id": 1, "name": "c"}),
        ("u", {"id": 1, "name": "u"}),
        ("d", None),
    ]
    assert events[2]["before"]["id"] == 1 and events[2]["source"]["table"] == run.topic


async def test_one_topic_takes_all_tables_and_bad_rows_go_beside_it(run):
    run.send({"id": 1, "amount": 1}, b"{", topic="a")
    run.send({"id": 2, "amount": 2}, topic="b")
    one = {"topics": "a,b", "target.topic": run.topic, "target.topic.prefix": ""}
    await run.deliver(UPSERTS | one)
    assert sorted(value["id"] for _, value in pairs(run, run.topic)) == [1, 2]
    assert [value["_offset"] for _, value in pairs(run, f"{run.topic}_unparsed")] == [1]


async def test_a_prefix_gives_each_table_a_valid_topic(run):
    run.send({"id": 1, "amount": 1})
    names = {"table.namespace": "my shop", "table.name": "../${table}"}
    await run.deliver(UPSERTS | names)
    assert len(pairs(run, f"out.my_shop..._{run.topic}")) == 1


async def test_a_key_keeps_its_order_in_the_partition_that_java_gives_it(run):
    chosen = random.Random(1)
    for n in range(300):
        run.change("u", chosen.randrange(20), n=str(n), **chosen.choice([{}, {"extra": "x"}]))
    await run.deliver(DEBEZIUM | {"target.topic.partitions": "5"})
    messages = run.target.messages(f"out.{run.topic}")
    seen = {}
    for message in messages:
        number = int(json.loads(message.value())["payload"]["after"]["n"])
        seen.setdefault((message.key(), message.partition()), []).append(number)
    assert len(messages) == 300 and all(numbers == sorted(numbers) for numbers in seen.values())

    bootstrap = run.target.server.bootstrap
    client.create_topic(bootstrap, run.topic, 5)
    records = [{"key": key, "value": b"", "partition": -1} for key, _ in seen]
    client.produce(bootstrap, run.topic, records, config={"partitioner": "murmur2"})
    assert {(m.key(), m.partition()) for m in run.target.messages(run.topic)} == seen.keys()
    assert len(seen) == 20


@pytest.mark.parametrize("keys", [{}, {"parser": "json", "parser.fields": "text:utf8"}])
async def test_a_message_that_is_too_large_is_set_aside(run, keys):
    topic = f"out.{run.topic}"
    client.create_topic(run.target.server.bootstrap, topic, config={"max.message.bytes": "2000"})
    run.send({"text": "a"}, {"text": "b" * 3000}, {"text": "c"})
    await run.deliver(keys | {"target.compression": "none"})
    assert [value["text"] for _, value in pairs(run)] == ["a", "c"]
    [aside] = run.target.messages(f"{topic}_unparsed")
    assert "over the 2000 bytes" in f"{aside.value()} {aside.headers()}"


async def test_what_a_crashed_task_sent_stays_unseen(run):
    run.send({"id": 1})
    async with run.task(APPENDS) as task:
        await task.consume()
    await run.deliver(APPENDS)
    assert run.rows("id") == [1]


async def test_a_transfer_does_not_feed_on_its_own_output(run):
    run.send({"id": 1})
    keys = {"target.topic": run.topic, "target.topic.prefix": ""}
    keys["consumer.override.bootstrap.servers"] = run.target.server.bootstrap
    with pytest.raises(Fatal, match="its own output"):
        await run.deliver(keys)


@pytest.mark.parametrize("topics", [("", ""), ("a", "b")])
async def test_exactly_one_destination_is_needed(run, topics):
    with pytest.raises(InvalidConfig, match="exactly one"):
        await run.deliver(dict(zip(("target.topic", "target.topic.prefix"), topics, strict=True)))


async def check_at_least_once(run, keys, cause):
    run.send({"id": 1})
    with pytest.raises(Fatal, match=cause):
        await run.deliver(APPENDS | keys | {"exactly.once.support": "required"})
    async with run.task(APPENDS | keys) as task:
        assert "at least once" in task.problem and cause in task.problem
        await task.consume()
        await task.put(Drain())
    run.send({"id": 2})
    await run.deliver(APPENDS | keys)
    assert run.rows("id") == [1, 2]


async def test_a_stream_that_speaks_part_of_the_protocol_gets_records_at_least_once(
    stream, monkeypatch
):
    lacking = [apis.FETCH, apis.LIST_OFFSETS, apis.FIND_COORDINATOR, apis.DESCRIBE_CONFIGS]
    usual, keys = Connection.version, {api.key for api in lacking}
    monkeypatch.setattr(
        Connection, "version", lambda self, api: None if api.key in keys else usual(self, api)
    )
    await check_at_least_once(stream, {}, "no recent version")


async def test_an_api_key_logs_in_over_tls_and_needs_no_right_to_transactions(stream):
    user, broker = "@" + stream.target.config["target.database"], SecuredKafka()
    entry = jaas("PLAIN", **{f'"user_{user}"': PASSWORD})
    broker._settings["listener.name.sasltls.plain.sasl.jaas.config"] = entry
    with broker:
        stream.target.server = broker
        client.create_topic(broker.bootstrap, topic := f"out.{stream.topic}")
        broker.allow(user, f"topic {topic} Write")
        keys = {
            "target.hosts": broker.addresses["SASLTLS"],
            "target.password": PASSWORD,
            "target.tls": "true",
            "target.tls.ca": broker.authority.certificate_pem,
        }
        await check_at_least_once(stream, keys, "no right to the transactional id")

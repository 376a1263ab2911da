"""Transforms and bad records on a mirror, with no broker."""

import logging
import random
from dataclasses import replace
from itertools import count

import orjson
import pytest
from prometheus_client import REGISTRY

from tailrace.agents.mirror.transforming import MirrorIntake
from tailrace.agents.plan import make_plan
from tailrace.config.keys import Settings
from tailrace.core import plugins
from tailrace.core.errors import InvalidConfig, Transient
from tailrace.core.holds import Held
from tailrace.core.positions import Position, TopicPartition
from tailrace.formats.rows import row_transform
from tailrace.testing import FakeKafka
from tailrace.testing.records import Record, from_batch, to_batch
from tailrace.wire.batches import read_batches
from tests.support.chains import STRIP, chain, has_header, router, topic_is

CONFIG = {
    "name": "transformed",
    "connector.class": "mirror",
    "source.cluster.alias": "east",
    "source.cluster.bootstrap.servers": "127.0.0.1:9092",
}
ORDERS, COPY = TopicPartition("orders", 1), TopicPartition("east.orders", 1)
JSON = {"tailrace.value.format": "json"}
MASK = {"type": "MaskField$Value", "fields": "card"}
STAMP = {"type": "InsertHeader", "header": "via", "value.literal": "east"}
DAY = 86_400_000


def plan(keys):
    return make_plan(CONFIG | keys, FakeKafka().worker)


async def copy(kafka, keys):
    async with kafka.task(CONFIG | keys) as task:
        await task.consume()
        await task.tick(1)
    return task


async def mirrored(keys, values, /, **columns):
    kafka = FakeKafka()
    kafka.append(ORDERS, values, **columns)
    assert not (await copy(kafka, keys)).holds
    assert kafka.positions[ORDERS].offset == len(values)
    return kafka.target


async def prepared(keys, data):
    settings = plan(keys).settings
    intake = MirrorIntake(settings, {ORDERS: Position(0)}, {}, None, lambda _: None)
    raw = read_batches(ORDERS, 0, data)
    return raw, [piece.batch async for piece in intake.prepare(raw)]


def values(records):
    return [record.value for record in records]


def skipped(stage):
    labels = {"connector": CONFIG["name"], "stage": stage}
    return REGISTRY.get_sample_value("tailrace_records_skipped_total", labels) or 0


@pytest.fixture
def install(monkeypatch):
    load = plugins.load

    def installed(function):
        own = row_transform(Settings, lambda _, record: function(record))
        monkeypatch.setattr(
            plugins, "load", lambda k, n, key: own if n == "own" else load(k, n, key)
        )

    return installed


@pytest.mark.parametrize(
    ("keys", "copy_name", "is_opened"),
    [
        ({}, "east.orders", False),
        (chain(STRIP), "orders", False),
        (chain(STRIP, router("(.*)s", "$1-v2")), "order-v2", False),
        (chain(STRIP | topic_is("east.other")), "east.orders", False),
        (chain(STRIP | topic_is("east.other") | {"negate": "true"}), "orders", False),
        (chain(STRIP, STAMP | topic_is("east.orders")), "orders", False),
        (chain(STAMP | topic_is("east.orders"), STRIP), "orders", True),
        (chain(STRIP | has_header("h")), "east.orders", True),
        (chain(STRIP | has_header("h"), STAMP | topic_is("orders")), "east.orders", True),
        (chain(STRIP, {"type": "TimestampRouter"}), "east.orders", True),
        (chain(STRIP) | {"tailrace.merged.topics": "ord.*"}, "east.orders", False),
    ],
)
def test_what_depends_on_the_name_alone_is_settled_for_the_topic(keys, copy_name, is_opened):
    for kind in ("mirror", "checkpoints"):
        settings = plan(keys | {"connector.class": kind}).settings
        assert settings.target_topic("orders") == copy_name
        assert bool(settings.route("east.orders").steps) == is_opened


async def test_a_renamed_topics_batches_are_not_opened():
    raw, pieces = await prepared(chain(STRIP), to_batch([Record(0, 1, None, b"a", [])], codec=1))
    assert len(pieces) == 1
    assert pieces[0] is raw


async def test_a_batch_that_no_transform_changes_is_forwarded():
    keys = chain({"type": "Filter"} | has_header("drop"))
    raw, [piece] = await prepared(keys, to_batch([Record(0, 1, None, b"a", [("h", b"")])], codec=1))
    assert piece.shares[COPY].data is raw.data


async def test_each_batch_keeps_its_codec():
    codecs = [1, 1, 0, 4, 3, 2]
    data = b"".join(
        to_batch([Record(offset, 1, None, b"a" * 500, [])], codec)
        for offset, codec in enumerate(codecs)
    )
    _, pieces = await prepared(chain(STAMP), data)
    batches = [batch for each in pieces for batch in each.packed(each.shares[COPY], 1 << 20)]
    assert [batch.codec for batch in batches for _ in batch.offsets] == codecs
    records = [record for batch in batches for record in from_batch(b"".join(batch.sealed()))]
    assert [record[3:] for record in records] == [(b"a" * 500, [("via", b"east")])] * 6


@pytest.mark.parametrize(
    "transforms", [{}, chain(STAMP, {"type": "DropHeaders", "headers": "via"})]
)
async def test_converters_never_touch_the_bytes(transforms):
    rng = random.Random(1)

    def some():
        return [rng.choice([None, b"", rng.randbytes(9)]) for _ in range(200)]

    kafka = FakeKafka()
    headers = [
        [("h", a), ("h", b)][: rng.randrange(3)] for a, b in zip(some(), some(), strict=True)
    ]
    times = [rng.randrange(2**41) for _ in headers]
    kafka.append(ORDERS, some(), keys=some(), headers=headers, timestamps=times)
    converters = {"value.converter": "JsonConverter", "header.converter": "SimpleHeaderConverter"}
    await copy(kafka, transforms | converters)
    assert kafka.target[COPY] == kafka.logs[ORDERS]


async def test_json_is_masked_and_what_is_not_chosen_keeps_its_bytes():
    keys = JSON | chain(MASK | has_header("secret"))
    given = [b'{"card": "4111", "n": 12345678901234567890.10}', b'{ "card": "x" }', b" ", None]
    target = await mirrored(keys, given, headers=[[("secret", b"\xff")], [], [], []])
    assert values(target[COPY]) == [b'{"card":"","n":12345678901234567890.10}', *given[1:]]
    assert target[COPY][0].headers == [("secret", b"\xff")]


async def test_a_topic_that_no_transform_reads_need_not_be_json():
    target = await mirrored(JSON | chain(STAMP, MASK | topic_is("east.cards")), [b"\xff"])
    assert target[COPY][0][3:] == (b"\xff", [("via", b"east")])


async def test_a_key_made_of_a_field_is_text_and_the_value_stays():
    keys = JSON | chain(
        {"type": "ValueToKey", "fields": "id"}, {"type": "ExtractField$Key", "field": "id"}
    )
    given = [b'{"id": "\\u00e9"}', b'{"id": 7}']
    target = await mirrored(keys, given)
    assert [record.key for record in target[COPY]] == ["é".encode(), b"7"]
    assert values(target[COPY]) == given


@pytest.mark.parametrize(("form", "field"), [("bytes", "aGk="), ("string", "hi")])
async def test_a_struct_is_written_as_json_under_the_policys_name(form, field):
    keys = chain(
        {"type": "HoistField$Value", "field": "v"},
        {"type": "InsertField$Value", "topic.field": "t"},
        {"type": "HeaderFrom$Value", "fields": "t", "headers": "from", "operation": "copy"},
    )
    [record] = (await mirrored(keys | {"tailrace.value.format": form}, [b"hi"]))[COPY]
    assert orjson.loads(record.value) == {"v": field, "t": "east.orders"}
    assert record.headers == [("from", b"east.orders")]


@pytest.mark.parametrize(
    ("keys", "at", "problem"),
    [
        (chain(MASK), "tailrace.value.format", "needs fields"),
        (chain({"type": "ValueToKey", "fields": "a"}), "tailrace.value.format", "needs fields"),
        (JSON | chain(MASK) | {"value.converter": "JsonConverter"}, "value.converter", "=false"),
        (JSON | chain(MASK) | {"value.converter": "LongConverter"}, "value.converter", "remove"),
        (chain(router("(a)", "$2")), "transforms.t0.replacement", "group"),
        ({"transforms": "a"}, "transforms.a.type", "is required"),
    ],
)
def test_configs_that_cannot_work_are_refused(keys, at, problem):
    with pytest.raises(InvalidConfig) as refusal:
        plan(keys)
    assert problem in refusal.value.problems[at]


def test_keys_without_effect_are_reported():
    idle = {
        "errors.deadletterqueue.topic.name": "dead",
        "transforms.unlisted.type": "Filter",
        "value.converter": "JsonConverter",
        "value.converter.schemas.enable": "false",
    }
    assert set(plan(JSON | chain(MASK) | idle).notes) == set(idle)


async def test_a_rejected_record_holds_its_partition_until_it_alone_is_skipped():
    kafka, other, keys = FakeKafka(), TopicPartition("orders", 0), JSON | chain(MASK)
    kafka.append(ORDERS, [b"{}", b"secret", b"{}", b"[]", b"{}"])
    kafka.append(other, [b"{}"])
    tokens = []
    for offset, copied in ((1, 1), (3, 2)):
        held = (await copy(kafka, keys | {"tailrace.resolved": ",".join(tokens)})).holds[ORDERS]
        assert f"{ORDERS} offset {offset}" in held.cause
        assert "secret" not in str(held)
        assert (kafka.positions[ORDERS].offset, len(kafka.target[COPY])) == (offset, copied)
        assert kafka.positions[other].offset == 1
        tokens = [held.way_out.token]
    assert not (await copy(kafka, keys | {"tailrace.resolved": tokens[0]})).holds
    assert (kafka.positions[ORDERS].offset, len(kafka.target[COPY])) == (5, 3)


async def test_tolerated_records_are_skipped_counted_and_logged(caplog):
    keys = JSON | chain(MASK) | {"errors.tolerance": "all", "errors.log.enable": "true"}
    stages = ("VALUE_CONVERTER", "TRANSFORMATION", "KAFKA_PRODUCE")
    before = [skipped(stage) + 1 for stage in stages]
    huge = orjson.dumps({"a": "a" * (1 << 20)})
    with caplog.at_level(logging.WARNING):
        target = await mirrored(keys, [b"secret", b"{}", b"[]", huge, b"{}"])
    assert values(target[COPY]) == [b'{"card":null}'] * 2
    assert [skipped(stage) for stage in stages] == before
    assert all(f"offset {offset}" in caplog.text for offset in (0, 2, 3))
    assert "secret" not in caplog.text


async def test_a_batch_that_cannot_be_opened_never_passes_the_transforms_by():
    good, bad, last = (to_batch([Record(n, 1, None, b"a" * 99, [])], codec=1) for n in range(3))
    raw = read_batches(ORDERS, 0, good + bad + last)
    data = raw.data.copy()
    data[len(good) + 61 : len(good) + 70] = 0

    async def take(keys):
        settings = plan(chain(STAMP) | keys).settings
        intake = MirrorIntake(settings, {ORDERS: Position(0)}, {}, None, lambda _: None)
        return [(p.batch.end, len(p.batch)) async for p in intake.prepare(replace(raw, data=data))]

    with pytest.raises(Held, match="offset 1 is malformed") as raised:
        await take({})
    for keys in ({"errors.tolerance": "all"}, {"tailrace.resolved": raised.value.way_out.token}):
        assert await take(keys) == [(1, 1), (2, 0), (3, 1)]


async def test_a_plugin_routes_and_cannot_reach_internal_topics(install):
    def by_value(record):
        return replace(record, topic=record.value.decode() or record.topic)

    install(by_value)
    keys = chain({"type": "own"}, STRIP) | {"errors.tolerance": "all"}
    target = await mirrored(keys, [b"", b"east.big", b"a b", b"__tailrace-positions", b""])
    written = {tp: values(records) for tp, records in target.items() if "offset-map" not in tp[0]}
    assert written == {ORDERS: [b"", b""], TopicPartition("big", 1): [b"east.big"]}


async def test_a_crash_at_any_step_leaves_routed_records_there_once():
    keys = chain({"type": "TimestampRouter", "timestamp.format": "d"})
    for crash_at in count():
        kafka, steps = FakeKafka(), count()
        kafka.append(ORDERS, [b"%d" % n for n in range(6)], timestamps=[0, DAY] * 3)

        def crash(step, steps=steps, crash_at=crash_at):
            if next(steps) == crash_at:
                raise Transient(step)

        kafka.on_step, crashes = crash, 0
        while kafka.positions.get(ORDERS, Position(0)).offset < 6:
            try:
                async with kafka.task(CONFIG | keys) as task:
                    for _ in range(2):
                        await task.consume(limit=3)
                        await task.tick(1)
            except Transient:
                crashes += 1
        days = [values(kafka.target[TopicPartition(f"east.orders-{day}", 1)]) for day in (1, 2)]
        assert days == [[b"0", b"2", b"4"], [b"1", b"3", b"5"]]
        if not crashes:
            break
    assert crash_at > 10

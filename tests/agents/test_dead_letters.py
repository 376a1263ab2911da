"""Tolerance, dead letters, their replay and the Reporter, with no broker."""

import itertools
import json
import logging
import random
from contextlib import suppress

import pytest

from tailrace.agents import bad_records, reporter
from tailrace.core.errors import Fatal, Fenced, Transient
from tailrace.core.positions import TopicPartition
from tailrace.testing import FakeKafka
from tailrace.testing.records import Record
from tests.support.memory_sink import MemorySink

ORDERS, LETTERS = TopicPartition("orders", 0), TopicPartition("dead", 0)
CONFIG = {
    "name": "s",
    "connector.class": "memory",
    "topics": "orders",
    "errors.tolerance": "all",
    "errors.deadletterqueue.topic.name": "dead",
    "errors.deadletterqueue.context.headers.enable": "true",
}
FIXED = {"value.converter": "string"}


class Crash(Exception):
    pass


@pytest.fixture
def sink(monkeypatch):
    return MemorySink(refuses="refuse").install(monkeypatch)


@pytest.fixture
def kafka():
    return FakeKafka()


async def run(kafka, keys=(), limit=None):
    async with kafka.task(CONFIG | dict(keys)) as task:
        for _ in range(1 if limit is None else 60):
            await task.consume(limit)
            await task.tick()


def replaying(kafka):
    return {"tailrace.replay": f"dead::{len(kafka.target[LETTERS])}"}


def context(kafka, name):
    letters = kafka.target[LETTERS]
    return [dict(letter.headers)[f"__connect.errors.{name}"].decode() for letter in letters]


async def test_a_letter_is_the_original_record_with_connects_headers(sink, kafka):
    headers = [[], [("h", b"1"), ("h", None)]]
    kafka.append(ORDERS, [b"1", b" {broken"], [b"a", b"b"], headers, [5, 6])
    await run(kafka)
    (letter,) = kafka.target[LETTERS]
    assert letter[1:4] == (6, b"b", b" {broken")
    assert letter.headers[:2] == headers[1]
    named = {name.removeprefix("__connect.errors."): text for name, text in letter.headers[2:-1]}
    reason = named.pop("exception.message")
    assert reason.startswith(b"value: not valid JSON at byte 2")
    assert reason in named.pop("exception.stacktrace")
    assert named == {
        "topic": b"orders",
        "partition": b"0",
        "offset": b"1",
        "connector.name": b"s",
        "task.id": b"0",
        "stage": b"VALUE_CONVERTER",
        "class.name": b"json",
        "exception.class.name": b"org.apache.kafka.connect.errors.DataException",
    }
    assert sink.column("offset") == [0]


async def test_connects_headers_are_only_written_on_request(sink, kafka):
    kafka.append(ORDERS, [b"{"])
    await run(kafka, {"errors.deadletterqueue.context.headers.enable": "false"})
    assert [name for name, _ in kafka.target[LETTERS][0].headers] == ["__tailrace.letter"]


async def test_each_bad_record_gets_its_own_stage_and_no_good_one_is_dropped(sink, kafka):
    values = [b"{}", b"{}", b"{", b"{}", b"[]", b'{"refuse":1}', b"{}"]
    keys = [b"", b"\xff", b"", b"", b"", b"", b""]
    headers = [[], [], [], [("a", b""), ("b", b"\xff")], [], [], [("c", b"")]]
    kafka.append(ORDERS, values, keys, headers)
    await run(kafka, {"transforms": "f", "transforms.f.type": "Flatten$Value"})
    assert sink.column("offset") == [0, 6]
    assert dict(zip(context(kafka, "offset"), context(kafka, "stage"), strict=True)) == {
        "1": "KEY_CONVERTER",
        "2": "VALUE_CONVERTER",
        "3": "HEADER_CONVERTER",
        "4": "TRANSFORMATION",
        "5": "TASK_PUT",
    }
    assert kafka.positions[ORDERS].offset == 7


@pytest.mark.parametrize("blames", ["all", "first", "none"])
@pytest.mark.parametrize("share", [0.01, 0.5, 1])
async def test_a_target_need_not_know_which_records_are_bad(sink, kafka, blames, share):
    rng, sink.blames = random.Random(1), blames
    bad = [offset for offset in range(600) if rng.random() < share]
    kafka.append(ORDERS, [b'"refuse"' if offset in bad else b"1" for offset in range(600)])
    await run(kafka)
    assert list(map(int, context(kafka, "offset"))) == bad
    assert sink.column("offset") == sorted(set(range(600)) - set(bad))
    assert sink.rows_offered <= 600 * (2 if blames == "all" else 40)


async def test_letters_are_written_in_few_and_bounded_pieces(sink, kafka, monkeypatch):
    monkeypatch.setattr(bad_records, "RECORDS_AT_ONCE", 40)
    sizes = []
    kafka.on_step = lambda step: step == "after send" and sizes.append(len(kafka.target[LETTERS]))
    schemas = [{"type": "int32", "name": f"n{number % 50}"} for number in range(100)]
    kafka.append(ORDERS, [json.dumps({"schema": each, "payload": 1}).encode() for each in schemas])
    flatten = {"transforms": "f", "transforms.f.type": "Flatten$Value"}
    await run(kafka, flatten | {"value.converter": "JsonConverter"})
    assert sizes == [40, 80, 100]
    assert context(kafka, "offset") == [str(offset) for offset in range(100)]


async def test_with_no_tolerance_the_letter_is_sent_but_never_replayed(sink, kafka):
    kafka.append(ORDERS, [b"1", b"{", b"{", b"2"])
    with pytest.raises(Fatal, match="offset 1: value: not valid JSON"):
        await run(kafka, {"errors.tolerance": "none"})
    assert context(kafka, "offset") == ["1"]
    await run(kafka, FIXED | replaying(kafka))
    assert sink.column("offset") == [0, 1, 2, 3]


async def test_skipping_is_never_silent_and_contents_are_logged_only_on_request(
    sink, kafka, caplog
):
    kafka.append(ORDERS, [b"{secret", b"{secret"])
    quiet = {"errors.deadletterqueue.topic.name": ""}
    loud = quiet | {"errors.log.enable": "true"}
    seen = []
    for keys in (quiet, loud, loud | {"errors.log.include.messages": "true"}):
        kafka.positions.clear()
        caplog.clear()
        with caplog.at_level(logging.WARNING):
            await run(kafka, keys)
        seen.append((caplog.text.count("bad record at"), caplog.text.count("secret")))
    assert seen == [(1, 0), (2, 0), (2, 2)]


async def test_a_replay_restores_records_and_sets_aside_those_that_fail_again(sink, kafka):
    kafka.append(ORDERS, [b"1", b"{", b"refuse"], [b"a", b"b", b"c"], [[], [("h", b"v")], []])
    await run(kafka)
    await run(kafka, FIXED | replaying(kafka) | {"errors.tolerance": "none"})
    place = {"topic": "orders", "partition": 0, "offset": 1}
    assert sink.rows[1:] == [place | {"key": "b", "value": "{", "headers": [(b"h", "v")]}]
    assert context(kafka, "offset") == ["1", "2", "2"]
    assert len(kafka.target[LETTERS][2].headers) == 11
    sink.refuses = "nothing"
    for _ in range(2):
        await run(kafka, FIXED | replaying(kafka))
        assert sink.column("offset") == [0, 1, 2]


async def test_a_replay_passes_over_copies_and_what_is_not_the_connectors(sink, kafka):
    kafka.append(ORDERS, [b"{"])
    await run(kafka)
    await run(kafka, FIXED | replaying(kafka))
    log = kafka.target[LETTERS]
    of_connect = {"connector.name": b"s", "topic": b"orders", "partition": b"3", "offset": b"9"}
    strangers = [
        log[0].headers,
        [],
        [("__tailrace.letter", b"junk")],
        [("__tailrace.letter", b"{}")],
        [("__tailrace.letter", b'{"tailrace":99,"group":"connect-of-a-later-release"}')],
        [("__tailrace.letter", dict(log[0].headers)["__tailrace.letter"].replace(b"-s", b"-t"))],
        [(f"__connect.errors.{name}", text) for name, text in of_connect.items()],
        [("__connect.errors.connector.name", b"s"), ("__connect.errors.offset", b"x")],
    ]
    log += [Record(n + 1, 0, None, b"v", headers) for n, headers in enumerate(strangers)]
    await run(kafka, FIXED | replaying(kafka))
    assert [(row["partition"], row["offset"]) for row in sink.rows] == [(0, 0), (3, 9)]


@pytest.mark.parametrize("adds_context", ["true", "false"])
async def test_a_replay_keeps_the_headers_of_another_connectors_letter(sink, kafka, adds_context):
    keys = {"errors.deadletterqueue.context.headers.enable": adds_context}
    names = ["__connect.errors.connector.name", "__connect.errors.topic", "__tailrace.letter"]
    kafka.append(ORDERS, [b"{"], headers=[[(name, b"theirs") for name in names]])
    await run(kafka, keys)
    await run(kafka, keys | FIXED | replaying(kafka))
    assert sink.column("headers") == [[(name.encode(), "theirs") for name in names]]


async def test_letters_ahead_are_found_in_a_topic_that_was_made_anew(sink, kafka):
    kafka.append(ORDERS, [b"{"] * 3)
    await run(kafka)
    async with kafka.task(CONFIG) as task:
        kafka.target[LETTERS].clear()
        kafka.append(ORDERS, [b"{"])
        with pytest.raises(Transient, match="dead was made anew"):
            await task.consume()
    await run(kafka, FIXED | replaying(kafka))
    assert sink.column("offset") == [3]


async def test_a_replaced_task_writes_no_letter(sink, kafka):
    kafka.append(ORDERS, [b"{"])
    async with kafka.task(CONFIG) as frozen:
        await run(kafka, FIXED)
        with pytest.raises(Fenced):
            await frozen.consume()
    assert not kafka.target[LETTERS]


def crash_at(kafka, step):
    steps = itertools.count()

    def count(_):
        if next(steps) == step:
            raise Crash

    kafka.on_step = count
    return steps


async def test_no_crash_loses_a_record_or_lets_a_replay_double_one(monkeypatch):
    rng = random.Random(4)
    values = [rng.choice([b"1", b"1", b"{", b'"refuse"']) for _ in range(12)]
    for step in itertools.count():
        sink, kafka = MemorySink(refuses="refuse").install(monkeypatch), FakeKafka()
        kafka.append(ORDERS, values)
        steps = crash_at(kafka, step)
        with suppress(Crash):
            await run(kafka, limit=5)
        if next(steps) <= step:
            break
        sink.refuses = "nothing"
        crash_at(kafka, step % 7)
        with suppress(Crash):
            await run(kafka, FIXED | replaying(kafka), limit=2)
        crash_at(kafka, -1)
        await run(kafka, FIXED | replaying(kafka))
        assert sorted(sink.column("offset")) == list(range(12)), step
        assert len(set(context(kafka, "offset"))) == len(kafka.target[LETTERS])
        monkeypatch.undo()
    assert step > 15


async def test_successes_are_reported_once_published_and_errors_at_once(sink, kafka):
    kafka.append(ORDERS, [b"1", b"{", b'"refuse"', b"2"], timestamps=[5, 6, 7, 8])
    successes, errors = (kafka.target[TopicPartition(f"s-{end}", 0)] for end in ("success", "bad"))
    keys = {"reporter.error.topic.name": "${connector}-bad"}
    async with kafka.task(CONFIG | keys | {"reporter.error.topic.value.format": "string"}) as task:
        await task.consume()
        assert not successes
        assert errors[1].value == b"topic orders partition 0 offset 2: it is refused"
        await task.tick()
        assert kafka.budget.used == 0
    place = {"topic": "orders", "partition": 0}
    assert [json.loads(r.value) for r in successes] == [place | {"offset": n} for n in (0, 3)]
    assert dict(successes[1].headers) == {
        "input_record_offset": b"3",
        "input_record_timestamp": b"8",
        "input_record_partition": b"0",
        "input_record_topic": b"orders",
    }


async def test_successes_are_reported_in_bounded_pieces(sink, kafka, monkeypatch):
    monkeypatch.setattr(reporter, "REPORTS_AT_ONCE", 2)
    reports, sizes = kafka.target[TopicPartition("s-success", 0)], []
    kafka.on_step = lambda step: step == "after send" and sizes.append(len(reports))
    kafka.append(ORDERS, [b"1"] * 5)
    await run(kafka, {"reporter.result.topic.partitions": "1"})
    assert sizes == [2, 4, 5]
    assert [json.loads(report.value)["offset"] for report in reports] == list(range(5))


async def test_no_crash_loses_a_report(monkeypatch):
    keys = {"reporter.result.topic.partitions": "1"}
    for step in range(22):
        MemorySink(refuses="refuse").install(monkeypatch)
        kafka = FakeKafka()
        kafka.append(ORDERS, [b"1", b"{", b"2", b'"refuse"'])
        crash_at(kafka, step)
        with suppress(Crash):
            await run(kafka, keys, limit=2)
        crash_at(kafka, -1)
        await run(kafka, keys)
        for topic, offsets in (("s-success", {0, 2}), ("s-error", {1, 3})):
            reports = kafka.target[TopicPartition(topic, 0)]
            assert {json.loads(report.value)["offset"] for report in reports} == offsets
        monkeypatch.undo()


async def test_a_blank_name_turns_a_report_off(sink, kafka):
    kafka.append(ORDERS, [b"1", b"{"])
    await run(kafka, {"reporter.result.topic.name": " "})
    assert {tp.topic for tp, log in kafka.target.items() if log} == {"dead", "s-error"}

"""Converters, transforms and predicates as the engine chains them."""

import json
from dataclasses import replace

import pyarrow as pa
import pytest

from tailrace.agents import pipeline
from tailrace.config.keys import Settings
from tailrace.core.errors import Fatal, InvalidConfig, Rejected, Transient, Unready
from tailrace.core.positions import TopicPartition
from tailrace.formats.converters import Converter
from tailrace.formats.transforms import Transform
from tailrace.testing import FakeKafka
from tests.support.memory_sink import MemorySink

ORDERS = TopicPartition("orders", 0)
ENVELOPES = {"value.converter": "JsonConverter"}


@pytest.fixture
def sink(monkeypatch):
    return MemorySink().install(monkeypatch)


def chain(**transforms):
    keys = {"transforms": ",".join(transforms)}
    for alias, own in transforms.items():
        keys |= {f"transforms.{alias}.{name}": value for name, value in own.items()}
    return keys


def envelope(**payload):
    fields = [{"field": name, "type": "int32"} for name in payload]
    return json.dumps({"schema": {"type": "struct", "fields": fields}, "payload": payload}).encode()


async def run(keys, values, /, **columns):
    kafka = FakeKafka()
    kafka.append(ORDERS, values, **columns)
    config = {"name": "s", "connector.class": "memory", "topics": "orders", **keys}
    async with kafka.task(config) as task:
        await task.consume()
        await task.tick()
    return kafka


async def test_records_of_mixed_schemas_keep_their_order_through_a_chain(sink):
    values = [envelope(a=1), envelope(a=2, b=3), None, envelope(a=4), envelope(a=5, b=6)]
    keys = chain(
        add={"type": "InsertField$Value", "offset.field": "at"},
        key={"type": "ValueToKey", "fields": "a", "predicate": "dead", "negate": "TRUE"},
        bare={"type": "ExtractField$Key", "field": "a", "predicate": "dead", "negate": "true"},
    )
    keys |= {"predicates": "dead", "predicates.dead.type": "RecordIsTombstone"}
    await run(keys | ENVELOPES, values)
    assert sink.column("value") == [
        '{"a":1,"at":0}',
        '{"a":2,"b":3,"at":1}',
        None,
        '{"a":4,"at":3}',
        '{"a":5,"b":6,"at":4}',
    ]
    assert sink.column("key") == ["1", "2", None, "4", "5"]


async def test_positions_pass_filtered_records_and_follow_the_origin_of_routed_ones(sink):
    keys = chain(
        drop={"type": "Filter", "predicate": "marked"},
        route={"type": "RegexRouter", "regex": "(.*)s", "replacement": "$1"},
    )
    keys |= {"predicates": "marked", "predicates.marked.type": "HasHeaderKey"}
    headers = [[], [("drop", b"")], [("h", b"v")], [("drop", None)]]
    kafka = await run(keys | {"predicates.marked.name": "drop"}, [b"1"] * 4, headers=headers)
    assert [(row["topic"], row["offset"]) for row in sink.rows] == [("order", 0), ("order", 2)]
    assert sink.column("headers") == [[], [(b"h", "v")]]
    assert kafka.positions[ORDERS].offset == 4


async def test_a_job_that_takes_bytes_gets_extracted_strings_and_the_text_of_the_rest(sink):
    keys = chain(bare={"type": "ExtractField$Value", "field": "a"})
    keys |= {"memory.form": "bytes", "value.converter": "json"}
    await run(keys, [b'{"a":"x\\ny"}', b'{"a":null}', b'{"a":[1]}', b'{"a":"z"}'])
    assert sink.column("value") == [b"x\ny", None, b"[1]", b"z"]


async def test_the_earliest_bad_record_stops_the_task_whichever_step_finds_it(sink):
    sink.refuses = "no"
    with pytest.raises(Fatal, match="offset 1: it is refused"):
        await run({}, [b"1", b'"no"', b"{", b"2"], keys=[b"", b"", b"", b"\xff"])
    assert sink.column("offset") == [0]


async def test_what_a_step_lacks_is_waited_for_and_never_taken_for_bad_data(sink):
    outcomes = [None, Transient("the registry is down")]

    async def fetch():
        if fault := outcomes.pop():
            raise fault

    def apply(_, part):
        if outcomes:
            raise Unready(fetch)
        return part

    sink.others["lookup"] = Transform(Settings, apply)
    keys = chain(a={"type": "lookup"}) | {"errors.tolerance": "all"}
    with pytest.raises(Transient, match="registry is down"):
        await run(keys, [b"1"])
    await run(keys, [b"1"])
    assert sink.column("value") == ["1"]


@pytest.mark.parametrize(
    ("timeout", "retriable", "delivered"),
    [("-1", True, [0]), ("60000", True, [0]), ("0", True, []), ("-1", False, [])],
)
async def test_only_retriable_rejections_are_retried(sink, timeout, retriable, delivered):
    tries = iter(range(100))

    def apply(_, part):
        if next(tries) < 5:
            raise Rejected([0], "not yet", retriable=retriable)
        return part

    sink.others["flaky"] = Transform(Settings, apply)
    errors = {"errors.retry.timeout": timeout, "errors.retry.delay.max.ms": "1"}
    await run(chain(a={"type": "flaky"}) | errors | {"errors.tolerance": "all"}, [b"1"])
    assert sink.column("offset") == delivered


async def test_retries_end_at_their_timeout(sink):
    def apply(_, part):
        raise Rejected([0], "never", retriable=True)

    sink.others["never"] = Transform(Settings, apply)
    with pytest.raises(Fatal, match="offset 0: transform a: never"):
        await run(chain(a={"type": "never"}) | {"errors.retry.timeout": "50"}, [b"1"])


async def test_a_batch_that_swells_reaches_the_job_a_bounded_piece_at_a_time(sink, monkeypatch):
    def swell(_, column):
        if len(column) > 10:
            raise Rejected([], "too much at once")
        if bad := [row for row, value in enumerate(column.to_pylist()) if value == b"bad"]:
            raise Rejected(bad, "it is bad")
        return pa.array(["x" * 1000] * len(column))

    monkeypatch.setattr(pipeline, "MAX_HALVES_BYTES", 20_000)
    sink.others["swelling"] = Converter(Settings, "string", swell)
    keys = {"value.converter": "swelling", "errors.tolerance": "all"}
    kafka = await run(keys | {"errors.deadletterqueue.topic.name": "d"}, [b"", b"", b"bad"] * 100)
    assert sink.column("offset") == [offset for offset in range(300) if offset % 3 < 2]
    assert len(kafka.target["d", 0]) == 100
    assert sink.largest_batch <= 30


async def test_a_transform_may_change_partitions(sink):
    sink.others["move"] = Transform(Settings, lambda _, p: replace(p, partitions=p.partitions + 7))
    kafka = await run(chain(a={"type": "move"}), [b"1"])
    assert sink.column("partition") == [7]
    assert kafka.positions[ORDERS].offset == 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"transforms": "a"}, "transforms.a.type: is required"),
        ({"transforms": "a,a"}, "transforms: names an alias twice"),
        (
            chain(a={"type": "Filter", "predicate": "p"}),
            "predicate: 'p' is not named in predicates",
        ),
        (chain(a={"type": "Filter", "negate": "true"}), "negate: needs transforms.a.predicate"),
        (chain(a={"type": "HoistField$Value"}), "transforms.a.field: is required"),
        (chain(a={"type": "Flatten$Value", "delimeter": "_"}), "did you mean delimiter"),
        ({"errors.tolerance": "some"}, "errors.tolerance: should be 'none' or 'all'"),
        ({"errors.tolerence": "all"}, "did you mean errors.tolerance"),
        ({"errors.deadletterqueue.topic.name": "orders"}, "topic.name: .*feed on its own output"),
        ({"reporter.error.topic.name": "orders"}, "error.topic.name: .*feed on its own output"),
        ({"topics": "__tailrace-a-specs-changelog"}, "topics: .*Tailrace's own"),
        ({"errors.deadletterqueue.topic.name": "__tailrace-positions"}, "Tailrace's own"),
        ({"reporter.producer.security.protocol": "x"}, "reporter.producer.security.protocol: sh"),
        ({"reporter.admin.security.protocl": "SSL"}, "did you mean reporter.admin.security.prot"),
        ({"reporter.result.topic.name": "a b"}, "not a legal topic name"),
        (
            {"topics": "", "topics.regex": "o.*", "errors.deadletterqueue.topic.name": "old"},
            "feed on its own output",
        ),
    ],
)
async def test_a_wrong_pipeline_names_its_key(sink, keys, message):
    with pytest.raises(InvalidConfig, match=message):
        await run(keys, [])


@pytest.mark.parametrize("converter", ["bytes", "string", "json", "JsonConverter"])
@pytest.mark.parametrize(
    "values",
    [
        [envelope(a=1), envelope(a=2)],
        [None, None],
        [envelope(a=1), None, envelope(b=2)],
        [envelope(a=1), b"\xff", b"", envelope(a=2)],
    ],
)
async def test_the_shortcut_gives_what_sorting_into_parts_gives(
    sink, monkeypatch, converter, values
):
    keys = {"value.converter": converter, "errors.tolerance": "all"}
    record_keys = [b"k%d" % row for row in range(len(values))]
    await run(keys, values, keys=record_keys)
    quick, sink.rows, sink.ends = sink.rows, [], {}
    monkeypatch.setattr(pipeline._Run, "shortcut", lambda _run: None)
    await run(keys, values, keys=record_keys)
    assert sink.rows == quick and len(quick) >= 2

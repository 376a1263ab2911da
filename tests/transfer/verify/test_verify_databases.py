"""What `verify` must find, and must not, in every database."""

import base64
import json

import pytest

from tests.support.debezium import ID, Stream, field
from tests.support.verify import problems
from tests.transfer.runs import APPENDS, DEBEZIUM, UNAVAILABLE, UPSERTS, numbered
from tests.transfer.sql.support import only
from tests.transfer.targets.columns import ClickHouse
from tests.transfer.targets.mongodb import MongoReplicaSet
from tests.transfer.targets.opensearch import OpenSearch
from tests.transfer.targets.sql import Mysql, Postgresql
from tests.transfer.test_delivery import VALUES
from tests.transfer.verify.proofs import assert_clean


def b64(data):
    return base64.b64encode(data).decode()


def listed(name, kind, logical=None):
    return field(name, "array", items=field("item", kind, logical))


MONEY = {"scale": "3", "connect.decimal.precision": "12"}
#: Each with two values that differ a little.
TYPES = [
    (field("small", "int16"), -5, -6),
    (field("single", "float"), 0.1, 0.10000001),
    (field("wide", "double"), -0.0, 5e-324),
    (field("flag", "boolean"), True, False),
    (field("text", "string"), "я ", "я"),
    (field("data", "bytes"), b64(b"\xff\x00\\"), b64(b"\xff\x01\\")),
    (field("money", "bytes", "Decimal", parameters=MONEY), b64(b"\x27\x10"), b64(b"\x03\xe8")),
    (
        field("any_number", "bytes", "Decimal", parameters={"scale": "2"}),
        b64(b"\x9c"),
        b64(b"\x64"),
    ),
    (field("day", "int32", "time.Date"), -3000, -3001),
    (field("clock", "int64", "time.MicroTime"), 3_600_999_999, 3_600_999_998),
    (field("local", "int64", "time.MicroTimestamp"), -1_000_000_001, -1_000_002_001),
    (field("zoned", "string", "time.ZonedTimestamp"), "2024-02-29T01:02:03+03:00", None),
    (field("zoned_time", "string", "time.ZonedTime"), "01:02:03.500Z", "01:02:03.501Z"),
    (field("span", "string", "time.Interval"), "P1Y2M3DT4H5M6.78S", "P1Y2M3DT4H5M6.79S"),
    (field("uuid", "string", "data.Uuid"), "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", None),
    (field("xml", "string", "data.Xml"), "<a b='1'/>", "<a b='2'/>"),
    (
        field("json", "string", "data.Json"),
        '{"zz": [1.50, 1e2, null, "\\u044f\\n"], "a": {"x": 1, "b": 2}, "e": {}}',
        '{"zz": [1e2, 1.50, null, "\\u044f\\n"], "a": {"x": 1, "b": 2}, "e": {}}',
    ),
    (listed("numbers", "double"), [1.5, None, 0.1], [1.5, 0.1, None]),
    (listed("texts", "string"), ['a"\\', "NULL", ""], ['a"\\', None, ""]),
    (listed("times", "int64", "time.MicroTimestamp"), [1_000_000], []),
]


def send(run, stream):
    run.kafka.append(run.tp, stream.values, stream.keys)


async def test_every_type_raises_no_alarm_and_a_small_change_of_each_is_found(proof):
    place = {"schema": None, "db": None, "table": proof.topic}
    usual = {each["field"]: value for each, value, _ in TYPES}
    written, changed = (Stream(ID, *(each for each, *_ in TYPES)) for _ in range(2))
    for number, (each, _, other) in enumerate(TYPES):
        written.change("c", {"id": number, **usual}, **place)
        changed.change("u", {"id": number, **usual, each["field"]: other}, **place)
    written.change("c", {"id": -1}, **place)
    send(proof, written)
    await proof.deliver(DEBEZIUM)
    assert_clean(await proof.verify(DEBEZIUM))
    send(intruder := proof.intruder(), changed)
    await intruder.deliver(DEBEZIUM)
    assert problems(await proof.verify(DEBEZIUM)) == [("changed", 0, 0, len(TYPES) - 1)]


async def test_appended_lines_and_bad_ones_raise_no_alarm(proof):
    rows = [{f"c_{kind}": [*values, None][n] for kind, values in VALUES.items()} for n in range(3)]
    proof.send(*rows, b"\x00\xff{", b"", b"{}\n{}")
    proof.send(*rows * 9, partition=1)
    keys = {"parser": "json", "parser.fields": ",".join(f"c_{kind}:{kind}" for kind in VALUES)}
    await proof.deliver(keys)
    report = await proof.verify(keys)
    assert_clean(report, bad=1, filtered=1)
    assert (report["target_rows"], report["other_rows"]) == (33, {})


async def test_a_loss_a_stale_row_a_changed_byte_and_an_undone_delete_are_found(proof):
    for key in range(6):
        proof.change("c", key, name="old", body="large")
    for key in range(4):
        proof.change("u", key, name="new", body=UNAVAILABLE)
    proof.change("d", 4, name=None, body=None)
    await proof.deliver(DEBEZIUM)
    assert_clean(await proof.verify(DEBEZIUM), superseded=5)
    intruder = proof.intruder()
    intruder.change("d", 0, name=None, body=None)
    intruder.change("u", 1, name="old", body="large")
    intruder.change("u", 2, name="neW", body="large")
    intruder.change("u", 3, name="new", body="larg")
    intruder.change("c", 4, name="back", body="large")
    intruder.change("c", 99, name="foreign", body="")
    await intruder.deliver(DEBEZIUM)
    report = await proof.verify(DEBEZIUM)
    assert problems(report) == [
        ("changed", 0, 3, 3),
        ("missing", 0, 6, 6),
        ("reordered", 0, 7, 7),
        ("changed", 0, 8, 8),
        ("unexpected", 0, 10, 10),
    ]
    assert {finding["where"] for finding in report["findings"]} == {proof.topic}
    assert report["other_rows"] == {"foreign": 1}
    assert "large" not in json.dumps(report)


def double_and_lose(target, table):
    """The row with the id 1, and that with the id 3."""
    if isinstance(target, MongoReplicaSet):
        rows = target.database[table]
        rows.insert_one(rows.find_one({"id": 1}) | {"_id": "again"})
        rows.delete_one({"id": 3})
    elif isinstance(target, OpenSearch):
        rows = {row["id"]: row for row in target.read(table)}
        del rows[1]["_id"]
        target.server.request("PUT", f"/{table}/_doc/again", rows[1])
        target.server.request("POST", f"/{table}/_delete_by_query", {"query": {"term": {"id": 3}}})
    else:
        run = target.client.command if isinstance(target, ClickHouse) else target.sql
        if isinstance(target, Postgresql):
            run(f"ALTER TABLE {table} DROP CONSTRAINT {table}_pkey")
        elif isinstance(target, Mysql):
            run(f"ALTER TABLE {table} DROP PRIMARY KEY")
        run(f"INSERT INTO {table} SELECT * FROM {table} WHERE id = 1")
        run(f"DELETE FROM {table} WHERE id = 3")


@only(Postgresql, Mysql, MongoReplicaSet, OpenSearch, ClickHouse)
async def test_a_doubled_and_a_lost_line_are_found(proof):
    proof.send(*numbered(range(5)), partition=1)
    await proof.deliver(APPENDS)
    double_and_lose(proof.target, proof.topic)
    assert problems(await proof.verify(APPENDS)) == [("doubled", 1, 1, 1), ("missing", 1, 3, 3)]


async def test_rows_that_the_database_refused_are_accounted_for(proof):
    proof.target.create_narrow_table(proof.topic)
    changes = [(1, 32767), (2, 32768), (3, 3), (3, -32769)]
    proof.send(*({"id": key, "amount": amount} for key, amount in changes))
    await proof.deliver(UPSERTS)
    assert_clean(await proof.verify(UPSERTS), bad=2)


async def test_what_was_written_past_the_groups_position_raises_no_alarm(proof):
    for op, key, name in [("c", 1, "a"), ("c", 2, "b"), ("c", 3, "c")]:
        proof.change(op, key, name=name)
    proof.change("u", 1, name="later", added="x")
    proof.change("d", 2, name=None)
    proof.change("c", 4, name="later")
    await proof.deliver(DEBEZIUM)
    proof.change("u", 3, name="not yet")
    report = await proof.verify(DEBEZIUM, {0: 3})
    assert (report["verdict"], report["totals"]["records"]) == ("ok", 3)
    assert "foreign" not in report["other_rows"]
    assert problems(await proof.verify(DEBEZIUM, {0: 7})) == [("reordered", 0, 6, 6)]


async def test_a_table_that_is_not_there_has_lost_every_row_and_is_not_made(proof):
    proof.send(*numbered(range(3)))
    assert problems(await proof.verify(APPENDS, {0: 3})) == [("missing", 0, 0, 2)]
    assert proof.target.read(proof.topic) == []


@only(MongoReplicaSet)
async def test_keys_within_one_millisecond_stay_apart(proof):
    keys = UPSERTS | {"parser.fields": "at:datetime:key,n:int64"}
    proof.send(*({"at": f"2024-01-01T00:00:00.00000{n}Z", "n": n} for n in range(3)))
    await proof.deliver(keys)
    report = await proof.verify(keys)
    assert_clean(report)
    assert report["notes"] == [f"column at of {proof.topic} holds times less precisely"]


@only(MongoReplicaSet)
async def test_a_loss_from_a_collection_that_expires_rows_is_unchecked(proof):
    proof.send(*numbered(range(3)))
    await proof.deliver(UPSERTS)
    proof.target.database[proof.topic].create_index("at", expireAfterSeconds=60)
    proof.target.database[proof.topic].delete_one({"id": 0})
    report = await proof.verify(UPSERTS)
    assert (report["verdict"], report["totals"]["unchecked"]) == ("incomplete", 1)


@only(Postgresql)
@pytest.mark.parametrize(
    "keys", [{"parser": "none"}, {"parser": "raw", "parser.value.type": "json"}]
)
async def test_whole_records_raise_no_alarm(proof, keys):
    values = [b'{"a": 1}', None, b'"\\u0000"', b"{"]
    proof.kafka.append(proof.tp, values, [b"k", None, b"", b"\xff"], [[("h", b"\xff")]] * 4)
    await proof.deliver(keys)
    assert_clean(await proof.verify(keys), **({"bad": 2} if keys["parser"] == "raw" else {}))

"""Upserts, deletes and tombstones, through the Iceberg agent."""

import datetime
import decimal
import uuid

import orjson
import pyarrow as pa
import pytest
from pyiceberg import types
from pyiceberg.schema import Schema

from tailrace.agents.plan import make_plan
from tailrace.core.errors import Fatal, InvalidConfig
from tailrace.core.events import Drain
from tailrace.targets.iceberg.frames import FORMAT_VERSION, HEADER, KINDS
from tailrace.targets.iceberg.protocol import Answer
from tests.support import iceberg
from tests.support.iceberg_sink import INTERVAL, P0, tick_until
from tests.support.iceberg_upserts import CDC, ENABLED, IDS, UpsertLake

DEAD_LETTERS = {"errors.tolerance": "all", "errors.deadletterqueue.topic.name": "dead"}
PLAIN = pa.schema([("id", pa.int64()), ("v", pa.string())])


@pytest.fixture
def lake(minio, bucket, tmp_path):
    return UpsertLake(minio, bucket, tmp_path)


def reasons(lake):
    """Of the dead letters, in their order."""
    letters = (record for log in lake.kafka.target.values() for record in log)
    return [dict(each.headers)["__connect.errors.exception.message"].decode() for each in letters]


@pytest.fixture
def tolerant(lake):
    lake.config |= DEAD_LETTERS | {"errors.deadletterqueue.context.headers.enable": "true"}
    return lake


def test_id_columns_alone_keep_appending_and_validation_says_so(lake):
    config = lake.config | {ENABLED: "false", "iceberg.table.db.t.id-columns": "id"}
    notes = make_plan(config, lake.kafka.worker).notes
    assert notes.keys() == {IDS, "iceberg.table.db.t.id-columns"}
    assert ENABLED in notes[IDS]
    plan = make_plan(lake.config | {CDC: "op"}, lake.kafka.worker)
    assert not plan.notes
    assert plan.rules.keys() >= {ENABLED, IDS, CDC}


@pytest.mark.parametrize(
    ("key", "value", "hint"),
    [
        ("iceberg.tables.auto-create-props.format-version", "1", "version 2"),
        ("iceberg.tables.upsert-mode-enable", "true", ENABLED),
        ("iceberg.table.db.t.id-column", "id", "id-columns"),
    ],
)
def test_bad_keys_are_refused(lake, key, value, hint):
    with pytest.raises(InvalidConfig) as caught:
        make_plan(lake.config | {key: value}, lake.kafka.worker)
    assert hint in caught.value.problems[key]


async def test_rows_that_were_appended_twice_are_both_replaced(lake):
    lake.config[ENABLED] = "false"
    lake.send_ids([1, 1, 2], v="old")
    await lake.drain()
    assert lake.ids() == [1, 1, 2]
    assert not lake.table().schema().identifier_field_ids
    lake.config[ENABLED] = "true"
    lake.send_ids([1], v="new")
    await lake.drain()
    assert lake.pairs() == [(1, "new"), (2, "old")]


async def test_a_new_table_gets_composite_and_nested_identifier_fields_by_its_full_name(lake):
    lake.config |= {"iceberg.table.db.t.id-columns": "shop, item.code"}
    keys = [("a", "bc"), ("ab", "c"), ("abc", ""), ("a", "bc")]
    lake.send([{"shop": s, "item": {"code": c}, "n": n} for n, (s, c) in enumerate(keys)])
    await lake.drain()
    assert lake.table().schema().identifier_field_names() == {"shop", "item.code"}
    assert sorted(row["n"] for row in lake.rows()) == [1, 2, 3]

    del lake.config["iceberg.table.db.t.id-columns"], lake.config[IDS]
    lake.delete(b'{"shop": "ab", "item": {"code": "c"}}')
    await lake.drain()
    assert sorted(row["n"] for row in lake.rows()) == [2, 3]


async def test_a_delete_with_only_its_key_finds_the_row_in_any_partition(lake):
    required = pa.schema([("id", pa.int64()), pa.field("v", pa.string(), nullable=False)])
    lake.create(required).update_spec().add_identity("v").commit()
    lake.config |= {ENABLED: "false", CDC: "meta.op"}
    lake.send([{"id": n, "v": f"p{n % 2}", "meta": {"op": "I"}} for n in range(6)])
    await lake.drain()
    lake.send([{"id": n, "meta": {"op": op}} for n, op in ((0, "D"), (1, "delete"), (9, "d"))])
    lake.send(
        [{"id": 2, "v": "p1", "meta": {"op": "U"}}, {"id": 3, "v": "p3", "meta": {"op": "c"}}]
    )
    await lake.drain()
    assert lake.pairs() == [(2, "p1"), (3, "p3"), (4, "p0"), (5, "p1")]
    assert lake.table().current_snapshot().summary.operation.value == "overwrite"


async def test_a_mistyped_cdc_field_does_not_turn_deletes_into_rows(tolerant):
    tolerant.create(PLAIN)
    tolerant.config |= {ENABLED: "false", CDC: "po"}
    tolerant.send([{"id": 1, "v": "gone", "op": "d"}])
    await tolerant.drain()
    assert ["cdc-field, po, is missing" in reason for reason in reasons(tolerant)] == [True]


async def test_deletes_do_not_pile_up_and_no_side_file_stays(lake):
    lake.send_ids(range(4), v="a")
    await lake.drain()
    [first] = lake.files()
    for number in range(3):
        lake.delete(b"%d" % number)
        await lake.drain()
        [task] = lake.table().scan().plan_files()
        assert [deletes.record_count for deletes in task.delete_files] == [number + 1]
    lake.send_ids([3, 7], v="b")
    await lake.drain()
    [task] = lake.table().scan().plan_files()
    assert task.file != first
    assert lake.table().current_snapshot().summary["total-delete-files"] == "0"

    lake.send_ids([8], v="gone at once")
    lake.delete(b"8")
    await lake.drain()
    assert lake.pairs() == [(3, "b"), (7, "b")]
    assert lake.litter() == set()


UUID = uuid.UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7")
MOMENT = datetime.datetime(2024, 1, 2, tzinfo=datetime.UTC)


async def test_ids_of_every_type_and_keys_in_every_form(tolerant):
    lake = tolerant
    samples = {
        "string": (types.StringType(), "k", "other", [b"k", b'"k"', b'{"id": "k"}']),
        "int": (types.IntegerType(), -5, 5, [b"-5"]),
        "uuid": (types.UUIDType(), str(UUID), str(uuid.UUID(int=1)), [str(UUID).encode()]),
        "binary": (types.BinaryType(), "/wA=", "AA==", [b"\xff\x00"]),
        "decimal": (types.DecimalType(9, 2), 1.5, 15, [b"1.50"]),
        "date": (types.DateType(), "2024-01-02", "2024-01-03", [b"2024-01-02"]),
        "time": (types.TimestamptzType(), MOMENT.isoformat(), 0, [b"2024-01-02T01:00:00+01:00"]),
        "boolean": (types.BooleanType(), True, False, [b"true"]),
    }
    lake.config |= {"iceberg.tables": "", "tailrace.iceberg.table.template": "db.{topic}"}
    lake.config["topics"] = ",".join(samples)
    for name, (kind, gone, kept, _) in samples.items():
        fields = types.NestedField(1, "id", kind), types.NestedField(2, "v", types.StringType())
        lake.create(Schema(*fields), f"db.{name}")
        lake.send([{"id": gone, "v": "a"}, {"id": kept, "v": "a"}], P0._replace(topic=name))
    await lake.drain()
    for name, (_, gone, kept, keys) in samples.items():
        for key in keys:
            lake.send([{"id": gone, "v": "b"}, {"id": kept, "v": "b"}], P0._replace(topic=name))
            lake.delete(key, P0._replace(topic=name))
    await lake.drain()
    assert reasons(lake) == []
    for name in samples:
        assert [row["v"] for row in lake.rows(f"db.{name}")] == ["b"], name
    assert lake.ids("db.decimal") == [decimal.Decimal(15)]


async def test_keys_with_a_schema_and_an_id_that_is_promoted(lake):
    def enveloped(kind, number, **members):
        fields = [{"field": name, "type": "string"} for name in members]
        schema = {"type": "struct", "fields": [{"field": "id", "type": kind}, *fields]}
        return {"schema": schema, "payload": {"id": number, **members}}

    converter = "org.apache.kafka.connect.json.JsonConverter"
    lake.config |= {"key.converter": converter, "value.converter": converter}
    lake.config["iceberg.tables.evolve-schema-enabled"] = "true"
    lake.config["iceberg.tables.default-partition-by"] = "truncate(id, 2)"
    lake.send([enveloped("int32", number, v="a") for number in range(6)])
    await lake.drain()
    async with lake.task() as task:
        lake.send([enveloped("int32", 1, v="b"), enveloped("int32", 2, v="b")])
        lake.delete(orjson.dumps(enveloped("int64", 2**40)))
        lake.delete(orjson.dumps(enveloped("int32", 4)))
        await task.consume()
        lake.send([enveloped("int64", 2, v="c"), enveloped("int64", 2**32 + 3, v="c")])
        lake.delete(orjson.dumps({"schema": {"type": "int64"}, "payload": 0}))
        await task.consume()
        await task.put(Drain())
    assert lake.pairs() == [(1, "b"), (2, "c"), (3, "a"), (5, "a"), (2**32 + 3, "c")]


async def test_a_record_with_no_id_is_bad_and_shapes_no_table(tolerant):
    lake = tolerant
    lake.config |= {CDC: "op", "iceberg.tables.evolve-schema-enabled": "true"}
    lake.create(PLAIN)
    lake.send([{"id": 1, "v": "a"}, {"v": "b", "extra": 1}, {"id": None}, {"op": "D"}])
    for key in (None, b'{"other": 1}', b"one", b"\xff"):
        lake.delete(key)
    lake.kafka.append(P0, [b'{"id": 2, "v": "c"}'], [b"\xff a key that nothing reads"])
    await lake.drain()
    assert lake.pairs() == [(1, "a"), (2, "c")]
    assert lake.table().schema().column_names == ["id", "v"]
    found = reasons(lake)
    assert len(found) == 7
    assert sum("no value for the id column id" in reason for reason in found) == 4
    assert sum("tombstone with no key" in reason for reason in found) == 1


async def test_deletes_create_no_table(lake):
    lake.delete(b"1")
    await lake.drain()
    assert (iceberg.metadata_locations(lake.database), lake.floor()) == ({}, 1)


async def test_a_tombstone_is_routed_by_its_key(tolerant):
    lake = tolerant
    lake.config |= {"iceberg.tables": "", "iceberg.tables.dynamic-enabled": "true"}
    lake.config["iceberg.tables.route-field"] = "to"
    lake.send([{"id": number, "to": to} for number in (1, 2) for to in ("db.a", "db.b")])
    lake.delete(b'{"id": 1, "to": "db.a"}')
    lake.delete(b"2")
    await lake.drain()
    assert (lake.ids("db.a"), lake.ids("db.b")) == ([2], [1, 2])
    [reason] = reasons(lake)
    assert "tombstone, which is routed by its key" in reason


@pytest.mark.parametrize(
    ("properties", "ids", "cause"),
    [
        ({"format-version": "1"}, "id", "format version 1"),
        ({}, "", "no identifier fields"),
        ({}, "absent", "no column absent"),
        ({}, "price", "price cannot be an id column"),
    ],
)
async def test_a_table_that_cannot_take_upserts_stops_the_task(tolerant, properties, ids, cause):
    tolerant.create(PLAIN.append(pa.field("price", pa.float64())), properties=properties)
    tolerant.config[IDS] = ids
    tolerant.send_ids([1])
    with pytest.raises(Fatal, match=cause):
        await tolerant.drain()


async def test_many_keys_commit_early(lake):
    lake.config["tailrace.iceberg.upsert.max.keys"] = "4"
    lake.send_ids([1, 2, 1, 3, 4], v="a")
    async with lake.task() as task:
        await task.consume(2)
        assert lake.floor() == 0
        await task.consume(2)
        assert (lake.ids(), lake.floor()) == ([1, 2, 3], 4)
        assert task.context.memory.held == 0


async def test_an_answer_with_upserts_has_its_own_version_and_may_be_repeated(lake):
    control = lake.kafka.messages["__tailrace-control-iceberg"]
    async with lake.task([P0]) as task:
        for floor, value in enumerate("ab", 1):
            topic = await task.messages("__tailrace-control-iceberg")
            for message in list(control):
                await topic.send(*message)
            lake.send_ids([1], v=value)
            await task.consume()
            await task.tick(INTERVAL)
            await tick_until(lambda floor=floor: lake.floor() == floor, task)
    assert lake.pairs() == [(1, "b")]
    headers = [HEADER.unpack_from(frame)[:2] for _, frame in control]
    assert {version for version, kind in headers if KINDS[kind] is not Answer} == {FORMAT_VERSION}
    assert (2, KINDS.index(Answer)) in headers

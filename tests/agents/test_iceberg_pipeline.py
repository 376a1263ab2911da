"""The Iceberg sink behind converters and transforms: schemas, and rows that are set aside."""

import base64
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
from pyiceberg import types
from pyiceberg.schema import Schema

from tailrace.core.events import Drain
from tailrace.core.positions import TopicPartition
from tailrace.core.schemas import DATE, DECIMAL, TIMESTAMP
from tailrace.targets.iceberg.catalogs.sql import SqlCatalog
from tests.support import iceberg
from tests.support.iceberg_sink import DYNAMIC, P0, Lake

EVOLVE = {"iceberg.tables.evolve-schema-enabled": "true"}
SCHEMAS = {"value.converter": "json", "value.converter.schemas.enable": "true"}
IDS = pa.schema([("id", pa.int64())])


@pytest.fixture
def lake(minio, bucket, tmp_path):
    lake = Lake(minio, bucket, tmp_path)
    lake.config |= {
        "errors.tolerance": "all",
        "errors.deadletterqueue.topic.name": "letters",
        "errors.deadletterqueue.context.headers.enable": "true",
    }
    return lake


def letters(lake):
    """The reason for each offset that was set aside."""
    found = [dict(letter.headers) for letter in lake.kafka.target[TopicPartition("letters", 0)]]
    return {
        int(each["__connect.errors.offset"]): each["__connect.errors.exception.message"].decode()
        for each in found
    }


def struct(**fields):
    listed = [({"type": f} if isinstance(f, str) else f) | {"field": n} for n, f in fields.items()]
    return {"type": "struct", "fields": listed}


def optional(kind, **more):
    return {"type": kind, "optional": True, **more}


def send(lake, schema, **payload):
    lake.send([{"schema": schema, "payload": payload}])


def columns(lake, name="db.t"):
    return {f.name: (str(f.field_type), f.required) for f in lake.table(name).schema().fields}


def by_id(lake):
    return sorted(lake.rows(), key=lambda row: row["id"])


@pytest.mark.parametrize("forced", [False, True])
async def test_a_table_is_created_for_all_versions_of_a_schema(lake, forced):
    lake.config |= SCHEMAS | {
        "iceberg.tables.schema-force-optional": str(forced),
        "iceberg.tables.default-partition-by": "day(on)",
    }
    day = {"type": "int32", "name": DATE}
    old = struct(id="int16", on=day, tags={"type": "map", "keys": {"type": "int32"}, "values": day})
    price = {"type": "bytes", "name": DECIMAL, "parameters": {"scale": "2"}}
    new = struct(id="int64", on=day, price=price, at=optional("int64", name=TIMESTAMP))
    send(lake, old, id=2, on=1, tags=[[5, 0]])
    send(lake, new, id=1, on=1, price=base64.b64encode(b"\xff\x00").decode())
    lake.send([None])
    send(lake, old, id=0, on=1, tags=[])
    await lake.drain()
    assert columns(lake) == {
        "id": ("long", not forced),
        "on": ("date", not forced),
        "tags": ("map<int, date>", False),
        "price": ("decimal(38, 2)", False),
        "at": ("timestamptz", False),
    }
    rows = lake.rows()
    assert [row["id"] for row in rows] == [2, 1, 0] and not letters(lake)
    assert (rows[0]["tags"], rows[1]["price"]) == ([(5, date(1970, 1, 1))], Decimal("-2.56"))


async def test_evolution_follows_the_schema_while_files_are_open(lake):
    lake.config |= SCHEMAS | EVOLVE | {"iceberg.tables.default-partition-by": "id"}
    send(lake, struct(id="int32", x="float", s=struct(a="string")), id=1, x=0.5, s={"a": "a"})
    inner = struct(a=optional("string"), b=optional("int32"))
    send(lake, struct(id="int64", x="double", s=inner), id=2**40, x=0.1, s={})
    send(lake, struct(id="int32"), id=3)
    async with lake.task() as task:
        for _ in range(3):
            await task.consume(limit=1)
        await task.put(Drain())
    assert by_id(lake) == [
        {"id": 1, "x": 0.5, "s": {"a": "a", "b": None}},
        {"id": 3, "x": None, "s": None},
        {"id": 2**40, "x": 0.1, "s": {"a": None, "b": None}},
    ]
    assert columns(lake)["id"] == ("long", True) and lake.ids_where("id = 1") == [1]
    assert lake.table().scan("id == 1 and x == 0.5").count() == 1


async def test_required_fields_of_every_kind_may_lie_under_a_null(lake):
    lake.config |= SCHEMAS
    text = {"type": "string"}
    inner = struct(
        u={"type": "string", "name": "uuid"},
        t={"type": "int64", "name": "time-micros"},
        b="bytes",
        l={"type": "array", "items": struct(a="string")},
        m={"type": "map", "keys": text, "values": text},
    )
    schema = struct(id="int8", s=inner | {"optional": True})
    full = {"u": str(UUID(int=1)), "t": 1, "b": "AA==", "l": [{"a": "x"}], "m": {"k": "v"}}
    async with lake.task([P0]) as task:
        for batch in ([None], [full, None]):
            for value in batch:
                send(lake, schema, id=len(batch), s=value)
            await task.consume()
        await task.put(Drain())
    held = full | {"t": time(microsecond=1), "b": b"\0", "m": [("k", "v")]}
    assert [row["s"] for row in lake.rows()] == [None, held, None]
    assert lake.table().schema().find_field("s.u").field_type == types.UUIDType()


async def test_an_identifier_field_stays_required(lake):
    lake.config |= SCHEMAS | EVOLVE
    key = types.NestedField(1, "id", types.LongType(), required=True)
    lake.create(Schema(key, identifier_field_ids=[1]))
    send(lake, struct(id=optional("int64")), id=1)
    send(lake, struct(id=optional("int64")))
    await lake.drain()
    assert (lake.ids(), list(letters(lake))) == ([1], [1])
    assert columns(lake) == {"id": ("long", True)}


async def test_a_struct_is_routed_and_a_schema_that_makes_no_table_is_set_aside(lake):
    lake.config |= SCHEMAS | DYNAMIC
    clashing = struct(to="string", a=struct(b="int32"), **{"a.b": "int32"})
    for number in range(3):
        send(lake, struct(id="int32", to="string"), id=number, to=f"DB.t{number % 2}")
        send(lake, clashing, to="db.t0", a={"b": 1}, **{"a.b": 1})
    await lake.drain()
    assert (lake.ids("db.t0"), lake.ids("db.t1"), list(letters(lake))) == ([0, 2], [1], [1, 3, 5])


async def test_a_transform_types_a_member_of_plain_json(lake):
    lake.config |= {
        "transforms": "at",
        "transforms.at.type": "org.apache.kafka.connect.transforms.TimestampConverter$Value",
        "transforms.at.field": "at",
        "transforms.at.target.type": "Timestamp",
    }
    lake.send_ids([0], at=1000)
    await lake.drain()
    assert lake.rows() == [{"id": 0, "at": datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)}]


async def test_only_guilty_rows_are_set_aside_at_a_few_catalog_calls(lake, monkeypatch):
    lake.config |= DYNAMIC | {"iceberg.tables.auto-create-enabled": "false"}
    lake.create(IDS)
    lake.create(pa.schema([("id", pa.int32())]), "db.u")
    for number in range(50):
        lake.send_ids([number], to="db.t")
        lake.send_ids([number], to=f"db.secret{number}")
        lake.send_ids([number], to=f"secret {number}")
        lake.send_ids(["secret"], to="db.t")
        lake.send_ids([2**40], to="db.u")
    calls, listing = [], SqlCatalog.table_names
    monkeypatch.setattr(SqlCatalog, "table_names", lambda self: calls.append(1) or listing(self))
    await lake.drain()
    assert (lake.ids(), lake.floor(), len(calls)) == (list(range(50)), 250, 1)
    reasons = letters(lake)
    words = [None, "does not exist", "is not namespace.table", "no number", "out of range"]
    assert sorted(reasons) == [offset for offset in range(250) if offset % 5]
    assert all(words[at % 5] in text and "secret" not in text for at, text in reasons.items())


async def test_a_row_that_one_table_rejects_shapes_no_other(lake):
    lake.config |= EVOLVE | {"iceberg.tables": "db.new,db.loose,db.t"}
    lake.create(pa.schema([("id", pa.string())]), "db.loose")
    lake.create(IDS)
    lake.send([{"id": "x", "junk": 1}, {"id": 1}])
    await lake.drain()
    assert lake.rows("db.new") == lake.rows() == [{"id": 1}]
    assert (lake.rows("db.loose"), list(letters(lake))) == ([{"id": "1"}], [0])


async def test_rows_that_can_have_no_column_are_found_among_good_ones(lake):
    lake.config |= EVOLVE | {"iceberg.tables.default-partition-by": "bucket(id, 1)"}
    wide = {f"c{number}": 1 for number in range(2001)}
    lake.send([{"id": 0}, {"id": 1} | wide, {"id": 2, "b": 1}, {"id": 3, "id_bucket": 1}, b"[]"])
    await lake.drain()
    assert (lake.ids(), sorted(letters(lake))) == ([0, 2], [1, 3, 4])
    assert list(columns(lake)) == ["id", "b"]


async def test_a_rejected_row_takes_no_place_under_the_limit_on_tables(lake):
    lake.config |= DYNAMIC | {"tailrace.iceberg.max.tables": "1"}
    lake.send([{"to": "db.a", "n": [1, {}]}, {"id": 1, "to": "db.b"}, {"id": 2, "to": "db.c"}])
    await lake.drain()
    assert list(iceberg.metadata_locations(lake.database)) == ["db.b"]
    assert sorted(letters(lake)) == [0, 2]


async def test_rows_that_a_full_table_has_no_room_for_are_named_at_once(lake, monkeypatch):
    monkeypatch.setattr("tailrace.targets.iceberg.schemas.MAX_COLUMNS", 12)
    lake.config |= EVOLVE
    lake.send([{"id": 0, "by": dict.fromkeys("abcdefghi", 1)}])
    await lake.drain()
    writes = []
    lake.kafka.on_step = writes.append
    lake.send([{"id": n, "by": {f"k{n}": [1] if n % 2 else []}} for n in range(1, 9)])
    lake.send([{"id": 9, "last": 1}])
    await lake.drain()
    assert letters(lake) == dict.fromkeys([1, 3, 5, 7], letters(lake)[1])
    assert "its table would need over" in letters(lake)[1]
    assert writes.count("after send") == 1
    assert (lake.ids(), list(columns(lake))) == ([0, 2, 4, 6, 8, 9], ["id", "by", "last"])

"""Every type of Iceberg's format version 2, filled through every converter."""

import io
import struct
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import fastavro
import orjson
import pyarrow as pa
import pytest
from google.protobuf.json_format import ParseDict
from google.protobuf.message_factory import GetMessageClass
from pyiceberg.types import StringType

from tailrace.core.errors import Fatal
from tailrace.core.schemas import DATE, DECIMAL, TIME, TIMESTAMP
from tailrace.formats.binary.proto_files import load
from tests.support.iceberg_sink import Lake
from tests.support.registry import framed, register, registry  # noqa: F401

EVOLVE = {"iceberg.tables.evolve-schema-enabled": "true"}
ID = "f79c3e09-677c-4bbd-a479-3f349cb785e7"
AT = datetime(2017, 11, 16, 22, 31, 8, 123000)
AT_MS = 1510871468123


class Case(NamedTuple):
    column: pa.DataType
    held: Any
    json: Any
    json_schema: Any
    #: A schema and a payload.
    connect: tuple[Any, Any]
    #: Its value is `held`.
    avro: Any
    #: Its value is `json`, in Protobuf's JSON form.
    proto: str


def named(kind, name, **more):
    return {"type": kind, "name": name, **more}


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


def plain(column, value, json_schema, connect, avro, proto):
    return Case(column, value, value, json_schema, (connect, value), avro, proto)


CASES = {
    "flag": plain(pa.bool_(), True, "boolean", "boolean", "boolean", "bool"),
    "small": plain(pa.int32(), -(2**31), "integer", "int32", "int", "int32"),
    "large": plain(pa.int64(), 2**63 - 1, "integer", "int64", "long", "int64"),
    "single": plain(pa.float32(), 1.5, "number", "float", "float", "float"),
    "wide": plain(pa.float64(), 0.1, "number", "double", "double", "double"),
    "text": plain(pa.string(), 'é"\n', "string", "string", "string", "string"),
    "price": Case(
        *(pa.decimal128(9, 2), Decimal("-2.56"), "-2.56", "string"),
        (named("bytes", DECIMAL, parameters={"scale": "2"}), "/wA="),
        *(logical("bytes", "decimal", precision=9, scale=2), "string"),
    ),
    "day": Case(
        *(pa.date32(), date(1969, 12, 31), "1969-12-31", "string"),
        *((named("int32", DATE), -1), logical("int", "date"), "string"),
    ),
    "clock": Case(
        *(pa.time64("us"), time(0, 0, 8), "00:00:08", "string"),
        *((named("int32", TIME), 8000), logical("long", "time-micros"), "string"),
    ),
    "local": Case(
        *(pa.timestamp("us"), AT, AT_MS, "integer"),
        *((named("int64", TIMESTAMP), AT_MS), logical("long", "local-timestamp-micros"), "int64"),
    ),
    "instant": Case(
        *(pa.timestamp("us", "UTC"), AT.replace(tzinfo=UTC), "2017-11-16T23:31:08.123+01:00"),
        *("string", (named("int64", TIMESTAMP), AT_MS), logical("long", "timestamp-millis")),
        "google.protobuf.Timestamp",
    ),
    "uid": Case(
        *(pa.uuid(), UUID(ID), ID, "string"),
        *((named("string", "uuid"), ID), logical("string", "uuid"), "string"),
    ),
    "four": Case(
        *(pa.binary(4), b"\0\1\2\3", "AAECAw==", "string"),
        *(("bytes", "AAECAw=="), named("fixed", "Four", size=4), "bytes"),
    ),
    "blob": Case(pa.binary(), b"\xff", "/w==", "string", ("bytes", "/w=="), "bytes", "bytes"),
    "inner": plain(
        *(pa.struct([("n", pa.int64())]), {"n": 7}),
        {"type": "object", "properties": {"n": {"type": "integer"}}},
        {"type": "struct", "fields": [{"field": "n", "type": "int32"}]},
        *(named("record", "Inner", fields=[named("int", "n")]), "Inner"),
    ),
    "items": plain(
        *(pa.list_(pa.int64()), [1, 2], {"type": "array", "items": {"type": "integer"}}),
        {"type": "array", "items": {"type": "int64"}},
        *({"type": "array", "items": "long"}, "repeated int64"),
    ),
    "pairs": plain(
        *(pa.map_(pa.string(), pa.int64()), {"k": 1}),
        {"type": "object", "additionalProperties": {"type": "integer"}},
        {"type": "map", "keys": {"type": "string"}, "values": {"type": "int64"}},
        *({"type": "map", "values": "long"}, "map<string, int64>"),
    ),
}
AS_JSON = {name: case.json for name, case in CASES.items()}


def typed(kind):
    return {"type": kind} if isinstance(kind, str) else kind


def from_json(_url):
    return {}, orjson.dumps(AS_JSON)


def from_envelope(_url):
    fields = [typed(case.connect[0]) | {"field": name} for name, case in CASES.items()]
    payload = {name: case.connect[1] for name, case in CASES.items()}
    envelope = {"schema": {"type": "struct", "fields": fields}, "payload": payload}
    return {"value.converter": "json", "value.converter.schemas.enable": "true"}, envelope


def with_registry(converter, url):
    return {"value.converter": converter, "value.converter.schema.registry.url": url}


def from_avro(url):
    schema = named("record", "Row", fields=[named(case.avro, name) for name, case in CASES.items()])
    schema_id, body = register(url, "types-avro", schema, "AVRO"), io.BytesIO()
    fastavro.schemaless_writer(body, schema, {name: case.held for name, case in CASES.items()})
    return with_registry("avro", url), framed(schema_id, body.getvalue())


def from_protobuf(url):
    fields = (f"{case.proto} {name} = {n};" for n, (name, case) in enumerate(CASES.items(), 1))
    text = f"""syntax = "proto3"; import "google/protobuf/timestamp.proto";
        message Row {{ {" ".join(fields)} }} message Inner {{ int32 n = 1; }}"""
    row = ParseDict(AS_JSON, GetMessageClass(load(text, {}).messages()[0])())
    schema_id = register(url, "types-proto", text, "PROTOBUF")
    return with_registry("protobuf", url), framed(schema_id, b"\0" + row.SerializeToString())


def from_json_schema(url):
    properties = {name: typed(case.json_schema) for name, case in CASES.items()}
    schema_id = register(url, "types-json", {"type": "object", "properties": properties})
    converter = "io.confluent.connect.json.JsonSchemaConverter"
    return with_registry(converter, url), framed(schema_id, orjson.dumps(AS_JSON))


def from_a_string(_url):
    parse = "org.apache.iceberg.connect.transforms.JsonToMapTransform"
    config = {"value.converter": "string", "transforms": "t", "transforms.t.type": parse}
    return config, orjson.dumps(AS_JSON)


@pytest.fixture
def lake(minio, bucket, tmp_path):
    return Lake(minio, bucket, tmp_path)


@pytest.mark.parametrize(
    "source", [from_json, from_envelope, from_avro, from_protobuf, from_json_schema, from_a_string]
)
async def test_every_type_is_filled_by_every_converter(lake, registry, source):  # noqa: F811
    config, record = source(registry.url)
    lake.create(pa.schema([(name, case.column) for name, case in CASES.items()]))
    lake.config |= config | EVOLVE
    lake.send([record])
    await lake.drain()
    expected = {name: case.held for name, case in CASES.items()} | {"pairs": [("k", 1)]}
    assert lake.rows() == [expected | {"uid": ID}]
    assert lake.table().scan().to_arrow().to_pylist() == [expected]


@pytest.mark.parametrize(
    ("converter", "record", "held"),
    [("string", b"a", "a"), ("bytes", b"\xff", b"\xff"), ("long", struct.pack(">q", -5), -5)],
)
async def test_a_plain_value_becomes_a_column_through_a_transform(lake, converter, record, held):
    lake.config |= {
        "value.converter": converter,
        "transforms": "t",
        "transforms.t.type": "org.apache.kafka.connect.transforms.HoistField$Value",
        "transforms.t.field": "line",
    }
    lake.send([record])
    await lake.drain()
    assert lake.rows() == [{"line": held}]


@pytest.mark.parametrize(
    ("unit", "number"),
    [("S", b"-1.000001"), ("ms", b"-1000.001"), ("us", b"-1000001"), ("ns", b"-1000000001")],
)
async def test_numbers_count_the_epoch_unit_in_timestamp_columns_only(lake, unit, number):
    lake.create(pa.schema([("at", pa.list_(pa.timestamp("us"))), ("clock", pa.time64("us"))]))
    lake.config["tailrace.iceberg.epoch.unit"] = unit
    lake.send([b'{"at":[%s],"clock":1000}' % number, b'{"at":[1e19]}'])
    with pytest.raises(Fatal, match=r"offset 1: column at .* out of range"):
        await lake.drain()
    assert lake.rows() == [
        {"at": [datetime(1969, 12, 31, 23, 59, 58, 999999)], "clock": time(0, 0, 1)}
    ]


async def test_keys_of_maps_and_members_of_text_count_as_no_columns(lake):
    item = pa.struct([("a", pa.int64())])
    lake.create(pa.schema([("m", pa.map_(pa.string(), item)), ("text", pa.string())]))
    lake.config |= EVOLVE
    many = {f"k{n}": {"a": n} for n in range(2500)} | {"k0.a": {"b": "x"}}
    lake.send([{"m": many, "text": many, "new": 1}])
    await lake.drain()
    [row] = lake.rows()
    assert dict(row["m"]) == {key: {"a": None, "b": None} | value for key, value in many.items()}
    assert (orjson.loads(row["text"]), row["new"]) == (many, 1)


def envelope(payload, **fields):
    listed = [typed(kind) | {"field": name, "optional": True} for name, kind in fields.items()]
    return {"schema": {"type": "struct", "fields": listed}, "payload": payload}


async def test_aliases_fill_their_column_at_any_depth_and_in_any_case(lake):
    mapping = [
        {"field-id": 1, "names": ["id", "key"]},
        {"field-id": 2, "names": ["l"]},
        {"field-id": 4, "names": ["name", "title"]},
    ]
    lake.create(
        pa.schema([("id", pa.int64()), ("l", pa.list_(pa.struct([("name", pa.string())])))]),
        properties={"schema.name-mapping.default": orjson.dumps(mapping).decode()},
    )
    lake.config |= EVOLVE | from_envelope(None)[0]
    lake.config["iceberg.tables.schema-case-insensitive"] = "true"
    lake.send([{"schema": None, "payload": {"KEY": 0, "l": [{"Title": "a", "more": 1}]}}])
    lake.send([envelope(payload, id="int32", key="int64") for payload in ({"id": 1}, {"key": 2})])
    await lake.drain()
    first = {"id": 0, "l": [{"name": "a", "more": 1}]}
    assert lake.rows() == [first, {"id": 1, "l": None}, {"id": 2, "l": None}]
    assert lake.table().name_mapping().root[0].names == ["id", "key"]


async def test_case_variants_in_one_schema_are_one_column_and_lose_no_value(lake):
    lake.config |= from_envelope(None)[0] | {
        "iceberg.tables.schema-case-insensitive": "true",
        "iceberg.tables.default-partition-by": "ID",
    }
    lake.send([envelope(payload, id="int32", Id="int64") for payload in ({"id": 1}, {"Id": 2**40})])
    await lake.drain()
    assert lake.ids() == [1, 2**40] and lake.table().schema().column_names == ["id"]


async def test_a_map_that_fills_a_struct_adds_columns_to_it(lake):
    lake.create(pa.schema([("s", pa.struct([("a", pa.string())]))]))
    lake.config |= EVOLVE | from_envelope(None)[0]
    texts = {"type": "map", "keys": {"type": "string"}, "values": {"type": "string"}}
    lake.send([envelope({"s": {"a": "x", "b": "y"}}, s=texts)])
    await lake.drain()
    assert lake.rows() == [{"s": {"a": "x", "b": "y"}}]
    assert lake.table().schema().find_type("s.b") == StringType()

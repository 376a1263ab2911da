"""Values with schemas as the rows of a table."""

import io
import random
import uuid
from dataclasses import replace
from datetime import UTC, date, datetime, time
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tailrace.core.columns import Data, Mixed
from tailrace.core.errors import Rejected
from tailrace.core.schemas import (
    DATE,
    DECIMAL,
    INSTANT,
    JSON,
    SCHEMALESS,
    TIME,
    TIMESTAMP,
    UUID,
    Schema,
)
from tailrace.formats.typed.table import field_text, to_table
from tailrace.formats.typed.table_schema import table_schema

INT, LONG, TEXT, BYTES = map(Schema, ("int32", "int64", "string", "bytes"))
DAY, MILLIS = Schema("int32", name=DATE), Schema("int64", name=TIMESTAMP)
NANOS = Schema("int64", name="timestamp-nanos")
STAMP = Schema("struct", name=INSTANT, fields=(("seconds", LONG), ("nanos", INT)))
TZ, LOCAL = pa.timestamp("us", "UTC"), pa.timestamp("us")
ID = uuid.UUID(int=0xABC << 100)


def decimal(scale):
    return Schema("bytes", name=DECIMAL, parameters=(("scale", str(scale)),))


def unscaled(number):
    return number.to_bytes(number.bit_length() // 8 + 1, signed=True)


def struct(**fields):
    return Schema("struct", fields=tuple(fields.items()))


def optional(schema):
    return replace(schema, optional=True)


def data(schema, rows):
    plain = pa.array(rows, _storage(schema.arrow))
    return Data(plain.cast(schema.arrow), schema)


def _storage(kind):
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _storage(field.type)) for field in kind])
    return pa.string() if kind == JSON else kind


def one_field(schema, values):
    return Mixed.of(data(struct(v=schema), [{"v": value} for value in values]))


def in_turn(*groups):
    count = sum(map(len, groups))
    return Mixed([(np.arange(n, count, len(groups)), each) for n, each in enumerate(groups)])


def rows_of(values, schema=None, **options):
    batch = to_table(values, schema or table_schema(values), **options).batch
    batch.validate()
    file = io.BytesIO()
    pq.write_table(pa.table(batch), file)
    return pq.read_table(file).to_pylist()


@pytest.mark.parametrize(
    ("schema", "value", "column", "held"),
    [
        (Schema("boolean"), True, pa.bool_(), True),
        (Schema("int8"), -128, pa.int32(), -128),
        (LONG, -(2**63), pa.int64(), -(2**63)),
        (Schema("uint64"), 2**64 - 1, pa.decimal128(20), Decimal(2**64 - 1)),
        (Schema("float32"), float("inf"), pa.float32(), float("inf")),
        (BYTES, b"\0\xff", pa.binary(), b"\0\xff"),
        (Schema("string", name=UUID), str(ID), pa.uuid(), ID),
        (decimal(2), unscaled(1 - 10**38), pa.decimal128(38, 2), Decimal(f"-{'9' * 36}.99")),
        (decimal(-2), unscaled(12), pa.decimal128(38, 0), Decimal(1200)),
        (decimal(40), unscaled(12), pa.string(), "1.2E-39"),
        (DAY, -1, pa.date32(), date(1969, 12, 31)),
        (Schema("int32", name=TIME), 1001, pa.time64("us"), time(0, 0, 1, 1000)),
        (Schema("int64", name="time-micros"), 7, pa.time64("us"), time(0, 0, 0, 7)),
        (MILLIS, -1, TZ, datetime(1969, 12, 31, 23, 59, 59, 999000, UTC)),
        (NANOS, -1, TZ, datetime(1969, 12, 31, 23, 59, 59, 999999, UTC)),
        (
            Schema("int64", name="local-timestamp-micros"),
            1,
            LOCAL,
            datetime(1970, 1, 1, 0, 0, 0, 1),
        ),
        (STAMP, {"seconds": 1, "nanos": 2000}, TZ, datetime(1970, 1, 1, 0, 0, 1, 2, UTC)),
        (SCHEMALESS, "1.5", pa.float64(), 1.5),
    ],
)
def test_each_type_gets_a_column_that_holds_it(schema, value, column, held):
    values = one_field(optional(schema), [value, None])
    assert table_schema(values) == pa.schema([("v", column)])
    assert rows_of(values) == [{"v": held}, {"v": None}]


@pytest.mark.parametrize(
    ("schema", "value", "column", "held"),
    [
        (INT, 7, pa.int64(), 7),
        (LONG, 7, pa.int32(), 7),
        (LONG, 7, pa.decimal128(3, 2), Decimal("7.00")),
        (LONG, 1000, TZ, datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)),
        (Schema("float32"), 0.5, pa.float64(), 0.5),
        (TEXT, "12", pa.int64(), 12),
        (TEXT, "2024-01-02", pa.date32(), date(2024, 1, 2)),
        (BYTES, ID.bytes, pa.uuid(), ID),
        (BYTES, b"ab", pa.binary(2), b"ab"),
        (BYTES, b"ab", pa.string(), "YWI="),
        # In base64 these bytes are "1234".
        (decimal(0), b"\xd7\x6d\xf8", pa.int64(), -2658824),
        (decimal(2), unscaled(125), pa.decimal128(9, 4), Decimal("1.2500")),
        (decimal(2), unscaled(125), pa.decimal128(9, 1), Decimal("1.3")),
        (decimal(2), unscaled(125), pa.float64(), 1.25),
        (decimal(2), unscaled(125), pa.large_string(), "1.25"),
        (DAY, 1, TZ, datetime(1970, 1, 2, tzinfo=UTC)),
        (DAY, 1, pa.string(), "1970-01-02"),
        (MILLIS, 1, pa.int64(), 1),
        (MILLIS, 1, LOCAL, datetime(1970, 1, 1, 0, 0, 0, 1000)),
        (NANOS, 1, pa.string(), "1970-01-01T00:00:00.000000001Z"),
        (struct(d=decimal(1)), {"d": unscaled(15)}, pa.string(), '{"d":1.5}'),
        (struct(d=decimal(1)), {"d": b"\x0f"}, pa.map_(pa.string(), pa.float64()), [("d", 1.5)]),
        (Schema("map", keys=TEXT, values=INT), [("a", 1)], pa.struct({"a": pa.int64()}), {"a": 1}),
        (Schema("array", values=decimal(1)), [b"\x0f"], pa.string(), "[1.5]"),
    ],
)
def test_a_value_of_another_type_is_converted(schema, value, column, held):
    values = one_field(optional(schema), [None, value])
    assert rows_of(values, pa.schema([("v", column)])) == [{"v": None}, {"v": held}]


@pytest.mark.parametrize(
    ("schema", "value", "column"),
    [
        (LONG, 2**31, pa.int32()),
        (Schema("uint64"), 2**63, pa.int64()),
        (Schema("float64"), 1.5, pa.int64()),
        (Schema("float64"), 1e300, pa.float32()),
        (TEXT, "secret", pa.uuid()),
        (BYTES, b"\xd7\x6d\xf8", pa.int64()),
        (BYTES, b"\xd7\x6d\xf8", pa.decimal128(9)),
        (BYTES, b"abc", pa.binary(2)),
        (decimal(2), unscaled(1000), pa.decimal128(3, 2)),
        (decimal(0), unscaled(10), pa.decimal128(3, 2)),
        (decimal(2), unscaled(125), pa.int64()),
        (decimal(2), unscaled(125), pa.binary()),
        (MILLIS, 2**62, TZ),
        (MILLIS, 86_400_000, pa.date32()),
        (MILLIS, 1, pa.time64("us")),
        (DAY, 2**31 - 1, pa.date32()),
        (Schema("int32", name=TIME), 86_400_000, pa.time64("us")),
        (Schema("int32", name=TIME), 1, TZ),
        (STAMP, {"seconds": 2**62, "nanos": 0}, TZ),
        (Schema("array", values=LONG), [1, 2**40], pa.list_(pa.int32())),
        (INT, 1, pa.struct({"a": pa.int32()})),
    ],
)
def test_a_value_that_would_be_changed_is_rejected(schema, value, column):
    with pytest.raises(Rejected, match="column v") as raised:
        to_table(
            one_field(optional(schema), [None, value, None, value]), pa.schema([("v", column)])
        )
    assert list(raised.value.rows) == [1, 3] and "secret" not in str(raised.value)


def test_one_pass_finds_the_bad_rows_of_every_column_and_schema():
    wide = data(
        struct(a=LONG, b=optional(LONG)), [{"a": 2**40, "b": 1}, {"a": 1}, {"a": 1, "b": 1}]
    )
    values = in_turn(wide, data(TEXT, ["x", "y"]))
    with pytest.raises(Rejected) as raised:
        to_table(values, pa.schema([("a", pa.int32()), pa.field("b", pa.int64(), False)]))
    words = ["out of range", "not a struct", "required", "not a struct"]
    assert raised.value.rows == [0, 1, 2, 3]
    assert all(map(str.__contains__, raised.value.reasons, words))


def test_versions_of_a_schema_keep_their_order_and_make_a_union():
    old = data(struct(id=INT, gone=TEXT), [{"id": 0, "gone": "a"}, {"id": 2, "gone": "b"}])
    new = data(struct(id=LONG, blank=optional(DAY), none=struct()), [{"id": 2**40, "none": {}}])
    values = in_turn(old, new)
    required = pa.field("id", pa.int64(), nullable=False)
    assert table_schema(values) == pa.schema([required, ("gone", "string"), ("blank", "date32")])
    assert table_schema(values, all_optional=True).field("id").nullable
    assert [row["id"] for row in rows_of(values)] == [0, 2**40, 2]


def test_only_fields_that_hold_something_are_reported_as_left_out():
    schema = struct(ID=INT, blank=optional(INT), s=struct(a=INT, b=INT), j=SCHEMALESS)
    values = Mixed.of(data(schema, [{"ID": 1, "s": {"a": 1, "b": 2}, "j": '{"x":1,"y":2}'}]))
    table = pa.schema(
        {"id": "int32", "s": pa.struct({"a": "int32"}), "j": pa.struct({"x": "int32"})}
    )
    assert to_table(values, table).unknown == {"ID", "s.b", "j.y"}
    assert rows_of(values, table, case_insensitive=True) == [
        {"id": 1, "s": {"a": 1}, "j": {"x": 1}}
    ]


def test_types_that_a_transform_noted_count_in_json():
    inner = Schema("json", True, fields=(("at", optional(MILLIS)),))
    notes = (("price", optional(decimal(2))), ("n", optional(INT)), ("s", inner))
    rows = ['{"id":1,"price":"1234","n":2,"s":{"at":0,"x":"y"}}', '{"id":2}']
    values = Mixed.of(data(Schema("json", True, fields=notes), rows))
    assert table_schema(values).field("n").type == pa.int32()
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    assert rows_of(values) == [
        {"id": 1, "price": Decimal("-26588.24"), "n": 2, "s": {"at": epoch, "x": "y"}},
        {"id": 2, "price": None, "n": None, "s": None},
    ]
    assert not to_table(values, table_schema(values)).unknown
    assert field_text(values, ["price"]).to_pylist() == ["-26588.24", None]
    assert field_text(values, ["s", "x"]).to_pylist() == ["y", None]


def test_json_inside_lists_and_maps_is_inferred():
    texts = pa.ExtensionArray.from_storage(JSON, pa.array(['{"a":1}', "null", '{"b":[true]}']))
    lists = pa.ListArray.from_arrays([0, 2, 3], texts)
    maps = pa.MapArray.from_arrays([0, 0, 1], ["k"], texts[2:])
    schema = struct(
        l=Schema("array", values=SCHEMALESS), m=Schema("map", keys=TEXT, values=SCHEMALESS)
    )
    values = Mixed.of(Data(pa.StructArray.from_arrays([lists, maps], ["l", "m"]), schema))
    assert rows_of(values) == [
        {"l": [{"a": 1, "b": None}, None], "m": []},
        {"l": [{"a": None, "b": [True]}], "m": [("k", {"b": [True]})]},
    ]


def test_a_path_leads_through_structs_maps_and_json():
    values = in_turn(
        data(struct(m=struct(k=INT)), [{"m": {"k": 7}}]),
        data(struct(m=Schema("map", keys=TEXT, values=TEXT)), [{"m": [("k", "a")]}]),
        data(struct(m=SCHEMALESS), [{"m": '{"k":true}'}]),
        data(struct(m=TEXT), [{"m": '{"k":1}'}]),
        data(SCHEMALESS, [None]),
    )
    assert field_text(values, ["m", "k"]).to_pylist() == ["7", "a", "true", None, None]


def random_schema(rng, depth):
    kind = rng.choice(["int64", "string", "boolean"] + ["struct", "array", "map"] * depth)
    inner = {}
    if kind == "struct":
        inner["fields"] = tuple((name, random_schema(rng, depth - 1)) for name in "ab")
    elif kind in ("array", "map"):
        inner = {"values": random_schema(rng, depth - 1), "keys": INT if kind == "map" else None}
    return Schema(kind, rng.random() < 0.5, **inner)


def random_value(rng, schema):
    if schema.optional and rng.random() < 0.4:
        return None
    if schema.fields:
        return {name: random_value(rng, field) for name, field in schema.fields}
    if schema.values:
        items = [random_value(rng, schema.values) for _ in range(rng.randrange(3))]
        return list(enumerate(items)) if schema.keys else items
    return rng.choice(
        {"int64": [0, -5], "string": ["", "é"], "boolean": [True, False]}[schema.type]
    )


@pytest.mark.parametrize("seed", range(4))
def test_required_fields_under_nulls_survive_parquet_at_any_depth(seed):
    rng = random.Random(seed)
    for _ in range(40):
        schema = struct(v=random_schema(rng, 3))
        rows = [random_value(rng, schema) for _ in range(rng.choice([2, 12]))]
        sliced = Data(data(schema, rows).array[1:], schema)
        assert rows_of(Mixed.of(sliced)) == rows[1:]
        assert rows_of(in_turn(sliced, sliced))[::2] == rows[1:]

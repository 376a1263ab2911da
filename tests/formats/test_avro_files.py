"""Avro container files, read by fastavro, Apache's library and DuckDB."""

import gzip
import io
import json
import random
import tracemalloc
from dataclasses import replace
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import get_args

import avro.schema
import fastavro
import numpy as np
import pyarrow as pa
import pytest
import zstandard
from aiokafka.codec import snappy_decode

from tailrace.core import headers
from tailrace.core.columns import Mixed
from tailrace.core.errors import Rejected
from tailrace.core.schemas import (
    DATE,
    DECIMAL,
    INSTANT,
    MAX_SCHEMA_DEPTH,
    OPTIONAL_BYTES,
    OPTIONAL_STRING,
    PRECISION_PARAMETER,
    SCHEMALESS,
    TIME,
    TIMESTAMP,
    Schema,
)
from tailrace.formats.binary.avro import AvroMapping, avro_decoder
from tailrace.formats.compression import CODECS
from tailrace.formats.files.avro import AIVEN_ROW_NAME, BLOCK_BYTES, AvroCodec, AvroFiles
from tailrace.formats.files.avro_schema import SchemaOptions
from tailrace.formats.files.table import Table
from tests.formats.binary.test_avro_random import case
from tests.support.avro_files import avro_schema_of, read_avro, records_of, struct, typed, written
from tests.support.binary import comparable, random_integer, random_text, zigzag
from tests.support.iceberg import duck

CONFLUENT = "io.confluent.connect.avro"
INT, TEXT = Schema("int32"), Schema("string")
BARE = AvroFiles(Table(("value",), True), options=SchemaOptions(enhanced=True), bare=True)
ENUM = Schema(
    "string",
    parameters=((f"{CONFLUENT}.Enum", "a.Suit"), *((f"{CONFLUENT}.Enum.{s}", s) for s in "HS")),
)
FIXED = Schema("bytes", name="a.Two", parameters=(("connect.fixed.size", "2"),))


def union(*branches, optional=False):
    fields = {f"b{n}": replace(branch, optional=True) for n, branch in enumerate(branches)}
    return struct(fields, name=f"{CONFLUENT}.Union", optional=optional)


def decimal(scale, precision=None):
    stated = ((PRECISION_PARAMETER, str(precision)),) if precision else ()
    return Schema("bytes", name=DECIMAL, parameters=(("scale", str(scale)), *stated))


def through(schema, values, files=BARE):
    """The Avro schema, which Apache's stricter parser must take too, and the values read back."""
    data = written(files, records_of(typed(schema, values)))
    avro.schema.parse(json.dumps(definition := avro_schema_of(data)))
    return definition, read_avro(data)


def random_schema(rng, depth):
    kind = rng.choice(["struct", "struct", "array", "map", None]) if depth else None
    traits = {"optional": rng.random() < 0.4}
    if kind == "struct":
        names = rng.sample(["a", "b", "a_b", "c", "d"], rng.randrange(5))
        name = rng.choice([None, "R", "n.R", "n.R2", "m.n.R", "string", "é-1..x"])
        return struct({n: random_schema(rng, depth - 1) for n in names}, name=name, **traits)
    if kind:
        keys = rng.choice([TEXT, OPTIONAL_STRING, INT]) if kind == "map" else None
        return Schema(kind, keys=keys, values=random_schema(rng, depth - 1), **traits)
    scalars = "boolean int8 int16 int32 int64 uint64 float32 float64 string bytes json"
    return Schema(rng.choice(scalars.split()), **traits)


def random_value(rng, schema):
    """As it is stored, and as fastavro should read it."""
    if schema.optional and rng.random() < 0.3:
        return None, None
    if schema.type == "struct":
        pairs = {name: random_value(rng, field) for name, field in schema.fields}
        return tuple({name: pair[side] for name, pair in pairs.items()} for side in (0, 1))
    if schema.values:
        pairs = [random_value(rng, schema.values) for _ in range(rng.randrange(4))]
        stored, read = ([pair[side] for pair in pairs] for side in (0, 1))
        if not schema.keys:
            return stored, read
        keys = [n if schema.keys == INT else str(n) for n in range(len(pairs))]
        entries = [{"key": key, "value": item} for key, item in zip(keys, read, strict=True)]
        as_map = dict(zip(keys, read, strict=True))
        return list(zip(keys, stored, strict=True)), as_map if schema.keys == TEXT else entries
    if "int" in schema.type:
        limits = np.iinfo(schema.type)
        return (min(random_integer(rng, limits.min, limits.max), limits.max),) * 2
    value = {
        "boolean": rng.random() < 0.5,
        "float32": rng.choice([rng.randint(-999, 999) / 8, float("nan")]),
        "float64": rng.uniform(-1e300, 1e300),
        "string": random_text(rng),
        "bytes": rng.randbytes(rng.choice([0, 1, 63, 64])),
        "json": '{"a":[1]}',
    }[schema.type]
    return value, value


def test_random_schemas_and_values_are_read_back():
    for seed in range(250):
        rng = random.Random(seed)
        schema = struct({"v": random_schema(rng, 4), "w": random_schema(rng, 2)})
        stored, expected = zip(*(random_value(rng, schema) for _ in range(8)), strict=True)
        assert comparable(through(schema, stored)[1]) == comparable(list(expected)), seed


def test_what_the_avro_converter_read_is_written_as_it_came():
    for seed in range(150):
        _, schema, _, payloads, decoder = case(seed)
        data = written(BARE, records_of(Mixed.of(decoder(pa.array(payloads)))))
        originals = [fastavro.schemaless_reader(io.BytesIO(each), schema) for each in payloads]
        assert comparable(read_avro(data)) == comparable(originals), seed


def test_numbers_take_the_fewest_bytes_at_every_boundary():
    edges = [sign * 2**bits + step for bits in range(63) for sign in (1, -1) for step in (-1, 0)]
    numbers = [*edges, 2**63 - 1, -(2**63)]
    data = written(BARE, records_of(typed(Schema("int64"), numbers)))
    assert data[:-16].endswith(b"".join(map(zigzag, numbers)))
    assert read_avro(data) == numbers


def test_the_schema_is_confluents():
    fields = {
        "small": Schema("int8"),
        "note": OPTIONAL_STRING,
        "level": Schema("int32", optional=True, default="0"),
        "raw": Schema("bytes", default='"/w=="'),
        "inner": struct({}),
    }
    schema = struct(fields, name="shop.Order", version=3, doc="An order")
    value = {"small": -1, "note": None, "level": None, "raw": b"", "inner": {}}
    level, raw = {"type": "int", "connect.default": 0}, {"type": "bytes", "connect.default": "ÿ"}
    inner = {"type": "record", "name": "ConnectDefault", "namespace": CONFLUENT, "fields": []}
    definition, read = through(schema, [value])
    assert read == [value], "a null must not become the default"
    assert definition == {
        "type": "record",
        "name": "Order",
        "namespace": "shop",
        "fields": [
            {"name": "small", "type": {"type": "int", "connect.type": "int8"}},
            {"name": "note", "type": ["null", "string"], "default": None},
            {"name": "level", "type": [level, "null"], "default": 0},
            {"name": "raw", "type": raw, "default": "ÿ"},
            {"name": "inner", "type": inner},
        ],
        "connect.doc": "An order",
        "connect.version": 3,
        "connect.name": "shop.Order",
    }
    assert avro_decoder(json.dumps(definition), AvroMapping()).schema == schema
    plain = replace(BARE, options=SchemaOptions(metadata=False))
    assert '"connect.' not in json.dumps(through(schema, [value], plain)[0])


@pytest.mark.parametrize(
    ("schema", "text", "expected"),
    [
        (Schema("array", values=INT), "[1,2]", [1, 2]),
        (Schema("map", keys=TEXT, values=INT), '{"a":1}', {"a": 1}),
        (Schema("map", keys=INT, values=INT), "[]", []),
        (struct({"a-": INT, "b": OPTIONAL_STRING}), '{"a-":1}', {"a_": 1, "b": None}),
        (union(INT, TEXT), '{"b0":4}', 4),
        (ENUM, '"S"', "S"),
        (SCHEMALESS, "[1]", "[1]"),
        (union(INT, TEXT), '{"b1":"x"}', "dropped"),
        (Schema("array", values=OPTIONAL_STRING), '["a"]', "dropped"),
        (Schema("float64"), '"NaN"', "dropped"),
        (ENUM, '"X"', "dropped"),
    ],
)
def test_a_default_is_kept_if_avro_can_express_it(schema, text, expected):
    holder = Schema("array", values=struct({"f": replace(schema, default=text)}))
    assert through(holder, [[]])[0]["items"]["fields"][0].get("default", "dropped") == expected


def test_defaults_at_every_level_of_the_deepest_schema():
    schema, value = INT, 1
    for _ in range(MAX_SCHEMA_DEPTH - 1):
        value = {"f": value}
        schema = struct({"f": schema}, optional=True, default=json.dumps(value))
    assert read_avro(written(BARE, records_of(typed(schema, [value])))) == [value]


def test_names_that_avro_does_not_allow_are_replaced_and_stay_distinct():
    names = ["a-b", "a_b", "a.b", "1st", "", "é", "a b"]
    schema = struct(dict.fromkeys(names, INT), name="my-db.2024.t")
    definition, [read] = through(schema, [{name: n for n, name in enumerate(names)}])
    assert read == {"a_b2": 0, "a_b": 1, "a_b3": 2, "x1st": 3, "x": 4, "x_C3_A9": 5, "a_b4": 6}
    assert (definition["namespace"], definition["connect.name"]) == ("my_db.x2024", schema.name)


def test_a_repeated_type_is_defined_once_and_its_namesake_is_numbered():
    row, other = struct({"id": INT}, name="db.Value"), struct({"id": TEXT}, name="db.Value")
    schema = struct({"before": replace(row, optional=True), "after": row, "other": other})
    value = {"before": None, "after": {"id": 1}, "other": {"id": "x"}}
    definition, read = through(schema, [value])
    _, after, namesake = (field["type"] for field in definition["fields"])
    assert (after, namesake["name"], read) == ("db.Value", "Value2", [value])


@pytest.mark.filterwarnings("ignore:Unknown timestamp-nanos")
@pytest.mark.parametrize(
    ("schema", "stored", "expected"),
    [
        (Schema("int32", name=DATE), 1, date(1970, 1, 2)),
        (Schema("int32", name=TIME), 1000, time(0, 0, 1)),
        (Schema("int64", name=TIMESTAMP), 1000, datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)),
        (Schema("int64", name="time-micros"), 7, time(microsecond=7)),
        (Schema("string", name=DATE), "x", "x"),
        (decimal(2), b"\xff\x38", Decimal("-2.00")),
        (decimal(1, 5), b"\x0f", Decimal("1.5")),
        (decimal(-2), b"\x01", b"\x01"),
        (Schema("uint64"), 2**64 - 1, Decimal(2**64 - 1)),
        (
            struct({"seconds": Schema("int64"), "nanos": INT}, name=INSTANT),
            {"seconds": 1, "nanos": 2999},
            1_000_002_999,
        ),
    ],
)
def test_logical_types(schema, stored, expected):
    assert through(replace(schema, optional=True), [stored, None])[1] == [expected, None]


def test_enums_are_strings_unless_enhanced_and_unions_that_avro_forbids_are_records():
    schema, values = union(TEXT, ENUM), [{"b0": "H", "b1": None}, {"b0": None, "b1": "S"}]
    definition, read = through(schema, values)
    assert (definition[1]["symbols"], read) == (["H", "S"], ["H", "S"])
    definition, read = through(schema, values, replace(BARE, options=SchemaOptions()))
    assert (definition["type"], read) == ("record", values)


@pytest.mark.parametrize(
    ("schema", "good", "bad", "reason"),
    [
        (INT, 1, None, "null where its schema allows none"),
        (ENUM, "H", "masked", "not a symbol"),
        (FIXED, b"ab", b"", "its 2 bytes"),
        (union(INT, TEXT), {"b0": 1}, {"b0": 1, "b1": ""}, "several of its branches"),
        (union(INT, TEXT), {"b0": 1}, {}, "none of its branches"),
    ],
)
def test_a_value_that_its_type_cannot_hold_is_rejected_before_writing(schema, good, bad, reason):
    lists = Schema("array", True, values=struct({"f": schema}, optional=True))
    values = [[{"f": good}, None], None, [{"f": good}, {"f": bad}], []]
    with pytest.raises(Rejected, match=reason) as raised:
        BARE.shapes(records_of(typed(lists, values)))
    assert list(raised.value.rows) == [2]


def test_every_field_with_schemaless_json_tombstones_and_null_headers():
    fields = ("timestamp", "key", "value", "offset", "headers")
    records = records_of(
        typed(SCHEMALESS, ['{"a":1}', None]),
        key=typed(OPTIONAL_STRING, [None, "k"]),
        headers=headers.closed(np.array([0, 0, 2]), pa.array([b"h", b"i"]), pa.array(["1", None])),
    )
    data = written(AvroFiles(Table(fields, True, AIVEN_ROW_NAME)), records)
    assert [list(row.items()) for row in read_avro(data)] == [
        list(zip(fields, row, strict=True))
        for row in [(1000, None, '{"a":1}', 0, {}), (1001, "k", None, 1, {"h": "1", "i": None})]
    ]
    assert avro_schema_of(data)["namespace"] == "io.aiven.avro.output.schema"


@pytest.mark.parametrize("files", [BARE, AvroFiles(Table(("value",), False))])
def test_tombstones_among_required_structs_get_a_file_of_their_own(files):
    records = records_of(typed(struct({"a": INT}), [{"a": 1}, None, {"a": 2}]))
    codes = files.shapes(records).codes
    assert codes[0] == codes[2] != codes[1]
    assert read_avro(written(files, records.take(np.array([0, 2])))) == [{"a": 1}, {"a": 2}]
    tombstone = None if files.bare else {"value": None}
    assert read_avro(written(files, records.take(np.array([1])))) == [tombstone]


@pytest.fixture
def other_codecs(monkeypatch):
    """fastavro has no Zstandard library here, so it gets one."""

    def read_block(decoder):
        return io.BytesIO(zstandard.decompress(decoder.read_bytes()))

    monkeypatch.setitem(fastavro._read_py.BLOCK_READERS, "zstandard", read_block)


@pytest.mark.parametrize("codec", get_args(AvroCodec))
def test_codecs_with_blocks_across_batches(codec, other_codecs):
    values = [b"%d" % n * (n % 50) for n in range(3000)] + [b"x" * 3 * BLOCK_BYTES, None]
    records = records_of(typed(OPTIONAL_BYTES, values))
    batches = [records.between(start, start + 700) for start in range(0, len(values), 700)]
    data = written(replace(BARE, block_codec=codec), *batches)
    blocks = list(fastavro._read_py.block_reader(io.BytesIO(data)))
    assert [value for block in blocks for value in block] == values
    assert {block.codec for block in blocks} == {codec}
    assert 4 < len(blocks) < 8
    assert (len(data) < records.nbytes / 3) == (codec != "null")


@pytest.mark.parametrize(
    ("name", "unwrap"),
    [
        ("gzip", gzip.decompress),
        ("snappy", snappy_decode),
        ("zstd", lambda data: zstandard.ZstdDecompressor().decompressobj().decompress(data)),
    ],
)
def test_the_whole_file_is_wrapped_on_top_of_its_codec(name, unwrap):
    files = replace(BARE, block_codec="deflate", codec=CODECS[name])
    assert read_avro(unwrap(written(files, records_of(typed(INT, [1, 2]))))) == [1, 2]


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy"])
def test_duckdb_reads_a_file(codec, tmp_path):
    fields = {
        "id": Schema("int64"),
        "raw": OPTIONAL_BYTES,
        "day": Schema("int32", True, DATE),
        "tags": Schema("array", values=TEXT),
        "counts": Schema("map", keys=TEXT, values=INT),
        "inner": struct({"suit": ENUM}, name="Inner"),
    }
    row = {"raw": b"\xff", "day": 1, "tags": ["a"], "counts": [("k", 2)], "inner": {"suit": "S"}}
    records = records_of(typed(struct(fields), [{"id": n, **row} for n in range(9000)]))
    (path := tmp_path / "a.avro").write_bytes(written(replace(BARE, block_codec=codec), records))
    rows = duck().execute("FROM read_avro(?)", [str(path)]).fetchall()
    rest = (b"\xff", date(1970, 1, 2), ["a"], {"k": 2}, {"suit": "S"})
    assert rows == [(n, *rest) for n in range(9000)]


def test_a_small_open_file_is_cheap_however_long_its_schema():
    files = replace(BARE, block_codec="zstandard", codec=CODECS["gzip"])
    records = records_of(typed(struct({"a": TEXT}, doc="long " * 9999), [{"a": "x" * 100}]))
    written(files, records)
    tracemalloc.start()
    try:
        encoders = [files.open() for _ in range(200)]
        for encoder in encoders:
            encoder.write(records)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 2000 * len(encoders)
    assert encoders[0].nbytes >= 100

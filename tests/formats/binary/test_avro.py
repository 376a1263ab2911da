"""How Avro schemas are mapped, and what becomes of bad schemas and records."""

import io
import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import fastavro
import pyarrow as pa
import pytest

from tailrace.core.errors import Rejected
from tailrace.core.schemas import DATE, DECIMAL, JSON, TIME, TIMESTAMP, UUID
from tailrace.formats.binary.avro import AvroMapping, avro_decoder
from tailrace.formats.typed.logical import to_logical
from tailrace.formats.typed.read import from_json
from tests.support.binary import outcomes, reason, values, zigzag

AVRO = "io.confluent.connect.avro"
COLOUR = {"type": "enum", "name": "shop.Colour", "symbols": ["RED", "BLUE"]}


def record(name="R", /, **fields):
    declared = [
        {"name": field} | (kind[0] if isinstance(kind, tuple) else {"type": kind})
        for field, kind in fields.items()
    ]
    return {"type": "record", "name": name, "fields": declared}


def field(kind, **more):
    return ({"type": kind, **more},)


def array(items):
    return {"type": "array", "items": items}


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


def decoder(schema, version=None, **config):
    mapping, _ = AvroMapping.parse({name.replace("_", "."): v for name, v in config.items()})
    return avro_decoder(json.dumps(schema), mapping, version=version)


def encoded(schema, *records):
    payloads = []
    for each in records:
        fastavro.schemaless_writer(out := io.BytesIO(), schema, each)
        payloads.append(out.getvalue())
    return payloads


def test_logical_types_stay_exact():
    moment = datetime(2026, 3, 4, 5, 6, 7, 123456, UTC)
    cases = {
        "day": (logical("int", "date"), DATE, date(1969, 12, 31)),
        "ms": (logical("int", "time-millis"), TIME, time(1, 2, 3, 4000)),
        "us": (logical("long", "time-micros"), "time-micros", moment.time()),
        "at": (logical("long", "timestamp-millis"), TIMESTAMP, moment.replace(microsecond=5000)),
        "fine": (logical("long", "timestamp-micros"), "timestamp-micros", moment),
        "local": (
            logical("long", "local-timestamp-micros"),
            "local-timestamp-micros",
            moment.replace(tzinfo=None),
        ),
        "id": (logical("string", "uuid"), UUID, "123e4567-e89b-12d3-a456-426614174000"),
        "big": (logical("bytes", "decimal", precision=38, scale=9), DECIMAL, Decimal("-1e25")),
        "fixed": (
            logical("fixed", "decimal", precision=9, scale=2, size=6) | {"name": "F"},
            DECIMAL,
            Decimal("-0.01"),
        ),
        "unknown": (logical("long", "date"), None, 7),
    }
    schema = record(**{name: kind for name, (kind, _, _) in cases.items()})
    value = {name: each for name, (_, _, each) in cases.items()}
    data = decoder(schema)(pa.array(encoded(schema, value)))
    assert [each.name for _, each in data.schema.fields] == [name for _, name, _ in cases.values()]
    assert to_logical(data).to_pylist() == [value]


def test_connects_metadata_comes_back():
    tiny = {"type": "int", "connect.type": "int8", "connect.default": 3, "connect.doc": "Small"}
    money = logical("bytes", "decimal", scale=-2, precision=64) | {"connect.name": DECIMAL}
    micros = logical("long", "timestamp-micros") | {"connect.name": "io.debezium.time.Micro"}
    schema = record(
        "shop.Order",
        tiny=["null", tiny],
        money=money,
        micros=micros | {"connect.version": 1, "connect.parameters": {"column": "T"}},
        colour=field(COLOUR, doc="Paint", default="BLUE"),
    ) | {"doc": "An order"}
    mapped = decoder(schema, version=4).schema
    tiny, money, micros, colour = dict(mapped.fields).values()
    assert (mapped.name, mapped.version, mapped.optional) == ("shop.Order", 4, False)
    assert dict(mapped.parameters) == {
        f"{AVRO}.record.doc": "An order",
        f"{AVRO}.field.doc.colour": "Paint",
    }
    assert (tiny.type, tiny.optional, tiny.default, tiny.doc) == ("int8", True, "3", "Small")
    assert (money.name, money.parameters) == (DECIMAL, (("scale", "-2"),))
    assert (micros.name, micros.version) == ("io.debezium.time.Micro", 1)
    assert micros.parameter("column") == "T"
    assert (colour.type, colour.name, colour.default) == ("string", "shop.Colour", '"BLUE"')
    assert colour.parameter(f"{AVRO}.Enum.RED") == "RED"

    bare = decoder(schema | {"connect.version": 9}, version=4, connect_meta_data="false").schema
    assert (bare.version, bare.parameters, bare.fields[2][1].parameters) == (9, (), ())
    assert decoder(record(f"{AVRO}.ConnectDefault2")).schema.name is None


def test_a_type_named_like_a_logical_one_is_ordinary():
    schema = record("uuid", at={"type": "string", "connect.name": TIMESTAMP})
    mapped = decoder(schema).schema
    assert (mapped.name, mapped.fields[0][1].name) == (None, None)


@pytest.mark.parametrize(
    ("kind", "default", "expected"),
    [
        ("bytes", "\xff\0", b"\xff\0"),
        ("double", 1, 1.0),
        (array("long"), [2**63 - 1], [2**63 - 1]),
        ({"type": "map", "values": ["null", "int"]}, {"a": None}, [("a", None)]),
        (record("In", a="int", b=field("int", default=2)), {"a": 1}, {"a": 1, "b": 2}),
        (["int", "string"], 5, {"int": 5, "string": None}),
        (["string", "null"], "dropped", None),
        ("int", 2**31, None),
        ("int", True, None),
        ("string", 5, None),
        (record("In", a="int"), {}, None),
    ],
)
def test_defaults_are_kept_if_they_fit(kind, default, expected):
    [(_, mapped)] = decoder(record(x=field(kind, default=default))).schema.fields
    if expected is None:
        assert mapped.default is None
    else:
        text = pa.array([mapped.default], JSON)
        assert from_json(text, mapped, null_takes_default=False).to_pylist() == [expected]


def test_an_explicit_null_stays_null():
    schema = record(x=field([{"type": "int", "connect.default": 5}, "null"], default=5), y="null")
    assert values(decoder(schema), [b"\2"]) == [{"x": None, "y": None}]


@pytest.mark.parametrize(
    ("config", "names"),
    [
        ({}, ["int", "Colour", "array"]),
        ({"enhanced_avro_schema_support": "true"}, ["int", "shop.Colour", "array"]),
        ({"generalized_sum_type_support": "true"}, [f"connect_union_field_{n}" for n in (1, 2, 3)]),
    ],
)
def test_a_union_is_a_struct_of_its_branches(config, names):
    read = decoder(["null", logical("int", "date"), COLOUR, array("int")], **config)
    assert read.schema.optional
    assert values(read, [b"\0", b"\4\2", b"\6\0"]) == [
        None,
        dict(zip(names, [None, "BLUE", None], strict=True)),
        dict(zip(names, [None, None, []], strict=True)),
    ]


def test_a_union_of_one_is_its_branch_unless_asked():
    assert values(decoder(["int"]), [b"\0\2"]) == [1]
    assert values(decoder(["int"], flatten_singleton_unions="false"), [b"\0\2"]) == [{"int": 1}]


def test_entry_arrays_are_maps_whose_last_key_wins():
    schema = array(record(f"{AVRO}.MapEntry", value="string", key=["null", "int"]))
    entries = [{"key": key, "value": value} for key, value in [(1, "a"), (2, "b"), (1, "c")]]
    good, bad = encoded(schema, entries, [{"key": None, "value": "x"}])
    assert values(decoder(schema), [good, good]) == [{1: "c", 2: "b"}] * 2
    assert reason(decoder(schema), bad, good) == "a map has a null key"

    entry = record("E", key=record("K", n="int"), value="int")
    schema = array(entry | {"connect.internal.type": "MapEntry"})
    payloads = encoded(schema, [{"key": {"n": 1}, "value": value} for value in (1, 2)])
    assert decoder(schema)(pa.array(payloads)).array.to_pylist() == [[({"n": 1}, 2)]]


def test_anything_is_the_value_that_it_wraps():
    name = f"{AVRO}.Anything"
    kinds = {"long": "long", "string": "string", "array": array(name)}
    kinds["map"] = array(record(f"{AVRO}.MapEntry", key=name, value=name))
    schema = record(name, **{member: ["null", kind] for member, kind in kinds.items()})

    def wrap(value):
        if isinstance(value, dict):
            held = {"map": [{"key": wrap(k), "value": wrap(v)} for k, v in value.items()]}
        elif isinstance(value, list):
            held = {"array": list(map(wrap, value))}
        else:
            held = {"string" if isinstance(value, str) else "long": value}
        return dict.fromkeys(kinds) | held

    payloads = encoded(schema, *map(wrap, [{"a": [1, None, {}], "b": "c"}, 5, {1: "x", "y": 2}]))
    assert values(decoder(schema), payloads) == [
        '{"a":[1,null,{}],"b":"c"}',
        "5",
        '[[1,"x"],["y",2]]',
    ]


def test_blocks_may_be_several_and_sized():
    blocks = zigzag(-2) + zigzag(2) + b"\2\4" + zigzag(1) + b"\6" + b"\0"
    assert values(decoder(array("int")), [blocks]) == [[1, 2, 3]]


def test_the_recursive_part_is_json():
    schema = record("Node", n="int", kids=array("Node"), next=["null", record("B", to=["Node"])])

    def tree(depth):
        kids = [tree(depth - 1) for _ in range(depth)]
        return {"n": depth, "kids": kids, "next": {"to": kids[0]} if depth % 2 else None}

    for expected, found in zip(
        trees := [tree(4), tree(0), tree(3)],
        values(decoder(schema), encoded(schema, *trees)),
        strict=True,
    ):
        assert list(map(json.loads, found["kids"])) == expected["kids"]
        assert (found["next"] and {"to": json.loads(found["next"]["to"])}) == expected["next"]


@pytest.mark.parametrize(
    ("kind", "good", "bad", "why"),
    [
        ("long", b"\2", b"", "the data ends too soon"),
        ("long", b"\2", b"\x80", "the data ends too soon"),
        ("long", b"\2", b"\xff" * 9 + b"\2", "a varint has more than 64 bits"),
        ("int", b"\2", zigzag(2**31), "the number does not fit an int32"),
        ({"type": "int", "connect.type": "int8"}, b"\2", zigzag(128), "does not fit an int8"),
        ("double", bytes(8), bytes(7), "the data ends too soon"),
        ("boolean", b"\1", b"\2", "a boolean is neither 0 nor 1"),
        ("string", b"\2a", b"\1", "a length is negative"),
        ("string", b"\2a", zigzag(2**62) + b"a", "the data ends too soon"),
        ("string", b"\2a", b"\2\xc3", "not valid UTF-8"),
        (["null", "int"], b"\0", b"\4", "the union has no branch with that index"),
        (["null", "int"], b"\0", b"\1", "the union has no branch with that index"),
        (COLOUR, b"\0", b"\4", "the enum has no symbol with that index"),
        (logical("int", "time-millis"), b"\0", b"\1", "the time is not within a day"),
        (logical("bytes", "decimal"), b"\2\0", b"\0", "the decimal has no bytes"),
        (array("int"), b"\0", b"\1\4\2\0\0", "a block's size does not match its items"),
        (array("null"), b"\4\0", zigzag(2**60) + b"\0", "would expand beyond"),
        (array("null"), b"\4\0", zigzag(-(2**63)) + b"\0\0", "would expand beyond"),
        (array(record("E")), b"\4\0", zigzag(4000) * 100 + b"\0", "would expand beyond"),
        (array(array("null")), b"\0", b"\x7e" + (zigzag(999) + b"\0") * 63, "would expand beyond"),
        (["null", "R"], b"\2" * 199 + b"\0", b"\2" * 200 + b"\0", "more than 200 levels deep"),
    ],
)
def test_a_bad_record_is_rejected_alone(kind, good, bad, why):
    found = reason(decoder(record(x=kind)), bad, good)
    assert why in found
    assert found.startswith(("field x: ", "field R.x: "))


def test_trailing_bytes_are_refused_unless_asked():
    assert "avro.fail.on.trailing.data=false" in reason(decoder("int"), b"\2\2", b"\2")
    assert values(decoder("int", avro_fail_on_trailing_data="false"), [b"\2\2", b"\4"]) == [1, 2]


def test_each_bad_row_has_its_own_reason():
    read = decoder(record(a="string", b=array("string")))
    found = outcomes(read, [b"\2\xff\0", b"\0\0", b"\0\4\0\2\xff\0", b"\0"])
    assert [each.reason if isinstance(each, Rejected) else each for each in found] == [
        "field a: not valid UTF-8",
        {"a": "", "b": []},
        "field b: not valid UTF-8",
        "field b: the data ends too soon",
    ]


def test_a_record_that_holds_itself_has_no_values():
    [found] = outcomes(decoder(record(x="R")), [b""])
    assert "levels deep" in found.reason


def doubling(levels):
    schema = record("T0", a="int")
    for level in range(1, levels):
        schema = record(f"T{level}", a=schema, b=f"T{level - 1}")
    return schema


def test_records_that_take_no_bytes_cannot_multiply_inside_json():
    empty = json.loads(json.dumps(doubling(40)).replace('"int"', '"null"'))
    anything = record(f"{AVRO}.Anything", x="T39")
    read = avro_decoder(json.dumps(anything), AvroMapping(), [json.dumps(empty)])
    assert "take no bytes" in outcomes(read, [b""])[0].reason


def test_small_events_of_a_union_of_many_types_are_read():
    events = [record(f"E{n}", **{f"attribute_{m}": "int" for m in range(20)}) for n in range(200)]
    read = decoder(record(events=array([record("Ping"), *events])))
    [found] = values(read, [zigzag(20) + bytes(21)])
    assert [event["Ping"] for event in found["events"]] == [{}] * 20


def test_names_are_resolved_as_in_java():
    size = {"type": "enum", "name": "Size", "namespace": "", "symbols": ["groß", "klein"]}
    schema = record("shop.R", a=size, b="Size", c=record("In", n="int"), d={"type": "In"})
    found = values(avro_decoder(json.dumps(schema), AvroMapping()), [b"\0\2\2\4"])
    assert found == [{"a": "groß", "b": "klein", "c": {"n": 1}, "d": {"n": 2}}]


def nested(levels):
    return '{"type":"array","items":' * levels + '"int"' + "}" * levels


@pytest.mark.parametrize(
    ("schema", "why"),
    [
        ("{", "not an Avro schema"),
        (record(**{"\ud800": "int"}), "surrogates not allowed"),
        ("5", "not an Avro schema"),
        ('"Missing"', "unknown type Missing"),
        ({"type": "array"}, "lacks 'items'"),
        ({"type": "record", "name": "R", "fields": 5}, "not an Avro schema"),
        ([["int"], "null"], "a union holds a union"),
        ([record("a.X"), record("b.X")], "set enhanced.avro.schema.support=true"),
        (record(a=record("X"), b=record("X")), "X is defined twice"),
        ({"type": "fixed", "name": "F", "size": -1}, "negative"),
        (COLOUR | {"symbols": [1]}, "a symbol should be"),
        (array(record(f"{AVRO}.MapEntry", key="int")), "needs a key and a value"),
        (logical("bytes", "decimal", scale="2"), "scale is not"),
        ({"type": "fixed", "name": "F", "size": 2**40}, "larger than a record"),
        (doubling(40), "over 10000 types"),
        (nested(64), "more than 64 levels"),
        (nested(5000), "nested too deeply"),
        (
            record(a=record("D") | {"doc": "x" * 10**6}, **{f"f{n}": "D" for n in range(40)}),
            "characters of names, docs and defaults",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_schema_is_refused(schema, why):
    with pytest.raises(ValueError, match=why):
        avro_decoder(schema if isinstance(schema, str) else json.dumps(schema), AvroMapping())


def test_a_schema_may_reach_the_limits():
    assert values(avro_decoder(nested(63), AvroMapping()), [b"\0"]) == [[]]
    wide = record(**{f"f{n}": "int" for n in range(9999)})
    assert values(decoder(wide), [b"\2" * 9999])[0]["f9998"] == 1

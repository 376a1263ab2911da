"""The transforms of keys and values, with and without schemas."""

import math
from dataclasses import replace

import pyarrow as pa
import pytest

from tailrace.core.columns import Data
from tailrace.core.errors import InvalidConfig, Rejected
from tailrace.core.schemas import (
    DATE,
    DECIMAL,
    INSTANT,
    OPTIONAL_STRING,
    SCHEMALESS,
    TIMESTAMP,
    Schema,
)
from tailrace.formats.json.values import Values
from tests.support.transforms import (
    FIRST_TIMESTAMP,
    apply,
    configured,
    parsed,
    part_of,
    schemaless,
    struct,
    tolerating,
    typed,
    value_after,
)

INT, LONG, TEXT = Schema("int32"), Schema("int64"), Schema("string")
SEVEN = Schema("int32", True, default="7")
MONEY = Schema("bytes", True, DECIMAL, parameters=(("scale", "2"),))
MOMENT = Schema("int64", True, TIMESTAMP)
KEEP_NULLS = {"replace.null.with.default": "false"}


def texts(data, *chain):
    return value_after(data, *chain).array.to_pylist()


def reasons(data, *chain):
    return tolerating(chain, part_of(data))[1]


def to(target, field="t", **more):
    return "TimestampConverter", {"field": field, "target.type": target, **more}


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("Cast", {"spec": "a:int8"}),
        ("ExtractField", {"field": "a"}),
        ("Flatten", {}),
        ("HeaderFrom", {"fields": "a", "headers": "h", "operation": "move"}),
        ("HoistField", {"field": "a"}),
        ("InsertField", {"topic.field": "t"}),
        ("MaskField", {"fields": "a"}),
        ("ReplaceField", {"exclude": "a"}),
        ("SetSchemaMetadata", {"schema.name": "n"}),
        to("Date", "a"),
    ],
)
def test_the_key_form_does_to_the_key_what_the_value_form_does_to_the_value(name, config):
    data = typed(struct(a=LONG, b=struct(c=TEXT)), {"a": 300, "b": {"c": "x"}})
    other = schemaless("1")
    by_key = apply(f"{name}$Key", config, part_of(other, key=data))
    by_value = apply(name, config, part_of(data, key=other))
    assert (by_key.key.array, by_key.key.schema) == (by_value.value.array, by_value.value.schema)
    assert by_key.key.schema != data.schema or by_key.key.array != data.array
    assert by_key.value is by_value.key is other


@pytest.mark.parametrize(
    ("name", "config", "culprit"),
    [
        ("Cast", {"spec": ""}, "spec"),
        ("Cast", {"spec": "a:bytes"}, "spec"),
        ("Cast", {"spec": "a:b:int8"}, "spec"),
        ("Cast", {"spec": "int8,a:int8"}, "spec"),
        ("ExtractField", {"field": "`a.b", "field.syntax.version": "V2"}, "field"),
        ("ExtractField", {"field": "a", "field.syntax.version": "V3"}, "field.syntax.version"),
        ("HeaderFrom", {"fields": "a,b", "headers": "h", "operation": "move"}, "headers"),
        ("InsertField", {}, "static.field"),
        ("InsertField", {"static.field": "a"}, "static.value"),
        ("MaskField", {"fields": "a", "replacement": ""}, "replacement"),
        ("ReplaceField", {"renames": "a:"}, "renames"),
        ("SetSchemaMetadata", {}, "schema.name"),
        ("TimestampConverter", {"target.type": "string"}, "format"),
        ("TimestampConverter", {"target.type": "date"}, "target.type"),
        ("TimestampConverter", {"target.type": "unix", "format": "yyyy-MM-ddTHH"}, "format"),
        ("TimestampRouter", {"timestamp.format": "yyyy'"}, "timestamp.format"),
        ("RegexRouter", {"regex": "(a)", "replacement": "$2"}, "replacement"),
        ("RegexRouter", {"regex": "(a)", "replacement": "a$"}, "replacement"),
        ("TopicNameMatches", {"pattern": "(?x)a b"}, "pattern"),
        ("ValueToKey", {"fields": " "}, "fields"),
    ],
)
def test_bad_settings_are_refused_by_key(name, config, culprit):
    with pytest.raises(InvalidConfig) as refused:
        configured(name, config)
    assert list(refused.value.problems) == [culprit]


@pytest.mark.parametrize(
    "step",
    [
        ("Cast", {"spec": "a:string"}),
        ("Cast", {"spec": "string"}),
        ("ExtractField", {"field": "a"}),
        ("Flatten", {}),
        ("InsertField", {"topic.field": "t"}),
        ("ReplaceField", {"exclude": "a"}),
        ("SetSchemaMetadata", {"schema.version": "2"}),
        to("Date"),
        to("Date", ""),
    ],
)
def test_tombstones_pass(step):
    assert parsed(value_after(schemaless(None, "null"), step)) == [None, None]


@pytest.mark.parametrize(
    "step",
    [
        ("MaskField", {"fields": "a"}),
        ("ValueToKey", {"fields": "a"}),
        ("HeaderFrom", {"fields": "a", "headers": "h", "operation": "copy"}),
    ],
)
def test_some_transforms_need_an_object(step):
    assert set(reasons(schemaless("{}", None, "null", "[]", '{"a":1}'), step)) == {1, 2, 3}
    assert set(reasons(typed(struct(a=INT), None, {"a": 1}), step)) == {0}
    assert "expected a struct" in reasons(Data(pa.array([b"x"])), step)[0]


def test_a_null_struct_keeps_its_schema_while_the_others_get_the_new_one():
    schema = replace(struct(a=INT), optional=True, name="n", version=2, doc="d")
    changed, null = apply("InsertField", {"offset.field": "o"}, typed(schema, None, {"a": 1}))
    assert (null.rows.tolist(), null.value.schema) == ([0], schema)
    assert changed.value.array.to_pylist() == [{"a": 1, "o": 1}]
    fields = ("a", INT), ("o", Schema("int64", True))
    assert changed.value.schema == replace(schema, optional=False, fields=fields)


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("Cast", {"spec": "b:int8"}),
        ("HeaderFrom", {"fields": "b", "headers": "h", "operation": "move"}),
        ("InsertField", {"topic.field": "t"}),
        ("MaskField", {"fields": "b"}),
        ("ReplaceField", {"exclude": "b"}),
        ("SetSchemaMetadata", {"schema.name": "n"}),
        to("Date", "b"),
    ],
)
def test_a_null_takes_its_default_only_if_the_switch_says_so(name, config):
    data = typed(struct(a=SEVEN, b=LONG), {"a": None, "b": 1}, {"a": 2, "b": 1})
    assert [row["a"] for row in texts(data, (name, config))] == [7, 2]
    assert [row["a"] for row in texts(data, (name, config | KEEP_NULLS))] == [None, 2]


def test_untouched_members_keep_their_text_and_order():
    text = r'{"z":1.2300,"\u0061":1,"big":123456789012345678901234567890,"s":"\u00e9\/"}'
    assert texts(schemaless(text), ("ReplaceField", {"renames": "a:b"})) == [
        text.replace(r"\u0061", "b")
    ]


def test_a_chain_splits_once(monkeypatch):
    splits, split = [], Values.split
    monkeypatch.setattr(Values, "split", lambda *args: splits.append(1) or split(*args))
    part = part_of(schemaless('{"a":1,"t":0}'))
    chain = [("InsertField", {"offset.field": "o"}), ("MaskField", {"fields": "a"}), to("Date")]
    [result], _ = tolerating(chain, part)
    assert result.value.array.to_pylist() == ['{"a":0,"t":0,"o":0}']
    assert len(splits) == 1


def test_objects_with_many_distinct_names():
    data = schemaless(*(f'{{"n{row}":{{"m{row}":1}},"a":2}}' for row in range(20_000)))
    result = texts(data, ("ReplaceField", {"renames": "a:b"}), ("Flatten", {}))
    assert result[-1] == '{"n19999.m19999":1,"b":2}'


def test_insert_field():
    config = {"topic.field": "t!", "partition.field": "p?", "timestamp.field": "ts"}
    config |= {"static.field": "s", "static.value": ""}
    times = [FIRST_TIMESTAMP, -1, -1]
    part = part_of(schemaless('{"t":1}', "{}", '{"ts":"mine"}'), timestamps=times)
    result = apply("InsertField", config, part).value
    common = {"t": "events", "p": 3, "s": ""}
    assert parsed(result) == [common | {"ts": FIRST_TIMESTAMP}, common, common | {"ts": "mine"}]
    assert "ts" not in dict(result.schema.fields)

    part = part_of(typed(struct(), {}, {}, {}), timestamps=times)
    result = apply("InsertField", config, part).value
    assert [row["ts"] for row in result.array.to_pylist()] == [FIRST_TIMESTAMP, None, None]
    assert result.schema == struct(
        t=TEXT, p=Schema("int32", True), ts=replace(MOMENT, version=1), s=OPTIONAL_STRING
    )
    assert set(tolerating([("InsertField", {"timestamp.field": "ts!"})], part)[1]) == {1, 2}
    assert "two fields named t" in reasons(result, ("InsertField", config))[0]


def test_replace_field():
    data = typed(struct(a=INT, b=TEXT, c=INT), {"a": 1, "b": "x", "c": 2})
    config = {"whitelist": "a, b,c", "blacklist": "c", "renames": "a:b,b:a"}
    assert value_after(data, ("ReplaceField", config)).schema == struct(b=INT, a=TEXT)
    assert texts(schemaless('{"a":1,"b":2,"d":3}'), ("ReplaceField", config)) == ['{"b":1,"a":2}']
    assert "two fields" in reasons(data, ("ReplaceField", {"renames": "a:b"}))[0]
    assert "no z to rename" in reasons(data, ("ReplaceField", {"renames": "z:b"}))[0]


@pytest.mark.parametrize(
    ("path", "steps"),
    [
        ("a.b", ["a", "b"]),
        ("`a.b`.c", ["a.b", "c"]),
        ("a.`b`c`", ["a", "b`c"]),
        ("`a\\`.b`.c", ["a`.b", "c"]),
        ("a`b..", ["a`b", "", ""]),
    ],
)
def test_paths(path, steps):
    _, settings = configured("ExtractField", {"field": path, "field.syntax.version": "V2"})
    assert settings.steps(path) == steps


def test_extract_field():
    nested = "ExtractField", {"field": "a.b", "field.syntax.version": "v2"}
    data = schemaless('{"a":{"b":[1]}}', '{"a.b":2}', '{"a":{"b":null}}')
    assert texts(data, nested) == ["[1]", None, None]
    assert texts(data, ("ExtractField", {"field": "a.b"})) == [None, "2", None]
    assert reasons(schemaless("{}", '{"a":1}'), nested) == {1: "field a: expected a JSON object"}

    inner = replace(struct(b=SEVEN), optional=True)
    data = typed(struct(a=inner), {"a": {"b": None}}, {"a": None})
    assert texts(data, nested) == [7, None]
    assert value_after(data, nested).schema == SEVEN
    assert reasons(data, ("ExtractField", {"field": "z"}))[1] == "the schema has no field z"


def test_hoist_field():
    hoist = "HoistField", {"field": 'a"'}
    assert parsed(value_after(schemaless("[1]", None), hoist)) == [{'a"': [1]}, {'a"': None}]
    result = value_after(Data(pa.array(["x", None])), hoist)
    assert result.array.to_pylist() == [{'a"': "x"}, {'a"': None}]
    assert result.schema == struct(**{'a"': OPTIONAL_STRING})


def test_value_to_key():
    config = {"fields": "b.c,a", "field.syntax.version": "V2"}
    part = apply("ValueToKey", config, schemaless('{"a":1,"b":{"c":2}}', "{}"))
    assert parsed(part.key) == [{"b.c": 2, "a": 1}, {"b.c": None, "a": None}]
    assert part.value.array.to_pylist() == ['{"a":1,"b":{"c":2}}', "{}"]
    data = typed(struct(a=SEVEN, b=struct(c=TEXT)), {"a": None, "b": {"c": "x"}})
    part = apply("ValueToKey", config, data)
    assert part.key.array.to_pylist() == [{"b.c": "x", "a": 7}]
    assert part.value is data


def test_set_schema_metadata():
    step = "SetSchemaMetadata", {"schema.version": "0"}
    schema = replace(struct(a=INT), name="n", version=5, optional=True)
    assert value_after(typed(schema, {"a": 1}, None), step).schema == replace(schema, version=0)
    assert set(reasons(schemaless("{}", None), step)) == {0}


def test_flatten_keeps_a_null_and_the_fields_after_it():
    data = schemaless('{"a":null,"b":{"c":null,"d":{"e":[{"f":1}]},"g":{}},"h":1.0}', "{}")
    assert texts(data, ("Flatten", {"delimiter": ""})) == [
        '{"a":null,"bc":null,"bde":[{"f":1}],"h":1.0}',
        "{}",
    ]


def test_flatten_keeps_the_later_of_two_members_with_one_name():
    data = schemaless('{"a.b":1,"a":{"b":2}}', '{"a":{"b":2},"a.b":1}')
    assert texts(data, ("Flatten", {})) == ['{"a.b":2}', '{"a.b":1}']


def test_flatten_hands_down_optionality_and_defaults():
    inner = replace(struct(x=INT, y=SEVEN), optional=True, default='{"x":5,"y":null}')
    data = typed(struct(a=inner, z=INT), {"a": None, "z": 1}, {"a": {"x": 1, "y": None}, "z": 2})
    result = value_after(data, ("Flatten", {"delimiter": "_"}))
    assert result.schema == struct(a_x=Schema("int32", True, default="5"), a_y=SEVEN, z=INT)
    assert result.array.to_pylist() == [
        {"a_x": None, "a_y": None, "z": 1},
        {"a_x": 1, "a_y": 7, "z": 2},
    ]
    data = typed(struct(m=Schema("map", keys=TEXT, values=INT)), {"m": []})
    assert reasons(data, ("Flatten", {})) == {0: "field m: a map cannot be flattened"}


def test_flatten_refuses_to_blow_up():
    members = ",".join(f'"{index}":1' for index in range(2000))
    with pytest.raises(Rejected, match="MiB"):
        apply("Flatten", {}, schemaless(f'{{"{"n" * 100_000}":{{{members}}}}}'))


def test_mask_field_without_a_schema():
    kinds = ["5", "1.5", '"s"', "true", "[1]", '{"b":1}', "null", "9" * 30]
    data = schemaless(*(f'{{"a":{kind}}}' for kind in kinds), "{}")
    masks = ["0", "0.0", '""', "false", "[]", "{}", "null", "0", "null"]
    assert texts(data, ("MaskField", {"fields": "a"})) == [f'{{"a":{mask}}}' for mask in masks]
    step = "MaskField", {"fields": "a", "replacement": "7.5"}
    assert set(reasons(data, step)) == {3, 4, 5}
    assert parsed(value_after(data.take([0, 1, 2]), step)) == [{"a": 7}, {"a": 7.5}, {"a": "7.5"}]


def test_mask_field_with_a_schema():
    schema = struct(a=Schema("int8"), m=MONEY, t=MOMENT, s=Schema("array", values=INT))
    data = typed(schema, {"a": 1, "m": b"\x01", "t": 5, "s": [1]}, {"a": 1, "s": []})
    assert texts(data, ("MaskField", {"fields": "a,m,t,s,absent"})) == [
        {"a": 0, "m": b"\0", "t": 0, "s": []},
        {"a": 0, "m": None, "t": None, "s": []},
    ]
    masked = texts(data, ("MaskField", {"fields": "a,m", "replacement": "300"}))[0]
    assert (masked["a"], int.from_bytes(masked["m"])) == (44, 30_000)
    assert set(reasons(data, ("MaskField", {"fields": "t", "replacement": "1"}))) == {0}
    assert set(reasons(data, ("MaskField", {"fields": "a", "replacement": "x"}))) == {0, 1}


@pytest.mark.parametrize(
    ("text", "target", "expected"),
    [
        ("300", "int8", "44"),
        ("-1.9", "int32", "-1"),
        ("1e30", "int32", "2147483647"),
        ("1e30", "int16", "-1"),
        ("-1e30", "int64", "-9223372036854775808"),
        ("0.5", "boolean", "false"),
        ("true", "float32", "1.0"),
        ("1e7", "string", '"1.0E7"'),
        ("16777217", "float32", "1.6777216E7"),
        ("9" * 25, "string", f'"{"9" * 25}"'),
        (str(2**64 + 5), "int64", "5"),
        ('"+12"', "int8", "12"),
        ('" 2e3f "', "float64", "2000.0"),
        ('"-Infinity"', "float64", '"-Infinity"'),
        ('"TRUE"', "boolean", "true"),
        ('"1"', "boolean", "false"),
    ],
)
def test_cast_follows_java(text, target, expected):
    assert texts(schemaless(text), ("Cast", {"spec": target})) == [expected]


def test_cast_rejects_each_bad_row_at_once_without_quoting_it():
    values = ['"secret"', "1", '"128"', '" 1"', '"1.0"', "[]", "null"]
    data = schemaless(*(f'{{"a":{value}}}' for value in values), '{"b":{}}')
    with pytest.raises(Rejected) as rejected:
        apply("Cast", {"spec": "a:INT8, b:string"}, data)
    assert rejected.value.rows == [0, 2, 3, 4, 5, 7]
    assert rejected.value.reasons[0] == "field a: the text is not an integer in the range of int8"
    assert rejected.value.reasons[-1] == "field b: only scalars can be cast"


def test_cast_with_a_schema():
    schema = struct(a=SEVEN, m=MONEY, n=MONEY, b=Schema("bytes"), f=Schema("float64"))
    money = (-199).to_bytes(2, signed=True)
    data = typed(schema, {"m": money, "n": money, "b": b"\1\2", "f": math.nan})
    result = value_after(data, ("Cast", {"spec": "a:string,m:int8,n:string,b:string,f:int32"}))
    assert result.array.to_pylist() == [{"a": "7", "m": -1, "n": "-1.99", "b": "AQI=", "f": 0}]
    assert dict(result.schema.fields)["a"] == Schema("string", True, default='"7"')
    assert "only to string" in reasons(data, ("Cast", {"spec": "b:int8"}))[0]


def test_cast_prints_a_time_by_its_value_and_loses_no_early_date():
    result = value_after(typed(MOMENT, 5, 86_400_000, 86_400_005, -5), ("Cast", {"spec": "string"}))
    assert result.schema == OPTIONAL_STRING
    assert result.array.to_pylist() == [
        *("00:00:00.005Z", "1970-01-02", "1970-01-02T00:00:00.005Z", "1969-12-31T23:59:59.995Z")
    ]


def test_json_inside_a_struct():
    leaf = schemaless('{"b":"12"}', "5", None).array
    data = Data(pa.StructArray.from_arrays([leaf], ["j"]), struct(j=SCHEMALESS))
    assert texts(data, ("MaskField", {"fields": "j"})) == [{"j": "{}"}, {"j": "0"}, {"j": None}]
    assert texts(data, ("Flatten", {})) == data.array.to_pylist()
    assert texts(data.take([1, 2]), ("Cast", {"spec": "j:string"})) == [{"j": "5"}, {"j": None}]
    path = "ExtractField", {"field": "j.b", "field.syntax.version": "V2"}
    assert texts(data.take([0, 2]), path) == ['"12"', None]


def test_a_type_given_to_a_member_follows_it():
    date = Schema("int32", True, DATE)
    data = value_after(schemaless('{"t":86400005}', "{}"), to("Date"))
    assert (parsed(data), data.schema.fields) == ([{"t": 1}, {"t": None}], (("t", date),))
    moves = [
        ("ReplaceField", {"renames": "t:u"}),
        ("HoistField", {"field": "h"}),
        ("Flatten", {}),
    ]
    assert value_after(data, *moves).schema.fields == (("h.u", date),)
    moves += [("ExtractField", {"field": "h.u"}), ("HoistField", {"field": "t"})]
    assert value_after(data, *moves).schema.fields == (("t", date),)
    assert parsed(value_after(data, *moves, to("unix"))) == [{"t": 86_400_000}, {"t": None}]
    assert value_after(data, ("ReplaceField", {"exclude": "t"})).schema == SCHEMALESS


def test_a_type_is_forgotten_where_it_holds_for_only_some_rows():
    data = value_after(schemaless('{"t":0,"a":"x"}', '{"t":0}'), to("Date"))
    assert not value_after(data, ("ReplaceField", {"renames": "a:t"})).schema.fields
    data = value_after(schemaless('{"a.t":"x"}', '{"a":{"t":0}}'), ("Cast", {"spec": "a.t:string"}))
    assert not value_after(data, ("Flatten", {})).schema.fields


@pytest.mark.parametrize(
    ("precision", "number", "millis", "back"),
    [
        ("seconds", -2, -2000, -2),
        ("microseconds", -1500, -1, -1000),
        ("nanoseconds", 1_999_999, 1, 1_000_000),
        ("seconds", 2**62, 2**63 - 1, (2**63 - 1) // 1000),
    ],
)
def test_unix_precision(precision, number, millis, back):
    unit = {"unix.precision": precision}
    moment = value_after(typed(LONG, number), to("Timestamp", "", **unit))
    assert moment.array.to_pylist() == [millis]
    assert texts(moment, to("unix", "", **unit)) == [back]


def test_timestamp_converter_takes_the_finer_types():
    instant = replace(struct(seconds=LONG, nanos=INT), name=INSTANT)
    nanos = to("unix", "", **{"unix.precision": "nanoseconds"})
    assert texts(typed(instant, {"seconds": -1, "nanos": 5}), nanos) == [-999_999_995]
    micros = typed(Schema("int64", True, "timestamp-micros"), -1, None)
    assert texts(micros, nanos) == [-1000, None]
    assert texts(micros, to("Time", "")) == [86_399_999, None]
    assert texts(micros, to("string", "", format="yyyy")) == ["1969", None]


def test_timestamp_converter_converts_a_structs_default_and_keeps_its_nulls():
    schema = replace(struct(t=LONG), optional=True, default='{"t":86400000}')
    result = value_after(typed(schema, None, {"t": -1}), to("Date"))
    assert result.array.to_pylist() == [None, {"t": -1}]
    assert (result.schema.optional, result.schema.default) == (True, '{"t":1}')


def test_timestamp_converter_rejects_what_is_no_timestamp():
    data = schemaless('{"t":1}', '{"t":1.5}', '{"t":"2020"}', '{"t":"x"}', '{"t":true}')
    assert set(reasons(data, to("Date"))) == {1, 2, 3, 4}
    assert set(reasons(data, to("Date", format="yyyy"))) == {1, 3, 4}
    assert set(reasons(typed(struct(t=INT), {"t": 1}), to("Date"))) == {0}

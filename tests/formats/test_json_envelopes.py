import json
import random

import pyarrow as pa
import pytest

from tailrace.core.errors import InvalidConfig, Rejected
from tailrace.core.schemas import (
    INSTANT,
    JSON,
    MAX_SCHEMA_DEPTH,
    MAX_SCHEMA_SIZE,
    SCHEMALESS,
    Schema,
)
from tailrace.formats.converters.json import CONNECT_JSON, SCHEMALESS_JSON
from tailrace.formats.typed.logical import logical_type, to_logical
from tailrace.formats.typed.render import to_json
from tests.support.envelopes import LOGICAL, envelope, random_payload, random_schema, with_defaults

INT, TEXT = {"type": "int32"}, {"type": "string"}
KEEP_NULLS = {"replace.null.with.default": "false"}


def struct(**fields):
    return {"type": "struct", "fields": [{**each, "field": name} for name, each in fields.items()]}


def decimal(scale):
    return {"type": "bytes", "name": f"{LOGICAL}Decimal", "parameters": {"scale": str(scale)}}


def raw(schema, payload):
    return f'{{"schema":{json.dumps(schema)},"payload":{payload}}}'.encode()


def convert(rows, config=None):
    column = pa.array([b'{"payload":"', *rows, b"}"], pa.binary())[1:-1]
    mixed = CONNECT_JSON.convert(CONNECT_JSON.settings.parse(config or {})[0], column)
    for _, data in mixed.groups:
        data.array.validate(full=True)
        assert data.array.type == data.schema.arrow
    return mixed


def written(rows, config=None):
    return convert(rows, config).join(JSON, to_json).to_pylist()


def read(rows, config=None):
    return [text and json.loads(text) for text in written(rows, config)]


def rejection(rows, config=None):
    with pytest.raises(Rejected) as caught:
        convert(rows, config)
    return caught.value


@pytest.mark.parametrize("seed", range(6))
def test_interleaved_schemas_in_any_spelling_read_back(seed):
    rng = random.Random(seed)
    schemas = [random_schema(rng) for _ in range(30)]
    cases = [(schema, random_payload(rng, schema)) for schema in rng.choices(schemas, k=400)]
    rows = [envelope(*case, rng) for case in cases]
    assert read(rows, KEEP_NULLS) == [payload for _, payload in cases]
    assert read(rows) == [with_defaults(*case) for case in cases]
    for _, data in convert(rows).groups:
        logical = to_logical(data)
        logical.validate(full=True)
        assert logical.type == logical_type(data.schema)


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_record_fares_the_same_among_good_ones_as_alone(seed):
    rng = random.Random(seed)
    schema = struct(a=random_schema(rng, 1), b=random_schema(rng, 2))
    rows = [envelope(schema, random_payload(rng, schema), rng) for _ in range(300)]
    for row in range(0, len(rows), 2):
        at = len(rows[row]) - rng.randrange(rng.choice([3, 30, len(rows[row])])) - 1
        insert = rng.choice([b"", b" ", b"1", b'"', b"}", b"]", b",", b"\\", b"\xff", b',"x":1'])
        rows[row] = rows[row][:at] + insert + rows[row][at + rng.randrange(3) :]
    reasons, passes = {}, 0
    while True:
        left = [row for row in range(len(rows)) if row not in reasons]
        passes += 1
        try:
            values = written([rows[row] for row in left])
            break
        except Rejected as error:
            reasons |= {left[row]: why for row, why in zip(error.rows, error.reasons, strict=True)}
    assert passes <= 6
    assert len(reasons) > 50
    assert not any(row % 2 for row in reasons)
    for row, reason in reasons.items():
        assert rejection([rows[row]]).reasons == [reason]
    for row, value in zip(left, values, strict=True):
        assert row % 2 or written([json.dumps(json.loads(rows[row])).encode()]) == [value]


def test_groups_follow_the_schema_and_not_its_spelling():
    rows = [
        b'{"schema":{"type":"int32"},"payload":1}',
        None,
        b'\xef\xbb\xbf{ "payload" : 002 ,\r\n"schema":{"optional":false,"type":"int32"}}\n',
        b'{"schema":null,"payload":{"a":1.50}}',
        b'{"schema":null,"payload":null}',
        b'{"schema":{"type":"int32","optional":true},"payload":null}',
    ]
    groups = [(rows.tolist(), data.schema) for rows, data in convert(rows).groups]
    assert groups == [
        ([0, 2], Schema("int32")),
        ([3, 4], SCHEMALESS),
        ([5], Schema("int32", optional=True)),
        ([1], SCHEMALESS),
    ]
    assert written(rows) == ["1", None, "2", '{"a":1.50}', None, None]


@pytest.mark.parametrize(
    "odd",
    [
        b'{"schema":{"type":"int32"},"payload":1,"payload":2}',
        b'{"payload":1,"schema":{"type":"int32"},"payload":2}',
        rb'{"schema":{"type":"int32"},"p\u0061yload":2}',
        b'{"schema":null,"payload":2,"schema":{"type":"int32"}}',
    ],
)
def test_escaped_and_repeated_members_are_read_as_java_does(odd):
    assert read([envelope(INT, 1), odd, envelope(INT, 3)]) == [1, 2, 3]


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (b"", "schemas.enable=false"),
        (b"null", "schemas.enable=false"),
        (b'{"secret":1}', "schemas.enable=false"),
        (b'{"payload":1}', "schemas.enable=false"),
        (b'{"schema":{"type":"int32"},"payload":1,"secret":null}', "schemas.enable=false"),
        (b'{"schema":{"type":"int32"},"payload": }', "byte 38: unexpected"),
        (b'{"schema":{"type":"int32"},"payload":\xef\xbb\xbf1}', "byte 37: unexpected"),
        (b'{"schema":{"type":"int32"},"payload":"\xff"}', "UTF-8 at byte 38"),
        (b'{"schema":{"type":"int32"},"payload":{}5}', "byte 39: unexpected"),
    ],
)
def test_what_is_no_envelope_is_rejected(bad, reason):
    error = rejection([envelope(INT, 1), None, bad, envelope(INT, 3)])
    assert error.rows == [2]
    assert reason in error.reason
    assert "secret" not in error.reason


@pytest.mark.parametrize(
    ("schema", "payload", "expected"),
    [
        (INT, "1.0", "1"),
        ({"type": "int64"}, "-9223372036854775808", "-9223372036854775808"),
        ({"type": "float"}, "16777217", "1.6777216E7"),
        ({"type": "double"}, "-0.0", "0.0"),
        ({"type": "double"}, '"-Infinity"', '"-Infinity"'),
        ({"type": "bytes"}, r'" QQ== QQ==\n"', '"QUE="'),
        (decimal(4), "1.2300", '"MAw="'),
        (decimal(2), "-1.5", '"/2o="'),
        (decimal(-2), "12e2", '"DA=="'),
        (decimal(0), '"AAAB"', '"AQ=="'),
        (decimal(0), str(-(2**135)), '"gAAAAAAAAAAAAAAAAAAAAAA="'),
        ({"type": "int64", "name": f"{LOGICAL}Date"}, "3", "3"),
        ({"type": "map", "keys": TEXT, "values": INT}, '{"a":1,"b":2,"a":3}', '{"b":2,"a":3}'),
        ({"type": "map", "keys": INT, "values": INT}, "[[1,1],[1.0,2]]", "[[1,2]]"),
        (struct(a=INT), '{"extra":1,"a":2}', '{"a":2}'),
        (struct(), '{"extra":1}', "{}"),
        (
            {**struct(seconds={"type": "int64"}, nanos=INT), "name": INSTANT},
            '{"seconds":1,"nanos":2}',
            '{"seconds":1,"nanos":2}',
        ),
    ],
)
def test_values_are_exact(schema, payload, expected):
    assert written([raw(schema, payload)]) == [expected]


@pytest.mark.parametrize(
    ("schema", "payload", "reason"),
    [
        (INT, '"77"', "got a string"),
        (INT, "77.5", "with a fraction"),
        (INT, "null", "is required"),
        ({"type": "int8"}, "177", "out of range"),
        ({"type": "int64"}, "9223372036854775808", "out of range"),
        ({"type": "float"}, "1e77", "out of range"),
        ({"type": "double"}, '"77"', "got a string"),
        ({"type": "boolean"}, '"true"', "got a string"),
        (TEXT, "77", "got a number"),
        (TEXT, r'"77\ud800"', "half a surrogate"),
        ({"type": "bytes"}, '"77"', "padded base64"),
        ({"type": "bytes"}, '"77=7"', "padded base64"),
        (decimal(1), "0.77", "scale over 1"),
        (decimal(1), "77e999999999999999999999", "1000 digits"),
        (decimal(1), f"{'77' * 30}.77", "scale over 1"),
        (decimal(1), '""', "no bytes"),
        (decimal(1), f'"{"7777" * 200}"', "1000 digits"),
        ({"type": "int32", "name": f"{LOGICAL}Date"}, "77.0", "as an integer"),
        ({"type": "int32", "name": f"{LOGICAL}Time"}, "-77", "time of day"),
        ({"type": "array", "items": INT}, '{"a":77}', "got an object"),
        ({"type": "array", "items": INT}, "[77,null]", "is required"),
        ({"type": "map", "keys": TEXT, "values": INT}, '[["a",77]]', "got an array"),
        ({"type": "map", "keys": INT, "values": INT}, "[[77]]", "[key, value] pair"),
        ({"type": "map", "keys": {**INT, "optional": True}, "values": INT}, "[[null,77]]", "a key"),
        (struct(a=struct(b=INT)), '{"a":{}}', "payload.a.b"),
        ({"type": "77"}, "1", '"type" is missing'),
        ("77", "1", '"type" is missing'),
        ({"type": "array"}, "[]", 'no "items"'),
        ({"type": "struct"}, "{}", '"fields"'),
        ({"type": "struct", "fields": [{**INT, "field": "77"}] * 2}, "{}", "used twice"),
        ({**INT, "parameters": {"a": 77}}, "1", "must be strings"),
        ({**INT, "default": "77"}, "1", "a default cannot be read"),
        ({**INT, "doc": "\ud800"}, "1", "half a surrogate"),
        (decimal(7777), "1", '"scale" parameter'),
    ],
)
def test_what_java_would_corrupt_or_refuse_is_rejected(schema, payload, reason):
    error = rejection([envelope(INT, 1), raw(schema, payload)])
    assert error.rows == [1]
    assert reason in error.reason
    assert "77" not in error.reason


def test_one_pass_finds_the_faults_of_all_fields_and_schemas():
    schema = struct(a=INT, b={"type": "array", "items": TEXT})
    payloads = [{"a": "", "b": []}, {"a": 1, "b": [""]}, {"a": [], "b": []}, {"a": 1, "b": ["", 1]}]
    rows = [envelope(schema, payload) for payload in payloads]
    error = rejection([*rows, envelope(TEXT, True), envelope({}, 1)])
    assert error.rows == [0, 2, 3, 4, 5]
    assert error.reasons[:4] == [
        "column payload.a of type int32 got a string",
        "column payload.a of type int32 got an array",
        "column payload.b of type string got a number",
        "column payload of type string got a boolean",
    ]


def test_defaults_fill_nulls_at_any_depth_unless_switched_off():
    inner = {**struct(n={**INT, "optional": True, "default": 7}), "optional": True, "default": {}}
    schema = struct(a=inner, b={"type": "array", "items": inner})
    rows = [envelope(schema, {"b": [None, {"n": None}, {"n": 1}]})]
    assert read(rows) == [{"a": {"n": 7}, "b": [{"n": 7}, {"n": 7}, {"n": 1}]}]
    assert read(rows, KEEP_NULLS) == [{"a": None, "b": [None, {"n": None}, {"n": 1}]}]
    required = [envelope(struct(a={**INT, "default": 7}), {})]
    assert read(required) == [{"a": 7}]
    assert "is required" in rejection(required, KEEP_NULLS).reason


def test_a_default_is_stored_exactly_as_it_would_be_written():
    row = raw(decimal(20), "null").replace(b'"type"', b'"default":1.00000000000000000001,"type"')
    [(_, data)] = convert([row]).groups
    assert data.schema.default == '"BWvHXi1jEAAB"'
    assert str(to_logical(data)[0].as_py()) == "1.00000000000000000001"


def test_schema_content_takes_the_place_of_envelopes():
    config = {"schema.content": json.dumps(struct(a={**INT, "default": 7}), indent=1)}
    assert read([b'{"a":1}', None, b"{}"], config) == [{"a": 1}, None, {"a": 7}]
    assert rejection([None, b"{}", b" "], config).rows == [2]
    assert read([b"{}"], config | {"schemas.enable": "false"}) == [{}]
    with pytest.raises(InvalidConfig, match=r"schema\.content: needs schemas\.enable=true"):
        SCHEMALESS_JSON.settings.parse(config)
    for content in ("{", '{"type":"int"}'):
        with pytest.raises(InvalidConfig, match=r"schema\.content: "):
            CONNECT_JSON.settings.parse({"schema.content": content})


def test_schemas_are_limited_in_depth_and_size():
    schema, payload = INT, 1
    for _ in range(MAX_SCHEMA_DEPTH - 1):
        schema, payload = struct(a=schema), {"a": payload}
    assert read([envelope(schema, payload)]) == [payload]
    assert "64 levels" in rejection([envelope(struct(a=schema), {})]).reason
    wide = struct(**{f"f{n}": INT for n in range(MAX_SCHEMA_SIZE)})
    assert "10,000 schemas" in rejection([envelope(wide, {})]).reason
    assert "characters" in rejection([envelope({**INT, "doc": "x" * (3 << 20)}, 1)]).reason


def test_a_small_record_cannot_grow_without_bound():
    wide = struct(**{f"f{n}": {**INT, "optional": True} for n in range(2000)})
    long = {**TEXT, "default": "x" * 100_000}
    for items, item in ((wide, {}), ({**wide, "optional": True}, None), (long, None)):
        error = rejection([envelope({"type": "array", "items": items}, [item] * 20_000)])
        assert (error.rows, "2 MiB" in error.reason) == ([], True)
    exponents = raw({"type": "array", "items": decimal(0)}, f"[{'1e999,' * 20_000}1]")
    assert "2 MiB" in rejection([exponents]).reason
    sparse = {"schema.content": json.dumps(wide)}
    assert len(convert([b"{}"] * 100, sparse)) == 100
    assert rejection([b"{}"] * 20_000, sparse).rows == []
    doubling = {**INT, "default": 1}
    for _ in range(60):
        doubling = {"type": "array", "items": doubling, "default": [None, None]}
    assert "with its defaults" in rejection([envelope(doubling, None)]).reason

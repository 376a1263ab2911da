"""The JSON Schema converter."""

import json
import random

import pyarrow as pa
import pytest
from confluent_kafka.schema_registry import Schema as Registrable
from confluent_kafka.schema_registry import SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from referencing import Resource

from tailrace.core.columns import Data, Mixed
from tailrace.core.errors import InvalidConfig, Rejected
from tailrace.core.schemas import DATE, DECIMAL, TIMESTAMP
from tailrace.formats.registry.client import Registered
from tailrace.formats.registry.json_schema import JSON_SCHEMA, JsonSchemaSettings, SchemaReader
from tailrace.formats.typed.render import to_json
from tests.support.registry import converted, in_row_order

INTEGER, NUMBER, STRING, NULL = ({"type": x} for x in ("integer", "number", "string", "null"))
BRANCH = "io.confluent.connect.json.OneOf.field."
MODERN = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def reader(schema, references=None, **config):
    config = {name.replace("_", "."): value for name, value in config.items()}
    settings, _ = JsonSchemaSettings.parse({"schema.registry.url": "http://127.0.0.1", **config})
    texts = {name: json.dumps(other) for name, other in (references or {}).items()}
    text = schema if isinstance(schema, str) else json.dumps(schema)
    return SchemaReader(settings, Registered(text, 3, texts, "JSON"))


def read(schema, *values, **options):
    texts = [value if isinstance(value, bytes) else json.dumps(value).encode() for value in values]
    result = reader(schema, **options)(pa.array(texts, pa.binary()))
    mixed = Mixed.of(result) if isinstance(result, Data) else result
    for _, data in mixed.groups:
        data.array.validate(full=True)
        assert data.array.type == data.schema.arrow
    return mixed


def values_of(schema, *values, **options):
    return in_row_order(read(schema, *values, **options))


def schema_of(schema, value, **options):
    [(_, data)] = read(schema, value, **options).groups
    return data.schema


def rejection(schema, *values, **options):
    with pytest.raises(Rejected) as caught:
        read(schema, *values, **options)
    return dict(zip(caught.value.rows, caught.value.reasons, strict=True))


def chosen(union):
    [(name, value)] = [item for item in union.items() if item[1] is not None]
    return int(name.removeprefix(BRANCH)), value


async def test_interleaved_versions_with_references_from_confluents_serializer(registry, unique):
    client, topic = SchemaRegistryClient({"url": registry.url}), unique("orders")
    client.register_schema(f"{topic}-city", Registrable(json.dumps(STRING), "JSON"))
    place = json.dumps(record(city={"$ref": "city.json"}))
    city = [SchemaReference("city.json", f"{topic}-city", 1)]
    client.register_schema(f"{topic}-place", Registrable(place, "JSON", city))
    versions = [
        Registrable(json.dumps(record(id=INTEGER) | {"title": topic}), "JSON"),
        Registrable(
            json.dumps(record(id=INTEGER, to={"$ref": "place.json"}) | {"title": topic}),
            "JSON",
            [SchemaReference("place.json", f"{topic}-place", 1)],
        ),
    ]
    serializers = [JSONSerializer(version, client) for version in versions]
    orders = [{"id": n, "to": {"city": "Åre"}} if n % 2 else {"id": n} for n in range(6)]
    context = SerializationContext(topic, MessageField.VALUE)
    records = [serializers[n % 2](order, context) for n, order in enumerate(orders)]
    config = {"schema.registry.url": registry.url, "json.fail.invalid.schema": "true"}

    mixed = await converted(JSON_SCHEMA, JsonSchemaSettings.parse(config)[0], [*records, None])

    assert in_row_order(mixed) == [*orders, None]
    names = [(data.schema.name, data.schema.version) for _, data in mixed.groups]
    assert names == [(topic, 1), (topic, 2), (None, None)]


def test_connects_annotations_give_types_order_and_exact_logical_values():
    price = {"title": DECIMAL, "connect.type": "bytes", "connect.parameters": {"scale": "2"}}
    entry = record(key=INTEGER, value=STRING)
    schema = record(
        at={"connect.index": 2, "oneOf": [NULL, INTEGER | {"title": TIMESTAMP}]},
        price=NUMBER | price | {"connect.index": 1},
        small=INTEGER | {"connect.type": "int8", "connect.index": 0, "description": "Tiny"},
        day=INTEGER | {"title": DATE, "connect.type": "int32"},
        raw=STRING | {"connect.type": "bytes"},
        counts={"type": "object", "connect.type": "map", "additionalProperties": INTEGER},
        names={"type": "array", "connect.type": "map", "items": entry},
    )
    text = (
        b'{"at":5,"price":12345678901234567890.10,"small":-3,"day":2,"raw":"AAE=",'
        b'"counts":{"a":1,"b":2,"a":3},"names":[{"value":"x","key":7}]}'
    )
    first, second = values_of(schema, text, {"price": "AQA="})
    fields = dict(schema_of(schema, text).fields)

    assert list(fields)[:3] == ["small", "price", "at"]
    assert (fields["small"].type, fields["small"].doc) == ("int8", "Tiny")
    assert [fields[name].name for name in ("price", "at", "day")] == [DECIMAL, TIMESTAMP, DATE]
    assert int.from_bytes(first.pop("price")) == 1234567890123456789010
    assert second["price"] == b"\1\0"
    assert first == {
        **{"small": -3, "at": 5, "day": 2, "raw": b"\0\1"},
        **{"counts": [("b", 2), ("a", 3)], "names": [(7, "x")]},
    }
    assert list(rejection(schema, {"names": [{"key": 1, "other": 2}]}, {"names": [{}]})) == [0, 1]


@pytest.mark.parametrize("title", [TIMESTAMP, DECIMAL, "uuid", "timestamp-micros"])
def test_a_title_does_not_make_a_logical_type_of_any_string(title):
    assert schema_of(STRING | {"title": title}, "x").name is None


def test_a_default_fills_an_absent_member_and_an_allowed_null_stays():
    schema = record(
        ["must"],
        may={"type": ["null", "string"], "default": "d"},
        must=INTEGER | {"default": 7},
        inner=record(x=NUMBER | {"default": 0.5}) | {"default": {}},
        wrong=INTEGER | {"default": "seven"},
    )
    assert values_of(schema, {}, {"may": None, "must": None, "inner": None}) == [
        {"may": "d", "must": 7, "inner": {"x": 0.5}, "wrong": None},
        {"may": None, "must": 7, "inner": None, "wrong": None},
    ]
    defaults = [field.default for _, field in schema_of(schema, {}).fields]
    assert defaults == ['"d"', "7", '{"x":0.5}', None]


@pytest.mark.parametrize(
    ("schema", "value", "kind"),
    [
        ({"enum": ["a", "b", None]}, "a", "string"),
        ({"enum": [1, 2]}, 2, "int64"),
        ({"enum": [1, 2.5]}, 2.5, "float64"),
        ({"const": True}, True, "boolean"),
        ({"oneOf": [{"const": "a", "title": "A"}, {"const": "b"}]}, "b", "string"),
        ({"allOf": [NUMBER, INTEGER, {"minimum": 1}]}, 4, "int64"),
        (STRING | {"anyOf": [{"format": "date"}, {"maxLength": 0}]}, "", "string"),
        (STRING | {"nullable": True}, None, "string"),
        (INTEGER, 2**63 - 1, "int64"),
        ({"items": INTEGER}, [1], "array"),
    ],
)
def test_schemas_that_need_no_union(schema, value, kind):
    assert (schema_of(schema, value).type, values_of(schema, value)) == (kind, [value])


def test_what_has_no_fixed_shape_stays_json():
    schema = record(
        anything=True,
        free={"type": "object"},
        pair={"type": "array", "items": [INTEGER, STRING]},
        next={"$ref": "#"},
    )
    text = b'{"anything":1e400,"free":{"a": [1]},"pair":[1,"x"],"next":{"next":null}}'
    assert values_of(schema, text) == [
        {"anything": "1e400", "free": '{"a":[1]}', "pair": ["1", '"x"'], "next": '{"next":null}'}
    ]


def test_a_union_takes_the_first_alternative_that_fits_best():
    cat = record(["kind"], kind={"const": "cat"}, lives=INTEGER)
    dog = record(["kind"], kind={"const": "dog"}, lives=INTEGER)
    schema = {"anyOf": [NULL, INTEGER, NUMBER, cat, dog, record(a=STRING), record(a=INTEGER)]}
    values = [1, 1.5, {"kind": "dog", "lives": 1}, {"kind": "cat"}, {"a": 1}, {"a": "x"}, None]

    *unions, null = values_of(schema, *values)

    assert [chosen(union)[0] for union in unions] == [0, 1, 3, 2, 5, 4]
    assert chosen(unions[2])[1] == {"kind": "dog", "lives": 1}
    assert null is None
    assert list(rejection(schema, 1, "text", [])) == [1, 2]


def test_a_type_list_is_a_union_whose_fields_can_have_general_names():
    schema = {"type": ["string", "integer"]}
    assert [chosen(union) for union in values_of(schema, 1, "1")] == [(1, 1), (0, "1")]
    assert values_of(schema, 1, generalized_sum_type_support="true") == [
        {"connect_union_field_0": None, "connect_union_field_1": 1}
    ]


def test_all_of_and_choices_beside_properties_make_one_struct():
    schema = {
        "definitions": {"base": record(["id"], id=INTEGER)},
        "allOf": [{"$ref": "#/definitions/base"}, record(kin={"$ref": "#/definitions/base"})],
        "oneOf": [record(["card"], card=STRING), record(["iban"], iban=STRING)],
    }
    assert values_of(schema, {"id": 1, "kin": {"id": 2}, "iban": "x"}) == [
        {"id": 1, "kin": {"id": 2}, "card": None, "iban": "x"}
    ]
    assert "$.id is required" in rejection(schema, {"card": "x"})[0]


@pytest.mark.parametrize("validates", ["false", "true"])
@pytest.mark.parametrize(
    ("schema", "references"),
    [
        ({"$ref": "#/definitions/a~1b", "definitions": {"a/b": INTEGER}}, None),
        ({"allOf": [{"$ref": "#n"}], "definitions": {"x": INTEGER | {"$id": "#n"}}}, None),
        (MODERN | {"$ref": "#n", "$defs": {"x": INTEGER | {"$anchor": "n"}}}, None),
        (MODERN | {"$ref": "#/$defs/x", "type": "integer", "$defs": {"x": NUMBER}}, None),
        ({"$ref": "#/definitions/x", "type": "string", "definitions": {"x": INTEGER}}, None),
        (
            {"$schema": "http://json-schema.org/draft-04/schema#", "id": "http://a.test/x/root"}
            | {"allOf": [{"$ref": "../n.json#/definitions/n"}]},
            {"../n.json": {"definitions": {"n": {"$ref": "#/definitions/m"}, "m": INTEGER}}},
        ),
        ({"$ref": "urn:n"}, {"number": INTEGER | {"$id": "urn:n"}}),
        ({"$ref": "a/n.json"}, {"m.json": INTEGER, "a/n.json": {"$ref": "m.json"}}),
    ],
)
def test_refs_of_each_draft(schema, references, validates):
    options = {"references": references, "json_fail_invalid_schema": validates}
    assert schema_of(schema, 5, **options).type == "int64"


def test_references_are_searched_once_however_many_refs_lead_through_them(monkeypatch):
    def searches(count):
        types = {f"D{n}": record(id={"$ref": "id.json"}) for n in range(count)}
        root = record(**{name: {"$ref": f"all.json#/definitions/{name}"} for name in types})
        seen, search = [], Resource.subresources
        with monkeypatch.context() as patch:
            patch.setattr(Resource, "subresources", lambda self: seen.append(1) or search(self))
            reader(root, {"id.json": STRING, "all.json": {"definitions": types}})
        return len(seen)

    assert searches(40) <= 2 * searches(20)


def test_unlisted_members_are_kept_dropped_or_rejected():
    schema = record(id=INTEGER, rows={"type": "array", "items": record(_unlisted=INTEGER)})
    values = [{"id": 1}, {"x": [1], "id": 2, 'y"': None}, {"rows": [{}, {"z": 1}]}]

    assert values_of(schema, *values) == [
        {"id": 1, "rows": None},
        {"id": 2, "rows": None, "_unlisted": '{"x":[1],"y\\"":null}'},
        {
            "id": None,
            "rows": [
                {"_unlisted": None, "__unlisted": None},
                {"_unlisted": None, "__unlisted": '{"z":1}'},
            ],
            "_unlisted": None,
        },
    ]
    assert values_of(schema, values[1], tailrace_unlisted_members="drop") == [
        {"id": 2, "rows": None}
    ]
    assert list(rejection(schema, *values, tailrace_unlisted_members="reject")) == [1, 2]


def test_an_integer_is_not_rounded_unasked():
    rng = random.Random(1)
    floats = [rng.uniform(-1, 1) * 10.0 ** rng.randint(-300, 300) for _ in range(300)]
    exact = [form.format(x).encode() for x in floats for form in ("{!r}", "{:.17g}", "{:.16E}")]
    exact += [b"9007199254740992", b"0.5000000000000000000000", b"0.0000000", b"5e-324"]
    lossy = [b"9007199254740993", b"0.1234567890123456789", b"1e-400", b"90071992547409.935"]

    assert values_of(NUMBER, *exact) == [float(text) for text in exact]
    assert list(rejection(NUMBER, *lossy, *exact)) == [0]
    assert values_of(NUMBER, *lossy[1:]) == list(map(float, lossy[1:]))
    strict = {"tailrace_inexact_numbers": "reject"}
    assert list(rejection(NUMBER, *lossy, *exact, **strict)) == [0, 1, 2, 3]
    assert values_of(NUMBER, *lossy, tailrace_inexact_numbers="round") == list(map(float, lossy))


def test_confluents_key_for_unlisted_members_is_noted_or_refused():
    assert reader(STRING, preserve_additional_properties="true")
    with pytest.raises(InvalidConfig, match="set that to drop"):
        reader(STRING, preserve_additional_properties="false")


def test_connects_floats_may_be_infinite():
    schema = NUMBER | {"connect.type": "float64"}
    assert values_of(schema, "-Infinity", 1.5) == [float("-inf"), 1.5]
    assert list(rejection(schema, "NaN", "1.5", "text")) == [1, 2]


def test_lists_are_not_taken_for_schemas():
    needs = {"dependencies": {"b": {"required": ["a"]}, "a": ["b"]}}
    assert values_of(record(a=INTEGER) | needs, {"a": 1}) == [{"a": 1}]
    assert values_of(MODERN | {"type": "array", "items": [INTEGER]}, [1]) == [["1"]]


def test_one_pass_finds_every_misfit_with_its_own_reason_and_no_contents():
    schema = record(["id"], id=INTEGER, tags={"additionalProperties": {"items": STRING}})
    reasons = rejection(
        schema,
        *({"id": 1}, {"id": "secret"}, {}, {"id": 2**63}, {"id": 1.5}, ["secret"], None),
        *({"id": 1, "tags": {"secret": ["a", 1]}}, b'{"id":1,"\\ud800":1}', {"id": 2.0}),
    )
    assert list(reasons) == [1, 2, 3, 4, 5, 6, 7, 8]
    assert "required" in reasons[2] and "range" in reasons[3] and "$.tags.*[]" in reasons[7]
    assert not any("secret" in reason for reason in reasons.values())
    assert [list(rejection(schema, {"id": 1}, bad)) for bad in (b"", b"{", b"\xff")] == [[1]] * 3


def test_other_keywords_are_checked_only_on_request():
    schema = record(age=INTEGER | {"minimum": 0}, code=STRING | {"pattern": "^[a-z]+$"})
    values = [{"age": -1}, {"age": 1}, {"code": "SECRET"}]
    assert len(read(schema, *values)) == 3
    assert rejection(schema, *values, json_fail_invalid_schema="true") == {
        0: "it violates its schema at #/properties/age/minimum",
        2: "it violates its schema at #/properties/code/pattern",
    }


def doubling(levels, keyword):
    steps = {}
    for n in range(levels):
        below = {"$ref": f"#/definitions/{n + 1}"}
        steps[str(n)] = record(a=below, b=below) if keyword is None else {keyword: [below] * 2}
    return {"$ref": "#/definitions/0", "definitions": {**steps, str(levels): INTEGER}}


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"$ref": "http://127.0.0.1:1/schema.json"}, "neither in it nor among its references"),
        ({"$ref": "file:///schema.json"}, "neither in it nor among its references"),
        ({"type": "text"}, "not a type"),
        ({"properties": ["a"]}, "wrong type"),
        (NUMBER | {"title": DECIMAL}, "scale"),
        ("{", "Expecting"),
        ({"title": "\ud800"}, "surrogates"),
        ('{"items":' * 70 + "{}" + "}" * 70, "64 levels"),
        ('{"items":' * 5000 + "{}" + "}" * 5000, "too deeply"),
        (doubling(40, None), "10000 schemas"),
        (doubling(40, "oneOf"), "expand"),
    ],
    ids=range(11),
)
def test_a_schema_that_cannot_be_used_says_why(schema, cause):
    with pytest.raises(ValueError, match=cause):
        reader(schema)


def invent(rng, depth):
    """A schema, and what makes a random value of it."""
    form = rng.choice(["scalar", "struct", "array", "map", "union"] if depth else ["scalar"])
    if form == "scalar":
        scalars = [
            (INTEGER, lambda: rng.randint(-(2**63), 2**63 - 1)),
            (NUMBER, lambda: rng.random() * 1e6),
            (STRING, lambda: rng.choice(["", 'é"\n', "😀"])),
            ({}, lambda: rng.choice([1, [None], {"k": "v"}])),
        ]
        return rng.choice(scalars)
    schema, make = invent(rng, depth - 1)
    if form == "array":
        return {"items": schema}, lambda: [make() for _ in range(rng.randrange(3))]
    if form == "map":
        return {"additionalProperties": schema}, lambda: {
            k: make() for k in "xy"[rng.randrange(3) :]
        }
    other, make_other = invent(rng, depth - 1)
    if form == "union":
        return {"anyOf": [schema, other]}, lambda: rng.choice([make, make_other])()
    makers = {"a": make, "b": make_other, "extra": lambda: 1}
    return record(a=schema, b=other), lambda: {
        k: f() for k, f in makers.items() if rng.random() < 0.7
    }


def plain(value):
    """Without nulls, and with unions and unlisted members back in their places."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    members = {name: plain(item) for name, item in value.items() if item is not None}
    if any(name.startswith(BRANCH) for name in members):
        return chosen(members)[1]
    unlisted = members.pop("_unlisted", {})
    return members | unlisted


@pytest.mark.parametrize("seed", range(4))
def test_valid_values_of_random_schemas_lose_nothing(seed):
    rng = random.Random(seed)
    for _ in range(25):
        schema, make = invent(rng, 4)
        values = [make() for _ in range(12)]
        written = read(schema, *values).join(pa.string(), lambda data: to_json(data).storage)
        assert [plain(json.loads(text)) for text in written.to_pylist()] == plain(values), schema

"""Transforms over JSON leaves and unlisted members, and over records built to grow."""

import json
from dataclasses import replace

import pyarrow as pa
import pytest

from tailrace.core import headers
from tailrace.core.columns import Data
from tailrace.core.errors import Rejected
from tailrace.core.schemas import JSON, SCHEMALESS, Schema
from tailrace.formats.registry.client import Registered
from tailrace.formats.registry.json_schema import JsonSchemaSettings, SchemaReader
from tailrace.formats.transforms import structs
from tailrace.formats.typed.render import to_json
from tests.support.transforms import apply, part_of, schemaless, struct, typed, value_after

FLATTEN = ("Flatten", {})
PERSON = {"id": 1, "ssn": "secret", "note": "n", "user": {"id": 2, "ssn": "secret", "pet": "cat"}}


def listing(**properties):
    return {"type": "object", "properties": properties}


PERSON_SCHEMA = listing(id={"type": "integer"}, user=listing(id={"type": "integer"}))


def after(schema, values, *chain):
    settings, _ = JsonSchemaSettings.parse({"schema.registry.url": "http://127.0.0.1"})
    reader = SchemaReader(settings, Registered(json.dumps(schema), 1, {}, "JSON"))
    data = reader(pa.array([json.dumps(value).encode() for value in values]))
    if not isinstance(data, Data):
        [(_, data)] = data.groups
    return [json.loads(text) for text in to_json(value_after(data, *chain)).to_pylist()]


def mask(fields):
    return "MaskField", {"fields": fields, "replacement": "*"}


def exclude(fields):
    return "ReplaceField", {"exclude": fields}


@pytest.mark.parametrize("hide", [mask, exclude])
def test_a_hidden_member_is_dropped_from_the_unlisted_ones(hide):
    [top] = after(PERSON_SCHEMA, [PERSON], hide("ssn"))
    assert top["_unlisted"] == {"note": "n"}
    assert top["user"]["_unlisted"] == {"ssn": "secret", "pet": "cat"}

    extract = ("ExtractField", {"field": "user"})
    assert after(PERSON_SCHEMA, [PERSON], extract, hide("ssn")) == [
        {"id": 2, "_unlisted": {"pet": "cat"}}
    ]
    [renamed] = after(PERSON_SCHEMA, [PERSON], ("ReplaceField", {"renames": "ssn:x"}), hide("x"))
    assert renamed["_unlisted"] == {"note": "n"}

    crowded = listing(_unlisted={})
    assert after(crowded, [{"_unlisted": 1, "ssn": True}], hide("ssn")) == [
        {"_unlisted": 1, "__unlisted": {}}
    ]


@pytest.mark.parametrize("hide", [mask, exclude])
def test_flatten_gives_unlisted_members_the_names_that_hide_them(hide):
    values = [PERSON, {"id": 3, "card": {"pin": 7, "kind": "debit"}}]
    assert after(PERSON_SCHEMA, values, FLATTEN, hide("ssn,user.ssn,card.pin")) == [
        {"id": 1, "user.id": 2, "_unlisted": {"user.pet": "cat", "note": "n"}},
        {"id": 3, "user.id": None, "_unlisted": {"card.kind": "debit"}},
    ]
    hoist = ("HoistField", {"field": "p"})
    [hoisted] = after(PERSON_SCHEMA, [PERSON], hoist, FLATTEN, hide("p.ssn,p.user.ssn"))
    assert hoisted["_unlisted"] == {"p.user.pet": "cat", "p.note": "n"}


def test_include_keeps_unlisted_members_only_by_their_field():
    assert after(PERSON_SCHEMA, [PERSON], ("ReplaceField", {"include": "id,ssn"})) == [{"id": 1}]
    both = ("ReplaceField", {"include": "_unlisted", "exclude": "ssn"})
    assert after(PERSON_SCHEMA, [PERSON], both) == [{"_unlisted": {"note": "n"}}]


def test_a_schemas_own_parameters_say_nothing_of_a_json_leafs_type():
    schema = listing(a={"connect.parameters": {"type": "money"}})
    assert after(schema, [{"a": 1.5}], ("Cast", {"spec": "a:string"})) == [{"a": "1.5"}]


def test_empty_collections_of_json_become_headers():
    schema = struct(tags=Schema("map", True, keys=Schema("string"), values=SCHEMALESS))
    plain = pa.struct({"tags": pa.map_(pa.string(), pa.string())})
    config = {"fields": "tags", "headers": "h", "operation": "copy"}
    for tags, expected in ([], "{}"), ([("k", '{"a":1}')], '{"k":{"a":1}}'):
        data = Data(pa.array([{"tags": tags}, {}], plain).cast(schema.arrow), schema)
        for rows in [0, 1], [1]:
            part = part_of(data.take(rows), headers=headers.no_headers(len(rows)))
            values = headers.last_header(apply("HeaderFrom", config, part).headers, "h")
            assert values.cast(pa.string()).to_pylist() == [[expected, None][row] for row in rows]


@pytest.mark.parametrize("neighbour", ['{"a":1}', '{"b":1}'])
def test_what_becomes_of_json_null_does_not_depend_on_its_batch(neighbour):
    result = value_after(schemaless("null", neighbour), exclude("a")).array
    assert result.type == JSON and result[0].as_py() is None


def test_flatten_refuses_a_schema_whose_names_would_grow_out_of_proportion():
    wide = struct(**{f"a{index}": Schema("int8", True) for index in range(500)})
    fitting, vast = (typed(struct(**{"p" * size: wide}), {"p" * size: {}}) for size in (500, 5000))
    assert len(value_after(fitting, FLATTEN).schema.fields) == 500
    with pytest.raises(Rejected, match="32 times the schema's size"):
        value_after(vast, FLATTEN)


@pytest.mark.parametrize("prefix", ["p" * 20_000, "\0" * 2000])
def test_flatten_counts_new_names_as_they_are_written(prefix):
    text = json.dumps({prefix: dict.fromkeys(range(500), 1)}, separators=(",", ":"))
    with pytest.raises(Rejected, match="2 MiB more than 32 times"):
        value_after(schemaless(text), FLATTEN)


def test_flatten_opens_a_wide_structs_default_once(monkeypatch):
    names = [f"a{index}" for index in range(50)]
    wide = struct(**dict.fromkeys(names, Schema("int8", True)))
    wide = replace(wide, default=json.dumps(dict.fromkeys(names, 1), separators=(",", ":")))
    reads, read = [], structs._default
    monkeypatch.setattr(structs, "_default", lambda schema: reads.append(schema) or read(schema))
    flat = value_after(typed(wide, {}), FLATTEN)
    assert {field.default for _, field in flat.schema.fields} == {"1"}
    assert reads == [wide]


@pytest.mark.parametrize(
    "item",
    [
        struct(a=Schema("string", True, default=json.dumps("x" * 100_000))),
        struct(**{"a" * 100_000: Schema("string", True)}),
    ],
)
def test_a_header_cannot_grow_without_bound_from_defaults_or_names(item):
    data = typed(struct(items=Schema("array", values=item)), {"items": [{}] * 30_000})
    config = {"fields": "items", "headers": "h", "operation": "copy"}
    with pytest.raises(Rejected, match="128 MiB more than"):
        apply("HeaderFrom", config, part_of(data, headers=headers.no_headers(1)))

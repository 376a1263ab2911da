import json
import random

import pytest

from tailrace.core import plugins
from tailrace.core.columns import Mixed
from tailrace.core.errors import InvalidConfig
from tailrace.core.schemas import OPTIONAL_STRING, TIMESTAMP, Schema
from tailrace.formats.typed.render import to_json
from tailrace.formats.typed.table import to_table
from tailrace.formats.typed.table_schema import table_schema
from tests.support.transforms import (
    FIRST_TIMESTAMP,
    configured,
    part_of,
    schemaless,
    struct,
    tolerating,
    typed,
)

STRING, INT64 = Schema("string"), Schema("int64")
DEBEZIUM, DMS, TO_MAP = "DebeziumTransform", "DmsTransform", "JsonToMapTransform"
METADATA = "KafkaMetadataTransform"
SOURCE = {"db": "shop", "table": "users"}
NOTE = Schema("string", True, default='"none"')
ROW = Schema("struct", True, "users.Value", fields=(("id", INT64), ("note", NOTE)))


def objects(*values):
    return schemaless(*(None if v is None else json.dumps(v, separators=",:") for v in values))


def run(name, config, data, **others):
    """Each row's value or reason for rejection, and the schemas that came out."""
    parts, outcomes = tolerating([(name, config)], part_of(data, **others))
    for part in parts:
        assert part.value.array.type == part.value.schema.arrow
        part.value.array.validate(full=True)
        for row, text in zip(part.rows.tolist(), to_json(part.value).to_pylist(), strict=True):
            assert row not in outcomes
            outcomes[row] = text and json.loads(text)
    values = [outcomes.get(row, "dropped") for row in range(len(data))]
    return values, [part.value.schema for part in parts]


def change(op, before=None, after=None, source=SOURCE):
    return {"before": before, "after": after, "source": source, "op": op, "ts_ms": 7}


def envelope(before=ROW):
    source = struct(db=STRING, schema=OPTIONAL_STRING, table=OPTIONAL_STRING)
    return struct(before=before, after=ROW, source=source, op=STRING, ts_ms=Schema("int64", True))


def events(with_schema, *values):
    return typed(envelope(), *values) if with_schema else objects(*values)


def cdc(op, offset, name="shop.users", **more):
    return {"op": op, "ts": 7, "offset": offset, "source": name, "target": name, **more}


@pytest.mark.parametrize("package", ["org.apache", "io.tabular"])
def test_the_java_class_names(package):
    prefix = f"{package}.iceberg.connect."
    for name in (DEBEZIUM, DMS, TO_MAP, METADATA, "CopyValue"):
        loaded = plugins.load("transform", f"{prefix}transforms.{name}", "type")
        assert loaded is plugins.load("transform", name.lower(), "type")
    with pytest.raises(InvalidConfig, match="MongoDebeziumTransform is not supported"):
        plugins.load("transform", f"{prefix}transforms.MongoDebeziumTransform", "type")
    assert plugins.class_name("connector", "iceberg").startswith("org.apache.")
    assert plugins.named("connector", f"{prefix}IcebergSinkConnector")


@pytest.mark.parametrize("with_schema", [False, True])
def test_debezium_events_become_rows_and_tombstones_pass(with_schema):
    old, new = {"id": 1, "note": "a"}, {"id": 1, "note": None}
    values, _ = run(
        DEBEZIUM,
        {},
        events(
            with_schema,
            change("r", after=old),
            change("u", old, new),
            change("d", before=new),
            None,
            change("c", after=old, source=SOURCE | {"schema": "public"}),
            change("c", after=old, source=SOURCE | {"schema": None}),
        ),
    )
    assert values == [
        old | {"_cdc": cdc("I", 0)},
        new | {"_cdc": cdc("U", 1)},
        new | {"_cdc": cdc("D", 2)},
        None,
        old | {"_cdc": cdc("I", 4, "public.users")},
        old | {"_cdc": cdc("I", 5)},
    ]


def test_debezium_keeps_the_schemas_of_row_and_key():
    key = typed(struct(id=INT64), {"id": 1})
    [value], [schema] = run(DEBEZIUM, {}, events(True, change("c", after={"id": 1})), key=key)
    assert value["_cdc"]["key"] == {"id": 1}
    added = struct(
        op=STRING,
        ts=Schema("int64", name=TIMESTAMP, version=1),
        offset=Schema("int64", True),
        source=STRING,
        target=STRING,
        key=key.schema,
    )
    assert schema == Schema("struct", name=ROW.name, fields=(*ROW.fields, ("_cdc", added)))


def test_debezium_takes_a_before_of_another_schema():
    data = typed(
        envelope(before=struct(id=INT64)),
        change("d", before={"id": 1}),
        change("c", after={"id": 2, "note": "b"}),
    )
    values, _ = run(DEBEZIUM, {}, data)
    assert values == [{"id": 1, "_cdc": cdc("D", 0)}, {"id": 2, "note": "b", "_cdc": cdc("I", 1)}]


def test_without_a_schema_debezium_copies_only_keys_that_are_objects():
    data = objects(*[change("c", after={"n": 10**30})] * 3)
    values, [schema] = run(DEBEZIUM, {}, data, key=objects({"id": 1}, "text", None))
    assert [value["_cdc"] for value in values] == [
        cdc("I", 0, key={"id": 1}),
        cdc("I", 1),
        cdc("I", 2),
    ]
    assert values[0]["n"] == 10**30
    assert not schema.fields


@pytest.mark.parametrize(
    ("pattern", "target"),
    [("lake.{db}_{table}", "lake.shop_users"), ("a.{b}", "a.{b}"), ("", "shop.users")],
)
def test_debezium_target_pattern(pattern, target):
    [value], _ = run(DEBEZIUM, {"cdc.target.pattern": pattern}, objects(change("c", after={})))
    assert (value["_cdc"]["source"], value["_cdc"]["target"]) == ("shop.users", target)


@pytest.mark.parametrize("with_schema", [False, True])
def test_debezium_events_that_no_row_stands_for_are_bad_unless_skipped(with_schema):
    row = {"id": 1, "note": "a"}
    data = events(
        with_schema,
        None,
        change("t"),
        change("m"),
        change("secret", after=row),
        change("d"),
        change("u", before=row),
        change("c", after=row, source={"db": "shop"}),
        change("c", after=row),
    )
    values, _ = run(DEBEZIUM, {}, data)
    causes = ["a truncate", "a message", "none of c, r, u, d", "null before", "null after"]
    for reason, cause in zip(values[1:7], [*causes, "no table"], strict=True):
        assert cause in reason
        assert "secret" not in reason
    assert values[7] == row | {"_cdc": cdc("I", 7)}
    skipping, _ = run(DEBEZIUM, {"tailrace.skipped.operations": "t, m"}, data)
    assert skipping == [None, "dropped", "dropped", *values[3:]]


def test_what_is_no_debezium_event_is_bad():
    values, _ = run(DEBEZIUM, {}, objects({"ts_ms": 1}, [1], change("c", after='{"_id": 1}')))
    assert values == [
        "it is not a change event: field op is missing or null",
        "expected a JSON object",
        "the event's row: expected a JSON object",
    ]


@pytest.mark.parametrize("with_schema", [False, True])
def test_dms(with_schema):
    def event(operation, data, table="users"):
        names = {"schema-name": "shop", "table-name": table}
        return {"data": data, "metadata": {"operation": operation, "timestamp": "noon", **names}}

    row = {"id": 1, "note": None}
    given = [
        *(event(operation, row) for operation in ("load", "insert", "update", "delete")),
        None,
        event("create-table", None),
        event("truncate-table", None),
        event("insert", None),
        event("insert", row, table=None),
    ]
    metadata = struct(**dict.fromkeys(given[0]["metadata"], OPTIONAL_STRING))
    data = typed(struct(data=ROW, metadata=metadata), *given) if with_schema else objects(*given)
    values, _ = run(DMS, {}, data)
    assert values[:6] == [
        *(row | {"_cdc": {"op": op, "ts": "noon", "source": "shop.users"}} for op in "IIUD"),
        None,
        "dropped",
    ]
    assert "control record truncate-table" in values[6]
    assert values[7:] == ["field data is missing or null", "field metadata: it has no table-name"]


def test_copy_value():
    config = {"source.field": "note", "target.field": "copy"}
    values, _ = run("CopyValue", config, objects({"note": [1], "copy": 2}, {"copy": 2}, None))
    assert values == [{"note": [1], "copy": [1]}, {"copy": None}, None]
    values, schemas = run("CopyValue", config, typed(ROW, {"id": 1, "note": "a"}, {"id": 2}, None))
    assert values == [
        {"id": 1, "note": "a", "copy": "a"},
        {"id": 2, "note": None, "copy": None},
        None,
    ]
    assert (*ROW.fields, ("copy", NOTE)) in [schema.fields for schema in schemas]
    for wrong, reason in (({"target.field": "id"}, "two fields"), ({"source.field": "x"}, "no f")):
        assert reason in run("CopyValue", config | wrong, typed(ROW, {"id": 1}))[0][0]


@pytest.mark.parametrize("with_schema", [False, True])
def test_kafka_metadata(with_schema):
    row = {"id": 1, "note": None}
    data = typed(ROW, row, None, row) if with_schema else objects(row, None, row)
    times = [FIRST_TIMESTAMP, 0, -1]
    places = [
        {"topic": "events", "partition": 3, "offset": 0, "timestamp": FIRST_TIMESTAMP},
        {"topic": "events", "partition": 3, "offset": 2}
        | ({"timestamp": None} if with_schema else {}),
    ]
    (first, tombstone, last), _ = run(METADATA, {}, data, timestamps=times)
    assert tombstone is None
    assert [first, last] == [
        row | {f"_kafka_metadata_{name}": value for name, value in place.items()}
        for place in places
    ]
    config = {"field_name": "k", "nested": "TRUE", "external_field": "cluster,east"}
    values, _ = run(METADATA, config, data, timestamps=times)
    assert values[::2] == [row | {"k": place | {"cluster": "east"}} for place in places]


@pytest.mark.parametrize("pair", ["cluster", "a,b,c", ",b", "topic,b"])
def test_a_bad_external_field_is_refused(pair):
    with pytest.raises(InvalidConfig, match="external_field"):
        configured(METADATA, {"external_field": pair})


def strings(*texts):
    return typed(OPTIONAL_STRING, *texts)


def test_json_to_map_from_the_root():
    data = strings(
        '{"a": 1.50, "b": {"c": [1, "x"]}, "d": null, "e": "\\u00e9", "a": 2}', None, "{}"
    )
    values, _ = run(TO_MAP, {"json.root": "true"}, data)
    payload = {"b": '{"c":[1,"x"]}', "d": "null", "e": "é", "a": "2"}
    assert values == [{"payload": payload}, None, {"payload": {}}]


def test_json_to_map_gives_a_table_maps_and_lists():
    value = {
        **{"n": 1, "x": 0.5, "s": "a", "b": True, "null": None, "empty": {}, "none": [[]]},
        "map": {"k": 1, "deep": {"k": "v"}},
        "numbers": [1, 2],
        "mixed": [1, "a", None],
        "maps": [{"k": 1}, {}],
        "grid": [[1], [2]],
        "ragged": [[1], ["a"]],
    }
    [part], _ = tolerating([(TO_MAP, {})], part_of(strings(json.dumps(value))))
    values = Mixed.of(part.value)
    assert to_table(values, table_schema(values)).batch.to_pylist() == [
        {
            **{"n": 1, "x": 0.5, "s": "a", "b": True},
            "map": [("k", "1"), ("deep", '{"k":"v"}')],
            "numbers": [1, 2],
            "mixed": ["1", "a", "null"],
            "maps": [[("k", "1")], []],
            "grid": [[1], [2]],
            "ragged": [["1"], ["a"]],
        }
    ]


def test_json_to_map_rejects_only_the_bad_records():
    deep = '{"a":' + "[" * 40 + "1" + "]" * 40 + "}"
    data = strings("{", "[1]", "", '{"": 1}', deep, '{"m": {"k": "\\ud800"}}', '{"m": {"k": 1}}')
    values, _ = run(TO_MAP, {}, data)
    causes = ["not valid JSON", "JSON object", "JSON object", "empty name", "nested", "surrogate"]
    assert all(cause in reason for cause, reason in zip(causes, values, strict=False))
    assert values[-1] == {"m": {"k": "1"}}
    assert "string converter" in run(TO_MAP, {}, typed(ROW, {"id": 1}))[0][0]
    assert run(TO_MAP, {}, objects({"m": {"k": 1}}, '{"m": {"k": 1}}'))[0] == [values[-1]] * 2


def test_json_to_map_gives_a_record_the_same_alone_as_in_a_batch():
    rng = random.Random(7)

    def value(depth):
        size = rng.randrange(3)
        match rng.randrange(4 if depth else 1):
            case 0:
                return rng.choice([None, 1, 2.5, "a", True])
            case 1:
                return {rng.choice("abc"): value(depth - 1) for _ in range(size)}
        return [value(depth - 1) for _ in range(size)]

    def present(row):
        return {name: member for name, member in row.items() if member is not None}

    texts = [json.dumps({name: value(3) for name in rng.sample("abc", 2)}) for _ in range(200)]
    together, schemas = run(TO_MAP, {}, strings(*texts))
    assert 1 < len(schemas) < 100
    assert list(map(present, together)) == [run(TO_MAP, {}, strings(text))[0][0] for text in texts]

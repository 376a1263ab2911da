"""From Debezium's events to the changes of tables."""

import io
import json
import random

import fastavro
import pytest

from tailrace.core.errors import InvalidConfig
from tests.support.debezium import ID, Debezium, Stream, applied, enveloped, field, struct
from tests.support.parsers import FIRST_OFFSET, parser_of, records_of, tables_of
from tests.support.registry import framed, register

TEXT = field("text", "string")
MARK = "__debezium_unavailable_value"
THINGS = "public.things"


def row(key, text=None):
    return {"id": key, "text": text}


def left(parts, table=THINGS):
    return list(applied(parts).get(table, {}).values())


def reasons(parts):
    return [each["reason"] for each in left(parts, "t_unparsed")]


@pytest.fixture
def stream(debezium):
    return Stream(ID, TEXT, write=debezium.write)


def test_the_message_key_is_the_key_and_offsets_are_the_versions(debezium, stream):
    stream.columns = (ID, field("text", "string", optional=False))
    stream.change("r", row(1, "a")).change("c", row(2, "b")).change("u", row(1, "c"))
    stream.change("d", before=row(2, "")).add(row(2), None).change("c", row(2, "d"))
    [changes] = debezium.parse(stream)
    assert (changes.table.key, changes.table.appends) == (("id",), False)
    assert (changes.versions - FIRST_OFFSET).tolist() == [0, 1, 2, 3, 5]
    assert changes.updates.tolist() == [False, False, True, False, False]
    assert changes.deletes.tolist() == [False, False, False, True, False]
    assert left([changes]) == [row(1, "c"), row(2, "d")]
    assert changes.set_aside([3], ["no"]).rows["unparsed_row"].to_pylist() == [stream.values[3]]


def test_the_source_names_the_table(debezium, stream):
    stream.change("c", row(1)).change("c", row(2), table="other").change("c", row(3), schema=None)
    assert applied(debezium.parse(stream)) == {
        THINGS: {(1,): row(1)},
        "public.other": {(2,): row(2)},
        "shop.things": {(3,): row(3)},
    }


def test_tombstones_alone_change_nothing(debezium, stream):
    stream.add(row(1), None).add(row(1), b"").add(None, None).add(row(1), enveloped(None, None))
    assert debezium.parse(stream) == []
    assert debezium.parser()(records_of([])) == []


def test_an_update_of_the_key_deletes_the_old_row(debezium, stream):
    stream.change("c", row(1, "a")).change("u", row(2, "a"), row(1, "a"))
    [changes] = debezium.parse(stream.change("u", row(2, "b"), row(2, "a")))
    assert changes.sources["line"].to_pylist() == [1, 1, 2, 1]
    assert left([changes]) == [row(2, "b")]


def test_a_large_value_that_a_new_key_leaves_behind_is_reported(debezium, stream):
    stream.change("c", row(1, "large")).change("d", before=row(1)).change("c", row(2, MARK))
    parts = debezium.parse(stream)
    assert left(parts) == [row(2)]
    [reason] = reasons(parts)
    assert "written without text" in reason


def test_a_snapshot_has_no_placeholders(debezium, stream):
    assert left(debezium.parse(stream.change("r", row(1, MARK)))) == [row(1, MARK)]


def test_a_table_with_no_key_appends_and_refuses_updates(debezium):
    stream = Stream(ID, field("_offset", "string"), key=(), write=debezium.write)
    same = {"id": 1, "_offset": "own"}
    stream.change("c", same).change("c", same).change("u", same, same).change("d", before=same)
    parts = debezium.parse(stream)
    assert parts[0].table.appends
    places = [(each["_offset"], each["_delivery__offset"]) for each in left(parts)]
    assert places == [("own", 10), ("own", 11)]
    assert ["takes inserts only" in reason for reason in reasons(parts)] == [True, True]


def test_key_columns_serve_where_the_message_has_no_key(debezium, stream):
    stream.key = ()
    stream.change("c", row(1)).change("c", row(2)).change("u", row(3), row(1))
    stream.change("d", before=row(2))
    assert left(debezium.parse(stream, key_columns="id")) == [row(3)]
    assert set(reasons(debezium.parse(stream, key_columns="di"))) == {
        "it lacks di, which is in parser.key.columns"
    }


def test_a_changed_key_of_another_type_than_its_column_leaves_no_row_behind():
    stream = Stream(ID, TEXT, key=(field("id", "int64", optional=False),))
    stream.change("c", row(1)).change("u", row(1, "a"), row(1)).change("u", row(3), row(1))
    parts = parser_of("debezium")(stream.records())
    assert left(parts) == [row(1, "a")]
    assert ["changes a key" in reason for reason in reasons(parts)] == [True]


def test_in_a_flattened_stream_a_tombstone_deletes(debezium, stream):
    stream.flat(row(1, "a")).flat(row(2, "b")).add(row(1), None).flat(row(2, MARK)).flat(row(3))
    [changes] = debezium.parse(stream, flattened=True)
    assert left([changes], "t") == [row(2, "b"), row(3)]
    assert "parser.flattened=true" in reasons(debezium.parse(stream))[0]


def test_a_flattened_delete_may_be_a_marked_row(debezium, stream):
    stream.columns += (field("__deleted", "string"),)
    for key, deleted in ((1, "false"), (2, "false"), (1, "true")):
        stream.flat(row(key) | {"__deleted": deleted})
    assert left(debezium.parse(stream, flattened=True), "t") == [row(2)]


def test_whole_events_are_not_taken_for_flattened_rows(debezium, stream):
    parts = debezium.parse(stream.change("c", row(1)), flattened=True)
    assert reasons(parts) == ["it is a whole change event: set parser.flattened=false"]


def test_what_is_no_change_of_a_row_is_kept_with_its_reason(debezium, stream):
    stream.change("t").change("m").change("u", before=row(1)).change("c", row(None))
    stream.add(None, debezium.write(struct(field("ts_ms", "int64")), {"ts_ms": 1}))
    stream.add(None, b"{").add(None, b'{"op":"c"}').add(None, framed(999_999, b"{}"))
    stream.change("c", row(1)).keys[-1] = b"1"
    stream.change("c", row(2))
    tables = tables_of(debezium.parser(), stream.records())
    assert tables["things"] == [row(2)]
    assert [each["unparsed_row"] for each in tables["t_unparsed"]] == stream.values[:-1]
    causes = ["truncated", "none of c, r", "no row under after", "id", "no change event", "JSON"]
    causes += ["schemas.enable=true", "999999" if debezium.url else "registry.url", "its key"]
    for cause, each in zip(causes, tables["t_unparsed"], strict=True):
        assert cause in each["reason"]


def test_avro_from_a_registry(registry):
    def record(name, **fields):
        listed = [{"name": member, "type": kind} for member, kind in fields.items()]
        return {"type": "record", "name": name, "fields": listed}

    def write(schema, datum):
        out = io.BytesIO()
        fastavro.schemaless_writer(out, schema, datum)
        number = register(registry.url, f"avro-{schema['name']}", json.dumps(schema), "AVRO")
        return framed(number, out.getvalue())

    day = {"type": "int", "connect.name": "io.debezium.time.Date"}
    event = record(
        "Envelope",
        before=["null", record("Value", id="int", day=day)],
        after=["null", "Value"],
        source=record("Source", db="string", table="string"),
        op="string",
    )
    datum = {"after": {"id": 1, "day": 1}, "source": {"db": "d", "table": "x"}, "op": "c"}
    key = write(record("Key", id="int"), {"id": 1})
    [changes] = Debezium(registry.url).parser()(records_of([write(event, datum)], keys=[key]))
    assert (str(changes.table), changes.table.key) == ("d.x", ("id",))
    assert changes.rows["day"][0].as_py().isoformat() == "1970-01-02"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"unavailable_value_placeholder": "hex:"}, "should not be empty"),
        ({"schema_registry_url": "registry"}, "parser.schema.registry.url"),
        ({"rest": True}, "needs parser=json"),
    ],
)
def test_settings_that_are_refused(keys, message):
    with pytest.raises(InvalidConfig, match=message):
        parser_of("debezium", **keys)


@pytest.mark.parametrize("flattened", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_random_history_leaves_the_sources_table_however_it_is_cut(debezium, seed, flattened):
    rng, stream, source, spoilt = random.Random(seed), Stream(write=debezium.write), {}, 0
    for step in range(120):
        # Schemas take turns, as they do when a column comes and goes.
        stream.columns = (ID, TEXT, *rng.choice([()] * 5 + [(field("more", "int32"),)]))
        key, other, chance = rng.randrange(6), rng.randrange(6), rng.random()
        old, new = source.get(key), row(key, rng.choice([None, f"text {step}"]))
        if chance < 0.1:
            stream.add(new, rng.randbytes(rng.randrange(1, 9)))
            spoilt += 1
        elif old and chance < 0.3:
            del source[key]
            if not flattened:
                stream.change("d", before=rng.choice([old, row(key)]))
            stream.add(old, None)
        elif old and chance < 0.5 and other not in source and not flattened:
            source[other] = source.pop(key) | {"id": other}
            stream.change("u", source[other], old)
        else:
            is_kept = old and chance > 0.8
            source[key], sent = (old, row(key, MARK)) if is_kept else (new, new)
            stream.flat(sent) if flattened else stream.change("u" if old else "c", sent)
    parse, records = debezium.parser(flattened=flattened), stream.records()
    for size in (len(records), rng.randrange(5, 30)):
        tables = {}
        for start in range(records.start, records.end, size):
            applied(parse(records.between(start, start + size)), tables)
        found = tables["t" if flattened else THINGS].values()
        assert {each["id"]: row(each["id"], each["text"]) for each in found} == source
        assert len(tables["t_unparsed"]) == spoilt


def test_a_record_with_changed_bytes_gives_a_row_or_a_reason(debezium, stream):
    rng = random.Random(5)
    stream.columns += (field("at", "int64", "time.Timestamp"), field("doc", "string", "data.Json"))
    for number in range(150):
        stream.change("c", row(number, "a") | {"at": number, "doc": "[1]"})
        column = rng.choice([stream.keys, stream.values, stream.values])
        spoilt = bytearray(column[-1])
        spoilt[rng.randrange(5, len(spoilt))] = rng.choice(b'"0a{}[],: \xff')
        column[-1] = bytes(spoilt)
    parts = debezium.parse(stream)
    assert sorted(int(v) for each in parts for v in each.versions) == list(range(10, 160))

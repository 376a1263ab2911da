import json
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.config.keys import Settings
from tailrace.core import schemas
from tailrace.core.columns import Data
from tailrace.core.errors import Fatal, Rejected, Transient
from tailrace.core.headers import headers_type
from tailrace.core.parts import Part
from tailrace.core.schemas import JSON, OPTIONAL_BYTES, SCHEMALESS, Schema
from tailrace.formats.rows import Record, row_converter, row_predicate, row_transform
from tailrace.formats.typed.render import to_json

STRING, INT8 = Schema("string"), Schema("int8")
PRICE = Schema("bytes", name=schemas.DECIMAL, parameters=(("scale", "2"),))
ITEM = Schema("struct", name="Item", fields=(("price", PRICE), ("count", INT8)))
SECONDS_AND_NANOS = (("seconds", Schema("int64")), ("nanos", Schema("int32")))
#: Each field's schema, what is stored, and what Python sees.
FIELDS = {
    "small": (INT8, -128, -128),
    "huge": (Schema("uint64"), 2**64 - 1, 2**64 - 1),
    "single": (Schema("float32"), 0.5, 0.5),
    "raw": (Schema("bytes"), b"\xff", b"\xff"),
    "absent": (Schema("string", True, default='"x"'), None, None),
    "price": (PRICE, (-(10**40) - 1).to_bytes(17, signed=True), Decimal(f"-1{'0' * 38}.01")),
    "day": (Schema("int32", name=schemas.DATE), -1, date(1969, 12, 31)),
    "clock": (Schema("int64", name="time-micros"), 1, time(0, 0, 0, 1)),
    "at": (Schema("int64", name=schemas.TIMESTAMP), 1000, datetime(1970, 1, 1, 0, 0, 1, 0, UTC)),
    "local": (
        Schema("int64", name="local-timestamp-nanos"),
        1001,
        datetime(1970, 1, 1, 0, 0, 0, 1),
    ),
    "instant": (
        Schema("struct", name=schemas.INSTANT, fields=SECONDS_AND_NANOS),
        {"seconds": -1, "nanos": 999_999_999},
        datetime(1969, 12, 31, 23, 59, 59, 999_999, UTC),
    ),
    "tags": (Schema("map", keys=INT8, values=STRING), [(1, "a")], {1: "a"}),
    "pairs": (Schema("map", keys=Schema("array", values=INT8), values=INT8), *[[([1], 2)]] * 2),
    "item": (ITEM, {"price": b"\x01", "count": 2}, {"price": Decimal("0.01"), "count": 2}),
    "items": (
        Schema("array", values=ITEM),
        [{"price": b"\x64", "count": 1}],
        [{"price": Decimal("1.00"), "count": 1}],
    ),
}
ORDER = Schema(
    "struct", name="Order", version=3, fields=tuple((n, f[0]) for n, f in FIELDS.items())
)
ORDERS = Data(pa.array([{name: f[1] for name, f in FIELDS.items()}], ORDER.arrow), ORDER)


def texts(*values):
    return Data(pa.array(values, pa.string()).view(JSON))


def part_of(value, kind=None):
    rows = np.arange(len(value))
    headers = pa.array([[(b"h", "1"), (b"\xff", None)]] * len(rows), headers_type(pa.string()))
    return Part(
        rows,
        pa.array(["t"] * len(rows)).dictionary_encode(),
        np.full(len(rows), 3, np.int32),
        rows + 10,
        rows - 1,
        Data(pa.array([b"k"] * len(rows))),
        value,
        headers.view(headers_type(kind or pa.binary())),
    )


def run(function, data, kind=None, **options):
    transform = row_transform(Settings, lambda _, record: function(record), **options)
    return transform.apply(None, part_of(data, kind))


def revalued(function, data):
    [part] = run(lambda record: replace(record, value=function(record.value)), data)
    assert part.value.array.type == part.value.schema.arrow
    return part.value


def test_typed_values_are_plain_python_and_come_back_exactly():
    seen = []
    [part] = run(lambda record: seen.append(record) or record, ORDERS)
    value = {name: field[2] for name, field in FIELDS.items()}
    assert seen == [Record("t", 3, 10, None, b"k", value, [("h", b"1"), ("\udcff", None)])]
    assert (part.value.schema, part.value.array) == (ORDER, ORDERS.array)
    assert (part.headers, part.timestamps) == (part_of(ORDERS).headers, [-1])


@pytest.mark.parametrize(
    ("name", "value", "schema", "text"),
    [
        ("small", 127, INT8, "127"),
        ("small", 128, Schema("int64", True), "128"),
        ("small", True, Schema("boolean", True), "true"),
        ("small", None, Schema("int8", True), "null"),
        ("single", 0.1, Schema("float64", True), "0.1"),
        ("price", 1, PRICE, '"ZA=="'),
        (
            "price",
            Decimal("0.001"),
            replace(PRICE, optional=True, parameters=(("scale", "3"),)),
            '"AQ=="',
        ),
        ("at", 5, Schema("int64", True), "5"),
        ("at", datetime(1970, 1, 1, 1, tzinfo=timezone(timedelta(hours=1))), FIELDS["at"][0], "0"),
        ("new", date(1970, 1, 3), Schema("int32", True, schemas.DATE), "2"),
        ("new", {"a": [1, None]}, SCHEMALESS, '{"a":[1,null]}'),
        ("items", [], FIELDS["items"][0], "[]"),
        ("items", [1, "a"], Schema("array", values=SCHEMALESS), '[1,"a"]'),
    ],
)
def test_a_field_keeps_its_schema_while_it_fits(name, value, schema, text):
    data = revalued(lambda order: order | {name: value}, ORDERS)
    assert dict(data.schema.fields) == dict(ORDER.fields) | {name: schema}
    assert (data.schema.name, data.schema.version) == ("Order", 3)
    assert json.loads(to_json(data)[0].as_py())[name] == json.loads(text)


def test_a_struct_takes_its_schema_along():
    assert revalued(lambda order: order["item"], ORDERS).schema == ITEM
    assert revalued(lambda order: order["items"], ORDERS).schema.values == ITEM
    assert revalued(lambda order: {"all": order}, ORDERS).schema.fields == (("all", ORDER),)


def test_json_stays_exact_and_remembers_new_types():
    text = f'{{"n":{10**30},"d":1.2300,"s":"é\\n","l":[null,true]'
    at = datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)
    data = revalued(lambda v: v | {"at": at, "b": b"\0", "f": float("nan")}, texts(text + "}"))
    assert data.array.to_pylist() == [text + ',"at":1000,"b":"AA==","f":"NaN"}']
    assert dict(data.schema.fields)["at"].name == schemas.TIMESTAMP
    assert revalued(lambda v: v["at"] == at and v["b"], data).array.to_pylist() == [b"\0"]


documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.floats(-1e300, 1e300),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=150, database=None, deadline=None)
@given(documents, st.sampled_from(list(FIELDS)))
def test_any_value_can_stand_in_any_field(document, name):
    text = json.dumps([document], separators=(",", ":"))
    assert json.loads(revalued(lambda value: value, texts(text)).array[0].as_py()) == [document]
    seen = []
    revalued(seen.append, revalued(lambda order: order | {name: document}, ORDERS))
    read, written = (json.dumps(value, default=float) for value in (seen[0][name], document))
    assert json.loads(read) == json.loads(written) or (not document and not seen[0][name])


def test_records_are_dropped_routed_and_split_by_schema():
    def function(record):
        if record.value != 1:
            record.topic, record.timestamp = f"t{record.offset}", 7
            record.key = record.value
            record.headers = [("n", record.value), ("s", "é")]
            return record
        return None

    first, second = run(function, texts("0", "1", None, "3"))
    assert (first.rows.tolist(), first.topics.to_pylist()) == ([0, 3], ["t10", "t13"])
    assert (first.key.array.to_pylist(), first.timestamps.tolist()) == ([0, 3], [7, 7])
    assert first.headers[1].values.field("value").to_pylist() == [b"3", "é".encode()]
    assert (second.offsets.tolist(), second.value.array.to_pylist()) == ([12], [None])
    assert run(lambda record: None, texts("1")) == []


@pytest.mark.parametrize(("kind", "seen"), [(pa.string(), "1"), (JSON, 1)])
def test_headers_keep_their_type(kind, seen):
    [part] = run(lambda r: replace(r, headers=[("ok", r.headers[0][1] == seen)]), texts("1"), kind)
    assert part.headers.type == headers_type(kind)
    assert part.headers.to_pylist() == [[{"key": b"ok", "value": "true"}]]


def test_other_columns_pass_through():
    [part] = run(lambda r: replace(r, key=repr((r.value, r.headers))), ORDERS, columns=["key"])
    assert part.key.array.to_pylist() == ["(None, [])"]
    assert (part.value, part.headers) == (ORDERS, part_of(ORDERS).headers)


def test_each_bad_record_has_its_own_reason_and_is_not_quoted():
    def function(record):
        match record.value:
            case "own":
                raise Rejected([], "no price")
            case "set" | "surrogate":
                return replace(record, value={"a": {1}} if record.value == "set" else "\ud800")
            case "topic":
                return replace(record, topic=None)
        return replace(record, value=int(record.value))

    values = ("1", "hunter2", "own", "2", "set", "surrogate", "topic")
    with pytest.raises(Rejected) as rejected:
        run(function, texts(*map(json.dumps, values)))
    assert rejected.value.rows == [1, 2, 4, 5, 6]
    starts = ["ValueError in function, at test_rows.py", "no price", "it holds a set", "a value"]
    assert all(map(str.startswith, rejected.value.reasons, [*starts, "the topic"]))
    assert "hunter2" not in str(rejected.value.reasons)


def test_a_time_beyond_python_rejects_its_record():
    with pytest.raises(Rejected, match="9999") as rejected:
        run(lambda record: record, Data(pa.array([0, 2**62]), FIELDS["at"][0]))
    assert rejected.value.rows == [1]


def test_faults_are_not_taken_for_bad_records():
    def away(record):
        raise Transient("away")

    with pytest.raises(Transient):
        run(away, texts("1"))
    with pytest.raises(Fatal, match="must return a Record"):
        run(lambda record: record.value, texts("1"))


def test_a_predicate():
    predicate = row_predicate(Settings, lambda _, record: record.value)
    assert predicate.test(None, part_of(texts("0", "[1]", None))).tolist() == [False, True, False]


def test_converters():
    raw = pa.array([b"1", None, b"2"])
    plain = row_converter(Settings, lambda _, data: {"n": int(data)})
    assert plain.convert(None, raw) == texts('{"n":1}', None, '{"n":2}').array
    typed = row_converter(Settings, lambda _, data: {"price": 1, "count": int(data)}, ITEM)
    groups = [(rows.tolist(), data.schema) for rows, data in typed.convert(None, raw).groups]
    assert (typed.produces, groups) == ("typed", [([0, 2], ITEM), ([1], SCHEMALESS)])
    binary = row_converter(Settings, lambda _, data: data if data == b"1" else 2, OPTIONAL_BYTES)
    with pytest.raises(Rejected, match="not bytes") as rejected:
        binary.convert(None, raw)
    assert rejected.value.rows == [2]

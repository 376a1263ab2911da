import base64
import io
import json
import math
import random
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import ROUND_HALF_UP, Context, Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.core.errors import Rejected
from tailrace.formats.json import extract, infer, to_arrow
from tailrace.formats.json.inference import MAX_COLUMN_DEPTH
from tailrace.formats.json.syntax import checked

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
INSTANT, LOCAL, TIME = pa.timestamp("us", "UTC"), pa.timestamp("us"), pa.time64("us")
MONEY = pa.decimal128(9, 2)
AN_ID = "123e4567-e89b-12d3-A456-426614174000"


def column(*rows):
    """Always a slice of a longer column."""
    return checked(pa.array(['{"a":"before"}', *rows, '{"a":"after"}']))[1:-1]


def typed(schema, *rows, **options):
    result = to_arrow(column(*rows), schema, **options)
    result.batch.validate(full=True)
    assert result.batch.schema.equals(schema, check_metadata=True)
    return result


def read(kind, *texts):
    rows = [f'{{"a":{text}}}' for text in texts]
    return typed(pa.schema([("a", kind)]), *rows).batch["a"].to_pylist()


def rejection(function, *args):
    with pytest.raises(Rejected) as caught:
        function(*args)
    return caught.value


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        (pa.bool_(), "true", True),
        (pa.bool_(), "false", False),
        (pa.bool_(), '"TRUE"', True),
        (pa.bool_(), '"False"', False),
        (pa.int32(), "-2147483648", -(2**31)),
        (pa.int64(), "9223372036854775807", 2**63 - 1),
        (pa.int64(), "-9223372036854775808", -(2**63)),
        (pa.int64(), '"12"', 12),
        (pa.int64(), '"+007"', 7),
        (pa.int64(), "1.0", 1),
        (pa.int64(), "1e3", 1000),
        (pa.int64(), "1200e-2", 12),
        (pa.int64(), "0e99999999999999999999", 0),
        (pa.float64(), "1", 1.0),
        (pa.float64(), '"+.5"', 0.5),
        (pa.float64(), '"5."', 5.0),
        (pa.float64(), '"-Infinity"', -math.inf),
        (pa.float64(), '"+Infinity"', math.inf),
        (pa.float64(), "1e-999", 0.0),
        (pa.float64(), "2.2250738585072011e-308", 2.2250738585072011e-308),
        (pa.float32(), "1.00000005960464477539062500001", 1 + 2**-23),
        (MONEY, "1.005", Decimal("1.01")),
        (MONEY, '"-1.005"', Decimal("-1.01")),
        (MONEY, "1.00499", Decimal("1.00")),
        (MONEY, "9999999.994", Decimal("9999999.99")),
        (MONEY, "1e-99999999999999999999", Decimal(0)),
        (pa.decimal128(38, 0), "-" + "9" * 38, Decimal("-" + "9" * 38)),
        (pa.string(), "12", "12"),
        (pa.string(), "1.2300", "1.2300"),
        (pa.string(), "{}", "{}"),
        (pa.string(), r'{"b": ["\n", null]}', r'{"b":["\n",null]}'),
        (pa.string(), '""', ""),
        (pa.large_string(), r'"\ud83d\ude00\u00e9\/\u0000"', "😀é/\0"),
        (pa.binary(), '"aGk="', b"hi"),
        (pa.binary(), '""', b""),
        (pa.large_binary(), r'"\/w"', b"\xff"),
        (pa.binary(3), '"YWJj"', b"abc"),
        (pa.uuid(), f'"{AN_ID}"', UUID(AN_ID)),
        (pa.date32(), '"2024-02-29"', date(2024, 2, 29)),
        (pa.date32(), "-1", date(1969, 12, 31)),
        (TIME, '"01:02"', time(1, 2)),
        (TIME, '"23:59:59.25"', time(23, 59, 59, 250_000)),
        (TIME, "1500", time(0, 0, 1, 500_000)),
        (INSTANT, "1700000000123", datetime(2023, 11, 14, 22, 13, 20, 123_000, UTC)),
        (INSTANT, "1.5", datetime(1970, 1, 1, 0, 0, 0, 1500, UTC)),
        (INSTANT, '"2024-01-02 03:04:05"', datetime(2024, 1, 2, 3, 4, 5, 0, UTC)),
        (INSTANT, '"2024-01-02T03:04:05.260514+00:00"', datetime(2024, 1, 2, 3, 4, 5, 260514, UTC)),
        (INSTANT, '"2024-01-02T03:04:05.123456789Z"', datetime(2024, 1, 2, 3, 4, 5, 123456, UTC)),
        (INSTANT, r'"2024-01-02T03:04\u002B0130"', datetime(2024, 1, 2, 1, 34, 0, 0, UTC)),
        (INSTANT, '"2024-01-02T03:04:05-02"', datetime(2024, 1, 2, 5, 4, 5, 0, UTC)),
        (LOCAL, '"2024-01-02T03:04:05+02:00"', datetime(2024, 1, 2, 3, 4, 5)),
        (pa.list_(pa.int32()), '[1,null,"2"]', [1, None, 2]),
        (pa.large_list(pa.list_(pa.string())), '[[],["]"],null]', [[], ["]"], None]),
        (pa.struct([("b", pa.int64())]), "{}", {"b": None}),
        (pa.map_(pa.string(), pa.int64()), '{"k":"x","j":null,"k":2}', [("j", None), ("k", 2)]),
        (pa.map_(pa.int32(), pa.bool_()), '{"1":true,"01":false}', [(1, False)]),
        (pa.map_(pa.uuid(), pa.int32()), f'{{"{AN_ID}":1}}', [(UUID(AN_ID), 1)]),
    ],
)
def test_coercions(kind, text, expected):
    assert read(kind, "null", text, "null", text) == [None, expected, None, expected]
    assert read(kind, "null") == [None]
    assert read(kind) == []


MISFITS = {
    pa.bool_(): ["1", '"yes"', '""', "[]"],
    pa.int32(): ["2147483648", "true"],
    pa.int64(): [
        *("1.5", "1e-1", "9223372036854775808", "-9223372036854775809", "18446744073709551617"),
        *("1e99999999999999999999", '""', '"-"', '"."', '"1e"', '"1e+"', '" 1"', '"0x10"', "{}"),
    ],
    pa.float32(): ["1e39"],
    pa.float64(): ["1e999", "-1e99999999999999999999", '"1,5"', '""', '"inf"', "false"],
    MONEY: ["12345678.5", "9999999.995", '"NaN"'],
    pa.string(): [r'"\ud800"', r'"\ude00\ud83d"', r'"\ud83d \ude00"'],
    pa.binary(): ['"a"', '"a b="', '"aGk=aGk="', "1234"],
    pa.binary(3): ['"aGk="'],
    pa.uuid(): ['"123"', f'"{AN_ID}0"', "1"],
    pa.date32(): [
        *('"2023-02-29"', '"2024-13-01"', '"2024-01-00"', '"2024-1-2"', '"0000-01-01"'),
        *('"2024-01-02T03:04"', "1.5", "1700000000000"),
    ],
    TIME: ['"24:00"', '"01:02:60"', '"01:02Z"', '"1:02"', '"01:02:03."', "86400000", "-1"],
    INSTANT: [
        *('"2024-01-02"', '"2024-01-02T03"', '"2024-01-02T03:04+1"', '"2024-01-02T03:04+01:"'),
        *('"2024-01-02T03:04Zx"', '"1700000000000"', '""', "1700000000000000", "1e30", "0.0001"),
    ],
    pa.list_(pa.int64()): ["1", "{}", '"[1]"', '[1,"x"]'],
    pa.struct([("b", pa.int64())]): ["[]", '{"b":[]}'],
    pa.map_(pa.int32(), pa.int32()): ["[]", '{"x":1}', '{"1":1,"1":1,"2":"x"}'],
}


@pytest.mark.parametrize(("kind", "text"), [(k, t) for k, ts in MISFITS.items() for t in ts])
def test_nothing_is_wrapped_cut_or_guessed(kind, text):
    error = rejection(read, kind, "null", text, "null")
    assert error.rows == [1]
    assert error.reason.startswith("column a")


def test_a_deep_fault_names_its_top_row_and_path_but_not_its_value():
    kind = pa.list_(pa.map_(pa.string(), pa.struct([("n", pa.int64())])))
    good, bad = '[{"k":{"n":1},"k":{"n":2}},{}]', '[{},{"key":{"n":"secret"}}]'
    error = rejection(read, kind, good, "[]", "null", bad, good, bad)
    assert error.rows == [3, 5]
    assert error.reason == "column a.n of type int64 got a string that is no number"


@pytest.mark.parametrize("row", ["1", "null", "[]", '"{}"', None])
def test_a_row_must_be_an_object(row):
    assert rejection(typed, pa.schema([("a", pa.int64())]), "{}", row).rows == [1]


def test_required_fields():
    schema = pa.schema([pa.field("a", pa.int64(), nullable=False)])
    error = rejection(typed, schema, '{"a":1}', '{"a":null}', "{}")
    assert error.rows == [1, 2]
    assert "required" in error.reason
    assert rejection(read, pa.list_(schema[0]), "[1,2]", "[null]").rows == [1]


def test_field_ids_and_required_fields_under_null_parents_reach_parquet():
    def field(name, kind, number, nullable=False):
        return pa.field(name, kind, nullable, {"PARQUET:field_id": str(number)})

    inner = [
        field("id", pa.uuid(), 2),
        field("point", pa.struct([field("x", pa.float64(), 4)]), 3),
        field("tags", pa.large_list(field("element", pa.large_string(), 6)), 5),
        field("map", pa.map_(field("key", pa.string(), 8), field("value", MONEY, 9)), 7),
    ]
    schema = pa.schema([field("a", pa.struct(inner), 1, nullable=True)], {"note": "kept"})
    full = f'{{"a":{{"id":"{AN_ID}","point":{{"x":1}},"tags":["t"],"map":{{"k":1}}}}}}'
    batch = typed(schema, "{}", full).batch
    file = io.BytesIO()
    pq.write_table(pa.Table.from_batches([batch]), file)
    expected = {"id": UUID(AN_ID), "point": {"x": 1}, "tags": ["t"], "map": [("k", 1)]}
    assert pq.ParquetFile(file).read()["a"].to_pylist() == [None, expected]
    assert all(f"field_id={n} " in str(pq.ParquetFile(file).schema) for n in range(1, 10))


def test_names_match_when_escaped_and_the_last_duplicate_wins():
    rows = [r'{"a":"x","\u0061":2}', '{"a":1,"a":null}', r'{"\"":1,"":2}']
    result = typed(pa.schema([("a", pa.int64())]), *rows)
    assert result.batch["a"].to_pylist() == [2, None, None]
    assert result.unknown == {'"', ""}


def test_case_is_folded_on_request():
    schema = pa.schema([("Größe", pa.struct([("id", pa.int64())]))])
    row = '{"gRÖße":{"ID":1}}'
    assert typed(schema, row).unknown == {"gRÖße"}
    assert typed(schema, row, case_insensitive=True).batch.to_pylist() == [{"Größe": {"id": 1}}]


def test_unknown_members_are_reported_at_any_depth():
    point = pa.struct([("x", pa.int64())])
    schema = pa.schema([("s", point), ("l", pa.list_(point)), ("m", pa.map_(pa.string(), point))])
    row = '{"new":{"z":1},"nil":null,"s":{"y":1},"l":[{"y":1}],"m":{"k":{"y":1}}}'
    assert typed(schema, row).unknown == {"new", "s.y", "l.y", "m.y"}


def test_a_schema_without_columns_keeps_the_row_count():
    assert typed(pa.schema([]), "{}", '{"a":1}').batch.num_rows == 2


def test_many_distinct_names():
    rows = [f'{{"a long name, {n:06}":1,"a":{n}}}' for n in range(50_000)]
    rows += ['{"late":1}', '{"late":2}']
    result = typed(pa.schema([("a", pa.int64()), ("late", pa.int64())]), *rows)
    assert result.batch["a"].to_pylist() == [*range(50_000), None, None]
    assert result.batch["late"][-2:].to_pylist() == [1, 2]
    assert len(result.unknown) == 50_000
    assert rejection(infer, column(*rows)).rows == []


def random_number(rng):
    def digits():
        return "".join(rng.choices(rng.choice(["0123456789", "9", "05"]), k=rng.randint(1, 22)))

    fraction = rng.choice(["", f".{digits()}"])
    return f"{rng.choice(['', '-'])}{digits()}{fraction}" + rng.choice(
        ["", f"e{rng.randint(-25, 25)}"]
    )


@pytest.mark.parametrize(("precision", "scale"), [(38, 0), (38, 18), (20, 20), (9, 2), (1, 0)])
def test_decimals_agree_with_python(precision, scale):
    rng, kind = random.Random(precision + scale), pa.decimal128(precision, scale)
    texts = [random_number(rng) for _ in range(5000)]
    exact = Context(prec=200, rounding=ROUND_HALF_UP)
    rounded = [exact.quantize(Decimal(text), Decimal(1).scaleb(-scale)) for text in texts]
    fits = [number.copy_abs() < 10 ** (precision - scale) for number in rounded]
    assert rejection(read, kind, *texts).rows == [row for row, ok in enumerate(fits) if not ok]
    fitting = [row for row, ok in enumerate(fits) if ok]
    assert read(kind, *(texts[row] for row in fitting)) == [rounded[row] for row in fitting]


def test_doubles_agree_with_python():
    rng = random.Random(1)
    texts = [random_number(rng) for _ in range(5000)]
    assert read(pa.float64(), *texts) == [float(text) for text in texts]


def test_instants_agree_with_python():
    rng = random.Random(1)
    moments = [
        datetime(2, 1, 1, tzinfo=timezone(timedelta(minutes=rng.randint(-1080, 1080))))
        + timedelta(microseconds=rng.randrange(9996 * 365 * 86_400 * 10**6))
        for _ in range(3000)
    ]
    texts = [f'"{moment.isoformat(rng.choice("T "))}"' for moment in moments]
    assert read(INSTANT, *texts) == moments
    assert read(LOCAL, *texts) == [moment.replace(tzinfo=None) for moment in moments]


LEAVES = [
    (pa.bool_(), st.booleans()),
    (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
    (pa.float64(), st.floats(allow_nan=False, allow_infinity=False)),
    (pa.string(), st.text()),
    (pa.binary(), st.binary()),
    (pa.date32(), st.dates()),
    (TIME, st.times()),
    (LOCAL, st.datetimes()),
]
NAMES = st.text('ab"\\{é😀', max_size=10)


def struct_of(shapes):
    kind = pa.struct([(name, kind) for name, (kind, _) in shapes.items()])
    members = {name: st.none() | values for name, (_, values) in shapes.items()}
    return kind, st.fixed_dictionaries({}, optional=members)


def list_of(shape):
    return pa.list_(shape[0]), st.lists(st.none() | shape[1], max_size=3)


def map_of(shape):
    return pa.map_(pa.string(), shape[0]), st.dictionaries(NAMES, st.none() | shape[1], max_size=3)


def structs(shapes):
    return st.dictionaries(NAMES, shapes, min_size=1, max_size=4).map(struct_of)


SHAPES = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: inner.map(list_of) | inner.map(map_of) | structs(inner),
    max_leaves=5,
)


def as_text(value):
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value.isoformat()


@seeded
@given(structs(SHAPES), st.booleans(), st.data())
def test_any_shape_reads_back(shape, ascii_only, data):
    rows = data.draw(st.lists(shape[1], max_size=5))
    texts = [json.dumps(row, default=as_text, ensure_ascii=ascii_only) for row in rows]
    result = typed(pa.schema(shape[0]), *texts)
    assert result.batch.to_pylist() == pa.array(rows, shape[0]).to_pylist()
    assert not result.unknown
    inferred = infer(column(*texts))
    assert typed(inferred, *texts).batch.num_rows == len(rows)


def test_extract():
    rows = [r'{"a":{"b":"x\ty"}}', '{"a":{"b":[1.50]}}', '{"a":{"b":1,"b":true}}']
    missing = ['{"a":{"b":null}}', '{"a":[{"b":1}]}', '{"a.b":1}', '"a"', None]
    found = extract(column(*rows, *missing), ["a", "b"])
    assert found.to_pylist() == ["x\ty", "[1.50]", "true", *[None] * 5]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["null", "1"], pa.int64()),
        (["1", "2.5"], pa.float64()),
        (["1e3"], pa.float64()),
        (["true"], pa.bool_()),
        (['"2024-01-02"'], pa.string()),
        (["1", "9223372036854775808"], pa.string()),
        (["9007199254740993", "0.5"], pa.string()),
        (["1e999"], pa.string()),
        (["1", '"x"', "1.5"], pa.float64()),
        (['"x"', "1"], pa.string()),
        (["[]", "[null,1]", "[2.5]"], pa.list_(pa.float64())),
        (['{"y":1,"n":{}}', "2", '{"x":""}'], pa.struct([("y", pa.int64()), ("x", pa.string())])),
        (['[{"x":1}]', '[{"x":"","x":2.5}]'], pa.list_(pa.struct([("x", pa.float64())]))),
        (["[[]]", "1"], pa.int64()),
        (["null", "[]", "{}", "[null]", '{"b":{"c":null}}'], None),
    ],
)
def test_inference_over_all_rows(texts, expected):
    schema = infer(column(*(f'{{"a":{text}}}' for text in texts)))
    assert schema == pa.schema([("a", expected)] if expected else [])


def test_inference_keeps_first_seen_order_and_ignores_other_rows():
    rows = column("[1]", None, '{"z":null,"b":1}', "3", '{"a":1,"z":1,"B":2}')
    assert infer(rows).names == ["z", "b", "a", "B"]
    assert infer(rows, case_insensitive=True).names == ["z", "b", "a"]


def test_inference_limits_depth():
    deepest = '{"a":' * MAX_COLUMN_DEPTH + "1" + "}" * MAX_COLUMN_DEPTH
    assert typed(infer(column(deepest)), deepest).batch.to_pylist() == [json.loads(deepest)]
    assert rejection(infer, column("{}", f'{{"b":{deepest}}}')).rows == [1]


def test_one_pass_finds_the_faults_of_all_columns():
    schema = pa.schema([("a", pa.int64()), ("b", pa.list_(pa.bool_()))])
    rows = ['{"a":[]}', "{}", '{"a":{}}', '{"b":[true,1]}', '{"b":[[]]}', "1"]
    error = rejection(typed, schema, *rows)
    assert error.rows == [0, 2, 3, 4, 5]
    found = [reason.rpartition(" ")[2] for reason in error.reasons]
    assert found == ["array", "object", "number", "array", "number"]


def test_every_row_with_a_broken_name_is_found_at_once():
    rows = [r'{"\ud800":1}', '{"a":1}', r'{"a":1,"\ud800":1}']
    assert rejection(extract, column(*rows), ["a"]).rows == [0, 2]


def test_a_wide_table_does_not_blow_up_empty_objects():
    wide = pa.struct([(f"c{n}", pa.int64()) for n in range(2000)])
    assert "128 MiB" in rejection(read, pa.list_(wide), json.dumps([{}] * 20_000)).reason

import json
import random
import re
from datetime import UTC, date, datetime, time
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from tailrace.core.columns import Data
from tailrace.core.errors import Rejected
from tailrace.core.schemas import (
    DATE,
    DECIMAL,
    INSTANT,
    JSON,
    PRECISION_PARAMETER,
    SCHEMALESS,
    TIME,
    TIMESTAMP,
    Schema,
)
from tailrace.formats.converters.header import read_literal
from tailrace.formats.typed.logical import logical_type, to_logical
from tailrace.formats.typed.read import from_json
from tailrace.formats.typed.render import to_json
from tailrace.formats.typed.text import java_text

MOMENT = Schema(
    "struct", True, INSTANT, fields=(("seconds", Schema("int64")), ("nanos", Schema("int32")))
)


def decimal(scale, precision=None):
    stated = ((PRECISION_PARAMETER, str(precision)),) if precision else ()
    return Schema("bytes", True, DECIMAL, parameters=(("scale", str(scale)), *stated))


def data(schema, *values):
    """A slice, so that offsets matter."""
    return Data(pa.array([values[-1], *values, values[0]], schema.arrow)[1:-1], schema)


def unscaled(number, size=50):
    return number.to_bytes(size, signed=True)


def rejected_rows(function, *arguments):
    with pytest.raises(Rejected) as caught:
        function(*arguments)
    return caught.value.rows


@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        ("float64", "0.0 -0.0 0.001 9.99E-4 100.0 9999999.0 1.0E7 1.0E23 1.7976931348623157E308"),
        ("float64", "4.9E-324 9.9E-324 -2.0E-323 NaN Infinity -Infinity"),
        ("float32", "0.1 1.4E-45 9.9E-44 3.4028235E38 1.6777216E7 1234.5677"),
    ],
)
def test_floats_print_as_in_java(kind, texts):
    column = data(Schema(kind), *map(float, texts.split()), None)
    assert java_text(column).to_pylist() == [*texts.split(), None]


@pytest.mark.parametrize("kind", ["float32", "float64"])
def test_any_float_prints_in_javas_form_and_reads_back(kind):
    rng = np.random.default_rng(1)
    numbers = np.frombuffer(rng.bytes(16_000), kind)
    plain = (rng.random(2000) * 10.0 ** rng.integers(-4, 9, 2000)).astype(kind)
    numbers = np.concatenate([numbers[np.isfinite(numbers)], plain])
    texts = java_text(Data(pa.array(numbers), Schema(kind))).to_pylist()
    assert (np.array(texts).astype(kind) == numbers).all()
    for text in texts:
        if 1e-3 <= abs(float(text)) < 1e7:
            assert re.fullmatch(r"-?(0|[1-9]\d*)\.(0|\d*[1-9])", text)
        else:
            assert re.fullmatch(r"-?[1-9]\.(0|\d*[1-9])E-?[1-9]\d*", text)


@pytest.mark.parametrize("scale", [0, 2, 9, 38, 50, -3, 200])
def test_decimals_print_and_read_back_at_any_width(scale):
    rng = random.Random(scale)
    numbers = [0, 127, 128, -128, -129, 10**38 - 1, -(10**38), 2**119, -(2**119) - 1]
    numbers += [rng.getrandbits(rng.randrange(300)) * rng.choice([1, -1]) for _ in range(100)]
    column = data(decimal(scale), *map(unscaled, numbers))
    texts = java_text(column).to_pylist()
    assert texts == [str(Decimal(f"{number}E{-scale}")) for number in numbers]
    for text in (pa.array(texts, JSON), to_json(column)):
        back = from_json(text, column.schema, null_takes_default=False).to_pylist()
        assert [int.from_bytes(raw, signed=True) for raw in back] == numbers


def test_other_scalars_print_as_in_java():
    assert java_text(data(Schema("boolean"), True, None)).to_pylist() == ["true", None]
    assert java_text(data(Schema("bytes"), b"\xff")).to_pylist() == ["/w=="]
    assert java_text(data(SCHEMALESS, '"a\\n"', "1.50", "null")).to_pylist() == [
        "a\n",
        "1.50",
        None,
    ]


@pytest.mark.parametrize(("kind", "text"), [("boolean", "true"), ("int8", "1"), ("bytes", '""')])
def test_an_absent_last_row_is_null(kind, text):
    schema = Schema(kind, optional=True)
    array = from_json(pa.array([text, None], JSON), schema, null_takes_default=True)
    assert to_json(Data(array, schema)).to_pylist() == [text, None]


def test_the_widest_integers_are_exact():
    column = data(Schema("uint64"), 2**64 - 1, 0)
    back = from_json(to_json(column), column.schema, null_takes_default=False)
    assert back.to_pylist() == [2**64 - 1, 0]
    with pytest.raises(Rejected) as caught:
        from_json(pa.array(["-1", "1", str(2**64)], JSON), column.schema, null_takes_default=False)
    assert caught.value.rows == [0, 2]


def test_instants_are_milliseconds():
    column = data(MOMENT, (1, 0), (0, 1), (-1, 999_500_000), (-2, 1_000_000), (10, 120_000), None)
    texts = ["1000", "0.000001", "-0.5", "-1999", "10000.12", None]
    assert to_json(column).to_pylist() == texts
    assert from_json(pa.array(texts, JSON), MOMENT, null_takes_default=False) == column.array
    first = data(MOMENT, (-62_135_596_800, 1999))
    assert to_logical(first).to_pylist() == [datetime(1, 1, 1, 0, 0, 0, 1, UTC)]
    for function in (to_json, to_logical):
        assert rejected_rows(function, data(MOMENT, (0, 0), (2**62, 0))) == [1]


def test_logical_types_are_reached_at_any_depth():
    days = Schema("map", keys=Schema("int32", name=DATE), values=Schema("int32", name=TIME))
    fields = (
        ("prices", Schema("array", values=decimal(2, 5))),
        ("days", days),
        ("at", Schema("int64", name=TIMESTAMP)),
        ("misnamed", Schema("string", name=DATE)),
    )
    column = data(Schema("struct", fields=fields), ([b"\xff", None], [(1, 1000)], 0, "x"), None)
    assert to_logical(column).to_pylist() == [
        {
            "prices": [Decimal("-0.01"), None],
            "days": [(date(1970, 1, 2), time(0, 0, 1))],
            "at": datetime(1970, 1, 1, tzinfo=UTC),
            "misnamed": "x",
        },
        None,
    ]
    good, long, late = ([], [], 0, ""), ([unscaled(-(10**5))], [], 0, ""), ([], [(0, -1)], 0, "")
    assert rejected_rows(to_logical, data(column.schema, good, long, None, late)) == [1, 3]


def test_decimals_get_a_type_that_holds_them():
    schemas = [decimal(2), decimal(2, 50), decimal(40), decimal(2, 100)]
    kinds = [pa.decimal128(38, 2), pa.decimal256(50, 2), pa.decimal256(40, 40), pa.string()]
    assert list(map(logical_type, schemas)) == kinds
    assert to_logical(data(decimal(0, 50), unscaled(-(10**49))))[0].as_py() == -(10**49)
    assert rejected_rows(to_logical, data(decimal(0), b"\1", unscaled(2**128))) == [1]


def test_what_lies_under_a_null_is_not_read():
    schema = Schema("array", True, values=decimal(0))
    hidden = pa.ListArray.from_arrays([0, 1, 2], [b"", b"\1"], mask=pa.array([True, False]))
    assert to_json(Data(hidden, schema)).to_pylist() == [None, '["AQ=="]']
    assert to_logical(Data(hidden, schema)).to_pylist() == [None, [1]]


@pytest.mark.parametrize(
    ("text", "kind", "expected"),
    [
        (" 007 ", "int8", 7),
        ("1e3", "int16", 1000),
        ("-9223372036854775808", "int64", -(2**63)),
        ("9223372036854775808", "bytes", "AIAAAAAAAAAA"),
        ("3.141592653589793", "float32", 3.1415927),
        ("1e50", "float64", 1e50),
        ("true", "boolean", True),
        ("null", "json", None),
        ("2024-01-02", "int32", 19724),
        ("10:11:12.123Z", "int32", 36672123),
        ("2024-01-02T10:11:12.123Z", "int64", 1704190272123),
        ("[1, 2.5,]", "array", [1.0, 2.5]),
        ('["a, b","c"]', "array", ["a, b", "c"]),
        ('[1,"a"]', "json", [1, "a"]),
        ('{"a":1,"b":300}', "map", {"a": 1, "b": 300}),
        ("{1:2}", "map", [[1, 2]]),
        ('{"a":null}', "json", {"a": None}),
    ],
)
def test_literals_get_connects_types(text, kind, expected):
    literal = read_literal(text)
    assert literal.schema.type == kind
    assert json.loads(to_json(literal)[0].as_py() or "null") == expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        " ",
        "a b",
        '"a"',
        ".5",
        "TRUE",
        "[a]",
        "[1,null]",
        "1,2",
        "2024-13-01",
        "1e9999",
        "[" * 99,
    ],
)
def test_other_literals_are_strings(text):
    literal = read_literal(text)
    assert (literal.schema, literal.array.to_pylist()) == (Schema("string"), [text])


def test_no_literal_crashes():
    rng = random.Random(1)
    pieces = [*'[]{}[],,:" \\', "1", "-2.5", "1e", "9" * 25, "null", '"a"', "2024-01-02", "\n"]
    for _ in range(3000):
        assert len(to_json(read_literal("".join(rng.choices(pieces, k=rng.randrange(8)))))) == 1

"""Columns as BSON, read back by the driver's own decoder."""

import json
from datetime import date, datetime
from decimal import Decimal

import bson
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.core.errors import Rejected
from tailrace.targets.mongodb.values import documents, elements, encode
from tests.transfer.documents.stores import json_column

TEXTS = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=4)
SCALARS = st.none() | st.booleans() | st.integers(-(10**30), 10**30) | TEXTS
JSON_VALUES = st.recursive(
    SCALARS | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=8,
)


def plain(value):
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, list):
        return [*map(plain, value)]
    return value.to_decimal() if isinstance(value, bson.Decimal128) else value


def through(column, meaning=None):
    encoded = documents(elements("v", encode(column, meaning)))
    return [plain(bson.decode(each)["v"]) for each in encoded.to_pylist()]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(JSON_VALUES, min_size=1, max_size=5))
def test_json_keeps_its_values(values):
    assert through(json_column("0", *map(json.dumps, values))[1:]) == values


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (pa.uint64(), [0, 2**63 - 1, 2**63, 2**64 - 1]),
        (pa.uint32(), [0, 2**32 - 1]),
        (pa.int8(), [-128, 127]),
        (pa.bool_(), [True, False]),
        (pa.string(), ["", "a\0я"]),
        (pa.binary(), [b"", b"\xff\0"]),
        (pa.decimal128(38, 4), [Decimal("-7.9"), Decimal(0), Decimal("9" * 30 + ".9999")]),
        (pa.decimal128(38, 4), [Decimal(10**33), Decimal("0.0001")]),
        (pa.timestamp("us"), [datetime(1, 1, 1), datetime(9999, 12, 31, 0, 0, 0, 999000)]),
        (pa.list_(pa.uint64()), [[], [None, 2**64 - 1], list(range(12))]),
    ],
    ids=str,
)
def test_columns_keep_their_values(kind, values):
    assert through(pa.array([values[0], *values], kind)[1:]) == values
    assert through(pa.array([None, *values, None], kind)) == [None, *values, None]
    assert through(pa.array([None], kind)) == [None]


def test_times_round_down_also_before_1970():
    times = pa.array([datetime(1969, 12, 31, 23, 59, 59, 999999)])
    assert through(times) == [datetime(1969, 12, 31, 23, 59, 59, 999000)]
    assert through(pa.array([date(9999, 12, 31)])) == [datetime(9999, 12, 31)]


def test_a_json_number_that_no_double_holds_is_a_decimal():
    texts = ["0.1234567890123456789", "1e400", "1e-400", "18446744073709551615"]
    assert through(json_column(*texts)) == [*map(Decimal, texts)]


@pytest.mark.parametrize(
    ("column", "reason"),
    [
        (json_column("1", "[" + "1" * 35 + "]"), "34 digits"),
        (json_column("1", "1e99999999999999999999"), "34 digits"),
        (json_column("{}", '{"a":{"\\u0000":1}}'), "NUL"),
        (json_column("[]", "[" * 100 + "]" * 100), "nested deeper"),
        (pa.array([None, Decimal("1" * 35)], pa.decimal128(38, 0)), "34 digits"),
        (pa.array([0, 2**63 - 1], pa.timestamp("us")), "infinite"),
    ],
)
def test_what_bson_cannot_hold_is_refused_by_row(column, reason):
    with pytest.raises(Rejected, match=reason) as raised:
        encode(column)
    assert list(raised.value.rows) == [1]

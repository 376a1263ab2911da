"""Partition values against the specification and against pyiceberg's code for single values."""

import random
from datetime import UTC, date, datetime, time
from decimal import Decimal
from itertools import pairwise
from uuid import UUID

import pyarrow as pa
import pytest
from pyiceberg import transforms, types
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.partitioning import PartitionField
from pyiceberg.schema import Schema

from tailrace.targets.iceberg.partitions import grouped, parse_terms, partition_values

HOUR = 3600 * 10**6
MOST_BUCKETS = 2**31 - 1


def values_of(transform, kind, values):
    """From a column inside a struct, followed by a row whose struct is null."""
    inner = types.StructType(types.NestedField(2, "c", kind))
    schema = Schema(types.NestedField(1, "s", inner))
    arrow = schema_to_pyarrow(schema)
    column = pa.array([*values, values[0]], arrow.field(0).type.field(0).type)
    mask = pa.array([False] * len(values) + [True])
    batch = pa.record_batch([pa.StructArray.from_arrays([column], ["c"], mask=mask)], ["s"])
    *found, last = partition_values(batch, PartitionField(2, 1000, transform, "p"), schema)
    assert last.as_py() is None
    return [each.as_py() for each in found]


@pytest.mark.parametrize(
    ("kind", "value", "hashed"),
    [
        (types.IntegerType(), 34, 2017239379),
        (types.LongType(), 34, 2017239379),
        (types.DecimalType(9, 2), Decimal("14.20"), -500754589),
        (types.DateType(), date(2017, 11, 16), -653330422),
        (types.TimeType(), time(22, 31, 8), -662762989),
        (types.TimestampType(), datetime(2017, 11, 16, 22, 31, 8), -2047944441),
        (types.TimestamptzType(), datetime(2017, 11, 16, 22, 31, 8, 1, UTC), -1207196810),
        (types.StringType(), "iceberg", 1210000089),
        (types.UUIDType(), UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7").bytes, 1488055340),
        (types.FixedType(4), b"\0\1\2\3", -188683207),
        (types.BinaryType(), b"\0\1\2\3", -188683207),
    ],
)
def test_buckets_follow_the_hashes_of_the_specification(kind, value, hashed):
    transform = transforms.BucketTransform(MOST_BUCKETS)
    assert values_of(transform, kind, [value]) == [hashed & MOST_BUCKETS]


@pytest.mark.parametrize(
    "name", ["identity", "bucket[97]", "truncate[3]", "year", "month", "day", "hour", "void"]
)
def test_random_values_and_those_at_an_edge(name):
    rng, transform = random.Random(name), transforms.parse_transform(name)
    numbers = [
        0,
        1,
        -1,
        -128,
        -129,
        127,
        128,
        255,
        *(rng.randint(-(10**5), 10**5) for _ in range(99)),
    ]
    moments = [n * HOUR * hours + step for n in numbers for hours in (1, 3) for step in (-1, 0, 1)]
    moments += [-24 * HOUR * n + step for n in (1, 31, 365) for step in (-1, 0, 1, 10**6)]
    samples = {
        types.IntegerType(): numbers,
        types.LongType(): [n << 40 for n in numbers],
        types.DecimalType(38, 2): [Decimal(n).scaleb(e) for n in numbers for e in (-2, 18)],
        types.DateType(): numbers,
        types.TimeType(): [abs(n) for n in numbers],
        types.TimestampType(): moments,
        types.TimestamptzType(): moments,
        types.StringType(): ["".join(rng.choices("aé😀", k=n % 7)) for n in numbers],
        types.BinaryType(): [rng.randbytes(n % 7) for n in numbers],
    }
    for kind, values in samples.items():
        if isinstance(kind, types.DecimalType):
            values = [Decimal(f"{value:.2f}") for value in values]
        if transform.can_transform(kind):
            expected = list(map(transform.transform(kind), values))
            assert values_of(transform, kind, values) == expected, kind


def test_terms_are_read_in_either_order_and_any_spacing():
    text = "bucket(a,16), Bucket (16, b),truncate( 4 ,c), days (s.t), void(d), identity(e), f g"
    assert [(term.column, str(term.transform), term.name) for term in parse_terms(text)] == [
        ("a", "bucket[16]", "a_bucket"),
        ("b", "bucket[16]", "b_bucket"),
        ("c", "truncate[4]", "c_trunc"),
        ("s.t", "day", "s.t_day"),
        ("d", "void", "d_null"),
        ("e", "identity", "e"),
        ("f g", "identity", "f g"),
    ]


@pytest.mark.parametrize("text", ["bucket(a)", "bucket(a,b)", "bucket(,1)", "day()", "day(a,1)"])
def test_other_terms_are_refused(text):
    with pytest.raises(ValueError, match="is not a column"):
        parse_terms(text)


@pytest.mark.parametrize("distinct", [1, 5, 400])
def test_groups_are_whole_and_keep_their_rows_in_order(distinct):
    rng = random.Random(distinct)
    rows = [(rng.randrange(distinct), rng.choice([None, *"ab"])) for _ in range(500)]
    order, bounds = grouped([pa.array(column) for column in zip(*rows, strict=True)])
    found = [order[start:end].tolist() for start, end in pairwise(bounds)]
    assert found == [[n for n, row in enumerate(rows) if row == key] for key in dict.fromkeys(rows)]

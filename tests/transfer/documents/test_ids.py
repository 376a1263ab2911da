"""Ids and names. The expected ids follow the rules of Yandex Data Transfer's engine."""

import hashlib
import itertools
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from tailrace.core.changes import Table
from tailrace.core.errors import Fatal, InvalidConfig
from tailrace.targets.documents.batches import requests
from tailrace.targets.documents.ids import mongodb_ids, opensearch_ids
from tailrace.targets.opensearch.mappings import fields, index_of
from tests.transfer.documents.stores import SETTINGS, changes_of


def ids_of(form, *columns):
    named = {f"k{number}": column for number, column in enumerate(columns)}
    return form(changes_of(named, key=tuple(reversed(named)))).to_pylist()


@pytest.mark.parametrize(
    ("key", "in_mongodb", "in_opensearch"),
    [
        ([7], "7", "7"),
        ([-7, "a-b"], r"\-7-a\-b", "-7.a-b"),
        (["a.b c/я", "x\\y"], r"a.b c/я-x\\y", "a%5C.b+c%2F%D1%8F.x%5Cy"),
        ([True, None], "true-<nil>", "true.%3Cnil%3E"),
        ([1e6, 0.5, 123456.0], "1e+06-0.5-123456", "1e%2B06.0%5C.5.123456"),
        (
            [datetime(2024, 1, 2, 3, 4, 10, 500000, UTC)],
            r"2024\-01\-02 03:04:10.5 +0000 UTC",
            "2024-01-02+03%3A04%3A10%5C.5+%2B0000+UTC",
        ),
        (
            [datetime(2024, 1, 2, 3, 4, 10, 0, UTC)],
            r"2024\-01\-02 03:04:10 +0000 UTC",
            "2024-01-02+03%3A04%3A10+%2B0000+UTC",
        ),
        (["a" * 512], "a" * 512, "a" * 512),
        (["a" * 511, 1], "a" * 511 + "-1", hashlib.sha1(b"a" * 511 + b".1").hexdigest()),
    ],
    ids=lambda value: str(value)[:20],
)
def test_ids_are_those_of_yandex(key, in_mongodb, in_opensearch):
    columns = [pa.array([value], pa.string() if value is None else None) for value in key]
    assert ids_of(mongodb_ids, *columns) == [in_mongodb]
    assert ids_of(opensearch_ids, *columns) == [in_opensearch]


@pytest.mark.parametrize("form", [mongodb_ids, opensearch_ids])
@pytest.mark.parametrize("width", [1, 2])
def test_no_two_keys_share_an_id(form, width):
    pieces = [
        b"",
        b"\\",
        b".",
        b"-",
        b"!",
        b" ",
        b"+",
        b"\xff",
        b"xff",
        b"ff",
        b"<nil>",
        b"a" * 513,
    ]
    values = {None, *map(b"".join, itertools.product(pieces, repeat=2))}
    values.add(hashlib.sha1(b"a" * 513).hexdigest().encode())
    keys = list(itertools.product(values, repeat=width))
    ids = ids_of(form, *(pa.array(column, pa.binary()) for column in zip(*keys, strict=True)))
    assert len(set(ids)) == len(keys)
    assert form is mongodb_ids or all(0 < len(each) <= 512 for each in ids)


def test_a_list_makes_no_id():
    with pytest.raises(Fatal, match="k0 is a list"):
        ids_of(mongodb_ids, pa.array([[1]]))


def test_index_names_are_legal_and_apart():
    names = ["a,b", "a*b", "a_b", "_all", ".kibana", "tailrace_positions", "я" * 300, "../x"]
    indexes = [index_of(Table("", name, pa.schema([]), ())) for name in names]
    assert len(set(indexes)) == len(names)
    assert "tailrace_positions" not in indexes
    for index in indexes:
        assert index[0].isalpha() and not set(index) & set(",*/") and len(index.encode()) <= 255
    assert index_of(Table("Public", "Orders", pa.schema([]), ())) == "public.orders"


def test_columns_that_would_share_a_field_are_refused():
    with pytest.raises(Fatal, match="a_b"):
        fields(changes_of({"a": [1], "a.b": [1], "a_b": [1]}).table)


def test_requests_keep_within_both_limits():
    rows = pa.array([b"x" * size for size in (9, 3, 3, 20, 1, 1, 1, 1)])[1:]
    assert [(run.start, run.stop) for run in requests(rows, 6, 3)] == [
        *((0, 2), (2, 3), (3, 6), (6, 7))
    ]


@pytest.mark.parametrize("store", SETTINGS)
@pytest.mark.parametrize(
    ("keys", "blamed"),
    [
        ({"target.hosts": "me:hunter2@127.0.0.1:1"}, "target.hosts"),
        ({"target.hosts": "https://me:hunter2@127.0.0.1:1"}, "target.hosts"),
        ({"target.hosts": "127.0.0.1:99999"}, "target.hosts"),
        ({"target.password": "hunter2"}, "target.password"),
        ({"target.tls.ca": "hunter2"}, "target.tls.ca"),
    ],
)
def test_bad_access_keys_are_refused_and_not_quoted(store, keys, blamed):
    config = {"name": "n", "topics": "t", "target": store, "target.hosts": "127.0.0.1:1"}
    config["connector.class"] = "transfer"
    with pytest.raises(InvalidConfig) as raised:
        SETTINGS[store].parse(config | keys)
    assert list(raised.value.problems) == [blamed]
    assert "hunter2" not in str(raised.value)

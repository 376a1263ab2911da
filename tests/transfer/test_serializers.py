"""Every type of column, as JSON, CSV and Debezium's events."""

import csv
import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from tailrace.core.changes import Changes, Table, text_field
from tailrace.core.errors import Rejected
from tailrace.core.headers import no_headers
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.core.schemas import JSON
from tailrace.formats.parsers.origins import sources_of
from tailrace.formats.parsers.settings import ParserSettings
from tailrace.formats.plain_rows import csv_rows, json_rows
from tailrace.targets.streams.debezium import events

ORIGIN = TopicPartition("t", 0)
DIGITS = "-12345678901234567890.120"
#: A type, a value, and its JSON.
COLUMNS = [
    (pa.bool_(), True, "true"),
    (pa.int8(), -128, "-128"),
    (pa.uint8(), 255, "255"),
    (pa.uint32(), 2**32 - 1, "4294967295"),
    (pa.uint64(), 2**64 - 1, "18446744073709551615"),
    (pa.float32(), 1.5, "1.5"),
    (pa.float64(), 0.1 + 0.2, "0.30000000000000004"),
    (pa.string(), 'я"\n', r'"я\"\n"'),
    (pa.binary(), b"\xff\x00", '"/wA="'),
    (JSON, '{"a":[1]}', '{"a":[1]}'),
    (pa.decimal128(30, 3), Decimal(DIGITS), DIGITS),
    (pa.date32(), date(1, 1, 1), '"0001-01-01"'),
    (pa.time64("us"), time(23, 59, 59, 1), '"23:59:59.000001"'),
    (pa.timestamp("us"), datetime(1969, 1, 2, 3, 4, 5, 6), '"1969-01-02T03:04:05.000006"'),
    (pa.timestamp("us", "UTC"), datetime(9999, 1, 2, tzinfo=UTC), '"9999-01-02T00:00:00.000000Z"'),
    (pa.list_(pa.date32()), [date(2020, 1, 2), None], '["2020-01-02",null]'),
    (pa.list_(pa.decimal128(5, 1)), [Decimal("1.5")], "[1.5]"),
]


def rows():
    """A row of values and one of nulls, sliced as a driver may get them."""
    columns = {f"c{n}": pa.array([None, each[1], None], each[0]) for n, each in enumerate(COLUMNS)}
    return pa.record_batch({"id": [0, 1, 2], **columns}).slice(1)


def exact(text):
    return json.loads(text, parse_float=Decimal)


def test_json_has_each_value_exactly():
    values, nulls = map(exact, json_rows(rows()).to_pylist())
    assert list(values.values()) == [1, *(exact(text) for *_, text in COLUMNS)]
    assert set(nulls.values()) == {2, None}


def test_csv_has_the_same_texts():
    values, nulls = csv.reader(csv_rows(rows()).to_pylist())
    texts = [json.loads(text) if text[0] == '"' else text for *_, text in COLUMNS]
    assert values == ["1", *texts]
    assert nulls == ["2", *[""] * len(COLUMNS)]


def test_infinity_is_a_word_and_a_far_year_is_rejected():
    days = pa.array([2**31 - 1, -(2**31), 3_000_000], pa.int32()).view(pa.date32())
    assert csv_rows(pa.record_batch({"d": days[:2]})).to_pylist() == ["infinity", "-infinity"]
    with pytest.raises(Rejected, match="year") as rejected:
        json_rows(pa.record_batch({"d": days}))
    assert list(rejected.value.rows) == [2]


def test_the_debezium_parser_reads_the_events_back_as_the_same_rows():
    given = rows().append_column(text_field("uuid", "uuid"), pa.array(["0" * 32, None]))
    offsets = np.arange(2)
    sources = sources_of(ORIGIN, offsets, np.ones(2, np.int32))
    changes = Changes(Table("shop", "orders", given.schema, ("id",)), given, sources, offsets)
    parts = [column.view(pa.binary()) for column in events(changes, offsets)]
    records = Records(ORIGIN, 0, 2, offsets, offsets, *parts, no_headers(2))
    [back] = ParserSettings.parse({"parser": "debezium"})[0].make_parser()(records)
    assert (str(back.table), back.table.key) == ("shop.orders", ("id",))
    assert back.rows.to_pylist() == given.to_pylist()
    assert back.table.schema.field("uuid").metadata == given.schema.field("uuid").metadata

"""Whole records as rows."""

import json
from dataclasses import replace
from datetime import UTC, datetime

from tests.support.parsers import parser_of, records_of, tables_of

TIME = datetime(2026, 1, 1, 0, 0, 0, 123000, UTC)
PLACE = {"topic": "t", "partition": 3}


def test_by_default_a_row_is_its_place_and_its_bytes():
    records = records_of([b"\xff\n", b"", None])
    rows = tables_of(parser_of("raw"), replace(records, offsets=records.offsets + 2**32))["t"]
    assert rows == [
        {**PLACE, "offset": 2**32 + 10 + index, "value": value}
        for index, value in enumerate([b"\xff\n", b"", None])
    ]
    assert parser_of("raw")(records_of([])) == []


def test_bad_text_and_json_go_to_the_dlq_table_with_every_column():
    parser = parser_of("raw", key_type="string", value_type="JSON", timestamp=True, dlq_suffix="_x")
    values, keys = [b'{\r\n "a": 1\r\n}', None, b"{", b"", b"1"], [b"k", None, None, None, b"\xff"]
    tables = tables_of(parser, records_of(values, keys=keys, timestamps=[-1] * 5))
    assert [(row["key"], row["value"], row["timestamp"]) for row in tables["t"]] == [
        ("k", '{"a":1}', None),
        (None, None, None),
    ]
    assert [row.pop("failure_reason") for row in tables["t_x"]] == [
        "column value is not valid JSON: the text ends inside a value at byte 1",
        "column value is not valid JSON: it is blank",
        "column key is not valid UTF-8 at byte 0",
    ]
    whole = {"offset": 14, "timestamp": None, "headers": "{}", "key": b"\xff", "value": b"1"}
    assert tables["t_x"][2] == PLACE | whole


def test_no_header_is_lost():
    headers = [
        [(b"cut", b"off")],
        [(b"a", b'"1"'), (b"b", None), (b"a", b"\xff")],
        [],
        [(b"\xff", b""), (b"a", b"x")],
    ]
    records = records_of([b""] * 4, headers=headers).between(11, 14)
    rows = tables_of(parser_of("raw", headers=True), records)["t"]
    assert [json.loads(row["headers"]) for row in rows] == [
        {"a": ['"1"', {"base64": "/w=="}], "b": None},
        {},
        {"base64:/w==": "", "a": "x"},
    ]


def test_no_parser():
    records = records_of([b"\xff"], keys=[b"k"], headers=[[(b"h", b"v")]])
    key = {**PLACE, "seq_no": 10, "write_time": TIME}
    others = {"data": b"\xff", "meta": '{"h":"v"}', "sequence_key": b"k"}
    assert tables_of(parser_of("none"), records) == {"t": [key | others]}
    [changes] = parser_of("none")(records)
    assert (changes.table.key, changes.fallback.name) == (tuple(key), "t_dlq")

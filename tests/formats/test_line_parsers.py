"""The JSON and TSKV parsers, and those of cloud logs, case by case."""

import json
from datetime import UTC, datetime

import pytest

from tailrace.core.errors import InvalidConfig
from tailrace.formats.parsers.splitting import MAX_LINES
from tests.support.parsers import parser_of, records_of, tables_of

NOON = datetime(2026, 1, 31, 12, tzinfo=UTC)
SYSTEM = ("_timestamp", "_partition", "_offset", "_idx")


def parse(fields, *values, parser="json", **keys):
    """The rows less their system columns, and the reasons."""
    values = [value.encode() if isinstance(value, str) else value for value in values]
    tables = tables_of(parser_of(parser, fields, **keys), records_of(values))
    rows = [{k: v for k, v in row.items() if k not in SYSTEM} for row in tables.get("t", [])]
    return rows, [row["reason"] for row in tables.get("t_unparsed", [])]


def test_a_bad_line_is_set_aside_and_the_others_of_its_record_go_on():
    parser = parser_of("json", "id:int8:key")
    records = records_of([b'{"id":1}\n\n{"id":300}\r\n{"id":3}'], topic="a@b")
    tables = tables_of(parser, records)
    place = {
        "_timestamp": datetime(2026, 1, 1, 0, 0, 0, 123000, UTC),
        "_partition": '{"partition":3,"topic":"a@b"}',
        "_offset": 10,
    }
    reason = "column id of type int8 got a number that is out of range"
    assert tables == {
        "a_b": [{"id": 1, **place, "_idx": 1}, {"id": 3, **place, "_idx": 3}],
        "a_b_unparsed": [{**place, "_idx": 2, "unparsed_row": b'{"id":300}', "reason": reason}],
    }
    assert tables_of(parser, records) == tables
    good, bad = parser(records)
    assert (good.table.key, good.table.appends) == (("id", *SYSTEM), True)
    assert (bad.table, bad.table.key) == (good.fallback, SYSTEM)
    assert good.originals.gathered()["unparsed_row"].to_pylist() == [b'{"id":1}', b'{"id":3}']


def test_originals_share_the_records_buffer():
    records = records_of([b'{"id":1}', None, b'{"id":2}'])
    [changes] = parser_of("json", "id:int8")(records)
    assert (
        changes.originals.parts[0]["unparsed_row"].buffers()[2].address
        == records.value.buffers()[2].address
    )


def test_without_system_columns_the_fields_are_the_key():
    [changes] = parser_of("json", "id:int8:key,v:utf8", system_columns=False)(
        records_of([b'{"id":1}'])
    )
    table = changes.table
    assert (table.schema.names, table.key, table.appends) == (["id", "v"], ("id",), False)


def test_a_clashing_name_moves_the_added_column():
    parser = parser_of("json", "_idx:utf8,_delivery__idx:utf8,_rest:utf8", rest=True)
    [changes] = parser(records_of([b"{}"]))
    added = ["_delivery__rest", *SYSTEM[:3], "_delivery__delivery__idx"]
    assert changes.table.schema.names[3:] == added


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        ("uint64", "18446744073709551615", 2**64 - 1),
        ("int64", '"-9223372036854775808"', -(2**63)),
        ("uint8", "2.5e1", 25),
        ("double", '"1.5"', 1.5),
        ("double", "0.0e-999", 0.0),
        ("boolean", '"TRUE"', True),
        ("boolean", "0", False),
        ("utf8", '{"a": [1.10]}', '{"a":[1.10]}'),
        ("utf8", r'"\ud83d\ude00\u0000"', "😀\0"),
        ("string", '"é"', "é".encode()),
        ("any", "12345678901234567890123.10", "12345678901234567890123.10"),
        ("any", r'"{\"a\": 1}"', '{"a":1}'),
        ("any", '"{a"', '"{a"'),
        ("any", r'"{\"a\": 01}"', r'"{\"a\": 01}"'),
        ("any", "null", None),
        ("datetime", "1769860800", NOON),
        ("datetime", '"1769860800.5"', NOON.replace(microsecond=500_000)),
        ("datetime", "-1", datetime(1969, 12, 31, 23, 59, 59, tzinfo=UTC)),
        ("datetime", '"2026-01-31T15:00:00+03:00"', NOON),
        ("datetime", '"2026-01-31 12:00"', NOON),
        ("datetime", '"2026-01-31"', NOON.replace(hour=0)),
        ("datetime", '"2026.01.31 12:00:00,25"', NOON.replace(microsecond=250_000)),
        ("datetime", '"2026-01-31 15:00:00 +0300 MSK"', NOON),
        ("datetime", '"Sat, 31 Jan 2026 12:00:00 GMT"', NOON),
        ("datetime", '"31/Jan/2026:05:00:00 -0700"', NOON),
    ],
)
def test_values(kind, text, value):
    assert parse(f"v:{kind}", f'{{"v":{text}}}', "{}") == ([{"v": value}, {"v": None}], [])


@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        ("uint8", ["256", "-1", "1.5", '""', '"x"', "true", "[]"]),
        ("uint64", ["18446744073709551616", "-1"]),
        ("int64", ["9223372036854775808", "1e-1", "{}"]),
        ("double", ["1e999", "1e-999", '"1,5"', '""', "false", "[1]", r'"\ud800"']),
        ("boolean", ["2", '"yes"', "{}"]),
        ("utf8", [r'"\ud800"']),
        ("datetime", ["1769860800000", "1e30", '"01/02/2026"', '"20260131"', '"2026-02-30"']),
        ("datetime", ['"2026-01-31 12:00:00 MSK"', '"1 Foo 2026"', "true", '""', r'"\ud800"']),
    ],
)
def test_a_value_that_does_not_fit_names_its_column(kind, texts):
    rows, reasons = parse(f"v:{kind}", *(f'{{"v":{text}}}' for text in texts), "{}")
    assert rows == [{"v": None}]
    assert [reason.partition(" got ")[0] for reason in reasons] == [
        f"column v of type {kind}"
    ] * len(texts)


def test_nanoseconds_are_dropped_with_one_warning(caplog):
    parser = parser_of("json", "v:datetime")
    for _ in range(2):
        tables = tables_of(parser, records_of([b'{"v":"2026-01-31T12:00:00.000000999Z"}']))
        assert tables["t"][0]["v"] == NOON
    assert caplog.messages == ["Times in column v of t lose what is below a microsecond"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b"[1]", "the line is no JSON object, but an array"),
        (b"null", "the line is no JSON object, but null or no value"),
        (b'{"v":', "the line is not valid JSON: the text ends inside a value at byte 5"),
        (b'{"v":"\xff"}', "the line is not valid UTF-8 at byte 6"),
        (b'{"v":' + b"[" * 100_000, "the line is not valid JSON: nested more than 500 levels"),
        (rb'{"\ud800":1}', "the line has a name that holds half a surrogate pair"),
        (b'{"v":01234}', "the line is not valid JSON: a number has a leading zero"),
        (b"1\n" * (MAX_LINES + 1), "the record has more than 100,000 lines"),
    ],
    ids=range(8),
)
def test_lines_that_cannot_be_read_are_kept_whole(line, reason):
    tables = tables_of(parser_of("json", "v:utf8"), records_of([b"{}", line, b"{}"]))
    [bad] = tables["t_unparsed"]
    assert (len(tables["t"]), bad["unparsed_row"], bad["_idx"]) == (2, line, 1)
    assert bad["reason"].startswith(reason)


@pytest.mark.parametrize(("parser", "line"), [("json", '{"v":"%s"}'), ("tskv", "v=%s")])
def test_line_ends_marks_blanks_and_huge_lines(parser, line):
    assert parse("v:utf8", None, "", "\r\n \t\n", "\ufeff", parser=parser) == ([], [])
    huge = "é" * 4_000_000
    rows, reasons = parse("v:utf8", f"\ufeff{line % 'a'}\r\n{line % huge}\r\n", parser=parser)
    assert (rows, reasons) == ([{"v": "a"}, {"v": huge}], [])


def test_null_keys():
    lines = '{"k":null,"r":1}', '{"k":1}'
    assert parse("k:int8:key,r:int8:required", *lines)[1] == [
        "column k of type int8 got null or no value but is a key",
        "column r of type int8 got null or no value but is required",
    ]
    rows, _ = parse("k:int8:key,r:int8:required", *lines, null_keys=True)
    assert rows == [{"k": None, "r": 1}, {"k": 1, "r": None}]


def test_paths():
    fields = "a:int8=o.a, b:int8=o/p/b, c:int8=l[1].c, d:int8=l[k = x.y].c, e.f:int8"
    nested = {"o": {"a": 1, "p": {"b": 2}}, "l": [{"k": "x.y", "c": 4}, {"c": 3}], "e.f": 5}
    held = nested | {"o": json.dumps({"a": 1, "p": '{"b":2}'}), "l": json.dumps(nested["l"])}
    others = '{"o":"","l":[]}', '{"o":7}', '{"l":"text"}'
    rows, reasons = parse(fields, json.dumps(nested), json.dumps(held), *others)
    row = {"a": 1, "b": 2, "c": 3, "d": 4, "e.f": 5}
    assert rows == [row, row, dict.fromkeys(row)]
    assert reasons == [
        "the path of column a meets a number in place of an object",
        "the path of column c meets a string in place of an array",
    ]


def test_the_rest_keeps_all_that_no_field_takes_whole():
    line = '{"a":1,"o":{"b":2,"z":3},"x":1,"x":null,"c":9,"d":4}'
    rows, _ = parse("a:int8,b:int8=o.b,c:int8=d", line, '{"a":1}', rest=True)
    assert [row["_rest"] for row in rows] == ['{"o":{"b":2,"z":3},"x":null,"c":9}', "{}"]


def test_unescaping_json():
    line = json.dumps({"a": json.dumps("x\ny"), "b": '"open', "c": '"z"'})
    assert parse("a:utf8,b:utf8", line, unescape=True, rest=True)[0] == [
        {"a": "x\ny", "b": '"open', "_rest": '{"c":"z"}'}
    ]
    assert parse("a:utf8", line)[0] == [{"a": r'"x\ny"'}]


def test_tskv():
    line = 'tskv\tn=\tb=1\ts=a\\tb\\=c=\\\\\tp=C:\\new\\dir\tj={"x":5}\te='
    fields = "n:int8,b:boolean,s:utf8,p:utf8,x:int8=j.x,j:any,e:utf8"
    row = {
        "n": None,
        "b": True,
        "s": "a\tb=c=\\",
        "p": r"C:\new\dir",
        "x": 5,
        "j": '{"x":5}',
        "e": "",
    }
    rows, reasons = parse(fields, line, "no pair", b"s=\xff", parser="tskv", unescape=True)
    assert rows == [row]
    assert reasons == ["the line holds no name=value pair", "the line is not valid UTF-8 at byte 2"]
    assert parse("s:utf8", line, parser="tskv")[0] == [{"s": r"a\tb\=c=\\"}]


def test_records_with_no_time_or_one_far_out():
    tables = tables_of(parser_of("json", "v:int8"), records_of([b"{}"] * 2, timestamps=[-1, 2**62]))
    [good], [bad] = tables.values()
    assert good["_timestamp"] == bad["_timestamp"] == datetime(1970, 1, 1, tzinfo=UTC)
    assert bad["reason"] == "the record's timestamp is after the year 9999"


def test_a_schema_file_means_the_same_as_the_flat_form():
    entries = [
        {"name": "id", "type": "INT64", "key": True},
        {"Name": "os", "type": "utf8", "required": True, "key": None, "path": "device.os"},
    ]
    text = "\ufeff" + json.dumps(entries, indent=2).replace("\n", "\r\n")
    flat = " id : Int64 : KEY ,\r\n os:utf8:required = device . os,"
    assert parser_of("json", text) == parser_of("json", flat)


@pytest.mark.parametrize(
    ("name", "fields", "keys", "message"),
    [
        ("json", None, {}, "parser.fields: must list from 1"),
        ("json", "a", {}, "'a' is not NAME:TYPE"),
        ("json", "a:text", {}, "field 1: the type 'text' of a is not one of int8"),
        ("json", "a:int8,a:int8", {}, "field 2: the name 'a' is listed twice"),
        ("json", "a:int8=b[x", {}, "the path 'b.x' is not like"),
        ("json", "a:int8=$.b", {}, "the path '..b' is not like"),
        ("json", """[{"name":"a","type":"int8","path":"b[k='x']"}]""", {}, "is not like"),
        ("json", '"a":int8', {}, "takes no quotes, comments or bullets"),
        ("json", "#a:int8\nb:int8", {}, "takes no quotes, comments or bullets"),
        ("json", "a:int8=b # why", {}, "takes no quotes, comments or bullets"),
        ("json", "- a: int8", {}, "takes no quotes, comments or bullets"),
        ("json", '[{"name":"a","type":"int8","kee":true}]', {}, "'kee' is not one of"),
        ("json", '[{"name":"a","type":"int8","key":"no"}]', {}, "key must be true or false"),
        ("json", '[{"name":"a",', {}, "is not valid JSON"),
        ("json", "a:int8", {"system_columns": False}, "must mark a field as a key"),
        ("json", "a:int8:key", {"system_columns": False, "null_keys": True}, "parser.null.keys"),
        ("none", "a:int8", {}, "parser.fields: needs parser=json or tskv, not none"),
    ],
)
def test_settings_that_are_refused(name, fields, keys, message):
    with pytest.raises(InvalidConfig, match=message):
        parser_of(name, fields, **keys)


def test_a_name_may_hold_a_joiner_as_persian_words_do():
    name = "یک\u200cشب"
    assert parse(f"{name}:int8", json.dumps({name: 1})) == ([{name: 1}], [])


def test_audit_trails_finds_resources_by_their_type():
    path = [
        {
            "resource_type": f"resource-manager.{level}",
            "resource_id": level[0],
            "resource_name": level,
        }
        for level in ("cloud", "folder")
    ]
    event = {
        "event_id": "e1",
        "event_time": "2026-01-31T12:00:00Z",
        "authentication": {"authenticated": True, "subject_name": "ann"},
        "resource_metadata": {"path": path},
        "details": {"a": 1},
        "response": {"operation_id": "op"},
    }
    [row], reasons = parse(None, json.dumps(event), "{}", parser="audit-trails")
    assert len(row) == 22
    assert {name: value for name, value in row.items() if value is not None} == {
        "event_id": "e1",
        "event_time": NOON,
        "authenticated": "true",
        "subject_name": "ann",
        "details": '{"a":1}',
        "cloud_id": "c",
        "cloud_name": "cloud",
        "folder_id": "f",
        "folder_name": "folder",
        "operation_id": "op",
    }
    assert reasons == ["column event_id of type utf8 got null or no value but is a key"]


def test_cloud_logging():
    entry = {"uid": "u", "timestamp": "2026-01-31T12:00:00Z", "jsonPayload": {"a": 1}}
    [changes] = parser_of("cloud-logging")(records_of([json.dumps(entry).encode()]))
    assert (changes.table.key, changes.table.appends) == (("timestamp", "uid"), False)
    absent = dict.fromkeys(["resource", "ingestedAt", "savedAt", "level", "message", "streamName"])
    assert changes.rows.to_pylist() == [
        {"timestamp": NOON, "uid": "u", "jsonPayload": '{"a":1}', **absent}
    ]

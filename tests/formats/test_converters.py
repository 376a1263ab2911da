import json
import random
import struct

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.core.columns import Mixed
from tailrace.core.errors import InvalidConfig, Rejected
from tailrace.core.schemas import JSON, SCHEMALESS, Schema
from tailrace.formats.converters import numbers
from tailrace.formats.converters.header import SIMPLE_HEADER
from tailrace.formats.converters.json import CONNECT_JSON, SCHEMALESS_JSON
from tailrace.formats.converters.plain import BYTES, STRING
from tailrace.formats.json import quote
from tailrace.formats.json.syntax import MAX_DEPTH

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
documents = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=40),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=6), inner),
    max_leaves=8,
)


def convert(converter, rows, config=None):
    """Converts a slice, between neighbours that would change the result if they were read."""
    column = pa.array([b'"\xff[', *rows, b'0"]}e1'], pa.binary())[1:-1]
    result = converter.convert(converter.settings.parse(config or {})[0], column)
    assert isinstance(result, Mixed) == (converter.produces == "typed")
    if isinstance(result, Mixed):
        result = result.join(JSON, lambda data: data.array)
    else:
        kinds = {"bytes": pa.binary(), "string": pa.string(), "json": JSON}
        assert result.type == kinds[converter.produces]
    result.validate(full=True)
    return result.to_pylist()


def rejection(converter, rows, config=None):
    with pytest.raises(Rejected) as caught:
        convert(converter, rows, config)
    return caught.value


@pytest.mark.parametrize(
    "converter", [BYTES, STRING, SCHEMALESS_JSON, CONNECT_JSON, SIMPLE_HEADER, numbers.LONG]
)
def test_nulls_and_empty_columns_pass(converter):
    assert convert(converter, []) == []
    assert convert(converter, [None, None]) == [None, None]


def test_bytes_are_unchanged():
    assert convert(BYTES, [b"\xff", b""]) == [b"\xff", b""]


@pytest.mark.parametrize("converter", [STRING, SCHEMALESS_JSON, SIMPLE_HEADER])
@pytest.mark.parametrize("bad", [b"\xff", b"\xc0\xaf", b"\xed\xa0\x80", b"\xe2\x82"])
def test_bad_utf8_is_rejected(converter, bad):
    error = rejection(converter, ['"é"'.encode(), None, b'"%b"' % bad])
    assert error.rows == [2]
    assert "UTF-8" in error.reason


def test_a_character_cannot_span_two_records():
    assert rejection(STRING, [b"\xc3", b"\xa9"]).rows == [0, 1]


def test_bad_utf8_is_found_where_python_finds_it():
    rng = random.Random(1)
    pieces = [*(text.encode() for text in "aé漢😀\U0010ffff"), b"12345678"] * 4
    pieces += [
        bytes([byte]) for byte in b"\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xe0\xed\xf0\xf4\xf5\xff"
    ]
    rows = [b"".join(rng.choices(pieces, k=rng.randrange(6))) for _ in range(20_000)]
    expected = {}
    for row, raw in enumerate(rows):
        try:
            raw.decode()
        except UnicodeDecodeError as error:
            expected[row] = f"not valid UTF-8 at byte {error.start}"
    found = rejection(STRING, rows)
    assert dict(zip(found.rows, found.reasons, strict=True)) == expected


@pytest.mark.parametrize(
    ("charset", "raw", "text"),
    [
        ("UTF8", b"\xc3\xa9", "é"),
        ("ISO-8859-1", b"\xe9\x80", "é\x80"),
        ("Cp1252", b"\x80", "€"),
        ("Shift_JIS", b"\x8a\xbf", "漢"),
        ("UTF-16", b"\x00a", "a"),
        ("UTF-16", b"\xff\xfea\x00", "a"),
        ("UTF-16LE", b"a\x00", "a"),
        ("UTF-32", b"\x00\x00\x00a", "a"),
    ],
)
def test_other_character_sets_are_read(charset, raw, text):
    assert convert(STRING, [raw, None, b""], {"converter.encoding": charset}) == [text, None, ""]


def test_encoding_keys_rank_as_in_java():
    config = {"converter.encoding": "US-ASCII", "deserializer.encoding": "latin1"}
    assert rejection(STRING, [b"a", b"a\xe9"], config).reasons == ["not valid ascii at byte 1"]
    assert convert(STRING, [b"\xe9"], config | {"value.deserializer.encoding": "latin1"}) == ["é"]
    with pytest.raises(InvalidConfig, match="differs"):
        STRING.settings.parse(
            {"key.deserializer.encoding": "l1", "value.deserializer.encoding": "l2"}
        )


@pytest.mark.parametrize("charset", ["klingon", "zlib", "rot13", "unicode_escape", "a\0"])
def test_what_is_no_character_set_is_refused(charset):
    with pytest.raises(InvalidConfig, match=r"converter\.encoding: "):
        STRING.settings.parse({"converter.encoding": charset})


@pytest.mark.parametrize(
    ("converter", "kind", "layout", "values"),
    [
        (numbers.BOOLEAN, "boolean", ">?", [True, False]),
        (numbers.SHORT, "int16", ">h", [-(2**15), 258]),
        (numbers.INTEGER, "int32", ">i", [2**31 - 1, -2]),
        (numbers.LONG, "int64", ">q", [-(2**63), 258]),
        (numbers.FLOAT, "float32", ">f", [1.5, float("inf")]),
        (numbers.DOUBLE, "float64", ">d", [0.1, -1e300]),
    ],
)
def test_numbers_are_big_endian_and_of_one_size(converter, kind, layout, values):
    first, second = (struct.pack(layout, value) for value in values)
    assert convert(converter, [first, None, second]) == [values[0], None, values[1]]
    [(_, data)] = converter.convert(None, pa.array([first, None])).groups
    assert data.schema == Schema(kind, optional=True)
    error = rejection(converter, [b"", first, None, b"123"])
    assert error.rows == [0, 3]
    assert [reason[:7] for reason in error.reasons] == ["0 bytes", "3 bytes"]


def test_a_boolean_is_zero_or_one():
    assert rejection(numbers.BOOLEAN, [b"\1", b"1"]).rows == [1]


def test_usual_json_settings_are_taken():
    config = {"schemas.enable": "False", "decimal.format": "NUMERIC", "converter.type": "value"}
    assert list(CONNECT_JSON.settings.parse(config)[1]) == ["converter.type"]


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (b'{"a":007,"b":-00.50,"c":000,"d":1e007}', '{"a":7,"b":-0.50,"c":0,"d":1e007}'),
        (b'\xef\xbb\xbf{\r\n\t"a b" : [ 1 , 2 ]\r\n}\r\n', '{"a b":[1,2]}'),
        (b"[1.2300,123456789012345678901234567890]", "[1.2300,123456789012345678901234567890]"),
        (rb'"\u00e9\/\ud800"', r'"\u00e9\/\ud800"'),
        (b"null", "null"),
        (b"", None),
        (b" \r\n", None),
        (b"\xef\xbb\xbf", None),
    ],
)
def test_json_is_made_compact_and_otherwise_kept(raw, expected):
    assert convert(SCHEMALESS_JSON, [b"1", raw, b"[]"]) == ["1", expected, "[]"]


@pytest.mark.parametrize(
    ("raw", "reason"),
    [
        (b'{"secret":1} {"a":3}', "byte 13: more text follows"),
        (b"1,2", "more text follows"),
        (b'{"secret":', "ends inside"),
        (b'"secret', "ends inside"),
        (b'"secret\n"', "control character"),
        (rb'"secret\x41"', "bad escape"),
        (rb'"\u12"', "bad escape"),
        (b"[1,]", "unexpected"),
        (b"[1 2]", "unexpected"),
        (b"[1}", "unexpected"),
        (b'{"a"}', "unexpected"),
        (b"NaN", "unexpected"),
        (b"\0", "unexpected"),
    ],
)
def test_bad_json_is_rejected_with_its_cause(raw, reason):
    error = rejection(SCHEMALESS_JSON, [b"{}", raw])
    assert error.rows == [1]
    assert reason in error.reason
    assert "secret" not in error.reason


def test_each_bad_row_has_its_own_reason():
    assert rejection(SCHEMALESS_JSON, [b"[1,]", b"1", b"{"]).reasons == [
        "not valid JSON at byte 3: unexpected character",
        "not valid JSON at byte 1: the text ends inside a value",
    ]


def test_records_do_not_complete_each_other():
    assert rejection(SCHEMALESS_JSON, [b'{"a":', b"1}", b'{"a":2} {"a":3}']).rows == [0, 1, 2]
    halves = [b"tr", b"ue", b'"\\', b'""', b"1e", b"5"]
    assert rejection(SCHEMALESS_JSON, halves).rows == [0, 1, 2, 4]


def test_nesting_is_limited():
    deepest = "[" * MAX_DEPTH + "]" * MAX_DEPTH
    assert convert(SCHEMALESS_JSON, [deepest.encode()]) == [deepest]
    assert "nested more than 500" in rejection(SCHEMALESS_JSON, [f"[{deepest}]".encode()]).reason


def test_compact_json_is_not_copied():
    column = pa.array([b'{"a":"b c"}', None, b"2"])
    [(_, data)] = SCHEMALESS_JSON.convert(SCHEMALESS_JSON.settings.parse({})[0], column).groups
    assert data.schema == SCHEMALESS
    assert data.array.buffers()[2].address == column.buffers()[2].address


@seeded
@given(st.lists(documents, max_size=4), st.sampled_from([None, 0, "\t"]), st.booleans())
def test_any_layout_gives_the_compact_text(values, indent, ascii_only):
    rows = [json.dumps(v, indent=indent, ensure_ascii=ascii_only).encode() for v in values]
    expected = [json.dumps(v, separators=(",", ":"), ensure_ascii=ascii_only) for v in values]
    assert convert(SCHEMALESS_JSON, rows) == expected


@seeded
@given(st.lists(st.none() | st.text() | st.text('"\\\x00\x1f\x7f\n/a')))
def test_quoted_strings_read_back(strings):
    quoted = quote(pa.array(['"', *strings, '"'])[1:-1]).to_pylist()
    assert [text and json.loads(text) for text in quoted] == strings


def test_quoting_escapes_as_jackson_does():
    quoted = quote(pa.array(['"\\/\b\t\n\f\r\x0b\x1f\x7fé']))
    assert quoted.to_pylist() == ['"\\"\\\\/\\b\\t\\n\\f\\r\\u000B\\u001F\x7fé"']
    assert quote(pa.array(["a", "é😀", None])).to_pylist() == ['"a"', '"é\\uD83D\\uDE00"', None]


def test_headers_are_inferred():
    inferred = ["1", "-1.50", "true", "false", "null", "[1,2]", '{"a":"b"}', "9" * 30]
    assert convert(SIMPLE_HEADER, [text.encode() for text in inferred]) == inferred
    assert convert(SIMPLE_HEADER, [b'{"a": [1, 2]}']) == ['{"a":[1,2]}']


def test_headers_stay_strings_where_inference_would_lose_something():
    texts = ["007", "[007]", "+1", " 1", "1.", "", " ", '"a"', "2024-01-02", "[a", "TRUE", "é\n"]
    converted = convert(SIMPLE_HEADER, [text.encode() for text in texts])
    assert [json.loads(text) for text in converted] == texts

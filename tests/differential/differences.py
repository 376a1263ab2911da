"""Each deliberate difference, under its row in the docs: Connect's result, then Tailrace's.

examples.py says how they run. A `Config` only asks whether each side starts.
"""

import math

from tests.differential.configs import (
    BYTES,
    JSON,
    SIMPLE,
    STRING,
    chain,
    converter,
    json_with,
)
from tests.differential.examples import (
    ACCEPTED,
    BAD_HEADER,
    BAD_VALUE,
    REJECTED,
    Config,
    Example,
    last_header,
    logical,
    schemaless,
    struct,
    typed,
)
from tests.differential.notation import float32, float64
from tests.differential.sides import REFUSED

_PRICE = logical("Decimal", scale="2")
_TEXTS = converter(STRING) | converter(SIMPLE, (), ["header"])
_TALLIES = struct(a={"type": "map", "keys": {"type": "string"}, "values": {"type": "int8"}})
_TO_HEADER = "HeaderFrom$Value", {"fields": "a", "headers": "h", "operation": "copy"}


def _header(text, connect, tailrace):
    return Example({"headers": [("h", text)]}, connect, tailrace, (), _TEXTS, last_header)


def _as_header(record, connect, tailrace):
    return Example(record, connect, tailrace, [_TO_HEADER], shows=last_header)


def _literal(text, connect, tailrace):
    step = "InsertHeader", {"header": "h", "value.literal": text}
    return Example({}, connect, tailrace, [step], shows=last_header)


def _schema(part):
    return lambda row: row["value_schema"].get(part)


def _nested(depth):
    return [_nested(depth - 1)] if depth > 1 else []


def _cast(spec):
    return "Cast$Value", {"spec": spec}


def _time(target, pattern="", field=""):
    return "TimestampConverter$Value", {"target.type": target, "format": pattern, "field": field}


def _replace(**settings):
    return "ReplaceField$Value", settings


def _mask(**settings):
    return "MaskField$Value", {"fields": "a", **settings}


CONVERTERS = {
    "Text or a header with bytes that are not valid in its character set": [
        Example(b"a\xff", "string a\ufffd", BAD_VALUE, (), _TEXTS),
        _header(b"a\xff", "string a\ufffd", BAD_HEADER),
    ],
    "JSON in UTF-16 or UTF-32": [
        Example(schemaless(1).decode().encode(charset), "int64 1", BAD_VALUE)
        for charset in ("utf-16-be", "utf-32-le")
    ],
    "JSON nested 501 to 1,000 levels deep": [
        Example(schemaless(_nested(501)), _nested(501), BAD_VALUE)
    ],
    "Text after the first JSON value": [Example(schemaless(1) + b" x", "int64 1", BAD_VALUE)],
    "Plain JSON: long integers, long fractions and `-0.0`": [
        Example(schemaless(2**64 + 5), "int64 5", f"int64 {2**64 + 5}"),
        Example(schemaless(10**1000), BAD_VALUE, f"int64 {10**1000}"),
        _as_header(
            schemaless(b'{"a":[0.10000000000000000001]}'), "[0.1]", "[0.10000000000000000001]"
        ),
        Example(schemaless(-0.0), float64(0.0), float64(-0.0)),
    ],
    'The wrong kind of value, such as `"12"` for `int32` or `12` for `string`, in a payload or a '
    "default": [
        Example(typed("int32", "12"), "int32 0", BAD_VALUE),
        Example(typed("boolean", "true"), "boolean false", BAD_VALUE),
        Example(typed("string", 12), None, BAD_VALUE),
        Example(typed({"type": "array", "items": {"type": "int8"}}, 1), [], BAD_VALUE),
        Example(
            typed({"type": "int8", "default": "x"}, 1),
            "int8 0",
            BAD_VALUE,
            shows=_schema("default"),
        ),
    ],
    "An integer out of range, or with a fraction": [
        Example(typed("int8", 300), "int8 44", BAD_VALUE),
        Example(typed("int8", 1.5), "int8 1", BAD_VALUE),
        Example(typed(logical("Timestamp"), 2**64 + 5), "millis 5", BAD_VALUE),
    ],
    "A number too large for `float` or `double`": [
        Example(typed("float", 1e39), float32(math.inf), BAD_VALUE),
        Example(typed("double", b"1e400"), float64(math.inf), BAD_VALUE),
    ],
    '`"NaN"`, `"Infinity"`, `"-Infinity"` for `float` or `double`': [
        Example(typed("double", "NaN"), float64(0), float64(math.nan)),
        Example(typed("float", "-Infinity"), float32(0), float32(-math.inf)),
    ],
    "A decimal number at another scale than its schema's": [
        Example(typed(_PRICE, 1.5), "decimal 15e-1", "decimal 150e-2"),
        Example(typed(_PRICE, 1.555), "decimal 1555e-3", BAD_VALUE),
    ],
    "A decimal schema with no scale": [
        Example(typed(logical("Decimal"), 1.5), "decimal 15e-1", BAD_VALUE)
    ],
    "Half a surrogate pair in a string with a schema": [
        Example(typed("string", "\ud800"), "string \ud800", BAD_VALUE)
    ],
    "A null map key": [
        Example(
            typed(
                {"type": "map", "keys": {"type": "int8", "optional": True}, "values": _PRICE},
                [[None, "AQ=="]],
            ),
            {"null": "decimal 1e-2"},
            BAD_VALUE,
        )
    ],
    "The order of a map's entries": [
        _as_header(typed(_TALLIES, {"a": {"z": 1, "b": 2}}), '{"b":2,"z":1}', '{"z":1,"b":2}')
    ],
    "A default for a struct": [
        Example(
            typed(struct(a="int8") | {"default": {"a": 1}}, None),
            BAD_VALUE,
            {"a": "int8 1"},
            converters=json_with(STRING),
        )
    ],
    "A logical `name` beside another `type` than its own": [
        Example(
            typed(logical("Date") | {"type": "string"}, 1), "string", "int32", shows=_schema("type")
        )
    ],
    "A schema's `version` of over 32 bits": [
        Example(typed({"type": "int8", "version": 2**32}, 1), 0, 2**32, shows=_schema("version"))
    ],
    "A schema named `google.protobuf.Timestamp`": [
        Example(
            typed(struct(seconds="int64") | {"name": "google.protobuf.Timestamp"}, {"seconds": 1}),
            "google.protobuf.Timestamp",
            None,
            shows=_schema("name"),
        )
    ],
    "An empty record under `schema.content`": [
        Example(
            b"",
            "int8 0",
            BAD_VALUE,
            (),
            converter(JSON, {"schema.content": '{"type":"int8"}'}, ["value"])
            | converter(BYTES, (), ["key", "header"]),
        )
    ],
    "A header that is not JSON, but reads or begins as a value: `007`, `+1`, `2024-01-02`, "
    "`12:30`, `{1:2}`": [
        _header(b"007", "int64 7", "string 007"),
        _header(b"+1", "int64 1", "string +1"),
        _header(b" 1", "int64 1", "string  1"),
        _header(b"2024-01-02", "int64 19724", "string 2024-01-02"),
        _header(b"12:30", "int64 12", "string 12:30"),
        _header(b"{1:2}", [["int64 1", "int64 2"]], "string {1:2}"),
    ],
    "A header's numbers: `1.0`, `0.123456789012`": [
        _header(b"1.0", "int64 1", float64(1)),
        _header(b"0.123456789012", float64(0.12345679), float64(0.123456789012)),
    ],
    'A header\'s arrays and objects: `["a\\nb"]`, `["2024-01-02"]`, `[1,null]`': [
        _header(rb'["a\nb"]', [r"string a\nb"], ["string a\nb"]),
        _header(b'["2024-01-02"]', ["int64 19724"], ["string 2024-01-02"]),
        _header(b"[1,null]", "string [1,null]", ["int64 1", None]),
    ],
    "`SimpleHeaderConverter` for keys or values": [Config(converter(SIMPLE), REFUSED, ACCEPTED)],
    "A transform's literal that only begins as a value, such as `1,2` or `12:30`, or an impossible "
    "date": [
        _literal("1,2", "1", "1,2"),
        _literal("12:30", "12", "12:30"),
        _literal("2024-13-45", "2025-02-14", "2024-13-45"),
    ],
    "`key.deserializer.encoding` on a value converter, or the reverse": [
        Example(
            "é".encode(),
            "string é",
            "string Ã©",
            converters=converter(STRING, {"key.deserializer.encoding": "ISO-8859-1"}),
        ),
        Config(
            converter(
                STRING,
                {"key.deserializer.encoding": "UTF-16", "value.deserializer.encoding": "UTF-8"},
            ),
            ACCEPTED,
            REFUSED,
        ),
    ],
}

TRANSFORMS = {
    "Order of members without a schema": [
        Example(
            schemaless({"z": 1, "b": 2}),
            '{"b":2,"z":1,"c":"x"}',
            '{"z":1,"b":2,"c":"x"}',
            [
                ("InsertField$Value", {"static.field": "c", "static.value": "x"}),
                ("HoistField$Value", {"field": "a"}),
                _TO_HEADER,
            ],
            shows=last_header,
        )
    ],
    "A rename or `Flatten` gives two members one name": [
        Example(
            schemaless({"a": 1, "b": 2}),
            {"string b": "int64 2"},
            {"string b": "int64 1"},
            [_replace(renames="a:b")],
        ),
        Example(
            schemaless({"a.b": 2, "a": {"b": 1}}),
            {"string a.b": "int64 2"},
            {"string a.b": "int64 1"},
            [("Flatten$Value", {})],
        ),
    ],
    "A rename's old field is excluded, and the struct has a field of the new name": [
        Example(
            typed(struct(a="int8", b="int8"), {"a": 1, "b": 2}),
            {"b": "int8 1"},
            {"b": "int8 2"},
            [_replace(renames="a:b", exclude="a")],
        )
    ],
    "`Cast` of an integer of over 64 bits, without a schema": [
        Example(schemaless(2**64 + 5), "string 5", f"string {2**64 + 5}", [_cast("string")])
    ],
    "`TimestampConverter` on such an integer": [
        Example(schemaless(2**64 + 5), "millis 5", REJECTED, [_time("Timestamp")])
    ],
    "An object, array or integer of over 64 bits without a schema becomes a text header": [
        _as_header(schemaless(b'{"a":[1.50,"\\u00e9"]}'), '[1.5,"é"]', '[1.50,"\\u00e9"]'),
        _as_header(schemaless({"a": 2**64 + 5}), "5", str(2**64 + 5)),
    ],
    "A date or timestamp before 1970 becomes a string, in `Cast` or a header": [
        Example(
            typed(logical("Timestamp"), -1000),
            "string 23:59:59.000Z",
            "string 1969-12-31T23:59:59.000Z",
            [_cast("string")],
        ),
        _as_header(typed(struct(a=logical("Date")), {"a": -3}), "00:00:00.000Z", "1969-12-29"),
    ],
    "`Cast` of a whole value of a logical type": [
        Example(
            typed(_PRICE, "AQ=="), _PRICE["name"], None, [_cast("string")], shows=_schema("name")
        )
    ],
    "`Cast` of a string with hexadecimal floats or digits outside ASCII": [
        Example(schemaless("0x1p3"), float64(8), REJECTED, [_cast("float64")]),
        Example(schemaless("\u0661\u0662"), "int32 12", REJECTED, [_cast("int32")]),
    ],
    "`MaskField` on a decimal": [
        Example(typed(struct(a=_PRICE), {"a": "AQ=="}), connect, tailrace, [_mask(**settings)])
        for settings, connect, tailrace in [
            ({}, {"a": "decimal 0e0"}, {"a": "decimal 0e-2"}),
            ({"replacement": "1.555"}, {"a": "decimal 1555e-3"}, REJECTED),
        ]
    ],
    "`InsertField` with a required timestamp that the record lacks": [
        Example(
            {"value": typed(struct(), {}), "timestamp": -1},
            {"at": None},
            REJECTED,
            [("InsertField$Value", {"timestamp.field": "at!"})],
        )
    ],
    "`Flatten` or output of a `Date`, `Time` or `Timestamp` without a schema": [
        Example(
            schemaless({"a": 5}),
            REJECTED,
            {"string a": "millis 5"},
            [_time("Timestamp", field="a"), ("Flatten$Value", {})],
        ),
        Example(
            schemaless({"a": 5}),
            "string cannot be written",
            "int64 5",
            [_time("Timestamp", field="a"), _TO_HEADER],
            json_with(SIMPLE),
            last_header,
        ),
    ],
    "`TimestampConverter` on microsecond and nanosecond logical types, and Protobuf's timestamps": [
        Example(
            typed({"type": "int64", "name": "timestamp-micros"}, 5000),
            "millis 5000",
            "millis 5",
            [_time("Timestamp")],
        )
    ],
    "A parsed number or date overflows, or `u` or `F` is not from 1 to 7": [
        Example(schemaless(text), f"int64 {connect}", REJECTED, [_time("unix", pattern)])
        for text, pattern, connect in [
            ("9" * 20, "yyyy", -6019000092841406464),
            ("9", "u", 345600000),
            ("9", "F", 5097600000),
        ]
    ],
    "A target `Date` over 2^31 days from 1970": [
        Example(schemaless(2**62), "millis 4611686018371200000", REJECTED, [_time("Date")])
    ],
    "A zone name that is not listed [above](#date-patterns)": [
        Example(schemaless("10 HST"), "int64 72000000", REJECTED, [_time("unix", "HH z")])
    ],
    "A parsed zone name": [
        Example(
            schemaless(0),
            "string 16 PST",
            "string 00 UTC",
            [_time("string", "HH z")],
            after=schemaless("01 PST"),
        )
    ],
    "A bad `replacement` or `timestamp.format` of a router": [
        Config(chain(("RegexRouter", {"regex": ".*", "replacement": "$2"})), REJECTED, REFUSED),
        Config(chain(("TimestampRouter", {"timestamp.format": "qq"})), REJECTED, REFUSED),
    ],
    "The regular expressions listed [above](#regular-expressions)": [
        Config(chain(("RegexRouter", {"regex": regex, "replacement": "x"})), ACCEPTED, REFUSED)
        for regex in ("(?x)a", r"\R", r"\p{IsGreek}", "(?<=a{1,2})b", r"(a\1)")
    ],
    "A blank field name, header name, schema name or `regex`": [
        Config(chain(("HoistField$Value", {"field": ""})), REJECTED, REFUSED),
        Config(chain(("InsertHeader", {"header": "", "value.literal": "1"})), ACCEPTED, REFUSED),
        Config(chain(("SetSchemaMetadata$Value", {"schema.name": ""})), ACCEPTED, REFUSED),
        Config(chain(("RegexRouter", {"regex": "", "replacement": "x"})), ACCEPTED, REFUSED),
    ],
    "An empty item in a list, a blank switch, or `yes` for `true`": [
        Config(chain(_replace(include="a,,b")), REFUSED, ACCEPTED),
        Config(converter(JSON, {"schemas.enable": ""}), REFUSED, ACCEPTED),
        Config(chain(_replace(**{"replace.null.with.default": "yes"})), REFUSED, ACCEPTED),
    ],
    "`whitelist` and `blacklist`": [
        Example(
            typed(struct(a="int8", b="int8"), {"a": 1, "b": 2}),
            {"a": "int8 1", "b": "int8 2"},
            {"a": "int8 1"},
            [_replace(**settings)],
        )
        for settings in ({"whitelist": "a"}, {"blacklist": "b"})
    ],
}

#: Connect's worker runs in UTC, so that the seeded cases can compare such strings.
NOT_RUN = ["The time zone of a date that becomes a string, in `Cast` or a header"]

LETTERS = {
    "A letter for a record with no timestamp has none, where Connect's has the time of sending": [
        Example(
            {"value": b"{", "timestamp": -1},
            True,
            False,
            shows=lambda dead: dead["timestamp"][1] > 0,
        )
    ],
}

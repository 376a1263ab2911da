"""Edges that the seeded cases would seldom or never reach, and where both sides agree."""

from datetime import UTC, datetime

from tests.differential.configs import JSON, STRING, chain, converter
from tests.differential.examples import (
    ACCEPTED,
    BAD_VALUE,
    REJECTED,
    Config,
    Example,
    logical,
    schemaless,
    struct,
    typed,
)
from tests.differential.notation import float32, float64
from tests.differential.sides import REFUSED


def _same(record, result, *steps, **more):
    return Example(record, result, result, steps, **more)


def _untimed(value):
    return {"value": value, "timestamp": -1}


def _parsed(pattern, text, *fields):
    millis = round(datetime(*fields, tzinfo=UTC).timestamp() * 1000)
    step = "TimestampConverter$Value", {"target.type": "unix", "format": pattern}
    return _same(schemaless(text), f"int64 {millis}", step)


_STAMP = "InsertField$Value", {"timestamp.field": "at"}

EXAMPLES = [
    _parsed("yyyy-MM-dd", "2023-14-32 and more", 2024, 3, 3),
    _parsed("ss.SSS", "01.5", 1970, 1, 1, 0, 0, 1, 5000),
    _parsed("yy", "99", 1999, 1, 1),
    _parsed("YYYY-MM-dd", "2025-06-15", 2024, 12, 29),
    _parsed("yyyy-MM-dd", "1582-10-04", 1582, 10, 14),
    _parsed("HH z", "10 GMT+5:30", 1970, 1, 1, 4, 30),
    _parsed("yyyy HH z", "2020 10 CEST", 2020, 1, 1, 8),
    _same(typed("double", -0.0), float64(0.0)),
    _same(typed("float", b"1.00000005960464477539062500001"), float32(1 + 2**-23)),
    _same(typed("int8", b"1e1"), "int8 10"),
    _same(typed("bytes", " AQ==AQ== "), "bytes 0101"),
    _same(typed("bytes", "AQ"), BAD_VALUE),
    _same(typed(logical("Date"), 1.0), BAD_VALUE),
    _same(typed({"type": "int8", "default": None}, 1), BAD_VALUE),
    _same(schemaless(b'"\xff"'), BAD_VALUE),
    _same(_untimed(None), None, shows=lambda row: row["timestamp"]),
    _same(_untimed(None), REJECTED, ("TimestampRouter", {})),
    _same(_untimed(schemaless({})), {}, _STAMP),
    _same(_untimed(typed(struct(), {})), {"at": None}, _STAMP),
    _same({}, "", ("TimestampRouter", {"topic.format": ""}), shows=lambda row: row["topic"]),
    _same(schemaless(1), {"string a": "int64 1"}, ("HoistField$Value", {"field": " a "})),
]

_REFUSED_STEPS = [
    ("Nothing", {}),
    ("Filter", {"predicate": ""}),
    ("Cast", {"spec": "int8"}),
    *(
        ("Cast$Value", {"spec": spec})
        for spec in ("", "int7", "a:bytes", "a:int8,int8", "a:b:int8")
    ),
    ("Cast$Key", {"spec": "int8", "replace.null.with.default": "maybe"}),
    ("ExtractField$Value", {}),
    ("ExtractField$Value", {"field": "`a", "field.syntax.version": "V2"}),
    ("ExtractField$Value", {"field": "a", "field.syntax.version": "V3"}),
    ("HeaderFrom$Value", {"fields": "a,b", "headers": "h", "operation": "move"}),
    ("HeaderFrom$Value", {"fields": "a", "headers": "h", "operation": "MOVE"}),
    ("HoistField$Value", {}),
    ("InsertField$Value", {}),
    ("InsertField$Value", {"static.field": "a"}),
    ("MaskField$Value", {"fields": ""}),
    ("MaskField$Value", {"fields": "a", "replacement": ""}),
    ("ReplaceField$Value", {"renames": "a"}),
    ("SetSchemaMetadata$Value", {}),
    ("SetSchemaMetadata$Value", {"schema.version": "x"}),
    ("TimestampConverter$Value", {"target.type": "date"}),
    ("TimestampConverter$Value", {"target.type": "string"}),
    ("TimestampConverter$Value", {"target.type": "string", "format": "qq"}),
    ("TimestampConverter$Value", {"target.type": "string", "format": "'a"}),
    ("TimestampConverter$Value", {"target.type": "unix", "unix.precision": "days"}),
    ("ValueToKey", {"fields": ""}),
    ("RegexRouter", {"regex": "(", "replacement": "x"}),
    ("RegexRouter", {"regex": "a"}),
    ("InsertHeader", {"header": "h"}),
    ("DropHeaders", {"headers": ""}),
    ("Filter", {"negate": "false"}),
    ("Filter", {"predicate": "undeclared"}),
    ("Filter", {}, "HasHeaderKey", {"name": ""}),
    ("Filter", {}, "TopicNameMatches", {"pattern": "["}),
]
_REFUSED = [
    *map(chain, _REFUSED_STEPS),
    {"transforms": "untyped"},
    chain(("Filter", {})) | {"transforms": "t0,t0"},
    converter("Nothing"),
    converter(JSON, {"decimal.format": "hex"}),
    converter(JSON, {"schemas.enable": "maybe"}),
    converter(JSON, {"schema.content": "{"}),
    converter(JSON, {"schema.content": '{"type":"int"}'}),
    converter(STRING, {"converter.encoding": "runes"}),
    {"errors.tolerance": "some"},
    {"errors.deadletterqueue.topic.name": "differential-configs"},
    {"topics.regex": "besides-topics"},
]
_ODD_BUT_ACCEPTED = converter(STRING, {"unheard.of": "x"}, ["key"]) | chain(
    ("Cast$Value", {"spec": " a : INT8, a:int16", "unheard.of": "x"}),
    ("ReplaceField$Value", {}),
    ("ExtractField$Value", {"field": "a", "field.syntax.version": "v2"}),
    ("TimestampRouter", {"timestamp.format": ""}),
    ("Filter", {"negate": "FALSE"}, "RecordIsTombstone", {}),
)

CONFIGS = [
    *(Config(config, REFUSED, REFUSED) for config in _REFUSED),
    Config(_ODD_BUT_ACCEPTED, ACCEPTED, ACCEPTED),
]

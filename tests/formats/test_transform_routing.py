"""The transforms and predicates of topics and headers."""

import pyarrow as pa
import pytest

from tailrace.core.columns import Data
from tailrace.core.headers import headers_type
from tailrace.core.schemas import DATE, JSON, Schema
from tailrace.formats.transforms.regex import java_regex
from tests.support.transforms import (
    apply,
    configured,
    part_of,
    schemaless,
    struct,
    tolerating,
    typed,
)

KINDS = [pa.binary(), pa.string(), JSON]


def selected(name, config, part):
    predicate, settings = configured(name, config)
    return predicate.test(settings, part).tolist()


def on_topics(*topics, timestamps=None):
    return part_of(schemaless(*["1"] * len(topics)), topics=topics, timestamps=timestamps)


def with_headers(value, kind, *names):
    """The columns are slices, as those of a trimmed batch are."""
    rows = [None if own is None else [(name, "1") for name in own] for own in ("z", *names)]
    headers = pa.array(rows, headers_type(pa.string())).cast(headers_type(kind))
    return part_of(value, headers=headers[1:])


def headers_of(part):
    rows = part.headers.cast(headers_type(pa.string())).to_pylist()
    return [[(header["key"].decode(), header["value"]) for header in row] for row in rows]


@pytest.mark.parametrize(
    ("regex", "replacement", "topic", "expected"),
    [
        (r"db\.(\w+)", "$1", "db.users", "users"),
        (r"db\.", "x", "db.users", "db.users"),
        (".*", "all", "a", "all"),
        ("a|ab", "x", "ab", "xb"),
        ("(.*?)", "x$1", "ab", "xab"),
        (r"(?<zone>\p{Lower}++)-(.*)", "$2_${zone}", "eu-a", "a_eu"),
        ("(a)(b)?", r"$10$2\$\\", "a", "a0$\\"),
        ("a", "", "a", ""),
    ],
)
def test_regex_router(regex, replacement, topic, expected):
    part = apply("RegexRouter", {"regex": regex, "replacement": replacement}, on_topics(topic))
    assert part.topics.to_pylist() == [expected]


def test_topics_that_are_routed_together_share_an_entry():
    config = {"regex": "(.).", "replacement": "$1"}
    topics = apply("RegexRouter", config, on_topics("a1", "b1", "a2")).topics
    assert (topics.to_pylist(), len(topics.dictionary)) == (["a", "b", "a"], 2)


@pytest.mark.parametrize(
    ("pattern", "matches", "misses"),
    [
        (r"\Qa.b\E+", "a.bb", "axb"),
        ("[a-z&&[^aeiou]]+", "xyz", "xaz"),
        ("[^a[0-9]]", "b", "5"),
        ("[]a-]+", "]-a", "b"),
        ("a(?i)b(?-i:c)", "aBc", "ABc"),
        ("(?:a(?i)b)c", "aBc", "aBC"),
        (r"\p{Lu}\P{Digit}\pL", "É-a", "é-a"),
        (r"(?<x>.)\k<x>\1\x{41}\0102\z", "aaaAB", "aabAB"),
        ("a*+a|b", "b", "aa"),
        (r"\w", "a", "é"),
    ],
)
def test_topic_name_matches(pattern, matches, misses):
    part = on_topics(matches, misses, matches)
    assert selected("TopicNameMatches", {"pattern": pattern}, part) == [True, False, True]


@pytest.mark.parametrize(
    "pattern", ["(", ")", "[a", "a{,2}", r"\X", r"\p{InGreek}", "(?P<a>b)", "(?U)a", "\\", "[b-a]"]
)
def test_a_regex_that_cannot_be_honoured_is_refused(pattern):
    with pytest.raises(ValueError, match="not a supported regular expression"):
        java_regex(pattern)


def test_timestamp_router():
    part = on_topics("a", "b", "a", "a", timestamps=[0, 5, 86_400_000, -1])
    [routed], reasons = tolerating([("TimestampRouter", {})], part)
    assert routed.topics.to_pylist() == ["a-19700101", "b-19700101", "a-19700102"]
    assert reasons == {3: "the record has no timestamp"}
    config = {"topic.format": "${timestamp}$1${topic}", "timestamp.format": ""}
    assert apply("TimestampRouter", config, on_topics("a")).topics.to_pylist() == ["$1a"]


def test_tombstones_and_filter():
    part = part_of(schemaless(None, "null", '"null"', "{}"))
    assert selected("RecordIsTombstone", {}, part) == [True, True, False, False]
    edited = apply("InsertField", {"topic.field": "t"}, schemaless("null", "{}"))
    assert selected("RecordIsTombstone", {}, edited) == [True, False]
    assert selected("RecordIsTombstone", {}, part_of(Data(pa.array([b"", None])))) == [False, True]
    assert not apply("Filter", {}, part)


@pytest.mark.parametrize("kind", KINDS)
def test_finding_and_dropping_headers(kind):
    part = with_headers(schemaless(*"1234"), kind, "aba", None, "", "cb")
    assert selected("HasHeaderKey", {"name": "a"}, part) == [True, False, False, False]
    dropped = apply("DropHeaders", {"headers": "a, c"}, part)
    assert headers_of(dropped) == [[("b", "1")], [], [], [("b", "1")]]
    assert dropped.headers.type == part.headers.type


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("literal", "text", "json"),
    [
        ("a b", "a b", '"a b"'),
        ("[1, 2]", "[1,2]", "[1,2]"),
        ("1970-01-03", "1970-01-03", "2"),
        ("null", None, None),
    ],
)
def test_insert_header(kind, literal, text, json):
    part = with_headers(schemaless(*"12"), kind, "h", None)
    result = apply("InsertHeader", {"header": "h", "value.literal": literal}, part)
    new = "h", json if kind == JSON else text
    assert headers_of(result) == [[("h", "1"), new], [new]]
    assert result.headers.type == part.headers.type


@pytest.mark.parametrize("kind", KINDS)
def test_header_from_without_a_schema(kind):
    part = with_headers(schemaless('{"a":"x","b":{"c":1},"d":1}', '{"a":null}'), kind, "", "z")
    result = apply("HeaderFrom", {"fields": "a,b", "headers": "i,j", "operation": "move"}, part)
    assert result.value.array.to_pylist() == ['{"d":1}', "{}"]
    assert headers_of(result) == [
        [("i", '"x"' if kind == JSON else "x"), ("j", '{"c":1}')],
        [("z", "1"), ("i", None), ("j", None)],
    ]


def test_header_from_writes_typed_values_as_connect_does():
    inner = struct(
        d=Schema("int32", name=DATE),
        m=Schema("map", keys=Schema("int8"), values=Schema("bytes", True)),
        s=Schema("string", True, default='"\\""'),
    )
    data = typed(struct(a=inner), {"a": {"d": 1, "m": [(1, b"\1"), (2, None)]}})
    result = apply("HeaderFrom", {"fields": "a", "headers": "h", "operation": "copy"}, data)
    assert headers_of(result) == [[("h", r'{"d":1970-01-02,"m":{1:"AQ==",2:null},"s":"\""}')]]
    assert result.value is data

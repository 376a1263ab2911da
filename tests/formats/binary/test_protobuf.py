"""How Protobuf messages are mapped, and what becomes of bad schemas and records."""

import base64
import json
import tempfile
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from google.protobuf import json_format, text_format, wrappers_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message_factory import GetMessageClass

from tailrace.core.errors import Rejected, Transient
from tailrace.core.schemas import INSTANT
from tailrace.formats.binary.proto_files import load
from tailrace.formats.binary.protobuf import ProtobufMapping, protobuf_decoder
from tailrace.formats.typed.logical import to_logical
from tests.support.binary import reason, values, varint

PROTOBUF = "io.confluent.connect.protobuf"
WIDE = "".join(f"int64 f{n} = {n};" for n in range(1, 4001))
DOUBLING = "".join(f"message D{n} {{ D{n + 1} a = 1; D{n + 1} b = 2; }}" for n in range(40))
CHAIN = "".join(f"message C{n} {{ C{n + 1} a = 1; }}" for n in range(64))
PROTO3 = f"""\ufeffsyntax = "proto3";\r
package shop;
import "confluent/types/decimal.proto";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "google/type/date.proto";
import "google/type/money.proto";
import "google/type/timeofday.proto";
enum Colour {{ RED = 0; BLUE = 1; }}
message Order {{
  uint64 id = 1;
  optional string note = 2;
  oneof payer {{ string email = 3; google.type.Money cash = 4; }}
  Colour colour = 5;
  google.protobuf.Int32Value count = 6;
  repeated sint32 sizes = 7;
  map<string, int32> stock_left = 8;
  int32 tiny = 9 [(confluent.field_meta) = {{
    params: [{{ key: "connect.type", value: "int8" }}]
  }}];
  repeated fixed32 codes = 10;
}}
message Logical {{
  google.protobuf.Timestamp at = 1;
  google.type.Date day = 2;
  google.type.TimeOfDay time = 3;
  confluent.type.Decimal price = 4 [(confluent.field_meta) = {{
    params: [{{ key: "scale", value: "2" }}, {{ key: "precision", value: "9" }}]
  }}];
}}
message Unscaled {{ confluent.type.Decimal price = 1; }}
message Spelt {{
  repeated PairsEntry pairs = 1;
  message PairsEntry {{ option map_entry = true; int32 key = 1; Spelt value = 2; }}
}}
message Dynamic {{ google.protobuf.Struct object = 1; repeated google.protobuf.Value items = 2; }}
message Tree {{ Tree left = 1; Tree right = 2; repeated int32 marks = 3; string name = 4; }}
message Wide {{ {WIDE} }}
message Narrower {{ {WIDE.partition("int64 f1001")[0]} }}
message Many {{ repeated Narrower items = 1; }}
{DOUBLING} message D40 {{}} {CHAIN} message C64 {{}}
"""
PROTO2 = """syntax = "proto2";
enum Size { BIG = 5; SMALL = 1; }
message Old {
  required int32 id = 1;
  optional string name = 2 [default = "none"];
  optional Size size = 3;
  repeated group Line = 4 { required int32 n = 5; }
  extensions 100 to 200;
}
extend Old { optional int32 extra = 100; }
"""


@pytest.fixture(scope="module")
def messages():
    return {each.name: each for text in (PROTO3, PROTO2) for each in load(text, {}).messages()}


def decoder(message, **config):
    mapping, _ = ProtobufMapping.parse({name.replace("_", "."): v for name, v in config.items()})
    return protobuf_decoder(message, mapping)


def encoded(message, text):
    return text_format.Parse(text, GetMessageClass(message)()).SerializePartialToString()


def sized(number, payload):
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def test_the_shape_is_confluents(messages):
    read = protobuf_decoder(messages["Order"], ProtobufMapping(), version=3)
    full = f'id: {2**64 - 1} note: "" cash {{ units: 2 }} colour: 7 count {{}} sizes: [-1] tiny: -8'
    empty = {
        "payer_0": None,
        "id": 0,
        "note": None,
        "colour": "RED",
        "count": None,
        "sizes": [],
        "stock_left": {},
        "tiny": 0,
        "codes": [],
    }
    assert values(read, [b"", encoded(messages["Order"], full)]) == [
        empty,
        empty
        | {"payer_0": {"email": None, "cash": {"currency_code": "", "units": 2, "nanos": 0}}}
        | {"id": 2**64 - 1, "note": "", "colour": "UNKNOWN_ENUM_VALUE_Colour_7"}
        | {"count": 0, "sizes": [-1], "tiny": -8},
    ]
    fields = dict(read.schema.fields)
    assert list(fields) == list(empty)
    assert (read.schema.name, read.schema.version, read.schema.optional) == ("Order", 3, False)
    assert all(field.optional for field in fields.values())
    assert (fields["payer_0"].name, fields["tiny"].type) == (f"{PROTOBUF}.Union.payer", "int8")
    assert dict(fields["id"].parameters) == {f"{PROTOBUF}.Type": "uint64", f"{PROTOBUF}.Tag": "1"}
    assert (fields["colour"].name, fields["stock_left"].name) == ("Colour", "stock_left")
    assert fields["colour"].parameter(f"{PROTOBUF}.Enum.BLUE") == "1"


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"int_for_enums": "true"}, {"colour": 1}),
        ({"flatten_unions": "true"}, {"email": "e", "cash": None}),
        ({"generate_index_for_unions": "false"}, {"payer": {"email": "e", "cash": None}}),
        ({"wrapper_for_raw_primitives": "false"}, {"count": {"value": 4}}),
        ({"wrapper_for_raw_primitives": "false", "wrapper_for_nullables": "true"}, {"count": 4}),
        ({"generate_struct_for_nulls": "true"}, {"note": ""}),
    ],
)
def test_keys_that_change_values(messages, config, expected):
    payload = encoded(messages["Order"], 'email: "e" colour: BLUE count { value: 4 }')
    [found] = values(decoder(messages["Order"], **config), [payload])
    assert {name: found[name] for name in expected} == expected


def test_keys_that_change_schemas(messages):
    for key in ("optional_for_nullables", "wrapper_for_nullables"):
        fields = decoder(messages["Order"], **{key: "true"}).schema.fields
        assert [name for name, field in fields if not field.optional] == ["id", "tiny"]
    assert decoder(messages["Order"], enhanced_protobuf_schema_support="true").schema.name == (
        "shop.Order"
    )
    (_, union), *_ = decoder(messages["Order"], generalized_sum_type_support="true").schema.fields
    assert (union.name, union.parameter("org.apache.kafka.connect.data.Union")) == ("payer",) * 2


def test_unset_messages_may_get_defaults(messages):
    [found] = values(decoder(messages["Logical"], generate_struct_for_nulls="true"), [b""])
    assert found == {"at": {"seconds": 0, "nanos": 0}, "day": None, "time": 0, "price": b"\0"}


def test_a_wrapper_may_be_the_whole_record():
    file = load(base64.b64encode(wrappers_pb2.DESCRIPTOR.serialized_pb).decode(), {})
    read = decoder(file.descriptor.message_types_by_name["StringValue"])
    assert values(read, [b"", b"\n\1a"]) == ["", "a"]


def test_logical_types_stay_exact(messages):
    read = decoder(messages["Logical"])
    payloads = [
        encoded(messages["Logical"], text)
        for text in (
            "at { seconds: -1 nanos: 999999999 } day { year: 2024 month: 2 day: 29 }"
            r"time { hours: 23 seconds: 1 nanos: 1000000 } price { value: '\377' scale: 2 }",
            r"price { value: '\177' }",
            r"price { value: '\366' scale: 3 }",
            "price { scale: 2 }",
            "",
        )
    ]
    data = read(pa.array(payloads))
    assert data.schema.fields[0][1].name == INSTANT
    assert data.array[0].as_py()["at"] == {"seconds": -1, "nanos": 999_999_999}
    first, *others = to_logical(data).to_pylist()
    assert first == {
        "at": datetime(1969, 12, 31, 23, 59, 59, 999_999, UTC),
        "day": date(2024, 2, 29),
        "time": time(23, 0, 1, 1000),
        "price": Decimal("-0.01"),
    }
    assert [each["price"] for each in others] == [127, Decimal("-0.01"), 0, None]
    assert others[-1] == dict.fromkeys(first)


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("at { nanos: -1 }", "field at: the Timestamp's seconds or nanos are out of range"),
        ("day { year: 2023 month: 2 day: 29 }", "field day: the Date is not a whole, real date"),
        ("day { month: 2 day: 1 }", "field day: the Date is not a whole, real date"),
        ("time { minutes: 60 }", "field time: the TimeOfDay is not within a day"),
        ("time { nanos: 1 }", "field time: the TimeOfDay is finer than"),
        (r"price { value: '\1' scale: 3 }", "field price: the Decimal does not fit the scale 2"),
        (r"price { value: '\1' scale: -2000000000 }", "field price: the Decimal does not fit"),
    ],
)
def test_a_logical_value_out_of_range_is_rejected(messages, text, why):
    message = messages["Logical"]
    assert reason(decoder(message), encoded(message, text), b"").startswith(why)


@pytest.mark.parametrize(
    ("config", "nanos", "count"),
    [
        ({}, 5_000_000, 1005),
        ({"tailrace_time_of_day": "micros"}, 5_006_000, 1_005_006),
        ({"tailrace_time_of_day": "CUT"}, 5_999_999, 1005),
    ],
)
def test_a_time_of_day_has_confluents_unit_unless_asked(messages, config, nanos, count):
    payload = encoded(messages["Logical"], f"time {{ seconds: 1 nanos: {nanos} }}")
    assert values(decoder(messages["Logical"], **config), [payload])[0]["time"] == count


def test_a_decimal_whose_field_states_no_scale_is_exact_text(messages):
    message, read = messages["Unscaled"], decoder(messages["Unscaled"])
    texts = [r"price { value: '\4\322' scale: 2 }", "", r"price { value: '\377' }", "price {}"]
    found = values(read, [encoded(message, text) for text in texts])
    assert [each["price"] for each in found] == ["12.34", None, "-1", "0"]
    assert "beyond 1000" in reason(read, encoded(message, "price { scale: -2147483648 }"), b"")


def test_proto2(messages):
    old = messages["Old"]
    good = encoded(old, "id: 1 Line { n: 2 } Line { n: 3 } [extra]: 4")
    expected = {"id": 1, "name": None, "size": None, "line": [{"n": 2}, {"n": 3}]}
    assert values(decoder(old), [good]) == [expected]
    assert values(decoder(old, optional_for_proto2="false"), [good]) == [
        expected | {"name": "none", "size": "BIG"}
    ]
    assert reason(decoder(old), b"", good) == "field id: is required, but absent"
    assert reason(decoder(old), good + b"\x23\x24", good) == "field line.n: is required, but absent"
    assert "no value with that number" in reason(decoder(old), good + b"\x18\2", good)


def test_editions_say_which_fields_have_presence():
    text = """edition = "2023";
        message M { int32 a = 1; int32 b = 2 [features.field_presence = IMPLICIT];
                    N c = 3 [features.message_encoding = DELIMITED]; }
        message N { int32 n = 1; }"""
    found = values(decoder(load(text, {}).messages()[0]), [b"\x1b\x08\x05\x1c"])
    assert found == [{"a": None, "b": 0, "c": {"n": 5}}]


def test_unknown_fields_are_skipped_and_packing_is_the_writers_choice(messages):
    group = varint(99 << 3 | 3) + b"\x08\1" + varint(98 << 3 | 3) + varint(98 << 3 | 4)
    unknown = sized(50, b"\xff") + varint(51 << 3 | 1) + bytes(8) + group + varint(99 << 3 | 4)
    payload = b"\x38\2" + unknown + sized(7, b"\4\6") + sized(7, b"") + b"\x38\x08"
    [found] = values(decoder(messages["Order"]), [payload])
    assert (found["id"], found["sizes"]) == (0, [1, 2, 3, 4])


def test_a_oneof_forgets_a_member_that_another_has_replaced(messages):
    parts = ["cash { units: 1 }", 'email: "e"', "cash { nanos: 2 }", 'cash { currency_code: "X" }']
    payload = b"".join(encoded(messages["Order"], part) for part in parts)
    [found] = values(decoder(messages["Order"]), [payload])
    assert found["payer_0"] == {
        "email": None,
        "cash": {"currency_code": "X", "units": 0, "nanos": 2},
    }


def test_a_map_may_have_its_entry_spelt_out(messages):
    payload = sized(1, b"\x08\7" + sized(2, sized(1, b"\x08\1" + sized(2, b""))))
    [found] = values(decoder(messages["Spelt"]), [payload])
    assert json.loads(found["pairs"][7]) == {"pairs": [[1, {"pairs": []}]]}


def test_struct_and_value_are_the_json_that_they_stand_for(messages):
    expected = {"object": {"a": [1.5, None, {"é": True}, []], "b": {}}, "items": ["x", None, 2]}
    message = json_format.ParseDict(expected, GetMessageClass(messages["Dynamic"])())
    found, empty = values(decoder(messages["Dynamic"]), [message.SerializeToString(), b""])
    assert json.loads(found["object"]) == expected["object"]
    assert list(map(json.loads, found["items"])) == expected["items"]
    assert empty == {"object": None, "items": []}


def left_chain(levels, payload=b""):
    for _ in range(levels):
        payload = sized(1, payload)
    return payload


@pytest.mark.parametrize(
    ("name", "bad", "why"),
    [
        ("Order", b"\x08", "field id: the data ends too soon"),
        ("Order", b"\x08" + b"\xff" * 10, "field id: a varint has more than 64 bits"),
        ("Order", b"\x12\5abc", "field note: the data ends too soon"),
        ("Order", b"\x12" + varint(-1), "field note: a length is negative"),
        ("Order", b"\x12\1\xff", "field note: not valid UTF-8"),
        ("Order", b"\x10\1", "field note: the wire type does not fit"),
        ("Order", b"\x0a\1\1", "field id: the wire type does not fit"),
        ("Order", sized(4, b"\x10") + b"\x08\1", "field payer_0.cash.units: the data ends"),
        ("Order", sized(10, bytes(5)) + b"\x08\1\x08\1", "field codes: the data ends too soon"),
        ("Order", b"\x48" + varint(128), "field tiny: the number does not fit an int8"),
        ("Order", b"\0", "a tag has no valid field number"),
        ("Order", b"\x0f", "a tag has no valid field number"),
        ("Order", b"\x7c", "a group ends that did not start"),
        ("Order", b"\x7b", "the data ends too soon"),
        ("Order", b"\x7b" * 10_000, "nested more than 200 levels deep"),
        ("Tree", left_chain(200), "field Tree.left: nested more than 200 levels deep"),
        ("Tree", left_chain(9, sized(4, b"\xff")), "field Tree.name: not valid UTF-8"),
        ("Many", sized(1, b"") * 20_000, "field items: the record would expand beyond"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_record_is_rejected_alone(messages, name, bad, why):
    assert reason(decoder(messages[name]), bad, b"").startswith(why)


def test_deep_and_bushy_recursion(messages):
    bush = b""
    for _ in range(14):
        bush = sized(1, bush) + sized(2, bush)
    deep, bushy = values(decoder(messages["Tree"]), [left_chain(199), bush])
    assert (deep["left"].count("marks"), bushy["right"].count("marks")) == (199, 2**14 - 1)


def test_almost_empty_records_of_wide_messages_are_read(messages):
    tiny, empty = values(decoder(messages["Wide"]), [b"\x08\1", b""])
    assert (tiny["f1"], tiny["f4000"], empty["f1"]) == (1, 0, 0)
    [many] = values(decoder(messages["Many"]), [sized(1, b"\x08\1") * 20])
    assert [item["f1"] for item in many["items"]] == [1] * 20


def test_fields_that_no_record_sets_share_their_memory(messages):
    read = decoder(messages["Narrower"])
    data = read(pa.array([b"\x08\1"] * 5000))
    assert data.array.get_total_buffer_size() < 5000 * 100
    with pytest.raises(Rejected, match="the batch would expand") as rejected:
        read(pa.array([b"\x08\1"] * 100_000))
    assert not rejected.value.rows


@pytest.mark.parametrize(("name", "why"), [("D0", "over 10000 types"), ("C0", "than 64 levels")])
def test_a_message_past_a_limit_is_refused(messages, name, why):
    with pytest.raises(ValueError, match=why):
        decoder(messages[name])


def serialized(**parts):
    return base64.b64encode(FileDescriptorProto(**parts).SerializeToString()).decode()


def test_text_and_descriptors_may_import_each_other():
    def holder(name, held):
        field = {"name": "x", "number": 1, "type": "TYPE_MESSAGE", "type_name": f".{held}"}
        return {"name": name, "field": [field | {"label": "LABEL_OPTIONAL"}]}

    imports = {
        "deep/c.proto": 'syntax = "proto3"; message C { int32 x = 1; }',
        "b.proto": serialized(dependency=["deep/c.proto"], message_type=[holder("B", "C")]),
    }
    file = load('syntax = "proto3"; import "b.proto"; message A { B x = 1; }', imports)
    found = values(decoder(file.messages()[0]), [left_chain(2, b"\x08\5")])
    assert found == [{"x": {"x": {"x": 5}}}]


@pytest.mark.parametrize(
    ("source", "imports", "why"),
    [
        ('syntax = "proto3"; message {', {}, r"schema.proto:1:\d+: Expected message name"),
        ('syntax = "proto3"; import "gone.proto";', {}, "gone.proto: File not found"),
        ('syntax = "proto3";', {"../up.proto": "message M {}"}, "not a plain relative path"),
        ('syntax = "proto3";', {"/root.proto": "message M {}"}, "not a plain relative path"),
        ("abcd", {}, "neither .proto text nor"),
        (serialized(dependency=["gone.proto"]), {}, "gone.proto is not among"),
        (serialized(message_type=[{"name": "M"}] * 2), {}, "not a Protobuf schema"),
    ],
)
def test_a_bad_file_is_refused(source, imports, why):
    with pytest.raises(ValueError, match=why):
        load(source, imports)


def test_imports_come_only_from_the_references(tmp_path, monkeypatch):
    (tmp_path / "near.proto").write_text('syntax = "proto3";')
    monkeypatch.chdir(tmp_path)
    for name in ("near.proto", tmp_path / "near.proto", f"../../..{tmp_path}/near.proto"):
        with pytest.raises(ValueError, match="not a Protobuf schema"):
            load(f'syntax = "proto3"; import "{name}";', {})


def test_a_fault_of_the_machine_is_not_taken_for_a_bad_schema(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(Transient, match="protoc could not be run"):
        load('syntax = "proto3";', {})

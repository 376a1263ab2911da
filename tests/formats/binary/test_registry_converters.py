"""Records from confluent-kafka's serializers, read with schemas from a registry."""

import json
from contextlib import nullcontext

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.message_factory import GetMessageClass

from tailrace.core.errors import Fatal, InvalidConfig, Rejected
from tailrace.core.positions import TopicPartition
from tailrace.core.schemas import JSON
from tailrace.formats.binary.proto_files import load
from tailrace.formats.registry.avro import AVRO
from tailrace.formats.registry.protobuf import PROTOBUF
from tailrace.formats.typed.render import to_json
from tailrace.testing import FakeKafka
from tests.support.binary import zigzag
from tests.support.memory_sink import MemorySink
from tests.support.registry import converted, framed, register

COMMON = 'syntax = "proto3"; package common; message Place { string city = 1; }'
SHOP = """syntax = "proto3"; package shop;
    import "common/place.proto"; import "google/protobuf/timestamp.proto";
    message Order {
        map<string, int32> stock = 1;
        message Line { int32 n = 1; }
        common.Place to = 2;
    }
    message Refund { google.protobuf.Timestamp at = 1; }
"""


@pytest.fixture
def client(registry):
    with SchemaRegistryClient({"url": registry.url}) as client:
        yield client


@pytest.fixture
def read(registry):
    async def read(converter, records):
        settings, _ = converter.settings.parse({"schema.registry.url": registry.url})
        texts = (await converted(converter, settings, records)).join(JSON, to_json)
        return [text and json.loads(text) for text in texts.to_pylist()]

    return read


def topic(name):
    return SerializationContext(name, MessageField.VALUE)


async def test_avro_versions_with_references_share_a_batch(client, read):
    def record(name, **fields):
        declared = [{"name": field, "type": kind} for field, kind in fields.items()]
        return json.dumps({"type": "record", "name": name, "fields": declared})

    client.register_schema("avro-place", Schema(record("common.Place", city="string"), "AVRO"))
    references = [SchemaReference("common.Place", "avro-place", 1)]
    first = AvroSerializer(client, record("Order", id="long"))
    second = AvroSerializer(
        client, Schema(record("Order", id="long", to=["null", "common.Place"]), "AVRO", references)
    )
    orders = [{"id": 1}, {"id": 2, "to": {"city": "Köln"}}, None, {"id": 3}, {"id": 4, "to": None}]
    writers = [first, second, first, first, second]
    records = [write(each, topic("avro")) for write, each in zip(writers, orders, strict=True)]
    assert await read(AVRO, records) == orders

    with pytest.raises(Rejected) as rejected:
        await read(AVRO, [records[0] + b"\0", records[3], records[1][:-1]])
    assert rejected.value.rows == [0, 2]
    assert list(rejected.value.reasons) == [
        "bytes are left over after the value; avro.fail.on.trailing.data=false ignores them",
        "field to.city: the data ends too soon",
    ]


async def test_avro_primitives(client, read):
    records = [
        AvroSerializer(client, schema)(value, topic(f"primitive-{at}"))
        for at, (schema, value) in enumerate(
            [('"string"', "é"), ('"bytes"', b"\xff\0"), ('["null", "bytes"]', b"\xff\0")]
        )
    ]
    assert await read(AVRO, records) == ["é", "/wA=", "/wA="]


async def test_protobuf_messages_of_one_file_share_a_batch(client, read):
    order, refund = map(GetMessageClass, load(SHOP, {"common/place.proto": COMMON}).messages())
    messages = [
        order(stock={"a": 1}, to={"city": "Oslo"}),
        refund(at={"seconds": 1}),
        GetMessageClass(order.DESCRIPTOR.nested_types_by_name["Line"])(n=7),
        order(),
    ]
    records = [ProtobufSerializer(type(each), client)(each, topic("proto")) for each in messages]
    assert await read(PROTOBUF, [*records, None]) == [
        {"stock": {"a": 1}, "to": {"city": "Oslo"}},
        {"at": 1000},
        {"n": 7},
        {"stock": {}, "to": None},
        None,
    ]


async def test_indexes_into_text_do_not_count_the_entries_of_maps(client, read):
    client.register_schema("text-place", Schema(COMMON, "PROTOBUF"))
    references = [SchemaReference("common/place.proto", "text-place", 1)]
    schema_id = client.register_schema("text-value", Schema(SHOP, "PROTOBUF", references))
    line = framed(schema_id, b"\4\0\0\x08\7")
    assert await read(PROTOBUF, [line, framed(schema_id, b"\2\2")]) == [{"n": 7}, {"at": None}]

    bad = [b"", b"\1", b"\4\0", zigzag(2**60) + bytes(9), b"\2\4", b"\2\1", b"\0\x08"]
    with pytest.raises(Rejected) as rejected:
        await read(PROTOBUF, [line, *(framed(schema_id, payload) for payload in bad)])
    assert rejected.value.rows == list(range(1, 8))
    causes = ["malformed"] * 3 + ["has no message"] * 3 + ["wire type"]
    for cause, reason in zip(causes, rejected.value.reasons, strict=True):
        assert cause in reason


@pytest.mark.parametrize("unusable", ["fail", "reject"])
async def test_tolerance_does_not_cover_a_message_that_cannot_be_used(
    registry, monkeypatch, unique, unusable
):
    chain = "".join(f"message C{n} {{ C{n + 1} a = 1; }}" for n in range(64))
    text = f'syntax = "proto3"; message Fine {{}} {chain} message C64 {{}}'
    number = register(registry.url, unique("deep"), text, "PROTOBUF")
    sink, kafka = MemorySink().install(monkeypatch), FakeKafka()
    kafka.append(TopicPartition("t", 0), [framed(number, b"\2\2"), framed(number, b"\0")])
    config = {
        **{"name": "s", "connector.class": "memory", "topics": "t", "errors.tolerance": "all"},
        "value.converter": "protobuf",
        "value.converter.schema.registry.url": registry.url,
    }
    if unusable == "reject":
        config["value.converter.tailrace.unusable.schemas"] = "reject"
    failing = pytest.raises(Fatal, match="message C0 cannot be used")

    with failing if unusable == "fail" else nullcontext():
        async with kafka.task(config) as task:
            await task.consume()
            await task.tick()

    assert sink.column("offset") == ([] if unusable == "fail" else [1])


@pytest.mark.parametrize("converter", [AVRO, PROTOBUF])
def test_keys_are_noted_or_refused(converter):
    config = {"schema.registry.url": "http://127.0.0.1:1", "scrub.invalid.names": "true"}
    assert converter.settings.parse(config)[1] == {
        "scrub.invalid.names": "it only matters when writing"
    }
    with pytest.raises(InvalidConfig, match=r"schema\.backup\.enabled"):
        converter.settings.parse(config | {"schema.backup.enabled": "true"})

"""The same events as each kind of producer writes them, and the keys that read them."""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Encode = Callable[[bytes], bytes]

_DEVICE = {"os": str, "browser": str, "mobile": bool}
_EVENT: dict[str, Any] = {
    "id": int,
    "type": str,
    "ts": int,
    "user_id": int,
    **dict.fromkeys(("session", "url", "referrer", "campaign", "country"), str),
    "device": _DEVICE,
    "price": float,
    "quantity": int,
}
_CONTEXT = SerializationContext("events", MessageField.VALUE)
_BAD_EVERY = 100
_WIDE_COLUMNS = 100
#: The kinds of the columns that widen an event, in turn.
_FILLERS: tuple[Callable[[random.Random], object], ...] = (
    lambda rng: rng.getrandbits(20),
    lambda rng: rng.getrandbits(16) / 100,
    lambda rng: f"choice-{rng.getrandbits(4)}",
    lambda rng: f"{rng.getrandbits(40):010x}",
    lambda rng: rng.random() < 0.5,
)

ROUTE_FIELD = "route"
ROUTES = [f"shop.events_{number}" for number in range(50)]


@dataclass(frozen=True, eq=False)
class Encoding:
    #: From a registry's URL to what turns an event's JSON into a record's value.
    encoder: Callable[[str], Encode] = lambda _: bytes
    #: `{registry}` stands for that URL, and `{name}` for the connector's name.
    keys: Mapping[str, str] = field(default_factory=dict)
    #: How many of a partition's first records no converter can read.
    bad_among: Callable[[int], int] = lambda _: 0
    #: From an event's JSON to its record's key, if that is no mere number.
    key_of: Encode | None = None


def connect_schema(kind: Any) -> dict[str, Any]:
    if not isinstance(kind, dict):
        names = {int: "int64", float: "double", str: "string", bool: "boolean"}
        return {"type": names[kind], "optional": False}
    fields = [connect_schema(each) | {"field": name} for name, each in kind.items()]
    return {"type": "struct", "fields": fields, "optional": False}


def _envelopes(_: str) -> Encode:
    schema = orjson.dumps(connect_schema(_EVENT))
    return lambda event: b'{"schema":%s,"payload":%s}' % (schema, event)


def _avro_schema(name: str, kind: Any) -> Any:
    if not isinstance(kind, dict):
        return {int: "long", float: "double", str: "string", bool: "boolean"}[kind]
    fields = [{"name": member, "type": _avro_schema(member, each)} for member, each in kind.items()]
    return {"type": "record", "name": name.title(), "fields": fields}


def _avro(url: str) -> Encode:
    schema = orjson.dumps(_avro_schema("event", _EVENT)).decode()
    serialize = AvroSerializer(SchemaRegistryClient({"url": url}), schema)
    return lambda event: serialize(orjson.loads(event), _CONTEXT)


def _protobuf(url: str) -> Encode:
    file = descriptor_pb2.FileDescriptorProto(name="event.proto", syntax="proto3")
    types = {int: "TYPE_INT64", float: "TYPE_DOUBLE", str: "TYPE_STRING", bool: "TYPE_BOOL"}
    for name, members in (("Event", _EVENT), ("Device", _DEVICE)):
        message = file.message_type.add(name=name)
        for number, (member, kind) in enumerate(members.items(), 1):
            typed = {"type_name": ".Device"} if kind is _DEVICE else {"type": types[kind]}
            message.field.add(name=member, number=number, label="LABEL_OPTIONAL", **typed)
    descriptor = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    event_class = message_factory.GetMessageClass(descriptor.message_types_by_name["Event"])
    serialize = ProtobufSerializer(event_class, SchemaRegistryClient({"url": url}))
    return lambda event: serialize(event_class(**orjson.loads(event)), _CONTEXT)


def _some_cut_short(_: str) -> Encode:
    return lambda event: event[:-9] if (orjson.loads(event)["id"] + 1) % _BAD_EVERY == 0 else event


def _widened(event: bytes) -> bytes:
    members, rng = orjson.loads(event), random.Random(event)
    for number in range(len(_EVENT) - 1 + len(_DEVICE), _WIDE_COLUMNS):
        members[f"field_{number}"] = _FILLERS[number % len(_FILLERS)](rng)
    return orjson.dumps(members)


def _routed(event: bytes) -> bytes:
    members = orjson.loads(event)
    return orjson.dumps(members | {ROUTE_FIELD: ROUTES[members["user_id"] % len(ROUTES)]})


def _in_registry(converter: str) -> dict[str, str]:
    return {
        "value.converter": f"io.confluent.connect.{converter}",
        "value.converter.schema.registry.url": "{registry}",
    }


_TRANSFORMS = "org.apache.kafka.connect.transforms."

PLAIN = Encoding()
WIDE = Encoding(lambda _: _widened)
ROUTED = Encoding(lambda _: _routed)
ENVELOPES = Encoding(_envelopes, {"value.converter.schemas.enable": "true"})
AVRO = Encoding(_avro, _in_registry("avro.AvroConverter"))
PROTOBUF = Encoding(_protobuf, _in_registry("protobuf.ProtobufConverter"))
TRANSFORMED = Encoding(
    keys={
        "transforms": "source,tidy,time",
        "transforms.source.type": _TRANSFORMS + "InsertField$Value",
        "transforms.source.offset.field": "kafka_offset",
        "transforms.tidy.type": _TRANSFORMS + "ReplaceField$Value",
        "transforms.tidy.exclude": "referrer",
        "transforms.tidy.renames": "user_id:customer",
        "transforms.time.type": _TRANSFORMS + "TimestampConverter$Value",
        "transforms.time.field": "ts",
        "transforms.time.target.type": "string",
        "transforms.time.format": "yyyy-MM-dd'T'HH:mm:ss.SSS'Z'",
    }
)
SOME_BAD = Encoding(
    _some_cut_short,
    {
        "errors.tolerance": "all",
        "errors.deadletterqueue.topic.name": "{name}-dead",
        "errors.deadletterqueue.topic.replication.factor": "1",
    },
    lambda records: records // _BAD_EVERY,
)

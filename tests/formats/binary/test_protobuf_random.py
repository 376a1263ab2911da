"""Random messages, merged and damaged copies of them, against Google's protobuf."""

import base64
import json
import random

import pytest
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from tailrace.core.errors import Rejected
from tailrace.formats.binary.proto_files import load
from tailrace.formats.binary.protobuf import ProtobufMapping, protobuf_decoder
from tests.support.binary import comparable, mutated, outcomes, random_integer, random_text, values

RANGES = {
    **dict.fromkeys((Field.TYPE_INT32, Field.TYPE_SINT32, Field.TYPE_SFIXED32), (-(2**31), 2**31)),
    **dict.fromkeys((Field.TYPE_INT64, Field.TYPE_SINT64, Field.TYPE_SFIXED64), (-(2**63), 2**63)),
    **dict.fromkeys((Field.TYPE_UINT32, Field.TYPE_FIXED32), (0, 2**32)),
    **dict.fromkeys((Field.TYPE_UINT64, Field.TYPE_FIXED64), (0, 2**64)),
}
KEYS = [*RANGES, Field.TYPE_BOOL, Field.TYPE_STRING]
SCALARS = [*KEYS, Field.TYPE_BYTES, Field.TYPE_FLOAT, Field.TYPE_DOUBLE, Field.TYPE_ENUM]
#: What is refused here, and which Google's parser skips or lets through.
STRICTER = ("wire type", "UTF-8", "no value with that number", "more than 64 bits", "is required")


def random_file(rng, recursive):
    proto3 = rng.random() < 0.6
    file = FileDescriptorProto(name="random.proto", syntax="proto3" if proto3 else "proto2")
    enum = file.enum_type.add(name="E")
    for number in (0, 1, -5, 70_000):
        enum.value.add(name=f"V{abs(number)}", number=number)

    def set_type(field, at, groups=False):
        targets = range(0 if recursive else at + 1, 4)
        if targets and rng.random() < 0.35:
            field.type = Field.TYPE_GROUP if groups and rng.random() < 0.3 else Field.TYPE_MESSAGE
            field.type_name = f".M{rng.choice(targets)}"
        elif recursive:  # Those that JSON holds as they are.
            field.type = rng.choice(KEYS)
        else:
            field.type = rng.choice(SCALARS)
        if field.type == Field.TYPE_ENUM:
            field.type_name = ".E"

    for at in range(4):
        message = file.message_type.add(name=f"M{at}")
        numbers = rng.sample([*range(1, 9), 300, 2**29 - 1], 8)
        fields = [
            message.field.add(name=f"f{number}", number=number, label=Field.LABEL_OPTIONAL)
            for number in numbers[: rng.randint(1, 8)]
        ]
        in_oneof = rng.choice([0, 1, 3])
        if in_oneof:
            message.oneof_decl.add(name="choice")
        for place, field in enumerate(fields):
            shape = "oneof" if place < in_oneof else rng.choice(["one", "optional", "many", "map"])
            if shape != "map":
                set_type(field, at, groups=not proto3)
            if shape == "oneof":
                field.oneof_index = 0
            elif shape == "optional" and proto3:
                field.proto3_optional, field.oneof_index = True, len(message.oneof_decl)
                message.oneof_decl.add(name=f"_{field.name}")
            elif shape == "many":
                field.label = Field.LABEL_REPEATED
                if field.type in RANGES or field.type in (Field.TYPE_FLOAT, Field.TYPE_ENUM):
                    field.options.packed = rng.random() < 0.5
            elif shape == "map":
                entry = message.nested_type.add(name=f"F{field.number}Entry")
                entry.options.map_entry = True
                key = Field.TYPE_STRING if recursive else rng.choice(KEYS)
                entry.field.add(name="key", number=1, type=key, label=Field.LABEL_OPTIONAL)
                set_type(entry.field.add(name="value", number=2, label=Field.LABEL_OPTIONAL), at)
                field.label, field.type = Field.LABEL_REPEATED, Field.TYPE_MESSAGE
                field.type_name = f".M{at}.{entry.name}"
    return base64.b64encode(file.SerializeToString()).decode()


def random_scalar(rng, field):
    if field.type in RANGES:
        low, high = RANGES[field.type]
        return random_integer(rng, low, high - 1)
    return {
        Field.TYPE_BOOL: rng.random() < 0.5,
        Field.TYPE_STRING: random_text(rng),
        Field.TYPE_BYTES: rng.randbytes(rng.randrange(4)),
        Field.TYPE_FLOAT: rng.choice([rng.random(), float("nan")]),
        Field.TYPE_DOUBLE: rng.uniform(-1e300, 1e300),
        Field.TYPE_ENUM: rng.choice([0, 1, -5, 70_000]),
    }[field.type]


def is_map(field):
    return field.message_type and field.message_type.GetOptions().map_entry


def fill(rng, message, depth=3):
    message.SetInParent()
    for field in message.DESCRIPTOR.fields:
        if rng.random() < 0.35 or (field.message_type and not depth):
            continue
        held = getattr(message, field.name)
        for _ in range(rng.randint(1, 3) if field.is_repeated else 1):
            if is_map(field):
                key, value = field.message_type.fields
                if value.message_type:
                    fill(rng, held[random_scalar(rng, key)], depth - 1)
                else:
                    held[random_scalar(rng, key)] = random_scalar(rng, value)
            elif field.message_type:
                fill(rng, held.add() if field.is_repeated else held, depth - 1)
            elif field.is_repeated:
                held.append(random_scalar(rng, field))
            else:
                setattr(message, field.name, random_scalar(rng, field))
    return message


def as_connect(message):
    def one(field, value):
        if field.enum_type:
            known = field.enum_type.values_by_number.get(value)
            return known.name if known else f"UNKNOWN_ENUM_VALUE_E_{value}"
        return as_connect(value) if field.message_type else value

    struct = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if is_map(field):
            value = {key: one(field.message_type.fields[1], value[key]) for key in value}
        elif field.is_repeated:
            value = [one(field, item) for item in value]
        elif field.has_presence and not message.HasField(field.name):
            value = None
        else:
            value = one(field, value)
        if not (field.containing_oneof and field.containing_oneof.name == "choice"):
            struct[field.name] = value
        elif message.WhichOneof("choice"):
            struct.setdefault("choice_0", {})[field.name] = value
        else:
            struct["choice_0"] = None
    return struct


def opened(schema, value):
    """With the JSON parts parsed."""
    if value is None:
        return None
    if schema.type == "struct":
        return {name: opened(field, value[name]) for name, field in schema.fields}
    if schema.type == "map":
        return {key: opened(schema.values, item) for key, item in value.items()}
    if schema.type == "array":
        return [opened(schema.values, item) for item in value]
    return json.loads(value) if schema.type == "json" else value


def case(seed, recursive=False):
    rng = random.Random(seed)
    descriptor = load(random_file(rng, recursive), {}).messages()[0]
    kind = GetMessageClass(descriptor)
    payloads = [fill(rng, kind()).SerializeToString() for _ in range(8)]
    # Messages that follow each other are merged.
    payloads += [b"".join(rng.choices(payloads, k=3)) for _ in range(6)]
    return rng, kind, payloads, protobuf_decoder(descriptor, ProtobufMapping())


@pytest.mark.parametrize(("recursive", "cases"), [(False, 80), (True, 25)])
def test_reads_and_merges_as_google_does(recursive, cases):
    for seed in range(cases):
        _, kind, payloads, decoder = case(seed, recursive)
        found = [opened(decoder.schema, value) for value in values(decoder, payloads)]
        expected = [as_connect(kind.FromString(payload)) for payload in payloads]
        assert comparable(found) == comparable(expected), seed


def test_damaged_records_are_rejected_or_read_as_google_reads_them():
    rejected = read = 0
    for seed in range(50):
        rng, kind, payloads, decoder = case(seed)
        damaged = [mutated(rng, payload) for payload in payloads[:8] * 5]
        for payload, result in zip(damaged, outcomes(decoder, damaged), strict=True):
            try:
                message = kind.FromString(payload)
            except DecodeError:
                assert isinstance(result, Rejected), (seed, payload)
                rejected += 1
                continue
            if isinstance(result, Rejected):
                assert any(cause in result.reason for cause in STRICTER), (seed, payload)
            elif comparable(result) == comparable(as_connect(message)):
                read += 1
            else:
                # Google sets a map's entry aside if it has an unknown field. Java keeps it.
                size = message.ByteSize()
                message.DiscardUnknownFields()
                assert message.ByteSize() < size and "map<" in str(decoder.schema.arrow), seed
    assert min(rejected, read) > 300

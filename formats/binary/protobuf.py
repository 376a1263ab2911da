"""Protobuf messages as Confluent's ProtobufData maps them, compiled for reading."""

import re
from dataclasses import replace
from functools import cache
from typing import Annotated

from google.protobuf.descriptor import Descriptor, EnumDescriptor, OneofDescriptor
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.descriptor_pb2 import DescriptorProto
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from tailrace.config.keys import AnyCase, Settings, key
from tailrace.core.schemas import DATE, SCHEMALESS, Schema, Type
from tailrace.formats.binary import proto_scan as wire
from tailrace.formats.binary.columns import Column, Leaf, List, Path, Struct
from tailrace.formats.binary.dynamic import dynamic_json
from tailrace.formats.binary.plan import (
    GENERAL_ENUM,
    GENERAL_UNION,
    Decoder,
    Plan,
    Step,
    check_depth,
    fields_of,
    with_parameters,
)
from tailrace.formats.binary.proto_types import (
    DYNAMIC,
    TimeOfDay,
    enum_names,
    is_wrapper,
    logical_type,
    unwrap,
)

_NAMESPACE = "io.confluent.connect.protobuf"
_FIELD_META, _META_PARAMS = 1088, 2

#: The kind of step, Connect's type, and the name that is noted where that type does not imply it.
_SCALARS: dict[int, tuple[int, Type, str]] = {
    Field.TYPE_BOOL: (wire.VARINT, "boolean", ""),
    Field.TYPE_INT32: (wire.VARINT + wire.SIGNED_32, "int32", ""),
    Field.TYPE_SINT32: (wire.VARINT + wire.ZIGZAG_32, "int32", "sint32"),
    Field.TYPE_SFIXED32: (wire.FOUR_BYTES + wire.SIGNED_32, "int32", "sfixed32"),
    Field.TYPE_UINT32: (wire.VARINT + wire.UNSIGNED_32, "int64", "uint32"),
    Field.TYPE_FIXED32: (wire.FOUR_BYTES, "int64", "fixed32"),
    Field.TYPE_INT64: (wire.VARINT, "int64", ""),
    Field.TYPE_SINT64: (wire.VARINT + wire.ZIGZAG_64, "int64", "sint64"),
    Field.TYPE_SFIXED64: (wire.EIGHT_BYTES, "int64", "sfixed64"),
    Field.TYPE_UINT64: (wire.VARINT, "uint64", "uint64"),
    Field.TYPE_FIXED64: (wire.EIGHT_BYTES, "uint64", "fixed64"),
    Field.TYPE_FLOAT: (wire.FOUR_BYTES, "float32", ""),
    Field.TYPE_DOUBLE: (wire.EIGHT_BYTES, "float64", ""),
    Field.TYPE_STRING: (wire.SIZED, "string", ""),
    Field.TYPE_BYTES: (wire.SIZED, "bytes", ""),
}
_NARROW: dict[str | None, Type] = {"int8": "int8", "int16": "int16"}
_MESSAGE = wire.SIZED + wire.MESSAGE


class ProtobufMapping(Settings):
    enhanced: bool = key(
        "enhanced.protobuf.schema.support", False, "Keep the package in the names of schemas."
    )
    general: bool = key(
        "generalized.sum.type.support",
        False,
        "Mark oneofs and enums with Connect's parameters, in place of Protobuf's.",
    )
    int_enums: bool = key("int.for.enums", False, "Read enums as their numbers.")
    optional_nullables: bool = key(
        "optional.for.nullables", False, "Only scalars declared optional get optional schemas."
    )
    proto2_optionals: bool = key(
        "optional.for.proto2", True, "An unset optional field of proto2 is null, not its default."
    )
    wrapper_nullables: bool = key(
        "wrapper.for.nullables",
        False,
        "Read wrappers as optional scalars, and give plain scalars required schemas.",
    )
    raw_wrappers: bool = key(
        "wrapper.for.raw.primitives", True, "Read wrappers as scalars, also as whole records."
    )
    fill_nulls: bool = key(
        "generate.struct.for.nulls", False, "Unset messages and optional fields get defaults."
    )
    index_unions: bool = key(
        "generate.index.for.unions", True, "Add _0, _1 and so on to the names of oneofs."
    )
    flatten_unions: bool = key(
        "flatten.unions", False, "Make a oneof's members fields of the message around it."
    )
    time_of_day: Annotated[TimeOfDay, AnyCase] = key(
        "tailrace.time.of.day",
        "millis",
        "The unit of a TimeOfDay, also in JSON. millis and micros reject a finer time; cut drops "
        "what is finer than milliseconds, as Confluent's converter does.",
    )


def protobuf_decoder(
    message: Descriptor, mapping: ProtobufMapping, version: int | None = None
) -> Decoder:
    """Raises `ValueError`."""
    compiler = _Compiler(mapping)
    root = compiler.compile(message)
    compiler.plan.describe(root.column, replace(root.column.schema, version=version))
    return Decoder(wire.scan, compiler.plan, root)


class _Compiler:
    def __init__(self, mapping: ProtobufMapping) -> None:
        self.plan = Plan()
        self._mapping = mapping
        self._declared_optional = cache(_declared_optional)
        #: The messages being expanded. Inside JSON every one is a link, so each compiles once.
        self._open: set[str] = set()
        self._in_json = False

    def compile(self, message: Descriptor) -> Step:
        root = self._message(message, (), unwrapped=self._mapping.raw_wrappers)
        self._in_json = True
        self.plan.finish(lambda name: self._linked(message.file.pool.FindMessageTypeByName(name)))
        return root

    def _name(self, named: Descriptor | EnumDescriptor | OneofDescriptor) -> str:
        return str(named.full_name if self._mapping.enhanced else named.name)

    def _linked(self, message: Descriptor) -> Step:
        step = self._struct(message, (message.name,))
        if message.full_name in DYNAMIC:
            step.column = self.plan.derive(step.column, SCHEMALESS, dynamic_json)
        return step

    def _message(self, message: Descriptor, path: Path, *, unwrapped: bool) -> Step:
        name = message.full_name
        if unwrapped and is_wrapper(message):
            step = self._struct(message, path)
            value = replace(step.children[0].column.schema, optional=False, parameters=())
            step.column = self.plan.derive(step.column, value, unwrap)
            return step
        if self._in_json or name in self._open or name in DYNAMIC:
            return self.plan.link(_MESSAGE, name, path)
        self._open.add(name)
        step = self._struct(message, path)
        self._open.remove(name)
        return step

    def _struct(self, message: Descriptor, path: Path, *, entry: bool = False) -> Step:
        optional = self._declared_optional(message)
        steps: list[Step] = []
        members: list[Column] = []
        for index, oneof in enumerate(message.oneofs):
            if oneof.fields[0].number not in optional:
                union, branches = self._oneof(oneof, index, path)
                members.append(union)
                steps += branches
        for field in message.fields:
            if field.number in optional or not field.containing_oneof:
                step, column = self._field(field, (*path, field.name))
                self._set_presence(column, field, field.number in optional, entry)
                members.append(column)
                steps.append(step)
        schema = Schema("struct", name=self._name(message), fields=fields_of(members))
        steps.sort(key=lambda step: step.number)
        return Step(_MESSAGE, self.plan.add(Struct(schema, path, members)), children=steps)

    def _set_presence(self, column: Column, field: Field, declared: bool, entry: bool) -> None:
        mapping = self._mapping
        column.required = field.is_required
        has_presence = field.has_presence and not field.is_required and not entry
        if field.message_type and not field.is_repeated:
            # There is no date to put for a Date of zeros.
            column.filled = (entry or mapping.fill_nulls) and column.schema.name != DATE
        else:
            nullable = has_presence and (declared or mapping.proto2_optionals)
            column.filled = mapping.fill_nulls or not nullable
        optional = (
            bool(field.message_type or field.enum_type or field.is_repeated)
            or not column.filled
            or (has_presence if mapping.optional_nullables else not mapping.wrapper_nullables)
        )
        column.schema = replace(column.schema, optional=optional)

    def _oneof(self, oneof: OneofDescriptor, index: int, path: Path) -> tuple[Struct, list[Step]]:
        mapping = self._mapping
        spliced = mapping.flatten_unions or oneof.containing_type.full_name in DYNAMIC
        own = (*path, f"{oneof.name}_{index}" if mapping.index_unions else oneof.name)
        steps = [self._field(f, (*(path if spliced else own), f.name))[0] for f in oneof.fields]
        members = [step.column for step in steps]
        for member in members:
            member.schema = replace(member.schema, optional=True)
        schema = Schema("struct", True, f"{_NAMESPACE}.Union.{self._name(oneof)}")
        if mapping.general:
            schema = Schema("struct", True, oneof.name, parameters=((GENERAL_UNION, oneof.name),))
        schema = replace(schema, fields=fields_of(members))
        union = self.plan.add(Struct(schema, own, members, spliced, exclusive=True))
        self.plan.describe(union, schema)
        for step in steps:
            step.within = union
        return union, steps

    def _field(self, field: Field, path: Path) -> tuple[Step, Column]:
        """The step that reads one occurrence, and the column of the whole field."""
        if is_map := field.is_repeated and self._is_entry(field.message_type):
            step = self._struct(field.message_type, path, entry=True)
        else:
            step = self._value(field, (*path, "") if field.is_repeated else path)
        step.number, column = field.number, step.column
        if field.type == Field.TYPE_GROUP:
            step.kind = wire.GROUP + wire.MESSAGE
        if is_map:
            (_, keys), (_, values) = column.schema.fields
            schema = Schema(
                "map", name=_map_name(column.schema.name or ""), keys=keys, values=values
            )
        elif field.is_repeated:
            self.plan.describe(column, replace(column.schema, optional=True))
            schema = Schema("array", values=column.schema)
        if field.is_repeated:
            step.within = column = self.plan.add(List(schema, path, column))
        tag = {f"{_NAMESPACE}.Tag": str(field.number)}
        self.plan.describe(column, with_parameters(column.schema, tag))
        return step, column

    def _is_entry(self, message: Descriptor | None) -> bool:
        """Confluent goes by the shape, which lets it write maps with keys of any type."""
        return (
            message is not None
            and message.name.endswith("Entry")
            and [field.name for field in message.fields] == ["key", "value"]
            and not any(field.is_repeated for field in message.fields)
            and len(message.oneofs) == len(self._declared_optional(message))
        )

    def _value(self, field: Field, path: Path) -> Step:
        check_depth(path)
        default = None if field.is_repeated or field.message_type else field.default_value
        if field.enum_type:
            return self._enum(field.enum_type, path, default)
        meta = _field_meta(field)
        if message := field.message_type:
            if logical := logical_type(message, meta, self._mapping.time_of_day):
                step = self._struct(message, path)
                step.column = self.plan.derive(step.column, *logical)
                return step
            unwrapped = self._mapping.raw_wrappers or self._mapping.wrapper_nullables
            return self._message(message, path, unwrapped=unwrapped)
        kind, type_, noted = _SCALARS[field.type]
        schema = Schema(type_, parameters=((f"{_NAMESPACE}.Type", noted),) if noted else ())
        if type_ == "int32" and (narrow := _NARROW.get(meta.get("connect.type"))) and not default:
            schema = Schema(narrow)
        return Step(kind, self.plan.add(Leaf(schema, path, default)))

    def _enum(self, enum: EnumDescriptor, path: Path, default: int | None) -> Step:
        prefix = GENERAL_ENUM if self._mapping.general else f"{_NAMESPACE}.Enum"
        values = [(f"{prefix}.{value.name}", str(value.number)) for value in enum.values]
        schema = Schema("int32", name=self._name(enum), parameters=((prefix, enum.name), *values))
        column: Column
        if self._mapping.int_enums:
            column = self.plan.add(Leaf(schema, path, default))
        else:
            numbers = self.plan.add(Leaf(Schema("int32"), path, default))
            longest = max(len(enum.name) + 32, *(len(value.name) for value in enum.values))
            names = replace(schema, type="string")
            column = self.plan.derive(numbers, names, enum_names(enum), longest)
        return Step(wire.VARINT + wire.SIGNED_32, column)


def _declared_optional(message: Descriptor) -> set[int]:
    """The numbers of proto3's `optional` fields, each of which has a oneof made up for it."""
    declaration = DescriptorProto()
    message.CopyToProto(declaration)
    return {field.number for field in declaration.field if field.proto3_optional}


def _map_name(entry: str) -> str:
    package, dot, name = entry.removesuffix("Entry").rpartition(".")
    return package + dot + re.sub("(?<!^)(?=[A-Z])", "_", name).lower()


def _field_meta(field: Field) -> dict[str, str]:
    """The `params` of the option `confluent.field_meta`."""

    def parts(message: bytes, number: int) -> list[bytes]:
        fields = UnknownFieldSet(Empty.FromString(message))
        return [f.data for f in fields if f.field_number == number and f.wire_type == wire.SIZED]

    try:
        metas = parts(field.GetOptions().SerializeToString(), _FIELD_META)
        return {
            b"".join(parts(pair, 1)).decode(): b"".join(parts(pair, 2)).decode()
            for pair in parts(b"".join(metas), _META_PARAMS)
        }
    except (DecodeError, UnicodeDecodeError):
        return {}  # Someone else's option, which happens to have the same number.

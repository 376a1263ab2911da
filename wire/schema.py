"""Kafka's message encoding. A message is declared once, for all of its versions.

Record bytes are never copied: they are encoded as a list of buffers and decoded as a view.
"""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from types import SimpleNamespace
from typing import Any, Self

from tailrace.wire.prefix import Prefix

INT16, INT32 = struct.Struct(">h"), struct.Struct(">i")
_REQUIRED: Any = object()
NO_PREFIX = Prefix()


class Writer:
    def __init__(self, version: int, flexible: bool, prefix: Prefix = NO_PREFIX) -> None:
        self.prefix = prefix
        self.version = version
        self.flexible = flexible
        self.tail = bytearray()
        self.buffers: list[Any] = [self.tail]

    def varint(self, value: int) -> None:
        while value > 0x7F:
            self.tail.append(value & 0x7F | 0x80)
            value >>= 7
        self.tail.append(value)

    def length(self, value: int, classic: struct.Struct) -> None:
        if self.flexible:
            self.varint(value + 1)
        else:
            self.tail += classic.pack(value)

    def attach(self, buffers: Sequence[Any]) -> None:
        self.tail = bytearray()
        self.buffers += (*buffers, self.tail)


class Reader:
    def __init__(
        self, data: memoryview, version: int, flexible: bool, prefix: Prefix = NO_PREFIX
    ) -> None:
        self.prefix = prefix
        self.data = data
        self.at = 0
        self.version = version
        self.flexible = flexible

    def unpack(self, layout: struct.Struct) -> Any:
        self.at += layout.size
        return layout.unpack_from(self.data, self.at - layout.size)[0]

    def varint(self) -> int:
        value = shift = 0
        while True:
            byte = self.data[self.at]
            self.at += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
            shift += 7

    def length(self, classic: struct.Struct) -> int:
        return self.varint() - 1 if self.flexible else self.unpack(classic)

    def view(self, size: int) -> memoryview:
        self.at += size
        if self.at > len(self.data):
            raise ValueError("the message is cut short")
        return self.data[self.at - size : self.at]


@dataclass(frozen=True, eq=False, kw_only=True)
class Type:
    #: What is sent if no value is given, and what is read from a version without the field.
    default: Any = _REQUIRED
    first: int = 0
    last: int = 99
    tag: int | None = None

    def __call__(self, default: Any) -> Self:
        return replace(self, default=default)

    def since(self, version: int) -> Self:
        return replace(self, first=version)

    def until(self, version: int) -> Self:
        return replace(self, last=version)

    def tagged(self, tag: int) -> Self:
        """A tagged field of a response: None unless the broker sends it."""
        return replace(self, tag=tag, default=None)

    def write(self, out: Writer, value: Any) -> None:
        raise NotImplementedError

    def read(self, source: Reader) -> Any:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Fixed(Type):
    layout: struct.Struct

    def write(self, out: Writer, value: Any) -> None:
        out.tail += self.layout.pack(value)

    def read(self, source: Reader) -> Any:
        return source.unpack(self.layout)


class Text(Type):
    def write(self, out: Writer, value: str | None) -> None:
        encoded = b"" if value is None else value.encode()
        out.length(-1 if value is None else len(encoded), INT16)
        out.tail += encoded

    def read(self, source: Reader) -> str | None:
        size = source.length(INT16)
        return None if size < 0 else str(source.view(size), "utf-8")


class OwnId(Text):
    """A group or a transactional id."""

    def write(self, out: Writer, value: str | None) -> None:
        super().write(out, value and out.prefix.full(value))


class TopicName(Text):
    def write(self, out: Writer, value: str | None) -> None:
        super().write(out, value and out.prefix.encode_topic(value))

    def read(self, source: Reader) -> str | None:
        name = super().read(source)
        return name and source.prefix.decode_topic(name)


class Blob(Type):
    def write(self, out: Writer, value: Sequence[Any]) -> None:
        out.length(sum(map(len, value)), INT32)
        out.attach(value)

    def read(self, source: Reader) -> memoryview:
        return source.view(max(0, source.length(INT32)))


@dataclass(frozen=True, eq=False)
class Array(Type):
    item: Type

    def write(self, out: Writer, value: Sequence[Any] | None) -> None:
        out.length(-1 if value is None else len(value), INT32)
        for item in value or ():
            self.item.write(out, item)

    def read(self, source: Reader) -> list[Any]:
        return [self.item.read(source) for _ in range(source.length(INT32))]


@dataclass(frozen=True, eq=False)
class Struct(Type):
    """Written from a mapping, and read as an object with attributes."""

    fields: Mapping[str, Type] = field(default_factory=dict)

    def write(self, out: Writer, value: Mapping[str, Any]) -> None:
        for name, kind in _layout(self, out.version)[0]:
            kind.write(
                out, value[name] if kind.default is _REQUIRED else value.get(name, kind.default)
            )
        if out.flexible:
            out.varint(0)

    def read(self, source: Reader) -> SimpleNamespace:
        present, absent = _layout(self, source.version)
        values = {name: kind.read(source) for name, kind in present}
        for _ in range(source.varint() if source.flexible else 0):
            tag, data = source.varint(), source.view(source.varint())
            for name, kind in self.fields.items():
                if kind.tag == tag:
                    values[name] = kind.read(Reader(data, source.version, True))
        return SimpleNamespace(**(absent | values))


@cache
def _layout(message: Struct, version: int) -> tuple[list[tuple[str, Type]], dict[str, Any]]:
    present, absent = [], {}
    for name, kind in message.fields.items():
        if kind.first <= version <= kind.last and kind.tag is None:
            present.append((name, kind))
        elif kind.default is not _REQUIRED:
            absent[name] = kind.default
    return present, absent


def message(**fields: Type) -> Struct:
    return Struct(fields)


def rows(**fields: Type) -> Array:
    return Array(Struct(fields))


boolean, int8, int64, uuid = (Fixed(struct.Struct(code)) for code in (">?", ">b", ">q", "16s"))
int16, int32, text, blob = Fixed(INT16), Fixed(INT32), Text(), Blob()
own_id, topic = OwnId(), TopicName()


@dataclass(frozen=True, eq=False)
class Api:
    name: str
    key: int
    versions: range
    request: Struct
    response: Struct
    #: The first version with compact lengths and tagged fields.
    flexible: int = 99

    def encode(
        self,
        version: int,
        correlation: int,
        client_id: str,
        request: Mapping[str, Any],
        prefix: Prefix,
    ) -> list[Any]:
        """A whole frame, as buffers."""
        out = Writer(version, flexible=False, prefix=prefix)
        out.tail += struct.pack(">ihhi", 0, self.key, version, correlation)
        text.write(out, client_id)
        if version >= self.flexible:
            out.flexible = True
            out.varint(0)
        self.request.write(out, request)
        INT32.pack_into(out.buffers[0], 0, sum(map(len, out.buffers)) - 4)
        return out.buffers

    def decode(self, version: int, frame: memoryview, prefix: Prefix) -> Any:
        """Read a response from the frame that follows its size."""
        source = Reader(frame, version, version >= self.flexible, prefix)
        _RESPONSE_HEADER.read(source)
        return self.response.read(source)


_RESPONSE_HEADER = message(correlation=int32)

"""The Avro of manifests and manifest lists, written by hand so that a merge only copies bytes."""

import os
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import count
from typing import Any, TypeVar

import orjson
from isal import isal_zlib
from pyiceberg.manifest import (
    DATA_FILE_TYPE,
    MANIFEST_ENTRY_SCHEMAS,
    MANIFEST_LIST_FILE_SCHEMAS,
)
from pyiceberg.schema import Schema
from pyiceberg.typedef import TableVersion
from pyiceberg.types import (
    BinaryType,
    BooleanType,
    DecimalType,
    DoubleType,
    FixedType,
    FloatType,
    IcebergType,
    IntegerType,
    ListType,
    LongType,
    NestedField,
    StringType,
    StructType,
    UUIDType,
)
from pyiceberg.utils.decimal import decimal_required_bytes
from pyiceberg.utils.schema_conversion import AvroSchemaConversion

T = TypeVar("T")

NULL, PRESENT, END = b"\0", b"\2", b"\0"
ROWS_PER_BLOCK = 500
REFERENCED_DATA_FILE = NestedField(143, "referenced_data_file", StringType())
#: pyiceberg has these as longs, which Java's readers refuse.
EQUALITY_IDS = NestedField(135, "equality_ids", ListType(136, IntegerType(), True))


@lru_cache(maxsize=8192)
def long(number: int) -> bytes:
    rest, encoded = (number << 1) ^ (number >> 63), bytearray()
    while rest > 127:
        encoded.append(rest & 127 | 128)
        rest >>= 7
    encoded.append(rest)
    return bytes(encoded)


def binary(value: bytes) -> bytes:
    return long(len(value)) + value


def string(value: str) -> bytes:
    return binary(value.encode())


def boolean(value: bool) -> bytes:
    return b"\1" if value else b"\0"


def optional(encode: Callable[[T], bytes], value: T | None) -> bytes:
    return NULL if value is None else PRESENT + encode(value)


def array(items: Sequence[bytes]) -> bytes:
    return b"".join((long(len(items)), *items, END)) if items else END


def longs(numbers: Iterable[int] | None) -> bytes:
    """An optional list, which is null when it is empty."""
    return optional(array, list(map(long, numbers or ())) or None)


def by_column(encode: Callable[[T], bytes], values: Mapping[int, T] | None) -> bytes:
    """An optional map from field ids, which is null when it is empty."""
    if not values:
        return NULL
    return PRESENT + array([long(column) + encode(value) for column, value in values.items()])


def widened(kind: IcebergType, value: bytes | None) -> bytes | None:
    """A value in Iceberg's binary form, whose type may have been promoted to `kind` since."""
    if value is not None and len(value) == 4:
        if isinstance(kind, LongType):
            return struct.pack("<q", *struct.unpack("<i", value))
        if isinstance(kind, DoubleType):
            return struct.pack("<d", *struct.unpack("<f", value))
    return value


def single_value(kind: IcebergType) -> Callable[[bytes], bytes]:
    """What turns Iceberg's binary form of a value into Avro's."""
    if isinstance(kind, StringType | BinaryType):
        return binary
    if isinstance(kind, BooleanType | FloatType | DoubleType | FixedType | UUIDType):
        return bytes
    if isinstance(kind, DecimalType):
        size = decimal_required_bytes(kind.precision)
        return lambda value: int.from_bytes(value, signed=True).to_bytes(size, signed=True)
    return lambda value: long(int.from_bytes(value, "little", signed=True))


def entry_schema(version: TableVersion, partition: StructType, reading: bool = False) -> Schema:
    """From `column_sizes` on, a file has the same fields in both versions."""
    head = [field for field in DATA_FILE_TYPE[version].fields if field.field_id in _HEAD]
    tail = [field for field in DATA_FILE_TYPE[2].fields if field.field_id not in _HEAD]
    own = {102: NestedField(102, "partition", partition, required=True)}
    if not reading:
        own[135] = EQUALITY_IDS
    fields = [own.get(field.field_id, field) for field in (*head, *tail, REFERENCED_DATA_FILE)]
    data_file = NestedField(2, "data_file", StructType(*fields), required=True)
    return Schema(*MANIFEST_ENTRY_SCHEMAS[version].fields[:-1], data_file)


_HEAD = frozenset((134, 100, 101, 102, 103, 104, 105))


@lru_cache(maxsize=256)
def entry_schema_text(version: TableVersion, partition: StructType) -> str:
    return _text(entry_schema(version, partition), "manifest_entry")


@lru_cache
def list_schema_text(version: TableVersion) -> str:
    return _text(MANIFEST_LIST_FILE_SCHEMAS[version], "manifest_file")


def _text(schema: Schema, name: str) -> str:
    numbers = count()

    def tidy(node: Any) -> Any:
        if isinstance(node, list):
            return [tidy(each) for each in node]
        if not isinstance(node, dict):
            return node
        if node.get("type") == "fixed":  # Avro lets a name be defined only once.
            return node | {"name": f"fixed_{next(numbers)}"}
        return {key: tidy(each) for key, each in node.items() if key != "doc"}

    return orjson.dumps(tidy(AvroSchemaConversion().iceberg_to_avro(schema, name))).decode()


def container(schema: str, header: Mapping[str, str], rows: Sequence[bytes]) -> bytes:
    """An Avro file of rows that are already encoded."""
    sync = os.urandom(16)
    members = {**header, "avro.schema": schema, "avro.codec": "deflate"}
    parts = [b"Obj\1", array([string(key) + string(text) for key, text in members.items()]), sync]
    for at in range(0, len(rows), ROWS_PER_BLOCK):
        block = rows[at : at + ROWS_PER_BLOCK]
        parts += long(len(block)), binary(isal_zlib.compress(b"".join(block), 1, -15)), sync
    return b"".join(parts)

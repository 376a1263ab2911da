"""MirrorMaker 2's checkpoint and heartbeat records, as (key, value)."""

import struct
from typing import NamedTuple

from tailrace.core.positions import TopicPartition

VERSION = 0
_OFFSETS = struct.Struct(">hqq")


def checkpoint(
    group: str, target: TopicPartition, source_offset: int, target_offset: int, metadata: str
) -> tuple[bytes, bytes]:
    key = _string(group) + _string(target.topic) + struct.pack(">i", target.partition)
    return key, _OFFSETS.pack(VERSION, source_offset, target_offset) + _string(metadata)


class Checkpoint(NamedTuple):
    group: str
    target: TopicPartition
    source_offset: int
    metadata: str


def read_checkpoint(key: bytes, value: bytes) -> Checkpoint | None:
    """None for a record that is not a checkpoint of this version."""
    try:
        group, rest = _read_string(key)
        topic, rest = _read_string(rest)
        (partition,) = struct.unpack(">i", rest)
        version, source_offset, _ = _OFFSETS.unpack_from(value)
        metadata, _ = _read_string(value[_OFFSETS.size :])
    except (struct.error, UnicodeDecodeError):
        return None
    found = Checkpoint(group, TopicPartition(topic, partition), source_offset, metadata)
    return found if version == VERSION else None


def heartbeat(source_alias: str, target_alias: str, time_ms: int) -> tuple[bytes, bytes]:
    return _string(source_alias) + _string(target_alias), struct.pack(">hq", VERSION, time_ms)


def _string(text: str) -> bytes:
    encoded = text.encode()
    return struct.pack(">h", len(encoded)) + encoded


def _read_string(data: bytes) -> tuple[str, bytes]:
    (size,) = struct.unpack_from(">H", data)
    return data[2 : 2 + size].decode(), data[2 + size :]

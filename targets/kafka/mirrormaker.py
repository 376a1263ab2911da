"""MirrorMaker 2's checkpoint and heartbeat records, as (key, value)."""

import struct

from tailrace.core.positions import TopicPartition

VERSION = 0


def checkpoint(
    group: str, target: TopicPartition, source_offset: int, target_offset: int, metadata: str
) -> tuple[bytes, bytes]:
    key = _string(group) + _string(target.topic) + struct.pack(">i", target.partition)
    return key, struct.pack(">hqq", VERSION, source_offset, target_offset) + _string(metadata)


def heartbeat(source_alias: str, target_alias: str, time_ms: int) -> tuple[bytes, bytes]:
    return _string(source_alias) + _string(target_alias), struct.pack(">hq", VERSION, time_ms)


def _string(text: str) -> bytes:
    encoded = text.encode()
    return struct.pack(">h", len(encoded)) + encoded

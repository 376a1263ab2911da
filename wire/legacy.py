"""Message formats 0 and 1, which logs written before Kafka 0.11 still hold."""

import struct
from typing import Any

from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.legacy_records import LegacyRecordBatch

from tailrace.core.errors import Fatal, Transient
from tailrace.core.positions import TopicPartition

_PREFIX = struct.Struct(">qiib")


def upgrade(origin: TopicPartition, fetched: Any) -> bytes:
    """The same records at the same offsets, all in format 2. This goes record by record."""
    data, at, batches = bytes(fetched), 0, []
    while at + _PREFIX.size <= len(data):
        offset, length, _, magic = _PREFIX.unpack_from(data, at)
        if length < _PREFIX.size - 12:
            raise Fatal(f"{origin} holds a malformed batch at offset {offset}")
        entry = data[at : at + 12 + length]
        at += 12 + length
        if at > len(data):
            break
        if magic >= 2:
            batches.append(entry)
            continue
        old = LegacyRecordBatch(entry, magic)
        if not old.validate_crc():
            raise Transient(f"the batch at {origin} offset {offset} fails its checksum")
        batches.append(_rebuild(list(old)))
    return b"".join(batches)


def _rebuild(records: list[Any]) -> bytes:
    builder = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, batch_size=2**31 - 1)
    base = records[0].offset
    for record in records:
        timestamp = -1 if record.timestamp is None else record.timestamp
        builder.append(record.offset - base, timestamp, record.key, record.value, [])
    return struct.pack(">q", base) + bytes(builder.build()[8:])

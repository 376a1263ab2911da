"""Single records, and batches of them built and read by aiokafka rather than by Tailrace."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder


class Record(NamedTuple):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


def to_batch(records: Sequence[Record], codec: Any = 0, producer: int = -1) -> bytes:
    """One batch as a broker stores it, transactional if it has a producer id."""
    if not records:
        return b""
    builder = DefaultRecordBatchBuilder(2, codec, producer >= 0, producer, 0, 0, 2**31 - 1)
    base = records[0].offset
    for offset, *fields in records:
        builder.append(offset - base, *fields)
    return struct.pack(">q", base) + bytes(builder.build()[8:])


def from_batch(data: bytes) -> list[Record]:
    batch = DefaultRecordBatch(data)
    if not batch.validate_crc():
        raise ValueError("the batch fails its checksum")
    return [Record(r.offset, r.timestamp, r.key, r.value, list(r.headers)) for r in batch]

"""Kafka's log files: writing them for a broker to adopt, and reading what a broker wrote."""

import os
import struct
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import crc32c
import lz4.frame
import zstandard
from aiokafka.record.default_records import DefaultRecordBatchBuilder

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")

_HEADER = struct.Struct(">qiibIhiqqqhii")
_LENGTH_END = 12
_CRC_END = 21
_CODEC_BITS = 0x07
_TRANSACTIONAL = 0x10
_CONTROL = 0x20
# A marker's key ends in its type, behind five one-byte fields and a two-byte version.
_MARKER_TYPE_AT = _HEADER.size + 8
_COMMIT = 1
_SEGMENT_BYTES = 1 << 30


class Header(NamedTuple):
    base_offset: int
    length: int
    leader_epoch: int
    magic: int
    crc: int
    attributes: int
    last_offset_delta: int
    base_timestamp: int
    max_timestamp: int
    producer_id: int
    producer_epoch: int
    base_sequence: int
    records: int

    @property
    def size(self) -> int:
        return _LENGTH_END + self.length

    @property
    def codec(self) -> str:
        return CODECS[self.attributes & _CODEC_BITS]

    @property
    def is_marker(self) -> bool:
        return bool(self.attributes & _CONTROL)


class Batch(NamedTuple):
    records: int
    after_base_offset: bytes


def compressed(plain: bytes, codec: str) -> Batch:
    """An uncompressed batch, as a producer with this codec (`none`, `lz4` or `zstd`) stores it."""
    header, body = _split(plain)
    if codec == "lz4":
        body = lz4.frame.compress(body, block_linked=False, store_size=False)
    elif codec == "zstd":
        body = zstandard.compress(body)
    return _join(header._replace(attributes=CODECS.index(codec), leader_epoch=0), body)


def in_transaction(batch: Batch, producer_id: int, sequence: int) -> Batch:
    header, body = _split(bytes(8) + batch.after_base_offset)
    attributes = header.attributes | _TRANSACTIONAL
    return _join(
        header._replace(
            attributes=attributes, producer_id=producer_id, producer_epoch=0, base_sequence=sequence
        ),
        body,
    )


def marker(producer_id: int, commit: bool) -> Batch:
    builder = DefaultRecordBatchBuilder(2, 0, True, producer_id, 0, -1, 1024)
    builder.append(0, int(time.time() * 1000), struct.pack(">hh", 0, commit), bytes(6), [])
    header, body = _split(bytes(builder.build()))
    return _join(header._replace(attributes=_TRANSACTIONAL | _CONTROL, leader_epoch=0), body)


def write_log(folder: Path, batches: Iterable[Batch]) -> int:
    """Write a partition's segments, and return their size. A broker builds their indexes."""
    folder.mkdir()
    remaining = iter(batches)
    offset = total = 0
    segment_is_full = True
    while segment_is_full:
        size, segment_is_full = 0, False
        with (folder / f"{offset:020}.log").open("wb", buffering=1 << 20) as segment:
            for records, after_base_offset in remaining:
                size += segment.write(offset.to_bytes(8) + after_base_offset)
                offset += records
                if segment_is_full := size >= _SEGMENT_BYTES:
                    break
        total += size
    return total


class LogReader:
    """Follows a partition's batch headers, and counts what a read-committed consumer gets."""

    def __init__(self, folder: Path) -> None:
        self.records = 0
        self.size = 0
        self.written_at = 0.0
        self.codecs: set[str] = set()
        self._folder = folder
        self._undecided: Counter[int] = Counter()
        self._read_up_to: Counter[Path] = Counter()

    def catch_up(self) -> None:
        for header, head in self.new_batches():
            self.size += header.size
            if header.is_marker:
                decided = self._undecided.pop(header.producer_id, 0)
                self.records += decided if head[_MARKER_TYPE_AT] == _COMMIT else 0
                continue
            self.codecs.add(header.codec)
            if header.attributes & _TRANSACTIONAL:
                self._undecided[header.producer_id] += header.records
            else:
                self.records += header.records

    def new_batches(self) -> Iterator[tuple[Header, bytes]]:
        """Each whole batch that was not seen before: its header and its first bytes."""
        for path in sorted(self._folder.glob("*.log")):
            with path.open("rb") as segment:
                status = path.stat()
                end, self.written_at = status.st_size, status.st_mtime
                while (position := self._read_up_to[path]) + _HEADER.size <= end:
                    head = os.pread(segment.fileno(), _MARKER_TYPE_AT + 1, position)
                    header = Header(*_HEADER.unpack_from(head))
                    if position + header.size > end:
                        return
                    self._read_up_to[path] += header.size
                    yield header, head


def _split(batch: bytes) -> tuple[Header, bytes]:
    return Header(*_HEADER.unpack_from(batch)), batch[_HEADER.size :]


def _join(header: Header, body: bytes) -> Batch:
    header = header._replace(length=_HEADER.size - _LENGTH_END + len(body))
    crc = crc32c.crc32c(_HEADER.pack(*header)[_CRC_END:] + body)
    return Batch(header.records, _HEADER.pack(*header._replace(crc=crc))[8:] + body)

"""Reading a backup file from pieces of it: first its end, then any row group."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from crc32c import crc32c

from tailrace.core.errors import Fatal, require_format
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.formats.files.backup import (
    CHECKSUM_KEY,
    FORMAT,
    INDEX_KEY,
    MAGIC,
    NO_TIMESTAMP,
    RECORD_FIELDS,
    Group,
    SourceTopic,
)
from tailrace.formats.files.base import Span

MAX_FOOTER_BYTES = 64 << 20
#: The footer's length and the magic bytes.
ENDING_BYTES = 8
_UNREADABLE = (pa.ArrowException, OSError, ValueError, TypeError, KeyError, IndexError)


class Foreign(Fatal):
    def __init__(self, url: str) -> None:
        super().__init__(f"{url} is not a backup file")


class Damaged(Fatal):
    def __init__(self, url: str, fault: str) -> None:
        super().__init__(f"{url} is damaged: {fault}. Replace it, or move it away to do without")


@dataclass(frozen=True)
class Footer:
    url: str
    origin: TopicPartition
    source: SourceTopic
    span: Span | None
    groups: list[Group]
    parquet: Any


def footer_size(url: str, tail: bytes, size: int) -> int | None:
    """How much of an object's end `read_footer` needs, or None if it does not end as Parquet."""
    if len(tail) < ENDING_BYTES + len(MAGIC) or not tail.endswith(MAGIC):
        return None
    needed = int.from_bytes(tail[-ENDING_BYTES : -len(MAGIC)], "little") + ENDING_BYTES
    if needed > min(size - len(MAGIC), MAX_FOOTER_BYTES):
        raise Damaged(url, f"its footer claims {needed} bytes")
    return needed


def read_footer(url: str, tail: bytes) -> Footer:
    try:
        parquet = pq.read_metadata(pa.BufferReader(tail))
        keys = parquet.metadata or {}
        if INDEX_KEY not in keys and CHECKSUM_KEY not in keys:
            raise Foreign(url)
        if keys.get(CHECKSUM_KEY) != b"%d" % crc32c(keys.get(INDEX_KEY, b"")):
            raise Damaged(url, "its index does not match its checksum")
        index = orjson.loads(keys[INDEX_KEY])
        require_format(url, index["format"], FORMAT)
        origin = TopicPartition(index["topic"], index["partition"])
        source = SourceTopic(index["topic_id"], index["partitions"])
        span = Span(**index["span"]) if index.get("span") else None
        groups = [Group(**each) for each in index["row_groups"]]
        return Footer(url, origin, source, span, groups, parquet)
    except _UNREADABLE:
        raise Damaged(url, "its footer cannot be read") from None


def read_group(footer: Footer, number: int, data: bytes) -> Records:
    """`data` is the file from the row group's start on, at least to its end."""
    group = footer.groups[number]
    span = f"offsets {group.first_offset} to {group.last_offset}"
    if crc32c(memoryview(data)[: group.end - group.start]) != group.crc32c:
        raise Damaged(footer.url, f"{span} do not match their checksum")
    try:
        window = pa.PythonFile(_Window(data, group.start), mode="r")
        file = pq.ParquetFile(window, metadata=footer.parquet, pre_buffer=False)
        names = [field.name for field in RECORD_FIELDS]
        table = file.read_row_group(number, names, use_threads=False)
        if table.schema.types != [field.type for field in RECORD_FIELDS]:
            raise ValueError
        offsets, times, *contents = (_whole(column) for column in table.columns)
        offsets = offsets.to_numpy()
        found = len(offsets), offsets[0], offsets[-1], (np.diff(offsets) > 0).all()
        if found != (group.records, group.first_offset, group.last_offset, True):
            raise ValueError
        timestamps = times.view(pa.int64()).fill_null(NO_TIMESTAMP).to_numpy()
    except _UNREADABLE:
        raise Damaged(footer.url, f"{span} are not as its index says") from None
    return Records(
        footer.origin, group.first_offset, group.last_offset + 1, offsets, timestamps, *contents
    )


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


class _Window:
    """A file of which only the bytes from `start` on are at hand."""

    closed = False

    def __init__(self, data: bytes, start: int) -> None:
        self._data = memoryview(data)
        self._start = self._at = start

    def seek(self, offset: int, whence: int = 0) -> None:
        self._at = offset + (0, self._at, self._start + len(self._data))[whence]

    def tell(self) -> int:
        return self._at

    def read(self, size: int) -> memoryview:
        if (at := self._at - self._start) < 0:
            raise ValueError("a column lies outside its row group")
        self._at += size
        return self._data[at : at + size]

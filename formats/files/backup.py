"""Backup files: Parquet that holds all there is to a record, with an index in its footer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
from crc32c import crc32c

from tailrace.config.connector import Column, Form
from tailrace.core.events import Assigned
from tailrace.core.headers import headers_type
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.formats.compression import CodecName
from tailrace.formats.files.base import Encoder, FileFormat, Span

FORMAT = 1
SUFFIX = ".parquet"
MAGIC = b"PAR1"
INDEX_KEY, CHECKSUM_KEY = b"tailrace.backup", b"tailrace.backup.crc32c"
#: Records are held until there are this many bytes of them, and then become a row group.
GROUP_BYTES = 2 << 20
#: About what Parquet's writer keeps: for itself, for each row group, and for each waiting batch.
WRITER_BYTES, GROUP_METADATA_BYTES, BATCH_BYTES = 32 << 10, 8 << 10, 4 << 10
NO_TIMESTAMP = -1

RECORD_FIELDS = [
    pa.field("offset", pa.int64(), nullable=False),
    pa.field("timestamp", pa.timestamp("ms", "UTC")),
    pa.field("key", pa.binary()),
    pa.field("value", pa.binary()),
    pa.field("headers", headers_type(pa.binary()), nullable=False),
]
SCHEMA = pa.schema(
    [
        pa.field("topic", pa.dictionary(pa.int32(), pa.string()), nullable=False),
        pa.field("partition", pa.int32(), nullable=False),
        *RECORD_FIELDS,
    ]
)


class Group(NamedTuple):
    """What the index says of a row group."""

    first_offset: int
    last_offset: int
    #: Of the records that have a timestamp. Both are -1 if none has.
    min_time: int
    max_time: int
    records: int
    plain_bytes: int
    #: Its bytes in the file, without `end`, and their checksum.
    start: int
    end: int
    crc32c: int


class SourceTopic(NamedTuple):
    #: Tells a topic from an earlier one of its name. Empty if the brokers have no topic ids.
    id: str = ""
    partitions: int = 0


@dataclass(frozen=True)
class BackupFiles(FileFormat):
    codec: CodecName = "zstd"
    sources: Mapping[str, SourceTopic] = field(default_factory=dict)

    takes_raw_bytes: ClassVar[bool] = True

    def open(self) -> Encoder:
        return _BackupFile(self, None)

    def open_in(self, span: Callable[[], Span]) -> Encoder:
        return _BackupFile(self, span)

    def converters(self) -> Mapping[Column, str]:
        return {"key": "bytes", "value": "bytes", "header": "bytes"}

    def form(self, column: Column) -> Form:
        return "bytes"

    def assigned(self, event: Assigned) -> FileFormat:
        counts = {tp.topic: tp.partition + 1 for tp in sorted(event.all_partitions)}
        sources = {
            tp.topic: SourceTopic(position.topic_id, counts.get(tp.topic, 0))
            for tp, position in event.positions.items()
        }
        return replace(self, sources=sources)


class _Sink:
    """The file that Parquet's writer is given."""

    closed = False

    def __init__(self) -> None:
        self.output = bytearray()
        self.size = self.checksum = 0

    def write(self, data: Any) -> None:
        self.output += data
        self.size += len(data)
        self.checksum = crc32c(data, self.checksum)


class _BackupFile:
    def __init__(self, files: BackupFiles, span: Callable[[], Span] | None) -> None:
        self._files = files
        self._span = span
        self._sink = _Sink()
        self._writer: Any = None
        self._origin = TopicPartition("", 0)
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_bytes = 0
        self._groups: list[Group] = []
        self.output = self._sink.output

    @property
    def nbytes(self) -> int:
        writer = WRITER_BYTES + GROUP_METADATA_BYTES * len(self._groups) if self._writer else 0
        return len(self.output) + self._waiting_bytes + BATCH_BYTES * len(self._waiting) + writer

    def write(self, records: Records) -> None:
        self._origin = records.origin
        self._waiting_bytes += records.nbytes
        batch = _batch(records)
        if self._waiting_bytes + BATCH_BYTES * len(self._waiting) < GROUP_BYTES:
            self._waiting.append(pa.concat_batches([batch]))  # A copy.
        else:
            self._waiting.append(batch)
            self._write_group()

    def close(self) -> None:
        if self._waiting:
            self._write_group()
        topic, partition = self._origin
        source = self._files.sources.get(topic, SourceTopic())
        index = orjson.dumps(
            {
                "format": FORMAT,
                "topic": topic,
                "topic_id": source.id,
                "partition": partition,
                "partitions": max(source.partitions, partition + 1),
                "span": self._span()._asdict() if self._span else None,
                "row_groups": [group._asdict() for group in self._groups],
            }
        )
        writer = self._writer or self._open_writer()
        writer.add_key_value_metadata({INDEX_KEY: index, CHECKSUM_KEY: str(crc32c(index))})
        writer.close()
        self._writer = None

    def _write_group(self) -> None:
        writer, sink = self._writer or self._open_writer(), self._sink
        table = pa.Table.from_batches(self._waiting)
        count, (topic, partition) = len(table), self._origin
        topics = pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), [topic], safe=False)
        columns = [topics, np.full(count, partition, np.int32), *table.columns]
        start, sink.checksum = sink.size, 0
        writer.write_table(pa.Table.from_arrays(columns, schema=SCHEMA), row_group_size=count)
        times = table["timestamp"].drop_null().cast(pa.int64()).to_numpy()
        span = (int(times.min()), int(times.max())) if len(times) else (NO_TIMESTAMP,) * 2
        first, last = table["offset"][0].as_py(), table["offset"][-1].as_py()
        place = start, sink.size, sink.checksum
        self._groups.append(Group(first, last, *span, count, self._waiting_bytes, *place))
        self._waiting, self._waiting_bytes = [], 0

    def _open_writer(self) -> Any:
        import pyarrow.parquet as pq

        codec = self._files.codec
        self._writer = pq.ParquetWriter(
            pa.PythonFile(self._sink, mode="w"),
            SCHEMA,
            compression=codec,
            compression_level=1 if codec in ("zstd", "gzip") else None,
            use_dictionary=["topic", "partition"],
            column_encoding=dict.fromkeys(("offset", "timestamp"), "DELTA_BINARY_PACKED"),
            write_statistics=["offset", "timestamp"],
            write_page_checksum=True,
            store_schema=False,
        )
        return self._writer


def _batch(records: Records) -> pa.RecordBatch:
    missing = records.timestamps == NO_TIMESTAMP
    times = pa.array(records.timestamps, mask=missing if missing.any() else None)
    columns = records.offsets, times.view(RECORD_FIELDS[1].type), records.key, records.value
    return pa.RecordBatch.from_arrays([*columns, records.headers], schema=pa.schema(RECORD_FIELDS))

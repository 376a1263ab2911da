"""One Parquet data file, written in memory."""

import io
import mmap
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import match_metrics_mode, parquet_path_to_id_mapping, schema_to_pyarrow
from pyiceberg.schema import Schema
from pyiceberg.utils.properties import property_as_int

from tailrace.formats.files.parquet_columns import batch_rows, varied_columns
from tailrace.targets.iceberg.metrics import count_nans, file_metrics, float_paths, leaves_of
from tailrace.targets.iceberg.protocol import Metrics

CODEC_KEY = "write.parquet.compression-codec"
LEVEL_KEY = "write.parquet.compression-level"
METRICS_KEYS = ("write.metadata.metrics.default", "write.metadata.metrics.column")
CODECS = ("zstd", "gzip", "snappy", "lz4", "brotli", "uncompressed")
MAX_FILE_BYTES = 64 << 20
#: In Arrow's form, before encoding.
MAX_ROW_GROUP_BYTES = 16 << 20
CHUNK_BYTES = 256 << 10
#: With fewer rows a dictionary saves nothing, and a batch is better joined with others.
MIN_DICTIONARY_ROWS, MIN_BATCH_ROWS = 100, 500
FILES_PER_SAMPLE = 64


@dataclass(frozen=True)
class WriteOptions:
    properties: Mapping[str, str]
    codec: str
    level: int | None
    file_bytes: int
    row_group_bytes: int

    @classmethod
    def of(cls, properties: Mapping[str, str]) -> Self:
        """Read a table's properties. Raises `ValueError`."""
        codec = properties.get(CODEC_KEY, "zstd").lower()
        if codec not in CODECS:
            raise ValueError(f"{CODEC_KEY} should be one of {', '.join(CODECS)}")
        for name, value in properties.items():
            if name.startswith(METRICS_KEYS):
                match_metrics_mode(value)

        def number(name: str) -> int | None:
            return property_as_int(dict(properties), name)

        level = number(LEVEL_KEY) if codec in ("zstd", "gzip", "brotli") else None
        if level is not None:
            least = pa.Codec.minimum_compression_level(codec)
            if not least <= level <= (most := pa.Codec.maximum_compression_level(codec)):
                raise ValueError(f"{LEVEL_KEY} should be from {least} to {most} for {codec}")
        file_bytes = min(number("write.target-file-size-bytes") or MAX_FILE_BYTES, MAX_FILE_BYTES)
        row_group_bytes = number("write.parquet.row-group-size-bytes") or MAX_ROW_GROUP_BYTES
        return cls(
            properties=properties,
            codec="none" if codec == "uncompressed" else codec,
            level=level,
            file_bytes=file_bytes,
            row_group_bytes=min(row_group_bytes, file_bytes, MAX_ROW_GROUP_BYTES),
        )


class _Chunks(io.RawIOBase):
    """A file's bytes, in pages that go straight back to the system when it is dropped.

    One growing buffer would leave the allocator holding several times the file's size.
    """

    def __init__(self) -> None:
        self.chunks: deque[mmap.mmap] = deque()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.chunks.append(mmap.mmap(-1, len(data), mmap.MAP_PRIVATE))
        return self.chunks[-1].write(data)


class _Plan:
    """What all the files of a schema share. Working it out costs more than a small file."""

    def __init__(self, schema: Schema, metrics_modes: Mapping[str, str]) -> None:
        self.arrow = schema_to_pyarrow(schema)
        self.leaves = leaves_of(schema, metrics_modes)
        self.floats = float_paths(schema, self.leaves)
        self._paths = list(parquet_path_to_id_mapping(schema))
        self._choice: tuple[list[str], int] = [], 0
        self._uses = count()

    def with_dictionary(self, rows: pa.Table) -> list[str]:
        """The columns that deserve one. An earlier file's choice stands for a while."""
        paths, sampled = self._choice
        if len(rows) < MIN_DICTIONARY_ROWS:
            return []
        if next(self._uses) % FILES_PER_SAMPLE == 0 or not sampled / 2 < len(rows) < sampled * 2:
            varied = varied_columns(rows)
            paths = [path for path in self._paths if path not in varied]
            self._choice = paths, len(rows)
        return paths


@dataclass(frozen=True)
class _PlanKey:
    """A schema counts by identity, as comparing two takes long."""

    schema: Schema = field(compare=False)
    identity: int
    metrics_modes: frozenset[tuple[str, str]]


@lru_cache(maxsize=256)
def _plan(key: _PlanKey) -> _Plan:
    return _Plan(key.schema, dict(key.metrics_modes))


class ParquetFile:
    """Its methods are CPU-bound, and for one thread at a time."""

    def __init__(self, schema: Schema, options: WriteOptions) -> None:
        modes = (each for each in options.properties.items() if each[0].startswith(METRICS_KEYS))
        self._key = _PlanKey(schema, id(schema), frozenset(modes))
        self._options = options
        self._content = _Chunks()
        self._stream = pa.BufferedOutputStream(pa.PythonFile(self._content, "w"), CHUNK_BYTES)
        self._footers: list[pq.FileMetaData] = []
        self._writer: pq.ParquetWriter | None = None
        self._nans: Counter[int] = Counter()
        self.size = 0

    def write(self, batches: Sequence[pa.RecordBatch]) -> None:
        """Add a row group."""
        if len(batches) > 1 and sum(map(len, batches)) < len(batches) * MIN_BATCH_ROWS:
            batches = [pa.concat_batches(batches)]
        rows = pa.Table.from_batches(batches)
        self._writer = self._writer or self._open(rows)
        self._writer.write_table(rows, row_group_size=len(rows))
        self._nans.update(count_nans(rows, _plan(self._key).floats))
        self.size = self._stream.tell()

    def close(self) -> tuple[deque[mmap.mmap], Metrics]:
        assert self._writer
        self._writer.close()
        size = self._stream.tell()
        self._stream.close()
        [footer] = self._footers
        return self._content.chunks, file_metrics(footer, size, _plan(self._key).leaves, self._nans)

    def _open(self, first: pa.Table) -> pq.ParquetWriter:
        plan = _plan(self._key)
        return pq.ParquetWriter(
            self._stream,
            plan.arrow,
            compression=self._options.codec,
            compression_level=self._options.level,
            use_dictionary=plan.with_dictionary(first) or False,
            store_decimal_as_integer=True,  # As the Iceberg specification asks.
            store_schema=False,
            write_batch_size=batch_rows(first),
            metadata_collector=self._footers,
        )

"""Parquet files, streamed a row group at a time."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from tailrace.config.connector import Column, Form
from tailrace.core.columns import Data
from tailrace.core.records import Records
from tailrace.core.schemas import JSON, Schema
from tailrace.formats.files.base import Encoder, FileFormat, Shapes
from tailrace.formats.files.parquet_columns import (
    batch_rows,
    leaves,
    longest_in_last_leaf,
    row_bytes,
    stored_type,
    to_stored,
    varied_columns,
)
from tailrace.formats.files.table import CACHED_SCHEMAS, Table
from tailrace.formats.typed.logical import InstantUnit

#: Before encoding. A file holds its rows until they make a group.
ROW_GROUP_BYTES, MAX_ROW_GROUP_BYTES = 8 << 20, 32 << 20
PAGE_BYTES = 1 << 20
#: Arrow's default for gzip is its slowest, and so is that for brotli nearly.
LEVELS = {"gzip": 3, "zstd": 1, "brotli": 1}
#: Fewer rows than this gain nothing from a dictionary, and are written faster if joined first.
FEW_ROWS = 64
#: What a waiting batch takes beside its bytes, with the encoder that it may have to itself.
BATCH_OVERHEAD = 640
#: What a writer keeps, for the footer, of each column in each row group.
CHUNK_OVERHEAD = 1536
#: A writer keeps the buffers of its last column: this many pages, and a dictionary.
PAGES_KEPT = 4
#: And that column's codec and encoders, however small the pages are.
WRITER_OVERHEAD = 512 << 10


@dataclass(frozen=True)
class ParquetFiles(FileFormat):
    table: Table
    #: none, gzip, snappy, zstd, lz4 or brotli.
    codec: str = "none"
    level: int | None = None
    row_group_bytes: int = ROW_GROUP_BYTES
    page_bytes: int = PAGE_BYTES
    dictionary_bytes: int = PAGE_BYTES
    has_dictionaries: bool = True
    #: Of data pages: 1 or 2.
    page_version: int = 1
    instant_unit: InstantUnit = "nanos"
    #: No two files have the same bytes.
    is_salted: bool = False

    is_wrapped: ClassVar[bool] = False

    def open(self) -> Encoder:
        return ParquetEncoder(self)

    def converters(self) -> Mapping[Column, str]:
        return self.table.converters()

    def form(self, column: Column) -> Form:
        return "typed"

    def shapes(self, records: Records) -> Shapes:
        return self.table.shapes(records, partial(to_stored, unit=self.instant_unit))


class _Layout(NamedTuple):
    """What the files of one shape share."""

    arrow: pa.Schema
    #: The schemas of the fields that must be converted, by their places.
    converted: dict[int, Schema]
    paths: list[str]
    #: The paths whose least and greatest values mean something.
    ordered: list[str]


@lru_cache(CACHED_SCHEMAS)
def _layout(row: Schema, unit: InstantUnit) -> _Layout:
    arrow = pa.schema([(name, stored_type(field, unit)) for name, field in row.fields])
    converted = {
        place: field
        for place, (_, field) in enumerate(row.fields)
        if field.arrow != arrow.field(place).type
    }
    return _layout_of(arrow, converted)


def _layout_of(arrow: pa.Schema, converted: dict[int, Schema]) -> _Layout:
    columns = [leaf for field in arrow for leaf in leaves(field.name, field.type)]
    ordered = [path for path, kind in columns if kind != JSON]
    return _Layout(arrow, converted, [path for path, _ in columns], ordered)


class _Sink:
    closed = False

    def __init__(self, output: bytearray) -> None:
        self.write = output.extend


class ParquetEncoder:
    """It has no writer until it has a row group, so a small file is just its rows."""

    def __init__(self, files: ParquetFiles) -> None:
        self.output = bytearray()
        self._files = files
        self._layout: _Layout | None = None
        #: Batches in Arrow's wire form, which is one compact copy whatever they were slices of.
        self._waiting: list[pa.Buffer] = []
        self._waiting_bytes = 0
        self._writer: Any = None
        self._writer_bytes = self._footer_bytes = 0

    @property
    def nbytes(self) -> int:
        return len(self.output) + self._waiting_bytes + self._writer_bytes + self._footer_bytes

    def write(self, records: Records) -> None:
        row, columns = self._files.table.columns(records)
        unit = self._files.instant_unit
        layout = self._layout = self._layout or _layout(row, unit)
        for place, field in layout.converted.items():
            columns[place] = to_stored(Data(columns[place], field), unit)
        self.write_rows(pa.RecordBatch.from_arrays(columns, schema=layout.arrow))

    def write_rows(self, rows: pa.RecordBatch) -> None:
        """With the types that they are to be stored in, which are the same in each call."""
        layout = self._layout = self._layout or _layout_of(rows.schema, {})
        self._waiting.append(rows.serialize())
        self._waiting_bytes += self._waiting[-1].size + BATCH_OVERHEAD
        if self._waiting_bytes >= self._files.row_group_bytes:
            self._count_what_writer_keeps(layout, self._write_row_group(layout))

    def close(self) -> None:
        if self._layout and self._waiting:
            self._write_row_group(self._layout)
        if self._writer:
            if self._files.is_salted:
                self._writer.add_key_value_metadata({"tailrace.salt": secrets.token_hex(8)})
            self._writer.close()
        self._writer, self._writer_bytes, self._footer_bytes = None, 0, 0

    def _write_row_group(self, layout: _Layout) -> pa.Table:
        batches = [pa.ipc.read_record_batch(batch, layout.arrow) for batch in self._waiting]
        rows = pa.Table.from_batches(batches)
        if len(rows) < FEW_ROWS * len(batches):
            rows = rows.combine_chunks()
        self._writer = self._writer or self._open(layout, rows)
        self._writer.write_table(rows, row_group_size=len(rows))
        self._waiting, self._waiting_bytes = [], 0
        return rows

    def _count_what_writer_keeps(self, layout: _Layout, rows: pa.Table) -> None:
        longest = max(row_bytes(rows), *map(longest_in_last_leaf, rows.columns[-1].chunks))
        page = self._files.page_bytes + longest
        self._writer_bytes = WRITER_OVERHEAD + PAGES_KEPT * page + self._files.dictionary_bytes
        self._footer_bytes += CHUNK_OVERHEAD * len(layout.paths)

    def _open(self, layout: _Layout, first: pa.Table) -> Any:
        import pyarrow.parquet as pq

        files, repetitive = self._files, []
        if files.has_dictionaries and len(first) >= FEW_ROWS:
            varied = varied_columns(first)
            repetitive = [path for path in layout.paths if path not in varied]
        return pq.ParquetWriter(
            pa.PythonFile(_Sink(self.output), "w"),
            layout.arrow,
            compression=files.codec,
            compression_level=LEVELS.get(files.codec) if files.level is None else files.level,
            use_dictionary=repetitive,
            write_statistics=layout.ordered,
            data_page_size=files.page_bytes,
            dictionary_pagesize_limit=files.dictionary_bytes,
            data_page_version=f"{files.page_version}.0",
            write_batch_size=batch_rows(first),
            store_schema=False,
        )

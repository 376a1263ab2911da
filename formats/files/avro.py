"""Avro's container files."""

import json
import os
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import cramjam
import numpy as np
import snappy
import zstandard
from isal import isal_zlib

from tailrace.config.connector import Column, Form
from tailrace.core.columns import Data
from tailrace.core.records import Records
from tailrace.core.schemas import Schema
from tailrace.formats.compression import CODECS, ISAL_BEST, ZSTD_LEVEL, Codec, Compressor
from tailrace.formats.files.avro_schema import SchemaOptions, to_avro
from tailrace.formats.files.avro_values import Layout, encode
from tailrace.formats.files.base import Encoder, FileFormat, Shapes
from tailrace.formats.files.table import CACHED_SCHEMAS, Table

AvroCodec = Literal["null", "deflate", "snappy", "zstandard", "bzip2", "xz"]

AIVEN_ROW_NAME = "io.aiven.avro.output.schema.connector_records"
MAGIC, SYNC_BYTES = b"Obj\x01", 16
#: A block ends with the record that takes it to this size, as in Java.
BLOCK_BYTES = 64_000

_COMPRESS: dict[AvroCodec, Callable[[bytearray], bytes | bytearray]] = {
    "null": lambda block: block,
    "deflate": lambda block: isal_zlib.compress(block, ISAL_BEST[0], -ISAL_BEST[1]),
    "snappy": lambda block: snappy.compress(block) + zlib.crc32(block).to_bytes(4),
    "zstandard": lambda block: zstandard.compress(block, ZSTD_LEVEL),
    "bzip2": lambda block: bytes(cramjam.bzip2.compress(block)),
    # Higher presets take up to 94 MB, for a window that no block fills.
    "xz": lambda block: bytes(cramjam.xz.compress(block, preset=1)),
}


@dataclass(frozen=True)
class AvroFiles(FileFormat):
    table: Table
    block_codec: AvroCodec = "null"
    #: For the file as a whole.
    codec: Codec = CODECS["none"]
    options: SchemaOptions = SchemaOptions()  # noqa: RUF009
    #: Whether the file holds the table's first column, of any type, in place of its rows.
    bare: bool = False

    def open(self) -> Encoder:
        return _AvroFile(self)

    def converters(self) -> Mapping[Column, str]:
        return self.table.converters()

    def form(self, column: Column) -> Form:
        return "typed"

    def shapes(self, records: Records) -> Shapes:
        return self.table.shapes(records, self._check)

    def _check(self, data: Data) -> None:
        to_avro(data.schema, self.options).layout.pieces(data.array, np.ones(len(data), np.bool_))


class _AvroFile:
    def __init__(self, files: AvroFiles) -> None:
        self._files = files
        self._compressor = Compressor(files.codec)
        self.output = self._compressor.output
        self._sync = os.urandom(SYNC_BYTES)
        self._layout: Layout | None = None
        #: Shared with the other files of its schema until the first block is written.
        self._header = b""
        self._block, self._count = bytearray(), 0

    @property
    def nbytes(self) -> int:
        return self._compressor.nbytes + len(self._block)

    def write(self, records: Records) -> None:
        files, rows = self._files, self._files.table.rows(records)
        if files.bare:
            rows = Data(rows.array.field(0), rows.schema.fields[0][1])
        if self._layout is None:
            self._layout = to_avro(rows.schema, files.options).layout
            self._header = _header(rows.schema, files.options, files.block_codec)
        count, start = len(rows), 0
        data, bounds = encode(self._layout.pieces(rows.array, np.ones(count, np.bool_)), count)
        while start < count:
            full = bounds[start] + BLOCK_BYTES - len(self._block)
            end = min(int(bounds.searchsorted(full)), count)
            self._block += data[bounds[start] : bounds[end]].data
            self._count += end - start
            start = end
            if len(self._block) >= BLOCK_BYTES:
                self._end_block()

    def close(self) -> None:
        if self._count:
            self._end_block()
        self._compressor.close()

    def _end_block(self) -> None:
        block = _COMPRESS[self._files.block_codec](self._block)
        start = (self._header, self._sync) if self._header else ()
        framed = b"".join(
            (*start, long_bytes(self._count), long_bytes(len(block)), block, self._sync)
        )
        self._compressor.write(memoryview(framed))
        self._header, self._block, self._count = b"", bytearray(), 0


@lru_cache(CACHED_SCHEMAS)
def _header(schema: Schema, options: SchemaOptions, codec: AvroCodec) -> bytes:
    definition = json.dumps(to_avro(schema, options).definition, separators=(",", ":"))
    texts = [text.encode() for text in ("avro.schema", definition, "avro.codec", codec)]
    return (
        MAGIC
        + long_bytes(2)
        + b"".join(long_bytes(len(text)) + text for text in texts)
        + long_bytes(0)
    )


def long_bytes(number: int) -> bytes:
    """As Avro's long, which gives its lowest bit to the sign."""
    groups = [number << 1 >> shift & 0x7F for shift in range(0, number.bit_length() + 1, 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])

"""Files, streams and Arrow tables as blocks of bounded size. Reading them blocks."""

import codecs
import json
import re
import select
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import IO, Any

import numpy as np
import pyarrow as pa

from tailrace.core.errors import Fatal, InvalidConfig
from tailrace.formats.publish.blocks import BLOCK_BYTES, MAX_ROW_BYTES, Block, TextReader
from tailrace.formats.publish.csv_reader import CsvReader
from tailrace.formats.publish.lines import LineReader
from tailrace.formats.publish.settings import RecordSettings

#: What a pipe has given is published after this many seconds, though the block is not full.
LINGER = 0.1
PARQUET_ROWS = 8192
MAX_BLOCK_ROWS = 1 << 16
SUFFIXES = {
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    ".parquet": "parquet",
    ".avro": "avro",
}
#: An array, or an object that is spread over lines.
_DOCUMENT = re.compile(rb"\s*(\[|\{[ \t]*[\r\n])")
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def format_of(name: str, settings: RecordSettings) -> str:
    if found := settings.input_format or SUFFIXES.get(PurePath(name).suffix.lower()):
        return found
    problem = f"is required for {name}: csv, jsonl, parquet, avro or lines"
    raise InvalidConfig({"input.format": problem})


def text_reader(form: str, settings: RecordSettings) -> TextReader:
    return CsvReader(settings) if form == "csv" else LineReader(is_json=form == "jsonl")


def check_length(reader: TextReader, unread: int) -> None:
    if unread > MAX_ROW_BYTES:
        raise Fatal(
            f"the row on line {reader.line} is over {MAX_ROW_BYTES >> 20} MiB long,"
            " or opens a quote that is never closed"
        )


def stream_blocks(stream: IO[bytes], form: str, settings: RecordSettings) -> Iterator[Block]:
    """Raises `Fatal` where the rest cannot be read."""
    if form in ("parquet", "avro"):
        try:
            yield from table_blocks((_parquet if form == "parquet" else _avro)(stream))
        except Exception as error:  # Each codec has an error of its own.
            raise Fatal(f"it cannot be read as {form.title()}: {error}") from None
        return
    reader, rest = text_reader(form, settings), b""
    for chunk, is_last in as_utf8(_chunks(stream), settings.encoding):
        data = rest + chunk
        if form == "jsonl" and reader.line == 1 and _DOCUMENT.match(data):
            advice = "pipe it through jq -c, or for an array jq -c '.[]'"
            raise Fatal(f"it is one JSON document, not an object a line: {advice}")
        block, used = reader.read(data, is_last=is_last)
        if block:
            yield block
        rest = data[used:]
        check_length(reader, len(rest))


def table_blocks(batches: Iterable[pa.RecordBatch]) -> Iterator[Block]:
    line = 1
    for batch in batches:
        step = min(MAX_BLOCK_ROWS, len(batch) * BLOCK_BYTES // max(batch.nbytes, 1)) or 1
        for start in range(0, len(batch), step):
            rows = batch.slice(start, step).to_struct_array()
            yield Block(np.arange(line, line + len(rows)), rows, "table", line + len(rows))
            line += len(rows)


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    if stream.seekable():
        yield from iter(lambda: stream.read(BLOCK_BYTES), b"")
        return
    read = getattr(stream, "read1", stream.read)
    while chunk := bytearray(read(BLOCK_BYTES)):
        deadline = time.monotonic() + LINGER
        while len(chunk) < BLOCK_BYTES and _is_ready(stream, deadline):
            if not (more := read(BLOCK_BYTES)):
                break
            chunk += more
        yield bytes(chunk)


def _is_ready(stream: IO[bytes], deadline: float) -> bool:
    left = deadline - time.monotonic()
    try:
        return left > 0 and bool(select.select([stream], [], [], left)[0])
    except (OSError, TypeError):  # It has no file descriptor.
        return True


def as_utf8(chunks: Iterator[bytes], encoding: str) -> Iterator[tuple[bytes, bool]]:
    """Each with whether it is the last."""
    chunk = next(chunks, b"")
    if mark := next(filter(chunk.startswith, _MARKS), None):
        chunk, encoding = chunk.removeprefix(mark), _MARKS[mark]
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        while True:
            yield chunk if encoding == "utf-8" else decoder.decode(chunk).encode(), False
            if not (chunk := next(chunks, b"")):
                break
        yield decoder.decode(b"", True).encode(), True
    except UnicodeError:
        raise Fatal(f"it is not text in the encoding {encoding}") from None


def _parquet(stream: IO[bytes]) -> Iterator[pa.RecordBatch]:
    import pyarrow.parquet as pq

    if not stream.seekable():  # Its index is at its end.
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            yield from _parquet(copy)
        return
    file = pq.ParquetFile(stream, buffer_size=1 << 18, pre_buffer=False)
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        rows = min(PARQUET_ROWS, group.num_rows * BLOCK_BYTES // max(group.total_byte_size, 1))
        yield from file.iter_batches(rows or 1, [index], use_threads=False)


def _avro(stream: IO[bytes]) -> Iterator[pa.RecordBatch]:
    """fastavro finds where records end. Its values would lose nanoseconds, and are not used."""
    import fastavro

    from tailrace.formats.binary.avro import AvroMapping, avro_decoder
    from tailrace.formats.typed.logical import to_logical

    if not stream.seekable():
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            yield from _avro(copy)
        return
    blocks: Any = fastavro.block_reader(stream)
    definition = blocks.metadata["avro.schema"]
    decoder = avro_decoder(definition, AvroMapping.parse({})[0])
    if decoder.schema.type != "struct":
        raise ValueError(f"it holds no records, but {json.loads(definition)!r:.100}")
    for block in blocks:
        ends = np.array([0, *(block.bytes_.tell() for _ in block)], np.int32)
        buffers = [None, pa.py_buffer(ends), pa.py_buffer(block.bytes_.getvalue())]
        rows = to_logical(decoder(pa.Array.from_buffers(pa.binary(), len(ends) - 1, buffers)))
        fields = zip(rows.type, decoder.schema.fields, strict=True)
        schema = pa.schema(field.with_nullable(own.optional) for field, (_, own) in fields)
        yield pa.RecordBatch.from_arrays(rows.flatten(), schema=schema)

"""Reading files back as streams, whoever wrote them. Each reader yields arrays of rows."""

import io
import json
import lzma
import zlib
from bz2 import BZ2File
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import IO, Any, cast

import cramjam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import snappy
from isal import igzip, isal_zlib

from tailrace.core.errors import Rejected
from tailrace.core.kernels import readonly
from tailrace.core.records import Records
from tailrace.formats.binary.avro import AvroMapping, avro_decoder
from tailrace.formats.binary.plan import Decoder
from tailrace.formats.compression import XERIAL_HEADER, Codec
from tailrace.formats.files import backup_reader
from tailrace.formats.files.avro import MAGIC, SYNC_BYTES, long_bytes
from tailrace.formats.files.table import CACHED_SCHEMAS

File = IO[bytes]

PIECE_BYTES = 1 << 20
#: Of a line or a block. A Kafka batch inflates to half of this at most.
MAX_ROW_BYTES = 256 << 20
MAX_PARQUET_ROWS = 1 << 16
#: What the readers raise for bytes that are not in their format.
MALFORMED: tuple[Any, ...] = (
    *(ValueError, EOFError, OSError, KeyError, Rejected, pa.ArrowException),
    *(
        isal_zlib.error,
        zlib.error,
        lzma.LZMAError,
        snappy.UncompressError,
        cramjam.DecompressionError,
    ),
    *(backup_reader.Damaged, backup_reader.Foreign),
)


def unwrapped(file: File, codec: Codec) -> File:
    """What a compressed file holds."""
    return cast(File, _UNWRAP[codec.suffix](file))


def split(text: bytes | bytearray, last_byte: int) -> pa.Array:
    """The rows that end in a byte, each with it. What follows the last is left out."""
    ends = np.flatnonzero(readonly(text) == last_byte) + 1
    bounds = pa.py_buffer(np.append(0, ends).astype(np.int32))
    return pa.Array.from_buffers(pa.binary(), len(ends), [None, bounds, pa.py_buffer(text)])


def text_rows(
    file: File, separator: bytes, opener: bytes = b"", closer: bytes = b""
) -> Iterator[pa.Array]:
    """As `split` gives them, if each record were followed by the separator."""
    if file.read(len(opener)) != opener:
        raise ValueError("it does not start as its format does")
    rest, following = b"", file.read(PIECE_BYTES)
    while True:
        text, following = rest + following, file.read(max(PIECE_BYTES, len(rest)))
        if len(following) <= len(closer):
            break
        rows = split(text, separator[-1])
        rest = text[text.rfind(separator[-1]) + 1 :]
        if len(rest) > MAX_ROW_BYTES:
            raise ValueError(f"a line has over {MAX_ROW_BYTES >> 20} MiB")
        yield rows
    text += following
    yield split(text.removesuffix(closer) + separator, separator[-1])
    if not text.endswith(closer):
        raise ValueError("it does not end as its format does")


def parquet_rows(file: File) -> Iterator[pa.Array]:
    parquet = pq.ParquetFile(
        file, buffer_size=PIECE_BYTES, pre_buffer=False, page_checksum_verification=True
    )
    for number in range(parquet.num_row_groups):
        group = parquet.metadata.row_group(number)
        count = min(
            4 * PIECE_BYTES * group.num_rows // (group.total_byte_size + 1), MAX_PARQUET_ROWS
        )
        for batch in parquet.iter_batches(count + 1, [number], use_threads=False):
            batch.validate(full=True)
            yield batch.to_struct_array()


def backup_records(file: File) -> Iterator[Records]:
    """Read and checked as a restore does."""
    size = file.seek(0, io.SEEK_END)

    def part(start: int, end: int) -> bytes:
        file.seek(max(start, 0))
        return file.read(end - max(start, 0))

    needed = backup_reader.footer_size(
        "it", part(size - 2 * backup_reader.ENDING_BYTES, size), size
    )
    if needed is None:
        raise ValueError("it does not end as Parquet does")
    footer = backup_reader.read_footer("it", part(size - needed, size))
    for number, group in enumerate(footer.groups):
        yield backup_reader.read_group(footer, number, part(group.start, group.end))


def avro_rows(file: File) -> Iterator[pa.Array]:
    if file.read(len(MAGIC)) != MAGIC:
        raise ValueError("it does not start as Avro does")
    header: dict[bytes, bytes] = {}
    while count := _long(file):
        if count < 0:
            _long(file)
        header |= [(_sized(file), _sized(file)) for _ in range(abs(count))]
    sync, schema = _exactly(file, SYNC_BYTES), header[b"avro.schema"].decode()
    inflate = _INFLATE[header.get(b"avro.codec", b"null")]
    blocks, size = [], 0
    while first := file.read(1):
        blocks.append((_long(file, first), inflate(_sized(file))))
        if _exactly(file, SYNC_BYTES) != sync:
            raise ValueError("a block does not end in the file's marker")
        if (size := size + len(blocks[-1][1])) >= PIECE_BYTES:
            yield avro_values(schema, blocks)
            blocks, size = [], 0
    if blocks:
        yield avro_values(schema, blocks)


def avro_values(schema: str, blocks: list[tuple[int, Any]]) -> pa.Array:
    """Those of some blocks, each given as its count and its bytes."""
    if any(count < 0 for count, _ in blocks):
        raise ValueError("a block has a negative count")
    arrays = [b"".join((long_bytes(count), data, b"\0")) for count, data in blocks if count]
    return _array_decoder(schema)(pa.array(arrays, pa.binary())).array.flatten()


@lru_cache(CACHED_SCHEMAS)
def _array_decoder(schema: str) -> Decoder:
    """A block's count and bytes are how Avro starts an array."""
    return avro_decoder(json.dumps({"type": "array", "items": json.loads(schema)}), AvroMapping())


def _long(file: File, first: bytes = b"") -> int:
    number = 0
    for shift in range(0, 70, 7):
        byte, first = (first or _exactly(file, 1))[0], b""
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return (number >> 1) ^ -(number & 1)
    raise ValueError("a number has over 64 bits")


def _sized(file: File) -> bytes:
    return _exactly(file, _long(file))


def _exactly(file: File, size: int) -> bytes:
    if not 0 <= size <= MAX_ROW_BYTES:
        raise ValueError(f"a block claims {size} bytes")
    if len(data := file.read(size)) < size:
        raise EOFError("it is cut short")
    return data


def _snappy(block: bytes) -> bytes:
    if (claimed := cramjam.snappy.decompress_raw_len(block)) > MAX_ROW_BYTES:
        raise ValueError(f"a block claims {claimed} bytes")
    return cast(bytes, snappy.uncompress(block))


def _checked_snappy(block: bytes) -> bytes:
    if zlib.crc32(plain := _snappy(block[:-4])).to_bytes(4) != block[-4:]:
        raise ValueError("a block does not match its checksum")
    return plain


def _capped(unwrap: Callable[[Any], Any]) -> Callable[[bytes], bytes]:
    def inflate(block: bytes) -> bytes:
        stream, plain = unwrap(io.BytesIO(block)), bytearray()
        while piece := stream.read(PIECE_BYTES):
            plain += piece
            if len(plain) > MAX_ROW_BYTES:
                raise ValueError(f"a block has over {MAX_ROW_BYTES >> 20} MiB")
        return bytes(plain)

    return inflate


def _deflate(block: bytes) -> bytes:
    inflater = isal_zlib.decompressobj(-isal_zlib.MAX_WBITS)
    plain = inflater.decompress(block, MAX_ROW_BYTES)
    if not inflater.eof:
        raise ValueError("a block is cut short, or too large")
    return plain


class _Xerial(io.RawIOBase):
    def __init__(self, file: File) -> None:
        if file.read(len(XERIAL_HEADER)) != XERIAL_HEADER:
            raise ValueError("it does not start as snappy-java's streams do")
        self._file, self._block = file, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._block and (first := self._file.read(1)):
            size = int.from_bytes(first + _exactly(self._file, 3))
            self._block = memoryview(_snappy(_exactly(self._file, size)))
        size = min(len(buffer), len(self._block))
        buffer[:size], self._block = self._block[:size], self._block[size:]
        return size


def _zstd(file: File) -> Any:
    return pa.CompressedInputStream(pa.PythonFile(file, mode="r"), "zstd")


_UNWRAP: dict[str, Callable[[File], Any]] = {
    "": lambda file: file,
    ".gz": igzip.open,
    ".snappy": lambda file: io.BufferedReader(_Xerial(file)),
    ".zst": _zstd,
}
_INFLATE: dict[bytes, Callable[[bytes], bytes]] = {
    b"null": bytes,
    b"deflate": _deflate,
    b"snappy": _checked_snappy,
    b"zstandard": _capped(_zstd),
    b"bzip2": _capped(BZ2File),
    b"xz": _capped(lzma.LZMAFile),
}

"""Compressing a file as it is written, in the containers that the Java libraries produce."""

import struct
from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

import snappy
import zstandard
from zlib_ng import zlib_ng

CodecName = Literal["none", "gzip", "snappy", "zstd"]

# Within 8% of the size that Java writes. ISA-L is faster, but up to 22% larger at its best.
GZIP_LEVEL = 4
GZIP_CONTAINER = 16
ZSTD_LEVEL = 1
XERIAL_HEADER = b"\x82SNAPPY\x00" + struct.pack(">ii", 1, 1)
XERIAL_BLOCK = 32 << 10
UNKNOWN_SIZE = -1


class Stream(Protocol):
    def compress(self, data: memoryview, /) -> bytes | memoryview: ...

    def flush(self) -> bytes: ...


class Plain:
    def compress(self, data: memoryview, /) -> memoryview:
        return data

    def flush(self) -> bytes:
        return b""


class Xerial:
    """The stream of snappy-java: a header, then raw blocks that each follow their length."""

    def __init__(self) -> None:
        self._header = XERIAL_HEADER
        self._rest = b""

    def compress(self, data: memoryview, /) -> bytes:
        data = memoryview(self._rest + data)
        whole = len(data) - len(data) % XERIAL_BLOCK
        self._rest = bytes(data[whole:])
        return self._frame(data[:whole])

    def flush(self) -> bytes:
        return self._frame(memoryview(self._rest))

    def _frame(self, data: memoryview) -> bytes:
        pieces, self._header = [self._header], b""
        for start in range(0, len(data), XERIAL_BLOCK):
            block = snappy.compress(data[start : start + XERIAL_BLOCK])
            pieces += (struct.pack(">i", len(block)), block)
        return b"".join(pieces)


def _gzip(_size: int) -> Stream:
    return zlib_ng.compressobj(GZIP_LEVEL, wbits=GZIP_CONTAINER + zlib_ng.MAX_WBITS)


def _zstd(size: int) -> Stream:
    return zstandard.ZstdCompressor(ZSTD_LEVEL, write_content_size=False).compressobj(size)


class Codec(NamedTuple):
    suffix: str
    #: The memory that an open stream takes.
    state_bytes: int
    #: Opens a stream, given the size of its input or `UNKNOWN_SIZE`.
    open: Callable[[int], Stream]


CODECS: dict[CodecName, Codec] = {
    "none": Codec("", 0, lambda _size: Plain()),
    "gzip": Codec(".gz", 448 << 10, _gzip),
    "snappy": Codec(".snappy", XERIAL_BLOCK, lambda _size: Xerial()),
    "zstd": Codec(".zst", 1400 << 10, _zstd),
}


class Compressor:
    """One file's compressor, which appends to `output`.

    Input is held as it is until it outweighs the codec's state, so that a thousand small files
    do not cost a thousand streams.
    """

    def __init__(self, codec: Codec) -> None:
        self.output = bytearray()
        self._codec = codec
        self._waiting = bytearray()
        self._stream: Stream | None = None

    @property
    def nbytes(self) -> int:
        state = self._codec.state_bytes if self._stream else 0
        return len(self.output) + len(self._waiting) + state

    def write(self, data: memoryview) -> None:
        if self._stream is None and len(self._waiting) + len(data) < self._codec.state_bytes:
            self._waiting += data
        else:
            stream = self._stream or self._open(UNKNOWN_SIZE)
            self.output += stream.compress(data)

    def close(self) -> None:
        stream = self._stream or self._open(len(self._waiting))
        self.output += stream.flush()
        self._stream = None

    def _open(self, size: int) -> Stream:
        self._stream = self._codec.open(size)
        self.output += self._stream.compress(memoryview(self._waiting))
        self._waiting = bytearray()
        return self._stream

"""Compressing a file as it is written, in the containers that the Java libraries produce."""

import secrets
import struct
import zlib
from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

import snappy
import zstandard
from isal import isal_zlib
from zlib_ng import zlib_ng

CodecName = Literal["none", "gzip", "snappy", "zstd"]

GZIP_CONTAINER = 16
GZIP_TIME = slice(4, 8)
#: How much larger than Java's, which uses zlib's default level, a gzip file may be.
GZIP_ALLOWANCE = 1.15
GZIP_SAMPLE = 128 << 10
#: Level and window bits at which ISA-L does best on JSON.
ISAL_BEST = (3, 14)
ZLIB_NG_LEVEL = 4
ZSTD_LEVEL = 1
XERIAL_HEADER = b"\x82SNAPPY\x00" + struct.pack(">ii", 1, 1)
#: Eight times snappy-java's default, which is quicker and a tenth smaller. It reads any size.
XERIAL_BLOCK = 256 << 10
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


class Salted:
    """A gzip stream whose header has a random time. DuckDB would refuse a comment."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._start: bytearray | None = bytearray()

    def compress(self, data: memoryview, /) -> bytes:
        return self._pass_on(bytes(self._stream.compress(data)))

    def flush(self) -> bytes:
        return self._pass_on(self._stream.flush())

    def _pass_on(self, data: bytes) -> bytes:
        if (start := self._start) is None:
            return data
        start += data
        if len(start) < GZIP_TIME.stop:
            return b""
        start[GZIP_TIME] = struct.pack("<I", secrets.randbits(31))
        self._start = None
        return bytes(start)


def _gzip(start: memoryview, is_all: bool) -> Stream:
    """ISA-L is the faster by two thirds, but on some data 22% larger: a sample decides."""
    sample, (level, window) = start[:GZIP_SAMPLE], ISAL_BEST
    if not is_all and len(isal_zlib.compress(sample, level, window)) <= GZIP_ALLOWANCE * len(
        zlib.compress(sample)
    ):
        return isal_zlib.compressobj(level, wbits=GZIP_CONTAINER + window)
    return zlib_ng.compressobj(ZLIB_NG_LEVEL, wbits=GZIP_CONTAINER + zlib_ng.MAX_WBITS)


def _zstd(start: memoryview, is_all: bool) -> Stream:
    size = len(start) if is_all else UNKNOWN_SIZE
    return zstandard.ZstdCompressor(ZSTD_LEVEL, write_content_size=False).compressobj(size)


class Codec(NamedTuple):
    suffix: str
    #: The memory that an open stream takes.
    state_bytes: int
    #: Opens a stream, given the start of its input and whether that is all of it.
    open: Callable[[memoryview, bool], Stream]


CODECS: dict[CodecName, Codec] = {
    "none": Codec("", 0, lambda *_: Plain()),
    "gzip": Codec(".gz", 448 << 10, _gzip),
    "snappy": Codec(".snappy", XERIAL_BLOCK, lambda *_: Xerial()),
    "zstd": Codec(".zst", 1400 << 10, _zstd),
}
#: Its files differ even if their contents are equal.
SALTED_GZIP = CODECS["gzip"]._replace(open=lambda start, is_all: Salted(_gzip(start, is_all)))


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
        if self._stream:
            self.output += self._stream.compress(data)
            return
        self._waiting += data
        if len(self._waiting) >= self._codec.state_bytes:
            self._open(is_all=False)

    def close(self) -> None:
        stream = self._stream or self._open(is_all=True)
        self.output += stream.flush()
        self._stream = None

    def _open(self, *, is_all: bool) -> Stream:
        self._stream = self._codec.open(memoryview(self._waiting), is_all)
        self.output += self._stream.compress(memoryview(self._waiting))
        self._waiting = bytearray()
        return self._stream

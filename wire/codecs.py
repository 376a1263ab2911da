"""The compression of record batches."""

from enum import IntEnum

import cramjam
import lz4.frame
import pyarrow as pa
import zstandard
from aiokafka.codec import snappy_decode, snappy_encode
from isal import igzip

from tailrace.core.kernels import Bytes, Int64s, readonly

# A sixth faster than the default, and a hundredth larger.
LZ4_LEVEL = -2
SNAPPY_BEST_RATIO = 22
XERIAL_MAGIC, XERIAL_HEADER_SIZE = b"\x82SNAPPY\0", 16


class Codec(IntEnum):
    NONE = 0
    GZIP = 1
    SNAPPY = 2
    LZ4 = 3
    ZSTD = 4


def compress(codec: int, plain: Bytes) -> Bytes:
    match codec:
        case Codec.GZIP:
            return readonly(igzip.compress(plain.data, 1, mtime=0))
        case Codec.SNAPPY:
            return readonly(snappy_encode(plain.data))
        case Codec.LZ4:
            # Kafka's Java reader refuses linked blocks.
            return readonly(
                lz4.frame.compress(plain.data, LZ4_LEVEL, block_linked=False, store_size=False)
            )
        case Codec.ZSTD:
            return readonly(zstandard.compress(plain.data, 1))
    return plain


def inflate(codec: int, frames: Bytes, ends: Int64s, limit: int) -> Bytes | None:
    """Inflate frames that lie end to end, or return None if they exceed `limit` bytes.

    Batches are often tiny, and one call for all of them costs a twentieth of a call for each.
    """
    if codec == Codec.SNAPPY:
        parts, start, size = [], 0, 0
        for end in ends.tolist():
            frame = frames.data[start:end]
            may_exceed = size + len(frame) * SNAPPY_BEST_RATIO > limit
            if may_exceed and size + _snappy_size(frame) > limit:
                return None
            parts.append(snappy_decode(frame))
            start, size = end, size + len(parts[-1])
        return readonly(b"".join(parts))
    with pa.CompressedInputStream(pa.BufferReader(frames), Codec(codec).name.lower()) as stream:
        plain = stream.read_buffer(limit + 1)
    return readonly(plain) if plain.size <= limit else None


def _snappy_size(frame: memoryview) -> int:
    """What a frame says that it inflates to: one block, or several in xerial's framing."""
    if frame[: len(XERIAL_MAGIC)] != XERIAL_MAGIC:
        return cramjam.snappy.decompress_raw_len(frame)
    size, at = 0, XERIAL_HEADER_SIZE
    while at < len(frame):
        end = at + 4 + int.from_bytes(frame[at : at + 4])
        size, at = size + cramjam.snappy.decompress_raw_len(frame[at + 4 : end]), end
    return size

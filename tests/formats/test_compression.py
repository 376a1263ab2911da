import base64
import random
import zlib

import pytest
import zstandard
from aiokafka.codec import snappy_encode

from tailrace.formats.compression import CODECS, Compressor
from tailrace.testing.events import events
from tests.support.archive import DECODERS

TEXT = b"\n".join(events(8000))


def compress(codec, data, seed=0):
    rng = random.Random(seed)
    compressor = Compressor(CODECS[codec])
    rest = memoryview(data)
    while rest:
        size = rng.choice([0, 1, 100, 32 << 10, 50_000, 700_000])
        compressor.write(rest[:size])
        rest = rest[size:]
    compressor.close()
    return bytes(compressor.output)


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("size", [0, 1, 32 << 10, 100_000, len(TEXT)])
def test_other_decoders_read_what_is_written_in_any_pieces(codec, size):
    written = compress(codec, TEXT[:size], seed=size)
    if (codec, size) == ("snappy", 0):
        assert written == snappy_encode(b"")
    else:
        assert DECODERS[codec](written) == TEXT[:size]


def test_gzip_is_one_member_with_no_time():
    written = compress("gzip", TEXT)
    member = zlib.decompressobj(wbits=31)
    assert member.decompress(written) == TEXT
    assert member.eof and not member.unused_data
    assert written[4:8] == bytes(4)


def test_snappy_has_the_framing_of_snappy_java():
    assert compress("snappy", TEXT) == snappy_encode(TEXT, xerial_blocksize=256 << 10)


@pytest.mark.parametrize("size", [100, len(TEXT)])
def test_zstd_is_one_frame_with_no_size_or_checksum(size):
    written = compress("zstd", TEXT[:size])
    frame = zstandard.get_frame_parameters(written)
    assert frame.content_size == zstandard.CONTENTSIZE_UNKNOWN and not frame.has_checksum
    assert zstandard.ZstdDecompressor().decompressobj().decompress(written) == TEXT[:size]


def test_files_are_near_the_size_that_javas_default_levels_give():
    for text in (TEXT, b"\n".join(map(base64.b64encode, TEXT.splitlines()))):
        assert len(compress("gzip", text)) <= 1.15 * len(zlib.compress(text, 6))
    assert len(compress("zstd", TEXT)) <= 1.15 * len(zstandard.compress(TEXT, 3))


@pytest.mark.parametrize("codec", ["gzip", "zstd"])
def test_only_a_large_open_file_pays_for_a_stream(codec):
    compressor = Compressor(CODECS[codec])
    compressor.write(memoryview(TEXT[:1000]))
    assert compressor.nbytes == 1000
    compressor.write(memoryview(TEXT))
    assert compressor.nbytes == CODECS[codec].state_bytes + len(compressor.output)
    compressor.close()
    assert compressor.nbytes == len(compressor.output)

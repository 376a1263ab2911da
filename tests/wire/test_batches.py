"""The batch kernels against aiokafka's reader and writer."""

import random
import struct

import numpy as np
import pytest
from aiokafka.codec import snappy_encode
from aiokafka.record.legacy_records import LegacyRecordBatchBuilder
from crc32c import crc32c
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.core.errors import Fatal, Transient
from tailrace.core.kernels import readonly
from tailrace.core.positions import TopicPartition
from tailrace.testing.records import Record, from_batch, to_batch
from tailrace.wire import codecs, rows
from tailrace.wire.batches import CONTROL, DELETE_HORIZON, LOG_APPEND_TIME, read_batches
from tailrace.wire.codecs import Codec, compress
from tailrace.wire.columns import to_records
from tailrace.wire.outgoing import Outgoing, copies

TP = TopicPartition("t", 0)
seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)

blobs = st.none() | st.binary(max_size=300)
fields = st.tuples(
    st.integers(1, 3),
    st.integers(0, 2**52),
    blobs,
    blobs,
    st.lists(st.tuples(st.text(max_size=4), blobs), max_size=3),
)
shapes = st.lists(st.tuples(st.sampled_from(Codec), st.lists(fields, min_size=1)), max_size=6)


def log_of(shape):
    offset, records, data = 100, [], b""
    for codec, drawn in shape:
        batch = [Record(offset := offset + step, *rest) for step, *rest in drawn]
        records += batch
        data += to_batch(batch, codec)
    return records, data


def plain(offsets, size=1):
    return [Record(offset, 7, None, b"v" * size, []) for offset in offsets]


def decoded(raw):
    pieces = list(to_records(raw, ("key", "value", "header")))
    edges = [raw.start, *(piece.end for piece in pieces)]
    assert [piece.start for piece in pieces] + [raw.end] == edges
    return [
        Record(offset, time, key, value, [(h["key"].decode(), h["value"]) for h in headers])
        for piece in pieces
        for offset, time, key, value, headers in zip(
            piece.offsets.tolist(),
            piece.timestamps.tolist(),
            piece.key.to_pylist(),
            piece.value.to_pylist(),
            piece.headers.to_pylist(),
            strict=True,
        )
    ]


def outgoing(raw, limit=1 << 20):
    return [batch for batches, _ in copies(raw, limit) for batch in batches]


def copied(raw, limit=1 << 20):
    records = []
    for batch in outgoing(raw, limit):
        read = from_batch(b"".join(batch.sealed(9, 1, 0)))
        assert [record.offset for record in read] == list(range(len(read)))
        assert batch.max_time == max(record.timestamp for record in read)
        assert batch.size <= limit or len(read) == 1
        records += (r._replace(offset=at) for r, at in zip(read, batch.offsets, strict=True))
    return records


def patched(batch, at, data):
    edited = bytearray(batch)
    edited[at : at + len(data)] = data
    edited[17:21] = struct.pack(">I", crc32c(edited[21:]))
    return bytes(edited)


def flagged(batch, flag):
    return patched(batch, 22, bytes([batch[22] | flag]))


@seeded
@given(shapes, st.integers(95, 130), st.integers(0, 40), st.integers(200, 3000))
def test_columns_and_copies_hold_the_records_from_the_start_offset(shape, start, cut, limit):
    records, data = log_of(shape)
    raw = read_batches(TP, start, data + to_batch(plain([9999]))[:cut])
    wanted = [record for record in records if record.offset >= start]
    assert decoded(raw) == wanted
    assert copied(raw, limit) == wanted
    assert raw.end == (wanted[-1].offset + 1 if wanted else start)


@seeded
@given(shapes, st.integers(100, 140))
def test_a_batch_can_be_cut_at_any_offset(shape, end):
    records, data = log_of(shape)
    raw = read_batches(TP, 100, data).until(end)
    assert decoded(raw) == copied(raw) == [record for record in records if record.offset < end]


def test_a_large_intact_batch_is_forwarded_with_its_bytes_as_they_are():
    rng = random.Random(0)
    batches = [
        to_batch([Record(base + n, 7, None, rng.randbytes(99), []) for n in range(200)], Codec.LZ4)
        for base in (0, 200)
    ]
    sent = outgoing(read_batches(TP, 0, b"".join(batches)))
    assert [bytes(batch.body) for batch in sent] == [batch[61:] for batch in batches]


def test_small_batches_are_merged():
    data = b"".join(to_batch(plain([offset], 200), Codec.LZ4) for offset in range(500))
    (batch,) = outgoing(read_batches(TP, 0, data))
    assert (len(batch.offsets), batch.codec) == (500, Codec.LZ4)


def test_append_times_replace_the_producers_and_no_flag_is_forwarded():
    batch = to_batch([Record(0, 5, None, b"a", []), Record(1, 6, None, b"b", [])])
    appended = read_batches(
        TP, 0, patched(flagged(batch, LOG_APPEND_TIME), 35, struct.pack(">q", 99))
    )
    assert [record.timestamp for record in copied(appended)] == [99, 99]
    (sent,) = outgoing(read_batches(TP, 0, flagged(batch, DELETE_HORIZON)))
    assert sent.sealed()[0][21:23] == b"\0\0"


def test_aborted_transactions_and_markers_are_left_out():
    def of(producer, offset):
        return to_batch(plain([offset]), producer=producer)

    data = [of(1, 0), of(2, 1), of(1, 2), flagged(of(1, 3), CONTROL), of(1, 4)]
    data += [of(-1, 5), flagged(of(2, 6), CONTROL), flagged(of(1, 7), CONTROL)]
    for start in range(3):
        raw = read_batches(TP, start, b"".join(data[start:]), [(1, 0)])
        assert [record.offset for record in decoded(raw)] == [n for n in (1, 4, 5) if n >= start]
        assert raw.end == 8


@pytest.mark.parametrize("magic", [0, 1])
@pytest.mark.parametrize("codec", [Codec.NONE, Codec.GZIP])
def test_old_message_formats_are_read(magic, codec):
    builder = LegacyRecordBatchBuilder(magic, codec, 10**6)
    for offset in range(3):
        builder.append(offset, 50 + offset, b"k", b"v%d" % offset)
    old = bytes(builder.build())
    if codec:
        old = struct.pack(">q", 2) + old[8:]
    raw = read_batches(TP, 1, old + to_batch(plain([3])))
    wanted = [Record(n, 50 + n if magic else -1, b"k", b"v%d" % n, []) for n in (1, 2)]
    assert decoded(raw) == copied(raw) == wanted + plain([3])


def test_a_flipped_bit_fails_the_checksum():
    batches = [to_batch(plain([offset])) for offset in (4, 5, 6)]
    for bit in range(17 * 8, len(batches[0]) * 8):
        damaged = [bytearray(batch) for batch in batches]
        damaged[bit % 3][bit // 8] ^= 1 << bit % 8
        with pytest.raises(Transient, match="fails its checksum"):
            read_batches(TP, -(2**40), b"".join(damaged))


@pytest.mark.parametrize("codec", list(Codec))
def test_damage_behind_a_valid_checksum_is_refused_or_harmless(codec):
    rng, refused = random.Random(int(codec)), 0
    batch = to_batch([Record(n, 7, b"k", b"v" * 50, [("h", b"x")]) for n in range(4)], codec)
    for _ in range(300):
        damaged = patched(batch, rng.randrange(57, len(batch)), rng.randbytes(1))
        try:
            list(to_records(read_batches(TP, 0, damaged), ("key", "value", "header")))
        except Fatal as error:
            assert "topic t partition 0" in str(error)
            refused += 1
    assert refused


@pytest.mark.parametrize("codec", [codec for codec in Codec if codec])
def test_inflation_goes_in_steps_and_has_a_limit(codec, monkeypatch):
    monkeypatch.setattr(rows, "INFLATE_STEP", 100_000)
    monkeypatch.setattr(rows, "MAX_INFLATED", 500_000)
    data = b"".join(to_batch(plain([offset], 30_000), codec) for offset in range(20))
    pieces = list(to_records(read_batches(TP, 0, data), ["value"]))
    assert sum(map(len, pieces)) == 20
    assert max(map(len, pieces)) <= 3
    with pytest.raises(Fatal, match="offset 0 inflates past the limit"):
        decoded(read_batches(TP, 0, to_batch(plain([0], 600_000), codec)))


@pytest.mark.parametrize("codec", list(Codec)[1:])
def test_a_batch_that_inflates_too_far_is_refused_alone(codec, monkeypatch):
    monkeypatch.setattr(rows, "MAX_INFLATED", 100_000)
    monkeypatch.setattr(rows, "INFLATE_STEP", 50_000)
    sizes = (1, 90_000, 200_000, 1)
    data = b"".join(to_batch(plain([at], size), codec) for at, size in enumerate(sizes))
    pieces = to_records(read_batches(TP, 0, data), ["value"])
    assert [offset for _ in range(2) for offset in next(pieces).offsets][:2] == [0, 1]
    with pytest.raises(rows.Unreadable, match="offset 2 inflates past the limit"):
        next(pieces)


@pytest.mark.parametrize("xerial", [True, False])
def test_snappy_is_refused_by_its_stated_size_before_it_is_inflated(xerial, monkeypatch):
    frame = readonly(snappy_encode(bytes(200_000), xerial_compatible=xerial))
    ends = np.array([len(frame)])
    assert len(codecs.inflate(Codec.SNAPPY, frame, ends, 200_000)) == 200_000
    monkeypatch.delattr(codecs, "snappy_decode")
    assert codecs.inflate(Codec.SNAPPY, frame, ends, 199_999) is None


def test_a_small_batch_of_millions_of_headers_is_refused():
    count = 1 << 22
    # Each is a varint: the record's length, and the count of its headers.
    length, counted = b"\x92\x80\x80\x08", b"\x80\x80\x80\x04"
    body = readonly(length + b"\0\0\0\1\1" + counted + b"\0\1" * count)
    batch = Outgoing(compress(Codec.ZSTD, body), Codec.ZSTD, 0, 0, range(1))
    with pytest.raises(rows.Unreadable, match="over four million headers"):
        list(to_records(read_batches(TP, 0, b"".join(batch.sealed())), ["header"]))


def test_a_lack_of_memory_is_not_taken_for_a_bad_batch(monkeypatch):
    def inflate(*_):
        raise MemoryError

    monkeypatch.setattr(rows, "inflate", inflate)
    with pytest.raises(MemoryError):
        list(to_records(read_batches(TP, 0, to_batch(plain([0], 999), Codec.GZIP)), ["value"]))

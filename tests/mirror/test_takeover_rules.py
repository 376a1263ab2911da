"""Aligning two logs, and MirrorMaker 2's stored formats."""

import random
import struct

import numpy as np
import pytest

from tailrace.core.errors import InvalidConfig
from tailrace.core.positions import TopicPartition
from tailrace.targets.kafka import stored_by_java as java
from tailrace.targets.kafka.alignment import LOG_START, Search, from_sync, match_lengths
from tailrace.targets.kafka.stored_by_java import Place, Sync
from tailrace.targets.kafka.takeover_settings import TakeoverSettings
from tailrace.wire.connect_group import GroupMember
from tailrace.wire.prints import PRINT

PLACE = Place("MirrorSourceConnector", "A", TopicPartition("t", 0))


def prints(records, appended=False):
    """From (offset, (content, time))."""
    return np.array([(at, time, hash((what,)), 1, appended) for at, (what, time) in records], PRINT)


def search(source, copy, stored, span, rng, appended=False):
    window = prints(copy[-span:], appended)
    if copy[-1][0] < span:
        window = np.concatenate((LOG_START, window))
    found = Search(window, stored)
    start = 0 if stored is None else max(0, stored + 1 - span)
    if not start:
        found.take(LOG_START)
    rest = prints([record for record in source if record[0] >= start])
    while len(rest) and found.take(rest[: (size := rng.randint(1, 30))]):
        rest = rest[size:]
    return found


def test_match_lengths_agree_with_comparing_every_place():
    rng = np.random.default_rng(1)
    for _ in range(200):
        text, pattern = (rng.integers(0, 2, rng.integers(1, 20)) for _ in range(2))
        expected = [
            max(
                n
                for n in range(min(end, len(pattern)) + 1)
                if list(text[end - n : end]) == list(pattern[len(pattern) - n :])
            )
            for end in range(1, len(text) + 1)
        ]
        assert match_lengths(text, pattern).tolist() == expected


@pytest.mark.parametrize("kinds", [1, 2, 1000])
@pytest.mark.parametrize("appended", [False, True])
def test_one_run_is_found_exactly_however_alike_the_records_are(kinds, appended):
    rng = random.Random(kinds)
    for _ in range(150):
        source = list(enumerate((rng.randrange(kinds), 5) for _ in range(rng.randint(1, 120))))
        copied = rng.randint(1, len(source))
        stored = rng.choice([None, copied - 1, rng.randrange(copied)])
        seams = [
            search(source, source[:copied], stored, span, rng, appended).found()
            for span in (4, 16, 512)
        ]
        assert {seam.offset for seam in seams if seam} == {copied}
        assert seams[-1]


def test_crashes_and_cleaners_never_lead_to_a_gap_or_a_second_copy():
    rng, proven = random.Random(2), 0

    def cleaned(log, before):
        lasts = {what[0]: at for at, (what, _) in log if at < before}
        return [(at, r) for at, r in log if at >= before or lasts[r[0][0]] == at]

    for _ in range(600):
        source = [(n, ((rng.randrange(30), n), n // 3)) for n in range(100)]
        stored, written = -1, []
        for _ in range(rng.randint(1, 3)):
            last = rng.randint(stored + 1, stored + 30)
            written += [record for _, record in source[stored + 1 : last + 1]]
            stored = rng.randint(stored, last)
        copy = cleaned(list(enumerate(written)), rng.choice([0, rng.randrange(len(written))]))
        source = cleaned(source, rng.choice([0, rng.randrange(100)]))
        found = search(source, copy, None if stored < 0 else stored, 512, rng)
        if seam := found.found() or found.removed(100):
            proven += 1
            assert [at for at, _ in source if at >= seam.offset] == [
                at for at, _ in source if at > last
            ]
    assert proven > 540


def test_a_later_twin_of_a_cleaned_record_does_not_hide_what_lies_between():
    w, x, z = ((name, 5) for name in (1, 2, 3))
    source, copy = [(0, w), (2, z), (3, x)], [(0, w), (1, x)]
    assert search(source, copy, 0, 16, random.Random(1)).found() is None


def test_a_sync_counts_only_if_both_logs_bear_it_out():
    source = prints((n, (n, 100 + n)) for n in range(10, 20))
    copy = prints((n - 7, (n, 100 + n)) for n in range(10, 15))
    assert from_sync(Sync(10, 3), 2, source, copy) == (15, True)
    assert from_sync(Sync(9, 3), 2, source, copy) is None
    assert from_sync(Sync(11, 3), 2, source[1:], copy) is None
    copy["digest"] += 1
    assert from_sync(Sync(10, 3), 2, source, copy) is None
    assert from_sync(Sync(10, 3), 14, source, copy) == (15, False)
    copy["time"] += 1
    assert from_sync(Sync(10, 3), 14, source, copy) is None


def test_positions_have_javas_bytes_and_others_records_are_passed_over():
    key = b'["MirrorSourceConnector",{"cluster":"A","partition":0,"topic":"t"}]'
    assert java.position(PLACE, 41) == (key, b'{"offset":41}')
    others = {b"\xff": b"1", b'["jdbc",{"table":"t"}]': b'{"id":1}', b'["x",null]': b"{"}
    assert java.read_positions({**others, key: b'{"offset":41}'}) == {PLACE: 41}
    assert java.read_positions({key: b'{"offset":-1}'}) == {}


@pytest.mark.parametrize(
    "text",
    [
        "offsets",
        "[]",
        '{"offsets":[1]}',
        '{"offsets":[{"partition":{"topic":"t"},"offset":{"offset":1}}]}',
        '{"offsets":[{"partition":{"cluster":"A","topic":"t","partition":0},"offset":{"offset":"1"}}]}',
    ],
)
def test_offsets_that_are_not_connects_are_refused(text):
    with pytest.raises(InvalidConfig, match=r"tailrace\.takeover\.offsets: is not the JSON of GET"):
        TakeoverSettings.parse({"tailrace.takeover.offsets": text})


def test_a_connect_worker_counts_only_with_a_task_of_the_connector():
    def member(name, *tasks):
        work = struct.pack(f">h{len(name)}si{len(tasks)}i", len(name), name, len(tasks), *tasks)
        return GroupMember("id", True, work)

    assert member(b"mm", -1, 0).may_run(["mm"])
    assert not member(b"mm", -1).may_run(["mm"])
    assert not member(b"mm2", 0).may_run(["mm"])
    assert GroupMember("id", True, None).may_run(["mm"])

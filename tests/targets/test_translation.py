"""Offset translation against a model of the target's log."""

import random
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import orjson
import pytest

from tailrace.core.errors import Fatal
from tailrace.core.positions import Position, TopicPartition
from tailrace.targets.kafka import offset_map, translation
from tailrace.targets.kafka.offset_map import OffsetMap
from tailrace.targets.kafka.translation import Anchors, Count, Translation
from tailrace.wire.layout import Layout
from tailrace.wire.produce import Written


@dataclass
class Batch:
    base: int
    #: The source offsets of its records. None for a marker, or an aborted batch.
    sources: list | None
    size: int


class Target:
    def __init__(self, transactional=True, first_release=False):
        self.transactional, self.first_release = transactional, first_release
        self.batches, self.map, self.now = [], [], 0
        self.end = self.earliest = 0
        self.position = Position(0)
        self.writer = self.new_writer()

    def new_writer(self):
        self.expected = -1
        return OffsetMap("g", TopicPartition("t", 0), Position(0, "a", target_id="b"))

    def append(self, sources=None, size=1):
        self.batches.append(Batch(self.end, sources, len(sources) if sources else size))
        self.end += self.batches[-1].size
        return self.batches[-1].base

    def write(self, batches, writer):
        written = [Written(np.array(batch), self.append(batch)) for batch in batches]
        if not self.first_release:
            return [value for _, value in writer.records(written, self.now)]
        anchors = []
        for offsets, target in written:
            for row, offset in enumerate(offsets.tolist()):
                if offset != self.expected:
                    anchors.append((offset, target + row))
                self.expected = offset + 1
        if not anchors:
            return []
        sources, targets = np.diff(anchors, axis=0, prepend=0).T.tolist()
        return [orjson.dumps({"tailrace": 1, "source_steps": sources, "target_steps": targets})]

    def commit(self, *batches):
        self.map += self.write(batches, self.writer)
        self.position = Position(batches[-1][-1] + 1, target_offset=self.end)
        if self.transactional:
            self.append()

    def release(self):
        self.map += [value for _, value in self.writer.release()]

    def clean(self, rng):
        """A cleaner never removes a record and keeps an earlier copy of it."""
        kept, removed = [], set()
        for batch in reversed(self.batches):
            if rng.random() < 0.4 or removed.intersection(batch.sources or ()):
                removed.update(batch.sources or ())
            else:
                kept.append(batch)
        self.batches = kept[::-1]

    def anchors(self):
        anchors = Anchors()
        for value in self.map:
            anchors.add(offset_map.decode(value))
        anchors.forget_before(self.earliest)
        return anchors

    def translate(self, offset, anchors=None):
        found = (anchors or self.anchors()).locate(offset, self.position, self.earliest)
        if not isinstance(found, Count):
            return found
        for batch in self.batches:
            after = batch.base + batch.size
            span = [batch.base, after, bool(batch.sources), self.transactional]
            if answer := found.take(Layout(np.array([span]), after)):
                return answer
        return found.take(Layout(np.empty((0, 4), np.int64), self.end))

    def read(self, start):
        return [
            source
            for batch in self.batches
            for row, source in enumerate(batch.sources or ())
            if batch.base + row >= start
        ]


def simulate(rng, target, crashes):
    gaps = rng.choice([0, 0.02, 0.3])
    source = [offset for offset in range(rng.randrange(5), 150) if rng.random() >= gaps]
    zombie = None
    while unread := [offset for offset in source if offset >= target.position.offset]:
        sizes = np.cumsum([0, *(rng.randrange(1, 6) for _ in range(rng.randrange(1, 3)))])
        batches = list(filter(None, (unread[a:b] for a, b in pairwise(sizes))))
        target.now += rng.choice([1, 1, 30])
        if zombie and rng.random() < 0.3:
            target.map += target.write(*zombie)
            zombie = None
        if rng.random() > 0.15:
            target.commit(*batches)
            continue
        if not crashes:
            target.release()
        if target.transactional:
            target.append(size=rng.randrange(1, 6))
            target.append()
        elif rng.random() < 0.5 and not target.first_release:
            zombie = batches, target.writer
        else:
            anchors = target.write(batches, target.writer)
            target.map += anchors if rng.random() < 0.5 else []
        target.writer = target.new_writer()
    if not crashes:
        target.release()


@pytest.mark.parametrize("cleaned", [False, True])
@pytest.mark.parametrize("kind", ["handovers", "crashes", "first release", "at least once", "both"])
def test_no_record_is_skipped_and_none_is_read_again_unless_that_is_said(kind, cleaned):
    for seed in range(40):
        rng = random.Random(seed)
        target = Target(kind not in ("at least once", "both"), kind in ("first release", "both"))
        simulate(rng, target, crashes=kind != "handovers")
        if cleaned:
            target.clean(rng)
        if seed % 3 == 0:
            target.earliest = rng.choice(target.batches).base
        kept, anchors = target.read(target.earliest), target.anchors()
        for offset in range(target.position.offset + 1):
            found = target.translate(offset, anchors)
            read, unread = target.read(found.offset), [n for n in kept if n >= offset]
            assert target.earliest <= found.offset <= target.end
            assert set(read) >= set(unread), (seed, offset)
            if target.transactional and (kind == "handovers" or not (cleaned or target.earliest)):
                assert found.doubt is None, (seed, offset)
            if target.transactional and not found.doubt:
                assert read == unread, (seed, offset)


def test_a_copy_with_no_cleaner_keeps_a_small_map_and_stays_exact(monkeypatch):
    monkeypatch.setattr(offset_map, "MAX_DISTANCE", 100)
    target = Target()
    target.writer.is_compacted = False
    for offset in range(250):
        target.now += 600
        target.commit([offset])
    assert not target.writer.is_due(target.now + 600)
    anchors = target.anchors()
    assert len(anchors) == 3
    for offset in range(250):
        found = target.translate(offset, anchors)
        assert (target.read(found.offset), found.doubt) == (list(range(offset, 250)), None)


def test_a_group_that_is_ahead_resumes_after_the_last_copied_record():
    target = Target()
    target.commit([1000, 1001])
    assert target.translate(1002) == Translation(2)
    assert target.translate(5000) == Translation(2, translation.AHEAD)


def test_records_from_before_the_map_are_not_skipped():
    target = Target()
    target.append([0, 1, 2])
    target.commit([3, 4])
    assert target.translate(1) == Translation(0, translation.UNMAPPED)


def test_the_map_of_a_log_that_was_replaced_is_dropped():
    target = Target()
    target.commit([0, 1], [50, 51])
    anchors = target.anchors()
    anchors.add(offset_map.Entry(np.array([[0, 30, 60]]), ["a", "another"]))
    assert anchors.locate(50, Position(60, target_offset=90), 0) == Translation(80)


def test_a_source_without_gaps_adds_a_record_a_minute_to_the_map():
    target = Target()
    for number in range(600):
        target.now += 0.5
        target.commit([number])
    assert len(target.map) == 5


def test_a_newer_map_is_refused():
    with pytest.raises(Fatal, match="format version 2"):
        offset_map.decode(b'{"tailrace":2}')

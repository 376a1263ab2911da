"""Offset translation in both directions, and trimming, against a model of the target's log."""

import random
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import orjson
import pytest

from tailrace.core.errors import Fatal
from tailrace.core.positions import Position, TopicPartition
from tailrace.targets.kafka import offset_map, pruning, translation
from tailrace.targets.kafka.copied import Copy
from tailrace.targets.kafka.offset_map import OffsetMap
from tailrace.targets.kafka.translation import Translation, earliest_of
from tailrace.targets.kafka.walks import Count, Walk
from tailrace.wire.layout import Layout
from tailrace.wire.produce import Written

KINDS = ["handovers", "shared", "crashes", "first release", "at least once", "both"]
OWN, OTHER = 7, 8


@dataclass
class Batch:
    base: int
    #: The source offsets of its records. None for a marker, an aborted batch or another's.
    sources: list | None
    size: int
    producer: int
    sequence: int = 0
    is_foreign: bool = False


class Target:
    def __init__(self, transactional=True, first_release=False):
        self.transactional, self.first_release = transactional, first_release
        self.producer = OWN if transactional else -1
        self.batches, self.map, self.now = [], {}, 0
        self.end = self.earliest = 0
        self.position = Position(0, "a", target_id="b", target_epoch=0)
        self.writer = self.new_writer()

    def new_writer(self):
        self.expected, self.sequence = -1, 0
        return OffsetMap("g", TopicPartition("t", 0), self.position, self.producer)

    def append(self, sources=None, size=1):
        size = len(sources) if sources else size
        self.batches.append(Batch(self.end, sources, size, self.producer, self.sequence))
        self.sequence += len(sources or ())
        self.end += size
        return self.batches[-1].base

    def append_foreign(self, size, producer=OTHER):
        self.batches.append(Batch(self.end, None, size, producer, is_foreign=True))
        self.end += size

    def write(self, batches, writer):
        written = [Written(np.array(batch), self.append(batch)) for batch in batches]
        if not self.first_release:
            return dict(writer.records(written, self.now))
        anchors = []
        for offsets, target in written:
            for row, offset in enumerate(offsets.tolist()):
                if offset != self.expected:
                    anchors.append((offset, target + row))
                self.expected = offset + 1
        if not anchors:
            return {}
        sources, targets = np.diff(anchors, axis=0, prepend=0).T.tolist()
        value = {"tailrace": 1, "source_steps": sources, "target_steps": targets}
        return {targets[0]: orjson.dumps(value)}

    def commit(self, *batches):
        self.map |= self.write(batches, self.writer)
        self.position = replace(self.position, offset=batches[-1][-1] + 1, target_offset=self.end)
        if self.transactional:
            self.append()

    def release(self):
        self.map |= self.writer.release()

    def go_on(self, **changes):
        self.release()
        self.position = replace(self.position, era=self.position.era + 1, **changes)
        self.writer = self.new_writer()

    def clean(self, rng, share=0.4):
        """A cleaner never removes a record and keeps an earlier copy of it."""
        kept, removed = [], set()
        for batch in reversed(self.batches):
            if rng.random() < share or removed.intersection(batch.sources or ()):
                removed.update(batch.sources or ())
            else:
                kept.append(batch)
        self.batches = kept[::-1]

    def trim(self, rng=None):
        """With `rng`, it may see only some entries, and stops part of the way."""
        filled = [(b.base, b.base + b.size) for b in self.batches if b.sources or b.is_foreign]
        swept = pruning.Swept(self.earliest, self.end, np.array(filled, np.int64).reshape(-1, 2))
        stored = {key: offset_map.decode(value) for key, value in self.map.items()}
        is_all = not rng or rng.random() < 0.5
        stored = {key: entry for key, entry in stored.items() if is_all or rng.random() < 0.6}
        logs = self.position.target_id, self.earliest, swept
        added, removed, _ = pruning.prune(stored, *logs, is_all=is_all)
        steps = added + [(key, None) for key in removed]
        for key, value in steps[: rng.randint(0, len(steps)) if rng else None]:
            self.map.pop(key, None)
            self.map |= {key: value} if value else {}

    @property
    def runs(self):
        return sum(len(offset_map.decode(value).runs) for value in self.map.values())

    def copy(self):
        return Copy(
            "g", list(map(offset_map.decode, self.map.values())), self.position, self.earliest
        )

    def settle(self, found):
        if not isinstance(found, Walk):
            return found
        answer = self.walk(replace(found))
        if answer.doubt == translation.CLEANED:
            return self.walk(replace(found, leaps=False))
        return answer

    def walk(self, found):
        for batch in self.batches:
            if (after := batch.base + batch.size) > max(found.start, self.earliest):
                is_data = bool(batch.sources or batch.is_foreign)
                span = [batch.base, after, is_data, batch.producer, batch.sequence]
                if answer := found.take(Layout(np.array([span]), after)):
                    return answer
        return found.finish()

    def translate(self, offset):
        return self.settle(self.copy().to_target(offset))

    def copies(self):
        """Pairs of target offset and source offset."""
        return [
            (batch.base + row, source)
            for batch in self.batches
            for row, source in enumerate(batch.sources or ())
        ]

    def read(self, start):
        return [source for at, source in self.copies() if at >= max(start, self.earliest)]


def simulate(rng, kind):
    target = Target(kind not in ("at least once", "both"), kind in ("first release", "both"))
    crashes = kind not in ("handovers", "shared")
    gaps = rng.choice([0, 0.02, 0.3])
    source = [offset for offset in range(rng.randrange(5), 100) if rng.random() >= gaps]
    target.writer.is_compacted = kind != "shared"
    zombie = None
    while unread := [offset for offset in source if offset >= target.position.offset]:
        sizes = np.cumsum([0, *(rng.randrange(1, 6) for _ in range(rng.randrange(1, 3)))])
        batches = list(filter(None, (unread[a:b] for a, b in pairwise(sizes))))
        target.now += rng.choice([1, 1, 30])
        if kind == "shared" and target.position.offset and rng.random() < 0.5:
            target.append_foreign(rng.randrange(1, 4), rng.choice([OTHER, -1]))
        if zombie and rng.random() < 0.3:
            target.map |= target.write(*zombie)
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
            target.map |= anchors if rng.random() < 0.5 else {}
        target.writer = target.new_writer()
        target.writer.is_compacted = kind != "shared"
    if not crashes:
        target.release()
    return target


def worlds(kind, cleaned):
    """Each target, with its copies as they were before anything was removed."""
    for seed in range(24):
        rng = random.Random(seed)
        target = simulate(rng, kind)
        copies = target.copies()
        if cleaned:
            target.clean(rng, rng.choice([0.4, 0.8]))
        if seed % 3 == 0:
            target.earliest = rng.choice(target.batches).base
        if seed % 2:
            target.trim(rng)
            target.trim(rng)
        yield seed, target, copies


@pytest.fixture(autouse=True)
def small_entries_are_joined_soon(monkeypatch):
    monkeypatch.setattr(pruning, "MANY", 3)


@pytest.mark.parametrize("cleaned", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_forward_no_record_is_skipped_and_none_is_read_again_unless_that_is_said(kind, cleaned):
    for seed, target, _ in worlds(kind, cleaned):
        kept, copy = target.read(0), target.copy()
        for offset in range(target.position.offset + 1):
            found = target.settle(copy.to_target(offset))
            read, unread = target.read(found.offset), [n for n in kept if n >= offset]
            assert found.offset <= target.end
            assert set(read) >= set(unread), (seed, offset)
            if target.transactional and (kind in KINDS[:3] or not (cleaned or target.earliest)):
                assert found.doubt is None, (seed, offset)
            if target.transactional and not found.doubt:
                assert read == unread, (seed, offset)


@pytest.mark.parametrize("cleaned", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_back_no_record_is_skipped_and_none_is_read_again_unless_that_is_said(kind, cleaned):
    for seed, target, copies in worlds(kind, cleaned):
        copy, everything = target.copy(), {source for _, source in copies}
        survivors = {at for at, _ in target.copies() if at >= target.earliest}
        for offset in range(target.end + 1):
            found = target.settle(copy.to_source(offset))
            unread = everything - {source for at, source in copies if at < offset}
            read = {source for source in everything if source >= found.offset}
            assert read >= unread, (seed, offset)
            if target.transactional and not found.doubt:
                assert read == unread, (seed, offset)
            is_intact = not (cleaned or target.earliest) and offset >= copies[0][0]
            if kind in KINDS[:3] and (is_intact or offset in survivors):
                assert found.doubt is None, (seed, offset)


@pytest.mark.parametrize("seed", range(30))
def test_a_new_era_voids_what_either_log_has_lost(seed):
    rng, target = random.Random(seed), Target()
    #: The target offset of each record of the source's present log.
    homes = {}
    for _ in range(rng.randrange(10, 30)):
        at, event = target.position.offset, rng.random()
        if event < 0.7 or not homes:
            sources = list(range(at, at + rng.randrange(1, 5)))
            homes |= {source: target.end + row for row, source in enumerate(sources)}
            target.commit(sources)
        elif event < 0.8:
            target.go_on(offset=(cut := rng.choice(list(homes))))
            homes = {source: home for source, home in homes.items() if source < cut}
        elif event < 0.9:
            firsts = [s for s, home in homes.items() if any(b.base == home for b in target.batches)]
            cut = rng.choice(firsts)
            target.end = homes[cut]
            target.batches = [batch for batch in target.batches if batch.base < target.end]
            target.go_on(offset=cut, target_offset=target.end)
            homes = {source: home for source, home in homes.items() if source < cut}
        else:
            target.trim(rng)
    for _ in range(3):
        for source, home in homes.items():
            assert target.translate(source) == Translation(home)
            assert target.settle(target.copy().to_source(home)).offset == source
        target.trim()


def test_a_recreated_source_is_translated_within_its_own_part_of_the_copy():
    target = Target()
    target.commit([0, 1], [50, 51])
    target.commit([52])
    late = target.writer.release()
    target.go_on(offset=5, topic_id="another")
    target.commit([5, 6, 7])
    target.map |= late
    assert [target.translate(offset)[:2] for offset in (2, 6)] == [(7, None), (8, None)]
    assert target.copy().to_source(1) == Translation(0, translation.UNMAPPED)
    target.trim()
    assert target.runs == 4
    target.earliest = 7
    target.trim()
    assert target.runs == 1


def test_a_checkpoint_from_before_a_truncation_counts_only_up_to_it():
    target = Target()
    target.commit(list(range(10)))
    target.go_on(offset=6)
    assert target.copy().surviving(9, era=0) == 6
    target.commit([6, 7, 8, 9])
    assert [target.copy().surviving(*each) for each in ((9, 0), (4, 0), (9, 1))] == [6, 4, 9]


def test_trimming_leaves_a_compacted_copy_a_run_or_two_for_each_batch_left():
    target = Target()
    for offset in range(3000):
        target.now += 0.01
        target.commit([offset])
    target.release()
    assert sum(map(len, target.map.values())) < 7 * 3000
    target.batches = target.batches[::200]
    target.trim()
    assert target.runs <= 2 * len(target.batches)
    for at, source in target.copies():
        assert (target.translate(source), target.copy().to_source(at)) == (
            Translation(at),
            Translation(source),
        )


def test_trimming_joins_the_entries_of_a_source_with_many_gaps_and_then_rests():
    target = Target()
    for offset in range(0, 200, 2):
        target.commit([offset])
    target.earliest = 100
    target.trim()
    trimmed = dict(target.map)
    target.trim()
    assert (len(trimmed), target.runs, target.map) == (1, 50, trimmed)
    target.position = replace(target.position, target_id="recreated")
    target.trim()
    assert not target.map


def test_a_copy_with_no_cleaner_keeps_a_small_map_and_stays_exact(monkeypatch):
    monkeypatch.setattr(offset_map, "MAX_DISTANCE", 100)
    target = Target()
    target.writer.is_compacted = False
    for offset in range(250):
        target.now += 1
        target.commit([offset])
    assert target.runs == 3
    assert [target.writer.is_due(target.now + wait) for wait in (100, 600)] == [False, True]
    for offset in range(250):
        found = target.translate(offset)
        assert (target.read(found.offset), found.doubt) == (list(range(offset, 250)), None)


def test_a_count_passes_a_hole_in_which_sequence_numbers_wrap_around():
    count = Count(10, 100, OWN, 2**31 - 2, 6, 6)
    assert count.take(Layout(np.array([[20, 25, True, OWN, 3]]), 25)) == Translation(21)


def test_a_search_reads_few_of_the_batches_since_its_anchor(monkeypatch):
    target, taken, take = Target(), [], Walk.take
    target.writer.is_compacted = False
    for offset in range(1000):
        target.commit([offset])
    monkeypatch.setattr(Walk, "take", lambda *given: taken.append(1) or take(*given))
    assert target.translate(900) == Translation(1800)
    assert target.settle(target.copy().to_source(1801)) == Translation(901)
    assert len(taken) < 30


def test_trimming_rests_with_entries_of_many_producers():
    target = Target()
    for offset in range(10):
        target.producer += 1
        target.writer = target.new_writer()
        target.commit([offset])
    before = dict(target.map)
    target.trim()
    assert target.map == before


def test_entries_that_name_no_producer_are_translated_by_their_runs_and_by_counting():
    target = Target()
    for sources in ([3, 4], [5, 6], [9], [10, 11]):
        target.commit(sources)
    value = b'{"tailrace":1,"source_steps":[%d],"target_steps":[%d],"lengths":[%d],'
    value += b'"logs":["a","b"]}'
    target.map = {0: value % (3, 0, 2), 6: value % (9, 6, 1)}
    for _ in range(2):
        assert [target.translate(source) for _, source in target.copies()] == [
            Translation(at) for at, _ in target.copies()
        ]
        assert target.copy().to_source(1) == Translation(4)
        target.trim()


def test_the_way_back_from_a_copy_that_got_no_records_passes_none():
    target = Target()
    target.position = replace(target.position, offset=50)
    assert target.copy().to_source(0) == Translation(0, translation.EMPTY)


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
    assert target.copy().to_source(1) == Translation(0, translation.UNMAPPED)


def test_a_mixed_log_is_exact_only_if_nothing_read_lies_after_the_answer():
    assert earliest_of(Translation(5), Translation(9, floor=5)) == Translation(5)
    assert earliest_of(Translation(9, floor=6), Translation(5)) == Translation(5, translation.MIXED)
    assert earliest_of(Translation(9), Translation(5)) == Translation(5, translation.MIXED)


def test_a_source_without_gaps_adds_a_record_a_minute_to_the_map():
    target = Target()
    for number in range(600):
        target.now += 0.5
        target.commit([number])
    assert len(target.map) == 5


def test_a_newer_map_is_refused():
    with pytest.raises(Fatal, match="format version 2"):
        offset_map.decode(b'{"tailrace":2}')

"""Translating an offset of a source to its copy, and back.

Either way, the answer is the place of the first copied record at or after the offset. Where that
is not known, the answer lies before it: a consumer re-reads, and never skips.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tailrace.core.positions import Position
from tailrace.targets.kafka.anchors import SOURCE, TARGET, Anchors, Cut, by_logs, same_logs
from tailrace.targets.kafka.offset_map import Entry
from tailrace.wire.layout import Layout

AHEAD = "it is ahead of the mirror"
CLEANED = "the target has removed batches that the offset map does not describe"
DOUBLED = "the mirror copied at least once"
MIXED = "both clusters' records are mixed there, in another order on each"
REWOUND = "a log was truncated after its checkpoint"
SHARED = "the mirror's records cannot be told from those of other writers"
UNMAPPED = "the target holds records from before the offset map"


class Translation(NamedTuple):
    offset: int
    #: Why a consumer that starts there may read some records again. None if it will not.
    doubt: str | None = None
    #: If it is known: the mirror's records that have been read all lie below this.
    floor: int | None = None


def earliest_of(one: Translation, other: Translation) -> Translation:
    """For a log that holds copies and records of its own, given the first unread one of each."""
    first, second = sorted((one, other), key=lambda each: each.offset)
    has_read_none_since = first.offset >= (second.offset if second.floor is None else second.floor)
    return Translation(first.offset, first.doubt or (None if has_read_none_since else MIXED))


@dataclass
class Walk(ABC):
    """A search of the target's batches, from `at` up to `end`, for the answer."""

    at: int
    end: int
    #: The offset of a record by the one producer of the mirror's records here, or None.
    witness: int | None
    _producer: int | None = field(default=None, init=False)

    @property
    def start(self) -> int:
        return self.at if self.witness is None else self.witness

    def take(self, layout: Layout) -> Translation | None:
        """Go through the next batches. None if more are needed."""
        for first, after, is_data, producer in layout.spans.tolist():
            if self.witness is not None and first <= self.witness < after and producer >= 0:
                self._producer = producer
            first, after = max(first, self.at), min(after, self.end)
            if first >= after:
                continue
            if first > self.at:
                self._pass_hole(first)
            may_be_own = is_data and self._producer in (None, producer)
            if may_be_own and (found := self._pass_records(first, after, producer)):
                return found
            self.at = after
        return self.finish() if layout.end >= self.end else None

    def finish(self) -> Translation:
        """The answer if there are no more batches."""
        if self.at < self.end:
            self._pass_hole(self.end)
        return self._at_end()

    @abstractmethod
    def _pass_hole(self, after: int) -> None:
        """It may have held records, or markers and aborted batches."""

    @abstractmethod
    def _pass_records(self, first: int, after: int, producer: int) -> Translation | None: ...

    @abstractmethod
    def _at_end(self) -> Translation: ...


@dataclass
class Count(Walk):
    """Finds a target offset. Counting a record that is not the mirror's only makes it early."""

    #: How many copied records lie between `at` and the answer: at least, and at most.
    least: int
    most: int
    #: Why the two may differ.
    doubt: str = CLEANED
    #: Whether the answer is the very record that was sought, and so as good as an anchor.
    is_proven: bool = field(default=False, init=False)
    _writers: set[int] = field(default_factory=set, init=False)

    def shortened(self, offset: int, proven: Mapping[int, int]) -> "Count | Translation":
        """`proven` has the target offsets of some source offsets. `offset` is the one sought."""
        usable = (at for at in proven.items() if at[0] <= offset and self.at <= at[1] < self.end)
        if not (nearest := max(usable, default=None)):
            return self
        source, target = nearest
        between = offset - source - 1
        return (
            Count(target + 1, self.end, target, between, between)
            if between >= 0
            else Translation(target)
        )

    def _pass_hole(self, after: int) -> None:
        self.least -= after - self.at

    def _pass_records(self, first: int, after: int, producer: int) -> Translation | None:
        has_counted = bool(self._writers) or self.least > 0
        self._writers.add(producer)
        if (passed := max(0, self.least)) >= after - first:
            self.least -= after - first
            self.most -= after - first
            return None
        self.is_proven = self._producer is not None and self.least == self.most
        return Translation(
            first + passed, self.doubt if self.most > passed else self._blur(has_counted)
        )

    def _blur(self, has_counted: bool) -> str | None:
        """Why the records that were counted may not all be first copies."""
        if self._writers == {-1}:
            return DOUBLED
        has_lost_witness = self.witness is not None and self._producer is None
        return SHARED if len(self._writers) > 1 or (has_counted and has_lost_witness) else None

    def _at_end(self) -> Translation:
        return Translation(self.end)


@dataclass
class Tally(Walk):
    """Finds a source offset. Counting a record that is not the mirror's would skip one."""

    #: The target offset in question.
    stop: int
    #: The source offset after the records so far, and that of the record at `end`.
    source: int
    limit: int
    #: The target offset after the last record that was counted.
    counted_to: int
    _doubt: str | None = field(default=None, init=False)
    _has_holes: bool = field(default=False, init=False)

    def _pass_hole(self, after: int) -> None:
        self._has_holes = True
        if self.at < self.stop:
            self._doubt = CLEANED

    def _pass_records(self, first: int, after: int, producer: int) -> Translation | None:
        if self._producer is None:
            doubt = DOUBLED if producer < 0 else SHARED if self.witness is None else CLEANED
            return self._answer(self._doubt or (doubt if first < self.stop else None))
        if first < self.stop:
            self.counted_to = min(after, self.stop)
            self.source += self.counted_to - first
        return self._answer(self._doubt) if after > self.stop else None

    def _at_end(self) -> Translation:
        if self._has_holes:
            return self._answer(self._doubt)
        return Translation(self.limit, floor=min(self.source, self.limit))

    def _answer(self, doubt: str | None) -> Translation:
        return (
            Translation(self.limit)
            if self.source >= self.limit
            else Translation(self.source, doubt)
        )


@dataclass
class Pass(Walk):
    """Finds the first record that is not one of some producers'."""

    producers: Collection[int]

    def _pass_hole(self, after: int) -> None:
        """It holds nothing to read."""

    def _pass_records(self, first: int, after: int, producer: int) -> Translation | None:
        return None if producer in self.producers else Translation(first)

    def _at_end(self) -> Translation:
        return Translation(self.end)


class Copy:
    """What one mirror has written to one partition."""

    def __init__(
        self, group: str, entries: Sequence[Entry], position: Position, earliest: int
    ) -> None:
        """`position` must have been read before the map. `earliest` is the target log's start."""
        self.group, self.position, self.earliest = group, position, earliest
        groups, logs = by_logs(entries), (position.topic_id, position.target_id)
        own = next((groups[each] for each in groups if same_logs(each, logs)), [])
        latest = Cut(position.era, position.offset, position.target_offset)
        self.anchors = Anchors([entries[index] for index in own], latest)
        self._follows_another_source = any(
            same_logs(each, ("", logs[1])) and not same_logs(each, logs) for each in groups
        )

    def to_target(self, offset: int, *, is_two_way: bool = False) -> Translation | Count:
        anchors, mirror, earliest = self.anchors, self.position, self.earliest
        doubt = AHEAD if offset > mirror.offset else None
        if offset >= mirror.offset:
            return Translation(mirror.target_offset, doubt)
        following = anchors.following(SOURCE, offset)
        _, end = self._start_of(following)
        if following == 0:
            if self._follows_another_source or (is_two_way and anchors.is_whole):
                return Translation(end, floor=0)
            count = Count(earliest, end, None, 0, end, UNMAPPED)
        else:
            source, target, length, witness = self._run(following - 1)
            if (beyond := offset - source - length) < 0:
                return Translation(target + offset - source)
            deleted = max(0, earliest - target - length)
            count = Count(target + length + deleted, end, witness, beyond - deleted, beyond)
        return count if count.at < end else Translation(end)

    def to_source(self, offset: int, *, is_two_way: bool = False) -> Translation | Tally:
        anchors, mirror = self.anchors, self.position
        if offset >= mirror.target_offset:
            return Translation(mirror.offset, floor=self._source_floor())
        following = anchors.following(TARGET, offset)
        limit, end = self._start_of(following)
        if following == 0:
            if is_two_way and anchors.is_whole:
                return Translation(limit, floor=0)
            return Translation(0, UNMAPPED if limit else None)
        source, target, length, witness = self._run(following - 1)
        if offset < target + length or source + length >= limit:
            return Translation(min(limit, source + min(length, offset - target)))
        return Tally(target + length, end, witness, offset, source + length, limit, target + length)

    def before(self, end: int) -> tuple[int, int] | Tally | None:
        """The source and target offsets after the last record below `end`, where the log stops."""
        following = self.anchors.following(TARGET, end - 1)
        if following == 0:
            return None
        source, target, length, witness = self._run(following - 1)
        if end <= target + length:
            return source + end - target, end
        limit, _ = self._start_of(following)
        return Tally(target + length, end, witness, end, source + length, limit, target + length)

    def surviving(self, offset: int, era: int) -> int:
        """How much of a source offset from an earlier era still means the same."""
        return min([offset, *(cut.source for cut in self.anchors.cuts if cut.era > era)])

    def _source_floor(self) -> int:
        mirror = self.position
        if not len(self.anchors):
            return mirror.offset if mirror.target_offset else 0
        source, target, length, _ = self._run(len(self.anchors) - 1)
        return min(mirror.offset, source + max(length, mirror.target_offset - target))

    def _run(self, index: int) -> tuple[int, int, int, int | None]:
        source, target, length, entry = self.anchors.runs[index].tolist()
        tells = length and self.anchors.entries[entry].label.one_producer
        return source, target, length, target + length - 1 if tells else None

    def _start_of(self, index: int) -> tuple[int, int]:
        """The map may reach further than the position, which was read before it."""
        mirror = self.position
        if index == len(self.anchors):
            return mirror.offset, mirror.target_offset
        source, target, _, _ = self._run(index)
        return min(source, mirror.offset), min(target, mirror.target_offset)

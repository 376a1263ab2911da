"""Searching the target's batch headers for what the offset map does not hold."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field

from tailrace.targets.kafka.translation import CLEANED, DOUBLED, SHARED, Translation
from tailrace.wire.layout import SEQUENCES, Layout


@dataclass
class Walk(ABC):
    """A search of the target's batches, from `at` up to `end`, for the answer."""

    at: int
    end: int
    #: The producer of the mirror's records here, as in `Label`.
    producer: int | None
    #: The sequence number of its next record, if the holes held none.
    sequence: int
    #: Whether to leave batches unread. Like those removed, they make a hole.
    leaps: bool = field(default=True, kw_only=True)
    #: How many offsets the holes since its last batch take up.
    _holes: int = field(default=0, init=False)
    _is_numbered: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        self._is_numbered = self._is_marked

    @property
    def _is_marked(self) -> bool:
        return self.producer is not None and self.producer >= 0

    @property
    def start(self) -> int:
        """Where to read on."""
        return self.at + max(0, self._leap()) if self.leaps and self._is_numbered else self.at

    def take(self, layout: Layout) -> Translation | None:
        """Go through the next batches. None if more are needed."""
        for base, after, is_data, producer, sequence in layout.spans.tolist():
            first, after = max(base, self.at), min(after, self.end)
            if first >= after:
                continue
            self._skip_to(first)
            if is_data and self.producer in (None, producer):
                if self._is_numbered:
                    self._number(sequence + first - base, after - first)
                if found := self._pass_records(first, after, producer):
                    return found
            self.at = after
        return self.finish() if layout.end >= self.end else None

    def finish(self) -> Translation:
        """The answer if there are no more batches."""
        self._skip_to(self.end)
        return self._at_end()

    def _skip_to(self, offset: int) -> None:
        if offset > self.at:
            self._holes += offset - self.at
            self._pass_hole(offset)

    def _number(self, sequence: int, count: int) -> None:
        removed = (sequence - self.sequence) % SEQUENCES
        # Records whose runs an era has voided may be of another epoch.
        self._is_numbered = removed <= self._holes
        if self._is_numbered and self._holes:
            self._fill_holes(removed)
            self._holes = 0
        self.sequence = sequence + count

    def _leap(self) -> int:
        """How many offsets are sure to lie before the answer."""
        return 0

    def _pass_hole(self, after: int) -> None:  # noqa: B027
        """It may have held records, or markers and aborted batches."""

    def _fill_holes(self, records: int) -> None:  # noqa: B027
        """The holes since the mirror's last batch held this many of its records."""

    @abstractmethod
    def _pass_records(self, first: int, after: int, producer: int) -> Translation | None: ...

    def _at_end(self) -> Translation:
        return Translation(self.end)


@dataclass
class Count(Walk):
    """Finds a target offset. Counting a record that is not the mirror's only makes it early."""

    #: How many copied records lie between `at` and the answer: at least, and at most.
    least: int
    most: int
    #: Why the two may differ.
    doubt: str = CLEANED
    _writers: set[int] = field(default_factory=set, init=False)

    def _leap(self) -> int:
        return self.least

    def _pass_hole(self, after: int) -> None:
        self.least -= after - self.at

    def _fill_holes(self, records: int) -> None:
        self.least = self.most = self.most - records

    def _pass_records(self, first: int, after: int, producer: int) -> Translation | None:
        self._writers.add(producer)
        if (passed := max(0, self.least)) >= after - first:
            self.least -= after - first
            self.most -= after - first
            return None
        return Translation(first + passed, self.doubt if self.most > passed else self._blur())

    def _blur(self) -> str | None:
        """Why the records that were counted may not all be first copies."""
        return DOUBLED if self._writers == {-1} else SHARED if len(self._writers) > 1 else None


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
    #: How many of the holes' offsets lie at or after `stop`.
    _holes_ahead: int = field(default=0, init=False)

    def _leap(self) -> int:
        return self.stop - 1 - self.at

    def _pass_hole(self, after: int) -> None:
        self._holes_ahead += max(0, after - max(self.at, self.stop))
        if self.at < self.stop:
            self._doubt = CLEANED

    def _fill_holes(self, records: int) -> None:
        behind = max(0, records - self._holes_ahead)
        self.source += behind
        if behind == min(records, self._holes - self._holes_ahead):
            self._doubt = None

    def _pass_records(self, first: int, after: int, producer: int) -> Translation | None:
        if not self._is_marked:
            doubt = DOUBLED if producer < 0 else SHARED
            return self._answer(self._doubt or (doubt if first < self.stop else None))
        if first < self.stop:
            self.counted_to = min(after, self.stop)
            self.source += self.counted_to - first
        return self._answer(self._doubt) if after > self.stop else None

    def _at_end(self) -> Translation:
        if self._holes:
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

    def _pass_records(self, first: int, after: int, producer: int) -> Translation | None:
        return None if producer in self.producers else Translation(first)

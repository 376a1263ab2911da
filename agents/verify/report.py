"""What a verification has found so far. It holds offsets and counts, and no record's contents."""

import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from pyroaring import BitMap64

from tailrace.agents.verify.offsets import Offsets, as_set
from tailrace.core.positions import TopicPartition

Problem = Literal["missing", "doubled", "changed", "reordered", "unexpected"]
PROBLEMS: tuple[Problem, ...] = get_args(Problem)
#: What other settings, or another run of a transform, could have caused.
OF_CONTENT: tuple[Problem, ...] = ("missing", "changed", "unexpected")
#: Why a source record is rightly not in the target.
Absence = Literal["filtered", "bad", "dead_letter", "superseded", "compacted", "expired", "echo"]
#: Why a row of the target is rightly there, though no record in scope accounts for it.
Presence = Literal["outside", "compacted", "foreign"]

MAX_TEXTS = 1000
MAX_PLACES = 1000


class Doubt(NamedTuple):
    why: str
    problems: Collection[Problem]
    #: None is every offset, and also the rows that name none.
    offsets: range | None


@dataclass
class Tally:
    """Of one source partition."""

    span: range
    #: The committed records of the span that have been read.
    read: BitMap64 = field(default_factory=BitMap64)
    compared: BitMap64 = field(default_factory=BitMap64)
    unchecked: BitMap64 = field(default_factory=BitMap64)
    absent: dict[Absence, BitMap64] = field(default_factory=lambda: defaultdict(BitMap64))
    #: By kind, and by the table, topic or object in which they were found.
    problems: dict[tuple[Problem, str], BitMap64] = field(
        default_factory=lambda: defaultdict(BitMap64)
    )
    doubts: list[Doubt] = field(default_factory=list)

    def having(self, *kinds: str) -> BitMap64:
        found = (offsets for (kind, _), offsets in self.problems.items() if kind in kinds)
        return BitMap64.union(BitMap64(), *found)


class Report:
    """Any thread may add to it. `where` names a table, topic or object."""

    def __init__(self, spans: Mapping[TopicPartition, range]) -> None:
        self.tallies = {tp: Tally(span) for tp, span in spans.items()}
        #: Rows of the target that name no source offset, by what is wrong and where.
        self.strays: Counter[tuple[Problem, str]] = Counter()
        self.present: Counter[Presence] = Counter()
        self.gaps: dict[tuple[str, TopicPartition | None], BitMap64] = defaultdict(BitMap64)
        self.notes: dict[str, None] = {}
        self.source_records = self.target_rows = 0
        self.lock = threading.RLock()
        self._places: set[str] = set()

    def read(self, tp: TopicPartition, offsets: Offsets) -> None:
        members = as_set(offsets)
        with self.lock:
            read = self.tallies[tp].read
            self.source_records += len(members) - read.intersection_cardinality(members)
            read |= members

    def read_back(self, rows: int) -> None:
        with self.lock:
            self.target_rows += rows

    def compared(self, tp: TopicPartition, offsets: Offsets) -> None:
        """A record that is read, and neither compared nor accounted for, counts as unchecked."""
        with self.lock:
            self.tallies[tp].compared |= as_set(offsets)

    def absent(self, why: Absence, tp: TopicPartition, offsets: Offsets) -> None:
        """Offsets that were not read as part of the span are ignored."""
        with self.lock:
            self.tallies[tp].absent[why] |= as_set(offsets)

    def explained(self, why: Presence, rows: int) -> None:
        with self.lock:
            self.present[why] += rows

    def problem(self, kind: Problem, tp: TopicPartition, offsets: Offsets, where: str = "") -> None:
        if len(offsets):
            with self.lock:
                self.tallies[tp].problems[kind, self._place(where)] |= as_set(offsets)

    def having(self, kind: Problem, tp: TopicPartition) -> BitMap64:
        with self.lock:
            return self.tallies[tp].having(kind)

    def stray(self, kind: Problem, rows: int, where: str = "") -> None:
        if rows:
            with self.lock:
                self.strays[kind, self._place(where)] += rows

    def unchecked(
        self, why: str, tp: TopicPartition | None = None, offsets: Offsets = range(0)
    ) -> None:
        """The verdict can no longer be ok. Problems at these offsets are not reported."""
        with self.lock:
            if len(self.gaps) >= MAX_TEXTS and (why, tp) not in self.gaps:
                why = "there is more that could not be checked"
            self.gaps[why, tp] |= (members := as_set(offsets))
            if tp in self.tallies:
                self.tallies[tp].unchecked |= members

    def doubt(
        self,
        why: str,
        tp: TopicPartition | None = None,
        offsets: range | None = None,
        problems: Collection[Problem] = PROBLEMS,
    ) -> None:
        """Such problems there, if any turn up, have an innocent cause: they count as unchecked."""
        with self.lock:
            for each in [tp] if tp else self.tallies:
                self.tallies[each].doubts.append(Doubt(why, problems, offsets))

    def note(self, text: str) -> None:
        """A limit of the comparison that leaves the verdict alone."""
        with self.lock:
            if len(self.notes) < MAX_TEXTS:
                self.notes[text] = None

    def _place(self, where: str) -> str:
        if len(self._places) < MAX_PLACES:
            self._places.add(where)
        return where if where in self._places else ""

"""One partition's entries in the offset map, reduced to the runs that hold."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tailrace.core.kernels import Int64s
from tailrace.targets.kafka.offset_map import Entry

#: The columns of a run. The last is the index of its entry.
SOURCE, TARGET, LENGTH, SEQUENCE, ENTRY = range(5)


class Cut(NamedTuple):
    """Where an era begins. What earlier ones say from either offset on is void."""

    era: int
    source: int
    target: int


def may_be_same(one_id: str, other_id: str) -> bool:
    return not (one_id and other_id) or one_id == other_id


def same_logs(one: Sequence[str], other: Sequence[str]) -> bool:
    return all(map(may_be_same, one, other))


def by_logs(entries: Iterable[Entry]) -> dict[tuple[str, str], list[int]]:
    """The indexes of the entries for each pair of logs. Those with no ids join the first pair."""
    groups: dict[tuple[str, str], list[int]] = {}
    for index, entry in enumerate(entries):
        logs = entry.label.logs
        if logs not in groups:
            known = next((each for each in groups if same_logs(each, logs)), logs)
            logs = (known[0] or logs[0], known[1] or logs[1])
            groups[logs] = groups.pop(known, [])
        groups[logs].append(index)
    return groups


class Anchors:
    """The runs between one pair of logs, ascending on both sides.

    The order of entries only decides which of two equal runs stands: the later one's.
    """

    def __init__(self, entries: Sequence[Entry], latest: Cut | None = None) -> None:
        """`latest` is where the mirror stands. It begins its era if that has no entry yet."""
        self.entries = entries
        self.cuts: list[Cut] = []
        sizes = [len(entry.runs) for entry in entries]
        runs = np.empty((sum(sizes), ENTRY + 1), np.int64)
        if entries:
            runs[:, :SEQUENCE] = np.concatenate([entry.runs for entry in entries])
            runs[:, SEQUENCE] = np.concatenate([entry.sequences for entry in entries])
            runs[:, ENTRY] = np.repeat(np.arange(len(entries)), sizes)
        eras = np.repeat([entry.label.era for entry in entries], sizes)
        for era in sorted({entry.label.era for entry in entries} - {0}):
            self.cuts.append(Cut(era, *runs[eras == era, :LENGTH].min(axis=0).tolist()))
        if latest and latest.era > self.era:
            self.cuts.append(latest)
        for cut in self.cuts:
            room = np.minimum(cut.source - runs[:, SOURCE], cut.target - runs[:, TARGET])
            clipped = np.where(room > 0, np.minimum(room, runs[:, LENGTH]), -1)
            runs[:, LENGTH] = np.where(eras < cut.era, clipped, runs[:, LENGTH])
        self.runs = _first_copies(runs[runs[:, LENGTH] >= 0])
        self._columns = np.ascontiguousarray(self.runs[:, :LENGTH].T)

    def __len__(self) -> int:
        return len(self.runs)

    @property
    def era(self) -> int:
        return self.cuts[-1].era if self.cuts else 0

    @property
    def is_whole(self) -> bool:
        """Whether the mirror has written nothing before the first run."""
        return bool(len(self)) and self.entries[self.runs[0, ENTRY]].label.opens

    def following(self, side: int, offset: int) -> int:
        """The index of the first run that starts after an offset of the source or the target."""
        return int(self._columns[side].searchsorted(offset, "right"))


def _first_copies(runs: Int64s) -> Int64s:
    """Of a record that was copied twice, only the first copy is sure to be followed by all later
    records."""
    if (np.diff(runs[:, :LENGTH], axis=0) > 0).all():
        return runs
    runs = runs[np.lexsort((runs[:, ENTRY], runs[:, LENGTH], -runs[:, TARGET], runs[:, SOURCE]))]
    soonest = np.minimum.accumulate(runs[::-1, TARGET])[::-1]
    runs = runs[np.append(runs[:-1, TARGET] < soonest[1:], True)]
    return runs[np.diff(runs[:, SOURCE], prepend=-1) > 0]

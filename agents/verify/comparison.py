"""What the comparisons share: two spills, settled a range of keys at a time."""

import threading
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from tailrace.agents.verify import spill
from tailrace.agents.verify.report import MAX_PLACES, Presence, Problem, Report
from tailrace.agents.verify.spill import NO_ROWS, Rows, Spill, halves, joined, key_ranges
from tailrace.core.columns import rows_by
from tailrace.core.compute import compute
from tailrace.core.kernels import Flags, Int64s
from tailrace.core.positions import TopicPartition


class Crowded(Exception):
    """A range has too many distinct keys for memory. Nothing of it has been reported yet."""


class Distinct(NamedTuple):
    """The last row of each key, in the order of the keys, and how many rows had that key."""

    rows: Rows
    keys: Any
    counts: Int64s

    def find(self, rows: Rows) -> Int64s:
        """The place of each row's key, or -1."""
        if not len(self.keys):
            return np.full(len(rows), -1)
        places = np.minimum(self.keys.searchsorted(rows["key"]), len(self.keys) - 1)
        return np.where(self.keys[places] == rows["key"], places, -1)


def distinct(chunks: Iterator[Rows], *, by_source: bool = False) -> Distinct:
    """With `by_source`, a key has a row for each source."""
    rows, counts = NO_ROWS, np.empty(0, np.int64)
    for chunk in filter(len, chunks):
        if len(rows) > 2 * spill.CHUNK and rows["key"][0] != rows["key"][-1]:
            raise Crowded
        rows, counts = joined([rows, chunk]), np.concatenate([counts, np.ones(len(chunk), int)])
        order = np.lexsort([rows["source"], rows["key"]] if by_source else [rows["key"]])
        is_last = np.diff(rows["key"][order]) != 0
        if by_source:
            is_last |= np.diff(rows["source"][order]) != 0
        lasts = np.flatnonzero(np.append(is_last, True))
        rows, counts = rows.take(order[lasts]), np.diff(counts[order].cumsum()[lasts], prepend=0)
    return Distinct(rows, rows["key"].copy(), counts)


class Comparison:
    """Use it with `async with`, which reports its findings at the end.

    Its other methods block, so call them through `compute`; any number may run at once.
    """

    def __init__(self, report: Report, others: Presence | None = None) -> None:
        """`others` says why the target may hold rows that no expected record accounts for."""
        self._report, self.others = report, others
        #: If it is cleared, nothing is settled.
        self.is_needed = True
        self._expected, self._found = Spill(), Spill()
        self._sources = [*report.tallies]
        self._numbers = {tp: number for number, tp in enumerate(self._sources)}
        self._places = {"": 0}
        self._lock = threading.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None and self.is_needed:
                await self._settle_all()
        finally:
            self._close()

    async def _settle_all(self) -> None:
        unsettled = key_ranges(max(self._expected.count, self._found.count))
        while unsettled:
            keys = unsettled.pop()
            try:
                await compute(self._settle, keys)
            except Crowded:
                unsettled += halves(keys)

    def _settle(self, keys: range) -> None:
        raise NotImplementedError

    def _close(self) -> None:
        self._expected.close()
        self._found.close()

    def _place(self, where: str) -> int:
        with self._lock:
            if len(self._places) < MAX_PLACES:
                self._places.setdefault(where, len(self._places))
            return self._places.get(where, 0)

    def _by_source(self, rows: Rows) -> Iterator[tuple[TopicPartition, Int64s, str]]:
        names = [*self._places]
        for some in rows_by(rows["source"].astype(np.int64) << 16 | rows["where"]):
            first = rows[some[0]]
            yield self._sources[first["source"]], rows["offset"][some], names[first["where"]]

    def _tell(self, kind: Problem, rows: Rows, chosen: Flags) -> None:
        for tp, offsets, where in self._by_source(rows.compress(chosen)):
            self._report.problem(kind, tp, offsets, where)

    def _tell_strangers(self, rows: Rows) -> None:
        """Rows that name no source record, and are like none."""
        if self.others:
            self._report.explained(self.others, len(rows))
            return
        for where, count in zip([*self._places], np.bincount(rows["where"]).tolist(), strict=False):
            self._report.stray("unexpected", count, where)

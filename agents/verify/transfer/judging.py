"""Comparing all tables' expected and stored rows. No I/O but that of temporary files.

A row is compared whole, but for its unsteady columns: each of those counts as a row of its own,
whose last change is the last that gave it a value.
"""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import numpy as np

from tailrace.agents.verify.check import Check
from tailrace.agents.verify.keyed import Keyed
from tailrace.agents.verify.offsets import are_in
from tailrace.agents.verify.prints import Prints, salted
from tailrace.agents.verify.report import Problem, Report
from tailrace.agents.verify.spill import Rows
from tailrace.agents.verify.transfer.tables import Compared, Expected, Found
from tailrace.agents.verify.unordered import Unordered
from tailrace.core.kernels import Flags

#: Their keys are held in memory, at 9 bytes each.
MOST_BAD_ROWS = 8_000_000


class BadRows:
    """The keys in the tables of bad rows."""

    def __init__(self) -> None:
        self._count = 0
        self._parts: list[Prints] = []
        self._keys = np.zeros(1, np.uint64)
        self._is_refused = np.zeros(1, np.bool_)

    @property
    def are_all_known(self) -> bool:
        return self._count <= MOST_BAD_ROWS

    def add(self, keys: Prints) -> None:
        self._count += len(keys)
        if self.are_all_known:
            self._parts.append(keys)

    def close(self) -> None:
        self._keys, self._parts = np.sort(np.concatenate([self._keys, *self._parts])), []
        self._is_refused = np.zeros(len(self._keys), np.bool_)

    def claim(self, keys: Prints) -> Flags:
        """Which of these rows, which the parser took for good, the database has refused."""
        places, are_there = self._find(keys)
        self._is_refused[places[are_there]] = True
        return are_there

    def are_claimed(self, keys: Prints) -> Flags:
        places, are_there = self._find(keys)
        return are_there & self._is_refused[places]

    def _find(self, keys: Prints) -> tuple[np.ndarray, Flags]:
        places = np.minimum(self._keys.searchsorted(keys), len(self._keys) - 1)
        return places, self._keys[places] == keys


class _Values(Keyed):
    """Single values. A delete stands for any value, and whether a row is there does not count."""

    def _tell(self, kind: Problem, rows: Rows, chosen: Flags) -> None:
        if kind in ("changed", "reordered"):
            super()._tell(kind, rows, chosen & ~rows["is_delete"])


class Judge:
    """Give it all that is expected, in order, and then what was found."""

    def __init__(
        self,
        check: Check,
        tables: Mapping[str, Compared],
        bad_rows: BadRows,
        comparisons: tuple[Keyed, Keyed, Unordered],
    ) -> None:
        self._check, self._tables, self._bad_rows = check, tables, bad_rows
        self._rows, self._values, self._keyless = comparisons

    def expect(self, entry: Expected) -> None:
        table, is_due = self._tables[entry.table], entry.is_due
        if entry.aside:
            is_due = is_due & ~self._refused(entry, *entry.aside)
        if table.is_narrow:
            # It deletes only a row that has all of the records' key.
            self._check.report.absent("superseded", entry.tp, entry.offsets[entry.deletes])
            is_due = is_due & ~entry.deletes
        prints = table.steady_prints(entry.cells)
        self._expect(table, entry, prints, is_due, True)
        # A replayed dead letter is applied after the records that follow it.
        is_late = are_in(entry.offsets, self._check.letters.replayed(entry.tp)) & table.has_key
        self._expect(table, entry, prints, ~is_due | is_late, False)

    def found(self, entry: Found) -> None:
        # They were counted when they were read, and a comparison counts them again.
        self._check.report.read_back(-len(entry.keys))
        table = self._tables[entry.table]
        prints = table.steady_prints(entry.cells)
        if not table.has_key:
            self._keyless.found(prints, table.name)
            return
        if table.shelf.table.holds_bad_rows:
            prints[self._bad_rows.are_claimed(entry.keys)] = 0
        self._rows.found(entry.keys, prints, table.name)
        for name in table.unsteady & entry.cells.keys():
            self._values.found(salted(entry.keys, name), entry.cells[name], table.name)

    def _refused(self, entry: Expected, fallback: str, keys: Prints) -> Flags:
        is_refused = self._bad_rows.claim(keys)
        for is_due in (True, False):
            if (chosen := is_refused & (entry.is_due == is_due)).any():
                offsets, nothing = entry.offsets[chosen], np.zeros(chosen.sum(), np.uint64)
                self._check.report.absent("bad", entry.tp, offsets)
                self._rows.expect(entry.tp, offsets, keys[chosen], nothing, is_due, fallback)
        return is_refused

    def _expect(
        self, table: Compared, entry: Expected, prints: Prints, chosen: Flags, is_due: bool
    ) -> None:
        if not chosen.any():
            return
        tp, where = entry.tp, table.name
        if not table.has_key:
            self._keyless.expect(tp, entry.offsets[chosen], prints[chosen], is_due, where)
            return
        offsets, keys, deletes = entry.offsets[chosen], entry.keys[chosen], entry.deletes[chosen]
        self._rows.expect(tp, offsets, keys, prints[chosen], is_due, where, deletes)
        for name in table.unsteady & table.fields.keys():
            given = ~entry.kept[name][chosen] | deletes if name in entry.kept else slice(None)
            cells = entry.cells[name][chosen] if name in entry.cells else np.zeros_like(keys)
            # Stores differ in what becomes of a column that a change lacks, so any value will do.
            is_open = deletes | (is_due and name not in entry.cells)
            place = offsets[given], salted(keys[given], name)
            self._values.expect(tp, *place, cells[given], is_due, where, is_open[given])


@asynccontextmanager
async def judging(
    check: Check, tables: Mapping[str, Compared], bad_rows: BadRows
) -> AsyncIterator[Judge]:
    """The findings are reported at its end."""
    report, of_values = check.report, Report(check.spans)
    async with (
        _Values(of_values, "outside") as values,
        check.keyed() as rows,
        check.unordered() as keyless,
    ):
        rows.others = keyless.others = rows.others or "foreign"
        yield Judge(check, tables, bad_rows, (rows, values, keyless))
    for tp, tally in of_values.tallies.items():
        for (kind, where), offsets in tally.problems.items():
            report.problem(kind, tp, offsets, where)
    if of_values.present["outside"]:
        report.note("stored values that no record in the range gives were not compared")

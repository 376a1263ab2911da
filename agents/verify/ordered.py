"""Comparing one partition with a sequence of rows that do not say which record they came from."""

import numpy as np
from pyroaring import BitMap64

from tailrace.agents.verify.alignment import Step, align, find_start
from tailrace.agents.verify.offsets import are_in, as_set
from tailrace.agents.verify.prints import Prints
from tailrace.agents.verify.report import Absence, Presence, Report
from tailrace.agents.verify.spill import CHUNK, Rows, Tape, rows_of
from tailrace.agents.verify.unordered import Unordered
from tailrace.core.compute import compute
from tailrace.core.kernels import Flags, Int64s
from tailrace.core.positions import TopicPartition


class InOrder:
    """Use it as a `Comparison`, and give each side's rows in order.

    The attributes excuse differences, and may be set until the end.
    """

    def __init__(self, report: Report, tp: TopicPartition, where: str = "") -> None:
        #: Why the target may hold, anywhere, rows that are like no expected one.
        self.others: Presence | None = None
        #: The target may begin with records from before the span.
        self.has_earlier = report.tallies[tp].span.start > 0
        #: The target may have lost up to so many records at its start.
        self.expired = 0
        #: Why the target may lack any record.
        self.lacks: Absence | None = None
        #: At the end: how many rows `others` has excused.
        self.foreign = 0
        self.expected, self.rows = Tape(), Tape()
        self._report, self._tp, self._where = report, tp, where
        self._has_met = False

    def expect(self, offsets: Int64s, prints: Prints, is_due: bool) -> None:
        self.expected.add(rows_of(len(prints), key=prints, offset=offsets, is_due=is_due))
        if is_due:
            self._report.compared(self._tp, offsets)

    def found(self, prints: Prints) -> None:
        self.rows.add(rows_of(len(prints), key=prints, offset=-1))
        self._report.read_back(len(prints))

    async def __aenter__(self) -> "InOrder":
        return self

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None:
                await self._settle()
        finally:
            self.expected.close()
            self.rows.close()

    async def _settle(self) -> None:
        start = await compute(find_start, self.expected, self.rows) if self.has_earlier else 0
        self._report.explained("outside", start)
        async with _Leftovers(self, self._report, self._tp, self._where) as leftovers:
            steps = align(self.expected, self.rows, start)
            while step := await compute(next, steps, None):
                await compute(self._sort_out, step, leftovers)

    def _sort_out(self, step: Step, leftovers: "_Leftovers") -> None:
        expected = self.expected.read(step.left.start, step.left.stop).copy()
        rows = self.rows.read(step.right.start, step.right.stop).copy()
        rows["offset"] = np.append(expected["offset"], -1)[step.instead_of]
        if not self._has_met:
            self._has_met = bool(step.left_same.any())
            self._excuse_start(step, expected, rows)
        self._report.explained("outside", int((step.left_same & ~expected["is_due"]).sum()))
        leftovers.add(expected, step.left_same, rows.compress(~step.right_same))

    def _excuse_start(self, step: Step, expected: Rows, rows: Rows) -> None:
        """Mark what precedes the first likeness, where the two logs may begin differently."""
        before = [int(np.append(same, True).argmax()) for same in (step.left_same, step.right_same)]
        gone = min(before[0], self.expired)
        self.expired -= gone
        self._report.absent("expired", self._tp, expected["offset"][:gone])
        expected["is_due"][:gone] = False
        rows["is_delete"][: before[1]] = self.has_earlier


class _Leftovers(Unordered):
    """What does not line up.

    `is_delete` marks an expected row that did, or a found one that may precede the span. A found
    row's offset is that of the record whose place it has.
    """

    def __init__(self, order: InOrder, report: Report, tp: TopicPartition, where: str) -> None:
        super().__init__(report)
        self._order, self._tp, self._where = order, tp, where
        self._missing = BitMap64()
        self._strangers = Tape()

    def add(self, expected: Rows, is_met: Flags, rows: Rows) -> None:
        expected["is_due"] &= ~is_met
        expected["is_delete"] = is_met
        expected["source"], expected["where"] = self._numbers[self._tp], self._place(self._where)
        rows["where"] = self._place(self._where)
        self._expected.add(expected)
        self._found.add(rows)

    async def _settle_all(self) -> None:
        await super()._settle_all()
        for start in range(0, len(self._strangers), CHUNK):
            await compute(self._pair, self._strangers.read(start, start + CHUNK))
        if self._order.lacks:
            self._report.absent(self._order.lacks, self._tp, self._missing)
        else:
            self._report.problem("missing", self._tp, self._missing, self._where)

    def _close(self) -> None:
        super()._close()
        self._strangers.close()

    def _may_be_found(self, expected: Rows) -> Flags:
        return ~(expected["is_due"] | expected["is_delete"])

    def _tell_due(self, rows: Rows, is_met: Flags, is_missing: Flags) -> None:
        self._tell("reordered", rows, is_met)
        self._missing |= as_set(rows["offset"][is_missing])

    def _tell_doubled(self, rows: Rows, has_twins: Flags) -> None:
        self.others = self._order.others or ("outside" if self._order.has_earlier else None)
        super()._tell_doubled(rows, has_twins)

    def _tell_strangers(self, rows: Rows) -> None:
        self._strangers.add(rows)

    def _pair(self, strangers: Rows) -> None:
        """A stranger in the place of a missing record is that record, changed."""
        order = self._order
        is_changed = strangers["offset"] >= 0
        is_changed[is_changed] = are_in(strangers["offset"][is_changed], self._missing)
        is_changed &= not (order.lacks and order.others)
        self._report.problem("changed", self._tp, strangers["offset"][is_changed], self._where)
        is_early = strangers["is_delete"] & ~is_changed
        self._report.explained("outside", int(is_early.sum()))
        self.others = order.others
        strangers = strangers.compress(~is_changed & ~is_early)
        order.foreign += len(strangers) if order.others == "foreign" else 0
        Unordered._tell_strangers(self, strangers)

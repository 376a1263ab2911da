"""Comparing by key: the target must show the last change of each."""

import numpy as np

from tailrace.agents.verify.comparison import Comparison, Distinct, distinct
from tailrace.agents.verify.offsets import as_set
from tailrace.agents.verify.prints import Prints
from tailrace.agents.verify.report import Presence, Report
from tailrace.agents.verify.spill import NO_ROWS, Rows, joined, rows_of
from tailrace.core.kernels import Flags, Int64s
from tailrace.core.positions import TopicPartition


class Keyed(Comparison):
    """Kafka orders no two partitions, so a key that is in several may show the last change of any.

    A row that shows an earlier change is reordered: the last was lost, or came before it.
    """

    def __init__(
        self, report: Report, others: Presence | None = None, *, is_log: bool = False
    ) -> None:
        """A target that `is_log` holds a key's earlier rows too, and they are found in order."""
        super().__init__(report, others)
        self._is_log = is_log

    def expect(
        self,
        tp: TopicPartition,
        offsets: Int64s,
        keys: Prints,
        prints: Prints,
        is_due: bool,
        where: str = "",
        deletes: Flags | None = None,
    ) -> None:
        """Give each partition's changes in order. One that is not due may show, or not."""
        rows = rows_of(len(keys), key=keys, print=prints, offset=offsets, is_due=is_due)
        rows["source"], rows["where"] = self._numbers[tp], self._place(where)
        rows["is_delete"] = False if deletes is None else deletes
        self._expected.add(rows)
        if is_due:
            self._report.compared(tp, offsets)
            if not self._is_log:
                self._report.absent("superseded", tp, offsets)

    def found(
        self, keys: Prints, prints: Prints, where: str = "", deletes: Flags | None = None
    ) -> None:
        """`deletes` marks rows that stand for the absence of their key."""
        rows = rows_of(len(keys), key=keys, print=prints, source=-1, where=self._place(where))
        rows["is_delete"] = False if deletes is None else deletes
        self._found.add(rows)
        if not self._is_log:
            self._report.read_back(len(keys))

    def _settle(self, keys: range) -> None:
        found = distinct(self._found.chunks(keys))
        due = (rows.compress(rows["is_due"]) for rows in self._expected.chunks(keys))
        lasts = distinct(due, by_source=True)
        # One more place, which is -1, for the keys that one side lacks.
        is_right, is_known = (
            np.zeros(len(lasts.keys) + 1, bool),
            np.zeros(len(found.keys) + 1, bool),
        )
        is_right[lasts.find(lasts.rows)[_are_shown(lasts.rows, found)]] = True
        is_stale = np.zeros_like(is_right)
        for rows in self._expected.chunks(keys):
            shown = rows.compress(_are_shown(rows, found))
            is_right[lasts.find(shown)[~shown["is_due"]]] = True
            is_stale[lasts.find(shown)] = True
            is_known[found.find(rows)] = True
        places = found.find(lasts.rows)
        is_wrong = ~is_right[lasts.find(lasts.rows)]
        if self._is_log:
            self._tell("missing", lasts.rows, is_wrong)
            return
        is_there = (places >= 0) & ~np.append(found.rows["is_delete"], True)[places]
        self._tell("missing", lasts.rows, is_wrong & ~is_there)
        is_reordered = is_wrong & is_there & is_stale[lasts.find(lasts.rows)]
        self._tell("reordered", lasts.rows, is_reordered)
        is_wrong &= ~is_reordered
        self._tell("changed", lasts.rows, is_wrong & is_there & ~lasts.rows["is_delete"])
        self._tell("unexpected", lasts.rows, is_wrong & is_there & lasts.rows["is_delete"])
        self._tell("doubled", lasts.rows, np.append(found.counts, 0)[places] > 1)
        self._reinstate(lasts.rows)
        is_other = (lasts.find(found.rows) < 0) & ~found.rows["is_delete"]
        self._report.explained("outside", int((is_other & is_known[:-1]).sum()))
        self._tell_strangers(found.rows.compress(is_other & ~is_known[:-1]))

    def _reinstate(self, lasts: Rows) -> None:
        for tp, offsets, _ in self._by_source(lasts):
            with self._report.lock:
                self._report.tallies[tp].absent["superseded"] -= as_set(offsets)


def _are_shown(changes: Rows, found: Distinct) -> Flags:
    nothing = rows_of(1, is_delete=True)
    shown = joined([found.rows, nothing]).take(found.find(changes)) if len(changes) else NO_ROWS
    is_same = ~shown["is_delete"] & (shown["print"] == changes["print"])
    return np.where(changes["is_delete"], shown["is_delete"], is_same)

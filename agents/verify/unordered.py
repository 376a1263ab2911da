"""Comparing rows in any order: each expected row must be there once."""

from collections.abc import Collection

import numpy as np

from tailrace.agents.verify.comparison import Comparison, distinct
from tailrace.agents.verify.offsets import are_in, within
from tailrace.agents.verify.prints import Prints, of_rows, salted
from tailrace.agents.verify.report import Report
from tailrace.agents.verify.spill import ROW, Rows, rows_of
from tailrace.core.kernels import Flags, Int64s, kernel
from tailrace.core.positions import TopicPartition

TWINS = "the target has more copies of these, which may be of identical records outside the range"


class Unordered(Comparison):
    """For rows that do not say which record they came from.

    A changed row shows as one missing and one unexpected. Of identical records, the last are taken
    to be the missing ones.
    """

    def expect(
        self, tp: TopicPartition, offsets: Int64s, prints: Prints, is_due: bool, where: str = ""
    ) -> None:
        """A record may have several rows. Those that are not due may be there or not."""
        fields = {"source": self._numbers[tp], "where": self._place(where), "is_due": is_due}
        self._expected.add(rows_of(len(prints), key=prints, offset=offsets, **fields))
        if is_due:
            self._report.compared(tp, offsets)

    def found(self, prints: Prints, where: str = "") -> None:
        self._found.add(rows_of(len(prints), key=prints, source=-1, where=self._place(where)))
        self._report.read_back(len(prints))

    def _settle(self, keys: range) -> None:
        found = distinct(self._found.chunks(keys))
        left, spare = found.counts, np.zeros(len(found.keys), np.int64)
        #: For each print that was found: an expected row that has it, and how many do.
        likes, twins = np.zeros(len(left), ROW), np.zeros(len(left), np.int64)
        for rows in self._expected.chunks(keys):
            places, is_due = found.find(rows), rows["is_due"]
            is_met = _take_one_each(np.where(is_due, places, -1), left)
            self._tell_due(rows, is_due & is_met, is_due & ~is_met)
            is_known = places >= 0
            twins += np.bincount(places[is_known], minlength=len(left))
            spare += np.bincount(places[is_known & self._may_be_found(rows)], minlength=len(left))
            likes.put(places[is_known], rows.compress(is_known))
        self._tell_spare(int(np.minimum(left, spare).sum()))
        left = np.maximum(left - spare, 0)
        for rows in self._found.chunks(keys) if left.any() else ():
            places = found.find(rows)
            is_surplus = _take_one_each(places, left)
            doubled = places[is_surplus & (twins[places] > 0)]
            self._tell_doubled(likes.take(doubled), twins[doubled] > 1)
            self._tell_strangers(rows.compress(is_surplus & (twins[places] == 0)))

    def _may_be_found(self, expected: Rows) -> Flags:
        return ~expected["is_due"]

    def _tell_due(self, rows: Rows, is_met: Flags, is_missing: Flags) -> None:
        self._tell("missing", rows, is_missing)

    def _tell_spare(self, count: int) -> None:
        self._report.explained("outside", count)

    def _tell_doubled(self, rows: Rows, has_twins: Flags) -> None:
        """Records that repeat within the range may well repeat outside it."""
        is_doubtful = has_twins & bool(self.others)
        self._tell("doubled", rows, ~is_doubtful)
        for tp, offsets, _ in self._by_source(rows.compress(is_doubtful)):
            self._report.unchecked(TWINS, tp, offsets)


class ByOffset(Unordered):
    """For rows that name their source partition and offset. It needs no records from ahead."""

    def __init__(self, report: Report, compacted: Collection[str] = ()) -> None:
        """`compacted` are the source topics that may have lost records since they were read."""
        super().__init__(report)
        self._compacted = compacted

    def expect(
        self, tp: TopicPartition, offsets: Int64s, prints: Prints, is_due: bool, where: str = ""
    ) -> None:
        super().expect(tp, offsets, _placed(tp, offsets, prints), is_due, where)

    def found_at(
        self, tp: TopicPartition, offsets: Int64s, prints: Prints, where: str = ""
    ) -> None:
        """Rows of any partition and offset may be given: those out of scope are only counted."""
        self._report.read_back(len(prints))
        inside = self._are_in_scope(tp, offsets)
        self._report.explained("outside", len(prints) - int(inside.sum()))
        if inside.any():
            offsets, keys = offsets[inside], _placed(tp, offsets[inside], prints[inside])
            fields = {"source": self._numbers[tp], "where": self._place(where)}
            self._found.add(rows_of(len(keys), key=keys, offset=offsets, **fields))

    def check_order(
        self, tp: TopicPartition, offsets: Int64s, after: int = -1, where: str = ""
    ) -> int:
        """Report offsets that follow a higher one. Returns the highest, as the next `after`."""
        highest = np.maximum.accumulate(np.append(after, offsets))
        is_late = (offsets < highest[:-1]) & self._are_in_scope(tp, offsets)
        self._report.problem("reordered", tp, offsets[is_late], where)
        return int(highest[-1])

    def _are_in_scope(self, tp: TopicPartition, offsets: Int64s) -> Flags:
        span = tally.span if (tally := self._report.tallies.get(tp)) else range(0)
        return within(offsets, span)

    def _tell_strangers(self, rows: Rows) -> None:
        for tp, offsets, where in self._by_source(rows):
            is_gone = ~are_in(offsets, self._report.tallies[tp].read)
            is_gone &= tp.topic in self._compacted
            self._report.explained("compacted", int(is_gone.sum()))
            self._report.problem("unexpected", tp, offsets[~is_gone], where)


def _placed(tp: TopicPartition, offsets: Int64s, prints: Prints) -> Prints:
    return salted(of_rows({"offset": offsets, "print": prints}), str(tp))


@kernel
def _take_one_each(places: Int64s, left: Int64s) -> Flags:
    """Which rows find some of their place's count left."""
    is_met = np.zeros(len(places), np.bool_)
    for row, place in enumerate(places):
        if place >= 0 and left[place] > 0:
            left[place] -= 1
            is_met[row] = True
    return is_met

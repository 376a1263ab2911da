"""Comparisons that hold their findings back, since a closer look may explain them."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from pyroaring import BitMap64

from tailrace.agents.verify.comparison import Comparison
from tailrace.agents.verify.iceberg.digests import Digests
from tailrace.agents.verify.keyed import Keyed
from tailrace.agents.verify.offsets import are_in, as_set
from tailrace.agents.verify.report import Presence, Problem, Report
from tailrace.agents.verify.spill import CHUNK, KEYS, Rows, Tape, rows_of
from tailrace.agents.verify.unordered import Unordered
from tailrace.core.columns import rows_by
from tailrace.core.kernels import Flags, Int64s
from tailrace.core.positions import TopicPartition

#: Records, by their table and partition.
Marks = dict[tuple[str, TopicPartition], BitMap64]


def chunks(tape: Tape) -> Iterator[Rows]:
    for start in range(0, len(tape), CHUNK):
        yield tape.read(start, min(start + CHUNK, len(tape)))


class Holding(Comparison):
    """Its rows have a digest as `key` and the weighted one as `print`, unless they are keyed."""

    def __init__(self, report: Report, others: Presence | None = None) -> None:
        super().__init__(report, others)
        #: Records whose row is not there as it should be, by what that would mean.
        self.unmet: dict[Problem, Marks] = defaultdict(lambda: defaultdict(BitMap64))
        #: Rows of the tables that such a record may yet turn out to have.
        self.spare = Tape()

    def number(self, table: str) -> int:
        return self._place(table)

    def rows(self, table: str, prints: Digests) -> Rows:
        fields = {"key": prints.whole, "print": prints.weighted, "where": self._place(table)}
        return rows_of(len(prints.whole), source=-1, **fields)

    def placed(self, rows: Rows, tp: TopicPartition, offsets: Int64s, is_due: bool) -> Rows:
        rows["source"], rows["offset"], rows["is_due"] = self._numbers[tp], offsets, is_due
        return rows

    def among(self, rows: Rows, marks: Marks) -> Iterator[tuple[tuple[str, TopicPartition], Rows]]:
        """The rows of the marked records, by table and partition."""
        tables = self.tables()
        for some in rows_by(rows["source"].astype(np.int64) << 16 | rows["where"]):
            own = rows.take(some)
            place = tables[own["where"][0]], self._sources[own["source"][0]]
            yield place, own.compress(are_in(own["offset"], marks.get(place, BitMap64())))

    def tables(self) -> list[str]:
        """By their numbers."""
        return [*self._places]

    def _hold(self, kind: Problem, rows: Rows) -> None:
        for tp, offsets, table in self._by_source(rows):
            self.unmet[kind][table, tp] |= as_set(offsets)

    async def settle(self) -> None:
        await self._settle_all()

    def close(self) -> None:
        self._close()
        self.spare.close()


class Appends(Holding, Unordered):
    """A spare row that equals a record's has its source, and `is_due` if no other record's does."""

    def __init__(self, report: Report, others: Presence | None = None) -> None:
        super().__init__(report, others)
        self.missing = Tape()
        #: Whether a missing record equals one that is there, so that either may be the missing one.
        self.has_twins = False

    def expect_rows(self, rows: Rows) -> None:
        self._expected.add(rows)

    def found_rows(self, rows: Rows) -> None:
        self._found.add(rows)

    def all_found(self) -> Iterator[Rows]:
        return self._found.chunks(KEYS)

    def tell_doubled(self, rows: Rows) -> None:
        super()._tell_doubled(rows, ~rows["is_due"])

    def close(self) -> None:
        super().close()
        self.missing.close()

    def _tell_due(self, rows: Rows, is_met: Flags, is_missing: Flags) -> None:
        if len(missing := rows.compress(is_missing)):
            self.has_twins |= bool(np.isin(missing["key"], rows["key"][is_met]).any())
            self.missing.add(missing)
            self._hold("missing", missing)

    def _tell_doubled(self, rows: Rows, has_twins: Flags) -> None:
        rows["is_due"] = ~has_twins
        self.spare.add(rows)

    def _tell_strangers(self, rows: Rows) -> None:
        self.spare.add(rows)


class Upserts(Holding, Keyed):
    def __init__(self, report: Report, others: Presence | None = None) -> None:
        super().__init__(report, others)
        #: By table number: how many rows have a key that no record has.
        self.strangers = np.zeros(1 << 15, np.int64)

    def _tell(self, kind: Problem, rows: Rows, chosen: Flags) -> None:
        if kind == "doubled":
            super()._tell(kind, rows, chosen)
        else:
            self._hold(kind, rows.compress(chosen))

    def _tell_strangers(self, rows: Rows) -> None:
        self.strangers += np.bincount(rows["where"], minlength=len(self.strangers))

"""Reporting what is left when the comparisons of some tables are over. It blocks."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
from pyroaring import BitMap64

from tailrace.agents.verify.check import Check
from tailrace.agents.verify.iceberg.comparisons import Appends, Marks, Upserts, chunks
from tailrace.agents.verify.iceberg.pairing import changed_columns
from tailrace.agents.verify.iceberg.pinned import Pinned
from tailrace.agents.verify.offsets import as_set
from tailrace.agents.verify.report import Problem
from tailrace.agents.verify.spill import CHUNK, Rows, joined
from tailrace.core.positions import TopicPartition

UNCOMMITTED = (
    "the Java sink may have yet to commit these records to table {}: see `tailrace takeover`"
)


class Conclusion:
    def __init__(self, check: Check, tables: Mapping[str, Pinned]) -> None:
        self._check, self._report, self._tables = check, check.report, tables

    def tell(self, appends: Appends, upserts: Upserts, tableless: Marks) -> None:
        strangers = Counter(dict(zip(upserts.tables(), upserts.strangers.tolist(), strict=False)))
        for rows in chunks(appends.spare):
            appends.tell_doubled(rows.compress(rows["source"] >= 0))
            counts = np.bincount(rows["where"][rows["source"] < 0]).tolist()
            strangers.update(dict(zip(appends.tables(), counts, strict=False)))
        strangers -= self._pair(appends, +strangers)
        for name, count in strangers.items():
            self._tell_strangers(self._tables[name], count, appends)
        for (name, _), offsets in tableless.items():
            if offsets:
                self._report.note(f"table {name} does not exist")
        unmet: dict[tuple[str, TopicPartition], dict[Problem, BitMap64]] = defaultdict(dict)
        for kind, marks in (*appends.unmet.items(), *upserts.unmet.items(), ("missing", tableless)):
            for place, offsets in marks.items():
                unmet[place][kind] = offsets | unmet[place].get(kind, BitMap64())
        for place, problems in unmet.items():
            self._tell_unmet(*place, problems)

    def _pair(self, appends: Appends, strangers: Counter[str]) -> Counter[str]:
        """Take missing records for changed ones where that can be told, and count them by table."""
        marks, paired = appends.unmet["missing"], Counter[str]()
        names = [name for name in strangers if not self._tables[name].doubt]
        missing = self._first_missing(appends, {k: v for k, v in marks.items() if k[0] in names})
        schemas = [self._tables[name].layout.schema for name in names]

        def spare() -> Iterator[Rows]:
            return (rows.compress(rows["source"] < 0) for rows in chunks(appends.spare))

        columns = sorted({column for schema in schemas for column in schema.field_ids})
        for column, changed in changed_columns(missing, spare, appends.all_found, columns):
            for (name, tp), rows in appends.among(changed, marks):
                marks[name, tp] -= as_set(rows["offset"])
                self._report.problem("changed", tp, rows["offset"], name)
                paired[name] += len(rows)
                title = self._tables[name].layout.schema.find_column_name(column)
                self._report.note(f"some changed rows of table {name} differ in column {title}")
        return paired

    def _first_missing(self, appends: Appends, marks: Marks) -> Rows:
        """As many as are worked on at once. Any others stay missing."""
        parts: list[Rows] = []
        for rows in chunks(appends.missing) if marks else ():
            parts += (some for _, some in appends.among(rows, marks))
            if sum(map(len, parts)) >= CHUNK:
                break
        return joined(parts)

    def _tell_strangers(self, pinned: Pinned, count: int, appends: Appends) -> None:
        """Rows that are like no record."""
        if pinned.doubt:
            self._report.unchecked(pinned.doubt)
        elif appends.others or pinned.is_shared:
            self._report.explained(appends.others or "foreign", count)
            causes = ["other records than these"] * bool(appends.others)
            causes += ["another writer"] * pinned.is_shared
            self._report.note(
                f"{count} rows of table {pinned.name} match no record that was read, and are taken "
                f"to be from {' or '.join(causes)}"
            )
        else:
            self._report.stray("unexpected", count, pinned.name)

    def _tell_unmet(
        self, name: str, tp: TopicPartition, problems: Mapping[Problem, BitMap64]
    ) -> None:
        pinned, unmet = self._tables.get(name), BitMap64.union(BitMap64(), *problems.values())
        if pinned and pinned.doubt:
            why, doubted = pinned.doubt, unmet
        else:
            why, doubted = UNCOMMITTED.format(name), self._uncommitted(pinned, tp, unmet)
        if doubted:
            self._report.unchecked(why, tp, doubted)
        for kind, offsets in problems.items():
            self._report.problem(kind, tp, offsets - doubted, name)

    def _uncommitted(self, pinned: Pinned | None, tp: TopicPartition, unmet: BitMap64) -> BitMap64:
        """The Java sink moves its group first. It owes no record before one that a table shows."""
        position = self._check.positions[tp]
        if position.topic_id or not pinned:
            return BitMap64() if position.topic_id else unmet
        shown = pinned.owed[tp] - unmet - self._report.tallies[tp].absent["superseded"]
        start = max(pinned.stored(tp), shown.max() + 1 if shown else 0)
        return unmet & as_set(range(start, position.offset))

"""Reading records again, to explain what a comparison has left over.

A table does not say which schema a row was written under, and compaction hides it. So a record
whose row is not found is tried under each earlier one.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing

import numpy as np
import pyarrow as pa
from pyiceberg.schema import Schema
from pyroaring import BitMap64

from tailrace.agents.verify.check import Check
from tailrace.agents.verify.iceberg.comparisons import Appends, Holding, Marks, chunks
from tailrace.agents.verify.iceberg.digests import digests
from tailrace.agents.verify.iceberg.pinned import Pinned
from tailrace.agents.verify.offsets import are_in, as_set
from tailrace.agents.verify.report import Report
from tailrace.agents.verify.source import read_source
from tailrace.agents.verify.spill import Rows, Tape, joined
from tailrace.core.columns import Mixed, rows_by
from tailrace.core.compute import compute
from tailrace.core.errors import Rejected
from tailrace.core.kernels import Int32s, Int64s
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.core.sieve import Sieve
from tailrace.formats.typed.table import to_table
from tailrace.targets.iceberg.layouts import arrow_schema
from tailrace.targets.iceberg.reading import projected


async def offer_spares(held: Holding, again: Appends) -> None:
    """Settle `again` against the spare rows, and leave `held` those that are still spare."""
    for rows in chunks(held.spare):
        await compute(again.found_rows, rows)
    await again.settle()
    held.spare, again.spare = again.spare, held.spare


def scratch(check: Check, held: Holding) -> Appends:
    """A comparison that numbers tables and partitions as `held` does, and reports to nobody."""
    again = Appends(Report({tp: tally.span for tp, tally in check.report.tallies.items()}))
    for table in held.tables():
        again.number(table)
    return again


class EarlierSchemas:
    def __init__(self, check: Check) -> None:
        self._check = check
        #: By table and partition, then by the newest column that each record has a value for.
        self._newest: dict[tuple[str, TopicPartition], dict[int, BitMap64]] = defaultdict(dict)

    def note(self, table: str, tp: TopicPartition, offsets: Int64s, newest: Int32s) -> None:
        with self._check.report.lock:
            known = self._newest[table, tp]
            for rows in rows_by(newest):
                known.setdefault(int(newest[rows[0]]), BitMap64()).update(as_set(offsets[rows]))

    async def explain(self, held: Holding, tables: Mapping[str, Pinned]) -> None:
        """Take from `held` the records that are there as an earlier schema would have them."""
        unmet: Marks = defaultdict(BitMap64)
        for marks in held.unmet.values():
            for place, offsets in marks.items():
                if offsets and place in self._newest:
                    unmet[place] |= offsets & BitMap64().union(*self._newest[place].values())
        if not (unmet and len(held.spare)):
            return
        with ExitStack() as stack:
            depths = max(len(tables[table].earlier_schemas) for table, _ in unmet)
            tapes = [stack.enter_context(closing(Tape())) for _ in range(depths)]
            await self._retype(held, tables, unmet, tapes)
            for tape in filter(len, tapes):
                with closing(scratch(self._check, held)) as again:
                    tried = await compute(_expect_unmet, again, chunks(tape), unmet)
                    await offer_spares(held, again)
                    for place, offsets in tried.items():
                        self._excuse(held, unmet, place, offsets - again.unmet["missing"][place])

    def _excuse(
        self, held: Holding, unmet: Marks, place: tuple[str, TopicPartition], found: BitMap64
    ) -> None:
        if found:
            for marks in (unmet, *held.unmet.values()):
                marks[place] -= found
            self._check.report.note(
                f"some rows of table {place[0]} match their records only under an earlier schema, "
                "so they lack what a later column would hold"
            )

    async def _retype(
        self, held: Holding, tables: Mapping[str, Pinned], unmet: Marks, tapes: list[Tape]
    ) -> None:
        """Fill each tape with the rows that the schema so many steps back would have given."""
        has_twins = isinstance(held, Appends) and held.has_twins
        starts = {place: {} if has_twins else self._starts(place, unmet[place]) for place in unmet}

        def retype(records: Records) -> None:
            for (name, tp), offsets in unmet.items():
                if tp == records.origin:
                    some = records.take(np.flatnonzero(are_in(records.offsets, offsets)))
                    versions = self._versions(held, tables[name], some, starts[name, tp])
                    for tape, rows in zip(tapes, versions, strict=False):
                        tape.add(rows)

        async def take(records: Records, is_due: bool) -> None:
            await compute(retype, records)

        by_partition: dict[TopicPartition, BitMap64] = defaultdict(BitMap64)
        for (_, tp), offsets in unmet.items():
            by_partition[tp] |= offsets
        ranges = {
            tp: range(each.min(), each.max() + 1) for tp, each in by_partition.items() if each
        }
        await read_source(self._check, take, ranges)

    def _starts(self, place: tuple[str, TopicPartition], unmet: BitMap64) -> dict[int, int]:
        """For field ids, the first record that the table shows with a value in that column."""
        check, tp = self._check, place[1]
        unseen = unmet | check.report.tallies[tp].absent["superseded"] | check.letters.replayed(tp)
        shown = {column: offsets - unseen for column, offsets in self._newest[place].items()}
        return {column: offsets.min() for column, offsets in shown.items() if offsets}

    def _versions(
        self, held: Holding, pinned: Pinned, records: Records, starts: Mapping[int, int]
    ) -> Iterator[Rows]:
        """For each earlier schema, the rows that differ from those of the schema after it."""
        last = np.zeros(len(records), np.uint64)
        for schema in pinned.earlier_schemas:
            # Once a partition's rows have a column, none is written without it.
            ends = (at for column, at in starts.items() if column > schema.highest_field_id)
            if not len(records := records.between(records.start, min(ends, default=records.end))):
                return
            parts = []
            for some, typed in self._typed(pinned, schema, records.value):
                rows = held.rows(pinned.name, digests(pinned.name, typed))
                held.placed(rows, records.origin, records.offsets[some], is_due=True)
                parts.append(rows.compress(rows["key"] != last[some]))
                last[some] = rows["key"]
            yield joined(parts)

    def _typed(
        self, pinned: Pinned, schema: Schema, values: Mixed
    ) -> Iterator[tuple[Int64s, pa.RecordBatch]]:
        """The values that fit an earlier schema, as the table would show them now."""
        settings, layout, sieve = self._check.plan.settings, pinned.layout, Sieve(len(values))
        arrow, fold = arrow_schema(schema, layout.aliases), settings.case_insensitive
        for rows in filter(len, sieve):
            try:
                some = values.take(rows)
                typed = to_table(some, arrow, case_insensitive=fold, epoch_unit=settings.epoch_unit)
            except Rejected as rejected:
                sieve.reject(rejected)
            else:
                yield rows, projected(typed.batch, layout.schema)


def _expect_unmet(again: Appends, versions: Iterable[Rows], unmet: Marks) -> Marks:
    tried: Marks = defaultdict(BitMap64)
    for chunk in versions:
        for place, rows in again.among(chunk, unmet):
            again.expect_rows(rows)
            tried[place] |= as_set(rows["offset"])
    return tried

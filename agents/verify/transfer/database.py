"""Verifying a transfer into a database.

The source is read up to the group's positions, then the tables, and then what the connector may
have written meanwhile. So a snapshot stays open only while the tables are read.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import aclosing, closing
from functools import partial
from typing import Any, TypeVar

import numpy as np

from tailrace.agents.transfer.front import Parsed
from tailrace.agents.transfer.marks import start_of
from tailrace.agents.verify.check import Check
from tailrace.agents.verify.offsets import are_in
from tailrace.agents.verify.report import PROBLEMS
from tailrace.agents.verify.source import read_source
from tailrace.agents.verify.transfer.doubts import doubt_in, note_foreign_rows
from tailrace.agents.verify.transfer.journal import Journal
from tailrace.agents.verify.transfer.judging import BadRows, judging
from tailrace.agents.verify.transfer.parsing import parsing
from tailrace.agents.verify.transfer.tables import Absent, Compared, Expected, Found
from tailrace.core.changes import Changes, Table
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal
from tailrace.core.positions import TopicPartition
from tailrace.targets.transfer.database import Mark
from tailrace.targets.transfer.readback import Columns, Reader, Shelf
from tailrace.targets.transfer.reduction import joined

T = TypeVar("T")
SHELVES_KEPT = 4096


async def verify(check: Check) -> None:
    settings: Any = check.plan.settings
    if (opening := settings.open_reader()) is None:
        raise Fatal(f"the target {settings.target} cannot be read back")
    with closing(Journal[Expected]()) as expected, closing(Journal[Found]()) as found:
        async with opening as reader:
            survey = _Survey(check, reader, expected, found)
            async with parsing(check, survey.take) as take:
                await read_source(check, take)
                marks = await survey.read_tables()
                await read_source(check, take, await survey.meanwhile(marks))
        async with judging(check, survey.tables, survey.bad_rows) as judge:
            await _replay(expected, judge.expect)
            await _replay(found, judge.found)
    survey.tell_limits()


async def _replay(journal: Iterable[T], take: Callable[[T], None]) -> None:
    entries = iter(journal)
    while entry := await compute(next, entries, None):
        await compute(take, entry)


class _Survey:
    def __init__(
        self, check: Check, reader: Reader, expected: Journal[Expected], found: Journal[Found]
    ) -> None:
        self.tables: dict[str, Compared] = {}
        self.bad_rows = BadRows()
        self._check, self._report, self._reader = check, check.report, reader
        self._expected, self._found = expected, found
        self._shelves: dict[object, Shelf] = {}
        #: The tables that were read. None until they are.
        self._scanned: set[str] | None = None
        #: Past its span, a partition's records are due before these offsets.
        self._written: dict[TopicPartition, int] = {}
        #: The tables of which only some records could be compared.
        self._rekeyed: set[str] = set()

    async def take(self, parsed: Parsed, is_due: bool) -> None:
        tp = parsed.records.origin
        for changes in await compute(joined, parsed.changes):
            if self._scanned is not None and str(changes.table) not in self._scanned:
                continue
            shelf = await self._shelf(changes.table)
            table = self._compared(shelf)
            if why := _obstacle(table, shelf):
                self._report.unchecked(why, tp, _offsets(changes))
                self._rekeyed |= {table.name} if table.fields else set()
                continue
            table.learn(changes, is_scanned=self._scanned is not None)
            fallback = await self._fallback(changes.fallback) if changes.fallback else None
            work = partial(self._expect, table, shelf, fallback, changes, tp, is_due)
            await self._reader.call(work)
            self._tell_columns(table, shelf)

    async def read_tables(self) -> Mapping[TopicPartition, Mark]:
        shelves = {n: await self._shelf(t.whole()) for n, t in self.tables.items() if t.fields}
        self._scanned = set(shelves)
        # With no snapshot, a row that is refused meanwhile is then seen in its table of bad rows.
        order = sorted(shelves, key=lambda name: shelves[name].table.holds_bad_rows)
        async with self._reader.snapshot(self._check.spans) as marks:
            for name in order:
                table, shelf = self.tables[name], shelves[name]
                names = [*table.names_in(shelf), *table.shelf.ids]
                if shelf.others:
                    others = ", ".join(shelf.others)
                    self._report.note(f"no record fills these columns of {name}: {others}")
                async with aclosing(shelf.scan(names)) as pages:
                    async for page in pages:
                        await compute(self._keep, table, page)
        await compute(self.bad_rows.close)
        return marks

    async def meanwhile(self, marks: Mapping[TopicPartition, Mark]) -> dict[TopicPartition, range]:
        """The offsets past the spans whose records the tables may show."""
        check = self._check
        tables = self.tables.values()
        if check.is_partial and all(
            each.shelf.table.appends and each.has_key and not each.is_narrow for each in tables
        ):
            return {}
        ranges = await check.ahead()
        for tp, mark in marks.items():
            if position := check.positions.get(tp):
                written = start_of(position, mark).offset
                end = min(ranges[tp].stop, max(written, position.former_end))
                ranges[tp] = range(ranges[tp].start, end)
                if check.request.until is None:
                    self._written[tp] = written
        return ranges

    def tell_limits(self) -> None:
        report = self._report
        if not self.bad_rows.are_all_known:
            report.doubt("too many rows are set aside to look each one up")
        note_foreign_rows(report)
        if self._check.is_partial and any(report.having("changed", tp) for tp in report.tallies):
            report.note("a row also seems changed if a record that was not read has replaced it")
        for name, table in self.tables.items():
            if name in self._rekeyed:
                doubt_in(report, name, PROBLEMS, f"the records of {name} have changed their key")
            elif table.shelf.expires:
                doubt_in(report, name, ["missing"], f"{name} deletes old rows by itself")
            elif table.keyless_rows and table.shelf.table.appends:
                doubt_in(
                    report, name, ["missing"], f"{name} has rows that do not name their source"
                )
            if not table.has_key and table.unsteady:
                columns = ", ".join(sorted(table.unsteady))
                report.unchecked(f"{name} has no key, and only some records have {columns}")
            if table.shelf.table.appends and self._check.plan.settings.transforms:
                why = "they were replayed, so their rows name their dead letters"
                doubt_in(report, name, ["missing"], why, self._check.letters.replayed)

    async def _shelf(self, table: Table) -> Shelf:
        label = str(table), table.key, table.schema.serialize().to_pybytes()
        if (shelf := self._shelves.get(label)) is None:
            if len(self._shelves) >= SHELVES_KEPT:
                self._shelves.clear()
            shelf = self._shelves[label] = await self._reader.shelf(table) or Absent(table)
        return shelf

    def _compared(self, shelf: Shelf) -> Compared:
        if (name := str(shelf.table)) not in self.tables:
            self.tables[name] = Compared(shelf)
        return self.tables[name]

    async def _fallback(self, table: Table) -> Compared | None:
        fallback = self._compared(await self._shelf(table))
        if not fallback.has_key or isinstance(fallback.shelf, Absent):
            return None
        fallback.fields = fallback.fields or {each.name: each for each in table.schema}
        return fallback

    def _expect(
        self,
        table: Compared,
        shelf: Shelf,
        fallback: Compared | None,
        changes: Changes,
        tp: TopicPartition,
        is_due: bool,
    ) -> None:
        cells, offsets = table.cells_of(shelf, changes), _offsets(changes)
        is_written = offsets < self._written.get(tp, 0)
        due = is_due | (is_written & ~are_in(offsets, self._check.letters.waiting[tp]))
        deletes = np.zeros(len(changes), np.bool_) if changes.deletes is None else changes.deletes
        aside = None
        if fallback and changes.originals:
            aside = fallback.name, fallback.keys_aside(changes.originals)
        keys = table.keys_of(cells)
        self._expected.add(
            Expected(table.name, keys, cells, tp, offsets, due, deletes, changes.kept, aside)
        )

    def _keep(self, table: Compared, page: Columns) -> None:
        found = table.found(page)
        self._found.add(found)
        self._report.read_back(len(found.keys))
        if table.shelf.table.holds_bad_rows:
            self.bad_rows.add(found.keys)

    def _tell_columns(self, table: Compared, shelf: Shelf) -> None:
        for column, why in shelf.unchecked.items() if self._scanned is None else ():
            if column in shelf.table.key:
                self._report.note(f"{table.name} lacks some of the key, so its rows were counted")
            else:
                self._report.unchecked(f"column {column} of {table.name} is not compared: {why}")
        for column in shelf.rounded:
            self._report.note(f"column {column} of {table.name} holds times less precisely")


def _obstacle(table: Compared, shelf: Shelf) -> str | None:
    if set(shelf.table.key) != set(table.shelf.table.key):
        return f"the records of {table.name} have changed their key"
    if not table.names_in(shelf) or not (table.has_key or shelf.table.appends):
        column = next(name for name in shelf.table.key if name in table.shelf.unchecked)
        return f"{table.name} cannot be compared by {column}: {table.shelf.unchecked[column]}"
    return None


def _offsets(changes: Changes) -> np.ndarray:
    return changes.sources["offset"].to_numpy()

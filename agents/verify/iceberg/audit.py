"""Comparing some Iceberg tables with the rows that a connector's records should have become."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, closing

import numpy as np
import pyarrow as pa
from pyroaring import BitMap64

from tailrace.agents.verify.check import Check
from tailrace.agents.verify.iceberg.comparisons import Appends, Marks, Upserts, chunks
from tailrace.agents.verify.iceberg.conclusion import Conclusion
from tailrace.agents.verify.iceberg.digests import digests, key_prints
from tailrace.agents.verify.iceberg.pinned import Pinned, Pins
from tailrace.agents.verify.iceberg.scan import Scan, Unsupported
from tailrace.agents.verify.iceberg.second_look import EarlierSchemas, offer_spares, scratch
from tailrace.agents.verify.offsets import as_set
from tailrace.agents.verify.prints import Prints
from tailrace.agents.verify.source import Take, read_source
from tailrace.core.compute import compute
from tailrace.core.concurrency import together
from tailrace.core.errors import Fatal
from tailrace.core.kernels import Flags, Int64s
from tailrace.core.positions import TopicPartition
from tailrace.targets.iceberg.catalogs.base import attempting, blocking
from tailrace.targets.iceberg.manifests import LiveFile
from tailrace.targets.iceberg.probe import open_as_it_is
from tailrace.targets.iceberg.upkeep.marks import file_name, is_our_data

FILES_AT_ONCE = 2


@asynccontextmanager
async def auditing(check: Check) -> AsyncIterator["Audit"]:
    with ExitStack() as stack:
        with attempting("open the catalog"):
            if catalog := await blocking(open_as_it_is, check.plan.settings):
                stack.callback(catalog.close)
        others = check.others()
        appends = stack.enter_context(closing(Appends(check.report, others)))
        upserts = stack.enter_context(closing(Upserts(check.report, others)))
        yield Audit(check, Pins(check, catalog), appends, upserts)


class Audit:
    """The `expect` methods block, and any number may run at once."""

    def __init__(self, check: Check, pins: Pins, appends: Appends, upserts: Upserts) -> None:
        self.pins = pins
        self._check, self._report = check, check.report
        self._appends, self._upserts = appends, upserts
        #: Where the appended rows of records go now.
        self._taker = appends
        #: Once the spans are read, the tables that they reach. No other is compared.
        self._tables: dict[str, Pinned] | None = None
        self._earlier: EarlierSchemas | None = None
        self._tableless: Marks = defaultdict(BitMap64)

    async def run(self, take: Take, earlier: EarlierSchemas | None = None) -> None:
        """`take` opens the tables of some records, and says what to expect in them."""
        check, self._earlier = self._check, earlier
        await read_source(check, take)
        self._tables = tables = self.pins.tables
        ahead = {}
        for tp, offsets in (await check.ahead()).items():
            reach = max((pinned.reach(tp) for pinned in tables.values()), default=0)
            ahead[tp] = range(offsets.start, min(offsets.stop, reach))
        await read_source(check, take, ahead)
        for pinned in tables.values():
            await self._read(pinned)
        for comparison in (self._appends, self._upserts):
            await comparison.settle()
            if earlier:
                await earlier.explain(comparison, tables)
        await self._look_behind(take)
        conclusion = Conclusion(check, tables)
        await compute(conclusion.tell, self._appends, self._upserts, self._tableless)

    def expect(
        self,
        pinned: Pinned,
        tp: TopicPartition,
        offsets: Int64s,
        rows: pa.RecordBatch | None,
        is_due: bool,
        changes: tuple[Prints, Flags] | None = None,
    ) -> None:
        """For a table with a key, `changes` are keys and which are deletes. Those have no rows."""
        if self._tables is not None and pinned.name not in self._tables:
            return
        name, within = pinned.name, np.flatnonzero(offsets < pinned.reach(tp))
        prints = digests(name, rows) if rows else None
        if is_due and not self._check.positions[tp].topic_id:
            with self._report.lock:
                pinned.owed[tp] |= as_set(offsets)
        if changes is None and prints:
            taken = self._taker.placed(self._taker.rows(name, prints), tp, offsets, is_due)
            self._taker.expect_rows(taken if len(within) == len(taken) else taken.take(within))
            if is_due:
                self._report.compared(tp, offsets)
        elif changes and self._taker is self._appends:
            (keys, deletes), whole = changes, np.zeros(len(offsets), np.uint64)
            whole[~deletes] = prints.whole if prints else 0
            shown = offsets[within], keys[within], whole[within]
            self._upserts.expect(tp, *shown, is_due, name, deletes[within])
            offsets = offsets[~deletes]
        if prints and is_due and self._earlier and pinned.earlier_schemas:
            self._earlier.note(name, tp, offsets, prints.newest)

    def expect_no_table(self, name: str, tp: TopicPartition, offsets: Int64s, puts: Int64s) -> None:
        """Of due records whose table does not exist. A delete from it has nothing to do."""
        with self._report.lock:
            self._report.compared(tp, offsets)
            self._tableless[name, tp] |= as_set(puts)

    async def _look_behind(self, take: Take) -> None:
        """A second copy of a row may be that of an identical record before the range."""
        check, appends = self._check, self._appends

        def has_copies() -> bool:
            return any((rows["source"] >= 0).any() for rows in chunks(appends.spare))

        if check.request.since is not None and await compute(has_copies):
            with closing(scratch(check, appends)) as self._taker:
                before = {tp: range(span.start) for tp, span in check.spans.items()}
                await read_source(check, take, before)
                count = len(appends.spare)
                await offer_spares(appends, self._taker)
                self._report.explained("outside", count - len(appends.spare))

    async def _read(self, pinned: Pinned) -> None:
        """Give its rows to their comparison."""

        def step(file: LiveFile, batches: Iterator[pa.RecordBatch]) -> bool:
            try:
                rows = next(batches, None)
            except (OSError, Fatal) as error:
                self._note_damage(pinned, file, error)
                return False
            if rows is not None:
                self._found(pinned, rows)
            return rows is not None

        async def work_through() -> None:
            while file := await blocking(scan.next_file):
                pinned.is_shared |= not is_our_data(file.path)
                batches = scan.rows(file)
                while await blocking(step, file, batches):
                    pass

        try:
            scan = await blocking(Scan, pinned.table, pinned.snapshot)
            await together(*(work_through() for _ in range(FILES_AT_ONCE)))
        except (Unsupported, OSError, Fatal) as error:
            pinned.doubt = f"table {pinned.name} cannot be read: {error}"
            self._report.unchecked(pinned.doubt)

    def _note_damage(self, pinned: Pinned, file: LiveFile, error: Exception) -> None:
        """No reader gets such a file's rows, so their records are missing."""
        # Arrow raises OSError both for a fault of the store and for a page that it cannot decode.
        if "AWS Error" in str(error) and not isinstance(error, FileNotFoundError):
            raise error
        if self.pins.has_expired(pinned):
            raise Unsupported("its snapshot expired while it was being read")
        fault = "gone" if isinstance(error, FileNotFoundError) else "unreadable"
        place = f"the file {file_name(file.path)} of table {pinned.name}"
        self._report.unchecked(f"{place}, or a delete file of it, is {fault}")

    def _found(self, pinned: Pinned, rows: pa.RecordBatch) -> None:
        name, prints = pinned.name, digests(pinned.name, rows)
        if not pinned.ids:
            self._appends.found_rows(self._appends.rows(name, prints))
            self._report.read_back(len(rows))
            return
        self._upserts.found(key_prints(name, pinned.ids.keys(rows)), prints.whole, name)
        if self._earlier and pinned.earlier_schemas:
            self._upserts.spare.add(self._upserts.rows(name, prints))

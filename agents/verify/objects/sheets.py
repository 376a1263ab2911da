"""One object being read back: the prints of those of its rows that are not yet settled."""

import asyncio
import io
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tailrace.agents.verify.objects.contents import Contents, Printed
from tailrace.agents.verify.report import Report
from tailrace.core.concurrency import together
from tailrace.formats.files.readers import MALFORMED, File
from tailrace.targets.objects.census import Archived, cut_of
from tailrace.targets.objects.remote import READ_BYTES, open_remote
from tailrace.targets.objects.store import Listed, Store

T = TypeVar("T")

#: `twin` is the offset of a record that has this row's print and another row, or -1.
ROW = np.dtype([("print", "u8"), ("spelling", "u8"), ("twin", "i8"), ("is_skipped", "?")])
Rows = NDArray[Any]
NO_ROWS = np.empty(0, ROW)
READS_IN_FLIGHT = 8
DRAINED_ROWS = 1 << 16
NEVER = 1 << 62
DAMAGED = "cannot be read to its end"


@dataclass(eq=False, slots=True)
class Sheet:
    listed: Listed
    start: int
    #: A hash of its lane, which is added to its prints.
    lane: int
    #: Its name shows a topic that the connector does not read, to which a transform may route.
    is_routed: bool = False
    rows: Rows = field(default_factory=lambda: NO_ROWS)
    schema: str = ""
    #: Where the next file of its lane and schema starts, once that is known.
    end: int = NEVER
    #: How many rows have been taken from the object, and whether they are all.
    taken: int = 0
    is_read: bool = False
    #: How many offsets before its start the source does not show, and its rows put down to others.
    unseen_before: int = 0
    excused: int = 0
    cut: str | None = None
    pieces: Iterator[Printed] | None = None

    def put_back(self) -> None:
        """Free its rows, to be read again if they are needed."""
        if waiting := int((~self.rows["is_skipped"]).sum()):
            self.taken, self.is_read, self.pieces = self.taken - waiting, False, None
            self.rows = self.rows[self.rows["is_skipped"]]


class Shelf:
    """Reads a store's objects, several at a time, on threads that may wait for it."""

    def __init__(self, store: Store, report: Report) -> None:
        self.store, self._report = store, report
        self._threads = ThreadPoolExecutor(READS_IN_FLIGHT, thread_name_prefix="verify")

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def url(self, sheet: Sheet) -> str:
        return self.store.url(sheet.listed.name)

    async def for_each(self, items: Iterable[T], work: Callable[[T], Awaitable[None]]) -> None:
        waiting = iter(items)

        async def work_through() -> None:
            for item in waiting:
                await work(item)

        await together(*(work_through() for _ in range(READS_IN_FLIGHT)))

    async def fill(self, sheet: Sheet, contents: Contents, count: int) -> None:
        """Read until it has so many rows, or all. Raises what the store does."""
        if sheet.is_read or len(sheet.rows) >= count:
            return
        if sheet.pieces is None:
            sheet.pieces = _after(contents, await self._open(sheet.listed), sheet.taken)
        loop = asyncio.get_running_loop()
        await loop.run_in_executor(self._threads, self._fill, sheet, sheet.pieces, count)
        if sheet.is_read:
            sheet.pieces = None

    async def drain(self, sheet: Sheet, contents: Contents) -> AsyncIterator[Rows]:
        """All its rows that are left, in at least one piece."""
        while True:
            await self.fill(sheet, contents, DRAINED_ROWS)
            rows, sheet.rows = sheet.rows, NO_ROWS
            yield rows
            if sheet.is_read:
                return

    async def cut_of(self, sheet: Sheet) -> str:
        """Empty unless Tailrace wrote it."""
        if sheet.cut is None:
            sheet.cut = await cut_of(self.store, Archived(sheet.start, *sheet.listed)) or ""
        return sheet.cut

    async def _open(self, listed: Listed) -> File:
        if listed.size > READ_BYTES:
            return open_remote(self.store, listed)
        return io.BytesIO(await self.store.read(listed.name, 0, listed.size))

    def _fill(self, sheet: Sheet, pieces: Iterator[Printed], count: int) -> None:
        parts, held = [sheet.rows], len(sheet.rows)
        try:
            while held < count:
                piece = next(pieces)
                rows = np.zeros(len(piece.prints), ROW)
                rows["print"] = piece.prints + np.uint64(sheet.lane)
                rows["spelling"], rows["twin"] = piece.spellings, -1
                parts.append(rows)
                sheet.schema, held = piece.schema, held + len(rows)
        except StopIteration:
            sheet.is_read = True
        except MALFORMED:
            # A reader's own words may quote a record.
            self._report.stray("changed", 1, f"{self.url(sheet)} {DAMAGED}")
            sheet.is_read = True
        sheet.taken += held - len(sheet.rows)
        sheet.rows = joined(parts)


def joined(parts: list[Rows]) -> Rows:
    """As plain bytes, which numpy copies several times faster than fields."""
    return np.concatenate([part.view(np.uint8) for part in (NO_ROWS, *parts)]).view(ROW)


def _after(contents: Contents, file: File, count: int) -> Iterator[Printed]:
    for piece in contents.read(file):
        yield piece._replace(prints=piece.prints[count:], spellings=piece.spellings[count:])
        count = max(0, count - len(piece.prints))

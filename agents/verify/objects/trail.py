"""Following one partition through its files, a window of offsets at a time."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from tailrace.agents.verify.objects import pairing
from tailrace.agents.verify.objects.contents import Contents
from tailrace.agents.verify.objects.findings import Findings, Ground
from tailrace.agents.verify.objects.pairing import CHANGED, IN_ORDER, OUT_OF_ORDER, SKIPPED, Pairs
from tailrace.agents.verify.objects.sheets import NEVER, Sheet, Shelf, joined
from tailrace.agents.verify.prints import Prints
from tailrace.agents.verify.report import Problem, Report
from tailrace.core.columns import rows_by
from tailrace.core.compute import compute
from tailrace.core.kernels import Int64s

#: Offsets in a window, rows that are read beyond what it needs, and the most that wait for records.
WINDOW, MARGIN, MAX_ROWS = 1 << 17, 1 << 10, 1 << 20
#: Files beyond so many are closed between windows, and read this many times further each time.
MAX_OPEN, STRIDE = 16, 16
TOO_FAR = "these lie among too many records that only the files still have"
STRANGERS = "objects of topics to which no record in scope is routed were not read"
RESPELT = "files that Tailrace did not write were compared by the meaning of their JSON"
_FAULTS: dict[int, Problem] = {OUT_OF_ORDER: "reordered", CHANGED: "changed"}


class Wanted(NamedTuple):
    """Rows that files should hold."""

    offsets: Int64s
    lanes: Prints
    prints: Prints
    spellings: Prints

    def take(self, rows: Any) -> "Wanted":
        return Wanted(*(column[rows] for column in self))


_NOTHING = Wanted(np.empty(0, np.int64), *[np.empty(0, np.uint64)] * 3)


class _Window(NamedTuple):
    wanted: Wanted
    #: Where each lane's rows are in `wanted`.
    lanes: dict[int, slice]
    is_last: bool


class Trail:
    def __init__(
        self,
        ground: Ground,
        sheets: Iterable[Sheet],
        contents: Contents,
        shelf: Shelf,
        report: Report,
    ) -> None:
        """`sheets` are in the order of their starts."""
        self.findings = Findings(ground, contents, shelf, report)
        self._ground, self._contents, self._shelf, self._report = ground, contents, shelf, report
        self._coming: deque[Sheet] = deque()
        #: By lane: those that start before the span and have not been needed, and those in play.
        self._earlier: dict[int, list[Sheet]] = defaultdict(list)
        self._lanes: dict[int, list[Sheet]] = defaultdict(list)
        for sheet in sheets:
            is_early = sheet.start < ground.span.start
            (self._earlier[sheet.lane] if is_early else self._coming).append(sheet)
        self._waiting, self._carried = [_NOTHING], _NOTHING
        self._reached = ground.span.start
        #: Those that have been read in part, the longest idle first.
        self._holding: dict[Sheet, None] = {}
        #: The lanes of routed topics that a record has led to.
        self._adopted: set[int] = set()

    async def expect(self, wanted: Wanted) -> None:
        for rows in rows_by(wanted.offsets // WINDOW):
            part = wanted if len(rows) == len(wanted.offsets) else wanted.take(rows)
            self._waiting.append(part)
            if (end := int(part.offsets[-1]) + 1) - self._reached >= WINDOW:
                await self._settle(end, is_last=False)

    async def finish(self) -> None:
        await self._settle(self._ground.span.stop, is_last=True)
        sheets = [sheet for lane in self._lanes.values() for sheet in lane]
        own = [sheet for sheet in sheets if not sheet.is_routed or sheet.lane in self._adopted]
        if len(own) < len(sheets):
            self._report.note(STRANGERS)
        await self._shelf.for_each(own, self.findings.close)

    async def _settle(self, end: int, *, is_last: bool) -> None:
        window = await compute(self._gather, end, is_last=is_last)
        await self._shelf.for_each(window.lanes.keys() & self._earlier.keys(), self._reach_back)
        await self._close_empty(window)
        await self._fill_all(window)
        sheets, pairs = await compute(self._pair, window)
        respelt = await compute(self._tell, window, sheets, pairs)
        await self._shelf.for_each(respelt.items(), self._judge_spelling)
        await self._shed()

    def _gather(self, end: int, *, is_last: bool) -> _Window:
        """The files that start in the window come into play."""
        new = _joined(self._waiting)
        seen = new.offsets[np.diff(new.offsets, prepend=-1) > 0]

        def unseen(offset: int) -> int:
            gaps = offset - self._reached - int(seen.searchsorted(offset))
            return self.findings.unseen + gaps * self._ground.is_compacted

        while self._coming and self._coming[0].start < end:
            sheet = self._coming.popleft()
            sheet.unseen_before = unseen(sheet.start)
            self._lanes[sheet.lane].append(sheet)
        self.findings.unseen, self._reached, self._waiting = unseen(end), end, [_NOTHING]
        wanted = _joined([self._carried, new])
        if (wanted.lanes != wanted.lanes[:1]).any():
            wanted = wanted.take(np.argsort(wanted.lanes, kind="stable"))
        firsts = np.flatnonzero(np.diff(wanted.lanes, prepend=~wanted.lanes[:1])).tolist()
        places = map(slice, firsts, [*firsts[1:], len(wanted.lanes)])
        return _Window(
            wanted, dict(zip(wanted.lanes[firsts].tolist(), places, strict=True)), is_last
        )

    async def _reach_back(self, lane: int) -> None:
        """Bring those of a lane's earlier files into play that may reach into the span."""
        earlier, cut_of = self._earlier.pop(lane), self._shelf.cut_of
        last, sheets = earlier[-1], []
        cut = self._ground.interleaves and await cut_of(last)
        while earlier and (
            earlier[-1].start == last.start or (cut and cut == await cut_of(earlier[-1]))
        ):
            sheets.append(earlier.pop())
            sheets[-1].unseen_before = sheets[-1].start
        self._lanes[lane][:0] = reversed(sheets)

    async def _close_empty(self, window: _Window) -> None:
        """Stream those that the source has no record of, as compaction may leave thousands."""
        gone: set[Sheet] = set()

        async def close(pair: tuple[Sheet, Sheet]) -> None:
            sheet, home = pair
            cut = self._ground.interleaves and await self._shelf.cut_of(sheet)
            if not (cut and cut == await self._shelf.cut_of(home)):
                gone.add(sheet)
                sheet.end = home.start
                if home.start > self._ground.span.start:
                    await self.findings.close(sheet)

        await self._shelf.for_each(await compute(self._overtaken, window), close)
        self._forget(gone)

    def _overtaken(self, window: _Window) -> list[tuple[Sheet, Sheet]]:
        """Unopened files, each with a later one that starts before their lane's next record."""
        found = []
        for lane, place in window.lanes.items():
            if len(sheets := self._lanes.get(lane, [])) > 1:
                offsets, starts = window.wanted.offsets[place], [sheet.start for sheet in sheets]
                nexts = offsets.searchsorted(starts)
                homes = np.searchsorted(starts, offsets[nexts[nexts < len(offsets)]], "right") - 1
                pairs = zip(sheets, map(sheets.__getitem__, homes.tolist()), strict=False)
                found += [(s, home) for s, home in pairs if not s.taken and home.start > s.start]
        return found

    def _forget(self, sheets: Collection[Sheet]) -> None:
        for lane in {sheet.lane for sheet in sheets}:
            self._lanes[lane] = [sheet for sheet in self._lanes[lane] if sheet not in sheets]

    async def _fill_all(self, window: _Window) -> None:
        shares = {}
        for lane, place in window.lanes.items():
            own = window.wanted.take(place)
            for sheet in self._lanes.get(lane, ()):
                if sheet.is_routed:
                    self._adopted.add(lane)
                if (first := own.offsets.searchsorted(sheet.start)) < len(own.offsets):
                    shares[sheet] = own.take(slice(first, None))
        largest = sorted(shares, key=lambda sheet: (sheet.is_read, -sheet.listed.size))[:MAX_OPEN]

        async def fill(sheet: Sheet) -> None:
            await self._fill(sheet, shares[sheet], stays_open=sheet in largest)

        await self._shelf.for_each(shares, fill)
        for sheet in self._holding.keys() - largest:
            sheet.pieces = None

    async def _fill(self, sheet: Sheet, wanted: Wanted, *, stays_open: bool) -> None:
        needed, room = len(wanted.prints) + MARGIN, self.findings.room
        while not sheet.is_read and len(sheet.rows) < needed + room(sheet):
            count = needed * (1 if stays_open else STRIDE) + min(room(sheet), MAX_ROWS)
            await self._shelf.fill(sheet, self._contents, count)
            is_short = not sheet.is_read and room(sheet) > MAX_ROWS
            if is_short and not await compute(self._pass_over, sheet, wanted):
                if self._ground.is_compacted:
                    span = range(int(wanted.offsets[0]), int(wanted.offsets[-1]) + 1)
                    self._report.doubt(TOO_FAR, self._ground.tp, span, ["missing"])
                break
        if not stays_open:
            sheet.pieces = None

    def _pass_over(self, sheet: Sheet, wanted: Wanted) -> int:
        """Make way in a long file: its rows before the first wanted one are of earlier records."""
        count = int(np.append(np.isin(sheet.rows["print"], wanted.prints), True).argmax())
        count = min(count, self.findings.room(sheet))
        self.findings.surplus(sheet, sheet.rows[:count])
        sheet.rows = sheet.rows[count:]
        return count

    def _pair(self, window: _Window) -> tuple[list[Sheet], Pairs]:
        sheets, entries, first = [], [], 0
        for lane, place in window.lanes.items():
            _note_ends(own := self._lanes.get(lane, []))
            for sheet in own:
                rows, first = (first, first + len(sheet.rows)), first + len(sheet.rows)
                span = place.start, place.stop, sheet.start, sheet.end
                is_whole = window.is_last or sheet.end < NEVER
                entries.append((*rows, *span, self.findings.room(sheet), is_whole))
            sheets += own
        found, wanted = joined([sheet.rows for sheet in sheets]), window.wanted
        held = found["print"].copy(), found["is_skipped"].copy()
        table = np.array(entries, pairing.SHEET)
        return sheets, pairing.pair(wanted.prints, wanted.offsets, *held, table)

    def _tell(self, window: _Window, sheets: list[Sheet], pairs: Pairs) -> dict[Sheet, Int64s]:
        """Returns the offsets of the rows that mean what they should, but are spelt otherwise."""
        respelt, first, overlaps = {}, 0, False
        # One more, for the place -1.
        offsets = np.append(window.wanted.offsets, -1)
        for sheet in sheets:
            own = slice(first, first := first + len(sheet.rows))
            fates, records, rows = pairs.fates[own], pairs.records[own], sheet.rows
            is_respelt = (fates == IN_ORDER) & (
                rows["spelling"] != window.wanted.spellings[records]
            )
            if is_respelt.any():
                respelt[sheet] = offsets[records[is_respelt]]
            for fate, kind in _FAULTS.items():
                if (is_so := fates == fate).any():
                    self.findings.problem(kind, offsets[records[is_so]], sheet)
            overlaps |= offsets[records.max(initial=-1)] >= sheet.end
            is_left = records < 0
            self._report.read_back(len(rows) - int(is_left.sum()))
            self._keep(
                sheet, is_left, fates[is_left] == SKIPPED, offsets[pairs.twins[own][is_left]]
            )
        if overlaps:
            self.findings.note_overlap(window.wanted.prints, pairs)
        self._tell_missing(window, pairs)
        return respelt

    def _keep(self, sheet: Sheet, is_left: Any, is_skipped: Any, twins: Int64s) -> None:
        """A skipped row with no room waits one window, as its record may yet come."""
        if len(sheet.rows) > len(twins):
            self._holding.pop(sheet, None)
        self._holding[sheet] = None
        rows = sheet.rows.compress(is_left)
        rows["twin"] = np.where(rows["twin"] < 0, twins, rows["twin"])
        is_over = (
            is_skipped if is_skipped.sum() <= self.findings.room(sheet) else rows["is_skipped"]
        )
        self.findings.surplus(sheet, rows.compress(is_over))
        sheet.rows, is_skipped = rows.compress(~is_over), is_skipped[~is_over]
        sheet.rows["is_skipped"] = is_skipped

    def _tell_missing(self, window: _Window, pairs: Pairs) -> None:
        """A lane's last records may turn out to be changed, so they wait for the next window."""
        wanted, is_carried = window.wanted, np.zeros(len(pairs.is_taken), np.bool_)
        lacking = {} if pairs.is_taken.all() else window.lanes
        for lane, place in lacking.items():
            lost = np.flatnonzero(~pairs.is_taken[place]) + place.start
            sheets = self._lanes.get(lane, [])
            if not window.is_last and any(len(sheet.rows) for sheet in sheets):
                trailing = int(np.append(pairs.is_taken[place][::-1], True).argmax())
                is_carried[place.stop - min(trailing, MARGIN) : place.stop] = True
            offsets = wanted.offsets[lost[~is_carried[lost]]]
            homes = np.searchsorted([sheet.start for sheet in sheets], offsets, "right") - 1
            for rows in rows_by(homes):
                home = sheets[homes[rows[0]]] if homes[rows[0]] >= 0 else None
                is_named = home and offsets[rows[-1]] < home.end
                self.findings.problem("missing", offsets[rows], home if is_named else None)
        self._report.compared(self._ground.tp, wanted.offsets[~is_carried])
        self._carried = wanted.take(is_carried)

    async def _judge_spelling(self, respelt: tuple[Sheet, Int64s]) -> None:
        """Where the source has gaps, a row may have been paired with another of its meaning."""
        sheet, offsets = respelt
        has_gaps = self.findings.unseen > sheet.unseen_before and not self._contents.is_distinct
        if not await self._shelf.cut_of(sheet):
            self._report.note(RESPELT)
        elif not has_gaps:
            self.findings.problem("changed", offsets, sheet)

    async def _shed(self) -> None:
        """Forget the files that are done with, and bound the rows that wait in idle ones."""
        holding, closed = self._holding, set[Sheet]()
        held = sum(len(sheet.rows) for sheet in holding)
        superseded = sum(len(sheet.rows) for sheet in holding if sheet.end < NEVER)
        most = MAX_ROWS if self._ground.interleaves else WINDOW
        for sheet in [*holding]:
            count = len(sheet.rows)
            if sheet.end < NEVER and superseded > most:
                await self.findings.close(sheet)
                superseded -= count
            elif held > 4 * MAX_ROWS:
                sheet.put_back()
            held -= count - len(sheet.rows)
            if not len(sheet.rows):
                del holding[sheet]
                closed |= {sheet} if sheet.is_read else set()
        self._forget(closed)


def _joined(parts: list[Any]) -> Wanted:
    return Wanted._make(np.concatenate(columns) for columns in zip(*parts, strict=True))


def _note_ends(sheets: list[Sheet]) -> None:
    nexts: dict[str, Sheet] = {}
    for sheet in reversed(sheets):
        if later := nexts.get(sheet.schema):
            sheet.end = min(sheet.end, later.end if later.start == sheet.start else later.start)
        nexts[sheet.schema] = sheet

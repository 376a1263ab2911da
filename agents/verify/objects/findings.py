"""Telling the report what became of one partition's rows, and which of them need no record."""

from dataclasses import dataclass

import numpy as np

from tailrace.agents.verify.objects.contents import Contents
from tailrace.agents.verify.objects.pairing import Pairs
from tailrace.agents.verify.objects.sheets import NEVER, Rows, Sheet, Shelf
from tailrace.agents.verify.prints import Prints
from tailrace.agents.verify.report import Problem, Report
from tailrace.core.kernels import Int64s
from tailrace.core.positions import TopicPartition

REPEATED = "identical records alternate between files that hold no offsets, and cannot be placed"
UNSEEN = "files with no offsets may hide a second copy where the source is compacted"


@dataclass(frozen=True)
class Ground:
    """What decides whether a row that has no record is a fault."""

    tp: TopicPartition
    span: range
    is_compacted: bool
    #: Files that start in the span may go on beyond it.
    is_open_ended: bool
    #: The records of a lane may alternate between files.
    interleaves: bool


class Findings:
    def __init__(self, ground: Ground, contents: Contents, shelf: Shelf, report: Report) -> None:
        #: How many of the offsets so far may be in files, though the source does not show them.
        self.unseen = ground.span.start
        self._ground, self._contents, self._shelf, self._report = ground, contents, shelf, report
        self._optional: list[Prints] = []
        self._is_in_doubt = False

    def allow(self, prints: Prints) -> None:
        """Rows that files may hold or not, as those of dead letters."""
        self._optional.append(prints)

    def room(self, sheet: Sheet) -> int:
        """How many more of its rows may be of records that the source does not show."""
        unseen = self.unseen - sheet.unseen_before
        return NEVER if unseen and self._contents.spans_rows else unseen - sheet.excused

    def problem(self, kind: Problem, offsets: Int64s, sheet: Sheet | None) -> None:
        self._report.problem(
            kind, self._ground.tp, offsets, self._shelf.url(sheet) if sheet else ""
        )

    def note_overlap(self, prints: Prints, pairs: Pairs) -> None:
        """One of these was found in a file that another of its lane and schema had followed."""
        ground = self._ground
        if self._is_in_doubt or self._contents.is_distinct or not ground.interleaves:
            return
        has_spares = ((pairs.records < 0) & (pairs.twins >= 0)).any()
        is_repeated = len(np.unique(prints)) < len(prints)
        self._is_in_doubt = is_repeated or bool(has_spares and self.unseen)
        if self._is_in_doubt:
            self._report.doubt(REPEATED, ground.tp, problems=["doubled", "reordered", "unexpected"])

    def surplus(self, sheet: Sheet, rows: Rows) -> None:
        """Rows that no record has claimed."""
        if not len(rows):
            return
        report, is_distinct = self._report, self._contents.is_distinct
        report.read_back(len(rows))
        if self._optional:
            self._optional = [np.concatenate(self._optional)]
            is_allowed = np.isin(rows["print"], self._optional[0]) & (rows["twin"] < 0)
            report.explained("outside", int(is_allowed.sum()))
            rows = rows[~is_allowed]
        twins = rows["twin"][rows["twin"] >= 0]
        strangers = len(rows) - len(twins)
        excused = min(self.room(sheet), strangers if is_distinct else len(rows))
        sheet.excused += excused
        is_early = sheet.start < self._ground.span.start
        report.explained("outside" if is_early else "compacted", excused)
        if excused and self._ground.is_compacted and not is_distinct:
            report.note(UNSEEN)
        report.stray("unexpected", max(strangers - excused, 0), self._shelf.url(sheet))
        self.problem("doubled", twins[max(excused - strangers, 0) :], sheet)

    async def close(self, sheet: Sheet) -> None:
        """No record is left that could claim any of its rows."""
        ground = self._ground
        if ground.is_open_ended and (sheet.end == NEVER or ground.interleaves):
            self.surplus(sheet, sheet.rows[sheet.rows["is_skipped"]])
            sheet.put_back()
            sheet.pieces = None
        else:
            async for rows in self._shelf.drain(sheet, self._contents):
                self.surplus(sheet, rows)

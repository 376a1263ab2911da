"""Pairing the rows of some files with the records that they should hold, by their prints.

A lane is the files whose names differ only in start offset and wall-clock time, and the records
that belong under such a name. Lanes interleave freely, but each file is in the source's order.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.core.kernels import Flags, Int64s, inlined, kernel

Table = NDArray[Any]

#: A file. Its rows here are those from `first` to `stop`, and its lane's records likewise. It has
#: `room` for so many rows whose records the source no longer shows. `end` is the next file's start.
SHEET = np.dtype(
    [
        (name, np.int64)
        for name in ("first", "stop", "first_record", "stop_record", "start", "end", "room")
    ]
    + [("is_whole", np.bool_)],
    align=True,
)
#: What became of a row. A `SKIPPED` one has no record, though a later row of its file has.
WAITING, SKIPPED, IN_ORDER, OUT_OF_ORDER, CHANGED = range(5)
#: So many rows that follow must agree, for a match to pass over rows that there is no room for.
_CONVINCING = 3


class Pairs(NamedTuple):
    #: For each row: what became of it, its record, and a record with its print. Else -1.
    fates: Int64s
    records: Int64s
    twins: Int64s
    is_taken: Flags


def pair(
    expected: NDArray[np.uint64],
    offsets: Int64s,
    found: NDArray[np.uint64],
    was_skipped: Flags,
    sheets: Table,
) -> Pairs:
    """Records and files come lane by lane, and by offset within each. Prints differ by lane."""
    encoded = pc.dictionary_encode(np.concatenate([expected, found]))
    codes, count = encoded.indices.to_numpy(), len(encoded.dictionary)
    wanted, held = codes[: len(expected)], codes[len(expected) :]
    owners = np.repeat(np.arange(len(sheets)), sheets["stop"] - sheets["first"])

    def in_order(sheets: Table) -> tuple[Int64s, Flags]:
        records, is_taken = np.full(len(found), -1), np.zeros(len(expected), np.bool_)
        _pair_in_order(wanted, offsets, held, count, was_skipped, owners, sheets, records, is_taken)
        return records, is_taken

    records, is_taken = in_order(sheets)
    if not is_taken.all():
        # The files of a lane may run side by side.
        endless = sheets.copy()
        endless["end"] = offsets.max() + 1
        if (other := in_order(endless))[1].all():
            records, is_taken = other
    fates = np.where(records >= 0, IN_ORDER, WAITING)
    twins = np.full(count, -1)
    if not is_taken.all():
        _pair_the_rest(wanted, offsets, held, count, owners, sheets, records, is_taken)
        _judge_order(was_skipped, sheets, fates, records)
    _judge_unpaired(was_skipped, offsets, sheets, fates, records, is_taken)
    twins[wanted[is_taken]] = np.flatnonzero(is_taken)
    return Pairs(fates, records, twins[held], is_taken)


@kernel
def _chains(codes: Table, count: int, is_left_out: Flags) -> tuple[Int64s, Int64s]:
    """The first row of each code, and after each row the next of its code."""
    firsts, following = np.full(count, -1), np.full(len(codes), -1)
    for row in range(len(codes) - 1, -1, -1):
        if not is_left_out[row]:
            following[row], firsts[codes[row]] = firsts[codes[row]], row
    return firsts, following


@inlined
def _agree(wanted: Table, record: int, held: Table, row: int, stop: int) -> bool:
    if record + _CONVINCING >= len(wanted) or row + _CONVINCING >= stop:
        return False
    agreed = 0
    for step in range(1, _CONVINCING + 1):
        agreed += wanted[record + step] == held[row + step]
    return agreed == _CONVINCING


@kernel
def _pair_in_order(
    wanted: Table,
    offsets: Int64s,
    held: Table,
    count: int,
    was_skipped: Flags,
    owners: Int64s,
    sheets: Table,
    records: Int64s,
    is_taken: Flags,
) -> None:
    """Give each record the next row like it, in the file whose name says that it is there."""
    firsts, following = _chains(held, count, was_skipped)
    heads, rooms = np.empty(len(sheets), np.int64), np.empty(len(sheets), np.int64)
    for at, sheet in enumerate(sheets):
        heads[at], rooms[at] = sheet.first + was_skipped[sheet.first : sheet.stop].sum(), sheet.room
    for record, code in enumerate(wanted):
        row, offset = firsts[code], offsets[record]
        while row >= 0 and (row < heads[owners[row]] or sheets[owners[row]].end <= offset):
            row = following[row]
        firsts[code] = row
        if row < 0 or sheets[owners[row]].start > offset:
            continue
        number = owners[row]
        passed = row - heads[number]
        if passed <= rooms[number] or _agree(wanted, record, held, row, sheets[number].stop):
            heads[number], rooms[number] = row + 1, max(rooms[number] - passed, 0)
            records[row], is_taken[record] = record, True


@kernel
def _pair_the_rest(
    wanted: Table,
    offsets: Int64s,
    held: Table,
    count: int,
    owners: Int64s,
    sheets: Table,
    records: Int64s,
    is_taken: Flags,
) -> None:
    """Give each record that is left the first row like it, in any file that starts by then."""
    firsts, following = _chains(held, count, records >= 0)
    for record, code in enumerate(wanted):
        row = firsts[code]
        if not is_taken[record] and row >= 0 and sheets[owners[row]].start <= offsets[record]:
            records[row], is_taken[record], firsts[code] = record, True, following[row]


@kernel
def _limits(sheets: Table, fates: Int64s, records: Int64s) -> Int64s:
    """For each row, the record of its file's next row that is in order, or the lane's end."""
    limits = np.empty(len(fates), np.int64)
    for sheet in sheets:
        limit = sheet.stop_record
        for row in range(sheet.stop - 1, sheet.first - 1, -1):
            limit = records[row] if fates[row] == IN_ORDER else limit
            limits[row] = limit
    return limits


@kernel
def _judge_order(was_skipped: Flags, sheets: Table, fates: Int64s, records: Int64s) -> None:
    limits = _limits(sheets, fates, records)
    for sheet in sheets:
        last = -1
        for row in range(sheet.first, sheet.stop):
            if last < records[row] <= limits[row] and not was_skipped[row]:
                fates[row], last = IN_ORDER, records[row]
            elif records[row] >= 0:
                fates[row] = OUT_OF_ORDER


@kernel
def _judge_unpaired(
    was_skipped: Flags,
    offsets: Int64s,
    sheets: Table,
    fates: Int64s,
    records: Int64s,
    is_taken: Flags,
) -> None:
    """A row in the place of a record that has none is that record, changed."""
    limits = _limits(sheets, fates, records)
    for sheet in sheets:
        lane = offsets[sheet.first_record : sheet.stop_record]
        place = sheet.first_record + np.searchsorted(lane, sheet.start)
        own_stop = sheet.first_record + np.searchsorted(lane, sheet.end)
        for row in range(sheet.first, sheet.stop):
            is_inside = limits[row] < sheet.stop_record
            if fates[row] == IN_ORDER:
                place = max(place, records[row] + 1)
            elif fates[row] == WAITING:
                fates[row] = SKIPPED if is_inside or was_skipped[row] else WAITING
                if (is_inside or sheet.is_whole) and not was_skipped[row]:
                    limit = min(limits[row], own_stop)
                    while place < limit and is_taken[place]:
                        place += 1
                    if place < limit:
                        fates[row], records[row], is_taken[place] = CHANGED, place, True

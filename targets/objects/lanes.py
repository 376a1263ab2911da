"""Sharing the records of a cut out among numbered files. No I/O.

A lane is the records that have one label and one time bucket. Its files follow one another, so a
record belongs to the last file of its lane that starts at or before it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tailrace.core.kernels import Int64s, kernel
from tailrace.targets.objects.names import Naming

#: Of each lane: its open file with its records and bytes, its label's first lane and its folder.
#: Of a label's first lane: the lane of that label's latest record.
_FILE, _RECORDS, _BYTES, _LEADER, _FOLDER, _LATEST = range(6)
#: Of the cut: its count of files. Since the last rotation: the first file, the count of records,
#: the time of the first and the folder of the last.
_FILES, _ROUND_FILE, _ROUND_RECORDS, _ROUND_TIME, _ROUND_FOLDER = range(5)


class Shared(NamedTuple):
    #: The file of each row that the cut takes, and the rows that start files.
    files: Int64s
    first_rows: Int64s
    #: The cut ends after these rows.
    is_last: bool


class Planner:
    """Decides where the files of a new cut start."""

    def __init__(self, naming: Naming, max_files: int) -> None:
        rotation = naming.rotation
        self._limits = (
            *(naming.max_records, naming.max_bytes, max_files),
            *(rotation.records, rotation.record_interval_ms, int(rotation.at_each_folder)),
        )
        self._lanes = np.zeros((1, 6), np.int64)
        self._count = 0
        self._cut = np.zeros(5, np.int64)

    def add_lane(self, leader: int, folder: int) -> None:
        if self._count == len(self._lanes):
            self._lanes = np.concatenate([self._lanes, self._lanes])
        self._lanes[self._count] = -1, 0, 0, leader, folder, -1
        self._count += 1

    def share(self, lanes: Int64s, sizes: Int64s, times: Int64s) -> Shared:
        files, opens = np.empty(len(lanes), np.int64), np.zeros(len(lanes), np.int64)
        end = _share(lanes, sizes, times, self._lanes, self._cut, self._limits, files, opens)
        taken = slice(None if end < 0 else end)
        return Shared(files[taken], np.flatnonzero(opens[taken]), end >= 0)


class Finder:
    """Looks up the files of a cut that was announced, given each one's lane and start."""

    def __init__(self, lanes: Sequence[int], starts: Sequence[int]) -> None:
        self._starts = np.array(starts, np.int64)
        self._span = len(starts) + 1
        places = np.array(lanes, np.int64) * self._span + np.arange(1, self._span)
        self._places = np.sort(np.append(places, -self._span))

    def files(self, lanes: Int64s, offsets: Int64s) -> Int64s:
        """-1 where there is none, as for the lane -1."""
        places = lanes * self._span + self._starts.searchsorted(offsets, "right")
        nearest = self._places[self._places.searchsorted(places, "right") - 1]
        return np.where(nearest // self._span == lanes, nearest % self._span - 1, -1)


@kernel
def _share(
    lanes: Int64s,
    sizes: Int64s,
    times: Int64s,
    table: Int64s,
    cut: Int64s,
    limits: tuple[int, ...],
    files: Int64s,
    opens: Int64s,
) -> int:
    """Returns the row before which the cut ends, or -1: the last rotation, or one file too many."""
    max_records, max_bytes, max_files, round_records, round_ms, at_each_folder = limits
    end = -1
    for row in range(len(lanes)):
        lane = lanes[row]
        folder, leader = table[lane, _FOLDER], table[lane, _LEADER]
        if cut[_ROUND_RECORDS] and (
            0 < round_ms <= times[row] - cut[_ROUND_TIME]
            or (at_each_folder and folder != cut[_ROUND_FOLDER])
        ):
            end, cut[_ROUND_RECORDS] = row, 0
        if not cut[_ROUND_RECORDS]:
            cut[_ROUND_FILE], cut[_ROUND_TIME] = cut[_FILES], times[row]
        if (
            table[lane, _FILE] < cut[_ROUND_FILE]
            or 0 < max_records <= table[lane, _RECORDS]
            or (max_records and table[leader, _LATEST] != lane)
            or 0 < max_bytes < table[lane, _BYTES] + sizes[row]
        ):
            if cut[_FILES] == max_files:
                return row if end < 0 else end
            table[lane, _FILE], table[lane, _RECORDS], table[lane, _BYTES] = cut[_FILES], 0, 0
            cut[_FILES] += 1
            opens[row] = 1
        files[row] = table[lane, _FILE]
        table[lane, _RECORDS] += 1
        table[lane, _BYTES] += sizes[row]
        table[leader, _LATEST] = lane
        cut[_ROUND_FOLDER] = folder
        cut[_ROUND_RECORDS] += 1
        if cut[_ROUND_RECORDS] == round_records:
            end, cut[_ROUND_RECORDS] = row + 1, 0
    return end

"""Sharing out among files those records of a cut that have one label. No I/O."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from tailrace.core.columns import Rows, rows_by
from tailrace.core.kernels import Int64s
from tailrace.targets.objects.names import QUARTER_SECONDS, File, Naming


class Lane:
    """With a limit on records, its files follow one another. Without, each bucket has one file.

    Its methods take the offsets and timestamps of one or more records.
    """

    def __init__(self, naming: Naming, tag: str) -> None:
        self.files: list[File] = []
        self._naming = naming
        self._tag = tag
        self._rows_in_last_file = 0

    def new_files(self, offsets: Int64s, timestamps: Int64s) -> Iterator[File]:
        """Those that the next records need, in order. The caller adds them to `files`."""
        starts = self._serial_starts if self._naming.max_records else self._bucket_starts
        for row in starts(timestamps):
            yield File(int(offsets[row]), self._quarter(timestamps[row]), self._tag)

    def shares(self, offsets: Int64s, timestamps: Int64s) -> Iterator[tuple[File, Rows]]:
        """The rows of each file. A row that lies before its file's start, or fits none, is left."""
        numbers = self._bucket_numbers(timestamps)
        if not self._naming.max_records:
            files = {self._naming.bucket(file.quarter): file for file in self.files}
            for rows in rows_by(numbers):
                if file := files.get(self._bucket(timestamps[rows[0]])):
                    yield file, rows[offsets[rows].searchsorted(file.start) :]
            return
        starts = [file.start for file in self.files]
        bounds = [*offsets.searchsorted(starts).tolist(), len(offsets)]
        first = max(0, bisect_right(starts, offsets[0]) - 1)
        for at in range(first, bisect_left(starts, int(offsets[-1]) + 1)):
            file = self.files[at]
            for rows in rows_by(numbers[bounds[at] : bounds[at + 1]]):
                rows = rows + bounds[at]
                if self._bucket(timestamps[rows[0]]) == self._naming.bucket(file.quarter):
                    yield file, rows

    def _serial_starts(self, timestamps: Int64s) -> Iterator[int]:
        """The rows that start a file: after a full one, and at each change of bucket."""
        limit = self._naming.max_records
        changes = np.flatnonzero(np.diff(self._bucket_numbers(timestamps))) + 1
        room = 0
        if self.files and self._bucket(timestamps[0]) == self._naming.bucket(
            self.files[-1].quarter
        ):
            room = limit - self._rows_in_last_file
        for first, stop in pairwise([0, *changes.tolist(), len(timestamps)]):
            yield from range(first + room, stop, limit)
            self._rows_in_last_file = (stop - first - room - 1) % limit + 1
            room = 0

    def _bucket_starts(self, timestamps: Int64s) -> Iterator[int]:
        """The first row of each bucket that has no file yet."""
        known = {self._naming.bucket(file.quarter) for file in self.files}
        firsts = sorted(int(rows[0]) for rows in rows_by(self._bucket_numbers(timestamps)))
        return (row for row in firsts if self._bucket(timestamps[row]) not in known)

    def _bucket_numbers(self, timestamps: Int64s) -> Int64s:
        """For each row, a number that it shares with the other rows of its bucket."""
        if not self._naming.template.shows_event_time:
            return np.zeros(len(timestamps), np.int64)
        quarters = timestamps // (QUARTER_SECONDS * 1000)
        distinct = np.unique(quarters)
        seen: dict[tuple[str, ...], int] = {}
        numbers = [seen.setdefault(self._naming.bucket(q), len(seen)) for q in distinct.tolist()]
        return np.array(numbers)[np.searchsorted(distinct, quarters)]

    def _bucket(self, timestamp: int) -> tuple[str, ...]:
        return self._naming.bucket(self._quarter(timestamp))

    def _quarter(self, timestamp: int) -> int:
        return int(timestamp) // (QUARTER_SECONDS * 1000) if self._naming.needs_event_time else 0

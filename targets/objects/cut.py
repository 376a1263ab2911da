"""A cut: one offset range of one partition, and the files that it is split into. No I/O.

A cut's list of files decides, for each record, the name that it is stored under. The list is
announced before any file can be seen, and whoever finds an announcement uses the same list. So
all owners, however late, put a record under the same name, and it cannot be stored twice.
"""

import secrets
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from datetime import datetime
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from tailrace.core.errors import Fatal, Rejected, require_format
from tailrace.core.kernels import Int64s
from tailrace.core.positions import Pending, TopicPartition
from tailrace.core.records import Records
from tailrace.targets.objects.names import QUARTER_SECONDS, File, Naming

FORMAT = 1
MAX_FILES = 200
#: An announcement holds 3,000 characters. This leaves room for one more file and the other keys.
MAX_LIST_CHARACTERS = 2800


def check_timestamps(naming: Naming, records: Records) -> None:
    if naming.needs_event_time and (rows := np.flatnonzero(records.timestamps < 0).tolist()):
        raise Rejected(rows, "the record has no timestamp, and file names show event time")


class Cut:
    def __init__(self, naming: Naming, origin: TopicPartition, clock: datetime) -> None:
        self.origin = origin
        #: Tells the objects of this cut from any others under the same names.
        self.id = secrets.token_hex(8)
        #: The offset after those taken so far.
        self.reached = 0
        #: Where the cut ends, once that is settled.
        self.end: int | None = None
        #: An earlier owner announced this cut, so it must be published whole or not at all.
        self.inherited = False
        self._naming = naming
        self._clock = clock
        self._files: list[File] = []
        self._list_characters = 0
        self._rows_in_last_file = 0

    @classmethod
    def inherit(cls, naming: Naming, origin: TopicPartition, pending: Pending) -> Self:
        detail = pending.detail
        require_format(f"the unfinished upload of {origin}", detail.get("format"), FORMAT)
        cut = cls(naming, origin, datetime.fromisoformat(detail["clock"]))
        cut.id, cut.end, cut.inherited = detail["id"], pending.end, True
        cut._files = list(map(File, accumulate(detail["starts"]), accumulate(detail["quarters"])))
        return cut

    def announcement(self) -> Pending:
        steps = list(pairwise([File(0, 0), *self._files]))
        detail = {
            "format": FORMAT,
            "id": self.id,
            "clock": self._clock.isoformat(timespec="seconds"),
            "starts": [file.start - before.start for before, file in steps],
            "quarters": [file.quarter - before.quarter for before, file in steps],
        }
        return Pending(self.reached, detail)

    @property
    def is_complete(self) -> bool:
        return self.end is not None and self.reached >= self.end

    def name(self, file: File) -> str:
        return self._naming.name(self.origin, self._clock, file, self._files[0])

    def take(self, records: Records) -> list[tuple[File, Records]]:
        """Share the next records out among files, as far as the cut goes: see `reached`.

        With a limit on records, files follow one another. Without, each bucket has one file.
        """
        if self.end is None and len(records):
            self._add_files(records)
        if self.end is not None:
            records = records.between(records.start, self.end)
        self.reached = records.end
        if not len(records):
            return []
        shares = list(self._by_offset(records) if self.is_serial else self._by_bucket(records))
        if sum(len(share) for _, share in shares) != len(records):
            raise Fatal(
                f"{self.origin} holds other records between offsets {records.start} and "
                f"{records.end} than when their upload began: the log has been rewritten"
            )
        return shares

    @property
    def is_serial(self) -> bool:
        """A file is finished as soon as the next one starts."""
        return self._naming.max_records > 0

    def _add_files(self, records: Records) -> None:
        starts = self._serial_starts(records) if self.is_serial else self._bucket_starts(records)
        for row in starts:
            file = File(int(records.offsets[row]), self._quarter(records, row))
            if len(self._files) == MAX_FILES or self._list_characters > MAX_LIST_CHARACTERS:
                self.end = file.start
                return
            before = self._files[-1] if self._files else File(0, 0)
            steps = f"{file.start - before.start}, {file.quarter - before.quarter}, "
            self._list_characters += len(steps)
            self._files.append(file)

    def _serial_starts(self, records: Records) -> Iterator[int]:
        """The rows that start a file: after a full one, and at each change of bucket."""
        limit = self._naming.max_records
        changes = np.flatnonzero(np.diff(self._bucket_numbers(records))) + 1
        if self._files and self._bucket(records, 0) == self._naming.bucket(self._files[-1].quarter):
            room = limit - self._rows_in_last_file
        else:
            room = 0
        for first, stop in pairwise([0, *changes.tolist(), len(records)]):
            yield from range(first + room, stop, limit)
            self._rows_in_last_file = (stop - first - room - 1) % limit + 1
            room = 0

    def _bucket_starts(self, records: Records) -> Iterator[int]:
        """The first row of each bucket that has no file yet."""
        known = {self._naming.bucket(file.quarter) for file in self._files}
        firsts = sorted(int(rows[0]) for rows in self._bucket_rows(records))
        return (row for row in firsts if self._bucket(records, row) not in known)

    def _by_offset(self, records: Records) -> Iterator[tuple[File, Records]]:
        starts = [file.start for file in self._files]
        ends = [*starts[1:], records.end]
        first = max(0, bisect_right(starts, records.start) - 1)
        for at in range(first, bisect_left(starts, records.end)):
            if len(share := records.between(starts[at], ends[at])):
                yield self._files[at], share

    def _by_bucket(self, records: Records) -> Iterator[tuple[File, Records]]:
        files = {self._naming.bucket(file.quarter): file for file in self._files}
        for rows in self._bucket_rows(records):
            if file := files.get(self._bucket(records, rows[0])):
                yield file, records if len(rows) == len(records) else records.take(rows)

    def _bucket_rows(self, records: Records) -> list[Int64s]:
        if not self._naming.template.shows_event_time:
            return [np.arange(len(records))]
        numbers = self._bucket_numbers(records)
        rows = np.argsort(numbers, kind="stable")
        return np.split(rows, np.flatnonzero(np.diff(numbers[rows])) + 1)

    def _bucket_numbers(self, records: Records) -> Int64s:
        """For each row, a number that it shares with the other rows of its bucket."""
        if not self._naming.template.shows_event_time:
            return np.zeros(len(records), np.int64)
        quarters = records.timestamps // (QUARTER_SECONDS * 1000)
        distinct = np.unique(quarters)
        seen: dict[tuple[str, ...], int] = {}
        numbers = [seen.setdefault(self._naming.bucket(q), len(seen)) for q in distinct.tolist()]
        return np.array(numbers)[np.searchsorted(distinct, quarters)]

    def _bucket(self, records: Records, row: int) -> tuple[str, ...]:
        return self._naming.bucket(self._quarter(records, row))

    def _quarter(self, records: Records, row: int) -> int:
        if not self._naming.needs_event_time:
            return 0
        return int(records.timestamps[row]) // (QUARTER_SECONDS * 1000)

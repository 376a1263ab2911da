"""A cut: one offset range of one partition, and the files that it is split into. No I/O.

A cut's list of files decides, for each record, the name that it is stored under. The list is
announced before any file can be seen, and whoever finds an announcement uses the same list. So
all owners, however late, put a record under the same name, and it cannot be stored twice.

Owners may differ in which records they set aside as dead letters. A record that only the first
took leaves a gap in the later one's file, and one that only the later takes gets no new file.
"""

import secrets
from base64 import b64encode
from collections.abc import Iterator
from datetime import datetime
from hashlib import blake2b
from heapq import merge
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from tailrace.core.columns import Rows
from tailrace.core.errors import Rejected, require_format
from tailrace.core.positions import Pending, TopicPartition
from tailrace.core.records import Records
from tailrace.targets.objects.labels import Labels
from tailrace.targets.objects.lanes import Lane
from tailrace.targets.objects.names import File, Label, Naming

#: An announcement has the second only if it lists tags, which a reader of the first would miss.
FORMAT, TAGGED_FORMAT = 1, 2
MAX_FILES = 200
#: An announcement holds 3,000 characters. This leaves room for one more file and the other keys.
MAX_LIST_CHARACTERS = 2800
TAG_BYTES = 8
NO_FILE = (
    "an upload that was interrupted has no file for it: the record was set aside then, or its "
    "topic or folder was another, or the log has been rewritten"
)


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
        #: Both by tag. A label is known once a record has shown it.
        self._lanes: dict[str, Lane] = {}
        self._labels: dict[str, Label] = {}

    @classmethod
    def inherit(cls, naming: Naming, origin: TopicPartition, pending: Pending) -> Self:
        detail = pending.detail
        if detail.get("format") != FORMAT:
            what = f"the unfinished upload of {origin}"
            require_format(what, detail.get("format"), TAGGED_FORMAT)
        cut = cls(naming, origin, datetime.fromisoformat(detail["clock"]))
        cut.id, cut.end, cut.inherited = detail["id"], pending.end, True
        starts, quarters = accumulate(detail["starts"]), accumulate(detail["quarters"])
        tags = detail["tags"].split(",") if "tags" in detail else [""] * len(detail["starts"])
        for file in map(File, starts, quarters, tags):
            cut._add(file)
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
        if any(tags := [file.tag for file in self._files]):
            detail |= {"format": TAGGED_FORMAT, "tags": ",".join(tags)}
        return Pending(self.reached, detail)

    @property
    def is_complete(self) -> bool:
        return self.end is not None and self.reached >= self.end

    @property
    def is_serial(self) -> bool:
        """A file is finished as soon as the next one with its tag starts."""
        return self._naming.max_records > 0

    def name(self, file: File) -> str:
        first = self._lanes[file.tag].files[0]
        return self._naming.name(self.origin, self._clock, file, first, self._labels[file.tag])

    def take(self, records: Records, labels: Labels) -> list[tuple[File, Records]]:
        """Share the next records out among files, as far as the cut goes: see `reached`.

        An inherited cut raises `Rejected` for those that it has no file for, and then takes none.
        """
        if self.end is None:
            self._add_files(records, labels)
        if self.end is not None:
            records = records.between(records.start, self.end)
        shares = list(self._shares(records, labels))
        if sum(len(rows) for _, rows in shares) < len(records):
            homeless = np.ones(len(records), np.bool_)
            for _, rows in shares:
                homeless[rows] = False
            raise Rejected(np.flatnonzero(homeless).tolist(), NO_FILE)
        self.reached = records.end
        return [(file, _at(records, rows)) for file, rows in shares if len(rows)]

    def _add_files(self, records: Records, labels: Labels) -> None:
        wanted = [
            self._lane(self._tag(label)).new_files(records.offsets[rows], records.timestamps[rows])
            for label, rows in labels.split(records, most=MAX_FILES + 1)
        ]
        for file in merge(*wanted):
            if len(self._files) == MAX_FILES or self._list_characters > MAX_LIST_CHARACTERS:
                self.end = file.start
                return
            self._add(file)

    def _add(self, file: File) -> None:
        before = self._files[-1] if self._files else File(0, 0)
        listed = f"{file.start - before.start}, {file.quarter - before.quarter}, {file.tag},"
        self._list_characters += len(listed)
        self._files.append(file)
        self._lane(file.tag).files.append(file)

    def _shares(self, records: Records, labels: Labels) -> Iterator[tuple[File, Rows]]:
        for label, rows in labels.split(records):
            if lane := self._lanes.get(tag := self._tag(label)):
                self._labels[tag] = label
                for file, share in lane.shares(records.offsets[rows], records.timestamps[rows]):
                    yield file, rows[share]

    def _lane(self, tag: str) -> Lane:
        if tag not in self._lanes:
            self._lanes[tag] = Lane(self._naming, tag)
        return self._lanes[tag]

    def _tag(self, label: Label) -> str:
        """A label may be long, and may quote a record, so announcements hold a hash of it."""
        if label == Label(self.origin.topic):
            return ""
        text = "\0".join(label if label.shape else label[:2])
        digest = blake2b(text.encode(), digest_size=TAG_BYTES, key=self.id.encode())
        return b64encode(digest.digest()).decode().rstrip("=")


def _at(records: Records, rows: Rows) -> Records:
    """With no copy, if the rows are consecutive."""
    if rows[-1] - rows[0] + 1 > len(rows):
        return records.take(rows)
    return records.between(int(records.offsets[rows[0]]), int(records.offsets[rows[-1]]) + 1)

"""A cut: one offset range of one partition, and the files that it is split into. No I/O.

A cut's list of files decides, for each record, the name that it is stored under. The list is
announced before any file can be seen, and whoever finds an announcement uses the same list. So
all owners, however late, put a record under the same name, and it cannot be stored twice.

Owners may differ in which records they set aside as dead letters, and compaction takes records
away, so the list could not be derived again. A record that only the first owner took leaves a gap
in the later one's file, and one that only the later takes gets no new file.
"""

import secrets
from base64 import b64encode
from datetime import datetime
from hashlib import blake2b
from itertools import accumulate, pairwise, repeat
from typing import Self

import numpy as np

from tailrace.core.errors import Rejected, require_format
from tailrace.core.kernels import Int64s
from tailrace.core.positions import Pending, TopicPartition
from tailrace.core.records import Records
from tailrace.targets.objects.escapes import escape_key
from tailrace.targets.objects.labels import Labels, Traits
from tailrace.targets.objects.lanes import Finder, Planner
from tailrace.targets.objects.names import QUARTER_SECONDS, File, Label, Naming

#: An announcement has the second only if it lists tags, which a reader of the first would miss.
FORMAT, TAGGED_FORMAT = 1, 2
MAX_FILES = 25_000
TAG_BYTES = 8
#: About what a lane takes in memory with its first file, and what each further file takes once
#: it is encoded. That of the first few is not counted.
LANE_BYTES, FILE_BYTES, FREE_COUNT = 1000, 1000, 16
NO_FILE = (
    "an upload that was interrupted has no file for it: the record was set aside then, or its "
    "topic, folder or schema was another, or the log has been rewritten"
)
_UNSEEN = -2


class Cut:
    def __init__(self, naming: Naming, origin: TopicPartition, clock: datetime) -> None:
        self.naming = naming
        self.origin = origin
        self.clock = clock
        #: Tells the objects of this cut from any others under the same names.
        self.id = secrets.token_hex(8)
        #: The offset after those taken so far.
        self.reached = 0
        #: Where the cut ends, once that is settled.
        self.end: int | None = None
        #: In the order of their starts. A file's number is its place in both lists.
        self.files: list[File] = []
        self.lane_of_file: list[int] = []
        self.nbytes = 0
        #: Objects that are not this cut's may have its names.
        self.is_contested = False
        self._planner = Planner(naming, MAX_FILES)
        self._finder: Finder | None = None
        self._lane_of_traits: dict[Traits, int] = {}
        self._lanes: dict[tuple[str, tuple[str, ...]], int] = {}
        self._tags: list[str] = []
        self._folders: dict[str, int] = {}
        self._first_files: dict[int, int] = {}
        #: All by tag. A label is known once a record has shown it.
        self._labels: dict[str, Label] = {}
        self._first_lanes: dict[str, int] = {}
        self._first_starts: dict[str, int] = {}

    @classmethod
    def inherit(cls, naming: Naming, origin: TopicPartition, pending: Pending) -> Self:
        detail = pending.detail
        if detail.get("format") != FORMAT:
            what = f"the unfinished upload of {origin}"
            require_format(what, detail.get("format"), TAGGED_FORMAT)
        cut = cls(naming, origin, datetime.fromisoformat(detail["clock"]))
        cut.id, cut.end, cut.is_contested = detail["id"], pending.end, "contested" in detail
        starts, quarters = list(accumulate(detail["starts"])), accumulate(detail["quarters"])
        tags = detail["tags"].split(",") if "tags" in detail else [""] * len(starts)
        for file in map(File, starts, quarters, tags):
            place = file.tag, naming.bucket(file.quarter)
            cut._add(file, cut._lanes.setdefault(place, len(cut._lanes)))
        cut._finder = Finder(cut.lane_of_file, starts)
        return cut

    def announcement(self) -> Pending:
        steps = list(pairwise([File(0, 0), *self.files]))
        detail = {
            "format": FORMAT,
            "id": self.id,
            "clock": self.clock.isoformat(timespec="seconds"),
            "starts": [file.start - before.start for before, file in steps],
            "quarters": [file.quarter - before.quarter for before, file in steps],
        }
        if any(tags := [file.tag for file in self.files]):
            detail |= {"format": TAGGED_FORMAT, "tags": ",".join(tags)}
        if self.is_contested:
            detail["contested"] = True
        return Pending(self.reached, detail)

    @property
    def inherited(self) -> bool:
        """An earlier owner announced this cut, so it must be published whole or not at all."""
        return self._finder is not None

    @property
    def is_complete(self) -> bool:
        return self.end is not None and self.reached >= self.end

    def name(self, number: int, clock: datetime | None = None) -> str:
        file = self.files[number]
        is_first = self._first_files[self.lane_of_file[number]] == number
        shared_start = self._first_starts[file.tag] if is_first else file.start
        label = self._labels[file.tag]
        return self.naming.name(self.origin, clock or self.clock, file, shared_start, label)

    def take(self, records: Records, labels: Labels) -> tuple[Records, Int64s]:
        """The next records as far as the cut goes (see `reached`), and the file of each.

        An inherited cut raises `Rejected` for those that it has no file for, and then takes none.
        """
        lanes = self._lanes_of(labels)
        if self._finder is None:
            files = self._plan(records, lanes, labels)
        if self.end is not None:
            records = records.between(records.start, self.end)
        if self._finder is not None:
            files = self._finder.files(lanes[: len(records)], records.offsets)
            if homeless := np.flatnonzero(files < 0).tolist():
                raise Rejected(homeless, NO_FILE)
        self.reached = records.end
        return records, files

    def _plan(self, records: Records, lanes: Int64s, labels: Labels) -> Int64s:
        files, rows, is_last = self._planner.share(lanes, labels.sizes, labels.times)
        quarters = records.timestamps[rows] // (QUARTER_SECONDS * 1000)
        quarters *= self.naming.needs_event_time
        new = records.offsets[rows].tolist(), quarters.tolist(), lanes[rows].tolist()
        for start, quarter, lane in zip(*new, strict=True):
            self._add(File(start, quarter, self._tags[lane]), lane)
        if is_last:
            has_rest = len(files) < len(records)
            self.end = int(records.offsets[len(files)]) if has_rest else records.end
        return files

    def _add(self, file: File, lane: int) -> None:
        if lane in self._first_files and len(self.files) >= FREE_COUNT:
            self.nbytes += FILE_BYTES
        self._first_files.setdefault(lane, len(self.files))
        self._first_starts.setdefault(file.tag, file.start)
        self.files.append(file)
        self.lane_of_file.append(lane)

    def _lanes_of(self, labels: Labels) -> Int64s:
        """Python runs only for the traits that are new to this cut."""
        known = map(self._lane_of_traits.get, labels.distinct, repeat(_UNSEEN))
        lanes = np.fromiter(known, np.int64, len(labels.distinct))
        is_used = np.bincount(labels.codes, minlength=len(lanes)) > 0
        for code in np.flatnonzero((lanes == _UNSEEN) & is_used).tolist():
            traits = labels.distinct[code]
            lanes[code] = self._lane_of_traits[traits] = self._lane(traits)
        return lanes[labels.codes]

    def _lane(self, traits: Traits) -> int:
        topic, folder, shape, key, bucket = traits
        label = Label(
            topic, folder, shape, escape_key(key) if self.naming.template.shows_key else ""
        )
        self._labels[tag := self._tag(label)] = label
        if len(self._lane_of_traits) >= FREE_COUNT:
            self.nbytes += LANE_BYTES + len(key or b"")
        if not self.inherited and (tag, bucket) not in self._lanes:
            lane = self._lanes[tag, bucket] = len(self._tags)
            self._tags.append(tag)
            folder_number = self._folders.setdefault(folder, len(self._folders))
            self._planner.add_lane(self._first_lanes.setdefault(tag, lane), folder_number)
        return self._lanes.get((tag, bucket), -1)

    def _tag(self, label: Label) -> str:
        """A label may be long, and may quote a record, so announcements hold a hash of it."""
        if label == Label(self.origin.topic):
            return ""
        text = "\0".join(label if label.shape or label.key else label[:2])
        digest = blake2b(text.encode(), digest_size=TAG_BYTES, key=self.id.encode())
        return b64encode(digest.digest()).decode().rstrip("=")

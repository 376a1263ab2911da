"""Turning the records of a cut into the bytes of its files."""

from collections.abc import Mapping
from datetime import datetime
from functools import partial

from tailrace.core.records import Records
from tailrace.formats.files.base import FileFormat, Span
from tailrace.targets.objects.backlog import Backlog
from tailrace.targets.objects.cut import FORMAT, Cut
from tailrace.targets.objects.labels import Labels
from tailrace.targets.objects.stamps import Stamp
from tailrace.targets.objects.store import Store
from tailrace.targets.objects.uploads import Draft

#: A cut ends this many parts before a store's limit, which is more than any batch can fill.
SPARE_PARTS = 500


class CutWriter:
    """A cut and its unpublished files. `write` and `close` are work for the compute pool.

    Each file is an object in each of the `formats`, which are keyed by how its name ends.
    """

    def __init__(
        self, cut: Cut, formats: Mapping[str, FileFormat], store: Store, source: str
    ) -> None:
        self.cut = cut
        #: Where the partition's last cut with files ended, if this task published it.
        self.previous_end: int | None = None
        #: Objects from before a rewind may have the names of offsets below this one.
        self.former_end = 0
        self._formats = formats
        self._store = store
        self._source = source
        self._keeps_last = cut.naming.template.keeps_last
        self._backlog = Backlog(keeps_last=self._keeps_last)
        #: By lane, with the number of their file.
        self._open: dict[int, tuple[int, list[Draft]]] = {}
        self._closed: list[Draft] = []
        self._with_parts: list[Draft] = []
        self._draft_bytes = 0
        self._start_offset = -1

    @property
    def nbytes(self) -> int:
        """Without the parts that are ready, which the caller sends at once."""
        return self.cut.nbytes + self._backlog.nbytes + self._draft_bytes

    def write(self, records: Records, labels: Labels) -> None:
        """Take as many of the records as belong to the cut. Raises `Rejected`, as the cut does."""
        if self._start_offset < 0:
            self._start_offset = records.start
            self.cut.is_contested |= records.start < self.former_end
        self._backlog.add(*self.cut.take(records, labels))
        if self._backlog.is_worth_encoding:
            for number, share in self._backlog.drain():
                self._encode(number, share)

    def close(self) -> None:
        for number, share in self._backlog.drain():
            self._encode(number, share)
            self._close_lane(self.cut.lane_of_file[number])
        for lane in list(self._open):
            self._close_lane(lane)

    def pop_with_parts(self) -> list[Draft]:
        drafts, self._with_parts = self._with_parts, []
        return drafts

    def pop_closed(self) -> list[Draft]:
        drafts, self._closed = self._closed, []
        self._draft_bytes -= sum(draft.nbytes for draft in drafts)
        return drafts

    def _encode(self, number: int, records: Records) -> None:
        cut, lane = self.cut, self.cut.lane_of_file[number]
        if lane in self._open and self._open[lane][0] != number:
            self._close_lane(lane)
        if lane not in self._open:
            self._open[lane] = number, self._start(number, records)
        for draft in self._open[lane][1]:
            before = draft.nbytes
            draft.write(records)
            self._note_change(draft, before)
            if cut.end is None and draft.part_count >= self._store.max_parts - SPARE_PARTS:
                cut.end = cut.reached

    def _close_lane(self, lane: int) -> None:
        for draft in self._open.pop(lane)[1]:
            before = draft.nbytes
            draft.close()
            self._note_change(draft, before)
            self._closed.append(draft)

    def _note_change(self, draft: Draft, bytes_before: int) -> None:
        self._draft_bytes += draft.nbytes - bytes_before
        if draft.parts:
            self._with_parts.append(draft)

    def _span(self, number: int) -> Span:
        """A cut's last file is the last to be opened, and stays open until the cut ends."""
        files, previous = self.cut.files, self.previous_end
        has_next = number + 1 < len(files)
        end = files[number + 1].start if has_next else self.cut.reached
        if number:
            previous = files[number].start
        start = self._start_offset if previous is None else previous
        return Span(start, end, files[0].start, previous is not None, has_next)

    def _start(self, number: int, records: Records) -> list[Draft]:
        mark = f"{self.cut.id}-{self.cut.files[number].start}"
        metadata, stamp = {"tailrace-format": str(FORMAT), "tailrace-file": mark}, None
        if self._keeps_last:
            stamp = Stamp(int(records.timestamps[-1]), self._source, int(records.offsets[-1]))
            metadata = stamp.metadata
        name, cut_start = self.cut.name(number), (self.cut.origin, self._start_offset)
        span = partial(self._span, number)
        drafts = [
            Draft(self._store, name + ending, metadata, files.open_in(span), stamp, cut_start)
            for ending, files in self._formats.items()
        ]
        for ending, draft in zip(self._formats, drafts, strict=True):
            draft.name_at = partial(_name_at, self.cut, number, ending)
            draft.is_inherited, draft.is_contested = self.cut.inherited, self.cut.is_contested
        self._draft_bytes += sum(draft.nbytes for draft in drafts)
        return drafts


def _name_at(cut: Cut, number: int, ending: str, clock: datetime) -> str:
    return cut.name(number, clock) + ending

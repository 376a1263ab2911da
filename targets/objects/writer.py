"""Turning the records of a cut into the bytes of its files."""

from tailrace.core.records import Records
from tailrace.formats.files.base import FileFormat
from tailrace.targets.objects.cut import FORMAT, Cut
from tailrace.targets.objects.labels import Labels
from tailrace.targets.objects.names import File
from tailrace.targets.objects.store import Store
from tailrace.targets.objects.uploads import Draft

#: A cut ends this many parts before a store's limit, which is more than any batch can fill.
SPARE_PARTS = 500


class CutWriter:
    """A cut and its unpublished files. `write` and `close` are work for the compute pool."""

    def __init__(self, cut: Cut, files: FileFormat, store: Store) -> None:
        self.cut = cut
        self.drafts: dict[File, Draft] = {}
        self._files = files
        self._store = store

    @property
    def nbytes(self) -> int:
        return sum(draft.nbytes for draft in self.drafts.values())

    def write(self, records: Records, labels: Labels) -> None:
        """Take as many of the records as belong to the cut. Raises `Rejected`, as the cut does."""
        for file, share in self.cut.take(records, labels):
            if file not in self.drafts:
                self._start(file)
            draft = self.drafts[file]
            draft.write(share)
            if self.cut.end is None and draft.part_count >= self._store.max_parts - SPARE_PARTS:
                self.cut.end = self.cut.reached

    def close(self) -> None:
        for draft in self.drafts.values():
            draft.close()

    def pop_closed(self) -> list[Draft]:
        closed = [file for file, draft in self.drafts.items() if draft.is_closed]
        return [self.drafts.pop(file) for file in closed]

    def _start(self, file: File) -> None:
        if self.cut.is_serial:
            for earlier, draft in self.drafts.items():
                if earlier.tag == file.tag:
                    draft.close()
        metadata = {"tailrace-format": str(FORMAT), "tailrace-file": f"{self.cut.id}-{file.start}"}
        self.drafts[file] = Draft(self._store, self.cut.name(file), metadata, self._files.open())

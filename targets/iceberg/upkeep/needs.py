"""Which files some snapshots need, in little memory however large the table is. It blocks."""

from array import array
from collections.abc import Container, Iterable
from itertools import compress

import numpy as np
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot

from tailrace.targets.iceberg.upkeep import files
from tailrace.targets.iceberg.upkeep.marks import file_name
from tailrace.targets.iceberg.upkeep.site import Steps

#: Roughly, the memory of a path and its place in a set.
PATH_BYTES = 400
#: The share of the worker's budget for the paths that await their removal.
DOOMED_SHARE = 1 / 16


class Needs:
    """Files are compared by name alone, as one file may have several spellings of its folder.

    A name is kept as its hash, so a clash only spares a file.
    """

    def __init__(self, table: Table) -> None:
        self._table = table
        #: The names of manifest lists and manifests.
        self._metadata: set[str] = set()
        self._unread: list[str] = []
        self._hashes = array("q")

    @property
    def held(self) -> int:
        return len(self._metadata) * PATH_BYTES + len(self._hashes) * self._hashes.itemsize

    def include(self, snapshots: Iterable[Snapshot]) -> Steps:
        for snapshot in snapshots:
            if self._note(snapshot.manifest_list):
                manifests = files.manifests_in(self._table, snapshot.manifest_list)
                self._unread += filter(self._note, manifests)
                yield self.held

    def has_manifest(self, path: str) -> bool:
        return file_name(path) in self._metadata

    def read_last(self, manifests: Container[str]) -> None:
        self._unread.sort(key=manifests.__contains__, reverse=True)

    def spare(self, doomed: set[str]) -> Steps:
        """Take the needed paths out of `doomed`. Manifests are read only while some are left."""
        self._take_known(doomed)
        names = {file_name(path) for path in doomed}
        while names and self._unread:
            found = list(map(file_name, files.files_in(self._table, self._unread.pop())))
            self._hashes.extend(map(hash, found))
            names.difference_update(found)
            yield self.held + len(doomed) * PATH_BYTES
        doomed -= {path for path in doomed if file_name(path) not in names}

    def _note(self, path: str) -> bool:
        is_new = not self.has_manifest(path)
        self._metadata.add(file_name(path))
        return is_new

    def _take_known(self, doomed: set[str]) -> None:
        doomed -= {path for path in doomed if self.has_manifest(path)}
        if doomed and self._hashes:
            known = np.frombuffer(self._hashes, np.int64)
            known.sort(kind="stable")
            hashes = np.fromiter(map(hash, map(file_name, doomed)), np.int64)
            is_known = known.take(known.searchsorted(hashes), mode="clip") == hashes
            doomed -= set(compress(doomed, is_known))

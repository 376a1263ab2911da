"""What there is to compact at a branch's head, and which deletes bear on it. It blocks."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from pyiceberg.manifest import DataFileContent, ManifestContent
from pyiceberg.table import Table

from tailrace.targets.iceberg.caches import Cache
from tailrace.targets.iceberg.manifests import (
    OBJECT_BYTES,
    LiveFile,
    Manifest,
    files_of,
    manifests_of,
)
from tailrace.targets.iceberg.upkeep import tiers
from tailrace.targets.iceberg.upkeep.marks import file_name, is_our_data

#: A partition is quiet once the table has had this many commits that gave it no small file.
QUIET_COMMITS = 100

Partition = tuple[int, tuple[bytes | None, ...]]

#: So that a table's full files are not read from its manifests at each pass.
_SMALL: Cache[Sequence[LiveFile]] = Cache(8 << 20, lambda files: OBJECT_BYTES * (len(files) + 1))


def _partition(file: LiveFile) -> Partition:
    return file.spec_id, file.partition


class Survey:
    def __init__(self, table: Table, branch: str, target_bytes: int) -> None:
        self.table = table
        self._target_bytes = target_bytes
        self._head = table.snapshot_by_name(branch)
        #: Position deletes, by their one data file, else by their partition.
        self._positions: dict[str | Partition, list[LiveFile]] = defaultdict(list)
        #: The sequence numbers of equality deletes, by partition, or under None if they are global.
        self._equalities: dict[Partition | None, list[int]] = defaultdict(list)
        #: By path: our small data files, and anyone's that have deletes of their own.
        self.data: dict[str, LiveFile] = {}
        manifests = [manifest for manifest in manifests_of(table, self._head) if manifest.live]
        for manifest in manifests:
            if manifest.content == ManifestContent.DELETES:
                for file in files_of(table, manifest):
                    self._note_deletes(file)
        for manifest in manifests:
            if manifest.content == ManifestContent.DATA:
                self.data.update((file.path, file) for file in self._of_interest(manifest))

    def _note_deletes(self, file: LiveFile) -> None:
        if file.content == DataFileContent.POSITION_DELETES:
            self._positions[file.referenced_data_file or _partition(file)].append(file)
        else:
            is_global = all(value is None for value in file.partition)
            self._equalities[None if is_global else _partition(file)].append(file.sequence_number)

    def _of_interest(self, manifest: Manifest) -> Sequence[LiveFile]:
        small = self._target_bytes * tiers.SMALL_SHARE

        def select() -> list[LiveFile]:
            return [
                file._replace(details=b"")
                for file in files_of(self.table, manifest)
                if file.path in self._positions
                or (file.file_size_in_bytes < small and is_our_data(file.path))
            ]

        if self._positions:
            return select()
        return _SMALL.get(f"{manifest.path} {small} {self.table.schema().schema_id}", select)

    def deletes(self, file: LiveFile) -> list[LiveFile]:
        """The position-delete files that may apply to a data file."""
        near = (*self.own_deletes(file), *self._positions.get(_partition(file), ()))
        return [each for each in near if each.sequence_number >= file.sequence_number]

    def own_deletes(self, file: LiveFile) -> Sequence[LiveFile]:
        """Those that name no other data file."""
        return self._positions.get(file.path, ())

    def dangling(self) -> list[LiveFile]:
        """Position deletes whose one data file is gone."""
        return [
            file
            for target, files in self._positions.items()
            if isinstance(target, str) and target not in self.data
            for file in files
        ]

    def groups(self) -> Iterator[list[LiveFile]]:
        """The files that are to make each new one, in the order of their rows."""
        columns = self.table.schema().field_ids
        has_dropped = any(old.field_ids - columns for old in self.table.metadata.schemas)
        partitions = defaultdict(list)
        for file in self.data.values():
            if is_our_data(file.path):
                partitions[_partition(file)].append(file)
        for partition, files in partitions.items():
            files.sort(key=lambda file: (file.sequence_number, file_name(file.path)))
            assert self._head
            idle = (self._head.sequence_number or 0) - files[-1].sequence_number
            tier = tiers.QUIET if idle >= QUIET_COMMITS else tiers.BUSY
            for era, under_equality in self._eras(partition, files):
                # Such a delete may match on a dropped column, which a new file would lack.
                if not (under_equality and has_dropped):
                    plan = tiers.groups(list(map(self._size, era)), self._target_bytes, tier)
                    yield from ([era[at] for at in group] for group in plan)

    def _eras(
        self, partition: Partition, files: Sequence[LiveFile]
    ) -> Iterator[tuple[list[LiveFile], bool]]:
        """Runs of files under the same equality deletes, and whether there are any.

        A new file takes the sequence number of its last input, so it is under the same ones too.
        """
        numbers = sorted((*self._equalities.get(None, ()), *self._equalities.get(partition, ())))
        readable = (
            file
            for file in files
            if all(each.file_format == "PARQUET" for each in self.deletes(file))
        )
        for passed, era in groupby(readable, lambda f: bisect_right(numbers, f.sequence_number)):
            yield list(era), passed < len(numbers)

    def _size(self, file: LiveFile) -> tiers.Size:
        deleted = sum(each.record_count for each in self.own_deletes(file))
        return tiers.Size(file.file_size_in_bytes, file.record_count, deleted)

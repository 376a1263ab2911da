"""The rows that a reader sees in one snapshot: data files less their deletes. It blocks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from threading import Lock

import numpy as np
import pyarrow as pa
from cachetools import LRUCache
from pyiceberg.manifest import DataFileContent, ManifestContent
from pyiceberg.schema import Schema, prune_columns
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.transforms import VoidTransform

from tailrace.agents.verify.prints import of_rows
from tailrace.core.columns import Rows
from tailrace.core.kernels import Int64s
from tailrace.targets.iceberg.deletes import deleted_positions
from tailrace.targets.iceberg.manifests import LiveFile, files_of, manifests_of, schema_with
from tailrace.targets.iceberg.reading import constants_of, read_rows, rows_without
from tailrace.targets.iceberg.storage_settings import S3_SCHEMES
from tailrace.targets.iceberg.upkeep.marks import file_name

#: How many keys of equality deletes are held at once, at 16 bytes each.
MAX_EQUALITIES = 8_000_000

#: A partition, or None for all of them.
Scope = tuple[int, tuple[bytes | None, ...]] | None


class Unsupported(Exception):
    """The table may be sound, but cannot be read here."""


class Scan:
    """It is thread-safe. Raises `Unsupported`, or `Fatal` or `OSError` for a damaged file."""

    def __init__(self, table: Table, snapshot: Snapshot | None) -> None:
        self._table = table
        self._manifests = [each for each in manifests_of(table, snapshot) if each.live]
        #: By their one data file, else by their partition.
        self._positions: dict[str | Scope, list[LiveFile]] = defaultdict(list)
        self._equalities: dict[Scope, dict[frozenset[int], list[LiveFile]]] = {}
        self._keys: LRUCache[object, tuple[Int64s, Int64s]] = LRUCache(
            MAX_EQUALITIES, lambda keys: len(keys[0])
        )
        self._lock = Lock()
        self._data = self._files(ManifestContent.DATA)
        for file in self._files(ManifestContent.DELETES):
            scope = file.spec_id, file.partition
            if file.content == DataFileContent.POSITION_DELETES:
                self._positions[file.referenced_data_file or scope].append(
                    file._replace(details=b"")
                )
                continue
            fields = table.specs()[file.spec_id].fields
            is_global = all(isinstance(each.transform, VoidTransform) for each in fields)
            by_columns = self._equalities.setdefault(None if is_global else scope, {})
            by_columns.setdefault(frozenset(file.equality_ids), []).append(file)

    def next_file(self) -> LiveFile | None:
        """Each data file once."""
        with self._lock:
            return next(self._data, None)

    def rows(self, file: LiveFile) -> Iterator[pa.RecordBatch]:
        """With the table's present columns."""
        table, scope = self._table, (file.spec_id, file.partition)
        near = (*self._positions.get(file.path, ()), *self._positions.get(scope, ()))
        deletes = [_path(each) for each in near if each.sequence_number >= file.sequence_number]
        dropped = deleted_positions(table.io, _path(file), deletes)
        for each in (None, scope):
            for columns in self._equalities.get(each, ()):
                dropped = np.union1d(dropped, self._equal(file, each, columns))
        dropped = dropped[(dropped >= 0) & (dropped < file.record_count)]
        yield from rows_without(table, file, dropped)

    def _files(self, content: ManifestContent) -> Iterator[LiveFile]:
        for manifest in self._manifests:
            if manifest.content == content:
                yield from files_of(self._table, manifest)

    def _equal(self, file: LiveFile, scope: Scope, columns: frozenset[int]) -> Rows:
        """The positions that later equality deletes on these columns remove."""
        deletes, found = self._equalities[scope][columns], [np.empty(0, np.int64)]
        if any(each.sequence_number > file.sequence_number for each in deletes):
            with self._lock:
                if (scope, columns) not in self._keys:
                    self._keys[scope, columns] = self._deleted_keys(deletes, columns)
                keys, numbers = self._keys[scope, columns]
            for start, own in self._digests(file, columns) if len(keys) else ():
                last = keys.searchsorted(own, "right") - 1
                is_deleted = (keys[last] == own) & (numbers[last] > file.sequence_number)
                found.append(start + np.flatnonzero(is_deleted))
        return np.concatenate(found)

    def _deleted_keys(
        self, deletes: Sequence[LiveFile], columns: frozenset[int]
    ) -> tuple[Int64s, Int64s]:
        """Digests and the sequence numbers of their deletes, in order."""
        if sum(each.record_count for each in deletes) > MAX_EQUALITIES:
            raise Unsupported(
                f"a partition has over {MAX_EQUALITIES:,} equality deletes: compact it"
            )
        keys, numbers = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for file in deletes:
            for _, some in self._digests(file, columns):
                keys.append(some)
                numbers.append(np.full(len(some), file.sequence_number))
        joined = np.concatenate(numbers), np.concatenate(keys)
        order = np.lexsort(joined)
        return joined[1][order], joined[0][order]

    def _digests(self, file: LiveFile, columns: frozenset[int]) -> Iterator[tuple[int, Int64s]]:
        table = self._table
        if not (columns and (schema := schema_with(table, set(columns)))):
            raise Unsupported("it has equality deletes on columns that none of its schemas has")
        selection = Schema(*prune_columns(schema, set(columns), select_full_types=False).fields)
        for start, batch in read_rows(table, _path(file), selection, constants_of(table, file)):
            yield start, of_rows(batch).view(np.int64)


def _path(file: LiveFile) -> str:
    if file.file_format != "PARQUET":
        raise Unsupported(
            f"its file {file_name(file.path)} is {file.file_format}, and only Parquet is read"
        )
    if file.path.partition("://")[0] not in S3_SCHEMES:
        raise Unsupported(f"its file {file_name(file.path)} is not on S3")
    return file.path

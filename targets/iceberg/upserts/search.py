"""Finding the rows that some claims' changes replace, by streaming id columns. It blocks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache
from threading import Lock
from typing import TypeVar

import numpy as np
import pyarrow as pa
from pyiceberg.manifest import DataFileContent
from pyiceberg.table import Table

from tailrace.core import heap
from tailrace.core.columns import Rows
from tailrace.core.compute import usable_cores
from tailrace.core.errors import Fatal
from tailrace.core.kernels import Int32s
from tailrace.targets.iceberg.catalogs.base import name_of
from tailrace.targets.iceberg.deletes import deleted_positions, write_positions
from tailrace.targets.iceberg.manifests import LiveFile
from tailrace.targets.iceberg.protocol import Changes, File
from tailrace.targets.iceberg.reading import constants_of, read_rows
from tailrace.targets.iceberg.upserts import key_files
from tailrace.targets.iceberg.upserts.ids import Ids
from tailrace.targets.iceberg.upserts.index import KeyIndex, encode, hashes
from tailrace.targets.iceberg.upserts.sieve import sift

T = TypeVar("T")

#: Keys that would take more memory than this are searched for in several passes.
PASS_BYTES = 128 << 20
#: What a key takes besides its copies, while it is loaded and while it is searched for.
LOAD_OVERHEAD_BYTES, KEY_OVERHEAD_BYTES = 16, 48
SMALL_PASS_BYTES = 8 << 20
MAX_THREADS = 8

#: A worker makes one large pass at a time, which bounds its memory.
_LARGE_PASS = Lock()


@dataclass(eq=False)
class Target:
    """A data file, and what a commit deletes from it."""

    file: File | LiveFile
    rows: int
    #: The position of its claim among those of the commit, or -1 if the table has it already.
    rank: int = -1
    place: int = key_files.DELETED
    #: The position-delete files that are for it alone.
    earlier: Sequence[LiveFile] = ()
    #: Delete files of this commit. Each lists all that those before it do.
    written: list[File] = field(default_factory=list)
    is_empty: bool = False


@cache
def _pool() -> ThreadPoolExecutor:
    """Its threads wait for the store about half of the time."""
    return ThreadPoolExecutor(min(2 * usable_cores(), MAX_THREADS), thread_name_prefix="search")


def in_parallel(function: Callable[..., T], *columns: Iterable[object]) -> list[T]:
    """As `map`. After a fault, no call is left running."""
    futures = [_pool().submit(function, *each) for each in zip(*columns, strict=True)]
    try:
        return [future.result() for future in futures]
    finally:
        wait([future for future in futures if not future.cancel()])


def search(table: Table, changes: dict[int, Changes], targets: Sequence[Target]) -> None:
    """Delete what these changes replace. They are by rank, and have the same id columns."""
    ids = Ids(name_of(table), table.schema(), next(iter(changes.values())).id_fields)
    size = sum(_memory_for(ids, each) for each in changes.values())
    passes = -(-size // PASS_BYTES)
    for share in range(passes):
        with _LARGE_PASS if size > SMALL_PASS_BYTES else nullcontext():
            _Pass(table, ids, changes, share, passes).run(targets)


def _memory_for(ids: Ids, changes: Changes) -> int:
    """Loading makes a second copy of the keys. So does the index, unless they are one text."""
    copies = 1 if ids.arrow.types in ([pa.large_string()], [pa.large_binary()]) else 2
    return max(
        2 * changes.key_bytes + LOAD_OVERHEAD_BYTES * changes.count,
        copies * changes.key_bytes + KEY_OVERHEAD_BYTES * changes.count,
    )


class _Pass:
    """The search for the keys whose hashes leave the remainder `share`."""

    def __init__(
        self, table: Table, ids: Ids, changes: dict[int, Changes], share: int, passes: int
    ) -> None:
        self._table = table
        self._ids = ids
        batches, ranks, places = [], [], []
        for rank, each in changes.items():
            for keys, of_keys in key_files.read(table, each.path, ids):
                batch = pa.RecordBatch.from_arrays(keys, schema=ids.arrow)
                if passes > 1:
                    is_ours = (hashes(encode(keys)) >> 40) % passes == share
                    batch, of_keys = batch.filter(is_ours), of_keys[is_ours]
                batches.append(batch)
                places.append(of_keys)
                ranks.append(np.full(len(batch), rank, np.int32))
        self._keys = pa.concat_batches(batches)
        self._ranks, self._places = np.concatenate(ranks), np.concatenate(places)

    def run(self, targets: Sequence[Target]) -> None:
        if not len(self._keys):
            return
        stored = [each.file for each in targets if isinstance(each.file, LiveFile)]
        paths = sift(self._table, self._ids, pa.table(self._keys), stored)
        heap.trim_near_peak()
        self._index = KeyIndex(encode(self._keys.columns))
        if claimed := [each for each in targets if each.rank >= 0]:
            in_parallel(self._delete, claimed, self._outdated(claimed))
        in_parallel(self._clear, [each for each in targets if each.file.path in paths])

    def _entries(self, target: Target) -> Iterator[tuple[int, Int32s]]:
        """For each row, in batches, the last change to its key, or -1."""
        table, file = self._table, target.file
        if isinstance(file, LiveFile) and file.file_format != "PARQUET":
            raise Fatal(
                f"table {name_of(table)} has the {file.file_format} file {file.path}, and "
                "upserts read only Parquet: rewrite the table's data files as Parquet"
            )
        heap.trim_near_peak()
        constants = constants_of(table, file)
        for at, batch in read_rows(table, file.path, self._ids.selection, constants):
            yield at, self._index.find(encode(self._ids.keys(batch)))

    def _clear(self, target: Target) -> None:
        """Every change is newer than a file that the table has."""
        if not target.is_empty:
            found = [at + np.flatnonzero(entries >= 0) for at, entries in self._entries(target)]
            self._delete(target, np.concatenate([np.empty(0, np.int64), *found]))

    def _outdated(self, claimed: Sequence[Target]) -> list[Rows]:
        """The rows of new files that a later change replaces.

        A table partition's files and rows are in the order of reading, so a change's own row
        is the last with its key in its place.
        """
        found = in_parallel(
            lambda target: np.concatenate([entries for _, entries in self._entries(target)]),
            claimed,
        )
        starts = np.cumsum([0, *map(len, found)])
        own_rows = np.full(len(self._ranks), -1)
        for target, entries, start in zip(claimed, found, starts, strict=False):
            is_own = (self._ranks[entries] == target.rank) & (self._places[entries] == target.place)
            rows = np.flatnonzero(is_own & (entries >= 0))
            np.maximum.at(own_rows, entries[rows], start + rows)
        if (self._index.is_last & (self._places != key_files.DELETED) & (own_rows < 0)).any():
            raise Fatal(f"a key file of table {name_of(self._table)} does not match its data files")
        return [
            np.flatnonzero(
                (entries >= 0)
                & (self._ranks[entries] >= target.rank)
                & (own_rows[entries] != np.arange(start, start + len(entries)))
            )
            for target, entries, start in zip(claimed, found, starts, strict=False)
        ]

    def _delete(self, target: Target, positions: Rows) -> None:
        if not len(positions):
            return
        file = target.file
        earlier = [each.path for each in target.written[-1:] or target.earlier]
        is_deleted = np.zeros(target.rows, np.bool_)
        known = deleted_positions(self._table.io, file.path, earlier)
        is_deleted[known[known < target.rows]] = True
        if is_deleted[positions].all():
            return
        is_deleted[positions] = True
        if is_deleted.all():
            target.is_empty = True
            return
        path, metrics = write_positions(self._table, file.path, np.flatnonzero(is_deleted))
        target.written.append(
            File(
                path=path,
                spec_id=file.spec_id,
                partition=file.partition,
                metrics=metrics,
                content=DataFileContent.POSITION_DELETES.value,
                referenced_data_file=file.path,
            )
        )

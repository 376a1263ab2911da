"""Records that wait to be encoded. A call for each file and batch would cost more than the work."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.core.columns import Data, Mixed
from tailrace.core.kernels import Int64s
from tailrace.core.records import Records
from tailrace.core.schemas import Schema

#: Records are worth encoding if they are for so few files, or if each file gets so much.
FEW_FILES = 8
SHARE_BYTES = 64 << 10
#: About so much is sorted at a time.
SORTED_BYTES = 4 << 20
#: So many small batches are merged into one, as each has a cost of its own.
LOOSE_BATCHES = 32


class _Sorted(NamedTuple):
    """Rows in the order of their files, and of their offsets within each."""

    records: Records
    files: Int64s

    @property
    def nbytes(self) -> int:
        return self.records.nbytes + self.files.nbytes

    def of_files(self, first: int, stop: int) -> "_Sorted":
        start, end = self.files.searchsorted((first, stop)).tolist()
        return _Sorted(_slice(self.records, start, end), self.files[start:end])


class Backlog:
    """With `keeps_last`, only the last record of each file counts."""

    def __init__(self, *, keeps_last: bool) -> None:
        self.nbytes = 0
        self._keeps_last = keeps_last
        self._batches: list[_Sorted] = []
        self._loose = self._rows = 0
        self._files: set[int] = set()

    @property
    def is_worth_encoding(self) -> bool:
        count = len(self._files)
        return not self._keeps_last and (count <= FEW_FILES or self.nbytes >= count * SHARE_BYTES)

    def add(self, records: Records, files: Int64s) -> None:
        if not len(records):
            return
        batch = self._sort(records, files)
        self._files.update(batch.files[_last_rows(batch.files)].tolist())
        self._append(batch)
        self._loose = self._loose + 1 if batch.nbytes < SORTED_BYTES // LOOSE_BATCHES else 0
        if self._keeps_last and self._rows > 2 * len(self._files):
            self._merge_last(len(self._batches))
        elif self._loose == LOOSE_BATCHES:
            self._merge_last(LOOSE_BATCHES)

    def drain(self) -> Iterator[tuple[int, Records]]:
        """All the records of each file, in the order of the files."""
        batches, files = self._batches, sorted(self._files)
        step = max(1, len(files) * SORTED_BYTES // max(1, self.nbytes))
        self._batches, self._files = [], set()
        self.nbytes = self._loose = self._rows = 0
        for at in range(0, len(files), step):
            some = files[at : at + step]
            shares = (batch.of_files(some[0], some[-1] + 1) for batch in batches)
            records, numbers = self._merged([share for share in shares if len(share.files)])
            bounds = pairwise([0, *(_last_rows(numbers) + 1).tolist()])
            for file, (start, end) in zip(some, bounds, strict=True):
                yield file, _slice(records, start, end)

    def _append(self, batch: _Sorted) -> None:
        self._batches.append(batch)
        self.nbytes += batch.nbytes
        self._rows += len(batch.files)

    def _merge_last(self, count: int) -> None:
        self._batches, merged = self._batches[:-count], self._batches[-count:]
        self.nbytes -= sum(batch.nbytes for batch in merged)
        self._rows -= sum(len(batch.files) for batch in merged)
        self._loose = 0
        self._append(self._merged(merged))

    def _merged(self, batches: Sequence[_Sorted]) -> _Sorted:
        if len(batches) == 1:
            return batches[0]
        records, files = zip(*batches, strict=True)
        return self._sort(_joined(records), np.concatenate(files))

    def _sort(self, records: Records, files: Int64s) -> _Sorted:
        if not self._keeps_last and (files[:-1] <= files[1:]).all():
            return _Sorted(records, files)
        # numpy sorts numbers of 16 bits in linear time.
        order = np.argsort(files.astype(np.min_scalar_type(files.max())), kind="stable")
        if self._keeps_last:
            order = order[_last_rows(files[order])]
        columns = {name: _take(column, order) for name, column in _columns(records).items()}
        return _Sorted(replace(records, **columns), files[order])


def _last_rows(files: Int64s) -> Int64s:
    return np.append(np.flatnonzero(files[:-1] != files[1:]), len(files) - 1)


def _columns(records: Records) -> dict[str, Any]:
    names = ("offsets", "timestamps", "key", "value", "headers", "places")
    return {name: column for name in names if (column := getattr(records, name)) is not None}


def _take(column: Any, order: Int64s) -> Any:
    """Unlike `Records.take`, in any order."""
    if not isinstance(column, Mixed):
        return column.take(order)
    groups = []
    places = np.full(len(column), -1)
    places[order] = np.arange(len(order))
    for rows, data in column.groups:
        items = np.flatnonzero(places[rows] >= 0)
        items = items[np.argsort(places[rows[items]])]
        if len(items):
            groups.append((places[rows[items]], Data(data.array.take(items), data.schema)))
    return Mixed(groups)


def _slice(records: Records, start: int, end: int) -> Records:
    if end - start == len(records):
        return records
    columns = {name: _between(column, start, end) for name, column in _columns(records).items()}
    if end > start:
        columns |= {"start": int(records.offsets[start]), "end": int(records.offsets[end - 1]) + 1}
    return replace(records, **columns)


def _between(column: Any, start: int, end: int) -> Any:
    if not isinstance(column, Mixed):
        return column[start:end]
    groups = []
    for rows, data in column.groups:
        first, stop = rows.searchsorted((start, end)).tolist()
        if stop > first:
            groups.append((rows[first:stop] - start, Data(data.array[first:stop], data.schema)))
    return Mixed(groups)


def _joined(batches: Sequence[Records]) -> Records:
    if any(records.places is not None for records in batches):
        batches = [replace(records, places=records.shown_places()) for records in batches]
    columns = {
        name: _concatenated([getattr(records, name) for records in batches])
        for name in _columns(batches[0])
    }
    start, end = min(each.start for each in batches), max(each.end for each in batches)
    return replace(batches[0], start=start, end=end, **columns)


def _concatenated(columns: list[Any]) -> Any:
    if isinstance(columns[0], np.ndarray):
        return np.concatenate(columns)
    if not isinstance(columns[0], Mixed):
        return pa.concat_arrays(columns)
    by_schema: dict[Schema, list[tuple[Int64s, pa.Array]]] = {}
    before = 0
    for column in columns:
        for rows, data in column.groups:
            by_schema.setdefault(data.schema, []).append((rows + before, data.array))
        before += len(column)
    groups = []
    for schema, pieces in by_schema.items():
        rows = np.concatenate([rows for rows, _ in pieces])
        array = pa.concat_arrays([array for _, array in pieces])
        # One batch may have several groups of a schema, and those interleave.
        if (rows[:-1] > rows[1:]).any():
            rows, array = np.sort(rows), array.take(np.argsort(rows))
        groups.append((rows, Data(array, schema)))
    return Mixed(groups)

"""Row groups that interleave or overlap, as one run of records in offset order. No I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records

COLUMNS = ("key", "value", "headers")
#: About the most that is given out at a time.
SHARE_BYTES = 4 << 20


class Contradiction(Exception):
    """Two different records have this offset."""

    def __init__(self, offset: int) -> None:
        self.offset = offset


class Merger:
    def __init__(self, origin: TopicPartition, start: int) -> None:
        self._origin = origin
        self._at = start
        self._held: list[Records] = []

    def take(self, parts: Sequence[Records], frontier: int) -> Iterator[Records]:
        """All records before `frontier`, below which no later part has any.

        What it yields covers the offsets up to there, and is one batch at the least.
        """
        if parts := [part for part in parts if len(part)]:
            self._held.append(_merged(parts))
        for end in (*self._stops(frontier), max(frontier, self._at)):
            shares = [held.between(self._at, end) for held in self._held]
            shares = [share for share in shares if len(share)]
            batch = _merged(shares) if shares else Records.empty(self._origin, 0, 0)
            yield replace(batch, start=self._at, end=end)
            self._at = end
        self._held = [held for held in self._held if held.offsets[-1] >= self._at]

    def _stops(self, frontier: int) -> list[int]:
        ready = [held.between(self._at, frontier) for held in self._held]
        if (count := sum(each.nbytes for each in ready if len(each)) // SHARE_BYTES) < 2:
            return []
        offsets = np.sort(np.concatenate([each.offsets for each in ready]))
        return np.unique(offsets[np.arange(1, count) * len(offsets) // count]).tolist()


def _merged(parts: Sequence[Records]) -> Records:
    if len(parts) == 1:
        return parts[0]
    joined = Records(
        parts[0].origin,
        min(part.start for part in parts),
        max(part.end for part in parts),
        np.concatenate([part.offsets for part in parts]),
        np.concatenate([part.timestamps for part in parts]),
        *(pa.concat_arrays([getattr(part, name) for part in parts]) for name in COLUMNS),
    )
    if (np.diff(joined.offsets) > 0).all():
        return joined
    order = np.argsort(joined.offsets, kind="stable")
    repeats = np.flatnonzero(np.diff(joined.offsets[order]) == 0)
    _check_equal(_rows(joined, order[repeats]), _rows(joined, order[repeats + 1]))
    return _rows(joined, np.delete(order, repeats))


def _rows(records: Records, rows: np.ndarray) -> Records:
    """Unlike `Records.take`, in any order."""
    columns = {name: getattr(records, name).take(rows) for name in (*COLUMNS, "timestamps")}
    return replace(records, offsets=records.offsets[rows], **columns)


def _check_equal(one: Records, other: Records) -> None:
    if (one.timestamps == other.timestamps).all() and all(
        getattr(one, name).equals(getattr(other, name)) for name in COLUMNS
    ):
        return
    if len(one) > 1:
        for half in np.array_split(np.arange(len(one)), 2):
            _check_equal(_rows(one, half), _rows(other, half))
    raise Contradiction(int(one.offsets[0]))

"""Fingerprints on their way to a comparison, in temporary files that have no names."""

import threading
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: `source` numbers a partition, or is -1. `where` numbers a table, topic or object.
ROW = np.dtype(
    [
        ("key", "u8"),
        ("print", "u8"),
        ("offset", "i8"),
        ("source", "i4"),
        ("where", "i2"),
        ("is_due", "?"),
        ("is_delete", "?"),
    ]
)
Rows = NDArray[Any]
NO_ROWS = np.empty(0, ROW)
KEYS = range(2**64)

#: How many rows are worked on at once. It sets the memory that a comparison takes.
CHUNK = 1 << 17
IN_MEMORY_BYTES = 256 << 10
_BUCKET_SHIFT = 56


def rows_of(count: int, **fields: Any) -> Rows:
    rows = np.zeros(count, ROW)
    for name, values in fields.items():
        rows[name] = values
    return rows


def joined(parts: list[Rows]) -> Rows:
    """As plain bytes, which numpy copies several times faster than fields."""
    return np.concatenate([part.view(np.uint8) for part in (NO_ROWS, *parts)]).view(ROW)


class Tape:
    """Rows in the order in which they came."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        self._lock = threading.Lock()
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, rows: Rows) -> None:
        with self._lock:
            self._file.seek(self._count * ROW.itemsize)
            self._file.write(rows.view(np.uint8).data)
            self._count += len(rows)

    def read(self, start: int, end: int) -> Rows:
        with self._lock:
            self._file.seek(start * ROW.itemsize)
            return np.frombuffer(self._file.read((end - start) * ROW.itemsize), ROW)

    def close(self) -> None:
        with self._lock:
            self._file.close()


class Spill:
    """Rows to be read back by ranges of keys. Those of one key keep their order."""

    def __init__(self) -> None:
        self.count = 0
        self._tape = Tape()
        self._lock = threading.Lock()
        self._waiting: list[Rows] = []
        #: For each run on the tape, where each bucket starts and the last ends.
        self._runs: list[NDArray[np.int64]] = []

    def add(self, rows: Rows) -> None:
        with self._lock:
            self._waiting.append(rows)
            self.count += len(rows)
            if self.count - len(self._tape) >= CHUNK:
                self._flush()

    def chunks(self, keys: range) -> Iterator[Rows]:
        with self._lock:
            self._flush()
        low, high = np.uint64(keys.start), np.uint64(keys.stop - 1)
        first, last = keys.start >> _BUCKET_SHIFT, keys.stop - 1 >> _BUCKET_SHIFT
        parts, count = [], 0
        for bounds in self._runs:
            rows = self._tape.read(bounds[first], bounds[last + 1])
            if first == last:
                rows = rows.compress((rows["key"] >= low) & (rows["key"] <= high))
            parts.append(rows)
            if (count := count + len(rows)) >= CHUNK:
                yield joined(parts)
                parts, count = [], 0
        if count:
            yield joined(parts)

    def close(self) -> None:
        self._tape.close()

    def _flush(self) -> None:
        rows, self._waiting = joined(self._waiting), []
        if len(rows):
            buckets = (rows["key"] >> np.uint64(_BUCKET_SHIFT)).astype(np.uint8)
            sizes = np.bincount(buckets, minlength=256)
            self._runs.append(np.cumsum([len(self._tape), *sizes]))
            self._tape.add(rows.take(np.argsort(buckets, kind="stable")))


def halves(keys: range) -> list[range]:
    middle = (keys.start + keys.stop) // 2
    return [range(keys.start, middle), range(middle, keys.stop)]


def key_ranges(count: int) -> list[range]:
    """Ranges that hold up to a chunk each of so many distinct keys, or else a bucket."""
    ranges = [KEYS]
    while count > CHUNK * len(ranges) and len(ranges) < 256:
        ranges = [half for keys in ranges for half in halves(keys)]
    return ranges

"""Records in bulk: one partition's rows as Arrow columns."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.core.positions import TopicPartition

#: Checked, compact JSON text. An Arrow null is "absent"; the text `null` is JSON's null.
JSON = pa.json_(pa.string())


def headers_type(value: pa.DataType) -> pa.DataType:
    return pa.list_(pa.struct([("key", pa.binary()), ("value", value)]))


@dataclass(frozen=True, slots=True)
class Records:
    """The committed records of one partition at offsets from `start` up to, not including, `end`.

    Compaction and transactions leave gaps, so there may be fewer rows than offsets, or none.
    Keys, values and header values are `pa.binary()` as fetched; a converter may turn them into
    `pa.string()` or `JSON`. A column that the job did not ask for is all null.
    """

    origin: TopicPartition
    start: int
    end: int
    offsets: NDArray[np.int64]
    #: Milliseconds since the epoch, or -1 where a record has no timestamp.
    timestamps: NDArray[np.int64]
    key: pa.Array
    value: pa.Array
    headers: pa.Array

    def __len__(self) -> int:
        return len(self.offsets)

    @property
    def nbytes(self) -> int:
        return 16 * len(self) + self.key.nbytes + self.value.nbytes + self.headers.nbytes

    def between(self, start: int, end: int) -> "Records":
        """The part of this batch inside an offset range. No bytes are copied."""
        start = min(max(start, self.start), self.end)
        end = max(min(end, self.end), start)
        rows = slice(*np.searchsorted(self.offsets, (start, end)).tolist())
        return replace(self._select(rows), start=start, end=end)

    def take(self, rows: NDArray[np.integer]) -> "Records":
        """The given rows, in ascending order, covering the same offset range."""
        return replace(
            self,
            offsets=self.offsets[rows],
            timestamps=self.timestamps[rows],
            key=self.key.take(rows),
            value=self.value.take(rows),
            headers=self.headers.take(rows),
        )

    def _select(self, rows: slice) -> "Records":
        return replace(
            self,
            offsets=self.offsets[rows],
            timestamps=self.timestamps[rows],
            key=self.key[rows],
            value=self.value[rows],
            headers=self.headers[rows],
        )

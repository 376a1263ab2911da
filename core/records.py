"""Records in bulk: one partition's rows as Arrow columns."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.core.positions import TopicPartition

#: Where a record says that it is from.
PLACE = pa.struct([("topic", pa.string()), ("partition", pa.int32()), ("offset", pa.int64())])


def headers_type(value: pa.DataType) -> pa.DataType:
    return pa.list_(pa.struct([("key", pa.binary()), ("value", value)]))


@dataclass(frozen=True, slots=True)
class Records:
    """The committed records of one partition at offsets from `start` up to, not including, `end`.

    Compaction and transactions leave gaps, so there may be fewer rows than offsets, or none.
    Keys, values and header values are `pa.binary()` as fetched; converters and transforms may turn
    them into `pa.string()` or `JSON`, and a key or value that the job takes typed into `Mixed`.
    A column that the job did not ask for is all null.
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
    #: Of type `PLACE`, if a transform has routed records to other topics, or if they are dead
    #: letters being replayed. It is what output shows; positions go by `origin` and `offsets`.
    places: pa.Array | None = None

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
            places=None if self.places is None else self.places.take(rows),
        )

    def _select(self, rows: slice) -> "Records":
        return replace(
            self,
            offsets=self.offsets[rows],
            timestamps=self.timestamps[rows],
            key=self.key[rows],
            value=self.value[rows],
            headers=self.headers[rows],
            places=None if self.places is None else self.places[rows],
        )

"""Records in bulk: one partition's rows as Arrow columns."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.core.headers import no_headers
from tailrace.core.positions import TopicPartition

#: Where a record says that it is from.
PLACE = pa.struct([("topic", pa.string()), ("partition", pa.int32()), ("offset", pa.int64())])

_NO_ROWS = (*[np.empty(0, np.int64)] * 2, *[pa.array([], pa.binary())] * 2, no_headers(0))


@dataclass(frozen=True, slots=True)
class Records:
    """The committed records of one partition at offsets from `start` up to, not including, `end`.

    Compaction and transactions leave gaps, so there may be fewer rows than offsets, or none.
    Keys, values and header values are `pa.binary()` as fetched; converters and transforms may turn
    them into `pa.string()` or `JSON`, and a key or value that the job takes typed into `Mixed`.
    A key or value that the job did not ask for is null, and such headers are empty.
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

    @classmethod
    def empty(cls, origin: TopicPartition, start: int, end: int) -> "Records":
        return cls(origin, start, end, *_NO_ROWS)

    def __len__(self) -> int:
        return len(self.offsets)

    @property
    def nbytes(self) -> int:
        return 16 * len(self) + self.key.nbytes + self.value.nbytes + self.headers.nbytes

    def shown_places(self) -> pa.Array:
        """`places`, or else the origin."""
        if self.places is not None:
            return self.places
        topic, partition = (
            pa.scalar(self.origin.topic),
            pa.scalar(self.origin.partition, pa.int32()),
        )
        columns = [pa.repeat(topic, len(self)), pa.repeat(partition, len(self)), self.offsets]
        return pa.StructArray.from_arrays(columns, fields=PLACE)

    def between(self, start: int, end: int) -> "Records":
        """The part of this batch inside an offset range. No bytes are copied."""
        start = min(max(start, self.start), self.end)
        end = max(min(end, self.end), start)
        rows = slice(*np.searchsorted(self.offsets, (start, end)).tolist())
        return replace(self._select(rows), start=start, end=end)

    def take(self, rows: NDArray[np.integer]) -> "Records":
        """The given rows, in ascending order, covering the same offset range."""
        if len(rows) == len(self):
            return self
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

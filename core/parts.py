"""What transforms and predicates work on."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.core.columns import Data, Rows


@dataclass(frozen=True, slots=True)
class Part:
    """Those records of a batch whose keys share a schema, as do their values."""

    #: Where each record stands in its batch. A transform leaves this alone.
    rows: Rows
    #: Dictionary-encoded strings.
    topics: pa.DictionaryArray
    partitions: NDArray[np.int32]
    offsets: NDArray[np.int64]
    #: Milliseconds since the epoch, or -1 where a record has no timestamp.
    timestamps: NDArray[np.int64]
    #: A column that neither the job nor a transform or predicate asked for is all null.
    key: Data
    value: Data
    #: Of `headers_type`. The values are bytes, strings or `JSON`, and a transform keeps that type.
    headers: pa.Array

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Rows) -> "Part":
        """The records at these places in the part."""
        if len(rows) == len(self):
            return self
        return Part(
            self.rows[rows],
            self.topics.take(rows),
            self.partitions[rows],
            self.offsets[rows],
            self.timestamps[rows],
            self.key.take(rows),
            self.value.take(rows),
            self.headers.take(rows),
        )

"""Keys or values after conversion: Arrow arrays with their schemas."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.core.errors import Rejected
from tailrace.core.schemas import JSON, OPTIONAL_BYTES, OPTIONAL_STRING, SCHEMALESS, Schema

#: Indexes of rows, ascending.
Rows = NDArray[np.int64]

_PLAIN = {pa.binary(): OPTIONAL_BYTES, pa.string(): OPTIONAL_STRING, JSON: SCHEMALESS}


class Data:
    """Values that share a schema. The array's type is `schema.arrow`."""

    def __init__(self, array: pa.Array, schema: Schema | None = None) -> None:
        """Bytes, strings and `JSON` need no schema."""
        self._array = array
        self.schema = schema or _PLAIN[array.type]

    @property
    def array(self) -> pa.Array:
        return self._array

    def __len__(self) -> int:
        return len(self.array)

    def take(self, rows: Rows) -> "Data":
        return self if len(rows) == len(self) else Data(self.array.take(rows), self.schema)


@dataclass(frozen=True, slots=True)
class Mixed:
    """A column whose rows may differ in schema. Each row is in one group, and none is empty."""

    groups: Sequence[tuple[Rows, Data]]

    @classmethod
    def of(cls, data: Data) -> "Mixed":
        return cls([(np.arange(len(data)), data)] if len(data) else [])

    def __len__(self) -> int:
        return sum(len(rows) for rows, _ in self.groups)

    @property
    def nbytes(self) -> int:
        return sum(rows.nbytes + data.array.nbytes for rows, data in self.groups)

    def __getitem__(self, rows: slice) -> "Mixed":
        return self.take(np.arange(len(self))[rows])

    def take(self, wanted: Rows) -> "Mixed":
        if len(wanted) == len(self):
            return self
        places = np.full(len(self), -1)
        places[wanted] = np.arange(len(wanted))
        groups = []
        for rows, data in self.groups:
            if len(kept := np.flatnonzero(places[rows] >= 0)):
                groups.append((places[rows[kept]], data.take(kept)))
        return Mixed(groups)

    def join(self, kind: pa.DataType, convert: Callable[[Data], pa.Array]) -> pa.Array:
        """One array in the order of the rows, from each group converted to the type `kind`."""
        arrays = []
        for rows, data in self.groups:
            with among(rows):
                arrays.append(convert(data))
        return interleave(kind, [rows for rows, _ in self.groups], arrays)


def interleave(kind: pa.DataType, rows: Sequence[Rows], arrays: Sequence[pa.Array]) -> pa.Array:
    """The items of some arrays in one, ordered by their rows."""
    if len(arrays) <= 1:
        return arrays[0] if arrays else pa.nulls(0, kind)
    return pa.concat_arrays(arrays).take(np.argsort(np.concatenate(rows), kind="stable"))


def rows_by(labels: NDArray[np.integer]) -> list[Rows]:
    """The rows of each distinct label, in the order of the labels."""
    if not len(labels) or (labels == labels[0]).all():
        return [np.arange(len(labels))] if len(labels) else []
    rows = np.argsort(labels, kind="stable")
    return np.split(rows, np.flatnonzero(np.diff(labels[rows])) + 1)


@contextmanager
def among(rows: NDArray[np.integer]) -> Iterator[None]:
    """Turn a rejection of some items into one of their rows. Items may share a row."""
    try:
        yield
    except Rejected as rejected:
        raise rejected.among(rows) from None

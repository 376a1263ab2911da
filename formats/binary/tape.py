"""The values that a kernel found in some records, sorted by column."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.core.errors import Rejected
from tailrace.core.kernels import Bytes, Flags, Int32s, Int64s, copy_bytes, kernel
from tailrace.formats.binary.scanning import Table
from tailrace.formats.json.faults import Faults

_DROPPED = -1


@dataclass(frozen=True)
class Slots:
    """The places that a column must fill."""

    #: The record of each.
    rows: Int32s
    #: False where the struct around the column is null.
    present: Flags
    #: How many `Link`s lie above.
    generation: int

    @classmethod
    def of(cls, rows: Int32s, generation: int) -> "Slots":
        return cls(rows, np.ones(len(rows), np.bool_), generation)

    def __len__(self) -> int:
        return len(self.rows)


class Tape:
    """Columns are arranged from the top down: each gives its events the slots of their children.

    Events that share a slot are merged, which is how Protobuf takes a field that occurs twice.
    """

    def __init__(self, data: Bytes, events: Table, rows: int, columns: int) -> None:
        self._data, self._columns = data, columns
        self._bounds, self._ids, self._parents, self._values = _sort(events[rows:], rows)
        self._slots = np.full(len(events), _DROPPED, np.int32)
        self._slots[:rows] = np.arange(rows)
        self._zeros = pa.py_buffer(b"")
        self.faults = Faults()

    def events(self, column: int, slots: Slots) -> tuple[Int32s, Int32s, Int64s]:
        """A column's events in the order of the bytes: their ids, slots and values."""
        span = self._span(column, slots)
        ids, owners = self._ids[span], self._slots.take(self._parents[span])
        if (kept := owners != _DROPPED).all():
            return ids, owners, self._values[span]
        return ids[kept], owners[kept], self._values[span][kept]

    def lacks(self, column: int, slots: Slots) -> bool:
        span = self._span(column, slots)
        return bool(span.start == span.stop)

    def zeros(self, size: int) -> pa.Buffer:
        """At least `size` bytes, shared by all the columns that no record has a value for."""
        if len(self._zeros) < size:
            self._zeros = pa.py_buffer(np.zeros(size, np.uint8))
        return self._zeros

    def place(self, ids: Int32s, slots: np.ndarray) -> None:
        """The children of an event that is never placed are dropped."""
        self._slots[ids] = slots

    def last_values(self, column: int, slots: Slots) -> tuple[Int64s, Flags]:
        """The last value for each slot, or 0, and whether there was one."""
        span = self._span(column, slots)
        values, seen = np.zeros(len(slots), np.int64), np.zeros(len(slots), np.bool_)
        _scatter(self._parents[span], self._values[span], self._slots, values, seen)
        return values, seen

    def text(self, spans: Int64s) -> tuple[Bytes, Int32s]:
        """The bytes that some values point to, and their offsets."""
        offsets = np.zeros(len(spans) + 1, np.int32)
        return _gather(self._data, spans, offsets), offsets

    def refuse(self, rows: Int32s, reason: str) -> None:
        """Building goes on, so that one pass finds every bad record."""
        with self.faults:
            raise Rejected(np.unique(rows).tolist(), reason)

    def _span(self, column: int, slots: Slots) -> slice:
        column += slots.generation * self._columns
        if column + 1 >= len(self._bounds):
            return slice(0, 0)
        return slice(self._bounds[column], self._bounds[column + 1])


@kernel
def _sort(events: Table, first_id: int) -> tuple[Int32s, Int32s, Int32s, Int64s]:
    highest = 0
    for event in events:
        highest = max(highest, event.column)
    # Counted two places up, so that moving each column's cursor leaves it at the next one's start.
    bounds = np.empty(highest + 3, np.int32)
    for column in range(len(bounds)):
        bounds[column] = 0
    for event in events:
        bounds[np.uint64(event.column + 2)] += 1
    for column in range(1, len(bounds)):
        bounds[column] += bounds[column - 1]
    ids, parents = np.empty(len(events), np.int32), np.empty(len(events), np.int32)
    values = np.empty(len(events), np.int64)
    for index in range(len(events)):
        event = events[index]
        cursor = np.uint64(event.column + 1)
        to = np.uint64(bounds[cursor])
        bounds[cursor] += 1
        ids[to], parents[to], values[to] = first_id + index, event.parent, event.value
    return bounds, ids, parents, values


@kernel
def _scatter(parents: Int32s, values: Int64s, slots: Int32s, out: Int64s, seen: Flags) -> None:
    for index in range(len(parents)):
        slot = slots[np.uint64(parents[index])]
        if slot != _DROPPED:
            out[slot], seen[slot] = values[index], True


@kernel
def _gather(data: Bytes, spans: Int64s, offsets: Int32s) -> Bytes:
    size = 0
    for span in spans:
        size += span & 0xFFFF_FFFF
    out, at = np.empty(size, np.uint8), 0
    for index in range(len(spans)):
        at = copy_bytes(out, at, data, spans[index] >> 32, spans[index] & 0xFFFF_FFFF)
        offsets[index + 1] = at
    return out

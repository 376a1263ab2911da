"""What a transfer's parser gives its target: rows to write to a table, and rows to delete."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from tailrace.core.columns import Rows, rows_by
from tailrace.core.kernels import Flags, Int64s

#: What the text of a string column is, for a target that has such a type.
Meaning = Literal["decimal", "uuid", "xml", "timetz", "interval"]
_MEANING = b"tailrace.meaning"
_UNIT = b"tailrace.unit"

#: Where a row is from. `line` tells apart the rows of one record, and counts from 1.
SOURCE = pa.schema(
    [
        ("topic", pa.dictionary(pa.int32(), pa.string())),
        ("partition", pa.int32()),
        ("offset", pa.int64()),
        ("line", pa.int32()),
    ]
)


def text_field(name: str, meaning: Meaning) -> pa.Field:
    return pa.field(name, pa.string(), metadata={_MEANING: meaning})


def meaning_of(column: pa.Field) -> str | None:
    return (column.metadata or {}).get(_MEANING, b"").decode() or None


def counted_field(name: str, kind: pa.DataType, nanos: int) -> pa.Field:
    """Times that the source wrote as a count of so many nanoseconds, as a table may hold them."""
    return pa.field(name, kind, metadata={_UNIT: str(nanos)})


def unit_of(column: pa.Field) -> int | None:
    return int((column.metadata or {}).get(_UNIT, 0)) or None


@dataclass(frozen=True, slots=True)
class Table:
    """A table as the records need it. The one in the target may have other columns and types.

    A column is a boolean, an integer of 8 to 64 bits, signed or not, a float32 or float64, a
    string, binary, `JSON`, a decimal128, a date32, a time64 or a timestamp in microseconds (in UTC
    or with no zone), or a list of one of those. The largest and the smallest value of a date or a
    timestamp stand for infinity and its negative. Only key columns are declared not to be null.
    """

    #: "" for the target's default.
    namespace: str
    name: str
    schema: pa.Schema
    #: Never empty.
    key: tuple[str, ...]
    #: The key holds each row's source, so that no two rows share one, and none is deleted.
    appends: bool = False

    @property
    def holds_bad_rows(self) -> bool:
        """It is a fallback. In any other table that appends, the parser names the last column."""
        return self.appends and self.schema.names[-1] in ("reason", "failure_reason")

    def __str__(self) -> str:
        return f"{self.namespace}.{self.name}" if self.namespace else self.name


@dataclass(frozen=True, slots=True)
class Originals:
    """Rows as they came. They are large and seldom wanted, so only `gathered` copies them."""

    parts: tuple[pa.RecordBatch, ...]
    #: Counted through all the parts.
    rows: Rows

    @classmethod
    def of(cls, batch: pa.RecordBatch) -> "Originals":
        return cls((batch,), np.arange(len(batch)))

    @classmethod
    def joined(cls, some: Iterable["Originals | None"]) -> "Originals":
        parts: list[pa.RecordBatch] = []
        rows, count = [], 0
        for each in filter(None, some):
            rows.append(each.rows + count)
            parts += each.parts
            count += sum(map(len, each.parts))
        return cls(tuple(parts), np.concatenate(rows))

    @property
    def nbytes(self) -> int:
        """These rows' share of the parts."""
        whole = sum(part.nbytes for part in self.parts)
        return whole * len(self.rows) // max(1, sum(map(len, self.parts)))

    def take(self, rows: Rows) -> "Originals":
        return Originals(self.parts, self.rows[rows])

    def gathered(self) -> pa.RecordBatch:
        starts = np.cumsum([0, *map(len, self.parts)])
        owners = starts.searchsorted(self.rows, "right") - 1
        if not (groups := rows_by(owners)):
            return self.parts[0][:0]
        within = self.rows - starts[owners]
        pieces = [self.parts[owners[group[0]]].take(within[group]) for group in groups]
        return pa.concat_batches(pieces).take(np.argsort(np.concatenate(groups)))


@dataclass(frozen=True, slots=True)
class Changes:
    """Changes to one table. Those from one partition are in its order."""

    table: Table
    #: Of the table's schema. Only the key of a deleted row counts.
    rows: pa.RecordBatch
    #: Of the schema `SOURCE`.
    sources: pa.RecordBatch
    #: Of two changes from one partition the later has no lower version, also after a rewind.
    #: A parser gives the offsets.
    versions: Int64s
    #: None if nothing is deleted.
    deletes: Flags | None = None
    #: By column: the rows that leave its stored value as it is. They hold null there.
    kept: Mapping[str, Flags] = field(default_factory=dict)
    #: The table that takes the rows which this one refuses, or None if this is such a table. Its
    #: last column is the reason, and `originals` are its others.
    fallback: Table | None = None
    originals: Originals | None = None
    #: The rows that the source updated, for a target that tells those from inserts.
    updates: Flags | None = None

    def __len__(self) -> int:
        return self.rows.num_rows

    @property
    def nbytes(self) -> int:
        batches = (self.rows, self.sources, self.originals)
        return self.versions.nbytes + sum(each.nbytes for each in batches if each is not None)

    def place(self, row: int) -> str:
        """Where a row is from, for a message."""
        return "topic {} partition {} offset {}".format(*self.source(row))

    def source(self, row: int) -> tuple[str, int, int]:
        [source] = self.sources.slice(row, 1).to_pylist()
        return source["topic"], source["partition"], source["offset"]

    def take(self, rows: Rows) -> "Changes":
        if len(rows) == len(self):
            return self
        return replace(
            self,
            rows=self.rows.take(rows),
            sources=self.sources.take(rows),
            versions=self.versions[rows],
            deletes=None if self.deletes is None else self.deletes[rows],
            updates=None if self.updates is None else self.updates[rows],
            kept={name: flags[rows] for name, flags in self.kept.items()},
            originals=None if self.originals is None else self.originals.take(rows),
        )

    def set_aside(self, rows: Sequence[int], reasons: Sequence[str]) -> "Changes":
        """Some rows as their fallback table takes them."""
        assert self.fallback is not None and self.originals is not None
        chosen = np.asarray(rows, np.int64)
        columns = [*self.originals.take(chosen).gathered().columns, pa.array(reasons, pa.string())]
        batch = pa.RecordBatch.from_arrays(columns, schema=self.fallback.schema)
        return Changes(self.fallback, batch, self.sources.take(chosen), self.versions[chosen])

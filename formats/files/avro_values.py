"""Arrow columns in Avro's binary form, a column at a time.

All of that form is varints and runs of bytes. A `Layout` takes a column apart into such pieces,
and `encode` lays each row's pieces end to end.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.kernels import Bytes, Flags, Int32s, Int64s, copy_bytes, kernel, readonly, spans
from tailrace.formats.json.faults import Faults, in_parents, refuse
from tailrace.formats.typed.nesting import items, valid_rows

_NO_NUMBERS, _NO_BYTES = np.empty(0, np.int64), readonly(b"")


class Piece(NamedTuple):
    """For each row that is `present`, a varint and then some bytes. Either may be left out."""

    present: Flags
    numbers: Int64s = _NO_NUMBERS
    data: Bytes = _NO_BYTES
    #: Row i has `bounds[i : i + 2]` of the data, or of the items.
    bounds: Int32s | Int64s = _NO_NUMBERS
    #: In place of the data: the pieces of the items of lists.
    items: Sequence["Piece"] | None = None


class Layout(ABC):
    """How the values of one Avro type are written."""

    def pieces(self, array: pa.Array, present: Flags) -> list[Piece]:
        """Raises `Rejected` for the present rows that the type cannot hold."""
        if array.null_count:
            refuse(present & ~valid_rows(array), "it holds a null where its schema allows none")
        return self._pieces(array, present)

    @abstractmethod
    def _pieces(self, array: pa.Array, present: Flags) -> list[Piece]: ...


class Integer(Layout):
    def _pieces(self, array: pa.Array, present: Flags) -> list[Piece]:
        kind = np.dtype(f"i{array.type.byte_width}").type
        return [Piece(present, readonly(_fixed_width(array), kind).astype(np.int64))]


class Boolean(Layout):
    def _pieces(self, array: pa.Array, present: Flags) -> list[Piece]:
        # True is the byte 1, which is the varint of -1.
        return [Piece(present, -array.fill_null(False).cast(pa.int64()).to_numpy())]


class Float(Layout):
    def _pieces(self, array: pa.Array, present: Flags) -> list[Piece]:
        bounds = np.arange(len(array) + 1) * array.type.byte_width
        return [Piece(present, data=_fixed_width(array), bounds=bounds)]


class Text(Layout):
    def _pieces(self, array: pa.Array, present: Flags) -> list[Piece]:
        data, narrow, _ = spans(array)
        bounds = narrow.astype(np.int64)
        return [Piece(present, bounds[1:] - bounds[:-1], data, bounds)]


@dataclass(frozen=True)
class Fixed(Layout):
    size: int

    def _pieces(self, array: pa.Array, present: Flags) -> list[Piece]:
        data, bounds, _ = spans(array)
        refuse(present & (np.diff(bounds) != self.size), f"a fixed has not its {self.size} bytes")
        return [Piece(present, data=data, bounds=bounds)]


@dataclass(frozen=True)
class Enum(Layout):
    symbols: pa.Array

    def _pieces(self, array: pa.Array, present: Flags) -> list[Piece]:
        indexes = pc.index_in(array, self.symbols).fill_null(-1).to_numpy().astype(np.int64)
        refuse(present & (indexes < 0), "a string is not a symbol of its enum")
        return [Piece(present, indexes)]


@dataclass(frozen=True)
class Converted(Layout):
    convert: Callable[[pa.Array], pa.Array]
    into: Layout

    def _pieces(self, array: pa.Array, present: Flags) -> list[Piece]:
        return self.into.pieces(self.convert(array), present)


@dataclass(frozen=True)
class Record(Layout):
    fields: Sequence[Layout]

    def _pieces(self, array: pa.Array, present: Flags) -> list[Piece]:
        return _in_turn(self.fields, array.flatten(), [present] * len(self.fields))


@dataclass(frozen=True)
class Blocks(Layout):
    """An array or a map: one block of all its items, if it has any, and then an empty one."""

    item: Layout

    def _pieces(self, array: pa.Array, present: Flags) -> list[Piece]:
        bounds, inner = items(array)
        counts = np.diff(bounds).astype(np.int64)
        with in_parents(bounds):
            pieces = self.item.pieces(inner, np.repeat(present, counts))
        end = Piece(present & (counts > 0), np.zeros_like(counts))
        return [Piece(present, counts, bounds=bounds, items=pieces), end]


@dataclass(frozen=True)
class Nullable(Layout):
    """A union of null and one other type."""

    other: Layout
    null_is_first: bool

    def pieces(self, array: pa.Array, present: Flags) -> list[Piece]:
        return self._pieces(array, present)

    def _pieces(self, array: pa.Array, present: Flags) -> list[Piece]:
        valid = valid_rows(array)
        branch = Piece(present, (valid == self.null_is_first).astype(np.int64))
        return [branch, *self.other._pieces(array, present & valid)]


@dataclass(frozen=True)
class Union(Layout):
    """From a struct with a field for each branch but null, which is first."""

    branches: Sequence[Layout]
    has_null: bool

    def pieces(self, array: pa.Array, present: Flags) -> list[Piece]:
        return self._pieces(array, present)

    def _pieces(self, array: pa.Array, present: Flags) -> list[Piece]:
        columns = array.flatten()
        chosen = np.array([present & valid_rows(column) for column in columns])
        counts = chosen.sum(axis=0)
        refuse(counts > 1, "a union has several of its branches set")
        if not self.has_null:
            refuse(present & (counts == 0), "a union has none of its branches set")
        branch = Piece(present, chosen.argmax(axis=0) + counts * self.has_null)
        return [branch, *_in_turn(self.branches, columns, list(chosen))]


def encode(pieces: Sequence[Piece], count: int) -> tuple[Bytes, Int64s]:
    """The bytes of `count` rows, and their bounds."""
    flat = [_without_items(piece) for piece in pieces]
    sizes = np.zeros(count, np.int64)
    for present, numbers, _, spanned in flat:
        _measure(present, numbers, spanned, sizes)
    bounds = np.zeros(count + 1, np.int64)
    np.cumsum(sizes, out=bounds[1:])
    out, cursors = np.empty(bounds[-1], np.uint8), bounds[:-1].copy()
    for piece in flat:
        _append(*piece, out, cursors)
    return out, bounds


def _without_items(piece: Piece) -> tuple[Flags, Int64s, Bytes, Int64s]:
    present, numbers, data, bounds, inner = piece
    if inner is None:
        return present, numbers, data, bounds.astype(np.int64, copy=False)
    data, item_bounds = encode(inner, int(bounds[-1]))
    return present, numbers, readonly(data), item_bounds[bounds]


def _in_turn(
    layouts: Sequence[Layout], columns: Sequence[pa.Array], present: Sequence[Flags]
) -> list[Piece]:
    pieces, faults = [], Faults()
    for layout, column, rows in zip(layouts, columns, present, strict=True):
        with faults:
            pieces += layout.pieces(column, rows)
    faults.check()
    return pieces


def _fixed_width(array: pa.Array) -> Bytes:
    width = array.type.byte_width
    return readonly(array.buffers()[1] or b"")[array.offset * width :][: len(array) * width]


@kernel
def _measure(present: Flags, numbers: Int64s, bounds: Int64s, sizes: Int64s) -> None:
    for row in range(len(sizes)):
        if present[row]:
            size = bounds[row + 1] - bounds[row] if len(bounds) else 0
            if len(numbers):
                size += 1
                rest = (numbers[row] ^ numbers[row] >> 63) >> 6
                while rest:
                    size += 1
                    rest >>= 7
            sizes[row] += size


@kernel
def _append(
    present: Flags, numbers: Int64s, data: Bytes, bounds: Int64s, out: Bytes, cursors: Int64s
) -> None:
    for row in range(len(cursors)):
        if present[row]:
            at = cursors[row]
            if len(numbers):
                # The first byte holds the sign and six bits, so the rest is never negative.
                sign = numbers[row] >> 63
                low, rest = (numbers[row] << 1 ^ sign) & 0x7F, (numbers[row] ^ sign) >> 6
                while rest:
                    out[at] = low | 0x80
                    at, low, rest = at + 1, rest & 0x7F, rest >> 7
                out[at] = low
                at += 1
            if len(bounds):
                at = copy_bytes(out, at, data, bounds[row], bounds[row + 1] - bounds[row])
            cursors[row] = at

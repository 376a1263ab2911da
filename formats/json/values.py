"""JSON values as spans of checked text, and splitting them one level with no copy."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.core.columns import among
from tailrace.core.errors import Rejected
from tailrace.core.kernels import Bytes, Flags, Int32s, column_of, kernel, spans
from tailrace.core.schemas import JSON
from tailrace.formats.json.faults import in_parents
from tailrace.formats.json.scan import (
    BACKSLASH,
    CLOSE_OBJECT,
    LETTER_E,
    LETTER_N,
    LOWER,
    OPEN_OBJECT,
    POINT,
    QUOTE,
    byte_at,
    find_quote_or_bracket,
    find_quote_or_escape,
    find_scalar_end,
    wide,
    word_at,
)
from tailrace.formats.json.strings import gather, utf8

# The kinds of value, each known by a byte that starts it. NULL also stands for "absent".
NULL = 0
STRING, NUMBER, BOOLEAN, OBJECT, ARRAY = b'"0t{['
_KIND_OF = np.zeros(256, np.uint8)
_KIND_OF[list(b'"{[tf')] = [STRING, OBJECT, ARRAY, BOOLEAN, BOOLEAN]
_KIND_OF[list(b"-0123456789")] = NUMBER

_NAME_SLOT_BITS = 14
_NAME_PROBES = 8
_HASH_FACTOR = -0x61C8864680B583EB


@dataclass(frozen=True, slots=True)
class Values:
    """Value i is `data[starts[i] : ends[i]]`, unless its kind is `NULL`."""

    data: Bytes
    starts: Int32s
    ends: Int32s
    kinds: Bytes

    @classmethod
    def of(cls, column: pa.Array) -> "Values":
        """The rows of a `JSON` column."""
        data, offsets, valid = spans(column)
        starts = offsets[:-1].copy()
        kinds = np.zeros(len(valid), np.uint8)
        kinds[valid] = _KIND_OF[data[starts[valid]]]
        return cls(data, starts, offsets[1:].copy(), kinds)

    def __len__(self) -> int:
        return len(self.kinds)

    def take(self, indexes: NDArray[np.integer]) -> "Values":
        return Values(self.data, self.starts[indexes], self.ends[indexes], self.kinds[indexes])

    def telling(self) -> Flags:
        """Which values are other than null, `[]` and `{}`."""
        nested = (self.kinds == OBJECT) | (self.kinds == ARRAY)
        return (self.kinds != NULL) & ~(nested & (self.ends - self.starts == 2))

    def fractional(self) -> Flags:
        """Which values are numbers with a point or an exponent."""
        found = self.kinds == NUMBER
        _keep_fractional(self.data, self.starts, self.ends, found)
        return found

    def json(self) -> pa.Array:
        """The values as a `JSON` column, with Arrow's nulls for JSON's."""
        valid = self.kinds != NULL
        data, offsets, _ = gather(self.data, self.starts, self.ends, valid.view(np.uint8))
        return column_of(JSON, data, offsets, valid)

    def text(self, what: str) -> pa.Array:
        """Strings unescaped, and other values as their JSON text. `what` names them in errors."""
        data, offsets, halves = gather(self.data, self.starts, self.ends, self.kinds)
        column = column_of(pa.binary() if halves else pa.string(), data, offsets, self.kinds > 0)
        return utf8(column, f"{what} holds half a surrogate pair") if halves else column

    def split(self, kind: int) -> "Items":
        """The members of the `OBJECT`s or the elements of the `ARRAY`s. Other values have none."""
        # Room for the shortest items. Only the pages that get written take memory.
        room = int((self.ends - self.starts).sum()) // (5 if kind == OBJECT else 2)
        name_starts, starts, ends = (scratch(room, np.int32) for _ in range(3))
        kinds = scratch(room, np.uint8)
        offsets = np.zeros(len(self) + 1, np.int32)
        chosen = self.kinds == kind
        size = _split(
            self.data, self.starts, self.ends, chosen, offsets, name_starts, starts, ends, kinds
        )
        values = Values(self.data, starts[:size], ends[:size], kinds[:size])
        return Items(offsets, name_starts[:size], values)


@dataclass(frozen=True, slots=True)
class Items:
    """What some objects or arrays hold. Parent i has the items at `offsets[i : i + 2]`."""

    offsets: Int32s
    name_starts: Int32s
    values: Values

    def parents(self, indexes: Sequence[int] | NDArray[np.integer]) -> NDArray[np.intp]:
        return np.searchsorted(self.offsets, indexes, side="right") - 1

    @contextmanager
    def blaming_parents(self, taken: NDArray[np.integer] | None = None) -> Iterator[None]:
        """Turn a rejection of items, or of those `taken`, into one of their parents."""
        with in_parents(self.offsets), nullcontext() if taken is None else among(taken):
            yield

    def names(self, indexes: NDArray[np.integer]) -> Values:
        """The names of some members, as JSON strings."""
        ends = self.values.starts[indexes] - 1
        kinds = np.full(len(ends), STRING, np.uint8)
        return Values(self.values.data, self.name_starts[indexes], ends, kinds)

    def distinct_names(self) -> tuple[list[str], Int32s]:
        """The members' names in order of first use, and for each member an index into them."""
        codes, firsts = (scratch(len(self.values), np.int32) for _ in range(2))
        slots = np.full(1 << _NAME_SLOT_BITS, -1, np.int32)
        data = self.values.data
        count = _number_names(data, self.name_starts, self.values.starts, slots, codes, firsts)
        try:
            names = self.names(firsts[:count]).text("a member's name").dictionary_encode()
        except Rejected as rejected:
            parents = self.parents(np.flatnonzero(np.isin(codes, rejected.rows)))
            raise Rejected(np.unique(parents).tolist(), rejected.reason) from None
        if len(names.dictionary) < count:
            codes = names.indices.to_numpy()[codes]
        return names.dictionary.to_pylist(), codes

    def columns(self, codes: Int32s, targets: Sequence[int], width: int) -> list[Values]:
        """Lay members out with a row per parent. Of two for one place, the last wins.

        A member goes to column `targets[its code]`, or to none if that is negative. A place that
        no member fills has an end of 0.
        """
        shape = (width, len(self.offsets) - 1)
        table = np.zeros(shape, np.int32), np.zeros(shape, np.int32), np.zeros(shape, np.uint8)
        members = self.values.starts, self.values.ends, self.values.kinds
        _scatter(self.offsets, codes, np.array(targets, np.int32), *members, *table)
        return [Values(self.values.data, *column) for column in zip(*table, strict=True)]

    def last_of_each(self, codes: Int32s) -> NDArray[np.intp]:
        """The members, in order, that no later one of the same parent and code replaces."""
        return np.flatnonzero(unreplaced(self.offsets, codes))


@kernel
def unreplaced(offsets: Int32s, codes: Int32s) -> Flags:
    """Which members are the last of their code in their object."""
    kept = np.empty(len(codes), np.bool_)
    seen_in = np.full(codes.max() + 1 if len(codes) else 0, -1)
    for row in range(len(offsets) - 1):
        for member in range(offsets[row + 1] - 1, offsets[row] - 1, -1):
            kept[member] = seen_in[codes[member]] != row
            seen_in[codes[member]] = row
    return kept


def scratch(size: int, dtype: type[np.generic]) -> NDArray:
    """Uninitialised, from Arrow's pool, which reuses pages where malloc would map new ones."""
    return np.frombuffer(pa.allocate_buffer(size * np.dtype(dtype).itemsize), dtype)


@kernel
def _keep_fractional(data: Bytes, starts: Int32s, ends: Int32s, chosen: Flags) -> None:
    for row in range(len(chosen)):
        at, end = wide(starts[row]), wide(ends[row])
        while chosen[row] and at < end and data[at] != POINT and data[at] | LOWER != LETTER_E:
            at += 1
        chosen[row] &= at < end


@kernel
def _split(
    data: Bytes,
    parent_starts: Int32s,
    parent_ends: Int32s,
    chosen: Flags,
    offsets: Int32s,
    name_starts: Int32s,
    starts: Int32s,
    ends: Int32s,
    kinds: Bytes,
) -> int:
    count = 0
    for row in range(len(chosen)):
        at, end = wide(parent_starts[row]) + 1, wide(parent_ends[row]) - 1
        named = byte_at(data, at - 1, end) == OPEN_OBJECT
        while chosen[row] and at < end:
            item = np.uint64(count)
            if named:
                name_starts[item] = at
                at = find_quote_or_escape(data, at + 1, end)
                while byte_at(data, at, end) == BACKSLASH:
                    at = find_quote_or_escape(data, at + 2, end)
                at += 2
            byte = byte_at(data, at, end)
            starts[item] = at
            kinds[item] = _KIND_OF[byte]
            depth = 0
            while True:
                if byte == QUOTE:
                    at = find_quote_or_escape(data, at + 1, end)
                    while byte_at(data, at, end) == BACKSLASH:
                        at = find_quote_or_escape(data, at + 2, end)
                elif byte | LOWER == OPEN_OBJECT:  # Either bracket, as with letters' cases.
                    depth += 1
                elif byte | LOWER == CLOSE_OBJECT:
                    depth -= 1
                else:
                    at = at + 4 if byte == LETTER_N else find_scalar_end(data, at, end)
                    break
                at += 1
                if depth <= 0:
                    break
                at = find_quote_or_bracket(data, at, end)
                byte = byte_at(data, at, end)
            ends[item] = at
            at += 1
            count += 1
        offsets[row + 1] = count
    return count


@kernel
def _number_names(
    data: Bytes,
    name_starts: Int32s,
    value_starts: Int32s,
    slots: Int32s,
    codes: Int32s,
    firsts: Int32s,
) -> int:
    """Give each spelling a code, and note the first member with each.

    The search is cut short so that no choice of names makes it slow. A name may then get
    several codes.
    """
    count = 0
    for member in range(len(codes)):
        start, end = wide(name_starts[member]) + 1, wide(value_starts[member]) - 2
        head = word_at(data, start, end)
        mixed = head * _HASH_FACTOR
        for at in range(start + 8, end, 8):
            mixed = (mixed ^ mixed >> 32 ^ word_at(data, at, end)) * _HASH_FACTOR
        code = count
        for probe in range(_NAME_PROBES):
            slot = ((mixed >> 64 - _NAME_SLOT_BITS) + probe) & (1 << _NAME_SLOT_BITS) - 1
            if slots[slot] < 0:
                slots[slot] = count
                break
            first = np.uint32(firsts[np.uint32(slots[slot])])
            other, other_end = wide(name_starts[first]) + 1, wide(value_starts[first]) - 2
            same = other_end - other == end - start and word_at(data, other, other_end) == head
            for step in range(8, end - start, 8):
                same &= word_at(data, start + step, end) == word_at(data, other + step, other_end)
            if same:
                code = slots[slot]
                break
        codes[member] = code
        if code == count:
            firsts[count] = member
            count += 1
    return count


@kernel
def _scatter(
    offsets: Int32s,
    codes: Int32s,
    targets: Int32s,
    starts: Int32s,
    ends: Int32s,
    kinds: Bytes,
    column_starts: Int32s,
    column_ends: Int32s,
    column_kinds: Bytes,
) -> None:
    for row in range(len(offsets) - 1):
        for index in range(offsets[row], offsets[row + 1]):
            member = np.uint64(index)
            column = targets[np.uint32(codes[member])]
            if column >= 0:
                column_starts[column, row] = starts[member]
                column_ends[column, row] = ends[member]
                column_kinds[column, row] = kinds[member]

"""Building Arrow arrays from a tape."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.columns import Data
from tailrace.core.errors import Rejected
from tailrace.core.kernels import Flags, Int32s, Int64s, column_of
from tailrace.core.schemas import JSON, Schema
from tailrace.formats.binary.tape import Slots, Tape
from tailrace.formats.json.strings import utf8
from tailrace.formats.json.values import unreplaced
from tailrace.formats.typed.render import to_json

#: The fields that lead to a column, with "" for each level of array or map.
Path = tuple[str, ...]
#: Makes an array, once the recursive parts below it have been made.
Pending = Callable[[], pa.Array]
#: Takes a mask or the indexes of some items, and why their records are bad.
Refuse = Callable[[Any, str], None]
Convert = Callable[[Data, Refuse], pa.Array]


def explain(path: Path, reason: str) -> str:
    name = ".".join(filter(None, path))
    return f"field {name}: {reason}" if name else reason


@dataclass
class Gathering:
    """The values of one recursive type in one generation, from all links to it."""

    rows: list[Int32s] = field(default_factory=list)
    count: int = 0
    text: pa.Array = None


Gatherings = dict["Column", Gathering]


@dataclass(eq=False)
class Column:
    schema: Schema
    path: Path
    #: Under which number the tape has its events. `Plan.add` sets it.
    id: int = field(default=-1, kw_only=True)
    #: Whether a slot with no event gets a default, in place of null.
    filled: bool = field(default=False, kw_only=True)
    #: Whether a slot with no event makes its record bad.
    required: bool = field(default=False, kw_only=True)

    @property
    def cells(self) -> int:
        """What one slot costs, without the items of lists."""
        return 1

    def arrange(self, tape: Tape, slots: Slots, later: Gatherings) -> Pending:
        raise NotImplementedError

    def _refuse(self, tape: Tape, slots: Slots, bad: Any, reason: str) -> None:
        if len(rows := slots.rows[bad]):
            tape.refuse(rows, explain(self.path, reason))

    def _valid(self, tape: Tape, slots: Slots, seen: Flags) -> Flags:
        if self.required:
            self._refuse(tape, slots, slots.present & ~seen, "is required, but absent")
        return slots.present if self.filled else seen

    def _open(self, tape: Tape, slots: Slots, ids: Int32s, owners: Int32s) -> Flags:
        """Let the children of these events share their slots. Returns which slots are not null."""
        tape.place(ids, owners)
        return self._valid(tape, slots, _marked(owners, len(slots)))


@dataclass(eq=False)
class Leaf(Column):
    #: What fills a slot, if not zero or empty.
    default: Any = None

    @property
    def cells(self) -> int:
        return 1 + (len(self.default) // 8 if isinstance(self.default, str | bytes) else 0)

    def arrange(self, tape: Tape, slots: Slots, later: Gatherings) -> Pending:
        if tape.lacks(self.id, slots) and not self.default:
            valid = self._valid(tape, slots, np.zeros(len(slots), np.bool_))
            buffers = [tape.zeros(8 * len(slots) + 8)] * (self.schema.arrow.num_buffers - 1)
            blank = pa.Array.from_buffers(self.schema.arrow, len(slots), [_bitmap(valid), *buffers])
            return lambda: blank
        values, seen = tape.last_values(self.id, slots)
        valid, kind = self._valid(tape, slots, seen), self.schema.arrow
        refuse = partial(self._refuse, tape, slots)
        if self.schema.type in ("bytes", "string"):
            array = _text(kind, *tape.text(values), valid, refuse)
        else:
            buffers = [_bitmap(valid), pa.py_buffer(_numbers(self.schema.type, values, refuse))]
            array = pa.Array.from_buffers(kind, len(slots), buffers)
        if self.filled and self.default:
            array = pc.if_else(valid & ~seen, pa.scalar(self.default, kind), array)
        return lambda: array


@dataclass(eq=False)
class Struct(Column):
    #: One for each field, except that a `spliced` one gives all its fields to this struct.
    members: Sequence[Column]
    spliced: bool = False
    #: Whether a member clears those before it. The events' values tell the members apart.
    exclusive: bool = False

    @property
    def cells(self) -> int:
        names = sum(len(name) for name, _ in self.schema.fields)
        return 1 + names // 8 + sum(member.cells for member in self.members)

    def arrange(self, tape: Tape, slots: Slots, later: Gatherings) -> Pending:
        ids, owners, values = tape.events(self.id, slots)
        if self.exclusive:
            cleared = values != tape.last_values(self.id, slots)[0][owners]
            last_cleared = np.zeros(len(slots), np.int32)
            np.maximum.at(last_cleared, owners[cleared], ids[cleared])
            kept = ids > last_cleared[owners]
            ids, owners = ids[kept], owners[kept]
        valid = self._open(tape, slots, ids, owners)
        if not valid.any():
            return lambda: pa.nulls(len(slots), self.schema.arrow)
        inner = replace(slots, present=valid)
        members = [(member, member.arrange(tape, inner, later)) for member in self.members]

        def build() -> pa.Array:
            arrays: list[pa.Array] = []
            for member, pending in members:
                spliced = isinstance(member, Struct) and member.spliced
                arrays += pending().flatten() if spliced else [pending()]
            buffers = [_bitmap(valid)]
            return pa.Array.from_buffers(self.schema.arrow, len(slots), buffers, children=arrays)

        return build


@dataclass(eq=False)
class List(Column):
    """An array, or a map if the schema says so, whose item is then a struct of key and value."""

    item: Column

    @property
    def elements(self) -> int:
        """The column of the events that stand for one item each, and hold that item's events."""
        return self.id + 1

    def arrange(self, tape: Tape, slots: Slots, later: Gatherings) -> Pending:
        nulls = pa.array(~self._open(tape, slots, *tape.events(self.id, slots)[:2]))
        ids, owners, _ = tape.events(self.elements, slots)
        if slots.generation:  # Its slots come link by link, and not in the order of the bytes.
            order = np.argsort(owners, kind="stable")
            ids, owners = ids[order], owners[order]
        tape.place(ids, np.arange(len(ids)))
        inner = Slots.of(slots.rows[owners], slots.generation)
        pending = self.item.arrange(tape, inner, later)

        def build() -> pa.Array:
            items, kind = pending(), self.schema.arrow
            if not self.schema.keys:
                return pa.ListArray.from_arrays(_offsets(owners, slots), items, kind, mask=nulls)
            keys, values = items.flatten()
            absent = keys.is_null().to_numpy(zero_copy_only=False)
            self._refuse(tape, inner, absent, "a map has a null key")
            kept = (
                _last_of_each_key(Data(keys, self.schema.keys), _offsets(owners, slots)) & ~absent
            )
            if not kept.all():
                keys, values = keys.filter(kept), values.filter(kept)
            offsets = _offsets(owners[kept], slots)
            return pa.MapArray.from_arrays(offsets, keys, values, kind, mask=nulls)

        return build


@dataclass(eq=False)
class Derived(Column):
    """Another column's values, converted."""

    source: Column
    convert: Convert
    #: The most bytes of text that a value takes from the schema.
    longest: int = 0

    @property
    def cells(self) -> int:
        return self.source.cells + self.longest // 8

    def arrange(self, tape: Tape, slots: Slots, later: Gatherings) -> Pending:
        source = replace(self.source, filled=self.filled, required=self.required)
        pending = source.arrange(tape, slots, later)
        refuse = partial(self._refuse, tape, slots)
        return lambda: self.convert(Data(pending(), source.schema), refuse)


@dataclass(eq=False)
class Link(Column):
    """A value of a recursive type, as JSON.

    All values at one depth of recursion are built together, as one generation, so the work in
    Python grows with the depth of the data and not with its size.
    """

    #: Returns the column of JSON text for the type, which is compiled after its links.
    target: Callable[[], Column]

    def arrange(self, tape: Tape, slots: Slots, later: Gatherings) -> Pending:
        ids, owners, _ = tape.events(self.id, slots)
        seen = _marked(owners, len(slots))
        self._valid(tape, slots, seen)
        if not len(ids):
            return lambda: pa.nulls(len(slots), JSON)
        gathering = later.setdefault(self.target(), Gathering())
        places = gathering.count + np.cumsum(seen) - 1
        tape.place(ids, places[owners])
        gathering.rows.append(slots.rows[seen])
        gathering.count += len(gathering.rows[-1])
        return lambda: gathering.text.take(pa.array(places, mask=~seen))


def build(root: Column, tape: Tape, rows: int) -> pa.Array:
    """Raises `Rejected`."""
    later: Gatherings = {}
    pending = root.arrange(tape, Slots.of(np.arange(rows, dtype=np.int32), 0), later)
    unbuilt, generation = [], 0
    while later:
        current, later, generation = later, {}, generation + 1
        for column, gathering in current.items():
            slots = Slots.of(np.concatenate(gathering.rows), generation)
            unbuilt.append((gathering, column.arrange(tape, slots, later)))
    while unbuilt:  # Popping frees each generation's text once the one above has copied it.
        gathering, make_text = unbuilt.pop()
        gathering.text = make_text()
    array = pending()
    tape.faults.check()
    return array


def _marked(indexes: Int32s, count: int) -> Flags:
    marks = np.zeros(count, np.bool_)
    marks[indexes] = True
    return marks


def _bitmap(valid: Flags) -> pa.Buffer | None:
    return None if valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))


def _offsets(owners: Int32s, slots: Slots) -> pa.Array:
    offsets = np.zeros(len(slots) + 1, np.int32)
    np.cumsum(np.bincount(owners, minlength=len(slots)), out=offsets[1:])
    return pa.array(offsets)


def _numbers(kind: str, bits: Int64s, refuse: Refuse) -> np.ndarray:
    """The buffer for values of a Connect type."""
    if kind == "boolean":
        return np.packbits(bits != 0, bitorder="little")
    if kind == "float32":
        return bits.astype(np.uint32)
    if kind in ("int8", "int16", "int32"):
        narrow = bits.astype(kind)
        refuse(narrow != bits, f"the number does not fit an {kind}")
        return narrow
    return bits


def _text(kind: pa.DataType, data: Any, offsets: Int32s, valid: Flags, refuse: Refuse) -> pa.Array:
    binary = column_of(pa.binary(), data, offsets, valid)
    try:
        return utf8(binary) if kind == pa.string() else binary
    except Rejected as rejected:
        refuse(rejected.rows, "not valid UTF-8")
        return column_of(kind, data, np.zeros_like(offsets), valid)


def _last_of_each_key(keys: Data, offsets: pa.Array) -> Flags:
    scalar = keys.schema.type not in ("struct", "array", "map", "json")
    comparable = keys.array if scalar else to_json(keys).storage
    codes = pc.dictionary_encode(comparable, null_encoding="encode").indices.to_numpy()
    return unreplaced(offsets.to_numpy(), codes)

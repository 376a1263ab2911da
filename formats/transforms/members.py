"""Editing the members of JSON objects, which are split once and joined when they are needed."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import lru_cache
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.columns import Data
from tailrace.core.errors import Rejected
from tailrace.core.kernels import Bytes, Flags, Int32s, column_of, copy_bytes, kernel, spans
from tailrace.core.schemas import JSON, SCHEMALESS, Schema
from tailrace.formats.json.faults import refuse
from tailrace.formats.json.scan import CLOSE_OBJECT, COMMA, OPEN_OBJECT, wide
from tailrace.formats.json.strings import quote
from tailrace.formats.json.values import NULL, OBJECT, Values
from tailrace.formats.transforms.schemaless import arrow_nulls, carrying, note_of, without_schema

_KEEP, _DROP = -1, -2
_NULL = pa.scalar("null")


class Members:
    """A column of JSON objects and nulls. Only the members that are edited get a column."""

    def __init__(self, data: Data) -> None:
        objects = Values.of(data.array)
        self.present = objects.kinds != NULL
        refuse(self.present & (objects.kinds != OBJECT), "expected a JSON object")
        self._source = data
        self._items = objects.split(OBJECT)
        names, self._codes = self._items.distinct_names()
        #: The codes of the names whose members are as they came.
        self._untouched = dict(zip(names, range(len(names)), strict=True))
        self._name_count = len(names)
        #: For each edited name: its JSON text, null where it is absent, and the codes of the
        #: members whose place it takes.
        self._edits: dict[str, tuple[pa.Array, tuple[int, ...]]] = {}
        self._notes = dict(data.schema.fields)

    @classmethod
    def of(cls, data: Data) -> "Members":
        return data.members.copy() if isinstance(data, Unjoined) else cls(data)

    def copy(self) -> Self:
        other = copy(self)
        other._untouched, other._edits = dict(self._untouched), dict(self._edits)
        other._notes = dict(self._notes)
        return other

    def has(self, name: str) -> bool:
        """With no schema to say otherwise, a member that is absent is one that is null."""
        return True

    def get(self, name: str) -> Data:
        text = pa.ExtensionArray.from_storage(JSON, self._text(name))
        return Data(text, carrying(self._notes.get(name, SCHEMALESS)))

    def put(self, name: str, data: Data) -> None:
        data = without_schema(data)
        text = data.array.storage
        self._set(name, text.fill_null(_NULL) if text.null_count else text, note_of(data.schema))

    def add(self, name: str, data: Data) -> None:
        """As `put`, but a null leaves its object as it is."""
        if not data.array.null_count:
            return self.put(name, data)
        data = without_schema(data)
        return self._merge(name, data.array.storage, note_of(data.schema))

    def rename(self, new_name: Callable[[str], str | None]) -> None:
        """None drops a member. One that is renamed replaces any that has its new name."""
        moved = []
        for name in [*self._untouched, *self._edits]:
            if (new := new_name(name)) != name:
                text = None if new is None else self._text(name)
                moved.append((new, text, self._notes.pop(name, None), self._remove(name)))
        for new, text, note, places in moved:
            if new is not None:
                self._merge(new, text, note, places)

    def close(self, schema: Schema | None = None) -> Data:
        """The edited column. `schema` is for structs."""
        return Unjoined(self, _noting(tuple(self._notes.items())))

    def _text(self, name: str) -> pa.Array:
        if name in self._edits:
            return self._edits[name][0]
        if name not in self._untouched:
            return pa.nulls(len(self.present), pa.string())
        targets = [-1] * self._name_count
        targets[self._untouched[name]] = 0
        [values] = self._items.columns(self._codes, targets, 1)
        return replace(values, kinds=(values.ends > values.starts).view(np.uint8)).json().storage

    def _remove(self, name: str) -> tuple[int, ...]:
        if name in self._untouched:
            return (self._untouched.pop(name),)
        return self._edits.pop(name)[1] if name in self._edits else ()

    def _set(
        self, name: str, text: pa.Array, note: Schema | None, places: tuple[int, ...] = ()
    ) -> None:
        places += self._edits[name][1] if name in self._edits else self._remove(name)
        if not self.present.all():
            text = pc.if_else(self.present, text, None)
        self._edits[name] = text, places
        if note:
            self._notes[name] = note
        else:
            self._notes.pop(name, None)

    def _merge(
        self, name: str, text: pa.Array, note: Schema | None, places: tuple[int, ...] = ()
    ) -> None:
        """Set a member where `text` is not null. A note stays only if it is true of all rows."""
        if text.null_count:
            merged = pc.coalesce(text, self._text(name))
            old_note = self._notes.get(name)
            if merged.null_count < text.null_count and note != old_note:
                note = old_note if text.null_count == len(text) else None
            text = merged
        self._set(name, text, note, places)

    def join(self) -> pa.Array:
        if not self._edits and len(self._untouched) == self._name_count:
            source = self._source
            return (source if self.present.all() else arrow_nulls(source)).array
        actions = np.full(self._name_count, _DROP, np.int32)
        actions[list(self._untouched.values())] = _KEEP
        for index, (_, places) in enumerate(self._edits.values()):
            actions[list(places)] = index
        prefixes = _cached_labels(tuple(self._edits))
        texts = pa.concat_arrays([prefixes, *(text for text, _ in self._edits.values())])
        edits, bounds, valid = spans(texts)
        _, source_bounds, _ = spans(self._source.array)
        rows, items = len(self.present), self._items
        label_sizes = int(bounds[len(prefixes)]) + len(prefixes)
        room = int(source_bounds[-1] - source_bounds[0]) + int(bounds[-1]) + rows * label_sizes
        if room > np.iinfo(np.int32).max:
            raise Rejected([], "the edited objects would exceed 2 GiB")
        out = np.frombuffer(pa.allocate_buffer(room), np.uint8)
        offsets = np.zeros(rows + 1, np.int32)
        members = items.offsets, items.name_starts, items.values.ends, self._codes
        _join(items.values.data, self.present, members, actions, edits, bounds, valid, out, offsets)
        return column_of(JSON, out[: offsets[-1]], offsets, self.present)


class Unjoined(Data):
    """Edited objects, whose text is written when someone first asks for it."""

    def __init__(self, members: Members, schema: Schema) -> None:
        super().__init__(None, schema)
        self.members = members

    @property
    def array(self) -> pa.Array:
        if self._array is None:
            self._array = self.members.join()
        return self._array

    def __len__(self) -> int:
        return len(self.members.present)


def labels(names: Sequence[str]) -> pa.Array:
    """What stands before each member's value: `"name":`."""
    return pc.binary_join_element_wise(quote(pa.array(names, pa.string())).storage, ":", "")


_cached_labels = lru_cache(256)(labels)


@lru_cache(256)
def _noting(notes: tuple[tuple[str, Schema], ...]) -> Schema:
    return Schema("json", True, fields=notes)


@kernel
def _join(
    data: Bytes,
    present: Flags,
    members: tuple[Int32s, Int32s, Int32s, Int32s],
    actions: Int32s,
    edits: Bytes,
    bounds: Int32s,
    valid: Flags,
    out: Bytes,
    offsets: Int32s,
) -> None:
    """`edits` holds each edit's label, and then a column for each. Every member gets a comma."""
    firsts, starts, ends, codes = members
    rows = len(present)
    count = len(valid) // (rows + 1)
    written_in = np.full(count, -1)
    at = 0
    for row in range(rows):
        if present[row]:
            out[at] = OPEN_OBJECT
            at += 1
            member, stop, appended = wide(firsts[row]), wide(firsts[row + 1]), 0
            while member < stop or appended < count:
                run = member
                while member < stop and actions[np.uint32(codes[np.uint64(member)])] == _KEEP:
                    member += 1
                if member > run:
                    start = wide(starts[run])
                    at = copy_bytes(out, at, data, start, ends[member - 1] - start)
                else:
                    if member < stop:
                        edit = wide(actions[codes[member]])
                        member += 1
                    else:
                        edit = appended
                        appended += 1
                    cell = count + edit * rows + row
                    if edit == _DROP or written_in[edit] == row or not valid[cell]:
                        continue
                    written_in[edit] = row
                    for piece in (edit, cell):
                        start = wide(bounds[piece])
                        at = copy_bytes(out, at, edits, start, bounds[piece + 1] - start)
                out[at] = COMMA
                at += 1
            at -= out[at - 1] == COMMA
            out[at] = CLOSE_OBJECT
            at += 1
        offsets[row + 1] = at

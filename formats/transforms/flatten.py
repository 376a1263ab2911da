"""The transform that lifts nested fields to the top."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.config.keys import key
from tailrace.core.columns import Data, among
from tailrace.core.kernels import Flags, Int32s, kernel
from tailrace.core.parts import Part
from tailrace.core.schemas import JSON, Schema
from tailrace.formats.json.faults import Budget, refuse
from tailrace.formats.json.values import NULL, OBJECT, Values
from tailrace.formats.transforms.checks import refuse_all
from tailrace.formats.transforms.lists import bracketed, offsets_of
from tailrace.formats.transforms.members import labels
from tailrace.formats.transforms.objects import key_and_value
from tailrace.formats.transforms.settings import TransformSettings
from tailrace.formats.transforms.structs import Struct, converted_default
from tailrace.formats.typed.nesting import is_instant


class FlattenSettings(TransformSettings):
    may_be_blank = ("delimiter",)

    delimiter: str = key("delimiter", ".", "What joins a field's name to its parent's.")

    def joined(self, prefix: str, name: str) -> str:
        return prefix + self.delimiter + name if prefix else name


def _flatten(settings: FlattenSettings, data: Data, _part: Part) -> Data:
    if data.schema.type == "json":
        text, ambiguous = _flatten_json(settings, data.array)
        notes = (note for note in _notes(settings, data.schema, "") if note[0] not in ambiguous)
        return Data(text, Schema("json", True, fields=tuple(dict(notes).items())))
    flat = Struct(data, False)
    flat.rename(lambda _name: None)
    for name, leaf in _leaves(settings, data, ""):
        flat.add(name, leaf)
    return flat.close()


def _leaves(settings: FlattenSettings, data: Data, prefix: str) -> Iterator[tuple[str, Data]]:
    """A field is optional if its parent is. With no default of its own, it has its parent's."""
    struct = Struct(data, False)
    for name, schema in data.schema.fields:
        path = settings.joined(prefix, name)
        nested = schema.type == "struct" and not is_instant(schema)
        if schema.type == "map":
            refuse_all(data, f"field {path}: a map cannot be flattened")
        if not nested:
            struct.fill(name)
        default = schema.default or _inherited_default(data, name)
        schema = replace(schema, optional=schema.optional or data.schema.optional, default=default)
        field = Data(struct.get(name).array, schema)
        yield from _leaves(settings, field, path) if nested else [(path, field)]


def _inherited_default(parent: Data, name: str) -> str | None:
    return converted_default(parent, lambda default: Struct(default, False).get(name))


def _notes(settings: FlattenSettings, schema: Schema, prefix: str) -> Iterator[tuple[str, Schema]]:
    for name, note in schema.fields:
        path = settings.joined(prefix, name)
        yield from _notes(settings, note, path) if note.fields else [(path, note)]


def _flatten_json(settings: FlattenSettings, column: pa.Array) -> tuple[pa.Array, set[str]]:
    """The flat objects, and the names that different paths lead to."""
    top = objects = Values.of(column)
    refuse((top.kinds != NULL) & (top.kinds != OBJECT), "expected a JSON object")
    # Each name repeats its parents', so a small object could flatten into a vast one.
    budget = Budget(int((top.ends - top.starts).sum()))
    # For each of the objects of a level: its row, and an index into the level's paths.
    rows, parents, paths = np.arange(len(top)), np.zeros(len(top), np.int64), [""]
    numbered: dict[str, int] = {}
    uses, leaves = Counter[str](), []
    while len(objects):
        items = objects.split(OBJECT)
        with among(rows):
            names, codes = items.distinct_names()
        kept = np.flatnonzero(_unreplaced(items.offsets, codes))
        owners = np.repeat(np.arange(len(objects)), np.diff(items.offsets))[kept]
        members, rows = items.values.take(kept), rows[owners]
        pairs = pa.array(parents[owners] * len(names) + codes[kept]).dictionary_encode()
        places = pairs.indices.to_numpy()
        steps = [divmod(pair, len(names)) for pair in pairs.dictionary.to_pylist()]
        sizes = np.array([len(paths[path]) + len(names[name]) for path, name in steps])
        budget.charge(int(sizes[places].sum()) + len(places) * len(settings.delimiter))
        paths = [settings.joined(paths[path], names[name]) for path, name in steps]
        numbers = np.array([numbered.setdefault(path, len(numbered)) for path in paths], np.int32)
        uses.update(paths)
        nested = members.kinds == OBJECT
        found = members.starts, members.ends, rows, numbers[places]
        leaves.append([each[~nested] for each in found])
        objects, rows = members.take(np.flatnonzero(nested)), rows[nested]
        parents = places[nested].astype(np.int64)
    starts, ends, rows, codes = map(np.concatenate, zip(*leaves, strict=True))
    order = np.argsort(starts, kind="stable")
    order = order[_unreplaced(offsets_of(rows, len(top)), codes[order])]
    values = Values(top.data, starts[order], ends[order], np.ones(len(order), np.uint8))
    prefixes = labels(list(numbered)).take(codes[order])
    texts = pc.binary_join_element_wise(prefixes, values.json().storage, "")
    flat = bracketed("{}", texts, rows[order], top.kinds != NULL)
    return pa.ExtensionArray.from_storage(JSON, flat), {path for path in uses if uses[path] > 1}


@kernel
def _unreplaced(offsets: Int32s, codes: Int32s) -> Flags:
    """Which members are the last of their name in their object."""
    kept = np.empty(len(codes), np.bool_)
    seen_in = np.full(codes.max() + 1 if len(codes) else 0, -1)
    for row in range(len(offsets) - 1):
        for member in range(offsets[row + 1] - 1, offsets[row] - 1, -1):
            kept[member] = seen_in[codes[member]] != row
            seen_in[codes[member]] = row
    return kept


FLATTEN_KEY, FLATTEN_VALUE = key_and_value(FlattenSettings, _flatten, skips_nulls=True)

"""The transform that lifts nested fields to the top."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.config.keys import key
from tailrace.core.columns import Data, among
from tailrace.core.kernels import Int32s
from tailrace.core.parts import Part
from tailrace.core.schemas import JSON, UNLISTED_FIELD, Schema
from tailrace.formats.json.faults import CELL_BYTES, GROWTH_FACTOR, RECORD_ALLOWANCE, Budget, refuse
from tailrace.formats.json.strings import quote
from tailrace.formats.json.values import NULL, OBJECT, Values, unreplaced
from tailrace.formats.transforms.checks import refuse_all
from tailrace.formats.transforms.lists import bracketed, offsets_of
from tailrace.formats.transforms.members import labels
from tailrace.formats.transforms.objects import key_and_value, no_fields
from tailrace.formats.transforms.settings import TransformSettings
from tailrace.formats.transforms.structs import Struct, default_of, default_text
from tailrace.formats.transforms.unlisted import unlisted_field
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
    own_size, flat_size = _name_sizes(data.schema, 0, len(settings.delimiter))
    if flat_size > GROWTH_FACTOR * own_size:
        refuse_all(data, f"the new names would take over {GROWTH_FACTOR} times the schema's size")
    flat, unlisted = Struct(data, False), dict[str, Data]()
    flat.rename(lambda _name: None)
    for name, leaf in _leaves(settings, data, "", unlisted):
        flat.add(name, leaf)
    if unlisted:
        _add_unlisted(settings, flat, unlisted)
    return flat.close()


def _name_sizes(schema: Schema, prefix: int, delimiter: int) -> tuple[int, int]:
    """The size of the fields at all levels, and that of their paths."""
    own = flat = 0
    for name, field in schema.fields:
        inner_own, inner_flat = _name_sizes(field, prefix + len(name) + delimiter, delimiter)
        own += CELL_BYTES + len(name) + inner_own
        flat += prefix + len(name) + inner_flat
    return own, flat


def _leaves(
    settings: FlattenSettings, data: Data, prefix: str, unlisted: dict[str, Data]
) -> Iterator[tuple[str, Data]]:
    """A field is optional if its parent is. With no default of its own, it has its parent's.

    Each struct's unlisted members go into `unlisted`, under its path.
    """
    struct, spare = Struct(data, False), unlisted_field(data.schema)
    inherited = _field_defaults(data)
    for name, schema in data.schema.fields:
        if name == spare:
            if prefix in unlisted:
                refuse_all(data, f"two structs have the path {prefix}")
            unlisted[prefix] = struct.get(name)
            continue
        path = settings.joined(prefix, name)
        nested = schema.type == "struct" and not is_instant(schema)
        if schema.type == "map":
            refuse_all(data, f"field {path}: a map cannot be flattened")
        if not nested:
            struct.fill(name)
        default = schema.default or inherited.get(name)
        schema = replace(schema, optional=schema.optional or data.schema.optional, default=default)
        field = Data(struct.get(name).array, schema)
        yield from _leaves(settings, field, path, unlisted) if nested else [(path, field)]


def _add_unlisted(settings: FlattenSettings, flat: Struct, unlisted: dict[str, Data]) -> None:
    """In one field and under their full paths, where later transforms look for them."""
    gathered = no_fields(next(iter(unlisted.values())))
    for path, members in unlisted.items():
        gathered.add(path, members)
    name = UNLISTED_FIELD
    while flat.has(name):
        name = f"_{name}"
    flat.add(name, Data(_flatten_json(settings, gathered.close().array)[0]))


def _field_defaults(parent: Data) -> dict[str, str | None]:
    """What a struct's own default, if it has one, gives each of its fields."""
    if parent.schema.default is None:
        return {}
    default = Struct(default_of(parent.schema, len(parent)), False)
    return {name: default_text(default.get(name), len(parent)) for name, _ in parent.schema.fields}


def _notes(settings: FlattenSettings, schema: Schema, prefix: str) -> Iterator[tuple[str, Schema]]:
    for name, note in schema.fields:
        path = settings.joined(prefix, name)
        yield from _notes(settings, note, path) if note.fields else [(path, note)]


def _flatten_json(settings: FlattenSettings, column: pa.Array) -> tuple[pa.Array, set[str]]:
    """The flat objects, and the names that different paths lead to."""
    top = objects = Values.of(column)
    refuse((top.kinds != NULL) & (top.kinds != OBJECT), "expected a JSON object")
    # Each name repeats its parents', so a small object could flatten into a vast one.
    budget = Budget(int((top.ends - top.starts).sum()), RECORD_ALLOWANCE)
    # For each of the objects of a level: its row, and an index into the level's paths.
    rows, parents, paths = np.arange(len(top)), np.zeros(len(top), np.int64), [""]
    sizes, delimiter = np.zeros(1, np.int64), _written_sizes([settings.delimiter])
    numbered: dict[str, int] = {}
    uses, leaves = Counter[str](), []
    while len(objects):
        items = objects.split(OBJECT)
        with among(rows):
            names, codes = items.distinct_names()
        kept = items.last_of_each(codes)
        owners = np.repeat(np.arange(len(objects)), np.diff(items.offsets))[kept]
        members, rows = items.values.take(kept), rows[owners]
        pairs = pa.array(parents[owners] * len(names) + codes[kept]).dictionary_encode()
        places = pairs.indices.to_numpy()
        outer, inner = np.divmod(pairs.dictionary.to_numpy(), len(names))
        sizes = sizes[outer] + delimiter + _written_sizes(names)[inner]
        budget.charge(int(sizes[places].sum()))
        steps = zip(outer.tolist(), inner.tolist(), strict=True)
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
    order = order[unreplaced(offsets_of(rows, len(top)), codes[order])]
    values = Values(top.data, starts[order], ends[order], np.ones(len(order), np.uint8))
    prefixes = labels(list(numbered)).take(codes[order])
    texts = pc.binary_join_element_wise(prefixes, values.json().storage, "")
    flat = bracketed("{}", texts, rows[order], top.kinds != NULL)
    return pa.ExtensionArray.from_storage(JSON, flat), {path for path in uses if uses[path] > 1}


def _written_sizes(names: list[str]) -> Int32s:
    """In bytes, with their escapes."""
    return pc.binary_length(quote(pa.array(names, pa.string())).storage).to_numpy() - 2


FLATTEN_KEY, FLATTEN_VALUE = key_and_value(FlattenSettings, _flatten, skips_nulls=True)

"""Reading JSON objects into the columns of a given schema."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.core.errors import Rejected
from tailrace.core.kernels import Flags
from tailrace.formats.json.faults import CELL_BYTES, Budget, Faults
from tailrace.formats.json.members import Members, kept_members
from tailrace.formats.json.names import match, spellings
from tailrace.formats.json.scalars import KIND_NAMES, Column, EpochUnit, scalar_buffers
from tailrace.formats.json.values import ARRAY, NULL, OBJECT, Values


@dataclass(frozen=True, slots=True)
class Typed:
    batch: pa.RecordBatch
    #: Dotted paths of the members that the schema lacks, unless null or empty. Lists and maps
    #: add no step to a path.
    unknown: set[str]
    #: Those of the columns in which a decimal was rounded or a time lost its nanoseconds.
    rounded: set[str]


def to_arrow(
    values: pa.Array,
    schema: pa.Schema,
    *,
    case_insensitive: bool = False,
    epoch_unit: EpochUnit = "ms",
) -> Typed:
    """A `JSON` column of objects as a batch with exactly this schema.

    Raises `Rejected` for rows that do not fit, and that includes null rows.
    """
    rows = Values.of(values)
    reader = _Reader(case_insensitive, epoch_unit, set(), set(), Budget(values.nbytes))
    faults = Faults()
    with faults:
        if len(bad := np.flatnonzero(rows.kinds != OBJECT)):
            found = (KIND_NAMES[kind] for kind in rows.kinds[bad].tolist())
            reasons = [f"the value is not a JSON object, but {name}" for name in found]
            raise Rejected(bad.tolist(), reasons)
    with faults:
        columns = reader.members(rows, list(schema), "", kept_members(values))
    faults.check()
    table = pa.Array.from_buffers(pa.struct(schema), len(rows), [None], children=columns)
    batch = pa.RecordBatch.from_struct_array(table).replace_schema_metadata(schema.metadata)
    return Typed(batch, reader.unknown, reader.rounded)


@dataclass(frozen=True, slots=True)
class _Reader:
    case_insensitive: bool
    epoch_unit: EpochUnit
    unknown: set[str]
    rounded: set[str]
    budget: Budget

    def members(
        self, objects: Values, fields: list[pa.Field], prefix: str, split: Members | None = None
    ) -> list[pa.Array]:
        self.budget.charge(len(objects) * len(fields) * CELL_BYTES)
        members, names, codes = split or Members.of(objects)
        targets = match(names, [*map(spellings, fields)], case_insensitive=self.case_insensitive)
        if -1 in targets:
            used = np.zeros(len(names), np.bool_)
            used[codes[members.values.telling()]] = True
            strangers = np.flatnonzero(used & (np.array(targets) < 0)).tolist()
            self.unknown.update(prefix + names[code] for code in strangers)
        present, arrays, faults = objects.kinds == OBJECT, [], Faults()
        for values, field in zip(members.columns(codes, targets, len(fields)), fields, strict=True):
            with faults:
                arrays.append(self.field(values, field, prefix + field.name, present))
        faults.check()
        return arrays

    def field(
        self, values: Values, field: pa.Field, path: str, has_parent: Flags | bool = True
    ) -> pa.Array:
        kind = field.type
        column = Column(values, kind, path, self.epoch_unit, self.rounded)
        valid = values.kinds != NULL
        bitmap = None
        if not valid.all():
            if field.nullable:
                bitmap = pa.py_buffer(np.packbits(valid, bitorder="little"))
            else:
                # Under a null parent it stays unmarked: Parquet's writer refuses any null here.
                column.refuse(has_parent & ~valid, "but is required")
        buffers: list[pa.Buffer] = []
        children = None
        if pa.types.is_struct(kind):
            column.expect(OBJECT)
            children = self.members(values, kind.fields, path + ".")
        elif pa.types.is_map(kind):
            buffers, children = self._entries(column)
        elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
            buffers, children = self._elements(column)
        else:
            buffers = scalar_buffers(column)
        return pa.Array.from_buffers(kind, len(values), [bitmap, *buffers], children=children)

    def _elements(self, column: Column) -> tuple[list[pa.Buffer], list[pa.Array]]:
        column.expect(ARRAY)
        items = column.values.split(ARRAY)
        with items.blaming_parents():
            elements = self.field(items.values, column.type.value_field, column.path)
        large = pa.types.is_large_list(column.type)
        return [pa.py_buffer(items.offsets.astype(np.int64 if large else np.int32))], [elements]

    def _entries(self, column: Column) -> tuple[list[pa.Buffer], list[pa.Array]]:
        column.expect(OBJECT)
        kind, members = column.type, column.values.split(OBJECT)
        kept = np.arange(len(members.values))
        with members.blaming_parents():
            keys = self.field(members.names(kept), kind.key_field, f"{column.path} (a key)")
        if len(keys):
            plain = keys.storage if isinstance(keys, pa.ExtensionArray) else keys
            kept = members.last_of_each(plain.dictionary_encode().indices.to_numpy())
        with members.blaming_parents(kept):
            items = self.field(members.values.take(kept), kind.item_field, column.path)
        entries = pa.Array.from_buffers(
            kind.field(0).type, len(kept), [None], children=[keys.take(kept), items]
        )
        offsets = np.searchsorted(kept, members.offsets).astype(np.int32)
        return [pa.py_buffer(offsets)], [entries]

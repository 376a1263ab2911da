"""Values of any schema, or of none, as the rows of a table whose columns are given.

What matches a column, or widens to it, is cast. Anything else follows the rules for JSON.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tailrace.core.columns import Data, Mixed, among, interleave, rows_by
from tailrace.core.errors import Rejected
from tailrace.core.kernels import Flags
from tailrace.core.schemas import JSON
from tailrace.formats.json import Typed, extract, to_arrow
from tailrace.formats.json.faults import Faults, in_parents, refuse
from tailrace.formats.json.names import match, spellings
from tailrace.formats.json.scalars import EpochUnit
from tailrace.formats.json.values import Values
from tailrace.formats.typed.nesting import nested, valid_rows
from tailrace.formats.typed.table_scalars import STRINGS, convert_directly, loses_nanoseconds
from tailrace.formats.typed.table_values import (
    as_member,
    descend,
    entries_of,
    fields_of,
    has_fields,
    has_value,
    holds_decimal,
    readable_json,
)


def to_table(
    values: Mixed,
    schema: pa.Schema,
    *,
    case_insensitive: bool = False,
    epoch_unit: EpochUnit = "ms",
) -> Typed:
    """A batch with exactly this schema. Raises `Rejected` for rows that do not fit, and nulls."""
    filler, kind = _Filler(case_insensitive, set(), set(), epoch_unit), pa.struct(schema)
    arrays, faults = [], Faults()
    for rows, data in values.groups:
        with faults, among(rows):
            arrays.append(filler.rows(data, kind))
    faults.check()
    table = interleave(kind, [rows for rows, _ in values.groups], arrays)
    batch = pa.RecordBatch.from_struct_array(table).replace_schema_metadata(schema.metadata)
    return Typed(batch, filler.unknown, filler.rounded)


def field_text(values: Mixed, path: Sequence[str]) -> pa.Array:
    """The field at a path as a string column would hold it, or null. Raises `Rejected`."""

    def text(data: Data) -> pa.Array:
        data, rest = descend(data, path)
        if not rest:
            return _Filler(False, set(), set()).convert(data, pa.string(), ".".join(path))
        if data.schema.type in ("json", "map"):
            return extract(readable_json(data), rest)
        return pa.nulls(len(data), pa.string())

    return values.join(pa.string(), text)


@dataclass(frozen=True, slots=True)
class _Filler:
    case_insensitive: bool
    unknown: set[str]
    rounded: set[str]
    epoch_unit: EpochUnit = "ms"

    def rows(self, data: Data, kind: pa.DataType) -> pa.Array:
        if data.schema.type != "json":
            is_row = has_fields(data.schema) or data.schema.type == "map"
            refuse(~(valid_rows(data.array) & is_row), "the value is not a struct or a map")
        return self.convert(data, kind, None)

    def convert(self, data: Data, kind: pa.DataType, path: str | None) -> pa.Array:
        """The path of whole rows is None."""
        schema = data.schema
        if path is not None and data.array.null_count == len(data):
            if not pa.types.is_nested(kind):
                return pa.nulls(len(data), kind)
            # Arrow's own nulls would reach down into required fields.
            return self._read_json(pa.nulls(len(data), JSON), kind, path)
        if has_fields(schema) and pa.types.is_struct(kind):
            return self._structs(data, kind, path)
        is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
        if (schema.type == "array" and is_list) or (schema.type == "map" and pa.types.is_map(kind)):
            return self._collections(data, kind, path or "")
        with _in_column(path, kind):
            if schema.type != "json" and (array := convert_directly(data, kind)) is not None:
                if loses_nanoseconds(data, kind):
                    self.rounded.add(path or "")
                return array
            if schema.type == "json" and kind not in STRINGS and holds_decimal(schema):
                refuse(has_value(data), "got an object in which a transform has made a decimal")
            text = readable_json(data)
        return self._read_json(text, kind, path)

    def _field(self, data: Data, field: pa.Field, path: str, has_parent: Flags | bool) -> pa.Array:
        if field.nullable:
            return self.convert(data, field.type, path)
        faults = Faults()
        with faults, _in_column(path, field.type):
            refuse(has_parent & ~has_value(data), "got null or no value but is required")
        with faults:
            array = self.convert(data, field.type, path)
        faults.check()
        return _unmarked(array)

    def _structs(self, data: Data, kind: pa.DataType, path: str | None) -> pa.Array:
        prefix, valid = "" if path is None else f"{path}.", has_value(data)
        given = fields_of(data, case_insensitive=self.case_insensitive)
        targets = match(
            [name for name, _ in given],
            [*map(spellings, kind)],
            case_insensitive=self.case_insensitive,
        )
        sources: dict[str, list[Data]] = {}
        columns, faults = {}, Faults()
        for (name, source), target in zip(given, targets, strict=True):
            if target >= 0:
                sources.setdefault(kind.field(target).name, []).append(source)
            elif _tells(source):
                self.unknown.add(prefix + name)
        others = [field for field in kind if field.name not in sources]
        if data.schema.type == "json":
            with faults:
                columns = self._plain_members(data, others, path)
        else:
            sources |= {field.name: [Data(pa.nulls(len(data), JSON))] for field in others}
        for name, rivals in sources.items():
            with faults:
                columns[name] = self._last_given(rivals, kind.field(name), prefix + name, valid)
        faults.check()
        return nested(kind, valid, [columns[field.name] for field in kind])

    def _last_given(self, rivals: list[Data], field: pa.Field, path: str, valid: Flags) -> pa.Array:
        """Of the fields that stand for one column, each row takes the last that has a value."""
        if len(rivals) == 1 or not len(valid):
            return self._field(rivals[0], field, path, valid)
        chosen = np.zeros(len(valid), np.int64)
        for index, rival in enumerate(rivals):
            chosen[has_value(rival)] = index
        groups, arrays = rows_by(chosen), []
        for rows in groups:
            with among(rows):
                some = rivals[chosen[rows[0]]].take(rows)
                arrays.append(self._field(some, field, path, valid[rows]))
        return interleave(field.type, groups, arrays)

    def _plain_members(
        self, data: Data, fields: list[pa.Field], path: str | None
    ) -> dict[str, pa.Array]:
        """The columns that JSON objects fill from members that have no noted type."""
        inner = replace(self, unknown=set())
        structs = inner._read_json(data.array, pa.struct(fields), path)
        fold = str.lower if self.case_insensitive else str
        prefix = "" if path is None else f"{path}."
        noted = {fold(prefix + name) for name, _ in data.schema.fields}
        self.unknown.update(name for name in inner.unknown if fold(name) not in noted)
        return {field.name: structs.field(index) for index, field in enumerate(fields)}

    def _collections(self, data: Data, kind: pa.DataType, path: str) -> pa.Array:
        offsets, sources = entries_of(data)
        fields = [kind.key_field, kind.item_field] if data.schema.keys else [kind.value_field]
        children, faults = [], Faults()
        for source, field in zip(sources, fields, strict=True):
            with faults, in_parents(offsets):
                children.append(self._field(source, field, path, True))
        faults.check()
        offsets = offsets.astype(np.int64 if pa.types.is_large_list(kind) else np.int32)
        return nested(kind, valid_rows(data.array), children, offsets)

    def _read_json(self, text: pa.Array, kind: pa.DataType, path: str | None) -> pa.Array:
        if path is None:
            fields = list(kind)
        else:
            text, fields = as_member(path, text), [pa.field(path, kind)]
        typed = to_arrow(
            text,
            pa.schema(fields),
            case_insensitive=self.case_insensitive,
            epoch_unit=self.epoch_unit,
        )
        self.unknown.update(typed.unknown)
        self.rounded.update(typed.rounded)
        return typed.batch.to_struct_array() if path is None else typed.batch.column(0)


def _tells(data: Data) -> bool:
    """Whether leaving these values out would lose anything."""
    if data.schema.type == "json":
        return bool(Values.of(data.array).telling().any())
    if data.schema.values:
        return bool(entries_of(data)[0][-1])
    return data.array.null_count < len(data) and data.array.type != pa.struct([])


def _unmarked(array: pa.Array) -> pa.Array:
    """With no nulls. Parquet's writer refuses them in a required field, even under a null."""
    if not array.null_count:
        return array
    kind, children = array.type, None
    if pa.types.is_struct(kind):
        return nested(kind, np.ones(len(array), np.bool_), [*map(array.field, range(len(kind)))])
    if pa.types.is_nested(kind):
        children = [array.values]
    buffers = [None, *array.buffers()[1 : kind.num_buffers]]
    return pa.Array.from_buffers(kind, len(array), buffers, offset=array.offset, children=children)


@contextmanager
def _in_column(path: str | None, kind: pa.DataType) -> Iterator[None]:
    try:
        yield
    except Rejected as rejected:
        subject = f"column {path} of type {str(kind).partition('<')[0]}" if path else "the value"
        reasons = [f"{subject}: {reason}" for reason in rejected.reasons or [rejected.reason]]
        raise Rejected(rejected.rows, reasons if len(rejected.rows) else reasons[0]) from None

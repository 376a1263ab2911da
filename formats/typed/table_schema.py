"""The columns that a table needs for some values: from their schemas, and else from their JSON."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa

from tailrace.core.columns import Data, Mixed, among
from tailrace.core.errors import Rejected
from tailrace.core.schemas import UUID, Schema
from tailrace.formats.json import infer
from tailrace.formats.json.faults import in_parents
from tailrace.formats.json.inference import MAX_COLUMN_DEPTH
from tailrace.formats.json.names import fields_in, item_in, types_in
from tailrace.formats.typed.decimals import DECIMAL128_DIGITS, scale_of
from tailrace.formats.typed.logical import logical_type
from tailrace.formats.typed.table_values import (
    as_member,
    entries_of,
    fields_of,
    has_fields,
    readable_json,
)

_WIDENED = {pa.int8(): pa.int32(), pa.int16(): pa.int32(), pa.uint64(): pa.decimal128(20, 0)}


def table_schema(
    values: Mixed,
    *,
    case_insensitive: bool = False,
    all_optional: bool = False,
    known: Sequence[pa.Field] = (),
) -> pa.Schema:
    """The union over all rows. Those that are no struct, map or object are ignored.

    A field of several types takes the widest if they are numbers, and else the first. One that
    some schema lacks is optional. Raises `Rejected` past the limits on size and depth.

    `known` are the columns that a table has, which tell how JSON and maps will be read.
    """
    designer, structs = _Designer(case_insensitive, all_optional), []
    for rows, data in sorted(values.groups, key=lambda group: group[0][0]):
        with among(rows):
            if data.schema.type == "map":
                data = Data(readable_json(data))
            if data.schema.type == "json" or has_fields(data.schema):
                structs.append(pa.struct(designer.fields(data, 1, known)))
    return pa.schema(reduce(designer.union, structs) if structs else [])


def scalar_type(schema: Schema) -> pa.DataType:
    """The column for a scalar, among the types that Parquet and most databases have."""
    if (scale := scale_of(schema)) is not None:
        fits = scale <= DECIMAL128_DIGITS
        return pa.decimal128(DECIMAL128_DIGITS, max(scale, 0)) if fits else pa.string()
    kind = logical_type(schema)
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    if pa.types.is_time(kind):
        return pa.time64("us")
    return pa.uuid() if (schema.type, schema.name) == ("string", UUID) else _WIDENED.get(kind, kind)


@dataclass(frozen=True, slots=True)
class _Designer:
    case_insensitive: bool
    all_optional: bool

    def fields(self, data: Data, depth: int, known: Sequence[pa.Field]) -> list[pa.Field]:
        inferred = self._infer(data.array, known) if data.schema.type == "json" else []
        fields = {self._key(field.name): field for field in inferred}
        if has_fields(data.schema):
            fold = self.case_insensitive
            sources = fields_of(data, case_insensitive=fold)
            types = types_in(known, [name for name, _ in sources], case_insensitive=fold)
            for (name, source), has in zip(sources, types, strict=True):
                if (field := self._field(name, source, depth, has)) is not None:
                    twin = fields.get(self._key(name)) if data.schema.type == "struct" else None
                    fields[self._key(name)] = field if twin is None else self._either(twin, field)
        return list(fields.values())

    def union(self, first: pa.DataType, second: pa.DataType) -> pa.DataType:
        if pa.types.is_struct(first) and pa.types.is_struct(second):
            return pa.struct(self._all_fields(first, second))
        if pa.types.is_list(first) and pa.types.is_list(second):
            return pa.list_(self._either(first.value_field, second.value_field))
        if pa.types.is_map(first) and pa.types.is_map(second):
            keys = self.union(first.key_type, second.key_type)
            return pa.map_(keys, self._either(first.item_field, second.item_field))
        ranks = _rank(first), _rank(second)
        if min(ranks) < 0:
            return first
        if {first, second} & {pa.float32()} and first != second:
            return pa.float64()
        return first if ranks[0] >= ranks[1] else second

    def _all_fields(self, first: pa.DataType, second: pa.DataType) -> Iterable[pa.Field]:
        others = {self._key(field.name): field for field in second}
        for field in first:
            other = others.pop(self._key(field.name), None)
            yield field.with_nullable(True) if other is None else self._either(field, other)
        yield from (field.with_nullable(True) for field in others.values())

    def _either(self, first: pa.Field, second: pa.Field) -> pa.Field:
        kind = self.union(first.type, second.type)
        return pa.field(first.name, kind, first.nullable or second.nullable)

    def _field(self, name: str, data: Data, depth: int, has: pa.DataType | None) -> pa.Field | None:
        """None for what a column cannot hold: an empty struct, or JSON that shows no type yet."""
        if depth > MAX_COLUMN_DEPTH:
            raise Rejected([], f"columns would be nested more than {MAX_COLUMN_DEPTH} levels deep")
        if data.schema.type == "map" and fields_in(has):
            data = Data(readable_json(data))
        schema, kind = data.schema, None
        if has_fields(schema):
            if fields := self.fields(data, depth + 1, fields_in(has)):
                kind = pa.struct(fields)
        elif schema.type == "json":
            known = [] if has is None else [pa.field(name, has)]
            kind = next((f.type for f in self._infer(as_member(name, data.array), known)), None)
        elif schema.values:
            kind = self._collection(data, depth + 1, item_in(has))
        else:
            kind = scalar_type(schema)
        optional = schema.optional or self.all_optional or schema.type == "json"
        return None if kind is None else pa.field(name, kind, optional)

    def _collection(self, data: Data, depth: int, has: pa.DataType | None) -> pa.DataType | None:
        offsets, sources = entries_of(data)
        with in_parents(offsets):
            inner = [self._field("value", source, depth, has) for source in sources]
        if len(typed := [field for field in inner if field is not None]) < len(inner):
            return None
        *keys, values = typed
        return pa.map_(keys[0].type, values) if keys else pa.list_(values)

    def _infer(self, objects: pa.Array, known: Sequence[pa.Field]) -> list[pa.Field]:
        return list(infer(objects, case_insensitive=self.case_insensitive, known=known))

    def _key(self, name: str) -> str:
        return name.lower() if self.case_insensitive else name


def _rank(kind: pa.DataType) -> int:
    """Of two numeric types, the one with the higher rank takes both. Others have none."""
    if pa.types.is_decimal(kind):
        return 100 * kind.precision + kind.scale
    if pa.types.is_floating(kind):
        return 10_000 + kind.bit_width
    return kind.bit_width if pa.types.is_integer(kind) else -1

"""The schema of a new table, and the changes that an existing one needs. No I/O."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.exceptions import ValidationError
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema, assign_fresh_schema_ids, index_by_id
from pyiceberg.table import Table
from pyiceberg.table.metadata import TableMetadataV2
from pyiceberg.table.update.schema import UpdateSchema
from pyiceberg.transforms import TimeTransform
from pyiceberg.types import (
    DoubleType,
    FloatType,
    IcebergType,
    IntegerType,
    ListType,
    LongType,
    MapType,
    NestedField,
    StructType,
)

from tailrace.core import schemas as connect
from tailrace.core.columns import Mixed, Rows
from tailrace.core.errors import Rejected
from tailrace.formats.json.inference import MAX_COLUMNS
from tailrace.formats.json.names import match
from tailrace.formats.typed.table_schema import scalar_type, table_schema
from tailrace.formats.typed.table_values import has_fields
from tailrace.targets.iceberg.layouts import Aliases, Layout
from tailrace.targets.iceberg.partitions import Term
from tailrace.targets.iceberg.settings import IcebergSettings

Path = tuple[str, ...]

CLASH = (
    "a column for it would have the path of another column, or of a partition field, "
    'as a member "a.b" has beside a "b" in an "a"'
)
TOO_WIDE = f"its table would need over {MAX_COLUMNS} columns"
_PROMOTIONS: dict[tuple[IcebergType, pa.DataType], IcebergType] = {
    (IntegerType(), pa.int64()): LongType(),
    (FloatType(), pa.float64()): DoubleType(),
}
_READ_AS_TIMES = (pa.string(), pa.int32(), pa.int64(), pa.float64())


class Change(NamedTuple):
    path: Path
    #: The type of a new or widened column. With none, the column becomes optional.
    type: IcebergType | None
    is_new: bool = False


class _Names(NamedTuple):
    aliases: Aliases
    case_insensitive: bool

    def columns(self, struct: StructType, names: Sequence[str]) -> list[NestedField | None]:
        fields = [[each.name, *self.aliases.get(each.field_id, ())] for each in struct.fields]
        found = match(names, fields, case_insensitive=self.case_insensitive)
        return [struct.fields[index] if index >= 0 else None for index in found]


def new_schema(
    values: Mixed,
    settings: IcebergSettings,
    terms: Sequence[Term] = (),
    known: Sequence[pa.Field] = (),
) -> Schema:
    """JSON has no times, so text or numbers that `terms` partition by time become timestamptz."""
    fold = str.lower if settings.case_insensitive else str
    times = {fold(term.column) for term in terms if isinstance(term.transform, TimeTransform)}
    fields = table_schema(
        values,
        case_insensitive=settings.case_insensitive,
        all_optional=settings.force_optional,
        known=known,
    )
    try:
        schema = Catalog._convert_schema_if_needed(
            pa.schema(_with_times(fields, lambda path: fold(path) in times, ""))
        )
        return _within_limit(assign_fresh_schema_ids(schema))
    except ValueError:
        raise Rejected([], CLASH) from None


def changes_for(layout: Layout, values: Mixed, settings: IcebergSettings) -> list[Change]:
    """New columns for all values, and wider or optional ones for those that have a schema.

    Raises `Rejected` if there is no room for them.
    """
    schema, names = layout.schema, _Names(layout.aliases, settings.case_insensitive)
    has = schema.as_struct()
    room = max(0, MAX_COLUMNS - len(schema.field_ids))

    def additions(some: Mixed) -> list[Change]:
        wants = new_schema(some, settings, known=list(layout.arrow)).as_struct()
        return list(_additions(has, wants, names, ()))

    def too_wide(rows: Rows) -> list[int]:
        """Left to the engine, each step of this search would type every column of the table."""
        if _width(additions(values.take(rows))) <= room:
            return []
        if len(rows) == 1:
            return rows.tolist()
        return [row for half in np.array_split(rows, 2) for row in too_wide(half)]

    if _width(changes := additions(values)) > room:
        raise Rejected(too_wide(np.arange(len(values))), TOO_WIDE)
    for source in dict.fromkeys(data.schema for _, data in values.groups):
        changes += _loosenings(has, source, names, ())
    keys = [schema.find_column_name(field_id) for field_id in schema.identifier_field_ids]
    return [
        change
        for change in {(change.path, change.type is None): change for change in changes}.values()
        if change.type
        or not any(f"{key}.".startswith(".".join((*change.path, ""))) for key in keys)
    ]


def stage(update: UpdateSchema, changes: Sequence[Change]) -> UpdateSchema:
    for path, kind, is_new in changes:
        if kind is None:
            update.make_column_optional(path)
        elif is_new:
            update.add_column(path, kind)
        else:
            update.update_column(path, kind)
    return update


def changed(schema: Schema, specs: list[PartitionSpec], changes: Sequence[Change]) -> Schema:
    """What the schema of a table with these specs would become. Raises `Rejected`."""
    metadata = TableMetadataV2(
        location="",
        last_column_id=schema.highest_field_id,
        schemas=[schema],
        current_schema_id=schema.schema_id,
        partition_specs=specs,
        default_spec_id=specs[0].spec_id,
    )
    trial = Table(("trial",), metadata, "", PyArrowFileIO(), NoopCatalog("trial")).transaction()
    try:
        stage(trial.update_schema(), changes).commit()
    except (ValueError, ValidationError):
        raise Rejected([], CLASH) from None
    return _within_limit(trial.table_metadata.schema())


def _width(additions: Sequence[Change]) -> int:
    return sum(1 + len(index_by_id(change.type)) for change in additions if change.type)


def _within_limit(schema: Schema) -> Schema:
    if len(schema.field_ids) > MAX_COLUMNS:
        raise Rejected([], TOO_WIDE)
    return schema


def _with_times(
    fields: Sequence[pa.Field], is_listed: Callable[[str], bool], prefix: str
) -> list[pa.Field]:
    def typed(field: pa.Field) -> pa.DataType:
        path = prefix + field.name
        if pa.types.is_struct(field.type):
            return pa.struct(_with_times(field.type, is_listed, f"{path}."))
        is_time = is_listed(path) and field.type in _READ_AS_TIMES
        return pa.timestamp("us", "UTC") if is_time else field.type

    return [field.with_type(typed(field)) for field in fields]


def _additions(has: IcebergType, wants: IcebergType, names: _Names, path: Path) -> Iterator[Change]:
    if isinstance(has, ListType) and isinstance(wants, ListType):
        yield from _additions(has.element_type, wants.element_type, names, (*path, "element"))
    elif isinstance(has, MapType) and isinstance(wants, MapType | StructType):
        for entry in [wants.value_field] if isinstance(wants, MapType) else wants.fields:
            yield from _additions(has.value_type, entry.field_type, names, (*path, "value"))
    elif isinstance(has, StructType) and isinstance(wants, StructType):
        columns = names.columns(has, [field.name for field in wants.fields])
        for field, known in zip(wants.fields, columns, strict=True):
            if known:
                yield from _additions(
                    known.field_type, field.field_type, names, (*path, known.name)
                )
            else:
                yield Change((*path, field.name), field.field_type, is_new=True)


def _loosenings(
    has: IcebergType, source: connect.Schema, names: _Names, path: Path
) -> Iterator[Change]:
    pairs: list[tuple[NestedField, connect.Schema | None]] = []
    if isinstance(has, StructType) and source.type == "struct" and has_fields(source):
        found = zip(names.columns(has, [n for n, _ in source.fields]), source.fields, strict=True)
        sources = {column.field_id: field for column, (_, field) in found if column}
        pairs = [(column, sources.get(column.field_id)) for column in has.fields]
    elif isinstance(has, ListType) and source.type == "array":
        pairs = [(has.element_field, source.values)]
    elif isinstance(has, MapType) and source.type == "map":
        pairs = [(has.value_field, source.values)]
    elif has.is_primitive and (wider := _PROMOTIONS.get((has, scalar_type(source)))):
        yield Change(path, wider)
    for column, field in pairs:
        inner = (*path, column.name)
        if column.required and (field is None or field.optional):
            yield Change(inner, None)
        if field:
            yield from _loosenings(column.field_type, field, names, inner)

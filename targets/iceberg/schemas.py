"""The schema of a new table, and the changes that an existing one needs. No I/O."""

from collections.abc import Iterator, Sequence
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
from tailrace.formats.typed.table_schema import scalar_type, table_schema
from tailrace.formats.typed.table_values import has_fields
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


def new_schema(values: Mixed, settings: IcebergSettings, terms: Sequence[Term] = ()) -> Schema:
    """JSON has no times, so text or numbers that `terms` partition by time become timestamptz."""
    times = {term.column for term in terms if isinstance(term.transform, TimeTransform)}
    fields = table_schema(
        values, case_insensitive=settings.case_insensitive, all_optional=settings.force_optional
    )
    try:
        schema = Catalog._convert_schema_if_needed(pa.schema(_with_times(fields, times, "")))
        return _within_limit(assign_fresh_schema_ids(schema))
    except ValueError:
        raise Rejected([], CLASH) from None


def changes_for(schema: Schema, values: Mixed, settings: IcebergSettings) -> list[Change]:
    """New columns for all values, and wider or optional ones for those that have a schema.

    Raises `Rejected` if there is no room for them.
    """
    has, ignore_case = schema.as_struct(), settings.case_insensitive
    room = max(0, MAX_COLUMNS - len(schema.field_ids))

    def additions(some: Mixed) -> list[Change]:
        return list(_additions(has, new_schema(some, settings).as_struct(), ignore_case, ()))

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
        changes += _loosenings(has, source, ignore_case, ())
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


def _with_times(fields: Sequence[pa.Field], times: set[str], prefix: str) -> list[pa.Field]:
    def typed(field: pa.Field) -> pa.DataType:
        path = prefix + field.name
        if pa.types.is_struct(field.type):
            return pa.struct(_with_times(field.type, times, f"{path}."))
        is_time = path in times and field.type in _READ_AS_TIMES
        return pa.timestamp("us", "UTC") if is_time else field.type

    return [field.with_type(typed(field)) for field in fields]


def _additions(has: IcebergType, wants: IcebergType, fold: bool, path: Path) -> Iterator[Change]:
    if isinstance(has, ListType) and isinstance(wants, ListType):
        yield from _additions(has.element_type, wants.element_type, fold, (*path, "element"))
    elif isinstance(has, MapType) and isinstance(wants, MapType | StructType):
        for entry in [wants.value_field] if isinstance(wants, MapType) else wants.fields:
            yield from _additions(has.value_type, entry.field_type, fold, (*path, "value"))
    elif isinstance(has, StructType) and isinstance(wants, StructType):
        for field in wants.fields:
            known = has.field_by_name(field.name) or has.field_by_name(field.name, not fold)
            if known:
                yield from _additions(known.field_type, field.field_type, fold, (*path, known.name))
            else:
                yield Change((*path, field.name), field.field_type, is_new=True)


def _loosenings(
    has: IcebergType, source: connect.Schema, fold: bool, path: Path
) -> Iterator[Change]:
    pairs: list[tuple[NestedField, connect.Schema | None]] = []
    if isinstance(has, StructType) and source.type == "struct" and has_fields(source):
        key = str.lower if fold else str
        sources = {key(name): field for name, field in source.fields}
        pairs = [(column, sources.get(key(column.name))) for column in has.fields]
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
            yield from _loosenings(column.field_type, field, fold, inner)

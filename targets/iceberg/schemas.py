"""The schema of a new table, and the columns that an existing one lacks."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
from pyiceberg.catalog import Catalog
from pyiceberg.schema import Schema, assign_fresh_schema_ids
from pyiceberg.transforms import TimeTransform
from pyiceberg.types import IcebergType, ListType, MapType, StructType

from tailrace.core.errors import Rejected
from tailrace.formats.json import infer
from tailrace.targets.iceberg.partitions import Term

Path = tuple[str, ...]


def inferred_schema(values: pa.Array, case_insensitive: bool, terms: Sequence[Term] = ()) -> Schema:
    """JSON has no times, so a column that `terms` partition by time becomes a timestamptz."""
    times = {term.column for term in terms if isinstance(term.transform, TimeTransform)}
    fields = _with_times(infer(values, case_insensitive=case_insensitive), times, "")
    try:
        return assign_fresh_schema_ids(Catalog._convert_schema_if_needed(pa.schema(fields)))
    except ValueError as error:  # Such as "a.b" beside an "a" that holds a "b".
        raise Rejected([0], f"the members of its batch make no table: {error}") from None


def _with_times(fields: Sequence[pa.Field], times: set[str], prefix: str) -> list[pa.Field]:
    def typed(field: pa.Field) -> pa.DataType:
        path = prefix + field.name
        if pa.types.is_struct(field.type):
            return pa.struct(_with_times(field.type, times, f"{path}."))
        return pa.timestamp("us", "UTC") if path in times else field.type

    return [field.with_type(typed(field)) for field in fields]


def missing_columns(
    has: IcebergType, wants: IcebergType, case_insensitive: bool, path: Path = ()
) -> Iterator[tuple[Path, IcebergType]]:
    """What to add to `has`, at any depth. A column that exists keeps its type."""
    if isinstance(has, ListType) and isinstance(wants, ListType):
        inner = (*path, "element")
        yield from missing_columns(has.element_type, wants.element_type, case_insensitive, inner)
    elif isinstance(has, MapType) and isinstance(wants, StructType):
        inner = (*path, "value")
        for entry in wants.fields:
            yield from missing_columns(has.value_type, entry.field_type, case_insensitive, inner)
    elif isinstance(has, StructType) and isinstance(wants, StructType):
        for field in wants.fields:
            if known := has.field_by_name(field.name, case_sensitive=not case_insensitive):
                inner = (*path, known.name)
                yield from missing_columns(
                    known.field_type, field.field_type, case_insensitive, inner
                )
            else:
                yield (*path, field.name), field.field_type

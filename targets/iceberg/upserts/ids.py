"""The columns that identify a table's rows. No I/O."""

from collections.abc import Sequence
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import Schema, prune_columns
from pyiceberg.types import (
    DecimalType,
    DoubleType,
    FloatType,
    IcebergType,
    IntegerType,
    LongType,
    NestedField,
    StructType,
)

from tailrace.core.errors import Fatal, Rejected
from tailrace.formats.json.faults import Faults, refuse
from tailrace.formats.typed.nesting import valid_rows
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.iceberg.upserts.settings import IDS_KEY


class Ids:
    """Id columns in one schema. Keys have their widest type, so a promotion changes none."""

    def __init__(self, table: str, schema: Schema, field_ids: Sequence[int]) -> None:
        """Raises `Fatal`."""
        self.field_ids = tuple(field_ids)
        self._paths = [_path(schema.as_struct(), field_id) for field_id in field_ids]
        for field_id, path in zip(field_ids, self._paths, strict=True):
            if not path or not _can_identify(path[-1].field_type):
                name = schema.find_column_name(field_id) or f"the dropped field {field_id}"
                raise Fatal(f"table {table}: {_unfit(name)}")
        #: The table's schema with nothing but these columns, each optional and at its widest.
        pruned = prune_columns(schema, set(field_ids), select_full_types=False)
        self.selection = Schema(*map(_lenient, pruned.fields))
        #: The keys as columns side by side, under their field ids.
        self.flat = Schema(
            *(
                NestedField(leaf.field_id, f"id_{leaf.field_id}", _widest(leaf.field_type))
                for *_, leaf in self._paths
            )
        )
        self.arrow = schema_to_pyarrow(self.flat)

    @classmethod
    def of(
        cls, settings: IcebergSettings, table: str, schema: Schema, key: Sequence[str] = ()
    ) -> Self:
        """The columns that the settings name, else the identifier fields, else those of `key`.

        Raises `Fatal`.
        """
        names = settings.id_columns(table) or (() if schema.identifier_field_ids else key)
        found = {_find(settings, schema, name): name for name in names}
        if None in found:
            raise Fatal(f"table {table} has no column {found[None]}, which id-columns names")
        field_ids = sorted(each for each in found or schema.identifier_field_ids if each)
        if not field_ids:
            raise Fatal(f"table {table} has no identifier fields to upsert by: set {IDS_KEY}")
        return cls(table, schema, field_ids)

    def keys(self, batch: pa.RecordBatch) -> list[pa.Array]:
        """The id columns of some rows, with the types of `flat`."""
        keys = []
        for (top, *inner), field in zip(self._paths, self.arrow, strict=True):
            column = batch.column(top.name)
            for step in inner:
                column = pc.struct_field(column, column.type.get_field_index(step.name))
            keys.append(column.cast(field.type))
        return keys

    def whole_keys(self, batch: pa.RecordBatch) -> list[pa.Array]:
        """Raises `Rejected` where one is null."""
        keys, faults = self.keys(batch), Faults()
        for path, column in zip(self._paths, keys, strict=True):
            with faults:
                refuse(~valid_rows(column), _lacking(".".join(step.name for step in path)))
        faults.check()
        return keys


def with_identifiers(settings: IcebergSettings, table: str, schema: Schema, rows: int) -> Schema:
    """The schema of a new table for so many rows, with its id columns required and marked.

    Raises `Rejected` or `Fatal`.
    """
    if not (names := settings.id_columns(table)):
        raise Fatal(f"cannot create table {table} for upserts with no id columns: set {IDS_KEY}")
    paths = []
    for name in names:
        if (field_id := _find(settings, schema, name)) is None:
            raise Rejected(range(rows), _lacking(name))
        paths.append(path := _path(schema.as_struct(), field_id))
        if not path or not _can_identify(path[-1].field_type):
            raise Rejected([], _unfit(name))
    required = {step.field_id for path in paths for step in path}

    def marked(field: NestedField) -> NestedField:
        if field.field_id not in required:
            return field
        kind = field.field_type
        inner = StructType(*map(marked, kind.fields)) if isinstance(kind, StructType) else kind
        return field.model_copy(update={"required": True, "field_type": inner})

    leaves = sorted({leaf.field_id for *_, leaf in paths})
    return Schema(*map(marked, schema.fields), identifier_field_ids=leaves)


def _find(settings: IcebergSettings, schema: Schema, name: str) -> int | None:
    for is_exact in (True, not settings.case_insensitive):
        try:
            return schema.find_field(name, case_sensitive=is_exact).field_id
        except ValueError:
            continue
    return None


def _path(struct: StructType, field_id: int) -> list[NestedField]:
    """The fields that lead through structs to a field, or none."""
    for field in struct.fields:
        if field.field_id == field_id:
            return [field]
        if isinstance(field.field_type, StructType) and (rest := _path(field.field_type, field_id)):
            return [field, *rest]
    return []


def _can_identify(kind: IcebergType) -> bool:
    return kind.is_primitive and not isinstance(kind, FloatType | DoubleType)


def _lacking(name: str) -> str:
    return f"it has no value for the id column {name}"


def _unfit(name: str) -> str:
    return (
        f"{name} cannot be an id column, which is no float, double, struct, list or map, "
        "and is inside no list or map"
    )


def _lenient(field: NestedField) -> NestedField:
    kind = field.field_type
    inner = StructType(*map(_lenient, kind.fields)) if isinstance(kind, StructType) else kind
    return NestedField(field.field_id, field.name, _widest(inner), required=False)


def _widest(kind: IcebergType) -> IcebergType:
    if isinstance(kind, DecimalType):
        return DecimalType(38, kind.scale)
    return LongType() if isinstance(kind, IntegerType) else kind

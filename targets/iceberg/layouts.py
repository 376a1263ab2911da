"""What writing a table's data files needs to know of the table."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
from pyiceberg.io.pyarrow import PYARROW_PARQUET_FIELD_ID_KEY, schema_to_pyarrow
from pyiceberg.schema import Schema
from pyiceberg.table import Table, TableProperties
from pyiceberg.table.name_mapping import MappedField, parse_mapping_from_json

from tailrace.core.columns import Rows
from tailrace.core.errors import Fatal
from tailrace.formats.json.names import with_aliases
from tailrace.targets.iceberg.parquet import WriteOptions
from tailrace.targets.iceberg.partitions import value_types
from tailrace.targets.iceberg.protocol import Destination

MAPPING_KEY = TableProperties.DEFAULT_NAME_MAPPING

#: By field id, the names that the table's name mapping gives a column.
Aliases = Mapping[int, Sequence[str]]


class Layout:
    """How a table's data files are written, as of one load. It keeps none of its snapshots."""

    def __init__(self, table: Table, destination: Destination, overrides: Mapping[str, str]):
        self.destination = destination
        try:
            self.options = WriteOptions.of({**table.properties, **overrides})
            self.schema, self.aliases, self.arrow, self.columns = _shared(
                table.schema().model_dump_json(), table.properties.get(MAPPING_KEY)
            )
        except ValueError as error:
            raise Fatal(f"table {destination.table}: {error}") from None
        self.width = len(self.schema.field_ids)
        self.format_version = table.format_version
        self.spec = table.spec()
        self.partition_types = value_types(self.spec, self.schema)
        self.all_specs = table.metadata.partition_specs
        self.locations = table.location_provider()
        self.io: Any = table.io
        #: Rows may share a file only if this is equal.
        self.key = (destination, self.schema.schema_id, self.spec.spec_id, self.columns)


class Part(NamedTuple):
    """Typed rows, and which of them go to each of some tables that have the same columns."""

    rows: pa.RecordBatch
    shares: Sequence[tuple[Layout, Rows]]


def arrow_schema(schema: Schema, aliases: Aliases) -> pa.Schema:
    def named(field: pa.Field) -> pa.Field:
        kind = field.type
        if pa.types.is_struct(kind):
            kind = pa.struct(map(named, kind))
        elif pa.types.is_map(kind):
            kind = pa.map_(named(kind.key_field), named(kind.item_field))
        elif pa.types.is_large_list(kind):
            kind = pa.large_list(named(kind.value_field))
        field_id = int(field.metadata[PYARROW_PARQUET_FIELD_ID_KEY])
        return with_aliases(field.with_type(kind), aliases.get(field_id, ()))

    arrow = schema_to_pyarrow(schema)
    return pa.schema(map(named, arrow)) if aliases else arrow


def read_aliases(mapping: str | None) -> Aliases:
    """Raises `ValueError`."""
    try:
        left: list[MappedField] = list(parse_mapping_from_json(mapping)) if mapping else []
    except ValueError:
        raise ValueError(f"{MAPPING_KEY} is not a name mapping") from None
    aliases = {}
    while left:
        field = left.pop()
        left += field.fields
        if field.field_id is not None:
            aliases[field.field_id] = field.names
    return aliases


@lru_cache(maxsize=256)
def _shared(schema_json: str, mapping: str | None) -> tuple[Schema, Aliases, pa.Schema, bytes]:
    """The last item is equal for tables whose rows are typed alike."""
    schema, aliases = Schema.model_validate_json(schema_json), read_aliases(mapping)
    arrow = arrow_schema(schema, aliases)
    return schema, aliases, arrow, arrow.serialize().to_pybytes()

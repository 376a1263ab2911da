"""A table's entry in Glue. Athena and Lake Formation take the columns from it."""

from typing import Any

from pyiceberg.table.metadata import TableMetadata

from tailrace.targets.iceberg.catalogs.column_types import hive_type

Json = dict[str, Any]

POINTER = "metadata_location"
MAX_COMMENT, MAX_DESCRIPTION = 255, 2048
#: The members of an entry that others may have set, and that an update would clear.
KEPT = ("Description", "Owner", "Retention")
OTHER_LOCATIONS = ("write.data.path", "write.metadata.path")


def table_input(name: str, entry: Json, location: str, metadata: TableMetadata) -> Json:
    """What replaces `entry`, which is empty for a new table, to point at `location`."""
    properties, parameters = metadata.properties, entry.get("Parameters", {})
    previous = {"previous_metadata_location": parameters[POINTER]} if entry else {}
    comment = properties.get("comment", "")[:MAX_DESCRIPTION]
    stored = entry.get("StorageDescriptor", {})
    return {
        **{member: entry[member] for member in KEPT if entry.get(member)},
        **({"Description": comment} if comment else {}),
        "Name": name,
        "TableType": "EXTERNAL_TABLE",
        "Parameters": parameters | previous | {"table_type": "ICEBERG", POINTER: location},
        "StorageDescriptor": {
            "Location": metadata.location,
            "AdditionalLocations": [
                properties[key] for key in OTHER_LOCATIONS if key in properties
            ],
            "Columns": _columns(metadata, stored.get("Columns", [])),
        },
    }


def _columns(metadata: TableMetadata, stored: list[Json]) -> list[Json]:
    """The current columns, then those that only older schemas have. Glue folds their case."""
    comments = {column["Name"].lower(): column.get("Comment") for column in reversed(stored)}
    columns: dict[str, Json] = {}
    current = metadata.schema()
    for schema in (current, *metadata.schemas):
        for field in schema.fields:
            if (folded := field.name.lower()) in columns:
                continue
            # Glue refuses a comment of several lines.
            comment = " ".join((field.doc or comments.get(folded) or "").split())[:MAX_COMMENT]
            columns[folded] = {
                "Name": field.name,
                "Type": hive_type(field.field_type, "timestamp"),
                **({"Comment": comment} if comment else {}),
                "Parameters": {
                    "iceberg.field.id": str(field.field_id),
                    "iceberg.field.optional": str(field.optional).lower(),
                    "iceberg.field.current": str(schema is current).lower(),
                },
            }
    return list(columns.values())

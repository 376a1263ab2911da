"""A table's entry in the Hive Metastore, as Java's `HiveCatalog` fills it in."""

import copy
import time
from collections.abc import Mapping

import orjson
from hive_metastore import ttypes as hive
from pyiceberg.table.metadata import TableMetadata

from tailrace.targets.iceberg.catalogs.column_types import hive_type
from tailrace.targets.iceberg.catalogs.hive_client import user
from tailrace.targets.iceberg.catalogs.hive_settings import HiveSettings

POINTER, PREVIOUS = "metadata_location", "previous_metadata_location"
OWNER = "hive.metastore.table.owner"
ZONED = "timestamp with local time zone"
#: The widths of the metastore's own columns.
MAX_KEY, MAX_VALUE, MAX_NAME, MAX_COMMENT = 256, 32_672, 767, 256
STATISTICS = {
    "numFiles": "total-data-files",
    "numRows": "total-records",
    "totalSize": "total-files-size",
}
#: Input format, output format and serde, by whether Hive itself reads the table.
CLASSES = {
    True: [
        f"org.apache.iceberg.mr.hive.HiveIceberg{role}"
        for role in ("InputFormat", "OutputFormat", "SerDe")
    ],
    False: [
        "org.apache.hadoop.mapred.FileInputFormat",
        "org.apache.hadoop.mapred.FileOutputFormat",
        "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe",
    ],
}
HANDLER = "org.apache.iceberg.mr.hive.HiveIcebergStorageHandler"


def switch(properties: Mapping[str, str], name: str, default: bool) -> bool:
    return properties[name].strip().lower() == "true" if name in properties else default


def new_entry(database: str, table: str, metadata: TableMetadata) -> hive.Table:
    now = int(time.time())
    return hive.Table(
        tableName=table,
        dbName=database,
        owner=metadata.properties.get(OWNER) or user(),
        createTime=now,
        lastAccessTime=now,
        retention=2**31 - 1,
        partitionKeys=[],
        parameters={"EXTERNAL": "TRUE"},
        tableType="EXTERNAL_TABLE",
    )


def pointed_at(
    entry: hive.Table,
    location: str,
    metadata: TableMetadata,
    snapshot_count: int,
    settings: HiveSettings,
) -> hive.Table:
    """A copy of `entry` that describes the metadata at `location`, and keeps what others set."""
    for_hive = switch(metadata.properties, "engine.hive.enabled", settings.hive_engine)
    kept = {key: text for key, text in entry.parameters.items() if not key.startswith("tailrace.")}
    limit = settings.hive_property_size
    parameters: dict[str, str | None] = {
        **kept,
        **{
            "external.table.purge" if key == "gc.enabled" else key: text
            for key, text in metadata.properties.items()
            if key.lower() != OWNER and len(key) <= MAX_KEY and len(text) <= (limit or MAX_VALUE)
        },
        **{key: text if len(text) <= limit else None for key, text in _excerpts(metadata).items()},
        **_statistics(metadata),
        "snapshot-count": str(snapshot_count),
        "storage_handler": HANDLER if for_hive else None,
        "uuid": str(metadata.table_uuid),
        "table_type": "ICEBERG",
        POINTER: location,
        PREVIOUS: entry.parameters.get(POINTER),
    }
    # Java spells it by the version of its Hive client, and Spark's cannot parse the longer name.
    zoned = entry.sd and any(ZONED in column.type for column in entry.sd.cols)
    reader, writer, serde = CLASSES[for_hive]
    # The metastore folds the case of columns, and cannot store one twice.
    columns: dict[str, hive.FieldSchema] = {}
    for field in metadata.schema().fields:
        name, comment = field.name[:MAX_NAME], field.doc and field.doc[:MAX_COMMENT]
        kind = hive_type(field.field_type, ZONED if zoned else "timestamp")
        columns.setdefault(name.lower().strip(), hive.FieldSchema(name, kind, comment))
    changed = copy.copy(entry)
    changed.parameters = {key: text for key, text in parameters.items() if text}
    changed.sd = hive.StorageDescriptor(
        cols=list(columns.values()),
        location=metadata.location,
        inputFormat=reader,
        outputFormat=writer,
        compressed=False,
        numBuckets=0,
        serdeInfo=hive.SerDeInfo(serializationLib=serde, parameters={}),
    )
    return changed


def _excerpts(metadata: TableMetadata) -> dict[str, str]:
    snapshot, spec, order = metadata.current_snapshot(), metadata.spec(), metadata.sort_order()
    summary = snapshot.summary.model_dump() if snapshot and snapshot.summary else {}
    summary.pop("operation", None)
    return {
        "current-schema": metadata.schema().model_dump_json(),
        "current-snapshot-id": str(snapshot.snapshot_id) if snapshot else "",
        "current-snapshot-timestamp-ms": str(snapshot.timestamp_ms) if snapshot else "",
        "current-snapshot-summary": orjson.dumps(summary).decode() if snapshot else "",
        "default-partition-spec": spec.model_dump_json() if spec.fields else "",
        "default-sort-order": order.model_dump_json() if order.fields else "",
    }


def _statistics(metadata: TableMetadata) -> dict[str, str]:
    snapshot = metadata.current_snapshot()
    totals = snapshot.summary.additional_properties if snapshot and snapshot.summary else {}
    return {name: totals[total] for name, total in STATISTICS.items() if total in totals}

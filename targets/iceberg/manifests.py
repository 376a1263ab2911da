"""Reading and writing manifests and manifest lists. What is written need not be read again."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

from pydantic_core import to_json
from pyiceberg.avro.file import AvroFile
from pyiceberg.conversions import from_bytes
from pyiceberg.manifest import (
    DataFile,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    PartitionFieldStats,
    PartitionFieldSummary,
    read_manifest_list,
)
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.transforms import VoidTransform
from pyiceberg.types import IntegerType, NestedField, StructType

from tailrace.core.errors import Fatal
from tailrace.targets.iceberg import manifest_avro as avro
from tailrace.targets.iceberg.caches import Cache
from tailrace.targets.iceberg.catalogs.base import name_of
from tailrace.targets.iceberg.manifest_entries import LiveFile
from tailrace.targets.iceberg.metadata_files import metadata_path, put
from tailrace.targets.iceberg.upkeep.marks import marked

__all__ = ["LiveFile", "Manifest", "files_of", "live_files", "manifests_of", "partition_type"]

ADDED, EXISTING, DELETED = 1, 0, 2
#: The order in which a manifest list counts them.
STATUSES = (ADDED, EXISTING, DELETED)
#: Roughly, the memory of a `LiveFile` or a `Manifest` besides its bytes.
OBJECT_BYTES = 600


class Manifest(NamedTuple):
    """A row of a manifest list."""

    path: str
    length: int
    spec_id: int
    content: ManifestContent
    sequence_number: int
    min_sequence_number: int
    snapshot_id: int
    #: Added, existing and deleted.
    files: tuple[int, ...]
    rows: tuple[int, ...]
    #: The Avro of its partition summaries and key metadata.
    details: bytes

    @property
    def live(self) -> int:
        return self.files[0] + self.files[1]

    def encode(self, version: int) -> bytes:
        numbers = [self.length, self.spec_id]
        if version > 1:
            numbers += self.content.value, self.sequence_number, self.min_sequence_number
        counts = map(avro.long, (*self.files, *self.rows))
        return b"".join(
            (
                avro.string(self.path),
                *map(avro.long, (*numbers, self.snapshot_id)),
                *(counts if version > 1 else (avro.PRESENT + count for count in counts)),
                self.details,
            )
        )


def _weigh(items: Sequence[LiveFile] | Sequence[Manifest]) -> int:
    return OBJECT_BYTES + sum(OBJECT_BYTES + len(item.details) for item in items)


LISTS: Cache[Sequence[Manifest]] = Cache(8 << 20, _weigh)
FILES: Cache[Sequence[LiveFile]] = Cache(32 << 20, _weigh)


def live_files(table: Table, snapshot: Snapshot | None) -> Iterator[LiveFile]:
    """The data and delete files of a snapshot."""
    for manifest in manifests_of(table, snapshot):
        if manifest.live:
            yield from files_of(table, manifest)


def manifests_of(table: Table, snapshot: Snapshot | None) -> Sequence[Manifest]:
    if snapshot is None:
        return ()
    location = snapshot.manifest_list
    return LISTS.get(
        location,
        lambda: [_listed(table, row) for row in read_manifest_list(table.io.new_input(location))],
    )


def files_of(table: Table, manifest: Manifest) -> Sequence[LiveFile]:
    """The files that a manifest adds or keeps."""
    partition = partition_type(table, manifest.spec_id)
    kinds = [field.field_type for field in partition.fields]
    files = FILES.get(
        manifest.path,
        lambda: [
            LiveFile.read(entry, kinds, manifest)
            for entry in read_entries(table, manifest.path, partition)
            if entry.status != ManifestEntryStatus.DELETED
        ],
    )
    # A partition field may have been promoted since they were cached.
    if any(avro.widened(kind, bytes(4)) != bytes(4) for kind in kinds):
        return [_widened(file, kinds) for file in files]
    return files


def partition_type(table: Table, spec_id: int) -> StructType:
    """A spec's fields, each typed by the newest schema that has its source column."""
    spec = table.specs().get(spec_id)
    if spec is None:
        raise Fatal(f"table {name_of(table)} no longer has partition spec {spec_id}: restart")
    fields = []
    for field in spec.fields:
        if schema := schema_with(table, {field.source_id}):
            kind = field.transform.result_type(schema.find_type(field.source_id))
        elif isinstance(field.transform, VoidTransform):
            kind = IntegerType()
        else:
            raise Fatal(f"no schema of table {name_of(table)} has the source of {field.name}")
        fields.append(NestedField(field.field_id, field.name, kind, required=False))
    return StructType(*fields)


def write_manifest(
    table: Table,
    snapshot_id: int,
    spec_id: int,
    content: ManifestContent,
    files: Mapping[int, Sequence[LiveFile]],
) -> Manifest:
    """Write files, given by status, for the table's next snapshot."""
    version, spec = table.format_version, table.specs()[spec_id]
    partition = partition_type(table, spec_id)
    kinds = [field.field_type for field in partition.fields]
    encoders = [partial(avro.optional, avro.single_value(kind)) for kind in kinds]
    groups = [files.get(status, ()) for status in STATUSES]
    partitions = {
        values: b"".join([encode(value) for encode, value in zip(encoders, values, strict=True)])
        for values in {file.partition for group in groups for file in group}
    }
    schema = schema_with(table, {field.source_id for field in spec.fields}) or table.schema()
    text = avro.container(
        avro.entry_schema_text(version, partition),
        {
            "schema": schema.model_dump_json(),
            "schema-id": str(schema.schema_id),
            "partition-spec": to_json(spec.fields).decode(),
            "partition-spec-id": str(spec_id),
            "format-version": str(version),
            "content": content.name.lower(),
        },
        [
            file.encode(version, status, partitions[file.partition])
            for status, group in zip(STATUSES, groups, strict=True)
            for file in group
        ],
    )
    location = _new_path(table, f"{uuid4()}-m0.avro")
    put(table.io, location, text)
    live, sequence_number = [*groups[0], *groups[1]], table.metadata.next_sequence_number()
    FILES.put(location, live)
    summaries = [
        _summary(kind, {values[at] for values in partitions}) for at, kind in enumerate(kinds)
    ]
    return Manifest(
        location,
        len(text),
        spec_id,
        content,
        sequence_number,
        min((file.sequence_number for file in live), default=sequence_number),
        snapshot_id,
        tuple(map(len, groups)),
        tuple(sum(file.record_count for file in group) for group in groups),
        _details(summaries, None),
    )


def write_list(
    table: Table, snapshot_id: int, parent: Snapshot | None, manifests: Sequence[Manifest]
) -> str:
    version = table.format_version
    header = {
        "snapshot-id": str(snapshot_id),
        "parent-snapshot-id": str(parent.snapshot_id) if parent else "null",
        "sequence-number": str(table.metadata.next_sequence_number()),
        "format-version": str(version),
    }
    rows = [manifest.encode(version) for manifest in manifests]
    location = _new_path(table, f"snap-{snapshot_id}-1-{uuid4()}.avro")
    put(table.io, location, avro.container(avro.list_schema_text(version), header, rows))
    LISTS.put(location, manifests)
    return location


def _new_path(table: Table, name: str) -> str:
    return metadata_path(table.metadata, marked(name, table.metadata.table_uuid))


def schema_with(table: Table, columns: set[int]) -> Schema | None:
    schemas = (table.schema(), *reversed(table.metadata.schemas))
    return next((each for each in schemas if columns <= each._lazy_id_to_field.keys()), None)


def _widened(file: LiveFile, kinds: Sequence[Any]) -> LiveFile:
    values = tuple(map(avro.widened, kinds, file.partition))
    return file if values == file.partition else file._replace(partition=values)


def read_entries(table: Table, location: str, partition: StructType) -> Iterator[ManifestEntry]:
    schema = avro.entry_schema(2, partition, reading=True)
    types: dict[int, Any] = {-1: ManifestEntry, 2: DataFile}
    with AvroFile[ManifestEntry](table.io.new_input(location), schema, types) as entries:
        yield from entries


def _listed(table: Table, row: ManifestFile) -> Manifest:
    files: list[Any] = [row.added_files_count, row.existing_files_count, row.deleted_files_count]
    rows: list[Any] = [row.added_rows_count, row.existing_rows_count, row.deleted_rows_count]
    if None in (*files, *rows):  # Version 1 need not count them.
        files, rows = [0, 0, 0], [0, 0, 0]
        for entry in read_entries(table, row.manifest_path, StructType()):
            files[STATUSES.index(entry.status)] += 1
            rows[STATUSES.index(entry.status)] += entry.data_file.record_count
    return Manifest(
        row.manifest_path,
        row.manifest_length,
        row.partition_spec_id,
        ManifestContent(row.content),
        row.sequence_number,
        row.min_sequence_number,
        row.added_snapshot_id or 0,
        tuple(files),
        tuple(rows),
        _details(row.partitions, row.key_metadata),
    )


def _summary(kind: Any, values: set[bytes | None]) -> PartitionFieldSummary:
    stats = PartitionFieldStats(kind)
    for value in values:
        stats.update(None if value is None else from_bytes(kind, value))
    return stats.to_summary()


def _details(summaries: Sequence[PartitionFieldSummary] | None, key: bytes | None) -> bytes:
    encoded = [
        avro.boolean(summary.contains_null)
        + avro.optional(avro.boolean, summary.contains_nan)
        + avro.optional(avro.binary, summary.lower_bound)
        + avro.optional(avro.binary, summary.upper_bound)
        for summary in summaries or ()
    ]
    listed = avro.optional(avro.array, None if summaries is None else encoded)
    return listed + avro.optional(avro.binary, key)

"""Appending data files to a branch as one snapshot, with no retry.

pyiceberg's own append files everything under the current partition spec, forgets the branch's
retention settings, and after a conflict retries onto a head that nobody has checked.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from uuid import uuid4

from pyiceberg.conversions import from_bytes
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    ManifestWriter,
    write_manifest,
    write_manifest_list,
)
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.table import Table, TableProperties
from pyiceberg.table.refs import MAIN_BRANCH
from pyiceberg.table.snapshots import (
    Operation,
    Snapshot,
    SnapshotSummaryCollector,
    Summary,
    update_snapshot_summaries,
)
from pyiceberg.table.update import (
    AddSnapshotUpdate,
    AssertRefSnapshotId,
    AssertTableUUID,
    SetPropertiesUpdate,
    SetSnapshotRefUpdate,
)
from pyiceberg.typedef import Record
from pyiceberg.utils.properties import property_as_bool, property_as_int

from tailrace.targets.iceberg.partitions import value_types
from tailrace.targets.iceberg.protocol import File

#: Larger manifests are left alone, which bounds both the work of a merge and its result.
SMALL_MANIFEST_BYTES = 80_000


def append(table: Table, branch: str, files: Sequence[File], stamp: Mapping[str, str]) -> None:
    """Commit `files`, with `stamp` in both the table's properties and the snapshot's summary.

    Fails if the branch has moved since `table` was loaded. A new branch starts from main.
    """
    if branch != MAIN_BRANCH and not table.metadata.snapshots:
        # pyiceberg refuses a branch on a table with no snapshot.
        append(table, MAIN_BRANCH, (), {})
    head = table.snapshot_by_name(branch)
    snapshot = _Draft(table, head or table.current_snapshot()).write(files, stamp)
    ref = table.metadata.refs.get(branch)
    table._do_commit(
        updates=(
            AddSnapshotUpdate(snapshot=snapshot),
            SetSnapshotRefUpdate(
                ref_name=branch,
                type="branch",
                snapshot_id=snapshot.snapshot_id,
                max_ref_age_ms=ref and ref.max_ref_age_ms,
                max_snapshot_age_ms=ref and ref.max_snapshot_age_ms,
                min_snapshots_to_keep=ref and ref.min_snapshots_to_keep,
            ),
            SetPropertiesUpdate(updates=dict(stamp)),
        ),
        requirements=(
            AssertTableUUID(uuid=table.metadata.table_uuid),
            AssertRefSnapshotId(ref=branch, snapshot_id=head.snapshot_id if head else None),
        ),
    )


class _Draft:
    """Writes the manifests and the manifest list of one new snapshot."""

    def __init__(self, table: Table, parent: Snapshot | None) -> None:
        self._table = table
        self._parent = parent
        self._id = table.metadata.new_snapshot_id()
        self._totals = SnapshotSummaryCollector()

    def write(self, files: Sequence[File], stamp: Mapping[str, str]) -> Snapshot:
        table, parent = self._table, self._parent
        manifests = [
            manifest
            for manifest in (parent.manifests(table.io) if parent else ())
            if manifest.has_added_files() or manifest.has_existing_files()
        ]
        for spec_id, of_spec in groupby(files, attrgetter("spec_id")):
            spec = table.specs()[spec_id]
            manifests = [*self._merged(manifests, spec), self._added(of_spec, spec)]

        location = self._location(f"snap-{self._id}-1-{uuid4()}.avro")
        parent_id = parent.snapshot_id if parent else None
        sequence_number = table.metadata.next_sequence_number()
        with write_manifest_list(
            table.format_version,
            table.io.new_output(location),
            self._id,
            parent_id,
            sequence_number,
            "deflate",
        ) as writer:
            writer.add_manifests(manifests)
        summary = Summary(Operation.APPEND, **self._totals.build(), **stamp)
        return Snapshot(
            snapshot_id=self._id,
            parent_snapshot_id=parent_id,
            sequence_number=sequence_number,
            manifest_list=location,
            summary=update_snapshot_summaries(summary, parent.summary if parent else None),
            schema_id=table.metadata.current_schema_id,
        )

    def _added(self, files: Iterable[File], spec: PartitionSpec) -> ManifestFile:
        kinds = value_types(spec, self._table.schema())
        with self._manifest(spec) as writer:
            for file in files:
                partition = [
                    None if value is None else from_bytes(kind, value)
                    for kind, value in zip(kinds, file.partition, strict=True)
                ]
                data_file = DataFile.from_args(
                    content=DataFileContent.DATA,
                    file_path=file.path,
                    file_format=FileFormat.PARQUET,
                    partition=Record(*partition),
                    **dict(file.metrics),
                )
                self._totals.metrics.add_file(data_file)
                writer.add(
                    ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=data_file)
                )
        return writer.to_manifest_file()

    def _merged(self, manifests: list[ManifestFile], spec: PartitionSpec) -> list[ManifestFile]:
        """Join a spec's small manifests once there are many, under the table's usual keys."""
        properties = self._table.properties
        small = [
            manifest
            for manifest in manifests
            if manifest.content == ManifestContent.DATA
            and manifest.partition_spec_id == spec.spec_id
            and manifest.manifest_length < SMALL_MANIFEST_BYTES
            and manifest.added_snapshot_id != self._id
        ]
        enabled = property_as_bool(properties, TableProperties.MANIFEST_MERGE_ENABLED, True)
        least = property_as_int(properties, TableProperties.MANIFEST_MIN_MERGE_COUNT, 100) or 0
        if not enabled or len(small) < max(least, 2):
            return manifests
        with self._manifest(spec) as writer:
            for manifest in small:
                for entry in manifest.fetch_manifest_entry(self._table.io):
                    writer.existing(entry)
        joined = set(small)
        return [*(kept for kept in manifests if kept not in joined), writer.to_manifest_file()]

    def _manifest(self, spec: PartitionSpec) -> ManifestWriter:
        table = self._table
        output = table.io.new_output(self._location(f"{uuid4()}-m0.avro"))
        return write_manifest(
            table.format_version, spec, table.schema(), output, self._id, "deflate"
        )

    def _location(self, name: str) -> str:
        return self._table.location_provider().new_metadata_location(name)

"""Committing a change to a branch as one snapshot, with no retry.

pyiceberg's own append files everything under the current partition spec, forgets the branch's
retention settings, and after a conflict retries onto a head that nobody has checked.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

from pyiceberg.exceptions import CommitFailedException
from pyiceberg.manifest import DataFileContent, ManifestContent
from pyiceberg.table import Table, TableProperties
from pyiceberg.table.refs import MAIN_BRANCH
from pyiceberg.table.snapshots import (
    Operation,
    Snapshot,
    Summary,
    UpdateMetrics,
    update_snapshot_summaries,
)
from pyiceberg.table.update import (
    AddSnapshotUpdate,
    AssertRefSnapshotId,
    AssertTableUUID,
    SetPropertiesUpdate,
    SetSnapshotRefUpdate,
    TableUpdate,
)
from pyiceberg.typedef import EMPTY_DICT

from tailrace.core.errors import Fatal
from tailrace.targets.iceberg import manifests
from tailrace.targets.iceberg.catalogs.base import Catalog, name_of
from tailrace.targets.iceberg.manifests import ADDED, DELETED, EXISTING, LiveFile, Manifest
from tailrace.targets.iceberg.metadata import next_time_ms
from tailrace.targets.iceberg.protocol import File
from tailrace.targets.iceberg.upkeep.marks import may_be_gone

#: How many manifests of about one size are joined, unless the table says otherwise.
MERGE_COUNT = 8
#: Larger manifests are left alone, and a merge takes in about `MERGE_BYTES` at most.
SMALL_MANIFEST_BYTES = 200_000
MERGE_BYTES = 800_000


class Change(NamedTuple):
    operation: Operation
    #: Data files and position-delete files, of any specs.
    added: Sequence[File] = ()
    #: Data and delete files. It is a conflict if the branch lacks one.
    removed: Sequence[LiveFile] = ()
    #: Goes into both the table's properties and the snapshot's summary.
    stamp: Mapping[str, str] = EMPTY_DICT
    #: Goes into the summary only.
    summary: Mapping[str, str] = EMPTY_DICT
    #: By path, the data sequence numbers of added files that are not the new snapshot's.
    sequence_numbers: Mapping[str, int] = EMPTY_DICT
    #: If the stamp names the snapshot.
    snapshot_id: int | None = None


def head_of(table: Table, branch: str) -> Snapshot | None:
    """The snapshot that a commit to `branch` builds on. A new branch starts from main."""
    return table.snapshot_by_name(branch) or table.current_snapshot()


def commit_change(catalog: Catalog, table: Table, branch: str, change: Change) -> Table:
    """Return the new table. Raises `CommitFailedException` if the branch has moved since."""
    if table.format_version == 1 and any(file.content for file in change.added):
        raise Fatal(f"table {name_of(table)} has format version 1, and deletes need version 2")
    if may_be_gone((f.path for f in change.added), table.metadata.table_uuid, table.properties):
        raise CommitFailedException("files that waited for days may have been removed as orphans")
    if branch != MAIN_BRANCH and not table.metadata.snapshots:
        # Some readers take a table with no main branch for an empty one.
        table = commit_change(catalog, table, MAIN_BRANCH, Change(Operation.APPEND))
    parent = head_of(table, branch)
    draft = _Draft(table, parent, change.snapshot_id or table.metadata.new_snapshot_id())
    snapshot = draft.write(change)
    ref = table.metadata.refs.get(branch)
    updates: list[TableUpdate] = [
        AddSnapshotUpdate(snapshot=snapshot),
        SetSnapshotRefUpdate(
            ref_name=branch,
            type="branch",
            snapshot_id=snapshot.snapshot_id,
            max_ref_age_ms=ref and ref.max_ref_age_ms,
            max_snapshot_age_ms=ref and ref.max_snapshot_age_ms,
            min_snapshots_to_keep=ref and ref.min_snapshots_to_keep,
        ),
    ]
    if change.stamp:
        updates.append(SetPropertiesUpdate(updates=dict(change.stamp)))
    requirements = (
        AssertTableUUID(uuid=table.metadata.table_uuid),
        AssertRefSnapshotId(ref=branch, snapshot_id=ref.snapshot_id if ref else None),
    )
    committed = catalog.commit(table, requirements, updates)
    manifests.FILES.forget(*draft.replaced)
    manifests.LISTS.forget(parent and parent.manifest_list)
    return committed


class _Draft:
    """Writes the manifests and the manifest list of one new snapshot."""

    def __init__(self, table: Table, parent: Snapshot | None, snapshot_id: int) -> None:
        self._table = table
        self._parent = parent
        self._id = snapshot_id
        self._sequence_number = table.metadata.next_sequence_number()
        self._counts = UpdateMetrics()
        #: The paths of the parent's manifests that were written anew.
        self.replaced: set[str] = set()

    def write(self, change: Change) -> Snapshot:
        table, parent = self._table, self._parent
        inherited = [each for each in manifests.manifests_of(table, parent) if each.live]
        written = list(self._without(inherited, change.removed))
        written += self._merged([each for each in inherited if each.path not in self.replaced])
        written += self._added(change)
        kept = [each for each in inherited if each.path not in self.replaced]
        # pyiceberg would refuse to total a replace.
        summary = Summary(Operation.OVERWRITE, **self._counts.to_dict())
        if parent is None or parent.summary:
            summary = update_snapshot_summaries(summary, parent.summary if parent else None)
        members = {**summary.additional_properties, **change.summary, **change.stamp}
        return Snapshot(
            snapshot_id=self._id,
            parent_snapshot_id=parent.snapshot_id if parent else None,
            sequence_number=self._sequence_number,
            timestamp_ms=next_time_ms(table.metadata),
            manifest_list=manifests.write_list(table, self._id, parent, [*kept, *written]),
            summary=Summary(change.operation, **members),
            schema_id=table.metadata.current_schema_id,
        )

    def _added(self, change: Change) -> Iterator[Manifest]:
        groups = defaultdict(list)
        for file in change.added:
            groups[file.spec_id, _listed_as(file.content)].append(file)
        own = self._sequence_number
        older = change.sequence_numbers
        for (spec_id, content), files in groups.items():
            fields = manifests.partition_type(self._table, spec_id).fields
            kinds = [field.field_type for field in fields]
            added = [
                LiveFile.added(file, kinds, self._id, own, older.get(file.path, own))
                for file in files
            ]
            for live in added:
                self._counts.add_file(cast(Any, live))
            yield manifests.write_manifest(self._table, self._id, spec_id, content, {ADDED: added})

    def _without(
        self, inherited: Iterable[Manifest], removed: Sequence[LiveFile]
    ) -> Iterator[Manifest]:
        """Write anew the manifests that list these files."""
        paths = {file.path for file in removed}
        groups = {(file.spec_id, _listed_as(file.content)) for file in removed}
        missing = set(paths)
        for manifest in inherited:
            if (manifest.spec_id, manifest.content) not in groups:
                continue
            files = manifests.files_of(self._table, manifest)
            if gone := [
                file._replace(snapshot_id=self._id) for file in files if file.path in paths
            ]:
                for file in gone:
                    self._counts.remove_file(cast(Any, file))
                    missing.discard(file.path)
                kept = [file for file in files if file.path not in paths]
                yield self._replace([manifest], {EXISTING: kept, DELETED: gone})
        if missing:
            raise CommitFailedException(f"another writer has removed {min(missing)}")

    def _merged(self, inherited: Sequence[Manifest]) -> Iterator[Manifest]:
        """Join manifests of about one size, so that a file is copied only a few times in all."""
        properties = self._table.properties
        if properties.get(TableProperties.MANIFEST_MERGE_ENABLED, "").lower() == "false":
            return
        wanted = properties.get(TableProperties.MANIFEST_MIN_MERGE_COUNT, "").strip()
        count = max(int(wanted), 2) if wanted.isdecimal() else MERGE_COUNT
        tiers = defaultdict(list)
        for manifest in inherited:
            if manifest.length < SMALL_MANIFEST_BYTES:
                tier = int(math.log(manifest.live + 0.5, count))
                tiers[manifest.spec_id, manifest.content, tier].append(manifest)
        for small in tiers.values():
            if len(small) >= count:
                joined, room = [], MERGE_BYTES
                while small and room > 0:
                    joined.append(small.pop(0))
                    room -= joined[-1].length
                files = [file for each in joined for file in manifests.files_of(self._table, each)]
                yield self._replace(joined, {EXISTING: files})

    def _replace(
        self, old: Sequence[Manifest], files: Mapping[int, Sequence[LiveFile]]
    ) -> Manifest:
        self.replaced.update(manifest.path for manifest in old)
        spec_id, content = old[0].spec_id, old[0].content
        return manifests.write_manifest(self._table, self._id, spec_id, content, files)


def _listed_as(content: int) -> ManifestContent:
    return ManifestContent.DATA if content == DataFileContent.DATA else ManifestContent.DELETES

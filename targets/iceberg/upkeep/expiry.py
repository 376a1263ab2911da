"""Expiring snapshots. `removal` removes their files after the grace time.

The commit that expires snapshots also sets a table property, which points to a list of them.
So their files go only if that commit succeeded, and a later pass finishes what one left undone.
"""

import logging
from collections.abc import Container, Iterable, Iterator
from typing import Literal
from uuid import uuid4

from pydantic import BaseModel, ValidationError
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.update import (
    AssertRefSnapshotId,
    AssertTableUUID,
    RemoveSnapshotsUpdate,
    SetPropertiesUpdate,
)

from tailrace.core.errors import Fatal
from tailrace.targets.iceberg import metadata_files
from tailrace.targets.iceberg.stamps import SOURCE, lacks_commits, offsets_key, summary_of
from tailrace.targets.iceberg.upkeep import files
from tailrace.targets.iceberg.upkeep.marks import is_marked, marked, written_at
from tailrace.targets.iceberg.upkeep.retention import Retention, allows_removal, expirable
from tailrace.targets.iceberg.upkeep.site import Site

log = logging.getLogger(__name__)

PREFIX = "tailrace.expired."
MAX_EXPIRED_AT_ONCE = 5000
#: With this many expiries whose files are still there, no more begins.
MAX_EXPIRIES = 50


class Expiry(BaseModel):
    """The value of a property under `PREFIX`."""

    version: Literal[1] = 1
    at_ms: int
    #: The path of its `_Expired`.
    path: str


class _Expired(BaseModel):
    version: Literal[1] = 1
    snapshots: list[Snapshot]


def expiries(table: Table) -> dict[str, Expiry]:
    """By property. Those that were copied from another table do not count."""
    try:
        found = {
            key: Expiry.model_validate_json(text)
            for key, text in table.properties.items()
            if key.startswith(PREFIX)
        }
    except ValidationError:
        raise Fatal(f"a property {PREFIX}* is damaged, or from a later version") from None
    uuid = table.metadata.table_uuid
    return {key: each for key, each in found.items() if written_at(each.path, uuid) is not None}


def expired_by(table: Table, expiry: Expiry) -> list[Snapshot]:
    """None once their files are removed."""
    try:
        with table.io.new_input(expiry.path).open() as source:
            return _Expired.model_validate_json(source.read()).snapshots
    except FileNotFoundError:
        return []
    except ValidationError:
        raise Fatal(f"{expiry.path} is damaged, or from a later version") from None


def readable(site: Site, table: Table, but: Container[str] = ()) -> list[Snapshot]:
    """The table's snapshots, and those that have expired but for the expiries under these keys."""
    snapshots = list(site.catalog.history(table))
    # A REST catalog leaves out the snapshots that have expired since `table` was loaded.
    for key, expiry in (expiries(table) | expiries(site.load())).items():
        snapshots += () if key in but else expired_by(table, expiry)
    return snapshots


def expire(site: Site) -> None:
    """Raises `CommitFailedException` if the table changes meanwhile."""
    table, settings = site.load(), site.settings
    assert settings.retention_ms is not None
    if not allows_removal(table.properties) or len(expiries(table)) >= MAX_EXPIRIES:
        return
    retention = Retention(settings.retention_ms, settings.min_snapshots)
    snapshots = {snapshot.snapshot_id: snapshot for snapshot in site.catalog.history(table)}
    refs, branch = table.metadata.refs, site.destination.branch
    due = expirable(
        snapshots, refs, branch, retention.extended_by(table.properties), site.now_ms(), _is_ours
    )
    spared = _last_analyzed(table, snapshots)
    due = [each for each in due if each.snapshot_id not in spared][:MAX_EXPIRED_AT_ONCE]
    if not due or _shows_rollback(site, table, snapshots.values()):
        return
    name = marked(f"expired-{uuid4()}.json", table.metadata.table_uuid)
    path = files.folder(table, "metadata") + name
    listed = _Expired(snapshots=[each.model_copy(update={"summary": None}) for each in due])
    text = listed.model_dump_json(by_alias=True, exclude_none=True)
    metadata_files.put(table.io, path, text.encode())
    expiry = Expiry(at_ms=site.now_ms(), path=path)
    # A REST catalog cannot be asked to refuse the commit for a ref that is new.
    if site.load().metadata.refs != refs:
        raise CommitFailedException("another writer has changed the table's refs")
    committed = site.catalog.commit(
        table,
        (
            AssertTableUUID(uuid=table.metadata.table_uuid),
            *(AssertRefSnapshotId(ref=key, snapshot_id=at.snapshot_id) for key, at in refs.items()),
        ),
        (
            RemoveSnapshotsUpdate(snapshot_ids=[snapshot.snapshot_id for snapshot in due]),
            SetPropertiesUpdate(updates={PREFIX + uuid4().hex: expiry.model_dump_json()}),
        ),
    )
    log.info("Expired %d snapshots of table %s", len(due), site.destination.table)
    _check_refs(table, committed, {snapshot.snapshot_id for snapshot in due})


def _check_refs(loaded: Table, committed: Table, expired: Container[int]) -> None:
    """A REST catalog drops, with its snapshot, a ref that was made in the last moment."""
    earlier = committed.metadata.metadata_log
    if not earlier or (location := earlier[-1].metadata_file) == loaded.metadata_location:
        return
    try:
        refs = metadata_files.read(committed.io, location).metadata.refs
    except (OSError, Fatal):
        return  # Not every catalog shows its metadata files.
    if lost := [name for name, ref in refs.items() if ref.snapshot_id in expired]:
        raise Fatal(
            f"the tag or branch {', '.join(lost)} was made while its snapshot expired, and is "
            f"gone. Until the grace time is over, its rows can be read through {location}"
        )


def _is_ours(snapshot: Snapshot) -> bool:
    stamps = summary_of(snapshot)
    # Version 0.2.0 marked no files.
    return is_marked(snapshot.manifest_list) or (
        SOURCE not in stamps and any(key.startswith("tailrace.") for key in stamps)
    )


def _shows_rollback(site: Site, table: Table, snapshots: Iterable[Snapshot]) -> bool:
    """Even after it is accepted, only the history tells what the branch has until we commit."""
    branch = site.destination.branch
    key = offsets_key(site.settings.group, branch)

    def stamps(snapshots: Iterable[Snapshot]) -> Iterator[str]:
        return filter(None, (each.summary[key] for each in snapshots if each.summary))

    last = table.properties.get(key)
    kept = next(stamps(site.catalog.ancestry(table, table.snapshot_by_name(branch))), None)
    if kept:
        return kept != last
    return last in set(stamps(snapshots)) or lacks_commits(site.catalog, table, key, branch)


def _last_analyzed(table: Table, snapshots: Iterable[int]) -> set[int]:
    """The newest statistics of each kind would expire with their snapshot."""
    last = set()
    for statistics in (table.metadata.statistics, table.metadata.partition_statistics):
        analyzed = {each.snapshot_id for each in statistics}
        last.update([snapshot for snapshot in snapshots if snapshot in analyzed][-1:])
    return last

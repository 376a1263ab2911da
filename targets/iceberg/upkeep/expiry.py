"""Expiring snapshots, and removing their files after the grace time.

The commit that expires snapshots also sets a table property, which points to a list of them.
So their files go only if that commit succeeded, and a later pass finishes what one left undone.
"""

import logging
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Literal
from uuid import uuid4

from pydantic import BaseModel, ValidationError
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.update import (
    AssertRefSnapshotId,
    AssertTableUUID,
    RemovePropertiesUpdate,
    RemoveSnapshotsUpdate,
    SetPropertiesUpdate,
)

from tailrace.core.errors import Fatal
from tailrace.targets.iceberg.metadata_files import put
from tailrace.targets.iceberg.stamps import offsets_key
from tailrace.targets.iceberg.upkeep import files
from tailrace.targets.iceberg.upkeep.marks import file_name, is_marked, marked, written_at
from tailrace.targets.iceberg.upkeep.retention import Retention, allows_removal, expirable
from tailrace.targets.iceberg.upkeep.site import Site, Steps, insisting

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
    put(table.io, path, listed.model_dump_json(by_alias=True, exclude_none=True).encode())
    expiry = Expiry(at_ms=site.now_ms(), path=path)
    site.catalog.commit(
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


def _is_ours(snapshot: Snapshot) -> bool:
    stamps = snapshot.summary.additional_properties if snapshot.summary else ()
    # Version 0.2.0 marked no files.
    return is_marked(snapshot.manifest_list) or (
        "source-snapshot-id" not in stamps and any(key.startswith("tailrace.") for key in stamps)
    )


def _shows_rollback(site: Site, table: Table, snapshots: Iterable[Snapshot]) -> bool:
    """Even after it is accepted, only the history tells what the branch has until we commit."""
    branch = site.destination.branch
    key = offsets_key(site.settings.group, branch)

    def stamps(snapshots: Iterable[Snapshot]) -> Iterator[str]:
        return filter(None, (each.summary[key] for each in snapshots if each.summary))

    last = table.properties.get(key)
    kept = next(stamps(site.catalog.ancestry(table, table.snapshot_by_name(branch))), None)
    return kept != last if kept else any(each == last for each in stamps(snapshots))


def _last_analyzed(table: Table, snapshots: Iterable[int]) -> set[int]:
    """The newest statistics of each kind would expire with their snapshot."""
    last = set()
    for statistics in (table.metadata.statistics, table.metadata.partition_statistics):
        analyzed = {each.snapshot_id for each in statistics}
        last.update([snapshot for snapshot in snapshots if snapshot in analyzed][-1:])
    return last


def remove_expired(site: Site) -> Steps:
    """What to spare is decided now, from the table as it is, and not when the snapshots expired."""
    table = site.load()
    before = site.now_ms() - site.settings.grace_ms
    due = {key: expiry for key, expiry in expiries(table).items() if expiry.at_ms <= before}
    if not due or not allows_removal(table.properties):
        return
    kept = readable(site, table, but=due)
    ids = {snapshot.snapshot_id for snapshot in kept}
    gone = [old for each in due.values() for old in expired_by(table, each)]
    yield from _remove(table, [old for old in gone if old.snapshot_id not in ids], kept)
    yield from files.remove(table, [expiry.path for expiry in due.values()])
    yield from insisting(lambda: _forget(site, due))


def _forget(site: Site, keys: Iterable[str]) -> None:
    table = site.load()
    if done := [key for key in keys if key in table.properties]:
        same = AssertTableUUID(uuid=table.metadata.table_uuid)
        site.catalog.commit(table, (same,), (RemovePropertiesUpdate(removals=done),))


def _remove(table: Table, gone: Sequence[Snapshot], kept: Sequence[Snapshot]) -> Steps:
    """Files go before the manifests that name them, and those before their lists.

    They are compared by name alone, as one file may have several spellings of its folder.
    """
    if not gone:
        return
    needed: dict[str, str] = {}
    for snapshot in _witnesses(table, gone, kept):
        needed |= {file_name(at): at for at in files.manifests_in(table, snapshot.manifest_list)}
        yield 0
    manifests: set[str] = set()
    for snapshot in gone:
        with suppress(FileNotFoundError):
            manifests.update(files.manifests_in(table, snapshot.manifest_list))
        yield 0
    unneeded = [path for path in manifests if file_name(path) not in needed]
    doomed: dict[str, set[str]] = {}
    for manifest in unneeded:
        with suppress(FileNotFoundError):
            for path in files.files_in(table, manifest):
                doomed.setdefault(file_name(path), set()).add(path)
        yield 0
    # A file that lives on is most likely in a manifest that is new since.
    for manifest in sorted(needed.values(), key=manifests.__contains__):
        if not doomed:
            break
        for path in files.files_in(table, manifest):
            doomed.pop(file_name(path), None)
        yield 0
    yield from files.remove(table, (path for paths in doomed.values() for path in paths))
    yield from files.remove(table, unneeded)
    lists = {file_name(snapshot.manifest_list) for snapshot in kept}
    yield from files.remove(
        table, (old.manifest_list for old in gone if file_name(old.manifest_list) not in lists)
    )
    log.info("Removed the files of %d expired snapshots of %s", len(gone), ".".join(table.name()))


def _witnesses(
    table: Table, gone: Sequence[Snapshot], kept: Sequence[Snapshot]
) -> Iterator[Snapshot]:
    """Kept snapshots that between them have every old file that any kept snapshot has.

    A snapshot of ours adds only new files to its parent's. Anyone else's may bring an old one back.
    """

    def age(snapshot: Snapshot) -> tuple[int, int]:
        return snapshot.sequence_number or 0, snapshot.timestamp_ms

    newest = max(map(age, gone))
    ids = {snapshot.snapshot_id for snapshot in kept}
    heads = {ref.snapshot_id for ref in table.metadata.refs.values()}
    for snapshot in kept:
        if (
            snapshot.snapshot_id in heads
            or snapshot.parent_snapshot_id not in ids
            or not is_marked(snapshot.manifest_list)
            or age(snapshot) <= newest
        ):
            yield snapshot

"""Removing the files of expired snapshots, once their grace time is over."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.update import AssertTableUUID, RemovePropertiesUpdate

from tailrace.targets.iceberg.upkeep import files
from tailrace.targets.iceberg.upkeep.expiry import expired_by, expiries, readable
from tailrace.targets.iceberg.upkeep.marks import file_name, is_marked
from tailrace.targets.iceberg.upkeep.needs import DOOMED_SHARE, PATH_BYTES, Needs
from tailrace.targets.iceberg.upkeep.retention import allows_removal
from tailrace.targets.iceberg.upkeep.site import Site, Steps, insisting

log = logging.getLogger(__name__)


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
    yield from _remove(site, table, [old for old in gone if old.snapshot_id not in ids], kept)
    yield from files.remove(table, [expiry.path for expiry in due.values()])
    yield from insisting(lambda: _forget(site, due))


def _forget(site: Site, keys: Iterable[str]) -> None:
    table = site.load()
    if done := [key for key in keys if key in table.properties]:
        same = AssertTableUUID(uuid=table.metadata.table_uuid)
        site.catalog.commit(table, (same,), (RemovePropertiesUpdate(removals=done),))


def _remove(site: Site, table: Table, gone: Sequence[Snapshot], kept: Sequence[Snapshot]) -> Steps:
    """Files go before the manifests that name them, and those before their lists."""
    if not gone:
        return
    needs = Needs(table)
    yield from needs.include(_witnesses(table, gone, kept))
    manifests: set[str] = set()
    for snapshot in gone:
        with suppress(FileNotFoundError):
            manifests.update(files.manifests_in(table, snapshot.manifest_list))
        yield needs.held + len(manifests) * PATH_BYTES
    # A file that lives on is most likely in a manifest that is new since.
    needs.read_last(manifests)
    unneeded = [path for path in manifests if not needs.has_manifest(path)]
    doomed: set[str] = set()
    for manifest in unneeded:
        with suppress(FileNotFoundError):
            doomed.update(files.files_in(table, manifest))
        yield needs.held + (len(manifests) + len(doomed)) * PATH_BYTES
        if manifest == unneeded[-1] or len(doomed) * PATH_BYTES > site.memory_bytes * DOOMED_SHARE:
            yield from needs.spare(doomed)
            yield from files.remove(table, doomed, needs.held + len(doomed) * PATH_BYTES)
            doomed.clear()
    yield from files.remove(table, unneeded)
    lists = {file_name(snapshot.manifest_list) for snapshot in kept}
    yield from files.remove(
        table, (old.manifest_list for old in gone if file_name(old.manifest_list) not in lists)
    )
    log.info("Removed the files of %d expired snapshots of %s", len(gone), site.destination.table)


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

"""Removing files that we wrote for a table, and that it never took or no longer lists.

No clock makes this safe. A snapshot first sets the table's horizon: a commit that was under way
then conflicts with it, and every later one refuses files from before the horizon.
"""

import logging
import re
import zlib
from collections.abc import Iterable

from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation

from tailrace.targets.iceberg.metadata_files import GZIP_MAGIC
from tailrace.targets.iceberg.snapshots import Change
from tailrace.targets.iceberg.upkeep import files
from tailrace.targets.iceberg.upkeep.expiry import expiries, readable
from tailrace.targets.iceberg.upkeep.marks import HORIZON_KEY, file_name, horizon, written_at
from tailrace.targets.iceberg.upkeep.retention import allows_removal
from tailrace.targets.iceberg.upkeep.site import Site, Steps, insisting

log = logging.getLogger(__name__)

#: So old that a task seldom has to write its rows again.
ORPHAN_SECONDS = 3 * 86_400
#: A metadata file names its table near its start.
HEAD_BYTES = 4096

_VERSION = re.compile(r"/(\d+)-[^/]+\.metadata\.json\Z")
_TABLE_UUID = re.compile(rb'"table-uuid"\s*:\s*"([^"]*)"')


def remove_orphans(site: Site) -> Steps:
    table, (name, _, uuid) = site.load(), site.destination
    if not allows_removal(table.properties):
        return
    before = site.clock() - max(ORPHAN_SECONDS, site.settings.grace_ms / 1000)
    orphans: dict[str, str] = {}
    versions = []
    for found in files.listing(table):
        for path, details in found:
            if (written_at(path, uuid) or before) < before:
                orphans[details.base_name] = path
            elif _VERSION.search(path) and details.mtime and details.mtime.timestamp() < before:
                versions.append(path)
        yield 0
    yield from _remove_versions(site.load(), versions)

    read: set[str] = set()
    yield from _spare_used(site, site.load(), orphans, read)
    if not orphans:
        return
    needed = 1 + max(written_at(path, uuid) or 0 for path in orphans.values())
    table = yield from insisting(lambda: _with_horizon(site, needed))
    yield from _spare_used(site, table, orphans, read)
    if allows_removal(table.properties):
        yield from files.remove(table, orphans.values())
        log.info("Removed %d orphan files of table %s", len(orphans), name)


def _with_horizon(site: Site, needed: int) -> Table:
    table = site.load()
    if horizon(table.properties) >= needed:
        return table
    return site.replace(table, Change(Operation.REPLACE, stamp={HORIZON_KEY: str(needed)}))


def _spare_used(site: Site, table: Table, orphans: dict[str, str], read: set[str]) -> Steps:
    """Take out of `orphans` what any snapshot needs, or an expired one within its grace time."""
    snapshots = readable(site, table)
    for expiry in expiries(table).values():
        orphans.pop(file_name(expiry.path), None)

    def unread(paths: Iterable[str]) -> Iterable[str]:
        for path in paths:
            orphans.pop(file_name(path), None)
            if orphans and file_name(path) not in read:
                read.add(file_name(path))
                yield path

    for manifest_list in unread(snapshot.manifest_list for snapshot in snapshots):
        for manifest in unread(files.manifests_in(table, manifest_list)):
            for path in files.files_in(table, manifest):
                orphans.pop(file_name(path), None)
            yield 0
        yield 0


def _remove_versions(table: Table, paths: Iterable[str]) -> Steps:
    """Metadata files that the table's log has dropped, or that lost a commit."""
    current = _VERSION.search(table.metadata_location)
    logged = {file_name(entry.metadata_file) for entry in table.metadata.metadata_log}
    for path in paths:
        version = _VERSION.search(path)
        is_past = current and version and int(version[1]) < int(current[1])
        if is_past and file_name(path) not in logged and _is_of(table, path):
            yield from files.remove(table, [path])


def _is_of(table: Table, path: str) -> bool:
    try:
        with table.io.new_input(path).open() as source:
            head = source.read(HEAD_BYTES)
    except FileNotFoundError:
        return False
    if path.endswith(".gz.metadata.json") and head.startswith(GZIP_MAGIC):
        head = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(head, HEAD_BYTES)
    named = _TABLE_UUID.search(head)
    return bool(named and named[1].decode() == str(table.metadata.table_uuid))

"""Removing files that we wrote for a table, and that it never took or no longer lists.

No clock makes this safe. A snapshot first sets the table's horizon: a commit that was under way
then conflicts with it, and every later one refuses files from before the horizon.
"""

import logging
import re
import zlib
from collections.abc import Sequence
from itertools import chain

from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation

from tailrace.targets.iceberg.metadata_files import GZIP_MAGIC
from tailrace.targets.iceberg.snapshots import Change
from tailrace.targets.iceberg.upkeep import files
from tailrace.targets.iceberg.upkeep.expiry import expiries, readable
from tailrace.targets.iceberg.upkeep.marks import HORIZON_KEY, file_name, horizon, written_at
from tailrace.targets.iceberg.upkeep.needs import DOOMED_SHARE, PATH_BYTES, Needs
from tailrace.targets.iceberg.upkeep.retention import allows_removal
from tailrace.targets.iceberg.upkeep.site import Site, Steps, insisting

log = logging.getLogger(__name__)

#: So old that a task seldom has to write its rows again.
ORPHAN_SECONDS = 3 * 86_400
#: A file may await its commit for two rounds, however long they are.
ORPHAN_ROUNDS = 3
#: A metadata file names its table near its start.
HEAD_BYTES = 4096

_VERSION = re.compile(r"/(\d+)-[^/]+\.metadata\.json\Z")
_TABLE_UUID = re.compile(rb'"table-uuid"\s*:\s*"([^"]*)"')


def remove_orphans(site: Site) -> Steps:
    table, settings, uuid = site.load(), site.settings, site.destination.uuid
    if not allows_removal(table.properties):
        return
    waiting_ms = ORPHAN_ROUNDS * (settings.commit_interval_ms + settings.commit_timeout_ms)
    before = site.clock() - max(ORPHAN_SECONDS, settings.grace_ms / 1000, waiting_ms / 1000)
    needs = Needs(table)
    yield from needs.include(readable(site, table))
    orphans: set[str] = set()
    for found, more in files.listing(table):
        old, versions = set(), []
        for path, details in found:
            if (written_at(path, uuid) or before) < before:
                old.add(path)
            elif _VERSION.search(path) and details.mtime and details.mtime.timestamp() < before:
                versions.append(path)
        listed = (len(orphans) + more) * PATH_BYTES
        yield needs.held + listed
        for held in chain(needs.spare(old), _remove_versions(site, versions)):
            yield held + listed
        orphans |= old
        if len(orphans) * PATH_BYTES > site.memory_bytes * DOOMED_SHARE:
            yield from _remove(site, needs, orphans)
            orphans.clear()
    yield from _remove(site, needs, orphans)


def _remove(site: Site, needs: Needs, orphans: set[str]) -> Steps:
    if orphans:
        yield from _spare_used(site, site.load(), needs, orphans)
    if not orphans:
        return
    needed = 1 + max(written_at(path, site.destination.uuid) or 0 for path in orphans)
    table = yield from insisting(lambda: _with_horizon(site, needed))
    yield from _spare_used(site, table, needs, orphans)
    if allows_removal(table.properties):
        yield from files.remove(table, orphans, needs.held + len(orphans) * PATH_BYTES)
        log.info("Removed %d orphan files of table %s", len(orphans), site.destination.table)


def _with_horizon(site: Site, needed: int) -> Table:
    table = site.load()
    if horizon(table.properties) >= needed:
        return table
    return site.replace(table, Change(Operation.REPLACE, stamp={HORIZON_KEY: str(needed)}))


def _spare_used(site: Site, table: Table, needs: Needs, orphans: set[str]) -> Steps:
    """Take out of `orphans` what any snapshot needs, or an expired one within its grace time."""
    lists = {file_name(expiry.path) for expiry in expiries(table).values()}
    orphans -= {path for path in orphans if file_name(path) in lists}
    yield from needs.include(readable(site, table))
    yield from needs.spare(orphans)


def _remove_versions(site: Site, paths: Sequence[str]) -> Steps:
    """Metadata files that the table's log has dropped, or that lost a commit."""
    if not paths or not allows_removal((table := site.load()).properties):
        return
    current = _VERSION.search(table.metadata_location)
    logged = {file_name(entry.metadata_file) for entry in table.metadata.metadata_log}
    for path in paths:
        version = _VERSION.search(path)
        is_past = current and version and int(version[1]) < int(current[1])
        if is_past and file_name(path) not in logged:
            yield from files.remove(table, [path]) if _is_of(table, path) else [0]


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

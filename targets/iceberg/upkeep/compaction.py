"""One round of compaction: rewrite some files, then swap them in as one `replace` snapshot."""

import logging
from collections.abc import Generator, Sequence
from dataclasses import replace

from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation

from tailrace.core.errors import Fatal
from tailrace.targets.iceberg.parquet import WriteOptions
from tailrace.targets.iceberg.snapshots import Change
from tailrace.targets.iceberg.upkeep.marks import may_be_gone
from tailrace.targets.iceberg.upkeep.rewrites import Rewrite, rewrite
from tailrace.targets.iceberg.upkeep.site import Site, insisting
from tailrace.targets.iceberg.upkeep.survey import Survey

log = logging.getLogger(__name__)

#: A round ends after this much input, so that little is lost with it and other tables get a turn.
ROUND_BYTES, ROUND_FILES = 256 << 20, 2000
#: The shares of the worker's budget for a new file, a row group, and the positions of deleted rows.
FILE_SHARE, ROW_GROUP_SHARE, POSITIONS_SHARE = 1 / 4, 1 / 16, 1 / 32
#: A round passes over this many groups that cannot be read.
MAX_FAULTS = 10


def compact(site: Site) -> Generator[int, None, bool]:
    """Returns whether there is more to do."""
    table = site.load()
    options = _options(site, table)
    survey = Survey(table, site.destination.branch, options.file_bytes)
    groups = sorted(survey.groups(), key=len, reverse=True)
    done: list[Rewrite] = []
    faults: list[Exception] = []
    size = files = held = 0

    def has_room() -> bool:
        fits = size < ROUND_BYTES and held < site.memory_bytes * POSITIONS_SHARE
        return fits and files < ROUND_FILES and len(faults) < MAX_FAULTS

    while groups and has_room():
        inputs = groups.pop(0)
        try:
            done.append((yield from rewrite(survey, inputs, options)))
            held += done[-1].held
            size += sum(file.file_size_in_bytes for file in inputs)
            files += len(inputs)
        except (Fatal, OSError) as fault:
            faults.append(fault)
        yield held
    if done or survey.dangling():
        yield from insisting(lambda: _commit(site, done, options.file_bytes), held)
    if faults:
        raise faults[0]
    return bool(groups)


def _options(site: Site, table: Table) -> WriteOptions:
    try:
        options = WriteOptions.of({**table.properties, **site.settings.write_properties})
    except ValueError as error:
        raise Fatal(str(error)) from None
    return replace(
        options,
        file_bytes=min(options.file_bytes, int(site.memory_bytes * FILE_SHARE)),
        row_group_bytes=min(options.row_group_bytes, int(site.memory_bytes * ROW_GROUP_SHARE)),
    )


def _commit(site: Site, done: Sequence[Rewrite], target_bytes: int) -> None:
    """Check the work against the head that the commit asserts, and drop what is stale.

    Nothing is deleted here: an attempt that seemed to fail may have been committed.
    """
    table, (name, branch, uuid) = site.load(), site.destination
    survey = Survey(table, branch, target_bytes)
    swaps = [
        swap
        for work in done
        if (swap := work.swap(survey))
        and not may_be_gone((file.path for file in swap.added), uuid, table.properties)
    ]
    added = [file for swap in swaps for file in swap.added]
    removed = [file for swap in swaps for file in swap.removed] + survey.dangling()
    numbers = {
        file.path: swap.sequence_number for swap in swaps for file in swap.added if not file.content
    }
    if removed:
        site.replace(table, Change(Operation.REPLACE, added, removed, sequence_numbers=numbers))
        log.info("Compacted %d files of table %s into %d", len(removed), name, len(added))

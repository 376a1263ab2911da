"""Committing claims. The coordinator and a draining task both come here."""

import asyncio
import logging
import random
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from uuid import UUID, uuid4

from pyiceberg.table import Table
from pyiceberg.table.refs import SnapshotRefType

from tailrace.core.errors import Fatal, Transient
from tailrace.targets.iceberg.catalogs.base import Catalog, attempting, blocking
from tailrace.targets.iceberg.commit_settings import ways_out
from tailrace.targets.iceberg.ledger import Ledger
from tailrace.targets.iceberg.metadata import next_time_ms
from tailrace.targets.iceberg.protocol import Claim, Destination, Verdict, judge
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.iceberg.snapshots import commit_change
from tailrace.targets.iceberg.stamps import stamped, stored_stamp
from tailrace.targets.iceberg.upkeep.marks import may_be_gone
from tailrace.targets.iceberg.upserts.resolution import Resolution, tidy, turn

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 12
BACKOFF_SECONDS = 0.05
EPOCH = datetime.fromtimestamp(0, UTC)
VALID_THROUGH = "kafka.connect.valid-through-ts"

#: Apart from the threads that upload, so that neither waits for the other.
_THREADS = ThreadPoolExecutor(32, thread_name_prefix="iceberg-commit")


def load_destination(catalog: Catalog, destination: Destination) -> Table:
    """The table as it is now. Raises `Fatal` unless it is still the same, and writable."""
    table = catalog.find(destination.table)
    if table is None or table.metadata.table_uuid != destination.uuid:
        raise Fatal(
            f"table {destination.table} was dropped or replaced while it was being written: "
            "restore it or create it again, and restart the task"
        )
    check_writable(table, destination)
    return table


async def open_destination(
    catalog: Catalog,
    settings: IcebergSettings,
    ledger: Ledger,
    table: Table,
    destination: Destination,
) -> None:
    """Tell a task's ledger what a table has. Raises `Fatal` if it has lost rows."""
    check_writable(table, destination)
    stamp = await blocking(stored_stamp, catalog, settings, table, destination.branch)
    if rows := ledger.loss(destination, stamp.offsets):
        raise Fatal(
            f"table {destination.table} was dropped, replaced or put back to an earlier version. "
            f"It lacks {rows}, and perhaps those of other partitions. "
            + ways_out(next_time_ms(table.metadata))
        )
    ledger.open(destination, stamp.offsets)
    if stamp.time_ms:
        ledger.commit_times[destination.table] = stamp.time_ms / 1000


def check_writable(table: Table, destination: Destination) -> None:
    name, branch, _ = destination
    if table.format_version > 2:
        raise Fatal(f"table {name} has format version {table.format_version}: only 1 and 2 work")
    ref = table.metadata.refs.get(branch)
    if ref and ref.snapshot_ref_type != SnapshotRefType.BRANCH:
        raise Fatal(f"cannot commit to {branch} of table {name}: it is a tag, not a branch")


async def commit(
    catalog: Catalog,
    settings: IcebergSettings,
    claims: Iterable[Claim],
    valid_through_ms: int | None = None,
) -> dict[UUID, Verdict]:
    """Judge claims and commit those that hold, as one snapshot per table.

    A table that fails holds up no other. No refused or delayed claim loses a file: the same
    claim may have been taken from someone else.
    """
    by_destination = defaultdict(list)
    for claim in claims:
        by_destination[claim.destination].append(claim)
    threads = asyncio.Semaphore(settings.commit_threads)
    verdicts: dict[UUID, Verdict] = {}
    summary = _summary(valid_through_ms)
    run = asyncio.get_running_loop().run_in_executor

    async def commit_one(claims: Sequence[Claim]) -> None:
        try:
            async with turn(claims), threads:
                verdicts.update(await run(_THREADS, _commit, catalog, settings, claims, summary))
        except (Transient, Fatal) as error:
            log.warning("Connector %s: %s", settings.name, error)
            verdict = Verdict(
                state="impossible" if isinstance(error, Fatal) else "delayed", reason=str(error)
            )
            verdicts.update(dict.fromkeys((claim.id for claim in claims), verdict))

    await asyncio.gather(*map(commit_one, by_destination.values()))
    return verdicts


def _summary(valid_through_ms: int | None) -> dict[str, str]:
    """What the Java sink writes for the jobs that read its tables."""
    summary = {"kafka.connect.commit-id": str(uuid4())}
    if valid_through_ms is not None:
        with suppress(OverflowError):
            at = EPOCH + timedelta(milliseconds=valid_through_ms)
            summary[VALID_THROUGH] = at.isoformat("T", "milliseconds").replace("+00:00", "Z")
    return summary


def _has_files(table: Table, claim: Claim) -> bool:
    """After days, they may have been removed as orphans. Its task then writes the rows again."""
    paths = (file.path for file in (*claim.files, claim.changes) if file)
    return not may_be_gone(paths, table.metadata.table_uuid, table.properties)


def _commit(
    catalog: Catalog, settings: IcebergSettings, claims: Sequence[Claim], summary: Mapping[str, str]
) -> dict[UUID, Verdict]:
    destination = claims[0].destination
    name, branch, _ = destination
    table = load_destination(catalog, destination)
    resolution = Resolution()
    for attempt in range(MAX_ATTEMPTS):
        stored = stored_stamp(catalog, settings, table, branch)
        taken, offsets, verdicts = judge(stored.offsets, claims, partial(_has_files, table))
        if not taken:
            tidy(table, claims, verdicts)
            return verdicts
        files = [file for claim in taken for file in claim.files]
        if any(verdict.state != "settled" for verdict in verdicts.values()):
            summary = {key: text for key, text in summary.items() if key != VALID_THROUGH}
        judged = table.metadata_location
        with attempting(f"commit to table {name}"):
            try:
                change = resolution.change(table, branch, taken)._replace(summary=summary)
                change = stamped(change, table, settings.group, branch, offsets)
                commit_change(catalog, table, branch, change)
            except Exception:
                # A conflict, or a commit whose reply was lost: either way the table has changed,
                # and what it stores now decides.
                time.sleep(random.uniform(0, BACKOFF_SECONDS * attempt))
                table = load_destination(catalog, destination)
                if table.metadata_location == judged:
                    raise
            else:
                rows = sum(file.metrics.record_count for file in files)
                log.info("Committed %d rows in %d files to table %s", rows, len(files), name)
                tidy(table, claims, verdicts, resolution.leftovers)
                return verdicts
    raise Transient(f"cannot commit to table {name}: other writers won {MAX_ATTEMPTS} times")

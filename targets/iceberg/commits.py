"""Committing claims. The coordinator and a draining task both come here."""

import asyncio
import logging
import random
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from urllib.parse import quote
from uuid import UUID

import orjson
from pyiceberg.table import Table
from pyiceberg.table.refs import SnapshotRefType
from pyiceberg.table.snapshots import Operation

from tailrace.core.errors import Fatal, Transient, require_format
from tailrace.targets.iceberg.catalogs.base import Catalog, attempting, blocking
from tailrace.targets.iceberg.protocol import Claim, Destination, Offsets, Verdict, judge
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.iceberg.snapshots import Change, commit_change

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MAX_ATTEMPTS = 12
BACKOFF_SECONDS = 0.05


def offsets_key(group: str, branch: str) -> str:
    return f"tailrace.offsets.{quote(group, safe='')}/{branch}"


def stored_offsets(table: Table, group: str, branch: str) -> Offsets:
    """The property wins, as it outlives the expiry of snapshots."""
    key = offsets_key(group, branch)
    text = table.properties.get(key)
    if text is None:
        summaries = (snapshot.summary for snapshot in reversed(table.metadata.snapshots))
        text = next(filter(None, (summary[key] for summary in summaries if summary)), None)
    if text is None:
        return {}
    what = f"property {key} of table {'.'.join(table.name())}"
    try:
        stored = orjson.loads(text)
        require_format(what, stored["version"], FORMAT_VERSION)
        return {source: int(offset) for source, offset in stored["offsets"].items()}
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Fatal(f"{what} is damaged: restore it from a snapshot's summary") from None


def load_destination(catalog: Catalog, destination: Destination) -> Table:
    """The table as it is now. Raises `Fatal` unless it is still the same, and writable."""
    table = catalog.find(destination.table)
    if table is None or table.metadata.table_uuid != destination.uuid:
        raise Fatal(
            f"table {destination.table} was dropped or replaced while it was being written: "
            "restart the task to go on from its position"
        )
    check_writable(table, destination)
    return table


def check_writable(table: Table, destination: Destination) -> None:
    name, branch, _ = destination
    if table.format_version > 2:
        raise Fatal(f"table {name} has format version {table.format_version}: only 1 and 2 work")
    ref = table.metadata.refs.get(branch)
    if ref and ref.snapshot_ref_type != SnapshotRefType.BRANCH:
        raise Fatal(f"cannot commit to {branch} of table {name}: it is a tag, not a branch")


async def commit(
    catalog: Catalog, settings: IcebergSettings, claims: Iterable[Claim]
) -> dict[UUID, Verdict]:
    """Judge claims and commit those that hold, as one snapshot per table.

    A table that fails holds up no other. Whatever the verdict, no file is deleted: the same
    claim may have been taken from someone else.
    """
    by_destination = defaultdict(list)
    for claim in claims:
        by_destination[claim.destination].append(claim)
    threads = asyncio.Semaphore(settings.commit_threads)
    verdicts: dict[UUID, Verdict] = {}

    async def commit_one(claims: Sequence[Claim]) -> None:
        try:
            async with threads:
                verdicts.update(await blocking(_commit, catalog, settings.group, claims))
        except (Transient, Fatal) as error:
            log.warning("Connector %s: %s", settings.name, error)
            verdict = Verdict(
                state="impossible" if isinstance(error, Fatal) else "delayed", reason=str(error)
            )
            verdicts.update(dict.fromkeys((claim.id for claim in claims), verdict))

    await asyncio.gather(*map(commit_one, by_destination.values()))
    return verdicts


def _commit(catalog: Catalog, group: str, claims: Sequence[Claim]) -> dict[UUID, Verdict]:
    destination = claims[0].destination
    name, branch, _ = destination
    table = load_destination(catalog, destination)
    for attempt in range(MAX_ATTEMPTS):
        taken, offsets, verdicts = judge(stored_offsets(table, group, branch), claims)
        if not taken:
            return verdicts
        files = [file for claim in taken for file in claim.files]
        stamp = orjson.dumps({"version": FORMAT_VERSION, "offsets": offsets}).decode()
        judged = table.metadata_location
        with attempting(f"commit to table {name}"):
            try:
                change = Change(Operation.APPEND, files, stamp={offsets_key(group, branch): stamp})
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
                return verdicts
    raise Transient(f"cannot commit to table {name}: other writers won {MAX_ATTEMPTS} times")

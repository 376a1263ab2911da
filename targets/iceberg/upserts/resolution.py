"""The committer's side: from the claims that a table takes to one snapshot."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from functools import partial
from uuid import UUID
from weakref import WeakValueDictionary

from pyiceberg.manifest import DataFileContent
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation

from tailrace.core.errors import TailraceError
from tailrace.targets.iceberg.manifests import LiveFile, live_files
from tailrace.targets.iceberg.protocol import Changes, Claim, Destination, File, Verdict
from tailrace.targets.iceberg.snapshots import Change, head_of
from tailrace.targets.iceberg.upserts.search import Target, in_parallel, search

log = logging.getLogger(__name__)

_TURNS: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()


def turn(claims: Sequence[Claim]) -> AbstractAsyncContextManager[None]:
    """A worker's upserts into a table queue up, as the loser of a race would search again."""
    if not any(claim.changes for claim in claims):
        return nullcontext()
    return turn_at(claims[0].destination)


def turn_at(destination: Destination) -> asyncio.Lock:
    return _TURNS.setdefault((asyncio.get_running_loop(), destination), asyncio.Lock())


class Resolution:
    """For all the attempts at one commit. A later one searches only the files that have changed.

    Equality deletes and delete files for many data files stay as they are. They cannot apply to
    a newer file, and a row that they delete may be deleted again.
    """

    def __init__(self) -> None:
        self._searched: dict[tuple[Hashable, ...], Target] = {}
        #: Once the last `change` is committed, these files are in no snapshot. No earlier
        #: attempt can still succeed then, as each asserted a head that is gone.
        self.leftovers: set[str] = set()

    def change(self, table: Table, branch: str, claims: Sequence[Claim]) -> Change:
        """It blocks. The result holds only for the head that the branch has in `table`."""
        self.leftovers = set()
        if not any(claim.changes for claim in claims):
            return Change(Operation.APPEND, [file for claim in claims for file in claim.files])
        taken = tuple(claim.id for claim in claims)
        current: dict[tuple[Hashable, ...], Target] = {
            (taken, target.file.path, *sorted(each.path for each in target.earlier)): target
            for target in (*_claimed(claims), *_stored(table, branch))
        }
        fresh = {key: target for key, target in current.items() if key not in self._searched}
        by_ids: dict[tuple[int, ...], dict[int, Changes]] = defaultdict(dict)
        for rank, claim in enumerate(claims):
            if claim.changes and fresh:
                by_ids[claim.changes.id_fields][rank] = claim.changes
        for changes in by_ids.values():
            search(table, changes, list(fresh.values()))
        self._searched |= fresh
        change = _change(self._searched[key] for key in current)
        ours = [file for claim in claims for file in claim.files]
        for (of_claims, *_), target in self._searched.items():
            # An attempt with other claims may have succeeded, though its reply was lost.
            ours += target.written if of_claims == taken else ()
        self.leftovers = {file.path for file in ours} - {file.path for file in change.added}
        return change


def tidy(
    table: Table,
    claims: Iterable[Claim],
    verdicts: Mapping[UUID, Verdict],
    leftovers: Iterable[str] = (),
) -> None:
    """Once the verdicts hold, remove what nobody needs: a settled claim is never taken again.

    A file that stays is only litter, so a fault fails no commit.
    """
    settled = (claim for claim in claims if verdicts[claim.id].state == "settled")
    paths = [*leftovers, *(claim.changes.path for claim in settled if claim.changes)]
    try:
        in_parallel(partial(_discard, table), paths)
    except (OSError, TailraceError) as error:
        log.warning("Cannot remove a file that a commit no longer needs: %s", error)


def _discard(table: Table, path: str) -> None:
    with suppress(FileNotFoundError):
        table.io.delete(path)


def _claimed(claims: Sequence[Claim]) -> Iterator[Target]:
    for rank, claim in enumerate(claims):
        places = claim.changes.places if claim.changes else [0] * len(claim.files)
        for file, place in zip(claim.files, places, strict=True):
            yield Target(file, file.metrics.record_count, rank, place)


def _stored(table: Table, branch: str) -> Iterator[Target]:
    data, deletes = [], defaultdict(list)
    for file in live_files(table, head_of(table, branch)):
        if file.content == DataFileContent.DATA:
            data.append(file)
        elif file.content == DataFileContent.POSITION_DELETES and file.file_format == "PARQUET":
            deletes[file.referenced_data_file].append(file)
    for file in data:
        own = deletes.get(file.path, ())
        earlier = [each for each in own if each.sequence_number >= file.sequence_number]
        yield Target(file, file.record_count, earlier=earlier)


def _change(targets: Iterable[Target]) -> Change:
    added: list[File] = []
    removed: list[LiveFile] = []
    for target in targets:
        file = target.file
        if target.is_empty or target.written:
            removed += target.earlier
        if not target.is_empty:
            added += [file, *target.written[-1:]] if isinstance(file, File) else target.written[-1:]
        elif isinstance(file, LiveFile):
            removed.append(file)
    deletes = removed or any(file.content for file in added)
    return Change(Operation.OVERWRITE if deletes else Operation.APPEND, added, removed)

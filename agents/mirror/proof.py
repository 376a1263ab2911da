"""Proving from both logs how far MirrorMaker 2 has copied."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tailrace.core.compute import compute
from tailrace.core.positions import TopicPartition
from tailrace.targets.kafka.alignment import LOG_START, Seam, Search, from_sync
from tailrace.targets.kafka.stored_by_java import Sync
from tailrace.wire.batches import RawBatch
from tailrace.wire.cluster import Cluster
from tailrace.wire.prints import Prints, prints_of, read_prints
from tailrace.wire.ranges import offsets_since, read_ranges

#: How many of the copy's last offsets are looked for, in one try after another.
WINDOWS = (16, 512, 16_384, 262_144)
#: A sync that is further from the copy's end is not used.
SYNC_REACH = 10_000
#: About so many fingerprints of each side are in memory at a time.
MAX_PRINTS = 262_144

EMPTY = "the copy is empty, so it was recreated or MirrorMaker wrote elsewhere"
EXPIRED = "the copy has no committed record left to compare"
SHORTER = "the source ends before that, so it was recreated or truncated"
UNCLEAR = "the copy's last records fit several places in the source, or none fully"
FOREIGN = (
    "the copy's last record is not in the source, so transforms changed it, another program"
    " wrote it, or the source was recreated"
)


@dataclass(eq=False)
class Case:
    source: TopicPartition
    copy: TopicPartition
    #: The offsets that each log holds.
    source_log: range
    copy_log: range
    #: Where the source's oldest open transaction starts, or else its end.
    source_stable: int
    #: MirrorMaker's last copied offset.
    stored: int | None
    sync: Sync | None
    seam: Seam | None = None
    #: Why there is no seam.
    doubt: str | None = None

    def readable(self, start: int, stop: int, *, committed: bool) -> range:
        end = self.source_stable if committed else self.source_log.stop
        return range(max(start, self.source_log.start), min(stop, end))

    @property
    def is_open(self) -> bool:
        return not (self.seam or self.doubt)


def in_parts(cases: Sequence[Case], span: int) -> Iterator[Sequence[Case]]:
    size = max(1, MAX_PRINTS // span)
    return (cases[at : at + size] for at in range(0, len(cases), size))


async def prove(source: Cluster, home: Cluster, cases: Sequence[Case]) -> None:
    """Give each case a seam or a doubt."""
    for case in cases:
        if case.stored is not None and case.stored >= case.source_log.stop:
            case.doubt = SHORTER
    synced = [case for case in cases if case.is_open and _after_sync(case)]
    for part in in_parts(synced, max((len(_after_sync(case)) for case in synced), default=1)):
        await _follow_syncs(source, home, part)
    for span in WINDOWS:
        for part in in_parts([case for case in cases if case.is_open], span):
            await _search(source, home, part, span)
    for case in cases:
        if case.is_open:
            case.doubt = UNCLEAR


async def last_records(home: Cluster, cases: Sequence[Case]) -> dict[Case, Prints]:
    """Each copy's last committed record, or none."""
    lasts, unread, span = {}, {case: case.copy_log for case in cases}, WINDOWS[0]
    while unread:
        for part in in_parts(list(unread), span):
            tails = await read_prints(home, {case.copy: unread[case][-span:] for case in part})
            for case in part:
                tail, rest = tails[case.copy], unread.pop(case)[:-span]
                lasts[case] = tail[-1:].copy()
                if rest and not len(tail):
                    unread[case] = rest
        span = min(span * 8, MAX_PRINTS)
    return lasts


def _after_sync(case: Case) -> range:
    if case.sync and case.sync.target in case.copy_log[-SYNC_REACH:]:
        return range(case.sync.target, case.copy_log.stop)
    return range(0)


async def _follow_syncs(source: Cluster, home: Cluster, cases: Sequence[Case]) -> None:
    copies = await read_prints(home, {case.copy: _after_sync(case) for case in cases})
    # MirrorMaker copies aborted records too, unless it was told otherwise.
    for committed in (True, False):
        syncs = {case: case.sync for case in cases if case.is_open and case.sync}
        ranges = {
            case.source: case.readable(
                sync.source, sync.source + 2 * len(copies[case.copy]), committed=committed
            )
            for case, sync in syncs.items()
        }
        originals = await read_prints(source, ranges, committed=committed)
        for case, sync in syncs.items():
            sides = originals[case.source], copies[case.copy]
            case.seam = await compute(from_sync, sync, case.stored, *sides)


async def _search(source: Cluster, home: Cluster, cases: Sequence[Case], span: int) -> None:
    tails = await read_prints(home, {case.copy: case.copy_log[-span:] for case in cases})
    windows = {}
    for case in cases:
        if len(tail := tails[case.copy]):
            is_whole = case.copy_log.stop <= span and not case.copy_log.start
            windows[case] = np.concatenate((LOG_START, tail)) if is_whole else tail
        elif len(case.copy_log) <= span:
            _settle_without_records(case)
    committed = await _scan(source, windows, span, committed=True)
    for case, search in committed.items():
        case.seam = search.found()
    windows = {case: window for case, window in windows.items() if case.is_open}
    for case, search in (await _scan(source, windows, span, committed=False)).items():
        case.seam = search.found() or search.removed(case.source_log.stop)
        if not case.seam and not (search.wants_more or committed[case].wants_more):
            case.doubt = FOREIGN
        elif not case.seam and span >= max(len(case.copy_log), len(case.source_log)):
            case.doubt = UNCLEAR


async def _scan(
    source: Cluster, windows: dict[Case, Prints], span: int, *, committed: bool
) -> dict[Case, Search]:
    searches, ranges, bounds = {}, {}, await _lower_bounds(source, windows)
    for case, window in windows.items():
        search = searches[case.source] = Search(window, case.stored)
        start = bounds[case] + 1 - span
        ranges[case.source] = case.readable(start, case.source_log.stop, committed=committed)
        if not ranges[case.source].start:
            await compute(search.take, LOG_START)

    def take(raw: RawBatch) -> bool:
        return searches[raw.origin].take(prints_of(raw))

    await read_ranges(source, ranges, take, committed=committed)
    return {case: searches[case.source] for case in windows}


async def _lower_bounds(source: Cluster, windows: dict[Case, Prints]) -> dict[Case, int]:
    """The original of a copy's last record is not before the stored position. With none, it is not
    before the first record that is as late, which spares reading all of a long log."""
    times = {
        case.source: max(0, int(window["time"][-1]))
        for case, window in windows.items()
        if case.stored is None and not window["appended"].any()
    }
    firsts = await offsets_since(source, times)

    def bound(case: Case) -> int:
        if case.source in times:
            return firsts.get(case.source, case.source_stable)
        return case.stored or 0

    return {case: bound(case) for case in windows}


def _settle_without_records(case: Case) -> None:
    stored, sync, end = case.stored, case.sync, case.copy_log.stop
    if stored is None and not case.copy_log.start:
        case.seam = Seam(case.source_log.start)  # All that it wrote was aborted.
    elif not end and case.source_log:
        case.doubt = EMPTY
    elif stored is not None and stored + 1 == case.source_log.stop:
        case.seam = Seam(stored + 1)
    elif sync and sync.target == end - 1 and (stored or 0) <= sync.source < case.source_log.stop:
        case.seam = Seam(sync.source + 1)
    else:
        case.doubt = EXPIRED if end else EMPTY

"""Mapping the offsets of what MirrorMaker 2 copied last, for the groups that lag behind it.

Its offset syncs cannot serve. The map promises an anchor after every gap in the source, and
MirrorMaker drops syncs under load, so a consumer could be made to skip. Both logs are compared
instead, backwards from the seam, for as long as they agree.
"""

from collections.abc import Sequence

import numpy as np

from tailrace.agents.mirror.proof import MAX_PRINTS, Case, in_parts
from tailrace.core.compute import compute
from tailrace.core.kernels import Int64s
from tailrace.targets.kafka import offset_map
from tailrace.targets.kafka.alignment import common_tail
from tailrace.targets.kafka.offset_map import Label
from tailrace.wire import log
from tailrace.wire.cluster import Cluster
from tailrace.wire.prints import NO_PRINTS, Prints, read_prints

FIRST_STEP, GROWTH = 16, 32
#: What a record counts for beyond its fields, so that empty ones use the allowance up too.
RECORD_OVERHEAD = 16
#: And a run. Small transactions make one of every record, and all of them are kept in memory.
RUN_OVERHEAD = 1024


class _Walk:
    """One partition's comparison. Each side has offsets yet to read, and records yet to pair."""

    def __init__(self, case: Case, seam: int, *, committed: bool) -> None:
        self.case = case
        self.records = self.size = 0
        self.has_parted = False
        #: The latest first.
        self._runs: list[Int64s] = []
        self._unread = [case.readable(0, seam, committed=committed), case.copy_log]
        self._unpaired = [NO_PRINTS, NO_PRINTS]

    @property
    def goes_on(self) -> bool:
        sides = zip(self._unread, self._unpaired, strict=True)
        return not self.has_parted and all(unread or len(left) for unread, left in sides)

    def next_range(self, side: int, step: int) -> range:
        if len(self._unpaired[side]) >= step:
            return range(0)
        unread = self._unread[side]
        self._unread[side] = unread[:-step]
        return unread[-step:]

    def take(self, *read: Prints) -> None:
        originals, copies = map(np.concatenate, zip(read, self._unpaired, strict=True))
        count = common_tail(originals, copies)
        self.has_parted = count < min(len(originals), len(copies))
        self._unpaired = [each[: len(each) - count].copy() for each in (originals, copies)]
        if count:
            originals, copies = originals[-count:], copies[-count:]
            self.records += count
            ones = np.ones(count, np.int64)
            runs = _joined(np.column_stack((originals["offset"], copies["offset"], ones)))
            self._runs.append(runs)
            self.size += int(copies["size"].sum()) + RECORD_OVERHEAD * count
            self.size += RUN_OVERHEAD * (len(runs) - 1)

    def entries(self, group: str, logs: tuple[str, str]) -> log.Pairs:
        runs = _joined(np.concatenate(self._runs[::-1]))
        label = Label(logs, opens=not runs[0, 1])
        return [
            (offset_map.key(group, self.case.copy, f"{first}-taken-{logs[1][:8]}"), value)
            for first, value in offset_map.encode(runs.ravel().tolist(), label)
        ]


def _joined(runs: Int64s) -> Int64s:
    """Rows of source offset, target offset and length, with those that adjoin made one."""
    breaks = (runs[:-1, :2] + runs[:-1, 2:] != runs[1:, :2]).any(axis=1)
    firsts = np.append(0, np.flatnonzero(breaks) + 1)
    return np.column_stack((runs[firsts, :2], np.add.reduceat(runs[:, 2], firsts)))


async def map_history(
    source: Cluster, home: Cluster, group: str, cases: Sequence[Case], allowance: int
) -> None:
    """Compare about `allowance` bytes, and write what agrees to the offset map."""
    seams = {case: case.seam.offset for case in cases if case.seam and case.seam.is_paired}
    walks = {case: _Walk(case, seam, committed=True) for case, seam in seams.items()}
    await _walk(source, home, list(walks.values()), allowance, committed=True)
    # Where they part, MirrorMaker may have copied an aborted record.
    again = [
        _Walk(case, seams[case], committed=False)
        for case, walk in walks.items()
        if walk.has_parted or seams[case] > case.source_stable
    ]
    share = allowance * len(again) // max(1, len(walks))
    await _walk(source, home, again, share, committed=False)
    for walk in again:
        if walk.records > walks[walk.case].records or seams[walk.case] > walk.case.source_stable:
            walks[walk.case] = walk
    pairs: log.Pairs = []
    for case, walk in walks.items():
        if walk.records:
            logs = source.topics[case.source.topic].id, home.topics[case.copy.topic].id
            pairs += await compute(walk.entries, group, logs)
    await log.write(home, offset_map.TOPIC, pairs)


async def _walk(
    source: Cluster, home: Cluster, walks: list[_Walk], allowance: int, *, committed: bool
) -> None:
    step, by_case = FIRST_STEP, {walk.case: walk for walk in walks}
    while (going := [walk for walk in walks if walk.goes_on]) and (
        (left := allowance - sum(walk.size for walk in walks)) > 0
    ):
        row_size = sum(walk.size // max(1, walk.records) for walk in going)
        step = max(1, min(step, left // max(1, row_size)))
        for part in in_parts([walk.case for walk in going], step):
            ranges = {case.source: by_case[case].next_range(0, step) for case in part}
            originals = await read_prints(source, ranges, committed=committed)
            copies = await read_prints(
                home, {case.copy: by_case[case].next_range(1, step) for case in part}
            )
            for case in part:
                await compute(by_case[case].take, originals[case.source], copies[case.copy])
        step = min(step * GROWTH, MAX_PRINTS)

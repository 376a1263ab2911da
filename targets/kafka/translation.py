"""From a source offset to the target offset of the first copied record at or after it.

Where that is not known, the answer lies before it: a consumer re-reads, and never skips.
"""

from array import array
from bisect import bisect_right
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tailrace.core.positions import Position
from tailrace.targets.kafka.offset_map import Entry
from tailrace.wire.layout import Layout

AHEAD = "it is ahead of the mirror"
CLEANED = "the target has removed batches that the offset map does not describe"
DOUBLED = "the mirror copied at least once"
UNMAPPED = "the target holds records from before the offset map"


class Translation(NamedTuple):
    offset: int
    #: Why a consumer that starts there may read some records again. None if it will not.
    doubt: str | None = None


@dataclass
class Count:
    """A search of the target's batches, from `at` up to `end`, for the answer."""

    at: int
    end: int
    #: How many copied records lie between `at` and the answer: at least, and at most.
    least: int
    most: int
    #: Why the two may differ.
    doubt: str = CLEANED
    _may_be_doubled: bool = False

    def take(self, layout: Layout) -> Translation | None:
        """Go through the next batches. None if more are needed."""
        for first, after, is_data, is_transactional in layout.spans.tolist():
            first, after = max(first, self.at), min(after, self.end)
            if first >= after:
                continue
            # A hole may have held records, or markers and aborted batches.
            self.least -= first - self.at
            if is_data:
                self._may_be_doubled |= not is_transactional
                if (passed := max(0, self.least)) < after - first:
                    doubt = DOUBLED if self._may_be_doubled else None
                    return Translation(first + passed, self.doubt if self.most > passed else doubt)
                self.least -= after - first
                self.most -= after - first
            self.at = after
        return Translation(self.end) if layout.end >= self.end else None


class Anchors:
    """What the offset map says of one partition, ascending on both sides."""

    def __init__(self) -> None:
        self._columns = self._sources, self._targets, self._lengths = [array("q") for _ in range(3)]
        self._logs: list[str] | None = None

    def __len__(self) -> int:
        return len(self._sources)

    def add(self, entry: Entry) -> None:
        """Take the map's next record. Of a record that was copied twice, the first copy counts:
        only that one is sure to be followed by all later records."""
        runs, is_another_log = entry.runs, self._logs and entry.logs not in (None, self._logs)
        self._logs = entry.logs or self._logs
        keep = 0
        if not is_another_log:
            keep = min(bisect_right(self._columns[side], runs[0, side] - 1) for side in (0, 1))
            if keep < len(self):
                runs = np.vstack((np.column_stack([c[keep:] for c in self._columns]), runs))
                runs = runs[np.lexsort((-runs[:, 1], runs[:, 0]))]
                soonest = np.minimum.accumulate(runs[::-1, 1])[::-1]
                runs = runs[np.append(runs[:-1, 1] < soonest[1:], True)]
                runs = runs[np.diff(runs[:, 0], prepend=-1) > 0]
        for column, values in zip(self._columns, runs.T, strict=True):
            del column[keep:]
            column.frombytes(values.tobytes())

    def forget_before(self, earliest: int) -> None:
        """Drop what only describes records that the target's retention has deleted."""
        obsolete = max(0, bisect_right(self._targets, earliest) - 1)
        for column in self._columns:
            del column[:obsolete]

    def locate(self, offset: int, mirror: Position, earliest: int) -> Translation | Count:
        """`mirror` must have been read before the map. `earliest` is the target log's start."""
        doubt = AHEAD if offset > mirror.offset else None
        if offset >= mirror.offset:
            return Translation(max(earliest, mirror.target_offset), doubt)
        following = bisect_right(self._sources, offset)
        end = self._targets[following] if following < len(self) else mirror.target_offset
        if following == 0:
            count = Count(earliest, end, 0, end, UNMAPPED)
        else:
            source, target, length = (column[following - 1] for column in self._columns)
            if (beyond := offset - source - length) < 0:
                return Translation(max(earliest, target + offset - source))
            deleted = max(0, earliest - target - length)
            count = Count(target + length + deleted, end, beyond - deleted, beyond)
        return count if count.at < end else Translation(max(earliest, end))

"""Which of a partition's files to rewrite together. No I/O."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

#: A file under this share of the target size is small.
SMALL_SHARE = 1 / 4
#: A file is rewritten once this share of its rows is deleted.
WORN_SHARE = 0.3
MAX_INPUTS = 500


class Size(NamedTuple):
    bytes: int
    rows: int
    deleted: int = 0

    @property
    def live_rows(self) -> int:
        return max(0, self.rows - self.deleted)

    @property
    def live_bytes(self) -> int:
        return self.bytes * self.live_rows // max(1, self.rows)


class Tier(NamedTuple):
    """A join needs this many files, and must give `growth` times the rows of the largest.

    So a row is rewritten at most once for each such factor between its first file and a full one.
    """

    files: int
    growth: int


BUSY, QUIET = Tier(files=8, growth=6), Tier(files=2, growth=2)


def groups(sizes: Sequence[Size], target: int, tier: Tier) -> list[list[int]]:
    """Indexes of the files that make each new one. No group passes over a small file."""
    small = [at for at, size in enumerate(sizes) if size.live_bytes < target * SMALL_SHARE]
    joins = [small[run] for run in _runs([sizes[at] for at in small], target, tier)]
    joined = {at for join in joins for at in join}
    worn = (at for at, size in enumerate(sizes) if size.deleted >= size.rows * WORN_SHARE)
    return joins + [[at] for at in worn if at not in joined]


def _runs(sizes: Sequence[Size], target: int, tier: Tier) -> Iterator[slice]:
    start = 0
    while start < len(sizes):
        if length := _longest(sizes[start : start + MAX_INPUTS], target, tier):
            yield slice(start, start + length)
        start += length or 1


def _longest(sizes: Sequence[Size], target: int, tier: Tier) -> int:
    best = total = rows = largest = 0
    for before, size in enumerate(sizes):
        total += size.live_bytes
        if total > target:
            return before
        rows, largest = rows + size.live_rows, max(largest, size.live_rows)
        if before + 1 >= tier.files and rows >= largest * tier.growth:
            best = before + 1
    return best

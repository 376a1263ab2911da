"""Telling which missing records are there after all, with one column changed. It blocks."""

from collections.abc import Callable, Collection, Iterable, Iterator

import numpy as np

from tailrace.agents.verify.iceberg.digests import without
from tailrace.agents.verify.prints import Prints
from tailrace.agents.verify.spill import Rows
from tailrace.core.kernels import Flags

Reading = Callable[[], Iterable[Rows]]


def changed_columns(
    missing: Rows, strangers: Reading, everything: Reading, columns: Collection[int]
) -> Iterator[tuple[int, Rows]]:
    """By field id, the missing rows whose other columns are those of one row that no record has.

    Those must be in no other row, missing or found, or the likeness would prove nothing.
    """
    for column in columns:
        rests = without(column, missing["key"], missing["print"])
        rests, firsts, counts = np.unique(rests, return_index=True, return_counts=True)
        rests, firsts = rests[counts == 1], firsts[counts == 1]
        for reading in (strangers, everything):
            is_single = _occur_once(rests, column, reading)
            rests, firsts = rests[is_single], firsts[is_single]
        if len(firsts):
            yield column, missing.take(firsts)
            missing = np.delete(missing, firsts)


def _occur_once(rests: Prints, column: int, reading: Reading) -> Flags:
    counts = np.zeros(len(rests), np.int64)
    for rows in reading() if len(rests) else ():
        own = without(column, rows["key"], rows["print"])
        places = np.minimum(rests.searchsorted(own), len(rests) - 1)
        np.add.at(counts, places[rests[places] == own], 1)
    return counts == 1

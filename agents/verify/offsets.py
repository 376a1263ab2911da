"""Sets of one partition's offsets, at a bit each or less."""

from array import array
from collections.abc import Iterator

import numpy as np
from pyroaring import BitMap64

from tailrace.core.kernels import Flags, Int64s

#: In any order, and perhaps repeated.
Offsets = Int64s | range | BitMap64


def as_set(offsets: Offsets) -> BitMap64:
    if isinstance(offsets, BitMap64):
        return offsets
    if not isinstance(offsets, range):
        if not (len(offsets) and (np.diff(offsets) == 1).all()):
            return BitMap64(array("Q", np.asarray(offsets, np.int64).tobytes()))
        offsets = range(int(offsets[0]), int(offsets[-1]) + 1)
    members = BitMap64()
    if offsets:
        members.add_range(offsets.start, offsets.stop)
    return members


def are_in(offsets: Int64s, members: BitMap64) -> Flags:
    if not (members and (common := members & as_set(offsets))):
        return np.zeros(len(offsets), np.bool_)
    return np.isin(offsets, np.frombuffer(common.to_array(), np.int64))


def within(offsets: Int64s, span: range) -> Flags:
    return (offsets >= span.start) & (offsets < span.stop)


def stretches(members: BitMap64, records: BitMap64) -> Iterator[tuple[int, int, int]]:
    """(first, last, count) of the members that no other of the `records` lies between."""
    others, at = records - members, 0
    while at < len(members):
        first = members[at]
        before = others.rank(first)
        end = members.rank(others[before]) if before < len(others) else len(members)
        yield first, members[end - 1], end - at
        at = end

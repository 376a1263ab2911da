"""Saying which rows are at fault, and bounding what small records may grow into."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from tailrace.core.errors import Rejected

#: Text may grow this many times over as it is converted, and by this many bytes more.
GROWTH_FACTOR, GROWTH_ALLOWANCE = 32, 128 << 20
#: A smaller allowance, as a refused batch is tried in halves and each record may get all of it.
RECORD_ALLOWANCE = 2 << 20
#: What one field of one row takes while it is read, even if it is null.
CELL_BYTES = 16


class Faults:
    """Gathers what several checks reject, so that one more pass is enough for the good rows."""

    def __init__(self) -> None:
        self._reasons: dict[int, str] = {}

    def __bool__(self) -> bool:
        return bool(self._reasons)

    def __enter__(self) -> None:
        """Note a rejection from inside the block, and carry on after it."""

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> bool:
        if not isinstance(error, Rejected) or not len(error.rows):
            return False
        for row, reason in zip(error.rows, error.reasons, strict=True):
            self._reasons.setdefault(row, reason)
        return True

    def check(self) -> None:
        if rows := sorted(self._reasons):
            raise Rejected(rows, [self._reasons[row] for row in rows])


class Budget:
    """The memory that converting some input may take, charged before it is allocated."""

    def __init__(self, input_bytes: int, allowance: int = GROWTH_ALLOWANCE) -> None:
        self._allowance = allowance
        self._left = allowance + GROWTH_FACTOR * input_bytes

    def charge(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            limit = f"{self._allowance >> 20} MiB more than {GROWTH_FACTOR} times its size"
            raise Rejected([], f"with all its fields and defaults, it would take over {limit}")


def refuse(bad: NDArray[np.bool_], reason: str) -> None:
    if bad.any():
        raise Rejected(np.flatnonzero(bad).tolist(), reason)


@contextmanager
def in_parents(offsets: NDArray[np.integer]) -> Iterator[None]:
    """Turn a rejection of items into one of their parents. Parent i has `offsets[i : i + 2]`."""
    try:
        yield
    except Rejected as rejected:
        parents = np.searchsorted(offsets, rejected.rows, side="right") - 1
        raise rejected.among(dict(zip(rejected.rows, parents.tolist(), strict=True))) from None

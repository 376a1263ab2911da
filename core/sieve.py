"""Narrowing a failed batch down to its bad rows."""

from collections.abc import Iterator

import numpy as np

from tailrace.core.columns import Rows
from tailrace.core.errors import Fatal, Rejected

#: After this many rejections the rest is tried in halves, or a check that names one bad row at a
#: time would take quadratic time.
WHOLE_TRIES = 4


class Sieve:
    """Yields sets of rows to try, in order, until each row has passed or been rejected.

    A set may be empty: what is left of one whose rows were all bad.
    """

    def __init__(self, count: int) -> None:
        self._waiting: list[tuple[Rows, int]] = [(np.arange(count), 0)]

    def __iter__(self) -> Iterator[Rows]:
        while self._waiting:
            self._rows, self._tries = self._waiting.pop()
            yield self._rows

    @property
    def next_row(self) -> int | None:
        """The first row after the present set that is still to be tried."""
        return int(self._waiting[-1][0][0]) if self._waiting else None

    def reject(self, rejected: Rejected) -> Rejected | None:
        """The present set has failed. Returns the rows that are now known to be bad, if any."""
        rows = self._rows
        if not len(rows):
            raise Fatal(f"a batch with no records was rejected: {rejected.reason}")
        if not len(rejected.rows):
            if len(rows) > 1:
                self._halve(rows)
                return None
            rejected = Rejected([0], rejected.reason, retriable=rejected.retriable)
        rest = np.delete(rows, rejected.rows)
        if self._tries >= WHOLE_TRIES and len(rest) > 1:
            self._halve(rest)
        else:
            self._waiting.append((rest, self._tries + 1))
        return rejected.among(rows)

    def _halve(self, rows: Rows) -> None:
        self._waiting += [(half, 0) for half in reversed(np.array_split(rows, 2))]

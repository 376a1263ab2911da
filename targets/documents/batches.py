"""Which rows go into which request."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tailrace.core.changes import Changes
from tailrace.core.kernels import Flags, spans
from tailrace.targets.transfer.rounding import Rounding


def requests(encoded: pa.Array, most_bytes: int, most_rows: int) -> Iterator[slice]:
    """Runs of rows within both limits. A larger row goes alone."""
    offsets, start = spans(encoded)[1].astype(np.int64), 0
    while start < len(encoded):
        fitting = int(np.searchsorted(offsets, offsets[start] + most_bytes, "right")) - 1
        end = min(max(fitting, start + 1), start + most_rows)
        yield slice(start, end)
        start = end


def warn_of_rounding(rounding: Rounding, changes: Changes, name: str) -> None:
    """For a column whose times the store holds in milliseconds."""
    column = changes.rows[name]
    times = column.flatten() if pa.types.is_list(column.type) else column
    if pa.types.is_timestamp(times.type):
        rounding.check(changes.table, name, times, 1000)


def deleted(changes: Changes) -> Flags:
    return np.zeros(len(changes), np.bool_) if changes.deletes is None else changes.deletes


def keeping(changes: Changes) -> Flags:
    """The rows that leave some column as it is."""
    flags = np.zeros(len(changes), np.bool_)
    for kept in changes.kept.values():
        flags |= kept
    return flags & ~deleted(changes)

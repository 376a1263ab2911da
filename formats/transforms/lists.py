"""Joining the texts of items, given the row of each."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.kernels import Flags, Int32s, Int64s


def offsets_of(rows: Int64s, count: int) -> Int32s:
    return np.cumsum(np.bincount(rows + 1, minlength=count + 1), dtype=np.int32)


def bracketed(brackets: str, texts: pa.Array, rows: Int64s, valid: Flags) -> pa.Array:
    """Each row's texts with commas between them, inside a pair of brackets."""
    lists = pa.ListArray.from_arrays(offsets_of(rows, len(valid)), texts, mask=pa.array(~valid))
    return pc.binary_join_element_wise(brackets[0], pc.binary_join(lists, ","), brackets[1], "")

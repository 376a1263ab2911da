"""Cutting values into lines."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.core.kernels import Bytes, Flags, Int32s, column_of, kernel, spans
from tailrace.formats.json.scan import SPACE, byte_at, find_line_feed, wide, word_at
from tailrace.formats.json.strings import gather
from tailrace.formats.json.values import scratch

#: Every line costs a row, however short it is.
MAX_LINES = 100_000

TAB, LINE_FEED, RETURN = b"\t\n\r"
_BOM = int.from_bytes(b"\xef\xbb\xbf", "little")


class Lines(NamedTuple):
    #: Binary, with no line ends and no byte-order marks.
    text: pa.Array
    #: The index of each line's record.
    owners: Int32s
    #: Among the lines of its record that are not empty, from 1.
    numbers: Int32s
    #: Those that stand for a whole record of more than `MAX_LINES`.
    uncut: Flags


def most_lines(values: pa.Array) -> int:
    """No fewer than `split_lines` gives."""
    data, offsets, _ = spans(values)
    return len(values) + int(np.count_nonzero(data[offsets[0] : offsets[-1]] == LINE_FEED))


def split_lines(values: pa.Array) -> Lines:
    """The lines that are not blank. If no byte is left out, they share the values' buffer."""
    data, offsets, valid = spans(values)
    room = int(offsets[-1] - offsets[0]) // 2 + len(valid)
    found = [scratch(room, np.int32) for _ in range(4)]
    count = _split(data, offsets, valid, *found)
    starts, ends, owners, numbers = (each[:count] for each in found)
    every = np.ones(count, np.bool_)
    if count and (starts[1:] == ends[:-1]).all():
        bounds = np.append(starts, ends[-1])
    else:
        data, bounds, _ = gather(data, starts, ends, every.view(np.uint8))
    text = column_of(pa.binary(), data, bounds, every)
    return Lines(text, owners, np.maximum(numbers, 1), numbers == 0)


@kernel
def _split(
    data: Bytes,
    offsets: Int32s,
    valid: Flags,
    starts: Int32s,
    ends: Int32s,
    owners: Int32s,
    numbers: Int32s,
) -> int:
    count = 0
    for row in range(len(valid)):
        at, end = wide(offsets[row]), wide(offsets[row + 1])
        first, number = count, 0
        while valid[row] and at < end:
            start, stop = at, find_line_feed(data, at, end)
            at = stop + 1
            stop -= stop > start and byte_at(data, stop - 1, end) == RETURN
            number += stop > start
            start += 3 * (word_at(data, start, min(start + 3, stop)) == _BOM)
            ink = start
            while byte_at(data, ink, stop) in (SPACE, TAB, RETURN):
                ink += 1
            if ink == stop:
                continue
            if count - first == MAX_LINES:
                starts[first], ends[first], numbers[first] = offsets[row], end, 0
                count = first + 1
                break
            starts[count], ends[count], owners[count], numbers[count] = start, stop, row, number
            count += 1
    return count

"""Text with a record on each line."""

import numpy as np
import pyarrow as pa

from tailrace.core.kernels import Bytes, Int32s, column_of, copy_bytes, kernel, readonly
from tailrace.formats.json.scan import find_line_end
from tailrace.formats.publish.blocks import Block

LF, CR = b"\n\r"


class LineReader:
    """A line ends with LF, CR LF or CR."""

    def __init__(self, *, is_json: bool) -> None:
        self.line = 1
        self._is_json = is_json

    def read(self, data: bytes, *, is_last: bool) -> tuple[Block | None, int]:
        text, bounds = np.empty(len(data), np.uint8), np.empty(len(data) + 1, np.int32)
        count, used = _split(readonly(data), is_last, text, bounds)
        if not count:
            return None, 0
        rows = column_of(pa.binary(), text, bounds[: count + 1].copy(), np.ones(count, np.bool_))
        lines = np.arange(self.line, self.line + count)
        self.line += count
        if self._is_json:
            return Block(lines, rows, "json", self.line), used
        return Block(lines, pa.StructArray.from_arrays([rows], ["line"]), "table", self.line), used


@kernel
def _split(data: Bytes, is_last: bool, text: Bytes, bounds: Int32s) -> tuple[int, int]:
    count = start = size = bounds[0] = 0
    while start < len(data):
        end = find_line_end(data, start, len(data))
        # An LF may yet follow a CR.
        if not is_last and (end == len(data) or (end + 1 == len(data) and data[end] == CR)):
            break
        size = copy_bytes(text, size, data, start, end - start)
        count += 1
        bounds[count] = size
        start = end + 1 + (end + 1 < len(data) and data[end] == CR and data[end + 1] == LF)
    return count, min(start, len(data))

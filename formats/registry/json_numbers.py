"""Finding the JSON numbers that lose digits as a float64."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.kernels import Flags
from tailrace.formats.json.values import NUMBER, Values

#: Any number of so many digits comes back from a float64 as it was, if that is a normal one.
_SAFE_DIGITS = 15
_SMALLEST_NORMAL = np.finfo(np.float64).smallest_normal
_SHORTEST_UNDERFLOW = len("1e-308")


def rounded(texts: Values, floats: pa.Array) -> Flags:
    """Which texts are not their float printed in the shortest way, or to that many digits."""
    lengths = texts.ends - texts.starts
    tiny = np.abs(floats.to_numpy(zero_copy_only=False)) < _SMALLEST_NORMAL
    doubtful = (lengths > _SAFE_DIGITS) | (tiny & (lengths >= _SHORTEST_UNDERFLOW))
    lost = np.zeros(len(texts), np.bool_)
    rows = np.flatnonzero(doubtful & (texts.kinds == NUMBER))
    if len(rows := rows[floats.take(rows).is_valid().to_numpy(zero_copy_only=False)]):
        written = texts.take(rows).text("a number")
        shortest = floats.take(rows).cast(pa.string())
        for compared in (lambda text: text, _digits):
            differs = pc.not_equal(compared(written), compared(shortest))
            written, shortest = written.filter(differs), shortest.filter(differs)
            rows = rows[differs.to_numpy(zero_copy_only=False)]
        pairs = zip(_digits(written).to_pylist(), floats.take(rows).to_pylist(), strict=True)
        lost[rows] = [not _begins(digits, number) for digits, number in pairs]
    return lost


def _digits(numbers: pa.Array) -> pa.Array:
    """The significant ones."""
    mantissas = pc.list_element(pc.split_pattern(pc.ascii_lower(numbers), "e"), 0)
    return pc.ascii_trim(pc.replace_substring(mantissas, ".", ""), "-0")


def _begins(digits: str, number: float) -> bool:
    printed = f"{abs(number):.{len(digits) - 1}e}"
    return printed.partition("e")[0].replace(".", "") == digits

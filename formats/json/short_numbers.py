"""A quick way through the usual column of numbers: bare, short, and with no exponent."""

import numpy as np
from numpy.typing import NDArray

from tailrace.core.kernels import Bytes, Int32s, Int64s, kernel
from tailrace.formats.json.scan import MINUS, POINT, ZERO, byte_at, prefetch, wide
from tailrace.formats.json.values import NUMBER, Values

#: Any integer of so many digits fits. For a double, one exact division then rounds correctly.
_INT64_DIGITS, _DOUBLE_DIGITS = 18, 15
_POWERS = np.array([10**power for power in range(_DOUBLE_DIGITS + 1)], np.float64)


def short_integers(values: Values) -> Int64s | None:
    """With 0 for null. None unless all the others are such integers."""
    integers = np.empty(len(values), np.int64)
    spans = values.data, values.starts, values.ends, values.kinds
    return integers if _read(*spans, integers, np.empty(0)) else None


def short_doubles(values: Values) -> NDArray[np.float64] | None:
    """With 0 for null. None unless all the others are such numbers."""
    doubles = np.empty(len(values))
    spans = values.data, values.starts, values.ends, values.kinds
    return doubles if _read(*spans, np.empty(0, np.int64), doubles) else None


@kernel
def _read(
    data: Bytes,
    starts: Int32s,
    ends: Int32s,
    kinds: Bytes,
    integers: Int64s,
    doubles: NDArray[np.float64],
) -> bool:
    """Fills whichever of the two is not empty."""
    most = _DOUBLE_DIGITS if len(doubles) else _INT64_DIGITS
    for row in range(len(kinds)):
        prefetch(data, starts, row)
        number = places = 0
        negative = False
        if kinds[row]:
            if kinds[row] != NUMBER:
                return False
            start, end = wide(starts[row]), wide(ends[row])
            negative = byte_at(data, start, end) == MINUS
            for at in range(start + negative, end):
                byte = byte_at(data, at, end)
                if 0 <= byte - ZERO <= 9:
                    number = number * 10 + byte - ZERO
                elif byte == POINT and len(doubles):
                    places = end - at - 1
                else:
                    return False
            if end - start - negative - (places > 0) > most:
                return False
        if len(doubles):
            doubles[row] = (-1.0 if negative else 1.0) * (number / _POWERS[places])
        else:
            integers[row] = -number if negative else number
    return True

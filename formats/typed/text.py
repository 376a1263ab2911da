"""Scalars as Java prints them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.columns import Data
from tailrace.core.kernels import Bytes, Flags, Int32s, column_of, copy_bytes, kernel, spans
from tailrace.formats.json.scan import LETTER_E, MINUS, NINE, POINT, ZERO, wide
from tailrace.formats.json.values import Values
from tailrace.formats.text import base64
from tailrace.formats.typed import decimals

_LONGEST_FLOAT = len("-1.2345678901234567E-308")
_EXPONENT, _LETTER_I = b"Ei"
_NAN, _INFINITY = (np.frombuffer(word, np.uint8) for word in (b"NaN", b"Infinity"))
# Java prints two digits at least. Up to these values, the second of the nearest two is not 0.
_COARSE = {pa.float32(): np.float32(1e-43), pa.float64(): np.float64(1e-322)}


def java_text(data: Data) -> pa.Array:
    """Scalars as `String.valueOf` gives them. Nulls stay null. Raises `Rejected`.

    Dates and times are their integers, bytes are base64, and JSON is its text, unquoted.
    """
    array, schema = data.array, data.schema
    if (scale := decimals.scale_of(schema)) is not None:
        return decimals.to_text(array, scale)
    if schema.type == "bytes":
        return base64(array).view(pa.string())
    if schema.type == "json":
        return Values.of(array).text("a string")
    if array.type in _COARSE:
        return _floats(array)
    return array.cast(pa.string())


def _floats(array: pa.Array) -> pa.Array:
    text = array.cast(pa.string())
    numbers = array.to_numpy(zero_copy_only=False)
    coarse = (np.abs(numbers) <= _COARSE[array.type]) & (numbers != 0)
    if coarse.any():
        text = pc.replace_with_mask(text, coarse, pa.array(np.char.mod("%.1e", numbers[coarse])))
    data, offsets, valid = spans(text)
    out, bounds = np.empty(len(valid) * _LONGEST_FLOAT, np.uint8), np.zeros(len(offsets), np.int32)
    _restyle(data, offsets, valid, out, bounds, np.empty(2 * _LONGEST_FLOAT, np.uint8))
    return column_of(pa.string(), out, bounds, valid)


@kernel
def _restyle(
    data: Bytes, offsets: Int32s, valid: Flags, out: Bytes, bounds: Int32s, digits: Bytes
) -> None:
    """Lay out Arrow's shortest digits as Java does: plainly from 0.001 to under 10^7."""
    to = 0
    for row in range(len(valid)):
        bounds[row] = to
        if not valid[row]:
            continue
        at, end = wide(offsets[row]), wide(offsets[row + 1])
        if data[at] == MINUS:
            out[to] = MINUS
            at, to = at + 1, to + 1
        if data[at] == _LETTER_I:
            to = copy_bytes(out, to, _INFINITY, 0, len(_INFINITY))
            continue
        if data[at] > NINE:
            to = copy_bytes(out, wide(bounds[row]), _NAN, 0, len(_NAN))
            continue

        # The value is 0.digits times 10^power.
        count = power = 0
        fraction = False
        while at < end and data[at] != LETTER_E:
            if data[at] == POINT:
                fraction = True
            elif count or data[at] != ZERO:
                digits[count] = data[at]
                count += 1
                power += not fraction
            else:
                power -= fraction
            at += 1
        if at < end:
            exponent = 0
            for index in range(at + 2, end):
                exponent = exponent * 10 + data[index] - ZERO
            power += -exponent if data[at + 1] == MINUS else exponent
        while count and digits[count - 1] == ZERO:
            count -= 1

        plain = -2 <= power <= 7
        point = power if plain else 1
        for place in range(min(point - 1, 0), max(count, point + 1)):
            if place == point:
                out[to] = POINT
                to += 1
            out[to] = digits[place] if 0 <= place < count else ZERO
            to += 1
        if not plain:
            out[to], out[to + 1] = _EXPONENT, MINUS
            exponent = abs(power - 1)
            to += 1 + (power < 1)
            for unit in (100, 10, 1):
                if exponent >= unit:
                    out[to] = ZERO + exponent // unit % 10
                    to += 1
    bounds[len(valid)] = to

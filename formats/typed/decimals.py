"""Connect's decimals, which are big-endian integers of any length, to and from other forms."""

import decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.kernels import Bytes, Flags, Int32s, column_of, copy_bytes, kernel, spans
from tailrace.core.schemas import DECIMAL, Schema
from tailrace.formats.json.faults import refuse
from tailrace.formats.json.scan import wide

#: The most digits in a decimal, and the largest scale of either sign.
MAX_DIGITS = 1000
DECIMAL128_DIGITS, DECIMAL256_DIGITS = 38, 76
MAX_BYTES = (10**MAX_DIGITS).bit_length() // 8 + 1

# No integer of this many bytes has more digits than a decimal128.
_NARROW_BYTES = 15
_EXACT = decimal.Context(
    prec=MAX_DIGITS, traps=[decimal.Inexact, decimal.InvalidOperation, decimal.Overflow]
)


def scale_of(schema: Schema) -> int | None:
    """None unless the schema is of a decimal with a scale in bounds."""
    if schema.name != DECIMAL or schema.type != "bytes":
        return None
    try:
        scale = int(schema.parameter("scale") or "")
    except ValueError:
        return None
    return scale if abs(scale) <= MAX_DIGITS else None


def shortest(unscaled: pa.Array) -> pa.Array:
    """Without leading bytes that only repeat the sign, as Java writes them. Raises `Rejected`."""
    data, offsets, valid = spans(unscaled)
    out, bounds = np.empty(offsets[-1] - offsets[0], np.uint8), np.zeros(len(offsets), np.int32)
    _strip_signs(data, offsets, valid, out, bounds)
    sizes = np.diff(bounds)
    reason = f"a decimal has no bytes, or more than {MAX_DIGITS} digits"
    refuse(valid & ((sizes == 0) | (sizes > MAX_BYTES)), reason)
    return column_of(pa.binary(), out, bounds, valid)


def from_words(words: np.ndarray, valid: Flags) -> pa.Array:
    """From (low, high) pairs of 64-bit words."""
    data = np.ascontiguousarray(words.view(np.uint8)[:, ::-1]).ravel()
    offsets = np.arange(0, len(data) + 1, 16, dtype=np.int32)
    return shortest(column_of(pa.binary(), data, offsets, valid))


def from_text(number: str, scale: int) -> bytes | None:
    """For numbers too wide for the kernels. None if it would be rounded or is past the limit."""
    try:
        unscaled = int(_EXACT.quantize(_EXACT.scaleb(_EXACT.create_decimal(number), scale), 1))
    except decimal.DecimalException:
        return None
    size = (~unscaled if unscaled < 0 else unscaled).bit_length() // 8 + 1
    return unscaled.to_bytes(size, signed=True)


def to_arrow_decimal(unscaled: pa.Array, kind: pa.DataType) -> pa.Array:
    """Raises `Rejected` for values with more digits than the type's precision."""
    data, offsets, valid = spans(shortest(unscaled))
    words = np.zeros((len(valid), kind.byte_width), np.uint8)
    _widen(data, offsets, words)
    bitmap = pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [bitmap, pa.py_buffer(words.ravel())]
    whole = (pa.decimal128 if pa.types.is_decimal128(kind) else pa.decimal256)(kind.precision)
    integers = pa.Array.from_buffers(whole, len(valid), buffers)
    most = 10**kind.precision - 1
    above = pc.greater(integers, pa.scalar(most, whole))
    beyond = pc.or_(above, pc.less(integers, pa.scalar(-most, whole))).fill_null(False)
    bad = beyond.to_numpy(zero_copy_only=False) | (np.diff(offsets) > kind.byte_width)
    refuse(bad, f"a decimal has more than the {kind.precision} digits of its precision")
    return pa.Array.from_buffers(kind, len(valid), buffers)


def to_text(unscaled: pa.Array, scale: int) -> pa.Array:
    """As `BigDecimal.toString`, whose rules both Arrow and Python follow."""
    unscaled = shortest(unscaled)
    if abs(scale) > DECIMAL128_DIGITS:
        long, text = unscaled.is_valid(), pa.nulls(len(unscaled), pa.string())
    else:
        long = pc.greater(pc.binary_length(unscaled), _NARROW_BYTES).fill_null(False)
        narrow = pc.if_else(long, None, unscaled) if long.true_count else unscaled
        text = to_arrow_decimal(narrow, pa.decimal128(DECIMAL128_DIGITS, scale)).cast(pa.string())
    if not long.true_count:
        return text
    integers = (int.from_bytes(raw, signed=True) for raw in unscaled.filter(long).to_pylist())
    texts = [str(decimal.Decimal(f"{integer}E{-scale}")) for integer in integers]
    return pc.replace_with_mask(text, long, pa.array(texts, pa.string()))


@kernel
def _strip_signs(data: Bytes, offsets: Int32s, valid: Flags, out: Bytes, bounds: Int32s) -> None:
    written = 0
    for row in range(len(valid)):
        if valid[row]:
            at, end = wide(offsets[row]), wide(offsets[row + 1])
            while at + 1 < end and data[at] == (0xFF if data[at + 1] >= 0x80 else 0):
                at += 1
            written = copy_bytes(out, written, data, at, end - at)
        bounds[row + 1] = written


@kernel
def _widen(data: Bytes, offsets: Int32s, words: Bytes) -> None:
    for row in range(len(words)):
        start, end = offsets[row], offsets[row + 1]
        sign = 0xFF if start < end and data[start] >= 0x80 else 0
        for place in range(words.shape[1]):
            words[row, place] = data[end - 1 - place] if place < end - start else sign

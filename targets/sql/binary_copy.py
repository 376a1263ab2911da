"""Arrow columns in the binary format of PostgreSQL's COPY."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.kernels import Bytes, Flags, Int32s, Int64s, copy_bytes, kernel, readonly, spans
from tailrace.targets.sql.session import Load
from tailrace.targets.sql.stored import DAY, Type
from tailrace.targets.sql.texts import enclosed, flags, infinite, joined, text_of, ticks

PIECE_BYTES = 1 << 20
#: PostgreSQL counts from the year 2000.
EPOCH_DAYS = 10_957
HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
_TRAILER = b"\xff\xff"
_HEX = np.array([f"{byte:02x}" for byte in range(256)], "S2")


def goes_as_text(load: Load) -> bool:
    """It must be copied to a text column, and cast from there."""
    kind = load.column.type
    if kind.family == "decimal":
        return not pa.types.is_integer(load.values.type) or kind.name == "money"
    return kind.family in ("list", "other")


def copy_data(loads: Sequence[Load]) -> Iterator[bytes | memoryview]:
    """In pieces, so that the server reads one while the next is made."""
    count = len(loads[0].values)
    step = max(1, count * PIECE_BYTES // max(1, sum(load.values.nbytes for load in loads)))
    yield HEADER
    for start in range(0, count, step):
        fields = [_field(values.slice(start, step), column.type) for column, values in loads]
        sizes = sum(np.diff(bounds) * valid + np.int64(4) for _, bounds, valid, _ in fields)
        sizes = sizes + (2 + sum(valid for _, _, valid, is_jsonb in fields if is_jsonb))
        ends = np.cumsum(sizes)
        out, at = np.empty(ends[-1], np.uint8), ends - sizes
        out[at], out[at + 1] = divmod(len(fields), 256)
        at += 2
        for field in fields:
            _put(out, at, *field)
        yield out.data
    yield _TRAILER


def _field(values: pa.Array, kind: Type) -> tuple[Bytes, Int32s, Flags, bool]:
    source = values.type
    if pa.types.is_list(source):
        values = array_text(values)
    elif kind.name == "money":
        values = text_of(values)
    if values.type in (pa.string(), pa.binary()):
        return *spans(values), kind.family == "json" and kind.name == "jsonb"
    if pa.types.is_date(source):
        fixed = _since_2000(values, EPOCH_DAYS, ">i4")
    elif pa.types.is_timestamp(source):
        fixed = _since_2000(values, EPOCH_DAYS * DAY, ">i8")
    elif pa.types.is_time(source):
        fixed = ticks(values).astype(">i8")
    elif pa.types.is_boolean(source):
        fixed = flags(values)
    else:
        numbers = values.fill_null(0).to_numpy()
        fixed = _numerics(numbers) if kind.family == "decimal" else numbers.byteswap()
    bounds = np.arange(len(values) + 1, dtype=np.int32) * np.int32(fixed.nbytes // len(values))
    return readonly(fixed), readonly(bounds, np.int32), flags(values.is_valid()).copy(), False


def _since_2000(values: pa.Array, epoch: int, kind: str) -> np.ndarray:
    counts, limits = ticks(values), np.iinfo(np.dtype(kind))
    endless = np.where(counts > 0, limits.max, limits.min)
    return np.where(infinite(values), endless, counts - epoch).astype(kind)


def _numerics(integers: np.ndarray) -> np.ndarray:
    """Count of digits, weight, sign, scale, and five digits in base 10,000."""
    words = np.empty((len(integers), 9), ">u2")
    words[:, :4] = 5, 4, 0, 0
    is_negative = integers < 0
    words[is_negative, 2] = 0x4000
    rest = integers.astype(np.uint64)
    rest = np.where(is_negative, -rest, rest)
    for place in range(8, 3, -1):
        rest, words[:, place] = np.divmod(rest, np.uint64(10_000))
    return words


def array_text(lists: pa.Array) -> pa.Array:
    items = lists.flatten()
    if pa.types.is_binary(items.type):
        data, bounds, valid = spans(items)
        buffers = [None, pa.py_buffer(bounds * 2), pa.py_buffer(_HEX[data].view(np.uint8))]
        digits = pa.Array.from_buffers(pa.string(), len(items), buffers)
        items = pc.if_else(valid, joined("\\x", digits), None)
    escaped = pc.replace_substring(pc.replace_substring(text_of(items), "\\", "\\\\"), '"', '\\"')
    return enclosed(lists, joined('"', escaped, '"').fill_null("NULL"), "{}")


@kernel
def _put(out: Bytes, at: Int64s, data: Bytes, bounds: Int32s, valid: Flags, is_jsonb: bool) -> None:
    """Add a field to each row, and move `at` past it. A jsonb starts with its version, 1."""
    for row in range(len(at)):
        here, size = at[row], np.int64(bounds[row + 1] - bounds[row])
        length = size + is_jsonb if valid[row] else -1
        for place in range(4):
            out[here + place] = (length >> (24 - 8 * place)) & 0xFF
        here += 4
        if valid[row]:
            if is_jsonb:
                out[here] = 1
                here += 1
            here = copy_bytes(out, here, data, np.int64(bounds[row]), size)  # type: ignore[arg-type]
        at[row] = here

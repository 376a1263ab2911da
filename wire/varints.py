"""The zigzag varints of records, for kernels."""

import numpy as np

from tailrace.core.kernels import Bytes, inlined


@inlined
def read_varint(data: Bytes, at: int) -> tuple[int, int]:
    """A number, and the offset after it."""
    value = np.uint64(0)
    for shift in range(0, 70, 7):
        byte = data[np.uint64(at)]
        at += 1
        value |= np.uint64(byte & 0x7F) << np.uint64(shift)
        if byte < 0x80:
            break
    return np.int64(value >> np.uint64(1)) ^ -np.int64(value & np.uint64(1)), at  # type: ignore[return-value]


@inlined
def _zigzag(number: int) -> np.uint64:
    return np.uint64((np.int64(number) << 1) ^ (np.int64(number) >> 63))


@inlined
def varint_size(number: int) -> int:
    value, size = _zigzag(number), 1
    while value > np.uint64(0x7F):
        value >>= np.uint64(7)
        size += 1
    return size


@inlined
def write_varint(out: Bytes, at: int, number: int) -> int:
    """Returns the offset after it."""
    value = _zigzag(number)
    while value > np.uint64(0x7F):
        out[np.uint64(at)] = np.uint8(value | np.uint64(0x80))
        value >>= np.uint64(7)
        at += 1
    out[np.uint64(at)] = np.uint8(value)
    return at + 1

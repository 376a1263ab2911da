"""The partition that Kafka's Java producer picks for a key."""

import numpy as np
import pyarrow as pa

from tailrace.core.kernels import Bytes, Int32s, kernel, spans

_SEED, _FACTOR, _WORD = 0x9747B28C, 0x5BD1E995, 0xFFFFFFFF


def partitions_of(keys: pa.Array, count: int) -> Int32s:
    """-1 where there is no key."""
    data, bounds, valid = spans(keys)
    return np.where(valid, _murmur2(data, bounds) % count, -1).astype(np.int32, copy=False)


@kernel
def _murmur2(data: Bytes, bounds: Int32s) -> Int32s:
    """With the sign bit cleared."""
    hashes = np.empty(len(bounds) - 1, np.int32)
    for row in range(len(hashes)):
        at, end = np.int64(bounds[row]), np.int64(bounds[row + 1])
        mixed = _SEED ^ (end - at)
        while at < end:
            word = np.int64(0)
            for place in range(min(4, int(end - at))):
                word |= np.int64(data[at + place]) << 8 * place
            if at + 4 <= end:
                word = word * _FACTOR & _WORD
                mixed = (mixed * _FACTOR ^ (word ^ word >> 24) * _FACTOR) & _WORD
            else:
                mixed = (mixed ^ word) * _FACTOR & _WORD
            at += 4
        mixed = (mixed ^ mixed >> 13) * _FACTOR & _WORD
        hashes[row] = (mixed ^ mixed >> 15) & 0x7FFFFFFF
    return hashes

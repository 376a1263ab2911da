"""Fingerprints of records, by which one log's records are found in another."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.core.kernels import Bytes, Int64s, kernel
from tailrace.core.positions import TopicPartition
from tailrace.wire.batches import LOG_APPEND_TIME, RawBatch
from tailrace.wire.cluster import Cluster
from tailrace.wire.ranges import read_ranges
from tailrace.wire.rows import open_rows

#: `digest` covers the key, the value and the headers, which take `size` bytes. `appended` is set
#: if the broker's clock may have replaced the record's time.
PRINT = np.dtype(
    [("offset", "i8"), ("time", "i8"), ("digest", "i8"), ("size", "i4"), ("appended", "?")],
    align=True,
)
Prints = NDArray[Any]
NO_PRINTS = np.empty(0, PRINT)

_FNV_BASIS, _FNV_PRIME = 0xCBF29CE484222325, 0x100000001B3


def prints_of(raw: RawBatch) -> Prints:
    parts = [NO_PRINTS]
    for rows in open_rows(raw, raw.headers):
        part = np.empty(len(rows.offsets), PRINT)
        part["offset"], part["time"] = rows.offsets, rows.timestamps
        part["digest"] = _digests(rows.plain, rows.starts, rows.ends)
        part["size"] = rows.ends - rows.starts
        part["appended"] = (raw.headers["attributes"] & LOG_APPEND_TIME).any()
        parts.append(part)
    return np.concatenate(parts)


async def read_prints(
    cluster: Cluster, ranges: Mapping[TopicPartition, range], *, committed: bool = True
) -> dict[TopicPartition, Prints]:
    parts = defaultdict(list)

    def take(raw: RawBatch) -> bool:
        parts[raw.origin].append(prints_of(raw))
        return True

    await read_ranges(cluster, ranges, take, committed=committed)
    return {tp: np.concatenate([NO_PRINTS, *parts.pop(tp, ())]) for tp in ranges}


@kernel
def _digests(plain: Bytes, starts: Int64s, ends: Int64s) -> Int64s:
    """FNV-1a."""
    digests = np.empty(len(starts), np.uint64)
    for row in range(len(starts)):
        digest = np.uint64(_FNV_BASIS)
        for byte in plain[starts[row] : ends[row]]:
            digest = (digest ^ np.uint64(byte)) * np.uint64(_FNV_PRIME)
        digests[row] = digest
    return digests.view(np.int64)

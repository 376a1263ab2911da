"""A task's share of its connector's rate limit."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncGenerator

import numpy as np

from tailrace.core.budget import MAX_TRANSFER
from tailrace.core.compute import compute
from tailrace.wire.batches import RawBatch
from tailrace.wire.columns import ALL_COLUMNS, to_records
from tailrace.wire.rows import Unreadable

#: A slice is worth this long, or is one record.
SLICE_SECONDS = 0.1
#: A fetch is worth about this long, so that partitions take turns and little memory is held.
FETCH_SECONDS = 1.0
MIN_FETCH = 1 << 10


class Throttle:
    """Cuts fetches into slices, and lets each through once it is paid for.

    It outlives shifts, or one that is shorter than a large record's wait would never deliver it.
    """

    def __init__(self, records_per_second: float | None, bytes_per_second: int | None) -> None:
        #: This task's part of the limits.
        self.share = 1.0
        self._records = records_per_second or math.inf
        self._bytes = bytes_per_second or math.inf
        self._paid_until = time.monotonic()
        self._fetch_size = MIN_FETCH

    def fetch_size(self) -> int:
        return self._fetch_size

    async def slices(self, raw: RawBatch) -> AsyncGenerator[RawBatch, None]:
        headers = raw.headers
        if not len(headers):
            yield raw
            return
        costs = np.maximum(headers["records"] / self._records, headers["size"] / self._bytes)
        costs /= self.share
        worth = FETCH_SECONDS * headers["size"].sum() / costs.sum()
        self._fetch_size = int(min(MAX_TRANSFER, max(MIN_FETCH, worth)))
        # The seconds that are due by each offset. A batch's cost is spread over its offsets.
        ends, due = headers["last"] + 1, np.cumsum(costs)
        offsets = np.column_stack([headers["base"], ends]).ravel()
        seconds = np.column_stack([np.append(0, due[:-1]), due]).ravel()
        start, opened = raw.start, -1
        while start < raw.end:
            paid = np.interp(start, offsets, seconds)
            end = max(start + 1, int(np.interp(paid + SLICE_SECONDS, seconds, offsets)))
            # A whole batch need not be opened twice, and a mirror forwards it as it is.
            if (whole := ends.searchsorted(end, "right")) and ends[whole - 1] > start:
                end = int(ends[whole - 1]) if whole < len(ends) else raw.end
            end = min(end, raw.end)
            await self._pay(float(np.interp(end, offsets, seconds) - paid))
            if opened < whole < len(ends) and headers["base"][whole] < end:
                # A batch that cannot be read is one bad record, and so must not come in slices.
                opened = whole
                if not await compute(_opens, raw.since(start).until(int(ends[whole]))):
                    end = min(raw.end, int(ends[whole]))
            yield raw.since(start).until(end)
            start = end

    async def _pay(self, seconds: float) -> None:
        """Idle time pays for two slices, or for one record that takes longer, and no more."""
        now = time.monotonic()
        due = max(self._paid_until, now - max(2 * SLICE_SECONDS, seconds)) + seconds
        await asyncio.sleep(due - now)
        self._paid_until = due


def _opens(raw: RawBatch) -> bool:
    try:
        deque(to_records(raw, ALL_COLUMNS), maxlen=0)
    except Unreadable:
        return False
    return True

"""The quick proof that a copy is its source: both read side by side, and mostly left compressed."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

import numpy as np

from tailrace.agents.verify.check import Check
from tailrace.core.compute import compute
from tailrace.core.kernels import Bytes, Int64s, kernel
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.wire.batches import (
    CODEC_MASK,
    DELETE_HORIZON,
    HEADER_SIZE,
    LOG_APPEND_TIME,
    Headers,
    RawBatch,
)
from tailrace.wire.columns import ALL_COLUMNS, to_records
from tailrace.wire.log import read_between
from tailrace.wire.rows import Unreadable

#: Batches that differ as bytes are opened at least so many records at a time.
OPENED_RECORDS = 2000


async def are_identical(
    check: Check,
    tp: TopicPartition,
    source: AsyncGenerator[RawBatch, None],
    target: TopicPartition,
    held: range,
) -> bool:
    """Whether the target's offsets `held` are the span's records, and then what follows them.

    It stops at the first difference, and says nothing of it.
    """
    span, report, ahead = check.spans[tp], check.report, 0
    if not held:
        return False
    copy = read_between(check.home, target, held.start, held.stop)
    async with aclosing(source), aclosing(copy):
        ours, theirs = _Cursor(tp, source), _Cursor(target, copy)
        while await theirs.fill():
            if check.request.until is not None and not await ours.has_any_before(span.stop):
                report.note("a second copy that lies beyond the range was not looked for")
                return True
            if not await ours.fill() or (same := await compute(_advance, ours, theirs)) is None:
                return False
            due = same[: same.searchsorted(span.stop)]
            ahead += len(same) - len(due)
            report.read(tp, due)
            report.compared(tp, due)
            report.read_back(len(same))
        if await ours.has_any_before(span.stop):
            return False
    report.explained("outside", ahead)
    return True


class _Cursor:
    def __init__(self, tp: TopicPartition, batches: AsyncGenerator[RawBatch, None]) -> None:
        self._batches = batches
        #: What comes next, and what follows that.
        self.opened, self.raw = Records.empty(tp, 0, 0), RawBatch.empty(tp, 0, 0)

    @property
    def has_any(self) -> bool:
        return bool(len(self.opened) or (len(self.raw.headers) and self.raw.start < self.raw.end))

    async def fill(self) -> bool:
        """False at the end."""
        while not self.has_any:
            if (raw := await anext(self._batches, None)) is None:
                return False
            self.raw = raw
        return True

    async def has_any_before(self, offset: int) -> bool:
        while not len(self.opened):
            if self.raw.start >= offset or not await self.fill():
                return False
            if self.raw.headers[0]["base"] >= offset:
                return False
            if (
                self.raw.headers[0]["last"] < offset
                and self.raw.headers[0]["base"] >= self.raw.start
            ):
                return True
            await compute(self.open, 1)
        return bool(self.opened.offsets[0] < offset)

    def open(self, count: int) -> None:
        """The fewest batches that hold so many records, if there are as many at hand."""
        headers = self.raw.headers
        last = min(int(headers["records"].cumsum().searchsorted(count)), len(headers) - 1)
        self.opened = next(to_records(self.raw.until(int(headers[last]["last"]) + 1), ALL_COLUMNS))
        self.raw = self.raw.since(self.opened.end)

    def take(self, count: int) -> Records:
        records = self.opened
        end = int(records.offsets[count]) if count < len(records) else records.end
        self.opened = records.between(end, records.end)
        return records.between(records.start, end)

    def pass_batches(self, count: int) -> Headers:
        passed = self.raw.headers[:count]
        self.raw = self.raw.since(int(passed[-1]["last"]) + 1)
        return passed


def _advance(ours: _Cursor, theirs: _Cursor) -> Int64s | None:
    """Compare until a side needs a fetch. Returns the source's offsets, or None if they differ."""
    same = [np.arange(0)]
    try:
        while ours.has_any and theirs.has_any:
            if not (len(ours.opened) or len(theirs.opened)):
                if count := _same_batches(*_parts(ours.raw), *_parts(theirs.raw)):
                    theirs.pass_batches(count)
                    same.append(_offsets(ours.pass_batches(count)))
                    continue
                theirs.open(OPENED_RECORDS)
            # Opening no more than the other side has lets both reach the end of a batch together.
            for side, other in ((ours, theirs), (theirs, ours)):
                if not len(side.opened) and side.has_any:
                    side.open(len(other.opened) if len(same) < 4 else OPENED_RECORDS)
            count = min(len(ours.opened), len(theirs.opened))
            records = ours.take(count)
            if not _are_same(records, theirs.take(count)):
                return None
            same.append(records.offsets)
    except Unreadable:
        return None
    return np.concatenate(same)


def _are_same(ours: Records, theirs: Records) -> bool:
    return np.array_equal(ours.timestamps, theirs.timestamps) and all(
        getattr(ours, name).equals(getattr(theirs, name)) for name in ("key", "value", "headers")
    )


def _parts(raw: RawBatch) -> tuple[Bytes, Headers]:
    """Its bytes, and its batches up to the first that lies partly outside it."""
    headers = raw.headers
    if headers[0]["base"] < raw.start:
        return raw.data, headers[:0]
    return raw.data, headers[:-1] if headers[-1]["last"] >= raw.end else headers


def _offsets(headers: Headers) -> Int64s:
    counts = headers["records"]
    return np.arange(counts.sum()) + np.repeat(headers["base"] - counts.cumsum() + counts, counts)


@kernel
def _same_batches(data: Bytes, headers: Headers, other: Bytes, others: Headers) -> int:
    """How many of the first batches have no gaps, and the same records byte for byte."""
    count = min(len(headers), len(others))
    for index in range(count):
        ours, theirs = headers[index], others[index]
        if (
            ours["size"] != theirs["size"]
            or ours["records"] != theirs["records"]
            or ours["records"] != ours["last"] - ours["base"] + 1
            or ours["base_time"] != theirs["base_time"]
            or (ours["attributes"] ^ theirs["attributes"]) & CODEC_MASK
            or (ours["attributes"] | theirs["attributes"]) & (LOG_APPEND_TIME | DELETE_HORIZON)
        ):
            return index
        body = data[ours["at"] + HEADER_SIZE : ours["at"] + ours["size"]]
        if not _are_equal(body, other[theirs["at"] + HEADER_SIZE : theirs["at"] + theirs["size"]]):
            return index
    return count


@kernel
def _are_equal(ours: Bytes, theirs: Bytes) -> bool:
    whole = len(ours) - len(ours) % 8
    words, others = ours[:whole].view(np.uint64), theirs[:whole].view(np.uint64)
    return np.array_equal(words, others) and np.array_equal(ours[whole:], theirs[whole:])

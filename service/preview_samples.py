"""Reading a few records of some partitions, outside any group."""

from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing
from typing import NamedTuple

from tailrace.core.compute import compute
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.service.offsets_site import Place, Site
from tailrace.wire import log
from tailrace.wire.admin import Edge
from tailrace.wire.batches import RawBatch
from tailrace.wire.columns import ALL_COLUMNS, to_records
from tailrace.wire.rows import Unreadable

#: Of keys, values and headers. The record that passes it is the last.
MAX_BYTES = 4 << 20


class Sample(NamedTuple):
    raw: RawBatch
    records: Records


async def spans_from(
    site: Site, partitions: list[TopicPartition], place: Place | None, limit: int
) -> dict[TopicPartition, range]:
    """What is to be read of at most `limit` partitions. No place stands for their positions."""
    earliest = await site.offsets_at(partitions, Edge.EARLIEST)
    ends = await site.offsets_at(partitions, Edge.STABLE)
    if place is Edge.STABLE:
        count = min(limit, sum(earliest[tp] < ends[tp] for tp in partitions))
        return {
            tp: await _last(site, tp, range(earliest[tp], ends[tp]), limit // count)
            for tp in [tp for tp in partitions if earliest[tp] < ends[tp]][:limit]
        }
    starts = await site.offsets_at(partitions, site.link.first_edge if place is None else place)
    if place is None:
        positions = await site.positions(partitions)
        starts |= {tp: at.offset for tp, at in positions.items() if not at.is_reset}
    spans = ((tp, range(max(starts[tp], earliest[tp]), ends[tp])) for tp in partitions)
    return dict([(tp, span) for tp, span in spans if span][:limit])


async def _last(site: Site, tp: TopicPartition, whole: range, count: int) -> range:
    """Markers, aborted records and compaction leave offsets with no record."""
    width = count
    while True:
        span, offsets = whole[-width:], []
        async with aclosing(log.read_between(site.source, tp, span.start, span.stop)) as batches:
            async for raw in batches:
                offsets += await compute(_offsets, raw)
                del offsets[:-count]
        if len(offsets) == count or span == whole:
            return range(offsets[0], whole.stop) if offsets else range(0)
        width *= 8


def _offsets(raw: RawBatch) -> list[int]:
    return [offset for records in to_records(raw, ()) for offset in records.offsets.tolist()]


class Sampler:
    def __init__(self, site: Site, limit: int) -> None:
        self._site = site
        self._records_left, self._bytes_left = limit, MAX_BYTES
        #: How many more the present partition may give.
        self._share = 0
        self.notes: list[str] = []

    async def samples(self, spans: Mapping[TopicPartition, range]) -> AsyncGenerator[Sample, None]:
        """The partitions share the limit. The shortest come first, and leave what they lack."""
        for done, (tp, span) in enumerate(sorted(spans.items(), key=lambda item: len(item[1]))):
            self._share = self._records_left // (len(spans) - done)
            reading = log.read_between(self._site.source, tp, span.start, span.stop)
            async with aclosing(reading) as batches:
                while self._wants_more and (raw := await anext(batches, None)) is not None:
                    for sample in await compute(list, self._take(raw)):
                        yield sample
        if self._bytes_left <= 0:
            self.notes.append(f"reading stopped after {MAX_BYTES >> 20} MiB of records")

    @property
    def _wants_more(self) -> bool:
        return self._share > 0 and self._bytes_left > 0

    def _take(self, raw: RawBatch) -> Iterator[Sample]:
        try:
            for records in to_records(raw, ALL_COLUMNS):
                if len(taken := self._within_limits(records)):
                    yield Sample(raw.since(taken.start).until(taken.end), taken)
                if not self._wants_more:
                    return
        except Unreadable as batch:
            self._share = 0
            self.notes.append(f"{batch}, so that partition is shown no further")

    def _within_limits(self, records: Records) -> Records:
        end = records.start
        for offset in records.offsets[: self._share].tolist():
            if self._wants_more:
                end = offset + 1
                self._share -= 1
                self._records_left -= 1
                self._bytes_left -= records.between(offset, end).nbytes
        return records.between(records.start, end)

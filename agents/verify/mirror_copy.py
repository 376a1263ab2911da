"""One partition that a mirror writes, compared with the records that one source partition sent."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager

import numpy as np

from tailrace.agents.verify.check import Check
from tailrace.agents.verify.keyed import Keyed
from tailrace.agents.verify.prints import Prints, of_column, of_rows
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal
from tailrace.core.kernels import Flags, Int64s
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.batches import LOG_APPEND_TIME, RawBatch
from tailrace.wire.columns import ALL_COLUMNS, to_records
from tailrace.wire.log import read_between
from tailrace.wire.rows import open_rows


def offsets_of(raw: RawBatch) -> Int64s:
    return np.concatenate([np.arange(0), *(rows.offsets for rows in open_rows(raw, raw.headers))])


async def opened(share: Records | RawBatch) -> AsyncGenerator[Records, None]:
    pieces = to_records(share, ALL_COLUMNS) if isinstance(share, RawBatch) else iter([share])
    while (records := await compute(next, pieces, None)) is not None:
        yield records


class Copy:
    def __init__(
        self,
        check: Check,
        tp: TopicPartition,
        target: TopicPartition,
        is_compacted: bool | None,
        is_shared: bool,
        since: int | None,
    ) -> None:
        """`is_compacted` is None if that is not known."""
        #: How many records have been read from it.
        self.count = 0
        self._check, self._tp, self._target = check, tp, target
        self._is_compacted, self._is_shared, self._since = is_compacted, is_shared, since
        self._has_times = True

    @property
    def may_compact(self) -> bool:
        return self._is_compacted is not False

    async def locate(self) -> range:
        """Its offsets as they are now, up to any open transaction."""
        home, target = self._check.home, self._target
        topic = (await home.refresh([target.topic])).get(target.topic)
        if target.topic in home.denied:
            raise Fatal(f"there is no right to read topic {target.topic}")
        if not (topic and target.partition in topic.leaders):
            return range(0)
        end = await self._offset(Edge.STABLE)
        start = await self._offset(Edge.EARLIEST if self._since is None else self._since)
        return range(end if start < 0 else start, end)

    @asynccontextmanager
    async def comparing(self) -> AsyncIterator[None]:
        check, tp, name = self._check, self._tp, self._target.topic
        await self._look_at_times()
        self._order = check.in_order(tp, name)
        # Compaction excuses any record but the last of its key.
        self._lasts = Keyed(check.report, is_log=True)
        if self._is_shared:
            self._order.others = "foreign"
        async with self._lasts, self._order:
            yield
            self._order.lacks = "compacted" if self.may_compact else None
            self._lasts.is_needed = self.may_compact
        gone = check.report.tallies[tp].absent["compacted"] - check.report.having("missing", tp)
        if gone and self._is_compacted is None:
            why = f"these are not in {name}, and there is no right to see whether it is compacted"
            check.report.unchecked(why, tp, gone)
        if self.may_compact and self._order.foreign:
            why = f"others write to the compacted topic {name}, and may have replaced these"
            check.report.doubt(why, tp, problems=["missing"])

    def expect(self, records: Records, is_due: bool) -> None:
        prints = self._prints(records)
        self._order.expect(records.offsets, prints, is_due)
        if self.may_compact:
            keys, name = of_column(records.key), self._target.topic
            deletes = _tombstones(records)
            self._lasts.expect(self._tp, records.offsets, keys, prints, is_due, name, deletes)

    async def read(self) -> None:
        held = await self.locate()
        await self._read(held)
        if self.may_compact:  # What has come since may have displaced some of that.
            await self._read(range(held.stop, (await self.locate()).stop))
        if held.stop and (first := await self._offset(Edge.EARLIEST)) >= held.start:
            self._order.expired = first

    async def _read(self, held: range) -> None:
        if not held:
            return
        batches = read_between(self._check.home, self._target, held.start, held.stop)
        async with aclosing(batches):
            async for raw in batches:
                await compute(self._take, raw)

    def _take(self, raw: RawBatch) -> None:
        for records in to_records(raw, ALL_COLUMNS):
            self.count += len(records)
            if self._is_compacted is None and records.key.null_count:
                self._is_compacted = False  # A compacted topic takes no record without a key.
            self._order.found(prints := self._prints(records))
            if self.may_compact:
                self._lasts.found(of_column(records.key), prints, deletes=_tombstones(records))

    def _prints(self, records: Records) -> Prints:
        columns = {"key": records.key, "value": records.value, "headers": records.headers}
        return of_rows(columns | ({"time": records.timestamps} if self._has_times else {}))

    async def _look_at_times(self) -> None:
        if not (held := await self.locate()):
            return
        batches = read_between(self._check.home, self._target, held.start, held.stop)
        async with aclosing(batches):
            async for raw in batches:
                if len(raw.headers):
                    self._has_times = not (raw.headers["attributes"] & LOG_APPEND_TIME).any()
                    break
        if not self._has_times:
            name = self._target.topic
            self._check.report.note(f"{name} sets its own timestamps, so those were not compared")

    async def _offset(self, edge: Edge | int) -> int:
        return (await list_offsets(self._check.home, [self._target], edge))[self._target]


def _tombstones(records: Records) -> Flags:
    return np.asarray(records.value.is_null())

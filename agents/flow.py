"""Batches on their way from the fetcher to a job: opened, converted and counted."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager

from tailrace.agents.conversion import Conversion
from tailrace.agents.ledger import Ledger
from tailrace.core import metrics
from tailrace.core.budget import Account
from tailrace.core.compute import compute
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.wire.batches import RawBatch
from tailrace.wire.columns import to_records
from tailrace.wire.fetch import Fetcher


class Flow:
    """Prepares the next batch while the job works on the one before."""

    def __init__(
        self,
        connector: str,
        fetcher: Fetcher,
        conversion: Conversion | None,
        ledger: Ledger,
        memory: Account,
        stop_at: Mapping[TopicPartition, int] | None,
    ) -> None:
        """With `stop_at`, the flow ends when each partition has reached its offset there."""
        #: No more batches will come, and the error that is the reason, if any.
        self.has_ended = False
        self.error: Exception | None = None
        self._bytes_read = metrics.BYTES_READ.labels(connector)
        self._fetcher = fetcher
        self._conversion = conversion
        self._ledger = ledger
        self._memory = memory
        self._stop_at = None if stop_at is None else dict(stop_at)
        self._ready: asyncio.Queue[tuple[Records | RawBatch, int] | None] = asyncio.Queue(1)
        self._lent = 0

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        pump = asyncio.create_task(self._pump())
        try:
            yield
        finally:
            pump.cancel()
            await asyncio.gather(pump, return_exceptions=True)

    async def next(self, timeout: float) -> Records | RawBatch | None:
        """The next batch, if one comes in time. The one before counts as freed."""
        self._memory.add(-self._lent)
        self._lent = 0
        try:
            async with asyncio.timeout(timeout):
                item = await self._ready.get()
        except TimeoutError:
            return None
        if item is None:
            self.has_ended = True
            return None
        batch, self._lent = item
        return batch

    async def _pump(self) -> None:
        try:
            async with aclosing(self._fetcher.batches()) as batches:
                async for raw in batches:
                    await self._take(raw)
                    if self._stop_at == {}:
                        break
        except Exception as error:
            self.error = error
        await self._ready.put(None)

    async def _take(self, raw: RawBatch) -> None:
        self._bytes_read.inc(len(raw.data))
        if self._stop_at is not None:
            if raw.origin not in self._stop_at:
                return
            raw = raw.until(self._stop_at[raw.origin])
            if raw.end == self._stop_at[raw.origin]:
                del self._stop_at[raw.origin]
                self._fetcher.drop(raw.origin)
        if self._conversion is None:
            await self._offer(raw, raw.epoch, len(raw.data))
            return
        pieces = map(self._conversion, to_records(raw, self._conversion.converters))
        end = raw.start
        while end < raw.end:
            records, error = await compute(pieces.__next__)
            await self._offer(records, raw.epoch, records.nbytes)
            if error:
                raise error
            end = records.end

    async def _offer(self, batch: Records | RawBatch, epoch: int, size: int) -> None:
        self._ledger.delivering(batch.origin, batch.end, epoch, len(batch))
        self._memory.add(size)
        await self._ready.put((batch, size))

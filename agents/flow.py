"""Batches on their way from the fetcher to a job: opened, converted and counted."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager

from tailrace.agents.intake import Intake, Prepared
from tailrace.agents.ledger import Ledger
from tailrace.agents.link import Screen
from tailrace.agents.throttle import Throttle
from tailrace.core import metrics
from tailrace.core.budget import Account
from tailrace.core.holds import Held
from tailrace.core.positions import TopicPartition
from tailrace.wire.batches import RawBatch
from tailrace.wire.fetch import Fetcher


class Flow:
    """Prepares the next batch while the job works on the one before."""

    def __init__(
        self,
        connector: str,
        fetcher: Fetcher,
        intake: Intake,
        ledger: Ledger,
        memory: Account,
        limits: Mapping[TopicPartition, int],
        is_finite: bool,
        screen: Screen | None,
        hold: Callable[[Held], None],
        throttle: Throttle | None,
    ) -> None:
        """A partition in `limits` is read up to that offset. A finite flow ends when all are."""
        #: No more batches will come, and the error that is the reason, if any.
        self.has_ended = False
        self.error: Exception | None = None
        self._bytes_read = metrics.BYTES_READ.labels(connector)
        self._records_read = metrics.RECORDS_READ.labels(connector)
        self._throttle = throttle
        self._fetcher = fetcher
        self._intake = intake
        self._ledger = ledger
        self._memory = memory
        self._limits = limits
        self._unfinished = set(limits)
        self._is_finite = is_finite
        self._ready: asyncio.Queue[Prepared | None] = asyncio.Queue(1)
        self._lent = self._taken = 0
        self._screen = screen
        self._hold = hold
        self._dropped: set[TopicPartition] = set()
        self._wait: asyncio.Timeout | None = None

    def drop(self, tp: TopicPartition) -> None:
        """Prepare no more of a partition. One batch may be ready already."""
        self._dropped.add(tp)
        self._fetcher.drop(tp)

    def has_passed(self, batches: int) -> bool:
        """Whether the job has been given this many of the fetcher's batches."""
        return self._taken - self._ready.qsize() >= batches

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        pump = asyncio.create_task(self._pump())
        try:
            yield
        finally:
            pump.cancel()
            await asyncio.gather(pump, return_exceptions=True)

    async def next(self, timeout: float) -> Prepared | None:
        """The next batch, if one comes in time. The one before counts as freed."""
        self._memory.add(-self._lent)
        self._lent = 0
        try:
            async with asyncio.timeout(timeout) as self._wait:
                item = await self._ready.get()
        except TimeoutError:
            return None
        finally:
            self._wait = None
        if item is None:
            self.has_ended = True
            return None
        self._lent = item.nbytes
        self._records_read.inc(len(item.batch))
        return item

    def wake(self) -> None:
        """End the wait of `next`, if it is waiting."""
        if self._wait and not self._wait.expired():
            self._wait.reschedule(0)

    async def _pump(self) -> None:
        try:
            async with aclosing(self._fetcher.batches()) as batches:
                async for raw in batches:
                    try:
                        if raw.origin not in self._dropped:
                            await self._take(await self._screen(raw) if self._screen else raw)
                    except Held as held:
                        self._hold(held)
                    self._taken += 1
                    if self._is_finite and not self._unfinished:
                        break
        except Exception as error:
            self.error = error
        await self._ready.put(None)

    async def _take(self, raw: RawBatch) -> None:
        self._bytes_read.inc(len(raw.data))
        if raw.origin in self._limits:
            if raw.origin not in self._unfinished:
                return
            raw = raw.until(self._limits[raw.origin])
            if raw.end == self._limits[raw.origin]:
                self._unfinished.remove(raw.origin)
                self._fetcher.drop(raw.origin)
        if not self._throttle:
            await self._prepare(raw)
            return
        async with aclosing(self._throttle.slices(raw)) as slices:
            async for piece in slices:
                if raw.origin in self._dropped:
                    return
                await self._prepare(piece)

    async def _prepare(self, raw: RawBatch) -> None:
        async with aclosing(self._intake.prepare(raw)) as pieces:
            async for prepared in pieces:
                batch = prepared.batch
                self._ledger.delivering(batch.origin, batch.end, raw.epoch, len(batch))
                self._memory.add(prepared.nbytes)
                await self._ready.put(prepared)
                if prepared.stop:
                    # Delivering it fails the task. Until then, nothing may pass the bad record.
                    await asyncio.Future()

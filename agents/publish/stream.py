"""Publishing input that is read once, from its start to its end."""

import asyncio
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from tailrace.agents.publish.sending import TRANSACTIONAL_PREFIX, Packed, Sender, prepare
from tailrace.config.worker import WorkerSettings
from tailrace.core.concurrency import beside
from tailrace.core.errors import TailraceError
from tailrace.formats.publish.blocks import Block, Failed
from tailrace.formats.publish.encoder import Encoder
from tailrace.targets.publish.destination import Destination, producer_client
from tailrace.targets.publish.settings import PublishSettings
from tailrace.wire.cluster import Cluster
from tailrace.wire.publishing import Undecided, publisher

COMMIT_SECONDS = 0.5
MAX_AHEAD, MAX_FAILURES_KEPT = 4, 1000


@dataclass
class Outcome:
    published: int = 0
    failed: int = 0
    #: The first thousand.
    failures: list[Failed] = field(default_factory=list)
    #: Every row that starts before this line is published, or among those that failed.
    next_line: int = 1
    #: Why it stopped before the end of the input.
    error: str | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def is_ok(self) -> bool:
        return not (self.failed or self.error)


class Stream:
    def __init__(
        self,
        settings: PublishSettings,
        worker: WorkerSettings,
        outcome: Outcome,
        on_failure: Callable[[Failed], None],
        on_progress: Callable[[Outcome], None],
    ) -> None:
        self._settings = settings
        self._worker = worker
        self._outcome = outcome
        self._on_failure = on_failure
        self._on_progress = on_progress
        self._encoder = Encoder(settings, settings.topic)
        #: Blocks in the making, in order, and then None or why there are no more.
        self._ahead: asyncio.Queue[asyncio.Future[Packed] | Exception | None] = asyncio.Queue(
            MAX_AHEAD
        )
        self._is_unclear = False

    async def run(self, blocks: Iterator[Block]) -> None:
        """What stops it is told in the outcome."""
        settings, outcome = self._settings, self._outcome
        name = TRANSACTIONAL_PREFIX + secrets.token_hex(8) if settings.transactions else None
        self._on_progress(outcome)
        try:
            with Cluster(producer_client(settings, self._worker), "tailrace-publish") as cluster:
                destination = Destination(cluster, settings, self._worker)
                await destination.prepare([settings.topic])
                async with publisher(cluster, name, settings.patience, atomic=False) as producer:
                    await beside(self._send(Sender(producer)), self._read(blocks, destination))
        except TailraceError as error:
            self._is_unclear |= isinstance(error, Undecided)
            outcome.error = str(error)
        finally:
            outcome.notes += self._encoder.notes
            if self._is_unclear:
                outcome.notes.append(f"some rows from line {outcome.next_line} on may be published")
            while not self._ahead.empty():
                if isinstance(left := self._ahead.get_nowait(), asyncio.Future):
                    left.cancel()

    async def _read(self, blocks: Iterator[Block], destination: Destination) -> None:
        try:
            while (block := await _next_of(blocks)) is not None:
                packing = asyncio.create_task(prepare(block, self._encoder, destination))
                packing.add_done_callback(lambda done: done.cancelled() or done.exception())
                await self._ahead.put(packing)
                if not self._encoder.is_settled:
                    await asyncio.wait([packing])
        except Exception as error:
            await self._ahead.put(error)
        await self._ahead.put(None)
        await asyncio.Event().wait()

    async def _send(self, sender: Sender) -> None:
        sent: list[Packed] = []
        due = None
        while True:
            try:
                async with asyncio.timeout(due and max(0, due - time.monotonic())):
                    item = await self._ahead.get()
            except TimeoutError:
                await self._commit(sender, sent)
                due = None
                continue
            if isinstance(item, asyncio.Future):
                await asyncio.wait([item])
            error = item.exception() if isinstance(item, asyncio.Future) else item
            if item is None or error:
                await self._commit(sender, sent)
                if error:
                    raise error
                return
            assert isinstance(item, asyncio.Future)
            due = due or time.monotonic() + COMMIT_SECONDS
            self._is_unclear = not sender.producer.is_atomic
            await sender.send(item.result().batches)
            sent.append(item.result()._replace(batches=[]))
            if not self._settings.is_async or time.monotonic() >= due:
                await self._commit(sender, sent)
                due = None

    async def _commit(self, sender: Sender, sent: list[Packed]) -> None:
        if not sent:
            return
        committing = asyncio.create_task(self._conclude(sender, sent, *await sender.flush()))
        try:
            await asyncio.shield(committing)
        except asyncio.CancelledError:
            # Kafka may commit all the same, and the caller must learn where to go on from.
            with suppress(TailraceError):
                await committing
            raise

    async def _conclude(
        self, sender: Sender, sent: list[Packed], count: int, refused: list[Failed]
    ) -> None:
        outcome = self._outcome
        self._is_unclear = True
        await sender.producer.commit()
        self._is_unclear = False
        outcome.published += count
        outcome.next_line = max(outcome.next_line, sent[-1].end)
        failures = sorted([*refused, *(each for packed in sent for each in packed.failures)])
        outcome.failed += len(failures)
        outcome.failures += failures[: MAX_FAILURES_KEPT - len(outcome.failures)]
        sent.clear()
        for failure in failures:
            self._on_failure(failure)
        self._on_progress(outcome)


async def _next_of(blocks: Iterator[Block]) -> Block | None:
    """On a daemon thread: a read of a silent pipe must not keep the process from ending."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[Block | None] = loop.create_future()

    def read() -> None:
        try:
            settle = partial(future.set_result, next(blocks, None))
        except Exception as error:
            settle = partial(future.set_exception, error)
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(lambda: future.done() or settle())

    threading.Thread(target=read, daemon=True).start()
    return await future

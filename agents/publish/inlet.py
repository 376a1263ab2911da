"""Publishing requests. Those that wait together share a transaction."""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from tailrace.agents.publish.sending import TRANSACTIONAL_PREFIX, Packed, Sender, prepare
from tailrace.agents.publish.stream import Outcome
from tailrace.config.worker import WorkerSettings
from tailrace.core import metrics
from tailrace.core.errors import Fatal, Fenced, TailraceError, Transient
from tailrace.formats.publish.blocks import Block
from tailrace.formats.publish.encoder import Encoder
from tailrace.targets.publish.destination import Destination, producer_client
from tailrace.targets.publish.settings import PublishSettings
from tailrace.wire.cluster import Cluster
from tailrace.wire.publishing import Publisher, Undecided, publisher

IDLE_SECONDS = 30.0
MAX_WAITING = 64
#: A broker remembers each transactional id for days, so a worker uses its own again.
_PROCESS = secrets.token_hex(8)


class Unfit(Fatal):
    """A request's records, as a whole, do not fit the connector's settings."""


@dataclass
class _Request:
    block: Block
    answer: asyncio.Future[Outcome] = field(default_factory=asyncio.Future)

    def end(self, result: Outcome | Exception) -> None:
        if self.answer.done():
            return
        if isinstance(result, Exception):
            self.answer.set_exception(result)
        else:
            self.answer.set_result(result)


class Inlet:
    """One connector's connections on this worker. `on_end` is called as it stops taking any."""

    def __init__(
        self,
        settings: PublishSettings,
        worker: WorkerSettings,
        revision: int,
        on_end: Callable[[], object],
    ) -> None:
        self._settings = settings
        self._worker = worker
        self._id = f"{TRANSACTIONAL_PREFIX}{_PROCESS}-{revision}-{settings.name}"
        self._on_end = on_end
        self._waiting: list[_Request] = []
        self._taken: list[_Request] = []
        self._has_work = asyncio.Event()
        self._may_show = False
        self._registry = Encoder(settings, settings.topic).avro
        self._running = asyncio.create_task(self._run())

    async def publish(self, block: Block) -> Outcome:
        """Returns once Kafka has the records. Unless it raises `Undecided`, an error means none."""
        if len(self._waiting) >= MAX_WAITING:
            raise Transient(f"{MAX_WAITING} requests are waiting for Kafka: try again later")
        self._waiting.append(request := _Request(block))
        self._has_work.set()
        return await request.answer

    async def _run(self) -> None:
        while self._waiting or await self._await_work():
            try:
                await self._serve()
            except Exception as error:
                cause = Transient(str(error)) if isinstance(error, Fenced) else error
                for request in self._taken:
                    request.end(Undecided(str(error)) if self._may_show else cause)
                # With no way to Kafka, those behind would each wait as long again.
                for request in self._waiting:
                    request.end(Transient(str(error)) if isinstance(error, Undecided) else cause)
                self._taken, self._waiting, self._may_show = [], [], False
        self._on_end()

    async def _await_work(self) -> bool:
        self._has_work.clear()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_work.wait(), IDLE_SECONDS)
        return bool(self._waiting)

    async def _serve(self) -> None:
        settings, name = self._settings, self._id if self._settings.transactions else None
        client_id = f"connector-producer-{settings.name}-0"
        with Cluster(producer_client(settings, self._worker), client_id) as cluster:
            destination = Destination(cluster, settings, self._worker)
            await destination.prepare([settings.topic])
            async with publisher(cluster, name, settings.patience, atomic=bool(name)) as producer:
                while self._waiting or await self._await_work():
                    self._taken, self._waiting = self._waiting, []
                    await self._publish(await self._pack(destination), producer)

    async def _pack(self, destination: Destination) -> list[tuple[_Request, Packed]]:
        ready = []
        for request in self._taken:
            encoder = Encoder(self._settings, self._settings.topic, self._registry, is_stored=True)
            try:
                packed = await prepare(request.block, encoder, destination)
            except TailraceError as error:
                request.end(Unfit(str(error)) if isinstance(error, Fatal) else error)
                continue
            if packed.failures and self._settings.tolerance == "none":
                request.end(Outcome(0, len(packed.failures), packed.failures))
            else:
                ready.append((request, packed))
        return ready

    async def _publish(self, ready: list[tuple[_Request, Packed]], producer: Publisher) -> None:
        outcomes, spoilt = [], []
        for request, packed in ready:
            self._may_show = not producer.is_atomic
            sender = Sender(producer)
            await sender.send(packed.batches)
            count, refused = await sender.flush()
            failures = sorted([*packed.failures, *refused])
            outcomes.append(Outcome(count, len(failures), failures))
            if refused and producer.is_atomic and self._settings.tolerance == "none":
                request.end(Outcome(0, len(failures), failures))
                spoilt.append(request)
        if spoilt:
            await producer.abort()
            return await self._publish([e for e in ready if not e[0].answer.done()], producer)
        self._may_show = True
        await producer.commit()
        self._may_show = False
        for (request, _), outcome in zip(ready, outcomes, strict=True):
            request.end(outcome)
            metrics.RECORDS_COMMITTED.labels(self._settings.name).inc(outcome.published)
            metrics.LAST_COMMIT.labels(self._settings.name).set(time.time())
        return None

"""Following a file: each stretch of it commits in one transaction with the mark after it."""

import asyncio
import logging
import time
from contextlib import closing
from functools import partial

from tailrace.agents.chores import backoff
from tailrace.agents.health import MAX_PROBLEMS, Health
from tailrace.agents.publish.file_stream import encode_lines
from tailrace.agents.publish.marks import commit_marks, read_marks, sole_writer
from tailrace.agents.publish.sending import Encode, Sender, prepare
from tailrace.config.worker import WorkerSettings
from tailrace.core import metrics
from tailrace.core.errors import Fatal, Fenced, Transient
from tailrace.core.plugins import on_plugin_thread
from tailrace.formats.publish.blocks import BLOCK_BYTES, Failed
from tailrace.formats.publish.encoder import Encoder
from tailrace.formats.publish.inputs import format_of
from tailrace.formats.publish.settings import RecordSettings
from tailrace.targets.publish.destination import Destination, producer_client
from tailrace.targets.publish.file_stream import FileStreamSettings
from tailrace.targets.publish.files import Files
from tailrace.targets.publish.settings import PublishSettings
from tailrace.targets.publish.tail import Mark, Stretch, Tail
from tailrace.wire.cluster import Cluster
from tailrace.wire.publishing import Publisher

POLL_SECONDS = 0.2

log = logging.getLogger(__name__)

Settings = PublishSettings | FileStreamSettings


async def follow(settings: Settings, worker: WorkerSettings, health: Health) -> None:
    """For ever. After any fault it starts again from the stored mark."""
    if not settings.file:
        await asyncio.Event().wait()
    follower = _Follower(settings, worker, health)
    while True:
        try:
            await follower.run()
        except (Transient, Fenced) as error:
            kind = "fenced" if isinstance(error, Fenced) else "transient"
            metrics.FAULTS.labels(settings.name, kind).inc()
            health.set("kafka", str(error))
            follower.faults += 1
            await asyncio.sleep(backoff(follower.faults))


class _Follower:
    def __init__(self, settings: Settings, worker: WorkerSettings, health: Health) -> None:
        #: Since all was last well.
        self.faults = 0
        self._settings = settings
        self._worker = worker
        self._health = health
        self._path = settings.file or ""
        self._encode: Encode
        self._destination: Destination
        self._stored: Mark
        self._unknown: tuple[tuple[str, object], ...] = ()

    async def run(self) -> None:
        settings, worker = self._settings, self._worker
        client_id = f"connector-producer-{settings.name}-0"
        with Cluster(producer_client(settings, worker), client_id) as cluster:
            self._destination = Destination(cluster, settings, worker)
            async with sole_writer(cluster, settings) as producer:
                mark = (await read_marks(cluster, settings.name)).get(self._path, Mark())
                self._stored, self._unknown = mark._replace(unknown=()), mark.unknown
                self._encode, form, keys = await self._choose_formats()
                with closing(Tail(Files(self._path, worker), form, keys, self._stored)) as tail:
                    while True:
                        await self._step(tail, producer)
                        self.faults = 0
                        self._health.set("kafka", None)

    async def _choose_formats(self) -> tuple[Encode, str, RecordSettings]:
        settings = self._settings
        if isinstance(settings, FileStreamSettings):
            steps = await on_plugin_thread(settings.steps, self._worker)
            return partial(encode_lines, steps, settings.topic), "lines", RecordSettings()
        is_resumed = bool(self._stored.position or self._stored.left)
        encoder = Encoder(settings, settings.topic, is_stored=True, is_resumed=is_resumed)
        return encoder, format_of(self._path, settings), settings

    async def _step(self, tail: Tail, producer: Publisher) -> None:
        start, stretch, bad = self._stored.position, await self._read(tail), None
        if stretch is None or stretch.mark == self._stored:
            await asyncio.sleep(POLL_SECONDS)
            return
        while stretch and (found := await self._publish(stretch, producer)):
            bad, stretch = found, await self._read(tail, found.line)
        if bad:
            advice = "correct it, move the offset past it, or set errors.tolerance=all"
            raise Fatal(f"line {bad.line} of {self._path}: {bad.reason}; {advice}")
        assert stretch
        tail.advance(stretch)
        # A busy writer would otherwise get a transaction for every few lines.
        if 0 < stretch.mark.position - start < BLOCK_BYTES // 4:
            await asyncio.sleep(POLL_SECONDS)

    async def _read(self, tail: Tail, before_line: int | None = None) -> Stretch | None:
        try:
            stretch = await asyncio.to_thread(tail.read, before_line)
        except OSError as error:
            self._health.set("file", f"cannot read {self._path}: {error.strerror}")
            return None
        except Fatal as error:
            raise Fatal(f"cannot follow {self._path}: {error}") from None
        self._health.set("file", None if stretch else f"waiting for {self._path} to exist")
        return stretch

    async def _publish(self, stretch: Stretch, producer: Publisher) -> Failed | None:
        """Or else nothing, and return the first row that is bad and not tolerated."""
        name, is_strict = self._settings.name, self._settings.tolerance == "none"
        count, failures = 0, list[Failed]()
        if stretch.block:
            batches, failures, _ = await prepare(stretch.block, self._encode, self._destination)
            if failures and is_strict:
                return failures[0]
            sender = Sender(producer)
            await sender.send(batches)
            count, refused = await sender.flush()
            if refused and is_strict:
                await producer.abort()
                return refused[0]
            failures = sorted([*failures, *refused])
        mark = stretch.mark._replace(unknown=self._unknown)
        await commit_marks(producer, name, {self._path: mark})
        self._stored = stretch.mark
        metrics.RECORDS_COMMITTED.labels(name).inc(count)
        metrics.LAST_COMMIT.labels(name).set(time.time())
        if failures:
            metrics.RECORDS_SKIPPED.labels(name, "TASK_PUT").inc(len(failures))
            for start in range(0, len(failures), MAX_PROBLEMS):
                some = failures[start : start + MAX_PROBLEMS]
                told = "; ".join(f"line {line}: {reason}" for line, reason in some)
                log.warning("Connector %s skips in %s %s", name, self._path, told)
        return None

"""The archive job: topics to files in an object store, each record exactly once."""

import logging
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Any, TypeVar

from tailrace.agents.job import Connector, Task
from tailrace.core.compute import compute
from tailrace.core.errors import Rejected
from tailrace.core.events import Assigned, Batch, Drain, Event, Revoked, Tick
from tailrace.core.positions import Position, TopicPartition
from tailrace.core.records import Records
from tailrace.targets.objects.base import ArchiveSettings
from tailrace.targets.objects.cut import Cut, check_timestamps
from tailrace.targets.objects.labels import Labels
from tailrace.targets.objects.store import Store
from tailrace.targets.objects.uploads import PARTS_IN_FLIGHT, Uploader
from tailrace.targets.objects.writer import CutWriter
from tailrace.targets.s3.settings import S3Settings

log = logging.getLogger(__name__)

S = TypeVar("S", bound=ArchiveSettings)

#: When memory is short, the largest cuts go out together until this share of it is free.
RELIEF_SHARE = 0.25


async def archive(task: Task[S], events: AsyncIterable[Event]) -> AsyncGenerator[Any, None]:
    settings = task.settings
    if settings.file_format().is_wrapped and not settings.naming().shows_suffix:
        _warn_of_plain_names(settings.name, settings.naming().suffix)
    async with settings.open_store() as store:
        archiver = Archiver(task, store)
        try:
            async for event in events:
                try:
                    await archiver.handle(event)
                except Rejected as rejected:
                    yield rejected
                else:
                    yield event
        finally:
            await archiver.abort()


@cache
def _warn_of_plain_names(connector: str, suffix: str) -> None:
    log.warning(
        "Connector %s writes compressed files whose names do not end in %s, so many readers will "
        "take them for plain text. Set file.compression.type, or end the template with the suffix",
        connector,
        suffix,
    )


class Archiver:
    """The open cut of each partition of one task, and when and how cuts are published."""

    def __init__(self, task: Task[S], store: Store) -> None:
        self._task: Task[Any] = task
        self._store = store
        self._uploader = Uploader(store, topics_may_merge=task.settings.topics_may_merge)
        self._naming = task.settings.naming()
        self._files = task.settings.file_format()
        self._interval = (task.settings.flush_interval_ms or task.worker.flush_interval_ms) / 1000
        self._flushed_at = task.clock()
        self._now = self._read_clock()
        self._writers: dict[TopicPartition, CutWriter] = {}
        self._sizes: dict[TopicPartition, int] = {}

    async def handle(self, event: Event) -> None:
        match event:
            case Assigned(positions):
                self._files = self._files.assigned(event)
                self._inherit(positions)
            case Batch(records):
                check_timestamps(self._naming, records)
                await self._follow_clock()
                await self._write(records)
            case Tick():
                await self._follow_clock()
                if not 0 <= self._task.clock() - self._flushed_at < self._interval:
                    await self._flush()
            case Drain():
                await self._flush()
            case Revoked():
                return
        await self._keep_to_budget()

    async def abort(self) -> None:
        await self._uploader.abort()

    async def _publish(self, writers: list[CutWriter]) -> None:
        """The order that makes delivery exactly once: store unseen, announce, show, commit."""
        if not writers:
            return
        await compute(_close, writers)
        drafts = [draft for writer in writers for draft in writer.drafts.values()]
        self._uploader.check_names(drafts)
        await self._uploader.send_parts(drafts)
        await self._uploader.settle()
        new = [writer.cut for writer in writers if writer.drafts and not writer.cut.inherited]
        if new:
            await self._task.positions.announce({cut.origin: cut.announcement() for cut in new})
        await self._uploader.complete(drafts)
        ends = {writer.cut.origin: writer.cut.reached for writer in writers}
        await self._task.positions.commit(ends)
        for origin in ends:
            del self._writers[origin], self._sizes[origin]

    def _inherit(self, positions: Mapping[TopicPartition, Position]) -> None:
        for origin, position in positions.items():
            if position.pending:
                self._open(Cut.inherit(self._naming, origin, position.pending))

    def _open(self, cut: Cut) -> CutWriter:
        writer = CutWriter(cut, self._files, self._store)
        self._writers[cut.origin] = writer
        return writer

    async def _write(self, records: Records) -> None:
        """Only the batch's first cut can be inherited, so a rejection precedes any keeping."""
        origin, labels = records.origin, await self._labels(records)
        while True:
            writer = self._writers.get(origin) or self._open(Cut(self._naming, origin, self._now))
            await compute(writer.write, records, labels)
            await self._uploader.send_parts(writer.drafts.values())
            self._sizes[origin] = writer.nbytes
            if writer.cut.is_complete:
                await self._publish([writer])
            if writer.cut.reached == records.end:
                return
            records = records.between(writer.cut.reached, records.end)

    async def _labels(self, records: Records) -> Labels:
        settings = self._task.settings
        if not len(records):
            return Labels.plain(records)
        return await compute(
            lambda: Labels.of(records, settings.folders(records), self._files.shapes(records))
        )

    async def _flush(self) -> None:
        self._flushed_at = self._task.clock()
        await self._publish(self._own_writers())

    def _own_writers(self) -> list[CutWriter]:
        """Those whose cuts may end anywhere. An inherited cut ends only where it was announced."""
        return [writer for writer in self._writers.values() if not writer.cut.inherited]

    def _read_clock(self) -> datetime:
        return datetime.fromtimestamp(int(self._task.clock()), UTC).astimezone()

    async def _follow_clock(self) -> None:
        before, self._now = self._now, self._read_clock()
        if self._now != before and self._naming.period(self._now) != self._naming.period(before):
            await self._flush()

    async def _keep_to_budget(self) -> None:
        await self._uploader.settle(leaving=PARTS_IN_FLIGHT)
        while self._declare_memory():
            if self._uploader.nbytes:
                await self._uploader.settle()
            elif largest := self._largest():
                await self._publish(largest)
            else:
                await self._relieve_inherited()
                return

    def _declare_memory(self) -> bool:
        """Returns whether the task must give some back."""
        self._task.memory.hold(sum(self._sizes.values()) + self._uploader.nbytes)
        return self._task.memory.must_flush

    def _largest(self) -> list[CutWriter]:
        wanted = self._task.memory.held * RELIEF_SHARE
        chosen = []
        for origin in sorted(self._sizes, key=self._sizes.__getitem__, reverse=True):
            if wanted > 0 and not self._writers[origin].cut.inherited:
                chosen.append(self._writers[origin])
                wanted -= self._sizes[origin]
        return chosen

    async def _relieve_inherited(self) -> None:
        """Show the finished files of inherited cuts, and stop counting their open ones.

        Those can only end by reading on, so they must not be what keeps fetching stopped.
        """
        await self._uploader.complete(
            [draft for writer in self._writers.values() for draft in writer.pop_closed()]
        )
        self._sizes = dict.fromkeys(self._sizes, 0)
        self._declare_memory()


def _close(writers: Iterable[CutWriter]) -> None:
    for writer in writers:
        writer.close()


S3_CONNECTOR = Connector(S3Settings, archive)

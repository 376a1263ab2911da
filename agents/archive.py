"""The archive job: topics to files in an object store, each record exactly once."""

import logging
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any, TypeVar

from tailrace.agents.job import Connector, Task
from tailrace.core.columns import among
from tailrace.core.compute import compute
from tailrace.core.errors import Rejected
from tailrace.core.events import Assigned, Batch, Drain, Event, Revoked, Tick
from tailrace.core.positions import Pending, Position, TopicPartition
from tailrace.core.records import Records
from tailrace.targets.objects.base import ArchiveSettings
from tailrace.targets.objects.cut import Cut
from tailrace.targets.objects.labels import Labels, joint_shapes
from tailrace.targets.objects.probe import probe
from tailrace.targets.objects.stamps import source_of
from tailrace.targets.objects.store import Store
from tailrace.targets.objects.sweep import Sweeper
from tailrace.targets.objects.uploads import PARTS_IN_FLIGHT, TakenUnseen, Uploader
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
        if (template := settings.naming().template).keeps_last:
            # Overwriting needs the right to read, and this names it before anything is written.
            await store.find(template.pieces[0] + "tailrace-probe")
        store.patience.watch(task.report)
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
        self._sweeper = Sweeper(store)
        self._uploader = Uploader(store, topics_may_merge=task.settings.topics_may_merge)
        self._naming = task.settings.naming()
        self._formats = task.settings.file_formats()
        self._starts: Mapping[TopicPartition, Position] = {}
        self._interval = task.settings.flush_interval(task.worker.flush_interval_ms) / 1000
        self._flushed_at = task.clock()
        self._now = self._read_clock()
        self._writers: dict[TopicPartition, CutWriter] = {}
        self._sizes: dict[TopicPartition, int] = {}
        self._filed_until: dict[TopicPartition, int] = {}

    async def handle(self, event: Event) -> None:
        match event:
            case Assigned(positions):
                self._formats = {end: f.assigned(event) for end, f in self._formats.items()}
                await compute(self._inherit, positions)
                await self._sweeper.look()
            case Batch(records):
                await self._follow_clock()
                await self._admit(records)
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
        closed = (draft for writer in writers for draft in writer.pop_closed())
        drafts = self._uploader.one_for_each_name(closed)
        await self._uploader.send_parts(drafts)
        await self._uploader.settle()
        new = [writer.cut for writer in writers if writer.cut.files and not writer.cut.inherited]
        # A key's last record has one name wherever cuts end, so there is nothing to announce.
        if new and not self._naming.template.keeps_last:
            await self._task.positions.announce(await compute(_announcements, new))
        try:
            await self._uploader.complete(drafts)
        except TakenUnseen:
            # Or the next owner would take the object for one that this task wrote.
            for cut in new:
                cut.is_contested = True
            await self._task.positions.announce(await compute(_announcements, new))
            raise
        ends = {writer.cut.origin: writer.cut.reached for writer in writers}
        await self._task.positions.commit(ends)
        self._filed_until |= {w.cut.origin: w.cut.reached for w in writers if w.cut.files}
        for origin in ends:
            del self._writers[origin], self._sizes[origin]
        await self._sweeper.sweep(drafts)

    def _inherit(self, positions: Mapping[TopicPartition, Position]) -> None:
        self._starts = dict(positions)
        for origin, position in positions.items():
            if position.pending:
                self._open(Cut.inherit(self._naming, origin, position.pending))

    def _open(self, cut: Cut) -> CutWriter:
        start = self._starts.get(cut.origin, Position(0))
        writer = CutWriter(cut, self._formats, self._store, source_of(cut.origin, start.topic_id))
        writer.former_end = start.former_end
        writer.previous_end = self._filed_until.get(cut.origin)
        self._writers[cut.origin] = writer
        return writer

    async def _admit(self, records: Records) -> None:
        rows = self._task.settings.wanted_rows(records)
        if rows is None:
            await self._write(records)
            return
        with among(rows):
            await self._write(await compute(records.take, rows))

    async def _write(self, records: Records) -> None:
        """Only the batch's first cut can be inherited, so a rejection precedes any keeping."""
        origin, labels = records.origin, await compute(self._labels, records)
        while True:
            writer = self._writers.get(origin) or self._open(Cut(self._naming, origin, self._now))
            await compute(writer.write, records, labels)
            await self._uploader.send_parts(writer.pop_with_parts())
            self._sizes[origin] = writer.nbytes
            if writer.cut.is_complete:
                await self._publish([writer])
            if writer.cut.reached == records.end:
                return
            rest = records.between(writer.cut.reached, records.end)
            records, labels = rest, labels.since(len(records) - len(rest))

    def _labels(self, records: Records) -> Labels:
        if not len(records):
            return Labels.of(self._naming, records)
        settings = self._task.settings
        folders = settings.folders(records)
        times = settings.times(records) if self._naming.rotation.record_interval_ms else None
        shapes = joint_shapes([files.shapes(records) for files in self._formats.values()])
        return Labels.of(self._naming, records, folders, shapes, times)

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
        if self._now == before:
            return
        if self._naming.period(self._now) != self._naming.period(before):
            await self._flush()
        elif interval := self._naming.rotation.clock_interval_ms:
            due = self._now - timedelta(milliseconds=interval)
            await self._publish([each for each in self._own_writers() if each.cut.clock <= due])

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


def _announcements(cuts: Iterable[Cut]) -> dict[TopicPartition, Pending]:
    return {cut.origin: cut.announcement() for cut in cuts}


def _close(writers: Iterable[CutWriter]) -> None:
    for writer in writers:
        writer.close()


S3_CONNECTOR = Connector(S3Settings, archive, probe=probe)

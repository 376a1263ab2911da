"""When and how the cuts of a task become objects, each record exactly once."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sized
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, Protocol, TypeVar

from tailrace.agents.job import Task
from tailrace.core.compute import compute
from tailrace.core.events import Assigned, Batch, Drain, Event, Revoked, Tick
from tailrace.core.positions import Pending, Position, TopicPartition
from tailrace.targets.objects.base import ArchiveSettings
from tailrace.targets.objects.store import Store
from tailrace.targets.objects.sweep import Sweeper
from tailrace.targets.objects.uploads import PARTS_IN_FLIGHT, Draft, TakenUnseen, Uploader

#: When memory is short, the largest cuts go out together until this share of it is free.
RELIEF_SHARE = 0.25


class AnyCut(Protocol):
    """As `targets.objects.cut.Cut` has them."""

    origin: TopicPartition
    clock: datetime
    reached: int
    is_contested: bool

    @property
    def files(self) -> Sized: ...

    @property
    def inherited(self) -> bool: ...

    def announcement(self) -> Pending: ...


class Writer(Protocol):
    @property
    def cut(self) -> AnyCut: ...

    def close(self) -> None: ...

    def pop_closed(self) -> list[Draft]: ...


S = TypeVar("S", bound=ArchiveSettings)
W = TypeVar("W", bound=Writer)


class Cuts(ABC, Generic[W]):
    """The open cut of each partition of one task, and when and how cuts are published."""

    def __init__(self, task: Task[S], store: Store) -> None:
        self._task: Task[Any] = task
        self._store = store
        self._sweeper = Sweeper(store)
        self._uploader = Uploader(store, topics_may_merge=task.settings.topics_may_merge)
        self._naming = task.settings.naming()
        self._starts: Mapping[TopicPartition, Position] = {}
        self._interval = task.settings.flush_interval(task.worker.flush_interval_ms) / 1000
        self._flushed_at = task.clock()
        self._now = self._read_clock()
        self._writers: dict[TopicPartition, W] = {}
        self._sizes: dict[TopicPartition, int] = {}
        self._filed_until: dict[TopicPartition, int] = {}

    async def handle(self, event: Event) -> None:
        match event:
            case Assigned(positions):
                self._starts = dict(positions)
                await compute(self._inherit, event)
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

    @abstractmethod
    def _inherit(self, assigned: Assigned) -> None:
        """Open a writer for each cut that an earlier owner has announced."""

    @abstractmethod
    async def _admit(self, batch: Any, /) -> None:
        """Give a batch to its partition's writer, and publish each cut that is complete."""

    async def _publish(self, writers: list[W]) -> None:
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

    async def _flush(self) -> None:
        self._flushed_at = self._task.clock()
        await self._publish(self._own_writers())

    def _own_writers(self) -> list[W]:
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

    def _largest(self) -> list[W]:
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


def _announcements(cuts: Iterable[AnyCut]) -> dict[TopicPartition, Pending]:
    return {cut.origin: cut.announcement() for cut in cuts}


def _close(writers: Iterable[Writer]) -> None:
    for writer in writers:
        writer.close()

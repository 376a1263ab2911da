"""The job of a transfer into a database: parse into a buffer while the last one is written."""

import asyncio
import logging
import math
from collections.abc import AsyncGenerator, AsyncIterable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from tailrace.agents.job import Connector, Task
from tailrace.agents.transfer import marks
from tailrace.agents.transfer.front import Front, Parsed, open_front
from tailrace.agents.transfer.probe import probe_database
from tailrace.core.changes import Changes, Table
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal
from tailrace.core.events import Assigned, Batch, Drain, Event, Revoked
from tailrace.core.positions import Position, TopicPartition
from tailrace.targets.transfer.database import Database, Mark, Move
from tailrace.targets.transfer.narrowing import write_or_set_aside
from tailrace.targets.transfer.reduction import halved, is_same, joined
from tailrace.targets.transfer.settings import DatabaseSettings

S = TypeVar("S", bound=DatabaseSettings)

#: How many of a table's schemas are remembered as prepared.
SCHEMAS_KEPT = 8
#: About what a batch of changes takes beside its rows.
BATCH_BYTES = 4096
VERIFIER = "tailrace.agents.verify.transfer.database:verify"

logger = logging.getLogger(__name__)


def database_connector(settings: type[S]) -> Connector[S]:
    return Connector(settings, transfer, probe=probe_database, verifier=VERIFIER)


async def transfer(task: Task[Any], events: AsyncIterable[Event]) -> AsyncGenerator[Event, None]:
    async with AsyncExitStack() as stack:
        loader = None
        async for event in events:
            if isinstance(event, Assigned) and event.positions:
                database = await stack.enter_async_context(task.settings.open_database())
                loader = _Loader(task, await stack.enter_async_context(open_front(task)), database)
                stack.push_async_callback(loader.abandon)
                await loader.start(event.positions)
            elif loader and not isinstance(event, Revoked):
                await loader.handle(event)
            yield event


@dataclass
class _Buffer:
    changes: list[Changes] = field(default_factory=list)
    #: The offsets up to which it covers its partitions.
    ends: dict[TopicPartition, int] = field(default_factory=dict)
    rows: int = 0
    nbytes: int = 0
    due: float = math.inf


class _Loader:
    def __init__(self, task: Task[DatabaseSettings], front: Front, database: Database) -> None:
        self._task, self._settings = task, task.settings
        self._front, self._database = front, database
        self._buffer, self._in_flight = _Buffer(), _Buffer()
        self._writing: asyncio.Task[None] | None = None
        self._stored: dict[TopicPartition, Mark] = {}
        self._starts: dict[TopicPartition, Mark] = {}
        self._prepared: dict[tuple[str, str], list[Table]] = {}

    async def start(self, positions: Mapping[TopicPartition, Position]) -> None:
        self._stored = dict(await self._database.marks(list(positions)))
        for tp, position in positions.items():
            try:
                marks.check_not_lost(tp, position, self._stored.get(tp))
            except Fatal:
                if self._settings.target_gap == "fail":
                    raise
                logger.warning(
                    "connector %s: the database lacks records of %s before offset %d. Going on",
                    *(self._settings.name, tp, position.offset),
                )
            self._starts[tp] = marks.start_of(position, self._stored.get(tp))
        await self._task.positions.raise_eras({tp: at.era for tp, at in self._starts.items()})

    async def handle(self, event: Event) -> None:
        if isinstance(event, Batch):
            records = event.data
            if records.start < (start := self._starts[records.origin].offset):
                event = Batch(records.between(start, records.end))
        await self._add(self._front.feed(event))
        is_last = isinstance(event, Drain)
        if self._task.memory.must_flush:
            await self._add(self._front.flush())
        is_full = self._task.memory.must_flush or self._buffer.nbytes >= self._settings.flush_bytes
        if is_last or is_full or not self._writing or self._writing.done():
            await self._turn(is_last or is_full or self._task.clock() >= self._buffer.due)
        if is_last:
            await self._turn(False)

    async def abandon(self) -> None:
        if self._writing:
            self._writing.cancel()
            await asyncio.gather(self._writing, return_exceptions=True)

    async def _add(self, batches: AsyncIterable[Parsed]) -> None:
        async for parsed in batches:
            if self._buffer.nbytes >= self._settings.flush_bytes:
                await self._turn(True)
            origin = parsed.records.origin
            era = self._era_of(origin) << marks.OFFSET_BITS
            changes = [replace(each, versions=each.versions + era) for each in parsed.changes]
            await self._add_stretch(origin, parsed.records.end, changes)
        self._declare_memory()

    async def _add_stretch(self, origin: TopicPartition, end: int, changes: list[Changes]) -> None:
        settings = self._settings
        rows, nbytes = sum(map(len, changes)), sum(each.nbytes + BATCH_BYTES for each in changes)

        def overflows(buffer: _Buffer) -> bool:
            too_many = buffer.rows + rows > settings.step_rows
            return too_many or buffer.nbytes + nbytes > settings.step_bytes

        # The versions of replayed letters are not offsets of their origin.
        may_cut = overflows(_Buffer()) and origin.topic != settings.replayed_topic
        if may_cut and (halves := await compute(halved, changes)):
            earlier, cut, later = halves
            await self._add_stretch(origin, cut % (1 << marks.OFFSET_BITS), earlier)
            await self._add_stretch(origin, end, later)
            return
        if overflows(self._buffer):
            await self._turn(True)
        buffer = self._buffer
        buffer.changes += changes
        buffer.ends[origin] = end
        buffer.rows += rows
        buffer.nbytes += nbytes
        buffer.due = min(buffer.due, self._task.clock() + settings.flush_interval_ms / 1000)

    def _era_of(self, origin: TopicPartition) -> int:
        if origin.topic == self._settings.replayed_topic:
            return max(start.era for start in self._starts.values())
        return self._starts[origin].era

    def _declare_memory(self) -> None:
        # A write holds its rows, and about as much again in the driver's form.
        self._task.memory.hold(self._front.held + self._buffer.nbytes + 2 * self._in_flight.nbytes)

    async def _turn(self, writes_next: bool) -> None:
        """See the write in flight to its end, perhaps start the next, and let the group follow."""
        if self._writing:
            await self._writing
        ends, self._writing, self._in_flight = self._in_flight.ends, None, _Buffer()
        receipts = {tp: marks.receipt(self._stored[tp]) for tp in ends}
        if writes_next and self._buffer.ends:
            self._in_flight, self._buffer = self._buffer, _Buffer()
            self._writing = asyncio.create_task(self._write(self._in_flight))
            self._writing.add_done_callback(lambda _: self._task.wake())
        self._declare_memory()
        if ends:
            await self._task.positions.commit(ends, receipts)

    async def _write(self, buffer: _Buffer) -> None:
        moves = {}
        for tp, end in buffer.ends.items():
            start, old = self._starts[tp], self._stored.get(tp)
            if (new := start._replace(offset=max(end, start.offset))) != old:
                moves[tp] = Move(old, new)
        if not moves:
            return
        batches = await compute(joined, buffer.changes)
        buffer.changes.clear()
        for changes in batches:
            for table in filter(None, (changes.table, changes.fallback)):
                await self._prepare(table)
        async with self._database.step(moves) as step:
            if aside := await write_or_set_aside(step, batches):
                aside = await compute(joined, aside)
                await write_or_set_aside(step, aside)
        self._stored |= {tp: move.new for tp, move in moves.items()}
        self._front.note_stored(batches + aside)

    async def _prepare(self, table: Table) -> None:
        known = self._prepared.setdefault((table.namespace, table.name), [])
        if not any(is_same(table, other) for other in known):
            await self._database.prepare(table)
            known[:] = [table, *known][:SCHEMAS_KEPT]

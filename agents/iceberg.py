"""The Iceberg sink's agent. `targets.iceberg.protocol` says why its order of steps is safe."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping
from contextlib import aclosing
from typing import Any
from uuid import UUID

from tailrace.agents.coordinator import Control, Coordinator
from tailrace.agents.iceberg_takeover import IcebergLink
from tailrace.agents.iceberg_upkeep import Upkeep
from tailrace.agents.job import Connector, Task
from tailrace.config.connector import INTERNAL_PREFIX
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal, Rejected, Transient
from tailrace.core.events import Assigned, Batch, Drain, Event, Tick
from tailrace.core.positions import Pending, TopicPartition
from tailrace.core.records import Records
from tailrace.targets.iceberg.buffers import Buffers
from tailrace.targets.iceberg.catalogs import open_catalog
from tailrace.targets.iceberg.catalogs.base import Catalog, blocking
from tailrace.targets.iceberg.commits import MAX_ATTEMPTS, commit
from tailrace.targets.iceberg.layouts import Part
from tailrace.targets.iceberg.ledger import Ledger
from tailrace.targets.iceberg.probe import probe
from tailrace.targets.iceberg.protocol import Answer, Outcome, Start, Verdict, earliest
from tailrace.targets.iceberg.routing import Router, Routes
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.iceberg.tables import COLUMNS_CHANGING, Tables
from tailrace.targets.iceberg.upserts.batches import ChangeBatch
from tailrace.targets.iceberg.upserts.echoes import Echoes
from tailrace.targets.iceberg.upserts.journal import Journal

log = logging.getLogger(__name__)

#: With this many rounds unsettled, a task stops uploading more and tries the catalog itself.
MAX_OPEN_CUTS = 10
MIN_OVERDUE_SECONDS = 60
#: A task that has had a batch so lately has more coming.
BUSY_SECONDS = 0.5


async def iceberg(
    task: Task[IcebergSettings], events: AsyncIterable[Event]
) -> AsyncGenerator[Any, None]:
    stream = aiter(events)
    assigned = await anext(stream)
    assert isinstance(assigned, Assigned)
    catalog = await blocking(open_catalog, task.settings)
    topic = await task.kafka.messages(INTERNAL_PREFIX + task.settings.control_topic)
    sink = Sink(task, catalog, Control(topic, task.settings.group), assigned)
    async with aclosing(sink):
        await sink.start()
        yield assigned
        async for event in stream:
            try:
                match event:
                    case Batch(records):
                        await sink.write(records)
                        await sink.attend()
                    case Tick():
                        await sink.attend()
                    case Drain():
                        await sink.commit_alone()
            except Rejected as rejected:
                yield rejected
            else:
                yield event


class Sink:
    """One assignment's buffers and claims, and its share in the rounds of commits."""

    tables_type: Any = Tables

    def __init__(
        self, task: Task[IcebergSettings], catalog: Catalog, control: Control, assigned: Assigned
    ) -> None:
        self._task = task
        self._settings = task.settings
        self._catalog = catalog
        self._control = control
        self._assigned = assigned
        self._ledger = Ledger(assigned.positions, task.settings.accepted_ms)
        self._router = Router(task.settings)
        self._tables = self.tables_type(catalog, task.settings, self._ledger)
        self._buffers = Buffers(task.memory)
        self._journal = Journal(task.settings, self._tables.layouts, task.memory)
        self._echoes = Echoes(task.settings, assigned.positions)
        self._inbox: deque[Start | Outcome] = deque()
        self._background: list[asyncio.Task[None]] = []
        self._coordinator: Coordinator | None = None
        self._last_cut = self._last_write = task.clock()
        self._upkeep = Upkeep(task, catalog, self._report)
        self._heard_round: UUID | None = None
        self._cut_seconds = 0.0
        self._cut_through: int | None = None
        #: Since when claims have been waiting with none settled.
        self._waiting_since: float | None = None
        #: The time of each partition's last record.
        self._read_through: dict[TopicPartition, int | None] = dict.fromkeys(assigned.positions)

    async def start(self) -> None:
        await self._tables.open_static()
        self._journal.check_tables()
        partitions, coordinator = self._assigned.all_partitions, None
        if min(partitions, default=None) in self._assigned.positions:
            coordinator = Coordinator(self._task, self._catalog, self._control, partitions)
            self._coordinator = coordinator
            self._background.append(asyncio.create_task(coordinator.run()))
            self._background.append(asyncio.create_task(self._upkeep.run()))
        self._background.append(asyncio.create_task(self._listen(coordinator)))

    async def aclose(self) -> None:
        for background in self._background:
            background.cancel()
        await asyncio.gather(*self._background, self._buffers.aclose(), return_exceptions=True)
        self._catalog.close()

    async def _listen(self, coordinator: Coordinator | None) -> None:
        kinds = (Start, Outcome, Answer) if coordinator else (Start, Outcome)
        async for message in self._control.follow(kinds):
            self._upkeep.hear(message)
            if not isinstance(message, Answer):
                self._inbox.append(message)
                self._task.wake()
            elif coordinator:
                coordinator.receive(message)

    async def write(self, records: Records) -> None:
        """Buffer a batch for all its tables, or for none."""
        try:
            await self._write(records)
        except Rejected as rejected:
            if not self._echoes.excuse(records, rejected):
                raise
            await self._write(records)

    async def _write(self, records: Records) -> None:
        changes = None
        if self._settings.upserts:
            changes = await compute(
                ChangeBatch, self._settings, self._router, self._echoes, records
            )
        routes = changes.routes if changes else await compute(self._router.route, records)
        for _ in range(MAX_ATTEMPTS):
            await self._tables.open(routes)
            wanted = await self._lacking(records, routes)
            puts = changes.puts(wanted) if changes else wanted
            if (parts := await self._tables.convert(records.value, puts)) is not None:
                if changes:
                    self._journal.add(await compute(self._journal.entries, changes, wanted, parts))
                    self._echoes.awaited[records.origin] = changes.awaited
                await self._keep(records, parts, filter(self._tables.is_open, wanted))
                return
        raise Transient(COLUMNS_CHANGING)

    async def _keep(self, records: Records, parts: Iterable[Part], tables: Iterable[str]) -> None:
        await self._buffers.add(parts)
        self._last_write = self._task.clock()
        self._ledger.advance(records.origin, records.end, tables)
        if len(records.timestamps):
            self._read_through[records.origin] = int(records.timestamps[-1])

    async def _lacking(self, records: Records, routes: Routes) -> Routes:
        """The routes without the rows that their tables already have."""
        origin, wanted = records.origin, {}
        for table, rows in routes.items():
            start = 0
            if self._tables.is_open(table):
                await self._check_log(table, origin)
                start = self._ledger.wanted_from(table, origin)
            if (present := records.offsets[rows].searchsorted(start)) < len(rows):
                wanted[table] = rows[present:]
        return wanted

    async def _check_log(self, table: str, origin: TopicPartition) -> None:
        if self._ledger.doubts_log(table, origin):
            # If a later owner wrote that offset, this raises `Fenced`.
            await self._task.positions.announce({origin: Pending(self._ledger.announced(origin))})
            raise Fatal(
                f"table {table} has {origin} up to offset {self._ledger.wanted_from(table, origin)}"
                ", which this group never read, and the broker gives no topic id: if the topic "
                "or its cluster was replaced, set a new consumer.override.group.id"
            )

    async def attend(self) -> None:
        """Act on the coordinator's messages, or on its silence, and keep within the budget."""
        for background in self._background:
            if background.done():
                background.result()
        if self._coordinator:
            self._coordinator.check_clock()
        start = None
        while self._inbox:
            if not isinstance(message := self._inbox.popleft(), Start):
                await self._settle(message.verdicts)
            elif message.round != self._heard_round:
                start, self._heard_round = message, message.round
        patience = 2 * (self._settings.commit_interval_ms + self._settings.commit_timeout_ms) / 1000
        if start and self._ledger.open_cuts < MAX_OPEN_CUTS:
            if not self._is_catching_up():
                await self._cut()
            await self._control.send(self._ledger.answer(start, self._cut_through))
            await self._settle({})
        elif start or (self._assigned.positions and self._task.clock() > self._last_cut + patience):
            log.warning("Connector %s: committing without the coordinator", self._settings.name)
            await self.commit_alone()
        elif self._buffers.is_crowded or self._journal.is_full:
            await self.commit_alone()
        await self._buffers.relieve()
        self._report()

    async def commit_alone(self) -> None:
        await self._cut()
        await self._settle(await commit(self._catalog, self._settings, self._ledger.unsettled))
        if delay := self._ledger.delay:
            raise Transient(delay)

    async def _cut(self) -> None:
        """Upload and claim all that was read. Announcing fences a task that has been replaced."""
        began = self._task.clock()
        files = await self._buffers.flush()
        if pending := self._ledger.cut(files, await self._journal.flush(files)):
            await self._task.positions.announce(pending)
        self._last_cut = self._task.clock()
        self._cut_seconds = min(self._last_cut - began, self._settings.commit_timeout_ms / 1000)
        self._cut_through = earliest(list(self._read_through.values()))

    def _is_catching_up(self) -> bool:
        """Uploads that outlast the interval would leave no time to read, and files ever smaller."""
        now = self._task.clock()
        is_busy = 0 <= now - self._last_write < BUSY_SECONDS
        return is_busy and 0 <= now - self._last_cut < self._cut_seconds

    async def _settle(self, verdicts: Mapping[UUID, Verdict]) -> None:
        settled, now = self._ledger.settle(verdicts), self._task.clock()
        self._tables.reload_later(settled)
        self._ledger.commit_times |= dict.fromkeys(settled, now)
        if settled or self._waiting_since is None:
            self._waiting_since = now if self._ledger.unsettled else None
        if floor := self._ledger.raise_floor():
            await self._task.positions.commit(floor, self._ledger.receipts(floor))
        self._report()

    def _report(self) -> None:
        timeouts = self._coordinator.problem if self._coordinator else None
        lesser = "\n".join(filter(None, (self._upkeep.problem, self._tables.left_out)))
        self._task.report(self._ledger.delay or timeouts or self._overdue() or lesser or None)
        if times := self._ledger.commit_times:
            self._ledger.commit_times = {}
            self._task.report_commits(times)

    def _overdue(self) -> str | None:
        seconds = max(2 * self._settings.commit_timeout_ms // 1000, MIN_OVERDUE_SECONDS)
        if self._waiting_since is None or self._task.clock() < self._waiting_since + seconds:
            return None
        table = self._ledger.unsettled[0].destination.table
        return f"the coordinator has not committed to table {table} within {seconds} seconds"


CONNECTOR = Connector(
    IcebergSettings,
    iceberg,
    link=IcebergLink,
    probe=probe,
    verifier="tailrace.agents.verify.iceberg.sink:verify",
)

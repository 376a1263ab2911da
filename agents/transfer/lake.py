"""Transfers into Iceberg, which commit as the Iceberg sink does."""

from collections.abc import Sequence
from contextlib import AsyncExitStack, aclosing
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tailrace.agents.coordinator import Control
from tailrace.agents.iceberg import Sink
from tailrace.agents.job import Connector, Task
from tailrace.agents.transfer.direct import direct
from tailrace.agents.transfer.front import Front, Parsed
from tailrace.agents.transfer.probe import note_function
from tailrace.config.connector import INTERNAL_PREFIX
from tailrace.config.worker import WorkerSettings
from tailrace.core.changes import Changes
from tailrace.core.checklist import Checklist
from tailrace.core.compute import compute
from tailrace.core.events import Assigned, Batch, Drain, Event, Tick
from tailrace.core.positions import TopicPartition
from tailrace.targets.iceberg.catalogs import open_catalog
from tailrace.targets.iceberg.catalogs.base import Catalog, blocking
from tailrace.targets.iceberg.layouts import Part
from tailrace.targets.iceberg.partitions import partition_values
from tailrace.targets.iceberg.probe import probe
from tailrace.targets.iceberg.transfer.columns import fit
from tailrace.targets.iceberg.transfer.settings import IcebergTransferSettings
from tailrace.targets.iceberg.transfer.tables import ParsedTables
from tailrace.targets.iceberg.upserts.journal import Entry
from tailrace.targets.transfer.direct import sift
from tailrace.targets.transfer.rounding import Rounding


class _Share(NamedTuple):
    """What a table lacks of some changes."""

    table: str
    parts: list[Part]
    entries: list[Entry]


class _Lake(Sink):
    _tables: ParsedTables
    tables_type = ParsedTables

    def __init__(
        self, task: Task[Any], catalog: Catalog, control: Control, assigned: Assigned, front: Front
    ) -> None:
        super().__init__(task, catalog, control, assigned)
        self._front = front
        self._rounding = Rounding(task.settings.name)

    async def handle(self, event: Event) -> None:
        match event:
            case Assigned():
                await self.start()
            case Batch(parsed):
                await self._take(parsed)
                await self.attend()
            case Tick():
                await self.attend()
            case Drain():
                await self.commit_alone()

    async def _take(self, parsed: Parsed) -> None:
        """A claim covers whole batches, so the rows of one record are never parted."""
        shares, aside = await self._shares(parsed.records.origin, parsed.changes)
        if aside:
            shares += (await self._shares(parsed.records.origin, aside))[0]
        for share in shares:
            if share.entries:
                self._journal.add({share.table: share.entries})
        parts = [part for share in shares for part in share.parts]
        await self._keep(parsed.records, parts, {share.table for share in shares})
        self._front.note_stored([*parsed.changes, *aside])

    async def _shares(
        self, origin: TopicPartition, batches: Sequence[Changes]
    ) -> tuple[list[_Share], list[Changes]]:
        """Rows that a table has are judged too: its fallback table may not have its own yet."""
        names = [await self._tables.prepare(changes.table) for changes in batches]
        shares, aside = [], []
        for name, changes in zip(names, batches, strict=True):
            await self._check_log(name, origin)
            start = self._ledger.wanted_from(name, origin)
            _, share, rejected = await compute(sift, changes, partial(self._share, name, start))
            shares += [share] if share and (share.parts or share.entries) else []
            aside += rejected
        return shares, aside

    def _share(self, name: str, start: int, changes: Changes) -> _Share:
        layout, table = self._tables.layouts[name], changes.table
        fitted = fit(layout, changes, partial(self._rounding.warn, name))
        is_new = changes.sources.column("offset").to_numpy() >= start
        rows, puts, deletes = fitted.rows, *(some[is_new[some]] for some in fitted[1:])
        typed = rows if len(puts) == len(rows) else rows.take(puts)
        parts = [Part(typed, [(layout, np.arange(len(puts)))])] if len(puts) else []
        if table.appends and not layout.schema.identifier_field_ids:
            return _Share(name, parts, [])
        keys, entries = self._journal.ids_of(name, table.key)[0].whole_keys(rows), []
        values = [partition_values(typed, each, layout.schema) for each in layout.spec.fields]
        for some, partition in ((puts, values), (deletes, None)):
            if len(some):
                own = keys if len(some) == len(rows) else [column.take(some) for column in keys]
                entries.append(Entry(layout, own, partition, some.astype(np.int32)))
        return _Share(name, parts, entries)


async def _open(
    task: Task[IcebergTransferSettings], assigned: Assigned, front: Front, stack: AsyncExitStack
) -> _Lake:
    topic = await task.kafka.messages(INTERNAL_PREFIX + task.settings.control_topic)
    catalog = await blocking(open_catalog, task.settings)
    lake = _Lake(task, catalog, Control(topic, task.settings.group), assigned, front)
    return await stack.enter_async_context(aclosing(lake))


async def _probe(
    settings: IcebergTransferSettings, worker: WorkerSettings, checks: Checklist
) -> None:
    note_function(settings, checks)
    await probe(settings, worker, checks)


CONNECTOR = Connector(
    IcebergTransferSettings,
    partial(direct, _open),
    probe=_probe,
    verifier="tailrace.agents.verify.iceberg.transfer:verify",
)

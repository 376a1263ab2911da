"""The archive job: topics to files in an object store, each record exactly once."""

import logging
from collections.abc import AsyncGenerator, AsyncIterable
from functools import cache
from typing import Any, TypeVar

from tailrace.agents.cuts import Cuts
from tailrace.agents.job import Connector, Task
from tailrace.core.columns import among
from tailrace.core.compute import compute
from tailrace.core.errors import Rejected
from tailrace.core.events import Assigned, Event
from tailrace.core.positions import Position
from tailrace.core.records import Records
from tailrace.targets.objects.base import ArchiveSettings
from tailrace.targets.objects.cut import Cut
from tailrace.targets.objects.labels import Labels
from tailrace.targets.objects.probe import probe
from tailrace.targets.objects.stamps import source_of
from tailrace.targets.objects.store import Store
from tailrace.targets.objects.writer import CutWriter
from tailrace.targets.s3.settings import S3Settings

log = logging.getLogger(__name__)

S = TypeVar("S", bound=ArchiveSettings)

VERIFIER = "tailrace.agents.verify.objects.checker:check_archive"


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


class Archiver(Cuts[CutWriter]):
    """Cuts whose files hold records."""

    def __init__(self, task: Task[S], store: Store) -> None:
        super().__init__(task, store)
        self._formats = task.settings.file_formats()

    def _inherit(self, assigned: Assigned) -> None:
        self._formats = {end: f.assigned(assigned) for end, f in self._formats.items()}
        for origin, position in assigned.positions.items():
            if position.pending:
                self._open(Cut.inherit(self._naming, origin, position.pending))

    def _open(self, cut: Cut) -> CutWriter:
        start = self._starts.get(cut.origin, Position(0))
        writer = CutWriter(cut, self._formats, self._store, source_of(cut.origin, start))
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
        return Labels.under(self._task.settings, self._naming, self._formats, records)


S3_CONNECTOR = Connector(S3Settings, archive, probe=probe, verifier=VERIFIER)

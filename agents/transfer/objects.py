"""Transfers into Object Storage, published as an archive's cuts are."""

from contextlib import AsyncExitStack
from functools import partial

from tailrace.agents.cuts import Cuts
from tailrace.agents.job import Connector, Task
from tailrace.agents.transfer.direct import direct
from tailrace.agents.transfer.front import Front, Parsed
from tailrace.agents.transfer.probe import note_function
from tailrace.config.worker import WorkerSettings
from tailrace.core.checklist import Checklist
from tailrace.core.compute import compute
from tailrace.core.events import Assigned
from tailrace.core.positions import TopicPartition
from tailrace.targets.buckets.cut import TableCut
from tailrace.targets.buckets.rows import pieces
from tailrace.targets.buckets.settings import ObjectStorageSettings
from tailrace.targets.objects.probe import probe
from tailrace.targets.objects.store import Store
from tailrace.targets.transfer.direct import merged


class _TableCuts(Cuts[TableCut]):
    def __init__(self, task: Task[ObjectStorageSettings], store: Store, front: Front) -> None:
        super().__init__(task, store)
        self._front = front

    def _inherit(self, assigned: Assigned) -> None:
        for origin, position in assigned.positions.items():
            if position.pending:
                self._open(origin, position.offset).inherit(position.pending)

    def _open(self, origin: TopicPartition, start: int) -> TableCut:
        cut = TableCut(self._task.settings, self._store, origin, self._now, start)
        cut.is_contested = start < self._starts[origin].former_end
        self._writers[origin] = cut
        return cut

    async def _admit(self, parsed: Parsed) -> None:
        records = await compute(merged, [parsed.records, parsed.failed])
        origin, reached = records.origin, records.start
        found, aside = await compute(pieces, self._task.settings.file_type, records, parsed.changes)
        while True:
            cut = self._writers.get(origin) or self._open(origin, reached)
            await compute(cut.write, found, records.end)
            self._sizes[origin], reached = cut.nbytes, cut.reached
            if cut.is_complete:
                await self._publish([cut])
            if reached == records.end:
                break
        self._front.note_stored([*parsed.changes, *aside])


async def _open(
    task: Task[ObjectStorageSettings], assigned: Assigned, front: Front, stack: AsyncExitStack
) -> _TableCuts:
    store = await stack.enter_async_context(task.settings.open_store())
    store.patience.watch(task.report)
    cuts = _TableCuts(task, store, front)
    stack.push_async_callback(cuts.abort)
    return cuts


async def _probe(
    settings: ObjectStorageSettings, worker: WorkerSettings, checks: Checklist
) -> None:
    note_function(settings, checks)
    await probe(settings, worker, checks)


CONNECTOR = Connector(
    ObjectStorageSettings,
    partial(direct, _open),
    probe=_probe,
    verifier="tailrace.agents.verify.transfer.objects:verify",
)

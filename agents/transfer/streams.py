"""Transfers into Kafka and Yandex Data Streams. The group stays on the source, and follows."""

from contextlib import AsyncExitStack
from functools import partial

from tailrace.agents.job import Connector, Task
from tailrace.agents.transfer import marks
from tailrace.agents.transfer.direct import direct
from tailrace.agents.transfer.front import Front, Parsed
from tailrace.agents.transfer.probe import note_function
from tailrace.config.clients import connector_client
from tailrace.config.worker import WorkerSettings
from tailrace.core.checklist import Checklist
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal
from tailrace.core.events import Assigned, Batch, Drain, Event, Revoked
from tailrace.core.positions import TopicPartition
from tailrace.targets.streams.messages import Messages, Missing
from tailrace.targets.streams.outlet import Outlet
from tailrace.targets.streams.probe import probe_cluster
from tailrace.targets.streams.settings import DataStreamsSettings, KafkaSettings, StreamSettings
from tailrace.targets.transfer.database import Mark
from tailrace.wire.cluster import Cluster

CLIENT_ID = "tailrace-transfer"
VERIFIER = "tailrace.agents.verify.transfer.streams:verify"


class _Stream:
    def __init__(self, task: Task[StreamSettings], front: Front, stack: AsyncExitStack) -> None:
        self._task, self._settings, self._front = task, task.settings, front
        client = task.settings.target_client(task.worker)
        self._cluster = stack.enter_context(Cluster(client, CLIENT_ID))
        self._outlet = Outlet(task.settings, self._cluster, stack)
        self._queued = stack.enter_context(task.memory.beside())
        self._starts: dict[TopicPartition, Mark] = {}
        self._ends: dict[TopicPartition, int] = {}
        self._committed_at = task.clock()

    async def handle(self, event: Event) -> None:
        match event:
            case Assigned(positions):
                stored = await self._outlet.claim(positions)
                starts = {tp: marks.start_of(at, stored.get(tp)) for tp, at in positions.items()}
                await self._task.positions.raise_eras({tp: at.era for tp, at in starts.items()})
                self._starts = starts
                if refusal := self._outlet.refusal:
                    self._task.report(f"writing at least once, because {refusal}")
            case Batch(parsed):
                await self._write(parsed)
            case Revoked():
                return
        waited = self._task.clock() - self._committed_at
        if isinstance(event, Drain) or not 0 <= waited < self._settings.commit_interval_ms / 1000:
            await self._commit()
        self._queued.hold(self._outlet.queued)

    async def _write(self, parsed: Parsed) -> None:
        origin, end = parsed.records.origin, parsed.records.end
        while end > (start := self._starts[origin].offset):
            messages = Messages(self._settings, self._outlet.rooms, start)
            given = parsed.records, parsed.failed, parsed.changes, int(self._task.clock() * 1000)
            try:
                batches = await compute(messages.batches, *given)
            except Missing as missing:
                await self._check_not_read(missing.topic)
                await self._outlet.prepare(missing.topic, is_fallback=missing.is_fallback)
            else:
                await self._outlet.send(origin, batches)
                self._front.note_stored(messages.set_aside)
                break
        self._ends[origin] = end

    async def _check_not_read(self, topic: str) -> None:
        if self._settings.selects(topic):
            client = connector_client("consumer", self._settings, self._task.worker)
            with Cluster(client, CLIENT_ID) as source:
                await source.refresh([])
            if source.id == self._cluster.id:
                raise Fatal(
                    f"the transfer would read topic {topic} too, and feed on its own output: "
                    "change topics or the target's topic"
                )

    async def _commit(self) -> None:
        ends, self._ends = self._ends, {}
        if ends:
            starts = self._starts
            news = {tp: end for tp, end in ends.items() if end > starts[tp].offset}
            await self._outlet.commit({tp: starts[tp]._replace(offset=news[tp]) for tp in news})
            await self._task.positions.commit(ends)
            self._committed_at = self._task.clock()


async def _open(
    task: Task[StreamSettings], assigned: Assigned, front: Front, stack: AsyncExitStack
) -> _Stream:
    return _Stream(task, front, stack)


async def _probe(settings: StreamSettings, worker: WorkerSettings, checks: Checklist) -> None:
    note_function(settings, checks)
    await probe_cluster(settings, worker, checks)


KAFKA = Connector(KafkaSettings, partial(direct, _open), probe=_probe, verifier=VERIFIER)
DATA_STREAMS = Connector(
    DataStreamsSettings, partial(direct, _open), probe=_probe, verifier=VERIFIER
)

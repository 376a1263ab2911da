"""Kafka in memory, for testing a job's agent with no broker."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

import faust

from tailrace.agents.agent import deliver, job_agent
from tailrace.agents.intake import Intake, Prepared, SinkIntake
from tailrace.agents.job import Task
from tailrace.agents.ledger import Ledger
from tailrace.agents.mirror.transforming import MirrorIntake
from tailrace.agents.plan import Plan, make_plan
from tailrace.agents.skips import Skips
from tailrace.config.worker import WorkerSettings
from tailrace.core.budget import Account, Budget
from tailrace.core.errors import Fenced
from tailrace.core.events import Assigned, Batch, Event, Tick
from tailrace.core.holds import Held
from tailrace.core.positions import Position, TopicPartition
from tailrace.core.records import Records
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.testing.outlet import FakeOutlet
from tailrace.testing.records import Record, from_batch, to_batch
from tailrace.wire.batches import RawBatch, read_batches
from tailrace.wire.outgoing import Outgoing
from tailrace.wire.produce import Written
from tailrace.wire.refusals import Judge, narrow
from tailrace.wire.topics import TopicTraits


class FakeKafka:
    """Source logs, stored positions, message topics and a clock, which outlive tasks."""

    def __init__(self, worker: WorkerSettings | None = None) -> None:
        self.worker = worker or WorkerSettings.parse({})[0]
        self.budget = Budget(self.worker.memory_bytes)
        self.now = 1_700_000_000.0
        self.logs: dict[TopicPartition, list[Record]] = defaultdict(list)
        self.ends: dict[TopicPartition, int] = defaultdict(int)
        self.positions: dict[TopicPartition, Position] = {}
        #: Of every topic. An old broker gives none.
        self.topic_id = ""
        #: What jobs with a Kafka target have committed there, and sinks' dead letters and reports.
        self.target: dict[TopicPartition, list[Record]] = defaultdict(list)
        self.max_batch_size = 1 << 20
        self.messages: dict[str, list[tuple[bytes, bytes]]] = defaultdict(list)
        #: Called before and after each announce, commit and send. Raise to stop a job there.
        self.on_step: Callable[[str], None] = lambda step: None
        self._owners: dict[TopicPartition, FakeTask] = {}
        self._holds: dict[TopicPartition, Held] = {}
        self._new_message = asyncio.Condition()

    def append(
        self,
        tp: TopicPartition,
        values: Sequence[bytes | None],
        keys: Sequence[bytes | None] | None = None,
        headers: Sequence[Sequence[tuple[str, bytes | None]]] | None = None,
        timestamps: Sequence[int] | None = None,
    ) -> None:
        self.logs[tp] += (
            Record(
                self.ends[tp] + row,
                timestamps[row] if timestamps else int(self.now * 1000),
                keys[row] if keys else None,
                value,
                list(headers[row]) if headers else [],
            )
            for row, value in enumerate(values)
        )
        self.ends[tp] += len(values)

    def remove(self, tp: TopicPartition, offsets: Iterable[int]) -> None:
        """Take records away, as compaction does."""
        gone = set(offsets)
        self.logs[tp] = [record for record in self.logs[tp] if record.offset not in gone]

    @asynccontextmanager
    async def task(
        self,
        config: Mapping[str, str],
        partitions: Iterable[TopicPartition] | None = None,
        index: int = 0,
    ) -> AsyncIterator["FakeTask"]:
        """Run a connector's agent in Faust's `test_context()`, and assign it partitions.

        That fences their earlier owners. Leaving without a `Drain` is a crash.
        """
        plan = make_plan(config, self.worker)
        owned = list(self.logs if partitions is None else partitions)
        if partitions is None and plan.pipeline and plan.settings.replayed_topic:
            owned.append(TopicPartition(plan.settings.replayed_topic, 0))
        starts = {tp: self.positions.get(tp, Position(0, topic_id=self.topic_id)) for tp in owned}
        app = faust.App("tailrace-test", store="memory://", web_enabled=False)
        with self.budget.account() as memory, self.budget.account(flushable=False) as under_way:
            task = FakeTask(self, plan, index, starts, memory, under_way)
            self._owners |= dict.fromkeys(owned, task)
            await task._start()
            async with job_agent(app, plan.connector, task.context).test_context() as task.agent:
                await task.put(Assigned(starts, frozenset((*self.logs, *owned))))
                yield task


class FakeTask:
    #: Faust's test wrapper. Its `results` hold what the agent has yielded.
    agent: Any

    def __init__(
        self,
        kafka: FakeKafka,
        plan: Plan,
        index: int,
        starts: Mapping[TopicPartition, Position],
        memory: Account,
        under_way: Account,
    ) -> None:
        #: What the job last reported for its status.
        self.problem: str | None = None
        #: The partitions that are held back, and why.
        self.holds: dict[TopicPartition, Held] = {}
        #: When the job says that it last committed to each table.
        self.commits: dict[str, float] = {}
        self.writer = _Writer(kafka)
        self._kafka = kafka
        self._plan = plan
        self._read = {tp: position.offset for tp, position in starts.items()}
        self._ledger = Ledger(plan.settings.name, plan.rules_id, starts, self._save)
        self.context = Task(
            plan.settings, index, plan.worker, self._ledger, memory, self, self._report, self._clock
        )
        self.context = replace(self.context, report_commits=self.commits.update)
        self._intake, self._replays = Intake(), {}
        if isinstance(plan.settings, MirrorSettings) and plan.settings.transforms:
            self._intake = MirrorIntake(
                plan.settings, starts, kafka._holds, self._admit, self._report
            )
        elif plan.pipeline:
            settings = plan.settings
            skips = Skips(settings, self._ledger.positions)
            outlets = {role: FakeOutlet(kafka, to.name) for role, to in skips.side_topics().items()}
            self._intake = SinkIntake(
                settings, plan.pipeline, index, outlets, under_way, self._fence, self._report, skips
            )
            letters = (tp for tp in starts if tp.topic == settings.replayed_topic)
            self._replays = {tp: settings.replay.ends[tp.partition] for tp in letters}

    async def put(self, event: Event) -> None:
        """Hand the agent an event, and raise what its job raised."""
        if isinstance(event, Batch) and isinstance(event.data, Records):
            await self._intake.deliver(self._exchange, Prepared(event.data, 0, event.data))
        else:
            await deliver(self._exchange, event)

    async def tick(self, seconds: float = 0) -> None:
        self._kafka.now += seconds
        await self.put(Tick())

    async def consume(self, limit: int | None = None) -> None:
        """Deliver each partition's unread records, or `limit` of them, through the converters."""
        for tp, start in self._read.items():
            if tp in self._replays:
                log, log_end = self._kafka.target[tp], self._replays[tp]
            else:
                log, log_end = self._kafka.logs[tp], self._kafka.ends[tp]
            unread = [record for record in log if start <= record.offset < log_end]
            rows = unread[:limit]
            end = unread[len(rows)].offset if len(rows) < len(unread) else log_end
            if end > start and tp not in self.holds:
                self._read[tp] = end
                self._ledger.delivering(tp, end, 0, len(rows))
                await self._deliver(replace(read_batches(tp, start, to_batch(rows)), end=end))

    async def messages(self, topic: str) -> "_Messages":
        return _Messages(self._kafka, topic)

    async def topic_traits(self, topic: str) -> TopicTraits:
        return TopicTraits(self._kafka.max_batch_size, may_be_compacted=True)

    async def write(self, topic: str, messages: list[tuple[bytes, bytes]]) -> None:
        for message in messages:
            await _Messages(self._kafka, topic).send(*message)

    def address_of(self, topic: str) -> tuple[str, str]:
        return "fake:9092", topic

    async def hold(self, held: Held) -> None:
        self.holds[held.partition] = self._kafka._holds[held.partition] = held

    def sets_aside(self, held: Held) -> bool:
        return False

    async def _admit(self, origin: TopicPartition, target: TopicPartition, first: int) -> None:
        """Here every topic exists, and takes any record."""

    async def _deliver(self, raw: RawBatch) -> None:
        try:
            async for prepared in self._intake.prepare(raw):
                await self._intake.deliver(self._exchange, prepared)
        except Held as held:
            if not isinstance(self._intake, MirrorIntake):
                raise
            await self.hold(held)

    async def _start(self) -> None:
        if not isinstance(self._intake, SinkIntake):
            return
        await self._intake.start(self._ledger.positions, self._kafka.ends, self._replays)
        for tp, at in self._ledger.positions.items():
            if (marked := await self._intake.to_store(tp, at)) != at:
                self._kafka.positions[tp] = marked

    async def _fence(self) -> None:
        if any(self._kafka._owners[tp] is not self for tp in self._read):
            raise Fenced("another task owns the partitions")

    async def _exchange(self, event: Event) -> Any:
        await self.agent.put(event)
        return self.agent.results[self.agent.processed_offset - 1]

    async def _save(self, positions: Mapping[TopicPartition, Position]) -> None:
        kafka = self._kafka
        moves = any(at.offset != self._ledger.positions[tp].offset for tp, at in positions.items())
        step = "commit" if moves else "announce"
        complete = {tp: await self._intake.to_store(tp, at) for tp, at in positions.items()}
        kafka.on_step(f"before {step}")
        await self._fence()
        kafka.positions.update(complete)
        self.writer.commit()
        kafka.on_step(f"after {step}")

    def _report(self, problem: str | None) -> None:
        self.problem = problem

    def _clock(self) -> float:
        return self._kafka.now


class _Messages:
    def __init__(self, kafka: FakeKafka, topic: str) -> None:
        self._kafka = kafka
        self._log = kafka.messages[topic]
        self._read = len(self._log)

    async def send(self, key: bytes, value: bytes) -> None:
        self._kafka.on_step("before send")
        async with self._kafka._new_message:
            self._log.append((key, value))
            self._kafka._new_message.notify_all()
        self._kafka.on_step("after send")

    async def receive(self) -> list[tuple[bytes, bytes]]:
        async with self._kafka._new_message:
            await self._kafka._new_message.wait_for(lambda: len(self._log) > self._read)
        new, self._read = self._log[self._read :], len(self._log)
        return new


class _Writer:
    queued = 0
    producer = -1

    def __init__(self, kafka: FakeKafka) -> None:
        self._kafka = kafka
        self._stopped: set[Judge] = set()
        self._open: dict[TopicPartition, list[Record]] = defaultdict(list)
        self._written: dict[TopicPartition, list[Written]] = defaultdict(list)

    async def send(self, tp: TopicPartition, batch: Outgoing, judge: Judge | None = None) -> None:
        if judge in self._stopped:
            return
        if judge and batch.size > self._kafka.max_batch_size:
            pieces, goes_on = narrow(tp, batch, "MESSAGE_TOO_LARGE", {}, judge)
            for piece in pieces:
                await self.send(tp, piece, judge)
            if not goes_on:
                self._stopped.add(judge)
            return
        self._kafka.on_step("before send")
        offset = len(self._kafka.target[tp]) + len(self._open[tp])
        records = from_batch(b"".join(batch.sealed()))
        self._open[tp] += (record._replace(offset=offset + record.offset) for record in records)
        self._written[tp].append(Written(batch.offsets, offset))
        self._kafka.on_step("after send")

    async def flush(self) -> dict[TopicPartition, list[Written]]:
        written, self._written = self._written, defaultdict(list)
        return written

    def commit(self) -> None:
        self._written.clear()
        while self._open:
            tp, records = self._open.popitem()
            self._kafka.target[tp] += records

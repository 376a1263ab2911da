"""A shift: one run of a job's agent, from reading its positions to draining.

Every fault ends the shift, and the next starts from the stored positions. So a lost connection,
a rebalance and a crash all recover along the same path.
"""

import asyncio
import math
import time
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

import faust

from tailrace.agents.agent import Exchange, deliver, running
from tailrace.agents.flow import Flow
from tailrace.agents.health import Health
from tailrace.agents.intake import Intake, SinkIntake
from tailrace.agents.job import Messages, Task
from tailrace.agents.ledger import Ledger
from tailrace.agents.link import Link
from tailrace.agents.outlet import open_outlet
from tailrace.agents.plan import Plan
from tailrace.agents.store import PositionStore
from tailrace.core import metrics
from tailrace.core.budget import Budget
from tailrace.core.errors import Fatal
from tailrace.core.events import Assigned, Drain, Revoked, Tick
from tailrace.core.plugins import on_plugin_thread
from tailrace.core.positions import Position, TopicPartition
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.cluster import Cluster
from tailrace.wire.fetch import Fetcher
from tailrace.wire.group import Assignment, Member
from tailrace.wire.log import message_topic
from tailrace.wire.offsets import GroupOffsets
from tailrace.wire.produce import Producer
from tailrace.wire.topics import TopicTraits, topic_traits
from tailrace.wire.transaction import Transaction

TICK = 0.1
LOOK_AROUND_INTERVAL = 0.5


@dataclass(frozen=True)
class Post:
    """What stays the same across a task's shifts."""

    app: faust.App
    plan: Plan
    index: int
    link: Link
    source: Cluster
    home: Cluster
    offsets: GroupOffsets
    budget: Budget
    health: Health
    stop: asyncio.Event


class Shift:
    def __init__(
        self, post: Post, member: Member, assignment: Assignment, stack: AsyncExitStack
    ) -> None:
        #: The job has taken its assignment.
        self.has_begun = False
        #: It has committed, or has nothing to commit.
        self.is_well = False
        self._post = post
        self._member = member
        self._assignment = assignment
        self._stack = stack
        self._plan = post.plan
        #: The offsets up to which some partitions are read.
        self._limits: dict[TopicPartition, int] = {}
        self._only_finishes = False
        self._replayed = post.plan.settings.replayed_topic if post.plan.pipeline else None
        self._rules_are_kept = False

    async def prepare(self) -> None:
        """Settle what earlier owners left open, and read the positions."""
        post = self._post
        self.writer = Producer(
            post.home, await self._start_transactions(), post.budget.transfer_size
        )
        await self._stack.enter_async_context(self.writer)
        self._store = PositionStore(
            post.link, post.source, post.home, post.offsets, self._assignment, self.writer
        )
        # The group's leader may run another revision of the config for a moment.
        mine = [tp for tp in self._assignment.partitions if post.link.selects(tp.topic)]
        positions = await self._store.load(mine, self._replayed)
        letters = (tp for tp in mine if tp.topic == self._replayed)
        self._limits = {tp: self._replay_end(tp, positions[tp]) for tp in letters}
        pending = {tp: at.pending for tp, at in positions.items() if at.pending}
        if old := {work.rules for work in pending.values()} - {self._plan.rules_id}:
            # This shift only finishes work that was begun under other settings.
            rules_id = old.pop()
            rules = await self._store.recall_rules(rules_id)
            self._plan = await on_plugin_thread(self._plan.under, rules)
            self._only_finishes = True
            self._limits = {tp: work.end for tp, work in pending.items() if work.rules == rules_id}
            positions = {tp: positions[tp] for tp in self._limits}
        self._under_way = self._stack.enter_context(post.budget.account(flushable=False))
        self._intake = await self._open_intake(positions)
        self._ledger = Ledger(self._plan.settings.name, self._plan.rules_id, positions, self._save)

    async def work(self) -> None:
        post, plan, ledger, stack = self._post, self._plan, self._ledger, self._stack
        starts = dict(ledger.positions)
        unread = {tp: at for tp, at in starts.items() if at.offset < self._limits.get(tp, math.inf)}
        fetcher = Fetcher(post.source, unread, post.budget, partial(self._may_skip, starts))
        bounds = self._limits, self._only_finishes
        flow = Flow(plan.settings.name, fetcher, self._intake, ledger, self._under_way, *bounds)
        memory = stack.enter_context(post.budget.account())
        report = partial(post.health.set, "job")
        task = Task(plan.settings, post.index, plan.worker, ledger, memory, self, report)
        stack.callback(self._clear_gauges)
        async with running(post.app, plan.connector, task) as exchange:
            await deliver(exchange, Assigned(starts, self._assignment.all_partitions))
            self.has_begun = True
            post.health.set("start", None)
            async with flow.running():
                await self._feed(exchange, flow, fetcher)
            await deliver(exchange, Drain())
            await deliver(exchange, Revoked())
        if flow.has_ended and flow.error:
            raise flow.error

    async def _feed(self, exchange: Exchange, flow: Flow, fetcher: Fetcher) -> None:
        tick_at = look_at = time.monotonic() + TICK
        while self._assignment.is_current and not (self._post.stop.is_set() or flow.has_ended):
            batch = await flow.next(tick_at - time.monotonic())
            if batch is not None:
                await self._intake.deliver(exchange, batch)
                del batch
            if time.monotonic() >= tick_at:
                await deliver(exchange, Tick())
                tick_at = time.monotonic() + TICK
            if time.monotonic() >= look_at:
                self._look_around(fetcher)
                look_at = time.monotonic() + LOOK_AROUND_INTERVAL

    def _look_around(self, fetcher: Fetcher) -> None:
        positions = self._ledger.positions
        ends = fetcher.ends | ({} if self._only_finishes else self._limits)
        lags = {tp: max(0, end - positions[tp].offset) for tp, end in ends.items()}
        for tp, lag in lags.items():
            metrics.LAG.labels(self._plan.settings.name, *tp).set(lag)
        self._post.health.set("fetch", fetcher.trouble)
        if self._ledger.has_moved or (len(lags) == len(positions) and not any(lags.values())):
            self.is_well = True
            self._post.health.set("work", None)

    def _clear_gauges(self) -> None:
        for tp in self._ledger.positions:
            metrics.LAG.remove(self._plan.settings.name, *tp)
        for part in ("fetch", "pipeline", "job"):
            self._post.health.set(part, None)

    def _may_skip(
        self, starts: Mapping[TopicPartition, Position], tp: TopicPartition, offset: int
    ) -> bool:
        never_read = tp in self._store.fresh and offset == starts[tp].offset
        return (
            never_read or tp.topic == self._replayed or self._plan.settings.retention_gap == "skip"
        )

    def _replay_end(self, tp: TopicPartition, position: Position) -> int:
        goal = self._plan.settings.replay
        is_asked = goal.topic_id == position.topic_id and tp.partition < len(goal.ends)
        begun = position.pending.end if position.pending else 0
        return max(begun, goal.ends[tp.partition] if is_asked else 0)

    async def _open_intake(self, positions: Mapping[TopicPartition, Position]) -> Intake:
        post, settings, pipeline = self._post, self._plan.settings, self._plan.pipeline
        if pipeline is None or not positions:
            return Intake()
        outlets = {
            role: await self._stack.enter_async_context(
                open_outlet(settings, self._plan.worker, post.index, role, topic)
            )
            for role, topic in settings.side_topics(settings.name).items()
        }
        report = partial(post.health.set, "pipeline")
        intake = SinkIntake(
            settings, pipeline, post.index, outlets, self._under_way, self._fence, report
        )
        if "letters" in outlets:
            online = [tp for tp in positions if post.source.leader(tp)]
            ends = await list_offsets(post.source, online, Edge.END)
            replays = {tp: end for tp, end in self._limits.items() if tp.topic == self._replayed}
            await intake.start(positions, ends, replays)
            marked = {tp: await intake.to_store(tp, at) for tp, at in positions.items()}
            if changed := {tp: at for tp, at in marked.items() if at != positions[tp]}:
                await self._store.save(changed)
        return intake

    async def _fence(self) -> None:
        """Raise unless the group still counts this task as the owner of its partitions."""
        await self._member.confirm(self._assignment)
        if self._assignment.fault:
            raise self._assignment.fault

    async def _save(self, positions: Mapping[TopicPartition, Position]) -> None:
        if not self._rules_are_kept and any(at.pending for at in positions.values()):
            await self._store.keep_rules(self._plan)
            self._rules_are_kept = True
        complete = {tp: await self._intake.to_store(tp, at) for tp, at in positions.items()}
        await self._store.save(complete)

    async def _start_transactions(self) -> Transaction | None:
        post, link = self._post, self._post.link
        if link.transactional_prefix is None:
            return None
        # Not the task's index: while a task moves, its two runs would fence each other.
        name = f"{link.transactional_prefix}{self._assignment.rank}"
        transaction = Transaction(post.home, name, link.transaction_timeout_ms)
        await self._stack.enter_async_context(transaction)
        refusal = await transaction.start()
        if refusal and link.transactions_required:
            raise Fatal(f"exactly.once.support is required, but {refusal}")
        post.health.set("delivery", refusal and f"copying at least once, because {refusal}")
        return None if refusal else transaction

    async def messages(self, topic: str) -> Messages:
        return await self._stack.enter_async_context(message_topic(self._post.home, topic))

    async def topic_traits(self, topic: str) -> TopicTraits:
        return await topic_traits(self._post.home, topic)

"""A shift: one run of a job's agent, from reading its positions to draining.

Every fault ends the shift, and the next starts from the stored positions. So a lost connection,
a rebalance and a crash all recover along the same path.
"""

import asyncio
import time
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

import faust

from tailrace.agents.agent import Exchange, deliver, running
from tailrace.agents.flow import Flow
from tailrace.agents.health import Health
from tailrace.agents.job import Messages, Task
from tailrace.agents.ledger import Ledger
from tailrace.agents.link import Link
from tailrace.agents.plan import Plan
from tailrace.agents.store import PositionStore
from tailrace.core import metrics
from tailrace.core.budget import Budget
from tailrace.core.errors import Fatal
from tailrace.core.events import Assigned, Batch, Drain, Revoked, Tick
from tailrace.core.plugins import on_plugin_thread
from tailrace.core.positions import Position, TopicPartition
from tailrace.wire.admin import topic_configs
from tailrace.wire.cluster import Cluster
from tailrace.wire.fetch import Fetcher
from tailrace.wire.group import Assignment
from tailrace.wire.log import message_topic
from tailrace.wire.offsets import GroupOffsets
from tailrace.wire.produce import Producer
from tailrace.wire.transaction import Transaction

TICK = 0.1
LOOK_AROUND_INTERVAL = 0.5
DEFAULT_MAX_MESSAGE_BYTES = 1_048_588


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
    def __init__(self, post: Post, assignment: Assignment, stack: AsyncExitStack) -> None:
        #: The job has taken its assignment.
        self.has_begun = False
        #: It has committed, or has nothing to commit.
        self.is_well = False
        self._post = post
        self._assignment = assignment
        self._stack = stack
        self._plan = post.plan
        self._stop_at: dict[TopicPartition, int] | None = None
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
        positions = await self._store.load(mine)
        pending = {tp: at.pending for tp, at in positions.items() if at.pending}
        if old := {work.rules for work in pending.values()} - {self._plan.rules_id}:
            # This shift only finishes work that was begun under other settings.
            rules_id = old.pop()
            rules = await self._store.recall_rules(rules_id)
            self._plan = await on_plugin_thread(self._plan.under, rules)
            self._stop_at = {tp: work.end for tp, work in pending.items() if work.rules == rules_id}
            positions = {tp: positions[tp] for tp in self._stop_at}
        self._ledger = Ledger(self._plan.settings.name, self._plan.rules_id, positions, self._save)

    async def work(self) -> None:
        post, plan, ledger, stack = self._post, self._plan, self._ledger, self._stack
        starts = dict(ledger.positions)
        fetcher = Fetcher(post.source, starts, post.budget, partial(self._may_skip, starts))
        under_way = stack.enter_context(post.budget.account(flushable=False))
        flow = Flow(plan.settings.name, fetcher, plan.conversion, ledger, under_way, self._stop_at)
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
                await deliver(exchange, Batch(batch))
                del batch
            if time.monotonic() >= tick_at:
                await deliver(exchange, Tick())
                tick_at = time.monotonic() + TICK
            if time.monotonic() >= look_at:
                self._look_around(fetcher)
                look_at = time.monotonic() + LOOK_AROUND_INTERVAL

    def _look_around(self, fetcher: Fetcher) -> None:
        positions = self._ledger.positions
        lags = {tp: max(0, end - positions[tp].offset) for tp, end in fetcher.ends.items()}
        for tp, lag in lags.items():
            metrics.LAG.labels(self._plan.settings.name, *tp).set(lag)
        self._post.health.set("fetch", fetcher.trouble)
        if self._ledger.has_moved or (len(lags) == len(positions) and not any(lags.values())):
            self.is_well = True
            self._post.health.set("work", None)

    def _clear_gauges(self) -> None:
        for tp in self._ledger.positions:
            metrics.LAG.remove(self._plan.settings.name, *tp)
        self._post.health.set("fetch", None)
        self._post.health.set("job", None)

    def _may_skip(
        self, starts: Mapping[TopicPartition, Position], tp: TopicPartition, offset: int
    ) -> bool:
        never_read = tp in self._store.fresh and offset == starts[tp].offset
        return never_read or self._plan.settings.retention_gap == "skip"

    async def _save(self, positions: Mapping[TopicPartition, Position]) -> None:
        if not self._rules_are_kept and any(at.pending for at in positions.values()):
            await self._store.keep_rules(self._plan)
            self._rules_are_kept = True
        await self._store.save(positions)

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

    async def max_batch_size(self, topic: str) -> int:
        try:
            configs = await topic_configs(self._post.home, topic, defaults=True)
        except Fatal:  # Reading configs is a right that the connector can do without.
            return DEFAULT_MAX_MESSAGE_BYTES
        return int(configs.get("max.message.bytes", DEFAULT_MAX_MESSAGE_BYTES))

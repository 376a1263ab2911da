"""A shift: one run of a job's agent, from reading its positions to draining.

Every fault ends the shift, and the next starts from the stored positions. So a lost connection,
a rebalance and a crash all recover along the same path.
"""

import logging
import math
import time
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial

from tailrace.agents.agent import Exchange, deliver, running
from tailrace.agents.checks import Ends, gaps_before
from tailrace.agents.flow import Flow
from tailrace.agents.hunger import Hunger
from tailrace.agents.intake import Intake, SinkIntake
from tailrace.agents.job import Messages, Task
from tailrace.agents.ledger import Ledger
from tailrace.agents.link import Opening
from tailrace.agents.lulls import Lulls
from tailrace.agents.mirror.destinations import Destinations
from tailrace.agents.mirror.letters import MirrorLetters
from tailrace.agents.mirror.transforming import MirrorIntake
from tailrace.agents.outlet import open_outlet
from tailrace.agents.post import Post
from tailrace.agents.skips import Skips
from tailrace.agents.store import PositionStore
from tailrace.core import metrics
from tailrace.core.concurrency import beside, unless
from tailrace.core.events import Assigned, Drain, Revoked, Tick
from tailrace.core.holds import Held, Unwritable
from tailrace.core.plugins import on_plugin_thread
from tailrace.core.positions import Position, TopicPartition
from tailrace.core.usage import note_use
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.wire import log
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.fetch import Fetcher
from tailrace.wire.group import Assignment, Member
from tailrace.wire.log_faults import Gap, Truncated
from tailrace.wire.messages import message_topic
from tailrace.wire.produce import Producer
from tailrace.wire.topics import TopicTraits, topic_traits

TICK = 0.1
#: Ticks are this far apart once no batch has come for `IDLE_AFTER`, and all is committed.
IDLE_TICK, IDLE_AFTER = 1.0, 1.0
LOOK_AROUND_INTERVAL = 0.5

logger = logging.getLogger(__name__)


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
        self._flow: Flow | None = None
        self._is_woken = False
        self._lags: dict[TopicPartition, int] = {}
        self._rewinds: dict[TopicPartition, Truncated] = {}
        self._skips: Skips | None = None
        self._hunger = Hunger(post)
        self._mirror_letters = MirrorLetters(post)

    async def prepare(self) -> None:
        """Settle what earlier owners left open, and read the positions."""
        with self._post.holds.naming_ways_out():
            await self._prepare()

    async def work(self) -> None:
        with self._post.holds.naming_ways_out():
            try:
                await self._hunger.unless_evicted(self._work())
            except Unwritable as error:
                raise (self._skips and self._skips.unwritable(error)) or error from None
            except Gap as gap:
                gap.others = await self._gaps_beside(gap.partition)
                raise

    async def _prepare(self) -> None:
        post = self._post
        # The group's leader may run another revision of the config for a moment.
        mine = [tp for tp in self._assignment.partitions if post.link.selects(tp.topic)]
        post.holds.begin_shift(mine)
        transaction = await post.start_transactions(self._assignment.rank, self._stack)
        self.writer = Producer(post.home, transaction, post.tenant.transfer_size)
        await self._stack.enter_async_context(self.writer)
        ends = Ends(post.source, post.home, self._hold, set(post.holds.shown), post.link.approvals)
        self._store = PositionStore(post.link, ends, post.offsets, self._assignment, self.writer)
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
        producer = transaction.producer if transaction else None
        opening = Opening(post.source, post.home, positions, producer, self._hold)
        self._screen = await self._stack.enter_async_context(post.link.open_screen(opening))
        post.holds.publish()
        self._under_way = self._stack.enter_context(post.tenant.account(flushable=False))
        self._ledger = Ledger(self._plan.settings.name, self._plan.rules_id, positions, self._save)
        self._intake = await self._open_intake(positions)
        if post.throttle and mine:
            post.throttle.share = len(mine) / len(self._assignment.all_partitions)

    async def _work(self) -> None:
        post, plan, ledger, stack = self._post, self._plan, self._ledger, self._stack
        starts = self._starts = dict(ledger.positions)
        unread = {
            tp: at
            for tp, at in starts.items()
            if at.offset < self._limits.get(tp, math.inf) and tp not in post.holds.active
        }
        fetcher = Fetcher(
            post.source,
            unread,
            post.tenant,
            self._may_skip,
            hold=self._hold,
            approvals=post.link.approvals,
            max_size=post.throttle.fetch_size if post.throttle else None,
        )
        rules = self._limits, self._only_finishes, self._screen, self._hold, post.throttle
        flow = Flow(plan.settings.name, fetcher, self._intake, ledger, self._under_way, *rules)
        self._flow = flow
        memory = stack.enter_context(post.tenant.account())
        report = self._hunger.report_job
        task = Task(plan.settings, post.index, plan.worker, ledger, memory, self, report)
        task = replace(task, report_commits=post.report_commits, wake=self._wake)
        stack.callback(self._clear_gauges)
        async with running(post.app, plan.connector, task) as agent:
            exchange = self._hunger.timed(agent)
            await deliver(exchange, Assigned(starts, self._assignment.all_partitions))
            self.has_begun = True
            post.health.set("start", None)
            async with flow.running():
                await beside(self._feed(exchange, flow, fetcher), self._wake_at_end())
            await deliver(exchange, Drain())
            await deliver(exchange, Revoked())
        await self._rewind()
        if flow.has_ended and flow.error:
            raise flow.error

    async def _feed(self, exchange: Exchange, flow: Flow, fetcher: Fetcher) -> None:
        post = self._post
        busy_at = time.monotonic()
        tick_at = look_at = busy_at + TICK
        lulls = Lulls(fetcher, flow, post.link.lull_pause)
        while self._assignment.is_current and not (
            post.stop.is_set() or flow.has_ended or post.holds.are_due or self._rewinds
        ):
            wait = 0 if self._is_woken else min(tick_at, lulls.due_at) - time.monotonic()
            batch = await flow.next(wait)
            if batch is not None:
                busy_at = time.monotonic()
                tick_at = min(tick_at, busy_at + TICK)
                if self._plan.connector.kind == "sink" and len(batch.batch):
                    note_use(batch.batch.origin.topic)
                await self._intake.deliver(exchange, batch)
                del batch
                lulls.note_batch()
            if (is_lull := lulls.has_come()) or self._is_woken or time.monotonic() >= tick_at:
                self._is_woken = False
                await deliver(exchange, Tick(is_lull))
                tick_at = time.monotonic() + (IDLE_TICK if self._is_idle(busy_at) else TICK)
                if is_lull:
                    lulls.note_commit()
            if time.monotonic() >= look_at:
                self._look_around(fetcher)
                look_at = time.monotonic() + LOOK_AROUND_INTERVAL

    def _is_idle(self, busy_at: float) -> bool:
        is_quiet = time.monotonic() - busy_at >= IDLE_AFTER
        return is_quiet and self._ledger.is_settled and not self._post.holds.shown

    def _wake(self) -> None:
        self._is_woken = True
        if self._flow:
            self._flow.wake()

    async def _wake_at_end(self) -> None:
        await unless(self._post.stop.wait(), self._assignment.ending)
        self._wake()

    def _look_around(self, fetcher: Fetcher) -> None:
        post, positions = self._post, self._ledger.positions
        ends = fetcher.ends | ({} if self._only_finishes else self._limits)
        lags = {tp: max(0, end - positions[tp].offset) for tp, end in ends.items()}
        for tp, lag in lags.items():
            if lag != self._lags.get(tp):
                metrics.LAG.labels(self._plan.settings.name, *tp).set(lag)
        self._lags = lags
        post.health.set("fetch", fetcher.trouble)
        self._hunger.look()
        post.holds.publish(
            lambda tp: lags.get(tp) == 0 or positions.get(tp) != self._starts.get(tp)
        )
        if self._ledger.has_moved or all(
            lags.get(tp) == 0 or tp in post.holds.active for tp in positions
        ):
            self.is_well = True
            post.tenant.is_rationed = False
            post.health.set("work", None)

    def _clear_gauges(self) -> None:
        for tp in self._ledger.positions:
            metrics.LAG.remove(self._plan.settings.name, *tp)
        for part in ("fetch", "pipeline", "job", "memory"):
            self._post.health.set(part, None)

    def _may_skip(self, tp: TopicPartition, offset: int) -> bool:
        never_read = tp in self._store.fresh and offset == self._starts[tp].offset
        return (
            never_read or tp.topic == self._replayed or self._plan.settings.retention_gap == "skip"
        )

    async def _gaps_beside(self, met: TopicPartition) -> list[Held]:
        """Retention seldom takes from one partition alone, and a sink fails at the first."""
        positions = self._ledger.positions.items()
        rest = {tp: at for tp, at in positions if tp != met and not self._may_skip(tp, at.offset)}
        gaps = await gaps_before(self._post.source, rest)
        return [gap for gap in gaps if not gap.is_approved(self._post.link.approvals)]

    def _replay_end(self, tp: TopicPartition, position: Position) -> int:
        goal = self._plan.settings.replay
        is_asked = goal.topic_id == position.topic_id and tp.partition < len(goal.ends)
        begun = position.pending.end if position.pending else 0
        return max(begun, goal.ends[tp.partition] if is_asked else 0)

    async def _open_intake(self, positions: Mapping[TopicPartition, Position]) -> Intake:
        post, settings, pipeline = self._post, self._plan.settings, self._plan.pipeline
        report = partial(post.health.set, "pipeline")
        if isinstance(settings, MirrorSettings) and settings.transforms:
            admit = Destinations(post, self._assignment.topics, positions).admit
            return MirrorIntake(
                settings, positions, post.holds.shown, admit, report, self.sets_aside
            )
        if pipeline is None or not positions:
            return Intake()
        skips = self._skips = Skips(settings, self._ledger.positions)
        outlets = {
            role: await self._stack.enter_async_context(
                open_outlet(settings, self._plan.worker, post.index, role, topic)
            )
            for role, topic in skips.side_topics().items()
        }
        rest = self._under_way, self._fence, report, skips, post.holds.note_retry
        intake = SinkIntake(settings, pipeline, post.index, outlets, *rest)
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
        await self._mirror_letters.send(self.writer, complete)
        await self._store.save(complete)

    async def messages(self, topic: str) -> Messages:
        return await self._stack.enter_async_context(message_topic(self._post.home, topic))

    async def topic_traits(self, topic: str) -> TopicTraits:
        return await topic_traits(self._post.home, topic)

    async def write(self, topic: str, messages: log.Pairs) -> None:
        await log.write(self._post.home, topic, messages)

    def address_of(self, topic: str) -> tuple[str, str]:
        return self._post.home.address, self._post.home.prefix.full(topic)

    async def hold(self, held: Held) -> None:
        self._hold(held)
        if self.writer.transaction:
            # If no position could move, the commit has left it open, with nothing in it.
            await self.writer.transaction.end(commit=False)

    def sets_aside(self, held: Held) -> bool:
        return self._mirror_letters.take(held)

    def _hold(self, held: Held) -> None:
        if isinstance(held, Truncated) and held.is_approved(self._post.link.approvals):
            self._rewinds[held.partition] = held
        elif self._post.link.holds_partitions:
            self._post.holds.add(held)
        else:
            raise held
        if self._flow:
            self._flow.drop(held.partition)
            self._wake()

    async def _rewind(self) -> None:
        """Take the way out of each truncation of the source. The next shift reads on."""
        for tp, held in self._rewinds.items():
            at = self._ledger.positions[tp].after_break()
            logger.warning("%s. It was approved to go on from there", held.cause)
            offset = min(at.offset, held.end)
            moved = replace(at, offset=offset, epoch=-1, era=at.era + 1)
            await self._store.save({tp: at.rewound_to(offset) if self._plan.pipeline else moved})

"""A task: one member of a connector's group, working shift after shift until it is stopped."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack

import faust

from tailrace.agents.chores import backoff, do_chores
from tailrace.agents.handover import Handover
from tailrace.agents.health import MAX_PROBLEMS, Health
from tailrace.agents.holds import Holds
from tailrace.agents.plan import Plan
from tailrace.agents.post import Post
from tailrace.agents.shift import Shift
from tailrace.core import metrics
from tailrace.core.budget import Budget
from tailrace.core.concurrency import beside, unless
from tailrace.core.errors import Fatal, Fenced, TailraceError, Transient
from tailrace.core.holds import Held
from tailrace.wire.cluster import Cluster
from tailrace.wire.codes import Denied
from tailrace.wire.group import Assignment, Member
from tailrace.wire.offsets import GroupOffsets, Unstable

log = logging.getLogger(__name__)

#: Being fenced is part of any handover. It is reported only when it keeps happening.
QUIET_FENCES = 3


async def run_task(
    app: faust.App,
    plan: Plan,
    index: int,
    budget: Budget,
    stop: asyncio.Event,
    report: Callable[[str | None], None],
    report_holds: Callable[[Sequence[Held]], None] = lambda holds: None,
    first_task: int | None = 0,
    report_commits: Callable[[Mapping[str, float]], None] = lambda times: None,
    handover: Handover | None = None,
) -> None:
    """Run until `stop` is set and the job has drained, or raise why the task has failed.

    Transient faults are retried for ever. `report` hears their cause, and None when they are over.
    `report_holds` hears all the partitions that are held back, whenever they change.
    The connector's `first_task` also does its chores.
    """
    name = plan.settings.name
    health = Health(f"connector {name} task {index}", report)
    with ExitStack() as stack:
        chores = plan.connector.chores if index == first_task else None
        schedule = chores(plan.settings, plan.worker, stack) if chores else {}
        if plan.connector.has_job:
            link = plan.connector.link(plan.settings, plan.worker)
            source, target = (
                stack.enter_context(
                    Cluster(client, f"connector-{role}-{name}-{index}", link.holds_partitions)
                )
                for role, client in (("consumer", link.source), ("producer", link.home))
            )
            holds = Holds(name, health, report_holds)
            home = target if link.transactional_prefix else source
            offsets = GroupOffsets(home, link.group)
            shared = budget, health, holds, stop, report_commits
            post = Post(app, plan, index, link, source, home, offsets, *shared)
            # No fault of a chore may stop the job.
            work: Awaitable[object] = beside(
                _Runner(post, handover or Handover()).run(),
                do_chores(name, schedule, health, (Exception,)),
            )
        elif plan.connector.feed and index == first_task:
            work = unless(plan.connector.feed(plan.settings, plan.worker, health), stop)
        else:
            work = unless(do_chores(name, schedule, health, (Transient, Fenced)), stop)
        try:
            await work
        except Exception:
            metrics.FAULTS.labels(name, "fatal").inc()
            raise


class _Runner:
    def __init__(self, post: Post, handover: Handover) -> None:
        self._post = post
        self._handover = handover
        self._failures = 0
        self._could_not_join = False
        self._shift: Shift | None = None
        self._member = Member(
            post.home,
            post.link.group,
            post.link.strategy,
            post.link.session_timeout_ms,
            min(post.link.heartbeat_interval_ms, post.link.session_timeout_ms // 3),
            post.link.home_topic,
            handover.pace,
        )

    async def run(self) -> None:
        watcher = asyncio.create_task(self._watch_topics())
        self._handover.is_member = True
        try:
            while not self._post.stop.is_set():
                self._shift = None
                try:
                    await self._next_shift()
                except (Transient, Fenced) as error:
                    await self._back_off(error)
        finally:
            self._handover.is_member = False
            watcher.cancel()
            await self._member.leave()

    async def _next_shift(self) -> None:
        if not await self._is_in_group():
            self._post.stop.set()
            return
        assignment = self._member.assignment
        assert assignment is not None
        try:
            async with AsyncExitStack() as stack:
                shift = self._shift = Shift(self._post, self._member, assignment, stack)
                if await unless(shift.prepare(), *self._interruptions(assignment)):
                    await unless(shift.work(), assignment.lost)
        except Unstable:
            self._post.met_hanging = True
            raise
        except Denied as error:
            if not (self._post.link.holds_partitions and self._shift and self._shift.has_begun):
                raise
            # The next shift finds the partitions that the right was taken from.
            raise Transient(str(error)) from None
        except Fatal:
            # To a task that wakes from a freeze, its heir's work looks like damage.
            await self._member.confirm(assignment)
            raise
        if assignment.lost.is_set() and assignment.fault:
            raise assignment.fault

    async def _is_in_group(self) -> bool:
        """Joins if need be. A relieved task takes part in no more rebalances."""
        if self._member.assignment and self._member.assignment.is_current:
            return True
        relieved = self._handover.relieved
        return not relieved.is_set() and await unless(self._join(), self._post.stop, relieved)

    async def _join(self) -> None:
        await self._member.join(await self._discover())

    async def _discover(self) -> dict[str, int]:
        found = await self._post.link.discover(self._post.source, self._post.home)
        self._post.health.set("topics", "\n".join(found.problems[:MAX_PROBLEMS]) or None)
        return found.topics

    async def _watch_topics(self) -> None:
        """The group's leader starts a rebalance when there are other partitions to share out."""
        while True:
            await asyncio.sleep(self._post.link.refresh_interval)
            assignment = self._member.assignment
            if not (assignment and assignment.leads):
                self._post.health.set("topics", None)
                continue
            try:
                if await self._discover() != assignment.topics:
                    assignment.ending.set()
            except Exception as error:
                self._post.health.set("topics", f"cannot look for new topics: {error}")

    async def _back_off(self, error: TailraceError) -> None:
        post, shift = self._post, self._shift
        # Kafka is back once the task has joined, so what is left to settle need not wait long.
        is_new_fault = shift and (shift.is_well or self._could_not_join)
        self._failures = 1 if is_new_fault else self._failures + 1
        self._could_not_join = shift is None
        is_fence = isinstance(error, Fenced)
        metrics.FAULTS.labels(post.plan.settings.name, "fenced" if is_fence else "transient").inc()
        if is_fence and self._failures < QUIET_FENCES:
            log.info("connector %s task %d: %s", post.plan.settings.name, post.index, error)
        elif shift and shift.has_begun:
            # A store may accept connections and still refuse writes: only a commit clears this.
            post.health.set("work", str(error))
        else:
            post.health.set("start", str(error))
            post.health.set("work", None)
        assignment = self._member.assignment
        wakers = self._interruptions(assignment) if assignment and assignment.is_current else []
        await unless(asyncio.sleep(backoff(self._failures)), post.stop, *wakers)

    def _interruptions(self, assignment: Assignment) -> list[asyncio.Event]:
        return [self._post.stop, assignment.ending, assignment.lost]

"""Keeps this worker's tasks in line with the specs, and the status table in line with them."""

import asyncio
import logging
import time
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from operator import itemgetter

from tailrace.agents.placement import place
from tailrace.agents.plan import Plan, make_plan
from tailrace.agents.restarts import RestartBackoff
from tailrace.agents.task import run_task
from tailrace.agents.used_topics import track_topics
from tailrace.config.pipeline import REPLAY
from tailrace.config.providers import Unresolved
from tailrace.config.worker import WorkerSettings
from tailrace.core.budget import Budget
from tailrace.core.compute import compute
from tailrace.core.errors import TailraceError, Transient
from tailrace.core.holds import Held
from tailrace.core.plugins import on_plugin_thread
from tailrace.tables.cluster import Cluster
from tailrace.tables.holds import pack
from tailrace.tables.specs import Spec
from tailrace.tables.status import Report, TaskId
from tailrace.targets.kafka.settings import MirrorSettings

DRAIN_SECONDS = 20.0
RETRY_SECONDS = 1.0
RESOLVE_SECONDS = 2.0
MAX_TRACE_LENGTH = 4000
#: However often a task commits, its report changes for that only once in so many seconds.
COMMITS_SECONDS = 10.0
MAX_COMMITS_SHOWN = 1000

log = logging.getLogger(__name__)


def plan_of(spec: Spec, worker: WorkerSettings) -> Plan:
    """It blocks. What it raises shows no secret."""
    config = spec.config | ({REPLAY: spec.replay} if spec.replay else {})
    plan = make_plan(config, worker)
    if not (spec.resolved and isinstance(plan.settings, MirrorSettings)):
        return plan
    resolved = (*plan.settings.resolved, *spec.resolved)
    return replace(plan, settings=plan.settings.model_copy(update={"resolved": resolved}))


class Run:
    """One task, from its start on this worker to its end."""

    def __init__(self, cluster: Cluster, budget: Budget, spec: Spec, index: int) -> None:
        self._cluster = cluster
        self._label = f"Connector {spec.name} task {index}"
        self._stop = asyncio.Event()
        self._unresolved = ""
        self._backoff = RestartBackoff()
        self._restarts: int | None = None
        self._new_holds: Sequence[Held] | None = None
        self._commits: dict[str, float] = {}
        self._commits_due: asyncio.TimerHandle | None = None
        self.report = Report(state="RUNNING", run=spec.run_of(index), version=spec.version_here)
        #: False until the spec has proved usable here.
        self.has_report = False
        self.running = asyncio.create_task(self._run(budget, spec, index))
        self.running.add_done_callback(lambda _: cluster.changes.notify())

    def stop(self) -> None:
        """Drain, and abort if that takes too long."""
        if not self._stop.is_set():
            self._stop.set()
            deadline = asyncio.get_running_loop().call_later(DRAIN_SECONDS, self._abort)
            self.running.add_done_callback(lambda _: deadline.cancel())

    async def pack_holds(self) -> None:
        """Put the latest holds in the report. Thousands may have come, one at a time."""
        holds, self._new_holds = self._new_holds, None
        if holds is not None:
            packed = await compute(pack, holds, self._clean)
            self.report = self.report.model_copy(update={"held": len(holds), "holds": packed})

    def _abort(self) -> None:
        log.warning("%s did not drain in time; its next run will redo the rest", self._label)
        self.running.cancel()

    async def _run(self, budget: Budget, spec: Spec, index: int) -> None:
        app = self._cluster.app
        track_topics(self._cluster, spec, index)
        rest = self._show_fault, self._show_holds, spec.first_task, self._note_commits
        for restarts in count():
            if (plan := await self._plan(spec)) is None:
                return
            is_automatic = plan.settings.restart_policy == "automatic"
            self._unresolved = ""
            self._restarts = restarts if is_automatic else None
            self._show_fault(None)
            log.info("%s starts", self._label)
            try:
                await run_task(app, plan, index, budget, self._stop, *rest)
            except Exception as error:
                self._show_holds(())
                if not is_automatic:
                    self._fail("FAILED", error)
                    return
                limits = (each / 1000 for each in plan.settings.restart_backoff_ms)
                wait = self._backoff.wait_after_failure(time.monotonic(), *limits)
                self._fail("FAILED", error, time.time() + wait)
            else:
                log.info("%s has stopped", self._label)
                return
            await self._rest(wait)

    async def _rest(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stop.wait(), seconds)

    async def _plan(self, spec: Spec) -> Plan | None:
        """A secret may be mounted late, so references are tried until they resolve."""
        while not self._stop.is_set():
            try:
                return await on_plugin_thread(plan_of, spec, self._cluster.settings)
            except Unresolved as error:
                if str(error) != self._unresolved:
                    self._unresolved = str(error)
                    self._fail("REFUSED", error)
            except Exception as error:
                self._fail("REFUSED", error)
                break
            await self._rest(RESOLVE_SECONDS)
        return None

    def _show_fault(self, cause: str | None) -> None:
        self._backoff.observe(time.monotonic(), is_well=cause is None)
        self._show("RUNNING", cause)

    def _show_holds(self, holds: Sequence[Held]) -> None:
        self._new_holds = list(holds)
        self._cluster.changes.notify()

    def _note_commits(self, times: Mapping[str, float]) -> None:
        self._commits.update(times)
        if self._commits_due is None:
            self._show_commits()

    def _show_commits(self) -> None:
        latest = sorted(self._commits.items(), key=itemgetter(1))[-MAX_COMMITS_SHOWN:]
        self._commits, self._commits_due = dict(latest), None
        if self._commits != self.report.commits:
            self.report = self.report.model_copy(update={"commits": dict(latest)})
            self._cluster.changes.notify()
            loop = asyncio.get_running_loop()
            self._commits_due = loop.call_later(COMMITS_SECONDS, self._show_commits)

    def _fail(self, state: str, error: Exception, restart_at: float | None = None) -> None:
        is_bug = not isinstance(error, TailraceError)
        trace = "".join(traceback.format_exception(error)) if is_bug else str(error)
        log.error("%s failed: %s", self._label, trace)
        # A task that is leaving must not stop its successor, which will meet a real fault too.
        if not self._stop.is_set():
            self._show(state, trace, restart_at)

    def _show(self, state: str, trace: str | None, restart_at: float | None = None) -> None:
        trace = trace and self._clean(trace, MAX_TRACE_LENGTH)
        restart = {"restarts": self._restarts, "restart_at": restart_at}
        report = self.report.model_copy(update={"state": state, "trace": trace, **restart})
        if report != self.report or not self.has_report:
            self.report, self.has_report = report, True
            self._cluster.changes.notify()

    def _clean(self, text: str, length: int) -> str:
        text = self._cluster.scrubber.scrub(text)
        if len(text) > length:
            text = f"{text[: length // 2]}\n...\n{text[-length // 2 :]}"
        return text.encode(errors="replace").decode()


class Supervisor:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._budget = Budget(cluster.settings.memory_bytes)
        self._runs: dict[TaskId, Run] = {}
        self._draining = False

    async def supervise(self) -> None:
        while not self._draining:
            change = self._cluster.changes.upcoming()
            self._reconcile()
            await change.wait()

    async def publish(self) -> None:
        """Apart from `supervise`, so that tasks start and stop while Kafka takes no writes."""
        cluster = self._cluster
        while True:
            change = cluster.changes.upcoming()
            for run in list(self._runs.values()):
                await run.pack_holds()
            writes = [cluster.statuses.store(*row, report) for row, report in self._edits().items()]
            try:
                await asyncio.gather(*writes)
            except Transient as error:
                log.warning("Status is out of date: %s", error)
                await asyncio.sleep(RETRY_SECONDS)
            else:
                await change.wait()

    async def drain(self) -> None:
        self._draining = True
        for run in self._runs.values():
            run.stop()
        if self._runs:
            running = [run.running for run in self._runs.values()]
            await asyncio.wait(running, timeout=DRAIN_SECONDS + 2)

    def _placed_here(self) -> Mapping[TaskId, Spec]:
        """The running or paused tasks that fall to this worker and have not failed for good."""
        cluster = self._cluster
        return {
            TaskId(spec.name, index): spec
            for spec in cluster.specs.existing()
            if spec.state != "STOPPED"
            for index in range(spec.tasks)
            if index not in spec.stopped_tasks
            and place(spec.name, index, cluster.workers) == cluster.me
            and not cluster.statuses.failure(spec, index)
        }

    def _reconcile(self) -> None:
        placed = self._placed_here()
        for task, run in list(self._runs.items()):
            spec = self._cluster.specs[task.connector]
            is_current = run.report.is_about(spec, task.task)
            is_wanted = is_current and task in placed and spec.state == "RUNNING"
            if not run.running.done():
                if not is_wanted:
                    run.stop()
            elif not (
                (run.report.is_lasting_failure and is_current)
                or (run.report.state == "REFUSED" and is_wanted)
            ):
                del self._runs[task]
                self._cluster.changes.notify()
        for task, spec in placed.items():
            if spec.state == "RUNNING" and task not in self._runs:
                self._runs[task] = Run(self._cluster, self._budget, spec, task.task)

    def _edits(self) -> dict[tuple[TaskId, str], Report | None]:
        """What this worker must write for the status table to be true."""
        cluster = self._cluster
        own = {
            (task, cluster.me): Report(
                state="PAUSED", run=spec.run_of(task.task), version=spec.version_here
            )
            for task, spec in self._placed_here().items()
            if spec.state == "PAUSED"
        }
        own |= {
            (task, cluster.me): run.report for task, run in self._runs.items() if run.has_report
        }
        stored = cluster.statuses.rows()
        stale = [row for row in stored if row not in own and self._must_clear(*row, stored[row])]
        changed = {row: report for row, report in own.items() if stored.get(row) != report}
        return {**dict.fromkeys(stale), **changed}

    def _must_clear(self, task: TaskId, worker: str, report: Report) -> bool:
        """The first worker clears up after the dead, but their failures stay until dealt with."""
        cluster = self._cluster
        if worker == cluster.me:
            return True
        if worker in cluster.workers or cluster.me != cluster.workers[0]:
            return False
        spec = cluster.specs[task.connector]
        return not (report.is_lasting_failure and report.is_about(spec, task.task))

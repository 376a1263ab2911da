"""One run of a task on this worker: its plan, its restarts, and its report."""

import asyncio
import logging
import time
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from operator import itemgetter

from tailrace.agents.handover import Handover
from tailrace.agents.inputs import Inputs, plan_with_inputs
from tailrace.agents.plan import Plan
from tailrace.agents.restarts import RestartBackoff
from tailrace.agents.task import run_task
from tailrace.agents.used_topics import track_topics
from tailrace.config.providers import Unresolved
from tailrace.core.budget import Budget
from tailrace.core.compute import compute
from tailrace.core.errors import TailraceError
from tailrace.core.holds import Held
from tailrace.core.plugins import on_plugin_thread
from tailrace.core.subjects import working_for
from tailrace.tables.cluster import Cluster
from tailrace.tables.holds import pack
from tailrace.tables.specs import Spec
from tailrace.tables.status import Report

DRAIN_SECONDS = 20.0
RESOLVE_SECONDS = 2.0
MAX_TRACE_LENGTH = 4000
#: However often a task commits, its report changes for that only once in so many seconds.
COMMITS_SECONDS = 10.0
MAX_COMMITS_SHOWN = 1000

log = logging.getLogger(__name__)


class Run:
    """One task, from its start on this worker to its end."""

    def __init__(self, cluster: Cluster, budget: Budget, spec: Spec, index: int) -> None:
        self._cluster = cluster
        self._subject = spec.name, index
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
        #: What it was last started with.
        self.inputs: Inputs | None = None
        self.handover = Handover()
        with working_for(spec.name, index):
            self.running = asyncio.create_task(self._run(budget, spec, index))
        self.running.add_done_callback(lambda _: cluster.changes.notify())

    @property
    def is_stopping(self) -> bool:
        return self._stop.is_set()

    def stop(self, seconds: float = DRAIN_SECONDS) -> None:
        """Drain, and abort if that takes too long."""
        if not self._stop.is_set():
            self._stop.set()
            deadline = asyncio.get_running_loop().call_later(seconds, self.abort)
            self.running.add_done_callback(lambda _: deadline.cancel())

    async def pack_holds(self) -> None:
        """Put the latest holds in the report. Thousands may have come, one at a time."""
        holds, self._new_holds = self._new_holds, None
        if holds is not None:
            packed = await compute(pack, holds, self._cluster.scrubber.shorten)
            self.report = self.report.model_copy(update={"held": len(holds), "holds": packed})

    def abort(self) -> None:
        with working_for(*self._subject):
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
                await run_task(app, plan, index, budget, self._stop, *rest, handover=self.handover)
            except Exception as error:
                self._show_holds([error] if isinstance(error, Held) else ())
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
        self.inputs = None
        while not self._stop.is_set():
            try:
                worker = self._cluster.settings
                plan, self.inputs = await on_plugin_thread(plan_with_inputs, spec, worker)
                return plan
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
        trace = trace and self._cluster.scrubber.shorten(trace, MAX_TRACE_LENGTH)
        restart = {"restarts": self._restarts, "restart_at": restart_at}
        report = self.report.model_copy(update={"state": state, "trace": trace, **restart})
        if report != self.report or not self.has_report:
            self.report, self.has_report = report, True
            self._cluster.changes.notify()

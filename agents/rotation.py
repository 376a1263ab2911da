"""Starting tasks again when a secret that they were given has been rotated."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from uuid import uuid4

from tailrace.agents.commands import Refusal, submit
from tailrace.agents.inputs import Inputs, read_inputs, rotated
from tailrace.agents.placement import place
from tailrace.agents.run import DRAIN_SECONDS, Run
from tailrace.config.watching import LOOK_SECONDS, RECHECK_SECONDS, Watcher, safe_cause
from tailrace.core.plugins import on_plugin_thread
from tailrace.core.subjects import working_for
from tailrace.tables.cluster import Cluster
from tailrace.tables.specs import Spec
from tailrace.tables.status import TaskId

SUBMIT_SECONDS = 5.0
#: A task that is retrying is unlikely to drain, and aborting it loses nothing.
BRIEF_DRAIN_SECONDS = 3.0

log = logging.getLogger(__name__)


@dataclass
class _Case:
    spec: Spec
    index: int
    #: None if the task failed on a worker that has gone.
    run: Run | None
    inputs: Inputs
    #: The state of the sources that was checked last, and when to check it again.
    checked: float | None = None
    recheck_at: float = math.inf
    problem: str = ""
    #: The writer has refused to clear its failure, and is not asked again before this.
    refused_until: float = -math.inf

    @property
    def has_failed(self) -> bool:
        return self.run is None or self.run.report.state != "RUNNING"

    def is_of(self, spec: Spec, run: Run | None) -> bool:
        if run is not self.run or spec.run_of(self.index) != self.spec.run_of(self.index):
            return False
        return run is None or run.inputs is None or run.inputs is self.inputs


class Rotations:
    def __init__(self, cluster: Cluster, runs: Callable[[], Mapping[TaskId, Run]]) -> None:
        self._cluster = cluster
        self._runs = runs
        self._watcher = Watcher(cluster.settings)
        self._cases: dict[TaskId, _Case] = {}

    async def follow(self) -> None:
        """For ever."""
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            self._cases = {
                task: await self._case(task, spec, run) for task, spec, run in [*self._tasks()]
            }
            sources = {source for case in self._cases.values() for source in case.inputs.sources}
            await self._watcher.look(sources)
            edition, due = self._cluster.settings.edition, []
            for case in self._cases.values():
                if time.monotonic() < case.refused_until:
                    continue
                if case.inputs.edition != edition:
                    await self._restart(case, ["the worker's credentials"])
                elif case.inputs.sources and (changed := await self._changes(case)):
                    due.append((case, changed))
            if due:
                # They may have been read in the middle of yet another change.
                await self._watcher.look(sources)
            for case, changed in due:
                if case.checked == self._watcher.at_rest_since(case.inputs.sources):
                    await self._restart(case, changed)

    def _tasks(self) -> Iterator[tuple[TaskId, Spec, Run | None]]:
        """Those that run or have failed here, and those that fall here after failing elsewhere."""
        cluster = self._cluster
        for task, run in self._runs().items():
            spec = cluster.specs[task.connector]
            is_current = spec.state == "RUNNING" and run.report.is_about(spec, task.task)
            if is_current and (run.running.done() or (run.inputs and not run.is_stopping)):
                yield task, spec, run
        for (task, worker), report in cluster.statuses.rows().items():
            if report.is_lasting_failure and worker not in cluster.workers:
                spec = cluster.specs[task.connector]
                is_current = spec.state == "RUNNING" and report.is_about(spec, task.task)
                if is_current and place(*task, cluster.workers) == cluster.me:
                    yield task, spec, None

    async def _case(self, task: TaskId, spec: Spec, run: Run | None) -> _Case:
        if (known := self._cases.get(task)) and known.is_of(spec, run):
            return known
        if run and run.inputs:
            return _Case(spec, task.task, run, run.inputs)
        worker = self._cluster.settings
        inputs = Inputs(worker.edition)
        with suppress(Exception):
            inputs = await on_plugin_thread(read_inputs, spec, worker)
        return _Case(spec, task.task, run, replace(inputs, provided=None) if run else inputs)

    async def _changes(self, case: _Case) -> list[str]:
        state = self._watcher.at_rest_since(case.inputs.sources)
        if state is None or (state == case.checked and time.monotonic() < case.recheck_at):
            return []
        case.checked, case.recheck_at = state, math.inf
        question = case.spec, self._cluster.settings, case.inputs, case.has_failed
        with working_for(case.spec.name, case.index):
            try:
                changed: list[str] = await on_plugin_thread(rotated, *question)
            except Exception as error:
                problem = safe_cause(error)
                if problem != case.problem and not case.has_failed:
                    log.warning("%s keeps its old values: %s", _label(case), problem)
                case.problem, case.recheck_at = problem, time.monotonic() + RECHECK_SECONDS
                return []
        case.problem = ""
        return changed

    async def _restart(self, case: _Case, changed: list[str]) -> None:
        run = case.run
        if run and not run.running.done():
            run.stop(BRIEF_DRAIN_SECONDS if run.report.trace else DRAIN_SECONDS)
        elif not (case.has_failed and await self._clear_failure(case)):
            case.checked = None
            return
        with working_for(case.spec.name, case.index):
            log.info("%s starts again after a change of %s", _label(case), ", ".join(changed))

    async def _clear_failure(self, case: _Case) -> bool:
        """A failure holds on every worker until the task has a new run id."""
        cluster, index = self._cluster, case.index
        spec = cluster.specs[case.spec.name]
        if cluster.outage or spec.run_of(index) != case.spec.run_of(index):
            return False
        runs = {"task_runs": spec.task_runs | {str(index): uuid4().hex}}
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(SUBMIT_SECONDS):
                    return await submit(cluster, spec.model_copy(update=runs)) is not None
        except Refusal as error:
            case.refused_until = time.monotonic() + RECHECK_SECONDS
            with working_for(spec.name, index):
                log.warning("%s cannot start again: %s", _label(case), error)
        return False


def _label(case: _Case) -> str:
    return f"Connector {case.spec.name} task {case.index}"

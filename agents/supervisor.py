"""Keeps this worker's tasks in line with the specs, and the status table in line with them."""

import asyncio
import logging
import time
from collections.abc import Collection, Mapping
from contextlib import suppress

from tailrace.agents.departures import Departures
from tailrace.agents.placement import place
from tailrace.agents.run import Run
from tailrace.agents.warmth import Warmth, WarmUp
from tailrace.core.budget import Budget
from tailrace.core.errors import Transient
from tailrace.tables.cluster import Cluster
from tailrace.tables.specs import Spec
from tailrace.tables.status import Report, TaskId

RETRY_SECONDS = 1.0
REST_PER_WORK, LONGEST_REST = 4, 0.1
#: In seconds since the worker was told to go: when tasks stop waiting for their heirs, when they
#: are aborted, and when they are left behind. Platforms kill a process at 30.
STOP_AT, ABORT_AT, GIVE_UP_AT = 10.0, 22.0, 24.0

Placement = Mapping[TaskId, str | None]
#: The worker, task and run id of each report on a connector.
Crew = set[tuple[str, int, str]]

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, cluster: Cluster, warm_up: WarmUp) -> None:
        self._cluster = cluster
        self._budget = Budget(cluster.settings.memory_bytes)
        self.runs: dict[TaskId, Run] = {}
        self._departures = Departures(cluster)
        self._warmth = Warmth(cluster, warm_up)
        #: Of the connectors that have several tasks, and one of them here.
        self._crews: dict[str, Crew] = {}

    async def supervise(self) -> None:
        while True:
            change, began = self._cluster.changes.upcoming(), time.monotonic()
            self._reconcile()
            self._watch_crews()
            # With hundreds of connectors a pass is slow, so a burst of changes shares a few.
            await asyncio.sleep(min(LONGEST_REST, REST_PER_WORK * (time.monotonic() - began)))
            await change.wait()

    async def publish(self) -> None:
        """Apart from `supervise`, so that tasks start and stop while Kafka takes no writes."""
        cluster = self._cluster
        while True:
            change = cluster.changes.upcoming()
            for run in list(self.runs.values()):
                await run.pack_holds()
            writes = [cluster.statuses.store(*row, report) for row, report in self._edits().items()]
            try:
                await asyncio.gather(*writes, *self._departures.clearings())
            except Transient as error:
                log.warning("Status is out of date: %s", error)
                await asyncio.sleep(RETRY_SECONDS)
            else:
                await change.wait()

    async def drain(self) -> None:
        """Hand the tasks over to the workers that stay, or else just stop them."""
        began, runs = time.monotonic(), list(self.runs.values())
        self._departures.leave()
        if runs and self._departures.staying and not self._cluster.outage:
            with suppress(Transient, TimeoutError):
                await asyncio.wait_for(self._departures.announce(), STOP_AT)
                await _unfinished(runs, began + STOP_AT)
        for run in runs:
            run.stop()
        for run in await _unfinished(runs, began + ABORT_AT):
            run.abort()
        await _unfinished(runs, began + GIVE_UP_AT)

    def _placement(self) -> Placement:
        """The worker of each running or paused task that has not failed for good, if any stays."""
        cluster, staying = self._cluster, self._departures.staying
        return {
            TaskId(spec.name, index): place(spec.name, index, staying) if staying else None
            for spec in cluster.specs.existing()
            if spec.state != "STOPPED"
            for index in range(spec.tasks)
            if index not in spec.stopped_tasks and not cluster.statuses.failure(spec, index)
        }

    def _placed_here(self, placement: Placement) -> Mapping[TaskId, Spec]:
        specs, me = self._cluster.specs, self._cluster.me
        return {task: specs[task.connector] for task, at in placement.items() if at == me}

    def _reconcile(self) -> None:
        me, placement = self._cluster.me, self._placement()
        for task, run in list(self.runs.items()):
            spec = self._cluster.specs[task.connector]
            is_current = run.report.is_about(spec, task.task)
            worker = placement.get(task) if is_current and spec.state == "RUNNING" else None
            if run.running.done():
                if not (
                    (run.report.is_lasting_failure and is_current)
                    or (run.report.state == "REFUSED" and worker == me)
                ):
                    del self.runs[task]
                    self._cluster.changes.notify()
            elif worker is None:
                run.stop()
            elif worker == me:
                run.handover.stay()
            else:
                has_reported = worker in self._others_on(task, spec)
                run.handover.give_way(run.stop, heir_has_reported=has_reported)
        for task, spec in self._placed_here(placement).items():
            is_missing = spec.state == "RUNNING" and task not in self.runs
            if is_missing and self._may_start(task, spec, placement):
                self.runs[task] = Run(self._cluster, self._budget, spec, task.task)
                self._warmth.count_as_warm(spec)

    def _may_start(self, task: TaskId, spec: Spec, placement: Placement) -> bool:
        """While another worker still does the work, there is time to warm up. And those that are
        in the group already wait for the newcomers, so that one rebalance serves all moves."""
        if not any(each.state == "RUNNING" for each in self._others_on(task, spec).values()):
            return True
        crew = {worker for worker, _, _ in self._crew(spec)}
        wanted = {placement.get(TaskId(spec.name, index)) for index in range(spec.tasks)} - {None}
        return self._warmth.is_ready_for(spec) and (self._cluster.me not in crew or wanted <= crew)

    def _others_on(self, task: TaskId, spec: Spec) -> Mapping[str, Report]:
        """What the other live workers report of the task's present run."""
        cluster = self._cluster
        return {
            worker: report
            for worker, report in cluster.statuses.of(task).items()
            if worker != cluster.me and worker in cluster.workers
            if report.is_about(spec, task.task)
        }

    def _crew(self, spec: Spec) -> Crew:
        return {
            (worker, index, report.run)
            for index in range(spec.tasks)
            for worker, report in self._cluster.statuses.of(TaskId(spec.name, index)).items()
        }

    def _watch_crews(self) -> None:
        """A report comes just before its task joins the group, and goes just after it leaves."""
        specs = (self._cluster.specs[name] for name in {task.connector for task in self.runs})
        before, self._crews = self._crews, {s.name: self._crew(s) for s in specs if s.tasks > 1}
        changed = {name for name, crew in self._crews.items() if crew != before.get(name)}
        for task, run in self.runs.items():
            if task.connector in changed:
                run.handover.expect_rebalance()

    def _edits(self) -> dict[tuple[TaskId, str], Report | None]:
        """What this worker must write for the status table to be true."""
        cluster = self._cluster
        own = {
            (task, cluster.me): Report(
                state="PAUSED", run=spec.run_of(task.task), version=spec.version_here
            )
            for task, spec in self._placed_here(self._placement()).items()
            if spec.state == "PAUSED"
        }
        own |= {(task, cluster.me): run.report for task, run in self.runs.items() if run.has_report}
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


async def _unfinished(runs: Collection[Run], deadline: float) -> list[Run]:
    """Those that have not ended by then."""
    if runs:
        await asyncio.wait([run.running for run in runs], timeout=deadline - time.monotonic())
    return [run for run in runs if not run.running.done()]

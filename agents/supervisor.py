"""Keeps this worker's tasks in line with the specs, and the status table in line with them."""

import asyncio
import logging
from collections.abc import Mapping

from tailrace.agents.placement import place
from tailrace.agents.run import DRAIN_SECONDS, Run
from tailrace.core.budget import Budget
from tailrace.core.errors import Transient
from tailrace.tables.cluster import Cluster
from tailrace.tables.specs import Spec
from tailrace.tables.status import Report, TaskId

RETRY_SECONDS = 1.0

log = logging.getLogger(__name__)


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

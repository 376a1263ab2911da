"""What each task is doing. Each worker has rows of its own, so that none overwrites another."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import faust
import orjson

from tailrace.tables.notices import Notices
from tailrace.tables.shared import Changes, Read, SharedTable
from tailrace.tables.specs import Spec
from tailrace.tables.stored import Stored


class TaskId(NamedTuple):
    connector: str
    task: int


class Report(Stored):
    #: FAILED holds on every worker until the run id changes, unless a restart is due. REFUSED,
    #: which says that one worker cannot use the spec, holds only there.
    state: Literal["RUNNING", "PAUSED", "FAILED", "REFUSED"]
    run: str
    trace: str | None = None
    #: How many partitions the task holds back, and those of them that `holds.pack` has room for.
    held: int = 0
    holds: str = ""
    #: How often this worker has restarted the run. None if the restart policy is off.
    restarts: int | None = None
    #: When it will next, in seconds since the epoch.
    restart_at: float | None = None
    #: By table, when it was last committed to, as far as the task knows.
    commits: Mapping[str, float] = {}
    #: That of the connector's plugin on the worker that reports.
    version: str = ""

    @property
    def is_lasting_failure(self) -> bool:
        return self.state == "FAILED" and self.restart_at is None

    def is_about(self, spec: Spec, task: int) -> bool:
        return task < spec.tasks and self.run == spec.run_of(task)


class Statuses(SharedTable):
    def __init__(self, app: faust.App, changes: Changes, read: Read) -> None:
        super().__init__(app, "status", changes, read)
        self.notices = Notices(self._write)
        self._reports: dict[TaskId, dict[str, Report]] = {}

    def of(self, task: TaskId) -> Mapping[str, Report]:
        """The reports on a task, by worker."""
        return self._reports.get(task, {})

    def rows(self) -> dict[tuple[TaskId, str], Report]:
        return {
            (task, worker): report
            for task, reports in self._reports.items()
            for worker, report in reports.items()
        }

    def failure(self, spec: Spec, task: int) -> tuple[str, Report] | None:
        """The worker on which the task's present run failed for good, and its report."""
        for worker, report in self.of(TaskId(spec.name, task)).items():
            if report.is_lasting_failure and report.is_about(spec, task):
                return worker, report
        return None

    async def store(self, task: TaskId, worker: str, report: Report | None) -> None:
        await self._write(orjson.dumps([*task, worker]), report.encode() if report else None)

    def _index(self, key: bytes, value: bytes | None) -> None:
        if key.startswith(b"{"):
            self.notices.index(key, value)
            return
        connector, index, worker = orjson.loads(key)
        task = TaskId(connector, index)
        reports = {other: report for other, report in self.of(task).items() if other != worker}
        if value is not None:
            reports[worker] = Report.decode(value)
        self._reports[task] = reports
        if not reports:
            del self._reports[task]

"""The whole cluster at a glance, from what this worker has in memory."""

import time
from collections import Counter
from typing import NamedTuple

from tailrace.service.status import Json, reported_status, running_reports, staleness
from tailrace.tables.cluster import Cluster, worker_id
from tailrace.tables.pulses import LagSummary, Totals
from tailrace.tables.series import STEP_SECONDS
from tailrace.tables.specs import Spec

#: Worst first.
HEALTHS = ("failed", "held", "retrying", "at-risk", "starting", "running", "paused", "stopped")
MAX_PROBLEM_LENGTH = 500
UNKNOWN_LAG = LagSummary()


class _Standing(NamedTuple):
    """What the tables say of a connector."""

    row: Json
    #: The id of the worker of each running task.
    workers: list[str]


class Overview:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._kept: list[_Standing] = []
        self._kept_for: object = None

    def whole(self) -> Json:
        cluster, now = self._cluster, time.time()
        totals = cluster.pulses.totals(now)
        heard = {worker_id(w) for w, each in cluster.pulses.heard.items() if each.is_fresh(now)}
        rows = [
            _with_figures(row, totals.get(row["name"], Totals()), heard.issuperset(workers), now)
            for row, workers in self._standings()
        ]
        return {
            "time": now,
            "stale": staleness(cluster),
            "note": cluster.pulses.hindrance,
            "workers": self.workers(),
            "connectors": sorted(rows, key=lambda row: HEALTHS.index(row["health"])),
        }

    def workers(self) -> list[Json]:
        cluster, now = self._cluster, time.time()
        tasks = Counter(worker for each in self._standings() for worker in each.workers)
        rows = []
        for worker in cluster.workers:
            heard = cluster.pulses.heard.get(worker)
            rows.append(
                {
                    "id": worker_id(worker),
                    "version": heard and heard.pulse.version,
                    "tasks": tasks[worker_id(worker)],
                    "memory_used_bytes": (
                        heard.pulse.memory_used if heard and heard.is_fresh(now) else None
                    ),
                    "memory_limit_bytes": heard and heard.pulse.memory_limit,
                }
            )
        return rows

    def series(self, name: str | None) -> Json:
        points = self._cluster.pulses.series.points(name, now := time.time())
        return {"time": now, "step_seconds": STEP_SECONDS, "points": points}

    def _standings(self) -> list[_Standing]:
        """Worked out again only when a table or the membership has changed."""
        cluster = self._cluster
        if self._kept_for is not (upcoming := cluster.changes.upcoming()):
            self._kept = [_standing(cluster, spec) for spec in cluster.specs.existing()]
            self._kept_for = upcoming
        return self._kept


def connector_lag_fields(cluster: Cluster, name: str) -> Json:
    return _lag_fields(cluster.pulses.lag(name, time.time()))


def _lag_fields(lag: LagSummary | None) -> Json:
    lag = lag or UNKNOWN_LAG
    return {
        "lag_records": lag.records,
        "lag_seconds": lag.seconds,
        "retention_left_seconds": lag.retention_left_seconds,
        "retention_limit": lag.retention_limit,
        "lag_note": lag.note,
    }


def _standing(cluster: Cluster, spec: Spec) -> _Standing:
    status = reported_status(cluster, spec)
    running = [task for task in status["tasks"] if task["state"] == "RUNNING"]
    failed = sum(task["state"] == "FAILED" for task in status["tasks"])
    health, trace = _health(cluster, spec, status)
    row = {
        "name": spec.name,
        "type": spec.kind,
        "class": spec.config.get("connector.class", ""),
        "state": spec.state,
        "health": health,
        "problem": _one_line(trace) if trace else None,
        "tasks": {"total": len(status["tasks"]), "running": len(running), "failed": failed},
    }
    return _Standing(row, [task["worker_id"] for task in running])


def _health(cluster: Cluster, spec: Spec, status: Json) -> tuple[str, str | None]:
    tasks = status["tasks"]
    for part in (status["connector"], *tasks):
        if part["state"] == "FAILED":
            return "failed", part.get("trace")
    if spec.state != "RUNNING":
        return spec.state.lower(), None
    for report in running_reports(cluster, spec).values():
        if report.held:
            return "held", report.trace
    for task in tasks:
        if task["state"] == "RUNNING" and "trace" in task:
            return "retrying", task["trace"]
    states = {task["state"] for task in tasks} - {"STOPPED"}
    return ("starting" if states - {"RUNNING"} else "running" if states else "stopped"), None


def _one_line(trace: str) -> str:
    lines = trace.strip().splitlines() or [""]
    return lines[-1 if trace.startswith("Traceback") else 0][:MAX_PROBLEM_LENGTH]


def _with_figures(row: Json, totals: Totals, has_all_rates: bool, now: float) -> Json:
    commit = totals.last_commit
    row = row | {
        "records_per_second": round(totals.records_per_second, 2) if has_all_rates else None,
        "bytes_per_second": totals.bytes_per_second if has_all_rates else None,
        "skipped_records": totals.skipped,
        **_lag_fields(totals.lag),
        "commit_age_seconds": None if commit is None else round(max(0, now - commit), 1),
    }
    warning = totals.lag and totals.lag.warning
    if warning and HEALTHS.index(row["health"]) > HEALTHS.index("at-risk"):
        row |= {"health": "at-risk", "problem": warning}
    return row

"""A connector's status, in Kafka Connect's shape, from its spec and its workers' reports."""

import time
from datetime import UTC, datetime
from typing import Any

from tailrace.agents.placement import place
from tailrace.tables.cluster import Cluster, worker_id
from tailrace.tables.specs import Spec
from tailrace.tables.status import Report, TaskId

Json = dict[str, Any]


def _entry(state: str, worker: str, trace: str | None = None) -> Json:
    return {"state": state, "worker_id": worker_id(worker)} | ({"trace": trace} if trace else {})


def _reports(cluster: Cluster, spec: Spec, index: int) -> dict[str, Report]:
    """What live workers say of a task. The one that it belongs on comes first."""
    reports = cluster.statuses.of(TaskId(spec.name, index))
    workers = (place(spec.name, index, cluster.workers), *cluster.workers)
    return {worker: reports[worker] for worker in workers if worker in reports}


def _with_version(cluster: Cluster, spec: Spec, index: int, entry: Json) -> Json:
    """Workers differ during an upgrade, so it is the named one's, if that has reported."""
    reports = cluster.statuses.of(TaskId(spec.name, index)).items()
    reported = [each.version for at, each in reports if worker_id(at) == entry["worker_id"]]
    version = reported[-1] if reported else spec.version_here
    return entry | ({"version": version} if version else {})


def running_reports(cluster: Cluster, spec: Spec) -> dict[int, Report]:
    """What each task that is running under the present spec says of itself."""
    return {
        index: report
        for index in range(spec.tasks)
        for report in reversed(_reports(cluster, spec, index).values())
        if report.state == "RUNNING" and report.is_about(spec, index)
    }


def _restart_entry(report: Report) -> Json:
    if report.restarts is None:
        return {}
    restart = {"policy": "automatic", "count": report.restarts}
    if report.restart_at is not None:
        restart["next"] = datetime.fromtimestamp(report.restart_at, UTC).isoformat("T", "seconds")
    return {"restart": restart}


def _reported_task(cluster: Cluster, spec: Spec, index: int) -> Json:
    return {"id": index} | _with_version(cluster, spec, index, _task_entry(cluster, spec, index))


def _task_entry(cluster: Cluster, spec: Spec, index: int) -> Json:
    if failure := cluster.statuses.failure(spec, index):
        return _entry("FAILED", failure[0], failure[1].trace)
    worker = place(spec.name, index, cluster.workers)
    reports = _reports(cluster, spec, index)
    # While a task moves, it runs on another worker than the one that it is placed on.
    worker = next((w for w, report in reports.items() if report.is_about(spec, index)), worker)
    is_stopped = index in spec.stopped_tasks
    if spec.state != "RUNNING" or is_stopped:
        # It is not at rest while any worker is still draining it.
        worker = next((w for w, report in reports.items() if report.state == "RUNNING"), worker)
    report = reports.get(worker)
    if is_stopped:
        entry = _entry("RUNNING" if report and report.state == "RUNNING" else "STOPPED", worker)
    elif report is None:
        entry = _entry("UNASSIGNED", worker)
    elif not report.is_about(spec, index):
        entry = _entry("RUNNING" if spec.state == "STOPPED" else "RESTARTING", worker)
    else:
        entry = _entry(report.state.replace("REFUSED", "FAILED"), worker, report.trace)
        entry |= _restart_entry(report)
    return entry


def last_commits(cluster: Cluster, spec: Spec) -> dict[str, float]:
    """When each table was last committed to, as far as the connector's tasks know."""
    times = (
        pair
        for index in range(spec.tasks)
        for report in cluster.statuses.of(TaskId(spec.name, index)).values()
        if report.is_about(spec, index)
        for pair in report.commits.items()
    )
    return dict(sorted(times))


def _table_entry(name: str, at: float) -> Json:
    return {
        "name": name,
        "last_commit": datetime.fromtimestamp(at, UTC).isoformat("T", "seconds"),
        "age_seconds": max(0, round(time.time() - at)),
    }


def reported_status(cluster: Cluster, spec: Spec) -> Json:
    """From the tables alone."""
    indexes = range(spec.tasks)
    home = place(spec.name, 0, cluster.workers)
    connector = _entry("FAILED" if spec.unreadable else spec.state, home, spec.unreadable)
    draining = set()
    for index in indexes:
        for worker, report in _reports(cluster, spec, index).items():
            if report.state == "REFUSED" and report.is_about(spec, index):
                connector = _entry("FAILED", worker, report.trace)
            elif report.state == "RUNNING" and spec.state == "STOPPED":
                draining.add(index)
    if draining:
        connector = _entry("RUNNING", home)
    connector = _with_version(cluster, spec, 0, connector)
    shown = sorted(draining) if spec.state == "STOPPED" else indexes
    tasks = [_reported_task(cluster, spec, index) for index in shown]
    return {"name": spec.name, "connector": connector, "tasks": tasks, "type": spec.kind}


def staleness(cluster: Cluster) -> Json | None:
    """While Kafka is away, the tables stay as they were when it last answered."""
    reason = cluster.outage or cluster.topics.silence
    return {"since": cluster.topics.answered_at, "reason": reason} if reason else None


def _warn_of_retention(cluster: Cluster, spec: Spec, entry: Json) -> None:
    lag, trace = cluster.pulses.lag(spec.name, time.time()), entry.get("trace", "")
    if lag and lag.warning and lag.warning not in trace:
        entry["trace"] = f"{trace}\n{lag.warning}".lstrip()


def _add_to_running(cluster: Cluster, spec: Spec, task: Json) -> Json:
    """What no report of a task can tell."""
    if task["state"] == "RUNNING" and cluster.outage:
        task["trace"] = cluster.outage
    elif task["state"] == "RUNNING" and task["id"] == spec.first_task:
        _warn_of_retention(cluster, spec, task)
    return task


def task_status(cluster: Cluster, spec: Spec, index: int) -> Json:
    return _add_to_running(cluster, spec, _reported_task(cluster, spec, index))


def connector_status(cluster: Cluster, spec: Spec) -> Json:
    status = reported_status(cluster, spec)
    states = {task["id"]: _add_to_running(cluster, spec, task)["state"] for task in status["tasks"]}
    if states.get(spec.first_task) != "RUNNING" and status["connector"]["state"] != "FAILED":
        _warn_of_retention(cluster, spec, status["connector"])
    if stale := staleness(cluster):
        status["stale"] = stale
    tables = [_table_entry(*pair) for pair in last_commits(cluster, spec).items()]
    return status | ({"tables": tables} if tables else {})

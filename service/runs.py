"""The fields of a spec to change, for tasks to restart, stop or start."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any
from uuid import uuid4

from tailrace.tables.specs import Spec


def restart_all() -> dict[str, Any]:
    return {"run": uuid4().hex, "task_runs": {}}


def restart_some(spec: Spec, indexes: Iterable[int]) -> dict[str, Any]:
    return {"task_runs": spec.task_runs | dict.fromkeys(map(str, indexes), uuid4().hex)}


def failed_tasks(status: Mapping[str, Any]) -> list[int]:
    return [task["id"] for task in status["tasks"] if task["state"] == "FAILED"]


def in_state(spec: Spec, state: str) -> dict[str, Any]:
    """Stopping discards the tasks, and their failures with them."""
    return {"state": state} | (restart_all() if spec.state != state == "STOPPED" else {})


def stop_only(spec: Spec, indexes: Collection[int]) -> dict[str, Any]:
    """A task that stops loses its failure. One that gains or loses the chores restarts."""
    fields = {"stopped_tasks": sorted(indexes)}
    changed = set(indexes) ^ set(spec.stopped_tasks)
    if spec.first_task != (heir := spec.model_copy(update=fields).first_task):
        changed |= {index for index in (spec.first_task, heir) if index is not None}
    return fields | restart_some(spec, changed)

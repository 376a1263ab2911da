"""A page of a connector's log, merged from all workers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from heapq import merge

from tailrace.core.errors import InvalidConfig
from tailrace.core.levels import LEVELS
from tailrace.service.connectors import existing
from tailrace.service.log_lines import Line
from tailrace.service.log_relay import relay_of
from tailrace.service.status import Json
from tailrace.tables.cluster import Cluster, worker_id
from tailrace.tables.specs import Spec

MAX_LINES = 1000
CURSOR = re.compile(r"\w+\.\d{1,18}(-\w+\.\d{1,18})*", re.ASCII)


@dataclass(frozen=True)
class LogQuery:
    lines: int
    #: By process, the last line that the caller has. Clocks differ, so a time would not do.
    after: Mapping[str, int] = field(default_factory=dict)
    task: int | None = None
    level: int = 0
    shows_records: bool = False

    def takes(self, line: Line) -> bool:
        return self.task in (None, line.task) and LEVELS.get(line.level, 0) >= self.level


def parse_cursor(text: str) -> dict[str, int]:
    if text and not CURSOR.fullmatch(text):
        raise InvalidConfig({"after": "must be the `next` of an earlier reply"})
    return {process: int(number) for process, number in re.findall(r"(\w+)\.(\d+)", text)}


def _process(worker: str) -> str:
    return worker.rpartition("/")[2]


async def log_page(cluster: Cluster, name: str, query: LogQuery) -> Json:
    """The last lines, or with a cursor the first after it."""
    spec = existing(cluster.specs[name])
    known, missing = await relay_of(cluster).gather(name, follows=bool(query.after))
    reached = {worker: query.after.get(_process(worker), 0) for worker in (*known, *missing)}
    streams = [
        [(worker, line) for line in lines if line.number > reached[worker]]
        for worker, lines in known.items()
    ]
    shown: list[Json] = []
    for worker, line in merge(*streams, key=lambda pair: pair[1].time):
        if query.after and len(shown) == query.lines:
            break
        reached[worker] = line.number
        if query.takes(line):
            shown.append(_entry(worker, line, query))
    return {
        "name": name,
        "lines": shown[max(0, len(shown) - query.lines) :],
        "next": "-".join(f"{_process(worker)}.{number}" for worker, number in reached.items()),
        "missing": [worker_id(worker) for worker in missing],
        "failures": _failures_of_the_gone(cluster, spec),
    }


def _entry(worker: str, line: Line, query: LogQuery) -> Json:
    return {
        "time": line.time,
        "level": line.level,
        "worker": worker_id(worker),
        "task": line.task,
        "message": line.message + (line.contents if query.shows_records else ""),
    }


def _failures_of_the_gone(cluster: Cluster, spec: Spec) -> list[Json]:
    """A worker's lines go with it, but status keeps why its tasks failed."""
    return [
        {"task": task, "worker": worker_id(failure[0]), "trace": failure[1].trace}
        for task in range(spec.tasks)
        if (failure := cluster.statuses.failure(spec, task)) and failure[0] not in cluster.workers
    ]

"""A connector's held partitions, and which of them a request to resolve would approve."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tailrace.service.status import Json, running_reports
from tailrace.tables.cluster import Cluster
from tailrace.tables.holds import Hold, unpack
from tailrace.tables.specs import Spec
from tailrace.tables.status import Report, TaskId

#: A spec keeps this many tokens: the newest.
MAX_APPROVALS = 10_000


class Choice(NamedTuple):
    """A record, a partition, a topic, or with none of them, everything."""

    topic: str | None = None
    partition: int | None = None
    offset: int | None = None

    def covers(self, hold: Hold) -> bool:
        found = hold.topic, hold.partition, hold.offset
        return all(wanted in (None, has) for wanted, has in zip(self, found, strict=True))

    def __str__(self) -> str:
        parts = [f"{name} {value}" for name, value in self._asdict().items() if value is not None]
        return " ".join(parts) or "any partition"


class Resolving(NamedTuple):
    approved: list[Hold]
    #: The chosen holds that have no way out.
    remaining: list[Hold]

    @classmethod
    def of(cls, holds: Sequence[Hold], choice: Choice) -> "Resolving":
        """A token may stand for several partitions, so more may be approved than were chosen."""
        chosen = [hold for hold in holds if choice.covers(hold)]
        tokens = {hold.token for hold in chosen if hold.token}
        approved = [hold for hold in holds if hold.token in tokens]
        return cls(approved, [hold for hold in chosen if not hold.token])

    def tokens_after(self, earlier: Sequence[str]) -> list[str]:
        newest_first = dict.fromkeys([*(hold.token for hold in self.approved), *earlier[::-1]])
        return list(newest_first)[:MAX_APPROVALS][::-1]


def holding_reports(cluster: Cluster, spec: Spec) -> list[Report]:
    """Those of the tasks that run under the present spec, or have failed under it."""
    failed = [
        report
        for index in range(spec.tasks)
        for report in cluster.statuses.of(TaskId(spec.name, index)).values()
        if report.state == "FAILED" and report.is_about(spec, index)
    ]
    return [*failed, *running_reports(cluster, spec).values()]


def holds_in(reports: Sequence[Report]) -> list[Hold]:
    """As a partition moves, several tasks may report it. The one that got furthest counts."""
    found = (hold for report in reports for hold in unpack(report.holds))
    furthest = {hold[:2]: hold for hold in sorted(found, key=_progress)}
    return [furthest[tp] for tp in sorted(furthest)]


def _progress(hold: Hold) -> float:
    """A fault of the log, such as a gap, comes after that of a record which it has deleted."""
    return math.inf if hold.offset is None else hold.offset


def described(holds: Sequence[Hold]) -> list[Json]:
    return [
        {
            "topic": hold.topic,
            "partition": hold.partition,
            "cause": hold.cause,
            "fix": hold.fix or None,
            "resolve": hold.effect or None,
        }
        | ({} if hold.offset is None else {"offset": hold.offset})
        for hold in holds
    ]


def why_unresolvable(holds: Sequence[Hold]) -> str:
    first, more = holds[0], len(holds) - 1
    return (
        f"Approval cannot release topic {first.topic} partition {first.partition}"
        + (f", or {more} more" if more else "")
        + f". Cause: {first.cause}"
        + (f". Fix: {first.fix}" if first.fix else "")
    )

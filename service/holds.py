"""A connector's held partitions, and which of them a request to resolve would approve."""

from collections.abc import Sequence
from typing import NamedTuple

from tailrace.service.status import Json
from tailrace.tables.holds import Hold, unpack
from tailrace.tables.status import Report

#: A spec keeps this many tokens: the newest.
MAX_APPROVALS = 10_000


class Choice(NamedTuple):
    """A partition, a topic, or with neither, everything."""

    topic: str | None = None
    partition: int | None = None

    def covers(self, hold: Hold) -> bool:
        return self.topic in (None, hold.topic) and self.partition in (None, hold.partition)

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


def holds_in(reports: Sequence[Report]) -> list[Hold]:
    """While a partition moves, two tasks may report it."""
    holds = {hold[:2]: hold for report in reports for hold in unpack(report.holds)}
    return sorted(holds.values())


def described(holds: Sequence[Hold]) -> list[Json]:
    return [
        {
            "topic": hold.topic,
            "partition": hold.partition,
            "cause": hold.cause,
            "fix": hold.fix or None,
            "resolve": hold.effect or None,
        }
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

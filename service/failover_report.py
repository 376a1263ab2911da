"""The reply to a failover. "From" is the cluster that the groups leave, and "to" the other."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tailrace.agents.mirror.passage import Move
from tailrace.core.positions import TopicPartition
from tailrace.service.status import Json
from tailrace.wire.offsets import Committed


class Outcome(NamedTuple):
    """How one group fared on the cluster that it moves to."""

    before: Mapping[TopicPartition, Committed]
    may_lower: bool
    error: str | None = None
    has_members: bool = False

    def changes(self, tp: TopicPartition, offset: int) -> bool:
        own = self.before.get(tp)
        return own is None or offset > own.offset or (self.may_lower and offset < own.offset)


@dataclass
class Report:
    name: str
    is_back: bool
    is_applied: bool
    source_fault: str | None = None
    #: The groups whose offsets were read just now, and those with members where they come from.
    live: set[str] = field(default_factory=set)
    active: set[str] | None = None
    #: What keeps a group from moving, and what else a person should know.
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def json(self, moves: Iterable[Move], outcomes: Mapping[str, Outcome]) -> Json:
        by_group, now = defaultdict(list), time.time()
        for move in sorted(moves, key=lambda each: (each.place.group, each.place.destination)):
            by_group[move.place.group].append(move)
        if self.source_fault:
            self.warnings.append(
                f"the source is down ({self.source_fault}). Its offsets are the last known, from"
                " checkpoints: groups may have read on, and more records may be missing"
            )
        groups = [self._group(name, own, outcomes[name], now) for name, own in by_group.items()]
        return {
            "name": self.name,
            "direction": "back" if self.is_back else "forward",
            "applied": self.is_applied,
            "source_up": self.source_fault is None,
            "groups": groups,
            "problems": self.problems,
            "warnings": self.warnings,
        }

    def _group(self, group: str, moves: list[Move], outcome: Outcome, now: float) -> Json:
        left, entered = ("target", "source") if self.is_back else ("source", "target")
        is_active = None if self.active is None else group in self.active
        if is_active:
            self.warnings.append(
                f"group {group} is still active on the {left}: what it reads from now on will be"
                f" read again on the {entered}"
            )
        if outcome.has_members:
            self.problems.append(
                f"group {group} is refused: it has members on the {entered}. Stop them first"
            )
        elif outcome.error:
            self.problems.append(outcome.error)
        self.problems += [
            f"group {group} cannot resume in {at.destination}: {at.problem}"
            for at, to, _ in moves
            if not to
        ]
        return {
            "group": group,
            "still_active": is_active,
            "partitions": [self._partition(move, outcome, now) for move in moves],
        }

    def _partition(self, move: Move, outcome: Outcome, now: float) -> Json:
        place, to, copy = move
        before, is_live = outcome.before.get(place.destination), place.group in self.live
        missing = None
        if copy and place.end is not None:
            first = copy.position.offset
            end = max(place.end, first, place.offset)
            missing = {"first": first, "end": end, "count": end - first, "last_known": not is_live}
        return {
            "partition": place.origin.partition,
            "from_topic": place.origin.topic or None,
            "from_offset": place.offset,
            "to_topic": place.destination.topic,
            "to_offset": to.offset if to else None,
            "current_offset": before.offset if before else None,
            "exact": bool(to and not to.doubt),
            "reason": to.doubt if to else place.problem,
            "basis": "live" if is_live else "checkpoint",
            "age_seconds": round(max(0, now - place.seen_at), 1),
            "not_arrived": missing,
            "result": self._result(move, outcome),
        }

    def _result(self, move: Move, outcome: Outcome) -> str:
        if not move.to:
            return "untranslated"
        if outcome.has_members or outcome.error:
            return "refused"
        if outcome.changes(move.place.destination, move.to.offset):
            return "committed" if self.is_applied else "pending"
        is_there = outcome.before[move.place.destination].offset == move.to.offset
        return "unchanged" if is_there else "kept"

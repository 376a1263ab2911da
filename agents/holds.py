"""The partitions that a task holds back, how its status words them, and when they are retried."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from shlex import quote

from tailrace.agents.health import MAX_PROBLEMS, Health
from tailrace.core.holds import Held
from tailrace.core.positions import TopicPartition

FIRST_RETRY, LONGEST_RETRY = 2.0, 30.0


class Holds:
    """Each shift tries every partition. An earlier hold shows until its partition is well."""

    def __init__(
        self, connector: str, health: Health, report: Callable[[Sequence[Held]], None]
    ) -> None:
        self.shown: dict[TopicPartition, Held] = {}
        #: Those that this shift holds.
        self.active: set[TopicPartition] = set()
        self._connector = connector
        self._health = health
        self._report = report
        self._published: list[str] = []
        self._pause = FIRST_RETRY
        self._retry_at = math.inf

    @property
    def are_due(self) -> bool:
        return time.monotonic() >= self._retry_at

    def begin_shift(self, partitions: Collection[TopicPartition]) -> None:
        if self.are_due:
            self._pause = min(LONGEST_RETRY, self._pause * 2)
        self.shown = {tp: self.shown[tp] for tp in partitions if tp in self.shown}
        self.active, self._retry_at = set(), math.inf

    def add(self, held: Held) -> None:
        if held.partition not in self.shown:
            self._pause = FIRST_RETRY
        # Its traceback would keep a fetch's bytes alive.
        self.shown[held.partition] = held.with_traceback(None)
        self.active.add(held.partition)
        self._retry_at = min(self._retry_at, time.monotonic() + self._pause)

    def publish(self, is_well: Callable[[TopicPartition], bool] = lambda tp: False) -> None:
        for tp in [tp for tp in self.shown if tp not in self.active and is_well(tp)]:
            del self.shown[tp]
        holds = [self.shown[tp] for tp in sorted(self.shown)]
        if (texts := [f"{held.partition}{held}" for held in holds]) != self._published:
            self._published = texts
            self._report(holds)
            self._health.set("holds", "\n".join(self._lines(holds)) or None)

    def _lines(self, holds: Sequence[Held]) -> list[str]:
        alike: dict[tuple[str, str], list[Held]] = defaultdict(list)
        for held in holds:
            alike[held.partition.topic, re.sub(r"\d+", "", held.cause)].append(held)
        lines = [self._line(group) for group in list(alike.values())[:MAX_PROBLEMS]]
        if len(alike) > MAX_PROBLEMS:
            lines.append(f"For the others that are held: tailrace holds {quote(self._connector)}")
        return lines

    def _line(self, alike: list[Held]) -> str:
        held = alike[0]
        command = f"tailrace resolve {quote(self._connector)} --topic {held.partition.topic}"
        if len(alike) == 1:
            line = f"{held.partition} is held back: {held.cause}."
            command += f" --partition {held.partition.partition}"
        else:
            line = f"{held.partition} and {len(alike) - 1} more are held back: {held.cause}."
        if held.way_out:
            line += f" To {held.way_out.effect}: {command}"
        if held.fix:
            line += f"{' ; or' if held.way_out else ' To fix:'} {held.fix}"
        return line

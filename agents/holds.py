"""The partitions that a task holds back, how its status words them, and when they are retried."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from shlex import join

from tailrace.agents.health import MAX_PROBLEMS, Health
from tailrace.core.holds import Held
from tailrace.core.positions import TopicPartition

FIRST_RETRY, LONGEST_RETRY = 2.0, 30.0


def command(verb: str, connector: str, *options: object) -> str:
    """A command line to paste into a shell."""
    words = [*map(str, options)]
    words = [*words, "--", connector] if connector.startswith("-") else [connector, *words]
    return join(["tailrace", verb, *words])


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
        self._retried: Held | None = None
        #: At first unknown: the report may still list what failed the task's last start.
        self._published: list[str] | None = None
        self._pause = FIRST_RETRY
        self._retry_at = math.inf

    @property
    def are_due(self) -> bool:
        return time.monotonic() >= self._retry_at

    def begin_shift(self, partitions: Collection[TopicPartition]) -> None:
        if self.are_due:
            self._pause = min(LONGEST_RETRY, self._pause * 2)
        self.shown = {tp: self.shown[tp] for tp in partitions if tp in self.shown}
        self.active, self._retry_at, self._retried = set(), math.inf, None

    def add(self, held: Held) -> None:
        if held.partition not in self.shown:
            self._pause = FIRST_RETRY
        # Its traceback would keep a fetch's bytes alive.
        self.shown[held.partition] = held.with_traceback(None)
        self.active.add(held.partition)
        self._retry_at = min(self._retry_at, time.monotonic() + self._pause)

    def note_retry(self, held: Held | None) -> None:
        """Show the record that a sink is trying again, or that there is none."""
        self._retried = held

    @contextmanager
    def naming_ways_out(self) -> Iterator[None]:
        """A hold that fails the task gets the commands that resolve it into its message."""
        try:
            yield
        except Held as held:
            if held.way_out:
                held.args = ("\n".join(self._lines([held, *held.others], has_failed=True)),)
            raise

    def publish(self, is_well: Callable[[TopicPartition], bool] = lambda tp: False) -> None:
        for tp in [tp for tp in self.shown if tp not in self.active and is_well(tp)]:
            del self.shown[tp]
        holds = [self.shown[tp] for tp in sorted(self.shown)]
        holds += [self._retried] if self._retried else []
        if (texts := [f"{held.partition}{held}" for held in holds]) != self._published:
            self._published = texts
            self._report(holds)
            self._health.set("holds", "\n".join(self._lines(holds)) or None)

    def _lines(self, holds: Sequence[Held], *, has_failed: bool = False) -> list[str]:
        alike: dict[tuple[str, str], list[Held]] = defaultdict(list)
        for held in holds:
            alike[held.partition.topic, re.sub(r"\d+", "", held.cause)].append(held)
        lines = [self._line(group, has_failed) for group in list(alike.values())[:MAX_PROBLEMS]]
        if len(alike) > MAX_PROBLEMS:
            lines.append(f"For the others that are held: {command('holds', self._connector)}")
        return lines

    def _line(self, alike: list[Held], has_failed: bool) -> str:
        held, more = alike[0], len(alike) - 1
        if has_failed:
            line = f"{held.cause}." + f" Likewise {more} more of its partitions." * bool(more)
        elif more:
            line = f"{held.partition} and {more} more are held back: {held.cause}."
        else:
            line = f"{held.partition} is held back: {held.cause}."
        options: list[object] = ["--topic", held.partition.topic]
        options += [] if more else ["--partition", held.partition.partition]
        if held.way_out and held.offset is not None:
            options += [] if more else ["--offset", held.offset]
            line += f" To dead-letter it and go on: {command('skip', self._connector, *options)}"
        elif held.way_out:
            line += f" To {held.way_out.effect}: {command('resolve', self._connector, *options)}"
        if held.fix:
            line += f"{' ; or' if held.way_out else ' To fix:'} {held.fix}"
        return line

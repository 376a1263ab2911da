"""Noticing that a job has caught up, so that it need not wait to commit."""

import math
import time

from tailrace.agents.flow import Flow
from tailrace.wire.fetch import Fetcher

#: After a commit, what was fetched before it comes first. This lets a newer fetch join it.
LINGER = 0.002


class Lulls:
    def __init__(self, fetcher: Fetcher, flow: Flow, pause: float | None) -> None:
        #: When to ask `has_come` at the latest.
        self.due_at = math.inf
        self._fetcher = fetcher
        self._flow = flow
        self._pause = math.inf if pause is None else pause
        self._last_at = self._committed_at = time.monotonic()
        self._goal: int | None = None

    def note_batch(self) -> None:
        if self.due_at == math.inf and self._goal is None:
            self.due_at = max(self._committed_at + LINGER, self._last_at + self._pause)

    def note_commit(self) -> None:
        self._committed_at = time.monotonic()

    def has_come(self) -> bool:
        if time.monotonic() >= self.due_at:
            self.due_at = math.inf
            self._goal = None if self._fetcher.behind else self._fetcher.fetched
        if self._goal is None or not self._flow.has_passed(self._goal):
            return False
        self._goal, self._last_at = None, time.monotonic()
        return True

"""Waiting out a store's throttling and outages, with all that was encoded kept in memory."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from tailrace.core.errors import Transient

T = TypeVar("T")

#: After so long the task starts afresh, with new connections and credentials.
PATIENCE_SECONDS = 300
#: Set by an asyncio task that someone is waiting for: its requests are repeated only once.
HURRIED = ContextVar("hurried", default=False)


class Busy(Transient):
    """The same request may succeed later, and sending it twice does no harm."""


@dataclass(frozen=True)
class Backoff:
    first_seconds: float = 0.1
    most_seconds: float = 20
    #: How many retries pass before anybody is told.
    retries: int = 3
    multiplier: float = 2

    def pause(self, failures: int) -> float:
        longest = self.first_seconds * self.multiplier ** min(failures - 1, 30)
        return min(self.most_seconds, longest) * random.uniform(0.5, 1)


class Patience:
    """Repeats the requests of one connection to a store."""

    def __init__(self, backoff: Backoff | None = None) -> None:
        self._backoff = backoff or Backoff()
        self._report: Callable[[str | None], None] | None = None
        self._problems: dict[object, str] = {}
        self._shown: str | None = None
        #: How many requests have failed so far. Any of them may have taken effect.
        self.failures = 0

    def watch(self, report: Callable[[str | None], None]) -> None:
        """From now on a request that has used up its retries goes on trying, in sight."""
        self._report = report

    async def insist(self, request: Callable[[], Awaitable[T]]) -> T:
        """Make the request until it raises no `Busy`, or patience ends."""
        deadline, waiter, failures = time.monotonic() + PATIENCE_SECONDS, object(), 0
        try:
            while True:
                try:
                    return await request()
                except Busy as error:
                    failures += 1
                    self.failures += 1
                    if failures > (1 if HURRIED.get() else self._backoff.retries):
                        if self._report is None or time.monotonic() >= deadline:
                            raise
                        self._show(waiter, f"waiting for the store: {error}")
                await asyncio.sleep(min(PATIENCE_SECONDS, self._backoff.pause(failures)))
        finally:
            if waiter in self._problems:
                self._show(waiter, None)

    def _show(self, source: object, problem: str | None) -> None:
        """Set or clear one source's problem. The watcher sees that of the latest source."""
        if problem is None:
            self._problems.pop(source, None)
        else:
            self._problems[source] = problem
        latest = next(reversed(self._problems.values()), None)
        if self._report and latest != self._shown:
            self._shown = latest
            self._report(latest)

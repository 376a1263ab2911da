"""A shift and a full memory budget: saying that it waits, and giving way to others that do."""

import math
import time
from typing import Any

from tailrace.agents.agent import Exchange
from tailrace.agents.holds import command
from tailrace.agents.post import Post
from tailrace.core.concurrency import Work, unless
from tailrace.core.errors import Transient
from tailrace.core.events import Event

#: A full budget is routine. A task that has waited this long for room is starving.
STARVING_SECONDS = 3.0
#: A job is stalled once one event has taken this long: the first if it has reported a fault or is
#: being stopped, and else the second, which leaves time for a slow upload.
TROUBLED_SECONDS, SILENT_SECONDS = 5.0, 60.0
#: The sizes in status are renewed this often.
RENEWAL_SECONDS = 30.0
NAMED_HOLDERS = 3


class Hunger:
    def __init__(self, post: Post) -> None:
        self._post = post
        self._tenant = post.tenant
        self._tenant.is_stalled = self._is_stalled
        self._shown_at = -math.inf
        self._busy_since = math.inf
        self._job_fault: str | None = None

    def report_job(self, fault: str | None) -> None:
        self._job_fault = fault
        self._post.health.set("job", fault)

    def timed(self, exchange: Exchange) -> Exchange:
        async def timed_exchange(event: Event) -> Any:
            self._busy_since = time.monotonic()
            try:
                return await exchange(event)
            finally:
                self._busy_since = math.inf

        return timed_exchange

    async def unless_evicted(self, work: Work) -> None:
        self._tenant.evicted.clear()
        if not await unless(work, self._tenant.evicted):
            raise Transient(
                f"{self._job_fault or 'the target is not answering'}. Other tasks were waiting for"
                " memory, so this one has dropped what it held, and will read that again"
            )

    def look(self) -> None:
        now, since = time.monotonic(), self._tenant.waiting_since
        if since is None or now - since < STARVING_SECONDS:
            self._shown_at = -math.inf
            self._post.health.set("memory", None)
            return
        if now - self._shown_at >= RENEWAL_SECONDS:
            self._shown_at = now
            self._post.health.set("memory", self._words())
        self._post.budget.evict_stalled()

    def _is_stalled(self) -> bool:
        is_stopping = self._post.stop.is_set()
        patience = TROUBLED_SECONDS if self._job_fault or is_stopping else SILENT_SECONDS
        if not (is_stopping or self._tenant.is_rationed):
            # A target that took the ration may only be slow, and needs time for a full write.
            patience *= 2**self._tenant.recent_evictions
        return time.monotonic() - self._busy_since >= patience

    def _words(self) -> str:
        budget = self._post.budget
        holders = budget.held_by_connector().most_common(NAMED_HOLDERS)
        sizes = ", ".join(f"{name} ({_mib(held)})" for name, held in holders if held)
        return (
            f"waiting for memory: the worker's budget of {_mib(budget.limit)} is full, mostly with"
            f" {sizes}. Raise TAILRACE_MEMORY, or to free some: {command('pause', holders[0][0])}"
        )


def _mib(size: int) -> str:
    return f"{size / (1 << 20):.1f} MiB"

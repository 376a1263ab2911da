"""One byte budget for all that a worker's tasks hold: fetches, open files and uploads."""

import asyncio
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from tailrace.core import metrics

# Flushing starts below the limit, so that fetching seldom has to stop for it.
FLUSH_SHARE = 0.75
MIN_TRANSFER, MAX_TRANSFER = 256 << 10, 6 << 20


class Budget:
    """At `FLUSH_SHARE` of the limit the largest buffer is flushed; at the limit fetching stops."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self._accounts: set[Account] = set()
        self._has_room = asyncio.Event()
        self._has_room.set()

    @contextmanager
    def account(self, *, flushable: bool = True) -> Iterator["Account"]:
        """An account whose bytes are given back on exit."""
        account = Account(self, flushable)
        self._accounts.add(account)
        try:
            yield account
        finally:
            account.hold(0)
            self._accounts.remove(account)

    def transfer_size(self) -> int:
        """How much one task may have on its way from Kafka, and how much on its way there."""
        share = self.limit // (4 * max(1, len(self._accounts)))
        return min(MAX_TRANSFER, max(MIN_TRANSFER, share))

    async def room(self) -> None:
        await self._has_room.wait()

    def _change(self, by: int) -> None:
        self.used += by
        metrics.MEMORY_USED.inc(by)
        if self.used < self.limit:
            self._has_room.set()
        else:
            self._has_room.clear()

    def _should_flush(self, account: "Account") -> bool:
        if self.used < self.limit * FLUSH_SHARE:
            return False
        buffers = [other.held for other in self._accounts if other.flushable]
        # While fetched bytes alone fill the budget, flushing would only make tiny files.
        return account.held == max(buffers) and sum(buffers) >= self.limit * FLUSH_SHARE / 2


class Account:
    """What one holder has in memory. Use it from the event loop only."""

    def __init__(self, budget: Budget, flushable: bool) -> None:
        self._budget = budget
        self.flushable = flushable
        self.held = 0

    def hold(self, size: int) -> None:
        """Declare the total that is held now."""
        self._budget._change(size - self.held)
        self.held = size

    def add(self, size: int) -> None:
        self.hold(self.held + size)

    def beside(self) -> AbstractContextManager["Account"]:
        """Another account in the same budget, for what no flush can free."""
        return self._budget.account(flushable=False)

    @property
    def must_flush(self) -> bool:
        """Memory is short and this is the largest holder: write its largest buffer out."""
        return self._budget._should_flush(self)

"""One byte budget for all that a worker's tasks hold: fetches, open files and uploads."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from tailrace.core import metrics

# Flushing starts below the limit, so that fetching seldom has to stop for it.
FLUSH_SHARE = 0.75
MIN_TRANSFER, MAX_TRANSFER = 256 << 10, 6 << 20
RATION = 1 << 20
#: How long an eviction counts as recent.
RECENT_SECONDS = 3600.0


class Budget:
    """At `FLUSH_SHARE` of the limit the largest buffer is flushed; at the limit fetching stops."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self._accounts: set[Account] = set()
        self._has_room = asyncio.Event()
        self._has_room.set()

    @contextmanager
    def account(
        self, *, flushable: bool = True, tenant: "Tenant | None" = None
    ) -> Iterator["Account"]:
        """An account whose bytes are given back on exit."""
        account = Account(self, flushable, tenant)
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

    def held_by_connector(self) -> Counter[str]:
        held: Counter[str] = Counter()
        for tenant, size in self._held_by_tenant().items():
            held[tenant.connector] += size
        return held

    def evict_stalled(self) -> None:
        """Have the tasks whose targets take nothing give up what they hold, for one that waits."""
        holdings = self._held_by_tenant()
        for tenant, held in holdings.items():
            allowed = self.limit // len(holdings) if tenant.is_rationed else 0
            if held > allowed and tenant.is_stalled():
                tenant.evict()

    def _held_by_tenant(self) -> Counter["Tenant"]:
        held: Counter[Tenant] = Counter()
        for account in self._accounts:
            if account.tenant:
                held[account.tenant] += account.held
        return held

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


class Tenant:
    """One task's use of the budget."""

    def __init__(self, budget: Budget, connector: str) -> None:
        self.budget = budget
        self.connector = connector
        #: Whether its target has stopped taking what it holds.
        self.is_stalled: Callable[[], bool] = lambda: False
        #: It must drop all that it holds.
        self.evicted = asyncio.Event()
        #: From an eviction until its next commit, it tries its target with little in memory.
        self.is_rationed = False
        self._waits: list[float] = []
        self._evicted_at: list[float] = []

    @property
    def recent_evictions(self) -> int:
        """Those with no commit between them count as one."""
        long_ago = time.monotonic() - RECENT_SECONDS
        self._evicted_at = [at for at in self._evicted_at if at > long_ago]
        return len(self._evicted_at)

    def evict(self) -> None:
        if not self.is_rationed:
            self._evicted_at.append(time.monotonic())
        self.is_rationed = True
        self.evicted.set()

    @property
    def waiting_since(self) -> float | None:
        """Since when a fetch of its has waited for room, by `time.monotonic`."""
        return min(self._waits, default=None)

    def account(self, *, flushable: bool = True) -> AbstractContextManager["Account"]:
        return self.budget.account(flushable=flushable, tenant=self)

    def transfer_size(self) -> int:
        return MIN_TRANSFER if self.is_rationed else self.budget.transfer_size()

    async def room(self) -> None:
        self._waits.append(since := time.monotonic())
        try:
            await self.budget.room()
        finally:
            self._waits.remove(since)


class Account:
    """What one holder has in memory. Use it from the event loop only."""

    def __init__(self, budget: Budget, flushable: bool, tenant: Tenant | None) -> None:
        self._budget = budget
        self.tenant = tenant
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
        return self._budget.account(flushable=False, tenant=self.tenant)

    @property
    def must_flush(self) -> bool:
        """Memory is short and this is the largest holder: write its largest buffer out."""
        if self.tenant and self.tenant.is_rationed and self.held >= RATION:
            return True
        return self._budget._should_flush(self)

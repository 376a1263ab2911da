"""What stays the same across a task's shifts."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import cached_property

import faust

from tailrace.agents.health import Health
from tailrace.agents.holds import Holds
from tailrace.agents.link import Link
from tailrace.agents.mirror.settling import settle_others, start_epoch
from tailrace.agents.plan import Plan
from tailrace.agents.throttle import Throttle
from tailrace.core.budget import Budget, Tenant
from tailrace.core.errors import Fatal
from tailrace.wire.cluster import Cluster
from tailrace.wire.offsets import GroupOffsets
from tailrace.wire.transaction import Stuck, Transaction

SPARE_IDS = 8


@dataclass
class Post:
    app: faust.App
    plan: Plan
    index: int
    link: Link
    source: Cluster
    home: Cluster
    offsets: GroupOffsets
    budget: Budget
    health: Health
    holds: Holds
    stop: asyncio.Event
    report_commits: Callable[[Mapping[str, float]], None]
    #: The last shift found the group's offsets unstable for too long.
    met_hanging: bool = False
    _spare: int = 0

    @cached_property
    def tenant(self) -> Tenant:
        return Tenant(self.budget, self.plan.settings.name)

    @cached_property
    def throttle(self) -> Throttle | None:
        """None without a rate limit."""
        limits = self.plan.settings.records_per_second, self.plan.settings.bytes_per_second
        return Throttle(*limits) if any(limits) else None

    async def start_transactions(self, rank: int, stack: AsyncExitStack) -> Transaction | None:
        """None for a sink, and where the target refuses them."""
        link = self.link
        if link.transactional_prefix is None:
            return None
        await settle_others(link, self.home, everyone=self.met_hanging)
        self.met_hanging = False
        # Not the task's index: while a task moves, its two runs would fence each other.
        name = f"{link.transactional_prefix}{rank}" + f"-spare{self._spare}" * bool(self._spare)
        transaction = Transaction(self.home, name, link.transaction_timeout_ms)
        await stack.enter_async_context(transaction)
        try:
            refusal = await start_epoch(link, self.home, transaction)
        except Stuck:
            # Any id will do, as it is the group's generation that fences old owners.
            self._spare = (self._spare + 1) % SPARE_IDS
            raise
        if refusal and self._spare:
            self._spare = 0
            raise Stuck(f"a transaction cannot end while a partition is offline, and {refusal}")
        if refusal and link.transactions_required:
            raise Fatal(f"exactly.once.support is required, but {refusal}")
        self.health.set("delivery", refusal and f"copying at least once, because {refusal}")
        return None if refusal else transaction

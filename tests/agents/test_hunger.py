"""When a task must give its memory up, on a made-up clock."""

import asyncio
from types import SimpleNamespace

import pytest

from tailrace.agents import hunger
from tailrace.core import budget


class Holder:
    """A task that fills the budget, beside one that waits for room."""

    def __init__(self, clock):
        self._clock, self._budget = clock, budget.Budget(100)
        self.tenant, self.stop = budget.Tenant(self._budget, "slow"), asyncio.Event()
        self._hunger = hunger.Hunger(SimpleNamespace(tenant=self.tenant, stop=self.stop))

    async def survives_write_of(self, seconds):
        async def write(_):
            self._clock.now += seconds
            self._budget.evict_stalled()

        self.tenant.evicted.clear()
        with self.tenant.account() as memory, budget.Tenant(self._budget, "other").account():
            memory.hold(100)
            await self._hunger.timed(write)(None)
        return not self.tenant.evicted.is_set()

    def commit(self):
        self.tenant.is_rationed = False


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    for module in (hunger, budget):
        monkeypatch.setattr(module, "time", clock)
    return clock


async def test_a_slow_target_gets_the_time_for_a_full_write(clock):
    holder, survived = Holder(clock), []
    for _ in range(4):
        survived.append(await holder.survives_write_of(200))
        holder.commit()
    assert survived == [False, False, True, True]
    clock.now += budget.RECENT_SECONDS
    assert not await holder.survives_write_of(60)


async def test_a_target_that_takes_nothing_gets_no_more_time_nor_does_a_stop(clock):
    holder = Holder(clock)
    assert not any([await holder.survives_write_of(60) for _ in range(3)])
    holder.commit()
    assert not await holder.survives_write_of(120)
    holder.commit()
    holder.stop.set()
    assert not await holder.survives_write_of(5)

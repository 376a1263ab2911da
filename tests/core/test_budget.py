import asyncio

from tailrace.core.budget import Budget


async def test_the_largest_buffer_flushes_first_and_fetching_stops_at_the_limit():
    budget = Budget(100)
    with budget.account() as small, budget.account() as large:
        small.hold(20)
        large.hold(50)
        assert not large.must_flush
        large.hold(60)
        assert (small.must_flush, large.must_flush) == (False, True)
        await budget.room()
        large.hold(80)
        waiting = asyncio.create_task(budget.room())
        await asyncio.sleep(0.01)
        assert not waiting.done()
        large.hold(0)
        await waiting
    assert budget.used == 0


def test_fetched_bytes_alone_force_no_tiny_files():
    budget = Budget(100)
    with budget.account(flushable=False) as fetched, budget.account() as files:
        fetched.hold(95)
        files.hold(2)
        assert not files.must_flush

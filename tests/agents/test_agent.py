"""The life of a job's Faust agent."""

import asyncio
import gc
from types import SimpleNamespace

import faust
import pytest

from tailrace.agents.agent import deliver, running
from tailrace.core.errors import Fatal, Transient
from tailrace.core.events import Tick


@pytest.fixture
async def app():
    return faust.App("test", store="memory://", web_enabled=False)


async def tick_once(app, job):
    task = SimpleNamespace(settings=SimpleNamespace(name="life"), index=0)
    async with running(app, SimpleNamespace(job=job), task) as exchange:
        await deliver(exchange, Tick())


async def test_agents_that_have_ended_are_not_kept(app):
    async def job(task, events):
        async for event in events:
            yield event

    for _ in range(20):
        await tick_once(app, job)
    gc.collect()
    assert sum(type(found) is faust.Agent and found.app is app for found in gc.get_objects()) < 5


@pytest.mark.parametrize("busy", [False, True])
async def test_a_job_cleans_up_before_its_agent_counts_as_stopped(app, busy):
    steps, begun = [], asyncio.Event()

    async def job(task, events):
        try:
            async for event in events:
                begun.set()
                if busy:
                    await asyncio.Event().wait()
                yield event
        finally:
            await asyncio.sleep(0.01)
            steps.append("cleaned")

    shift = asyncio.create_task(tick_once(app, job))
    await begun.wait()
    if busy:
        shift.cancel()
    await asyncio.wait([shift])
    assert steps == ["cleaned"]


async def test_a_job_that_raises_before_its_first_event_is_heard(app):
    async def job(task, events):
        raise Transient("not yet")
        yield

    with pytest.raises(Transient, match="not yet"):
        await tick_once(app, job)


@pytest.mark.timeout(10)
async def test_a_job_that_awaits_a_cancelled_task_fails_rather_than_hangs(app):
    async def job(task, events):
        async for event in events:
            helper = asyncio.create_task(asyncio.sleep(60))
            helper.cancel()
            await helper
            yield event

    with pytest.raises(Fatal, match="cancelled"):
        await tick_once(app, job)

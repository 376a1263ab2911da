"""An idle task rests, and whatever needs it wakes it. Rests here outlast any test's patience."""

import asyncio
from contextlib import aclosing

import pytest

from tailrace.agents import shift
from tailrace.agents.job import Connector
from tailrace.config.clients import Client
from tailrace.config.connector import SinkSettings
from tailrace.core import plugins
from tailrace.core.budget import Budget
from tailrace.core.events import Assigned, Batch, Drain, Tick
from tailrace.core.positions import Position, TopicPartition
from tailrace.wire import fetch, log
from tailrace.wire.cluster import Cluster
from tests.support import kafka as client
from tests.support.tasks import RunningTask
from tests.support.waiting import eventually

FOR_EVER = 3600
TICKS_TO_COMMIT = 3


@pytest.fixture
def topic(kafka, unique):
    name = unique("idle")
    client.create_topic(kafka.bootstrap, name, 2)
    return name


@pytest.fixture
def long_fetches(monkeypatch):
    monkeypatch.setattr(fetch, "WAIT_MS", 10)
    monkeypatch.setattr(fetch, "IDLE_WAIT_MS", 1000 * FOR_EVER)


def test_records_a_rebalance_a_wake_and_a_stop_end_a_rest(kafka, topic, monkeypatch, long_fetches):
    seen, wakers, load = [], [], plugins.load

    async def job(task, events):
        loop, reached, ticks = asyncio.get_running_loop(), {}, 0
        wakers.append(lambda: loop.call_soon_threadsafe(task.wake))
        async for event in events:
            if isinstance(event, Batch):
                reached[event.data.origin], ticks = event.data.end, 0
            elif isinstance(event, Tick) and (ticks := ticks + 1) == TICKS_TO_COMMIT:
                await task.positions.commit(reached)
            if task.index == 0:
                seen.append(type(event))
            yield event

    own = Connector(SinkSettings, job)
    monkeypatch.setattr(plugins, "load", lambda *of: own if of[1] == "resting" else load(*of))
    monkeypatch.setattr(shift, "IDLE_AFTER", 0)
    monkeypatch.setattr(shift, "IDLE_TICK", FOR_EVER)
    config = {"name": topic, "connector.class": "resting", "topics": topic}
    config["consumer.override.request.timeout.ms"] = str(1000 * FOR_EVER)
    with RunningTask(kafka.bootstrap, config):
        eventually(lambda: seen == [Assigned, Tick])
        wakers[0]()
        eventually(lambda: seen == [Assigned, Tick, Tick])
        client.produce(kafka.bootstrap, topic, [b"v"])
        eventually(lambda: seen[3:] == [Batch] + [Tick] * TICKS_TO_COMMIT)
        with RunningTask(kafka.bootstrap, config, index=1):
            eventually(lambda: seen.count(Assigned) == 2)
        eventually(lambda: seen.count(Assigned) == 3 and seen[-1] is Tick)
    assert seen.count(Drain) == 3


async def test_a_partition_that_finds_its_leader_ends_a_long_fetch(kafka, topic, long_fetches):
    quiet, late = TopicPartition(topic, 0), TopicPartition(f"{topic}-late", 0)
    with Cluster(Client((kafka.bootstrap,), request_timeout=FOR_EVER), "test") as cluster:
        await cluster.await_leaders([quiet])
        starts = dict.fromkeys((quiet, late), Position(0))
        fetcher = fetch.Fetcher(cluster, starts, Budget(1 << 20), lambda *_: False)
        async with aclosing(fetcher.batches()) as batches:
            first = asyncio.ensure_future(anext(batches))
            session = fetcher._sessions[cluster.leader(quiet)]
            await asyncio.to_thread(eventually, lambda: session.idle_fetches == fetch.IDLE_AFTER)
            await asyncio.to_thread(client.create_topic, kafka.bootstrap, late.topic)
            await log.write(cluster, late.topic, [(b"k", b"v")])
            assert (await asyncio.wait_for(first, 60)).origin == late
            await log.write(cluster, topic, [(b"k", b"v")])
            assert (await asyncio.wait_for(anext(batches), 60)).origin == quiet

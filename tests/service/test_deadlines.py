"""What a worker does when its cluster stands still. Faust is never started, so nothing answers."""

import asyncio
from importlib import metadata
from types import SimpleNamespace

import faust
import pytest

from tailrace.agents import run as runs
from tailrace.agents import supervisor
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import Fatal
from tailrace.service import connectors, health
from tailrace.service.status import connector_status
from tailrace.service.warming import warm_up
from tailrace.tables.cluster import Cluster
from tailrace.tables.specs import Spec
from tailrace.tables.status import Report
from tests.support.kafka import delete_topic, produce

MIRROR = {
    "name": "a",
    "connector.class": "mirror",
    "source.cluster.alias": "source",
    "source.cluster.bootstrap.servers": "127.0.0.1:1",
}


@pytest.fixture
async def cluster(kafka, unique, monkeypatch):
    monkeypatch.setattr(health, "CHECK_SECONDS", 0.02)
    monkeypatch.setattr(health, "PATIENCE_SESSIONS", 0.01)
    group = unique("cluster")
    settings, _ = WorkerSettings.parse({"bootstrap.servers": kafka.bootstrap, "group.id": group})
    cluster = Cluster(faust.App(group), settings)
    await cluster.topics.ensure()
    return cluster


def add_spec(cluster):
    spec = Spec(name="a", revision=0, state="RUNNING", tasks=1, config=MIRROR)
    cluster.specs._index(b'["a",0]', spec.encode())
    return spec


async def test_a_worker_that_cannot_join_gives_up(cluster):
    with pytest.raises(Fatal, match="could not join"):
        await health.Health(cluster).watch()


async def test_a_change_that_faust_drops_is_read_when_the_next_one_comes(kafka, cluster):
    specs = [Spec(name=name, revision=0, state="RUNNING") for name in "abc"]
    rows = [{"key": b'["%s",0]' % spec.name.encode(), "value": spec.encode()} for spec in specs]
    produce(kafka.bootstrap, cluster.specs.topic, rows)
    for offset in (0, 2):
        message = SimpleNamespace(offset=offset, **rows[offset])
        await cluster.specs._on_changelog_event(SimpleNamespace(message=message))
    assert cluster.specs.existing() == specs


async def test_changes_that_are_dropped_in_rebalances_do_not_end_a_worker(
    kafka, cluster, monkeypatch
):
    async def mend_in_a_rebalance(mend=cluster.specs.mend):
        cluster.app.rebalancing_count += 1
        await mend()

    monkeypatch.setattr(cluster.specs, "mend", mend_in_a_rebalance)
    cluster.workers = (cluster.me,)
    watching = asyncio.create_task(health.Health(cluster).watch())
    for count in (1, 2, 3):
        produce(kafka.bootstrap, cluster.specs.topic, [{"key": b"k", "value": b"v"}])
        await asyncio.wait_for(cluster.specs.reach(count), 60)
    assert not (await asyncio.wait([watching], timeout=0.5))[0]
    watching.cancel()


async def test_a_worker_reads_a_last_change_itself_but_gives_up_if_faust_stays_deaf(kafka, cluster):
    cluster.workers = (cluster.me,)
    watching = asyncio.create_task(health.Health(cluster).watch())
    assert not (await asyncio.wait([watching], timeout=0.5))[0]
    produce(kafka.bootstrap, cluster.specs.topic, [{"key": b"k", "value": b"v"}])
    await asyncio.wait_for(cluster.specs.reach(1), 60)
    assert not (await asyncio.wait([watching], timeout=0.5))[0]
    produce(kafka.bootstrap, cluster.specs.topic, [{"key": b"k", "value": b"v"}])
    with pytest.raises(Fatal, match="read its topics"):
        await watching


async def test_a_worker_whose_topic_was_made_anew_gives_up(kafka, cluster):
    cluster.specs.position = 5
    delete_topic(kafka.bootstrap, cluster.specs.topic)
    await cluster.topics.ensure()
    with pytest.raises(Fatal, match="has lost records"):
        await health.Health(cluster).watch()


async def test_a_change_that_cannot_be_seen_times_out(kafka, cluster, monkeypatch):
    monkeypatch.setattr(connectors, "CHANGE_SECONDS", 0.1)
    produce(kafka.bootstrap, cluster.specs.topic, [{"key": b"k", "value": b"v"}])
    with pytest.raises(connectors.TimedOut, match="may still take effect"):
        await connectors.Connectors(cluster).put("a", MIRROR)


async def test_a_dead_workers_task_is_unassigned(cluster):
    spec = add_spec(cluster)
    report = Report(state="RUNNING", run="", version="0.0.1")
    cluster.statuses._index(b'["a",0,"http://old:1/x"]', report.encode())
    views = (("old", "RUNNING", "0.0.1"), ("new", "UNASSIGNED", metadata.version("tailrace")))
    for worker, state, version in views:
        cluster.workers = (f"http://{worker}:1/x",)
        task = {"id": 0, "state": state, "worker_id": f"{worker}:1", "version": version}
        assert connector_status(cluster, spec)["tasks"] == [task]


async def test_a_task_that_does_not_drain_is_aborted(cluster, monkeypatch):
    started, aborted = asyncio.Event(), asyncio.Event()

    async def deaf_task(*_, **__):
        started.set()
        try:
            await asyncio.Future()
        finally:
            aborted.set()

    monkeypatch.setattr(runs, "run_task", deaf_task)
    monkeypatch.setattr(supervisor, "ABORT_AT", 0.05)
    cluster.workers = (cluster.me,)
    add_spec(cluster)
    subject = supervisor.Supervisor(cluster, warm_up)
    supervising = asyncio.create_task(subject.supervise())
    await started.wait()
    await subject.drain()
    supervising.cancel()
    assert aborted.is_set()

"""A supervisor among workers that exist only as rows of its tables. Its tasks are real."""

import asyncio
import time
from contextlib import aclosing
from uuid import uuid4

import faust
import orjson
import pytest
from prometheus_client import REGISTRY

from tailrace.agents import handover, supervisor
from tailrace.agents.placement import place
from tailrace.config.worker import WorkerSettings
from tailrace.core.positions import TopicPartition
from tailrace.service.status import task_status
from tailrace.tables.cluster import Cluster, worker_id
from tailrace.tables.specs import Spec
from tailrace.tables.status import Report, TaskId
from tailrace.tables.stored import Stored
from tailrace.targets.iceberg.protocol import Answer
from tailrace.targets.iceberg.rounds import Rounds
from tailrace.wire.group import Pace
from tests.delivery.jobs import S3
from tests.delivery.source import Source
from tests.support import kafka as client
from tests.support.tasks import RunningTask
from tests.support.waiting import eventually


async def soon(check):
    return await asyncio.to_thread(eventually, check)


class Scene:
    def __init__(self, kafka, fixture):
        self.name = fixture("unique")("moving")
        self.bootstrap = kafka.bootstrap
        self.source = Source(kafka.bootstrap, self.name)
        self.source.add_topic(self.source.topic, 2)
        self.job = S3(self.source, fixture)
        self.config = self.job.config | {"name": self.name, "topics": self.source.topic}
        self.config["tailrace.flush.interval.ms"] = "3600000"
        settings, _ = WorkerSettings.parse({"bootstrap.servers": kafka.bootstrap})
        self.cluster = Cluster(faust.App(self.name), settings)
        self.cluster.statuses.notices._write = self.cluster.statuses._write = self._write
        self.warmed = asyncio.Event()
        self.supervisor = supervisor.Supervisor(self.cluster, lambda _: self.warmed.wait())
        self.spec = Spec(name=self.name, revision=0, state="RUNNING", tasks=1, config=self.config)
        self.task = TaskId(self.name, 0)
        self._loops = []

    def other(self, *, outranks):
        me = self.cluster.me
        workers = (f"http://other-{number}:1/x" for number in range(1000))
        return next(w for w in workers if (place(self.name, 0, (me, w)) == w) == outranks)

    def start(self, *others):
        self.cluster.specs._index(orjson.dumps([self.name, 0]), self.spec.encode())
        self.live_with(*others)
        loops = self.supervisor.supervise(), self.supervisor.publish()
        self._loops = [*map(asyncio.create_task, loops)]

    def live_with(self, *others):
        self.cluster.workers = (self.cluster.me, *others)
        self.cluster.changes.notify()

    async def report_from(self, worker):
        report = Report(state="RUNNING", run=self.spec.run_of(0))
        await self.cluster.statuses.store(self.task, worker, report)

    async def holding_records(self):
        """The run, once it has read records that it has not committed."""
        self.source.write(5)
        await soon(lambda: self.task in self.supervisor.runs)
        await soon(lambda: self.count("read") == len(self.source.records()))
        return self.supervisor.runs[self.task]

    def count(self, what):
        labels = {"connector": self.name}
        return REGISTRY.get_sample_value(f"tailrace_records_{what}_total", labels) or 0

    def shown(self):
        status = task_status(self.cluster, self.spec, 0)
        return status["state"], status["worker_id"]

    async def aclose(self):
        tasks = [*self._loops, *(run.running for run in self.supervisor.runs.values())]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _write(self, key, value):
        self.cluster.statuses._index(key, value)
        self.cluster.changes.notify()


@pytest.fixture
async def scene(kafka, request):
    async with aclosing(Scene(kafka, request.getfixturevalue)) as made:
        yield made


async def test_a_task_works_on_until_its_heir_has_joined(scene, monkeypatch):
    monkeypatch.setattr(handover, "JOIN_SECONDS", 600)
    scene.start()
    run, heir = await scene.holding_records(), scene.other(outranks=True)
    scene.live_with(heir)
    assert await scene.holding_records() is run
    assert scene.shown() == ("RUNNING", worker_id(scene.cluster.me))

    await scene.report_from(heir)
    assert await scene.holding_records() is run
    with RunningTask(scene.bootstrap, scene.config):
        await soon(run.running.done)
        assert scene.count("committed") == 30
    assert scene.count("read") == len(scene.job.read()[0]) == 30
    assert scene.shown() == ("RUNNING", worker_id(heir))


async def test_a_task_stays_if_its_heir_goes_and_stops_if_none_comes(scene, monkeypatch):
    monkeypatch.setattr(handover, "JOIN_SECONDS", 600)
    scene.start()
    run, heir = await scene.holding_records(), scene.other(outranks=True)
    scene.live_with(heir)
    await scene.report_from(heir)
    await soon(run.handover.relieved.is_set)
    scene.live_with()
    await soon(lambda: not run.handover.relieved.is_set())
    assert await scene.holding_records() is run

    monkeypatch.setattr(handover, "REPORT_SECONDS", 0.05)
    await scene.cluster.statuses.store(scene.task, heir, None)
    scene.live_with(heir)
    await soon(run.running.done)
    assert scene.count("committed") == 20


@pytest.mark.parametrize("ending", ["warm", "left alone"])
async def test_the_heir_of_a_leaving_worker_warms_up_while_there_is_time(scene, ending):
    leaver, notices = scene.other(outranks=True), scene.cluster.statuses.notices
    await scene.report_from(leaver)
    scene.start(leaver)
    await notices.post("leaving", leaver, Stored().encode())
    await soon(lambda: bool(scene.supervisor._warmth._warming))
    assert not scene.supervisor.runs
    if ending == "warm":
        scene.warmed.set()
    else:
        await scene.cluster.statuses.store(scene.task, leaver, None)
    run = await scene.holding_records()

    # The first worker clears the notice, perhaps before this one has seen the other go.
    await notices.post("leaving", leaver, None)
    assert scene.supervisor._departures.staying == (scene.cluster.me,)
    assert await scene.holding_records() is run
    scene.warmed.set()


async def test_a_drain_ends_in_time_though_no_heir_comes_and_the_store_hangs(scene, monkeypatch):
    for name, seconds in (("STOP_AT", 0.2), ("ABORT_AT", 1), ("GIVE_UP_AT", 1.5)):
        monkeypatch.setattr(supervisor, name, seconds)
    scene.start(scene.other(outranks=False))
    run = await scene.holding_records()
    scene.job.server.freeze()
    try:
        await asyncio.wait_for(scene.supervisor.drain(), 15)
        assert run.running.cancelling()
        assert scene.count("committed") == 0
    finally:
        scene.job.server.thaw()
    await soon(run.running.done)
    with RunningTask(scene.bootstrap, scene.config | {"tailrace.flush.interval.ms": "100"}):
        group = f"connect-{scene.name}"
        await soon(lambda: sum(client.group_offsets(scene.bootstrap, group).values()) == 10)
    assert len(scene.job.read()[0]) == 10


async def test_hurry_ends_the_wait_for_a_heartbeat_and_then_wears_off():
    pace = Pace()
    resting = asyncio.create_task(pace.rest(600))
    await asyncio.sleep(0)
    pace.hurry(600)
    await asyncio.wait_for(resting, 30)
    await asyncio.wait_for(pace.rest(600), 30)
    pace.hurry(0)
    began = time.monotonic()
    await pace.rest(0.4)
    assert time.monotonic() - began > 0.3


def test_a_round_is_called_again_for_a_task_that_began_after_it():
    partitions = frozenset([TopicPartition("t", 0)])
    rounds = Rounds(partitions, interval=2, timeout=30, now=0)
    start = rounds.start(2)
    assert (rounds.recall(3), rounds.due_in(3)) == (None, 1)
    assert rounds.recall(4) == start
    assert rounds.recall(5) is None
    rounds.receive(Answer(sender=uuid4(), round=start.round, partitions=partitions, claims=()))
    rounds.collect(5)
    assert rounds.recall(9) is None

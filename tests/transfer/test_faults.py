"""What every target must come through, with real workers on real Kafka under steady traffic."""

import contextlib
import functools

import pytest

from tailrace.testing.sandbox import Worker
from tests.delivery.pipeline import WORKER_PROPERTIES, Pipeline
from tests.delivery.transfers import Appends, Upserts
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

RECOVERY_SECONDS = 120


@pytest.fixture(scope="module")
def workers(kafka, unique):
    group = unique("transfers")
    with contextlib.ExitStack() as stack:
        pair = [Worker(kafka.bootstrap, group, WORKER_PROPERTIES) for _ in range(2)]
        for worker in pair:
            stack.callback(worker.close)
            worker.start(wait=False)
        yield pair


@pytest.fixture
def pipelines(request, workers, live_target):
    for worker in workers:
        if not worker.running:
            worker.start(wait=False)
        worker.wait_until_ready()
    log_starts = [worker.log_path.stat().st_size for worker in workers]
    made = []
    for job in [Appends] if "upserts" in live_target.cannot else [Appends, Upserts]:
        into_target = functools.wraps(job, updated=())(functools.partial(job, target=live_target))
        made.append(Pipeline(into_target, workers[0], request.getfixturevalue, partitions=2))
    yield made
    for worker, start in zip(workers, log_starts, strict=True):
        worker.thaw()
        print(worker.log_path.read_bytes()[start:].decode(errors="replace"))
    for pipeline in made:
        workers[0].request("DELETE", f"/connectors/{pipeline.name}")


def await_flow(pipelines):
    wanted = [each.source.records() | each.source.upcoming() for each in pipelines]
    for pipeline, records in zip(pipelines, wanted, strict=True):
        pipeline.await_delivery(records, RECOVERY_SECONDS)


def await_one_task_each(pipelines):
    def spread():
        for pipeline in pipelines:
            assert len({task["worker_id"] for task in pipeline.await_tasks("RUNNING")}) == 2

    eventually(spread)
    await_flow(pipelines)


def ride_out_an_outage(pipelines):
    def shows_a_cause():
        tasks = pipelines[0].tasks()
        if any(task["state"] == "FAILED" for task in tasks):
            pytest.fail(f"the outage failed a task: {tasks}")
        assert any(task.get("trace") for task in tasks)

    pipelines[0].job.break_target()
    try:
        eventually(shows_a_cause, RECOVERY_SECONDS)
    finally:
        pipelines[0].job.mend_target()


def test_a_freeze_a_kill_and_an_outage_neither_lose_nor_double(workers, pipelines, live_target):
    victim = workers[1]
    with contextlib.ExitStack() as traffic:
        for pipeline in pipelines:
            traffic.enter_context(pipeline.source.flowing())
            pipeline.create({"tasks.max": "2"})
        await_one_task_each(pipelines)
        # The heir must get on while the victim still holds its connections, and perhaps locks.
        victim.freeze()
        await_flow(pipelines)
        victim.thaw()
        await_one_task_each(pipelines)
        victim.kill()
        await_flow(pipelines)
        victim.start(wait=False)
        if "outage" not in live_target.cannot:
            ride_out_an_outage(pipelines)
    for pipeline in pipelines:
        pipeline.await_delivery(timeout=RECOVERY_SECONDS)
    for pipeline in pipelines:
        # A pause flushes whatever is still held, so a late double cannot hide.
        pipeline.pause()
        assert pipeline.delivered() == pipeline.source.records()

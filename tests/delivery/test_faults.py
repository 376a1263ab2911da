"""Three workers run every job under steady traffic, while they are killed, frozen and restarted."""

import contextlib
import random
import shutil
import time

import pytest

from tailrace.testing.sandbox import Worker
from tests.delivery.jobs import WITH_GCS
from tests.delivery.pipeline import WORKER_PROPERTIES, Pipeline
from tests.delivery.transfers import Upserts
from tests.delivery.variants import VARIANTS
from tests.support.waiting import eventually

SESSION_SECONDS = WORKER_PROPERTIES["session.timeout.ms"] / 1000
RECOVERY_SECONDS = 90


class Cluster:
    def __init__(self, workers, pipelines, rng):
        self.workers = workers
        self.pipelines = pipelines
        self.rng = rng

    def kill(self, victim):
        """The worker comes back at once, perhaps before the others have missed it."""
        victim.kill()
        victim.start()

    def kill_and_stay_away(self, victim):
        victim.kill()
        self.await_flow()
        victim.start()

    def freeze(self, victim):
        """The worker wakes up believing that it still owns its partitions."""
        victim.freeze()
        time.sleep(SESSION_SECONDS + self.rng.uniform(1, 5))
        victim.thaw()

    def restart(self, victim):
        victim.stop()
        victim.start()

    def faults(self, count):
        """A seeded series, in which every kind comes once before any comes again."""
        kinds = [self.kill, self.kill_and_stay_away, self.freeze, self.restart]
        for number in range(count):
            if number % len(kinds) == 0:
                self.rng.shuffle(kinds)
            yield kinds[number % len(kinds)], self.rng.choice(self.workers)

    def ask_others_than(self, victim):
        for pipeline in self.pipelines:
            pipeline.worker = next(worker for worker in self.workers if worker is not victim)

    def await_flow(self):
        # Marked for all at once, so that the jobs' recoveries are awaited side by side.
        marks = [pipeline.positions() for pipeline in self.pipelines]
        for pipeline, mark in zip(self.pipelines, marks, strict=True):
            pipeline.await_commits(mark, RECOVERY_SECONDS)
            pipeline.job.watch()

    def await_one_task_each(self):
        def spread():
            for pipeline in self.pipelines:
                tasks = pipeline.await_tasks("RUNNING")
                assert len({task["worker_id"] for task in tasks}) == len(self.workers), tasks

        eventually(spread)


@pytest.fixture
def workers(kafka, unique, tmp_path):
    group = unique("faults")
    workers = [Worker(kafka.bootstrap, group, WORKER_PROPERTIES) for _ in range(3)]
    with contextlib.ExitStack() as stack:
        for number, worker in enumerate(workers):
            stack.callback(worker.close)
            worker.start(wait=False)
            kept = tmp_path / f"worker-{number}.log"
            stack.callback(shutil.copy, worker.log_path, kept)
            print(f"worker {number} is {worker.url}; its log will be kept as {kept}")
        for worker in workers:
            worker.wait_until_ready()
        yield workers


# The run's length depends on --faults, and each wait in it has a limit of its own.
@pytest.mark.timeout(0)
def test_every_record_arrives_once_and_in_order_through_faults(request, workers):
    seed = request.config.getoption("--fault-seed")
    rng = random.Random(seed)
    jobs = [*WITH_GCS, Upserts, *(VARIANTS if request.config.getoption("--all-jobs") else ())]
    pipelines = [Pipeline(job, workers[0], request.getfixturevalue, partitions=4) for job in jobs]
    cluster = Cluster(workers, pipelines, rng)

    with contextlib.ExitStack() as traffic:
        for pipeline in pipelines:
            traffic.enter_context(pipeline.source.flowing())
            pipeline.create({"tasks.max": "3"})
        cluster.await_one_task_each()
        cluster.await_flow()
        for fault, victim in cluster.faults(request.config.getoption("--faults")):
            time.sleep(rng.uniform(0, 2))
            print(f"{time.strftime('%X')} {fault.__name__}: worker {workers.index(victim)}")
            cluster.ask_others_than(victim)
            fault(victim)
            cluster.await_flow()
        cluster.await_one_task_each()

    for pipeline in pipelines:
        pipeline.await_delivery(timeout=RECOVERY_SECONDS)
    # A clean stop flushes whatever is still held, so a late double cannot hide.
    for worker in workers:
        worker.stop()
    for pipeline in pipelines:
        delivered = pipeline.delivered()
        assert delivered == pipeline.source.records()
        print(f"{pipeline.name}: {len(delivered):,} records, once and in order (seed {seed})")

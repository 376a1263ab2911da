"""Verifying transfers while a real worker writes."""

import contextlib
import functools

import pytest

from tailrace.testing.sandbox import Worker
from tests.delivery.pipeline import WORKER_PROPERTIES, Pipeline
from tests.delivery.transfers import Appends, Upserts
from tests.support.verify import ask
from tests.support.waiting import eventually
from tests.transfer.sql.support import only
from tests.transfer.targets.mongodb import MongoReplicaSet
from tests.transfer.targets.sql import Mysql, Postgresql
from tests.transfer.targets.streams import Kafka

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def worker(kafka, unique):
    with Worker(kafka.bootstrap, unique("verified"), WORKER_PROPERTIES) as running:
        yield running


@only(Postgresql, Mysql, MongoReplicaSet, Kafka)
@pytest.mark.parametrize("job", [Appends, Upserts])
def test_a_running_transfer_raises_no_alarm(proof, worker, job, request):
    into_target = functools.wraps(job, updated=())(functools.partial(job, target=proof.target))
    pipeline = Pipeline(into_target, worker, request.getfixturevalue, partitions=2)
    counts = set()

    def has_passed_at_three_positions():
        report = ask(worker, pipeline.name)
        if report["findings"] or "foreign" in report["other_rows"]:
            pytest.fail(str(report))
        counts.update([report["totals"]["records"]] * (report["verdict"] == "ok"))
        return len(counts) >= 3

    with contextlib.ExitStack() as stack:
        stack.enter_context(pipeline.source.flowing())
        pipeline.create({})
        stack.callback(worker.request, "DELETE", f"/connectors/{pipeline.name}")
        eventually(has_passed_at_three_positions, 180)

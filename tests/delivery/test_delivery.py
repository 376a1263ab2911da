"""What every job promises. `Pipeline.delivered` checks each read for doubles and disorder."""

import re
import time

import pytest

from tailrace.testing.sandbox import Worker
from tests.delivery.jobs import JOBS, WITH_GCS
from tests.delivery.pipeline import WORKER_PROPERTIES, Pipeline
from tests.support.kafka import create_topic, delete_group, delete_records, delete_topic, produce
from tests.support.waiting import eventually

#: Longer than any job's flush or commit interval.
QUIET_SECONDS = 1.5

with_gcs = pytest.mark.parametrize("pipeline", WITH_GCS, indirect=True)


@pytest.fixture(scope="module")
def worker(kafka, unique):
    with Worker(kafka.bootstrap, unique("delivery"), WORKER_PROPERTIES) as worker:
        yield worker


@pytest.fixture(params=JOBS)
def pipeline(request, worker):
    log_start = worker.log_path.stat().st_size
    pipeline = Pipeline(request.param, worker, request.getfixturevalue, partitions=2)
    yield pipeline
    print(worker.log_path.read_bytes()[log_start:].decode(errors="replace"))
    worker.request("DELETE", f"/connectors/{pipeline.name}")


@with_gcs
def test_a_backlog_and_live_traffic_arrive_once_in_order_and_are_counted(pipeline):
    pipeline.source.write(3000)
    with pipeline.source.flowing():
        pipeline.create()
        pipeline.await_delivery()
    total = len(pipeline.await_delivery())

    def counted():
        assert pipeline.metric("tailrace_records_committed_total") == [total]
        assert sum(pipeline.metric("tailrace_records_read_total")) >= total
        assert pipeline.metric("tailrace_lag_records") == [0, 0]

    eventually(counted, timeout=20)


def test_aborted_transactions_stay_out(pipeline):
    for outcome in ("abort", "commit", "abort"):
        pipeline.source.write_transaction(10, outcome)
    pipeline.create()
    pipeline.await_delivery()
    for outcome in ("abort", "commit"):
        pipeline.source.write_transaction(10, outcome)
    assert len(pipeline.await_delivery()) == 20


def test_new_partitions_and_topics_are_picked_up_from_their_start(pipeline):
    source = pipeline.source
    pipeline.select_by_pattern()
    pipeline.create()
    pipeline.deliver(10)
    source.grow(3)
    pipeline.deliver(10)
    source.add_topic(f"{source.prefix}-late", 1)
    pipeline.deliver(10)
    assert len(pipeline.delivered()) == 20 + 30 + 40


def test_nothing_moves_during_a_pause_and_nothing_is_lost_by_it(pipeline):
    pipeline.create()
    pipeline.deliver(10)
    with pipeline.source.flowing():
        time.sleep(0.3)
        pipeline.pause()
        before_pause = pipeline.source.records()
        time.sleep(QUIET_SECONDS)
        assert pipeline.delivered() <= before_pause
        pipeline.resume()
    pipeline.await_delivery()


@with_gcs
def test_restarts_updates_and_recreation_neither_lose_nor_double(pipeline):
    pipeline.create()
    with pipeline.source.flowing():
        pipeline.await_flow()
        pipeline.call("POST", "/restart?includeTasks=true", expect=202)
        pipeline.await_flow()
        pipeline.call("POST", "/tasks/0/restart", expect=204)
        pipeline.await_flow()
        pipeline.update(pipeline.job.update)
        pipeline.await_flow()
        pipeline.delete()
        pipeline.create()
    pipeline.await_delivery()


def test_tasks_max_changes_under_traffic(pipeline):
    pipeline.create()
    with pipeline.source.flowing():
        pipeline.await_flow()
        # Three tasks for two partitions: one stays idle, and must hold nothing up.
        for count in ("3", "2"):
            pipeline.update({"tasks.max": count})
            pipeline.await_tasks("RUNNING")
            pipeline.await_flow()
    pipeline.await_delivery()


@with_gcs
def test_an_outage_of_the_target_shows_in_status_and_heals_by_itself(pipeline):
    def shows_the_cause():
        (task,) = pipeline.tasks()
        assert task["state"] == "RUNNING"
        assert re.search(
            r"(?i)refused|unreachable|(not|n't) (connect|reach)", task.get("trace", "")
        )

    def is_well():
        (task,) = pipeline.tasks()
        assert (task["state"], task.get("trace")) == ("RUNNING", None)

    pipeline.create()
    with pipeline.source.flowing():
        pipeline.await_flow()
        pipeline.job.break_target()
        try:
            eventually(shows_the_cause)
        finally:
            pipeline.job.mend_target()
    pipeline.await_delivery()
    eventually(is_well, timeout=20)


def test_a_connector_whose_group_offsets_expired_resumes_where_it_was(pipeline):
    pipeline.create()
    # Two rounds, so that a replay from the start could not pass as an overwrite of one file.
    pipeline.deliver(10)
    pipeline.deliver(10)
    pipeline.delete()
    delete_group(pipeline.job.group_bootstrap, f"connect-{pipeline.name}")
    pipeline.source.write(10)
    pipeline.create()
    assert len(pipeline.await_delivery()) == 60


def test_a_recreated_source_topic_stops_delivery(pipeline):
    source = pipeline.source
    pipeline.create()
    pipeline.deliver(10)
    before = source.records()
    delete_topic(source.bootstrap, source.topic)
    create_topic(source.bootstrap, source.topic, 2)
    # The new log is longer than the old, so the stored offsets are valid in it.
    for partition in range(2):
        values = source.next_values(source.topic, partition, 30)
        produce(source.bootstrap, source.topic, values, partition)
    assert source.topic in pipeline.await_log_fault("recreated")
    assert pipeline.delivered() == before


def test_a_retention_gap_stops_delivery_until_the_user_accepts_it(pipeline):
    source = pipeline.source
    pipeline.create()
    pipeline.deliver(10)
    before = source.records()
    pipeline.pause()
    source.write(30, only=(source.topic, 1))
    delete_records(source.bootstrap, source.topic, 1, before=25)
    pipeline.resume()
    assert f"topic {source.topic} partition 1" in pipeline.await_log_fault("offsets 10 to 24")
    assert pipeline.delivered() == before

    pipeline.update({"tailrace.retention.gap": "skip"})
    pipeline.await_tasks("RUNNING")
    kept = before | {(source.topic, 1, sequence) for sequence in range(25, 40)}
    assert pipeline.await_delivery(kept) == kept


@pytest.mark.parametrize("pipeline", [job for job in JOBS if job.parses], indirect=True)
def test_an_unparsable_record_fails_the_task_after_those_before_it_arrive(pipeline):
    source = pipeline.source
    source.write(7, only=(source.topic, 1))
    before = source.records()
    produce(source.bootstrap, source.topic, [b'{"sequence": oops'], partition=1)
    source.write(5, only=(source.topic, 1))
    pipeline.create()
    trace = pipeline.await_failure()
    assert f"topic {source.topic} partition 1" in trace
    assert re.search(r"offset 7\b", trace)
    assert "JSON" in trace
    eventually(lambda: pipeline.delivered() == before, timeout=10)

    pipeline.call("POST", "/restart?includeTasks=true&onlyFailed=true", expect=202)
    time.sleep(QUIET_SECONDS)
    assert re.search(r"offset 7\b", pipeline.await_failure())
    assert pipeline.delivered() == before

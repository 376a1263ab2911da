"""Workers that are restarted in turn, or told to go at a bad time. All have default settings."""

import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from benchmarks.rolling import LONGEST_DRAIN, Options, Roll
from tailrace.testing.sandbox import Kafka, Worker
from tests.delivery.jobs import S3
from tests.delivery.pipeline import Pipeline
from tests.support import kafka as client
from tests.support import probe as probes
from tests.support.waiting import eventually

#: The commit of release 0.2.0.
LAST_RELEASE = "d3806ba"


@pytest.fixture
def roll(request):
    with ExitStack() as stack:
        yield lambda options: Roll(request.getfixturevalue, options, stack).run()


@pytest.fixture
def last_release(tmp_path):
    source, installed = tmp_path / "source.tar", tmp_path / "installed"
    archive = ["git", "archive", "--prefix=tailrace/", f"--output={source}", LAST_RELEASE]
    if subprocess.run(archive, cwd=Path(__file__).parents[2], check=False).returncode:
        pytest.skip("this checkout has no history")
    install = ["install", "--quiet", "--no-deps", "--target", installed, source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    return installed


def test_a_rolling_restart_replays_nothing_and_loses_nothing(roll):
    outcome = roll(Options(["mirror:3", "s3:1"], partitions=3))
    assert [each.replayed for each in outcome.exits] == [0, 0, 0]
    assert all(outcome.records.values())


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_workers_of_the_last_release_are_upgraded_under_traffic(roll, last_release):
    options = Options(["mirror:3", "s3:1", "iceberg:3"], partitions=3, upgrade_from=last_release)
    outcome = roll(options)
    # That release does not tell its totals.
    assert [each.replayed for each in outcome.exits] == [None] * 3
    assert all(outcome.records.values())


def seconds_to_exit(worker):
    began = time.monotonic()
    worker.stop()
    return time.monotonic() - began


@pytest.mark.slow
@pytest.mark.parametrize("hung", ["minio", "kafka"])
def test_a_worker_exits_in_time_while_a_server_hangs(kafka, unique, request, hung):
    group, server = unique("cluster"), request.getfixturevalue(hung)
    with Worker(kafka.bootstrap, group) as leaver, Worker(kafka.bootstrap, group) as heir:
        pipeline = Pipeline(S3, heir, request.getfixturevalue, partitions=4)
        pipeline.create({"tasks.max": "2", "tailrace.flush.interval.ms": "3600000"})

        def leaver_has_read():
            pipeline.source.write(1)
            pipeline.worker = leaver
            return any(pipeline.metric("tailrace_records_read_total"))

        eventually(leaver_has_read)
        pipeline.worker = heir
        server.freeze()
        try:
            assert seconds_to_exit(leaver) < LONGEST_DRAIN
        finally:
            server.thaw()
        assert "and committed 0\n" in leaver.log_path.read_text()
        pipeline.update({"tailrace.flush.interval.ms": "200"})
        pipeline.deliver(1)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_hundreds_of_tasks_are_handed_over_in_time(unique, tmp_path):
    env, group = probes.install(tmp_path), unique("cluster")
    with Kafka() as kafka, Worker(kafka.bootstrap, group, env=env) as leaver:
        client.create_topic(kafka.bootstrap, "events", 3)
        probe = probes.Probe("", "events", tmp_path)
        with Worker(kafka.bootstrap, group, env=env) as heir:
            for number in range(200):
                config = probe.config | {"tasks.max": 1 + number % 3}
                assert heir.request("PUT", f"/connectors/c{number}/config", config)[0] == 201

            def at_work():
                events = probe.events()
                return events.count("start") - events.count("end") == 399

            eventually(at_work, 180, interval=1)
            assert seconds_to_exit(leaver) < LONGEST_DRAIN
            log = leaver.log_path.read_text()
            assert "did not drain in time" not in log
            eventually(at_work, 180, interval=1)

"""`import` and `cutover` against a real, distributed Kafka Connect, under traffic."""

import json
import os
import random
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

import pytest
from click.testing import CliRunner
from pyiceberg.catalog.sql import SqlCatalog

from benchmarks.peers import ICEBERG
from tailrace.app.cli import main
from tailrace.testing.sandbox import ConnectWorker, Worker
from tailrace.testing.sandbox.java import classpath
from tests.delivery.jobs import S3, Iceberg, Mirror
from tests.delivery.pipeline import WORKER_PROPERTIES
from tests.delivery.source import Source
from tests.interop.test_java_takeover import JAVA_WORKER, JVM
from tests.support import kafka as client
from tests.support.mortality import Mortality
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(900)

STOPPED_THERE = ("STOPPED", "RUNNING")
JSON_VALUES = {
    "value.converter": "org.apache.kafka.connect.json.JsonConverter",
    "value.converter.schemas.enable": "false",
}


def jars_of(*coordinates):
    return [Path(jar) for jar in classpath(*coordinates).split(os.pathsep)]


class Move:
    """A job in Connect, and a worker to move it to."""

    def __init__(self, job_class, fixture, java, ours):
        self.java, self.ours = java, ours
        self.mortality = Mortality(fixture("monkeypatch"))
        self.name = fixture("unique")("move")
        self.source = Source(fixture("kafka").bootstrap, self.name)
        self.source.add_topic(self.source.topic, 2)
        self.job = job_class(self.source, fixture)
        self.config = self.job.config | {"topics": self.source.topic, "tasks.max": "2"}

    def create(self, name, config):
        status, answer = self.java.request("POST", "/connectors", {"name": name, "config": config})
        assert status == 201, answer
        eventually(lambda: self.java.request("GET", f"/connectors/{name}/status")[0] == 200)

    def tailrace(self, *words, code=0):
        result = CliRunner().invoke(main, [*words, "--url", self.ours.url, "-o", "json"])
        print(result.output)
        assert result.exit_code == code, (result.output, result.exception)
        return json.loads(result.stdout)

    def cut_over(self, *flags):
        """The state of each connector that moved, in Connect and in Tailrace."""
        reply = self.tailrace("cutover", self.name, *flags)
        assert reply["warnings"] == []
        sides = ("connect", "tailrace")
        return [tuple(each[side].split(",")[0] for side in sides) for each in reply["connectors"]]

    def delivered(self):
        values = (value for part in self.job.read() for value in part)
        return Counter((each["topic"], each["partition"], each["sequence"]) for each in values)

    def await_flow(self):
        wanted = self.source.records() | self.source.upcoming()
        eventually(lambda: wanted <= self.delivered().keys(), 180, 1)

    def there_and_back_and_there(self, connectors=1):
        here, there = ([each] * connectors for each in (STOPPED_THERE, STOPPED_THERE[::-1]))
        forward, back = self.cut_over, partial(self.cut_over, "--back")
        for run, states in ((forward, here), (back, there)):
            assert self.mortality.step_by_step(run) == states
            self.await_flow()
        assert forward() == forward() == here
        self.await_flow()

    def undo_each_step(self):
        forward, back = self.cut_over, partial(self.cut_over, "--back")
        for run, undo in ((back, forward), (forward, back)):
            for steps in count(1):
                if self.mortality.kill_after(steps, run):
                    break
                undo()
            self.await_flow()

    def kill_at_random(self, times):
        """A real command in either direction, so that requests are cut off too."""
        rng = random.Random(1)
        command = [Path(sys.executable).with_name("tailrace"), "cutover", self.name]
        for _ in range(times):
            flags = ["--url", self.ours.url, *rng.choice([[], ["--back"]])]
            with suppress(subprocess.TimeoutExpired):
                subprocess.run([*command, *flags], timeout=rng.uniform(0.3, 3), check=False)

    def check_delivery(self):
        eventually(lambda: self.delivered().keys() == self.source.records(), 120, 1)
        assert self.delivered() == Counter(self.source.records())


@pytest.fixture
def start(request, unique):
    def start(job_class, bootstrap, jars, properties=None):
        keys = JAVA_WORKER | (properties or {})
        java = ConnectWorker(bootstrap, keys, jars, JVM, "4.0.0", unique("java"))
        ours = Worker(bootstrap, unique("ours"), WORKER_PROPERTIES)
        for worker in (java, ours):
            request.addfinalizer(worker.close)
            request.addfinalizer(lambda worker=worker: print(worker.log_tail()))
            worker.start()
        return Move(job_class, request.getfixturevalue, java, ours)

    return start


@pytest.mark.parametrize("exactly_once", ["disabled", "enabled"])
def test_a_mirror_with_its_checkpoints_and_heartbeats(start, target_kafka, exactly_once):
    jars = jars_of("org.apache.kafka:connect-mirror:4.0.0")
    keys = {"offset.flush.interval.ms": 60_000, "exactly.once.source.support": exactly_once}
    move = start(Mirror, target_kafka.bootstrap, jars, keys)
    move.source.add_topic(f"{move.name}-unborn", 1)
    del move.source.written[f"{move.name}-unborn", 0]
    topics = ("offset-syncs", "checkpoints", "heartbeats")
    config = move.config | {f"{topic}.topic.replication.factor": "1" for topic in topics}
    config |= {"topics": f"{move.name}-.*", "sync.topic.acls.enabled": "false"}
    with move.source.flowing():
        move.create(move.name, config)
        for role in ("Checkpoint", "Heartbeat"):
            own = {"connector.class": f"org.apache.kafka.connect.mirror.Mirror{role}Connector"}
            move.create(f"{move.name}-{role}", config | own)
        move.await_flow()
        imported = move.tailrace("import", move.java.url)["connectors"]
        assert [each["result"] for each in imported] == ["created"] * 3
        move.there_and_back_and_there(connectors=3)
        if exactly_once == "disabled":
            move.undo_each_step()
        imported = move.tailrace("import", move.java.url)["connectors"]
        assert [each["result"] for each in imported] == ["kept"] * 3
    move.check_delivery()


def test_a_mirror_outlasts_killed_commands_and_shows_mirrormakers_offsets(start, target_kafka):
    move = start(Mirror, target_kafka.bootstrap, jars_of("org.apache.kafka:connect-mirror:4.0.0"))
    keys = {"offset-syncs.topic.replication.factor": "1", "sync.topic.acls.enabled": "false"}
    with move.source.flowing():
        move.create(move.name, move.config | keys)
        move.await_flow()
        move.tailrace("import", move.java.url)
        move.kill_at_random(20)
        move.cut_over("--back")
        move.await_flow()
    move.check_delivery()
    move.cut_over()

    def offsets(worker):
        entries = worker.request("GET", f"/connectors/{move.name}/offsets")[1]["offsets"]
        return sorted(entries, key=lambda entry: entry["partition"]["partition"])

    theirs = offsets(move.java)
    assert len(theirs) == 2
    eventually(lambda: offsets(move.ours) == theirs)
    move.ours.request("PUT", f"/connectors/{move.name}/stop")
    earlier = [each | {"offset": {"offset": 1}} for each in theirs]
    for worker in (move.java, move.ours):
        reply = worker.request("PATCH", f"/connectors/{move.name}/offsets", {"offsets": earlier})
        assert (reply[0], offsets(worker)) == (200, earlier)


def test_an_iceberg_sink_whose_converter_is_the_workers(start, kafka):
    move = start(Iceberg, kafka.bootstrap, jars_of(*ICEBERG.jars), JSON_VALUES)
    client.create_topic(kafka.bootstrap, control := f"{move.name}-control", 2)
    # Of two Java tasks that create it at once, one fails.
    SqlCatalog("iceberg", uri=f"sqlite:///{move.job.catalog}").create_namespace("db")
    config = {key: value for key, value in move.config.items() if key not in JSON_VALUES} | {
        "iceberg.catalog.uri": f"jdbc:sqlite:{move.job.catalog}?busy_timeout=60000",
        "iceberg.catalog.io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
        "iceberg.control.topic": control,
        "iceberg.kafka.bootstrap.servers": kafka.bootstrap,
        "iceberg.kafka.auto.offset.reset": "earliest",
        "iceberg.kafka.session.timeout.ms": "6000",
        "iceberg.kafka.heartbeat.interval.ms": "500",
    }
    with move.source.flowing():
        move.create(move.name, config)
        move.await_flow()
        move.tailrace("import", move.java.url, code=3)
        assert "value.converter" in move.tailrace("cutover", move.name, code=3)["problem"]
        file = move.java.folder / "worker.properties"
        move.tailrace("import", move.java.url, "--worker-config", str(file))
        move.there_and_back_and_there()
        move.kill_at_random(8)
        move.cut_over()
        move.undo_each_step()
    move.check_delivery()


def test_aivens_s3_sink(request, start, kafka):
    if not (folder := request.config.getoption("--aiven")):
        pytest.skip("needs --aiven FOLDER")
    jars = list(Path(folder).rglob("*.jar"))
    move = start(S3, kafka.bootstrap, jars, {"offset.flush.interval.ms": 2000})
    with move.source.flowing():
        move.create(move.name, move.config)
        move.await_flow()
        move.tailrace("import", move.java.url)
        move.there_and_back_and_there()
        move.undo_each_step()
    move.check_delivery()

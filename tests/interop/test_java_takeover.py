"""Tailrace goes on from the real Java sink under traffic, and hands back to it."""

import contextlib
import json
import os
import sqlite3
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner
from pyiceberg.catalog.sql import SqlCatalog

from benchmarks.peers import ICEBERG
from tailrace.app.cli import main
from tailrace.testing.sandbox import ConnectWorker, Worker
from tailrace.testing.sandbox.java import classpath
from tests.delivery.jobs import Iceberg
from tests.delivery.pipeline import WORKER_PROPERTIES
from tests.delivery.source import ROUTES, Source
from tests.support import iceberg
from tests.support import kafka as client
from tests.support.java_sink import group_offsets, set_group_offsets
from tests.support.verify import ask
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(900)

JVM = ("-Xmx768m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
JAVA_WORKER = {
    "offset.flush.interval.ms": 200,
    "consumer.session.timeout.ms": 6000,
    "consumer.heartbeat.interval.ms": 500,
}


class Sinks:
    """One connector's config, on a worker of each kind."""

    def __init__(self, fixture, java, ours):
        self.java, self.ours = java, ours
        self.name = fixture("unique")("sink")
        self.source = Source(fixture("kafka").bootstrap, self.name)
        self.source.add_topic(self.source.topic, 2)
        self.job = Iceberg(self.source, fixture)
        self.control = f"{self.name}-control"
        client.create_topic(self.source.bootstrap, self.control, 2)
        # Of two Java tasks that create it at once, one fails.
        SqlCatalog("iceberg", uri=f"sqlite:///{self.job.catalog}").create_namespace("db")
        self.config = self.job.config | {
            "topics": self.source.topic,
            "tasks.max": "2",
            "iceberg.catalog.uri": f"jdbc:sqlite:{self.job.catalog}?busy_timeout=60000",
            "iceberg.catalog.io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
            "iceberg.table.db.first.partition-by": "topic,bucket(sequence,2)",
            "iceberg.control.topic": self.control,
            "iceberg.kafka.bootstrap.servers": self.source.bootstrap,
            "iceberg.kafka.auto.offset.reset": "earliest",
            "iceberg.kafka.session.timeout.ms": "6000",
            "iceberg.kafka.heartbeat.interval.ms": "500",
            "iceberg.kafka.transaction.timeout.ms": "5000",
        }

    def start_java(self):
        self.java.start()
        self._create(self.java, self.config, "RUNNING")

    def prepare_ours(self):
        config = self.config | {"iceberg.catalog.uri": self.job.config["iceberg.catalog.uri"]}
        self._create(self.ours, config, "STOPPED")

    def _create(self, worker, config, state):
        body = {"name": self.name, "config": config, "initial_state": state}
        status, answer = worker.request("POST", "/connectors", body)
        assert status == 201, answer

    def tell_ours(self, verb):
        assert self.ours.request("PUT", f"/connectors/{self.name}/{verb}")[0] < 300

    def stop_ours(self):
        self.tell_ours("stop")
        path = f"/connectors/{self.name}/status"
        eventually(lambda: self.ours.request("GET", path)[1]["connector"]["state"] == "STOPPED")

    def check(self):
        """The verb's reply, once it can tell."""

        def told():
            arguments = ["takeover", self.name, "--url", self.ours.url, "-o", "json"]
            result = CliRunner().invoke(main, arguments)
            reply = json.loads(result.stdout)
            assert reply["state"] != "waiting", reply
            return result.exit_code, reply

        code, reply = eventually(told, 120, 1)
        assert code == 0, reply
        return reply

    def state(self):
        return self.ours.request("GET", f"/connectors/{self.name}/takeover")[1]["state"]

    def rows(self):
        tables = (iceberg.read_table(self.job.catalog, name, self.job.server) for name in ROUTES)
        return Counter((r["topic"], r["partition"], r["sequence"]) for t in tables for r in t)

    def await_flow(self):
        wanted = self.source.records() | self.source.upcoming()
        eventually(lambda: wanted <= self.rows().keys(), 120, 1)

    def group_offsets(self):
        return group_offsets(self.source.bootstrap, f"connect-{self.name}")

    def kill_java_before_a_table_commit(self):
        """The catalog takes no commit, and the tasks go on to move their offsets."""
        with contextlib.closing(sqlite3.connect(self.job.catalog, timeout=60)) as catalog:
            catalog.execute("BEGIN IMMEDIATE")
            committed = self.rows().total()
            eventually(lambda: sum(self.group_offsets().values()) > committed, 60, 0.2)
            self.java.kill()


@pytest.fixture
def sinks(request, kafka, unique):
    jars = [Path(jar) for jar in classpath(*ICEBERG.jars).split(os.pathsep)]
    java = ConnectWorker(kafka.bootstrap, JAVA_WORKER, jars, JVM, "4.0.0")
    with contextlib.closing(java), Worker(kafka.bootstrap, unique("w"), WORKER_PROPERTIES) as ours:
        yield Sinks(request.getfixturevalue, java, ours)
        print(java.log_tail(), ours.log_tail(), sep="\n")


def test_after_a_clean_stop(sinks):
    with sinks.source.flowing():
        sinks.start_java()
        sinks.prepare_ours()
        sinks.await_flow()
        assert sinks.state() == "waiting"
        sinks.java.stop()
        sinks.check()
        sinks.tell_ours("resume")
        sinks.await_flow()
    eventually(lambda: sinks.rows().keys() == sinks.source.records(), 60, 1)
    sinks.stop_ours()
    assert sinks.rows() == Counter(sinks.source.records())


@pytest.mark.parametrize("rewinds", [False, True], ids=["as left", "coordinator rewound"])
def test_after_a_kill_between_offsets_and_table_and_back(sinks, rewinds, spark):
    bootstrap, coordinator = sinks.source.bootstrap, f"connect-{sinks.name}-coord"
    with sinks.source.flowing():
        sinks.start_java()
        sinks.prepare_ours()
        sinks.await_flow()
        sinks.kill_java_before_a_table_commit()
        report = sinks.check()
        lacking = sum(sinks.group_offsets().values()) - sinks.rows().total()
        assert report["state"] == "unfinished"
        assert sum(table["rows"] for table in report["tables"]) == lacking > 0
        signed_off = group_offsets(bootstrap, coordinator)

        sinks.tell_ours("resume")
        sinks.await_flow()
        sinks.stop_ours()
        assert sinks.check()["state"] == "drained"

        if rewinds:  # As if we had died between the tables and the coordinator's offsets.
            set_group_offsets(bootstrap, coordinator, signed_off)
        sinks.start_java()
        sinks.await_flow()
    eventually(lambda: sinks.rows().keys() == sinks.source.records(), 60, 1)
    assert sinks.rows() == Counter(sinks.source.records())

    # Spark finds these by the partition values and bounds that were copied from the events.
    table = spark.table_at(iceberg.metadata_locations(sinks.job.catalog)[ROUTES[0]])
    wanted = sorted(n for *_, n in sinks.source.records() if n % len(ROUTES) == 0)
    condition = f"topic = '{sinks.source.topic}' AND sequence IN ({str(wanted)[1:-1]})"
    found = spark.sql(f"SELECT sequence FROM {table} WHERE {condition} ORDER BY 1")
    assert [row["sequence"] for row in found] == wanted


def test_verify_passes_what_the_java_sink_wrote_and_finds_a_loss(sinks):
    with sinks.source.flowing():
        sinks.start_java()
        sinks.prepare_ours()
        sinks.await_flow()
        assert ask(sinks.ours, sinks.name)["findings"] == []
    eventually(lambda: sinks.rows().keys() == sinks.source.records(), 120, 1)
    sinks.java.stop()
    report = ask(sinks.ours, sinks.name)
    assert (report["verdict"], report["totals"]["matched"]) == ("ok", sinks.rows().total()), report

    ours = {"name": "other", "topics": "t", "connector.class": "iceberg"} | sinks.job.config
    iceberg.other_engine(ours).load_table(ROUTES[0]).delete("sequence = 0 and partition = 0")
    [finding] = ask(sinks.ours, sinks.name)["findings"]
    assert (finding["problem"], finding["partition"], finding["count"]) == ("missing", 0, 1)

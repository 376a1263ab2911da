"""Workers that run an mm2.properties file, on real brokers."""

import sys
from pathlib import Path
from urllib.parse import quote

from click.testing import CliRunner

from tailrace.app.cli import main
from tailrace.testing.sandbox import Kafka, Worker
from tailrace.testing.sandbox.server import write_properties
from tests.support import kafka as kafkas
from tests.support.waiting import eventually


class Node(Worker):
    def __init__(self, file, *options):
        super().__init__("", "")
        self._arguments = [file, *options, "-p", str(self.port)]

    def _prepare(self):
        return [Path(sys.executable).with_name("tailrace"), "run", *self._arguments]

    def states(self):
        listed = self.request("GET", "/connectors?expand=status")[1]
        return {name: each["status"]["connector"]["state"] for name, each in listed.items()}

    def copies(self, mirror):
        return f'tailrace_lag_records{{connector="{mirror}"' in self.request("GET", "/metrics")[1]


def common(topic, **clusters):
    return {
        "clusters": ", ".join(clusters),
        **{f"{alias}.bootstrap.servers": server.bootstrap for alias, server in clusters.items()},
        "topics": topic,
        "groups": topic,
        "replication.factor": 1,
        "replication.policy.class": "org.apache.kafka.connect.mirror.IdentityReplicationPolicy",
        "heartbeats.replication.enabled": False,
        "emit.heartbeats.enabled": False,
        "refresh.topics.interval.seconds": 0.5,
        "heartbeat.interval.ms": 200,
    }


def expect(server, topic, values):
    def have_arrived():
        found = kafkas.read_to_end(server.bootstrap, topic)
        assert sorted(message.value() for message in found) == values.split()

    eventually(have_arrived)


def test_a_run_follows_its_file_and_outlives_its_home(kafka, target_kafka, unique, tmp_path):
    a, b, c, topic = map(unique, ("a", "b", "c", "orders"))
    forth, back, aside = (
        f"{source}->{target}.MirrorSourceConnector" for source, target in ((a, b), (b, a), (a, c))
    )
    kafkas.create_topic(kafka.bootstrap, topic)
    kafkas.produce(kafka.bootstrap, topic, [b"a1"])
    with Kafka() as home:
        keys = common(topic, **{a: kafka, b: target_kafka, c: home})
        keys |= {name.replace("MirrorSourceConnector", "enabled"): True for name in (forth, aside)}
        file = write_properties(tmp_path / "mm2.properties", keys | {f"{b}->{a}.enabled": True})
        with Node(file) as first:
            expect(target_kafka, topic, b"a1")
            kafkas.produce(target_kafka.bootstrap, topic, [b"b1"])
            expect(home, topic, b"a1 b1")
            assert first.request("PUT", f"/connectors/{quote(aside)}/pause")[0] == 202

            write_properties(file, keys)
            with Node(file) as second:
                eventually(lambda: first.states() == second.states() and back not in first.states())
                assert (first.states()[forth], first.states()[aside]) == ("RUNNING", "PAUSED")
                eventually(lambda: not (first.copies(back) or second.copies(back)))
                eventually(lambda: first.copies(forth) != second.copies(forth))
                kafkas.produce(target_kafka.bootstrap, topic, [b"b2"])

                home.kill()
                eventually(lambda: first.request("GET", "/health")[0] != 200)
                kafkas.produce(kafka.bootstrap, topic, [b"a2"])
                expect(target_kafka, topic, b"a1 a2 b1 b2")
                # Were it killed, the survivor would wait out its session.
                (first if first.copies(forth) else second).stop()

    with Node(file, "--clusters", b) as survivor:
        assert {name.partition(".")[0] for name in survivor.states()} == {f"{a}->{b}"}
        kafkas.produce(kafka.bootstrap, topic, [b"a3"])
        expect(target_kafka, topic, b"a1 a2 a3 b1 b2")
    expect(kafka, topic, b"a1 a2 a3 b1")


def test_a_worker_takes_the_file_at_start_and_by_apply(kafka, target_kafka, unique, tmp_path):
    a, b, topic = map(unique, ("a", "b", "orders"))
    keys = common(topic, **{a: kafka, b: target_kafka}) | {f"{a}.consumer.fetch.min.bytes": 1}
    file = write_properties(tmp_path / "mm2.properties", keys | {f"{a}->{b}.enabled": True})
    kafkas.create_topic(kafka.bootstrap, topic)
    kafkas.produce(kafka.bootstrap, topic, [b"a1"])
    with Worker(target_kafka.bootstrap, a, env={"TAILRACE_CONNECTORS": str(file)}) as worker:
        expect(target_kafka, topic, b"a1")

        def apply(more):
            write_properties(file, keys | {f"{b}->{a}.enabled": True} | more)
            return CliRunner().invoke(main, ["apply", str(file), "--url", worker.url])

        refused = apply({f"{b}->{a}.replication.factor": "many"})
        assert refused.exit_code == 1
        assert refused.stderr.count(f"{b}->{a}.replication.factor: should be") == 1
        applied = apply({})
        assert applied.stderr.count(f"{a}.consumer.fetch.min.bytes has no effect") == 1
        assert f"{a}->{b}.MirrorSourceConnector: deleted" in applied.stdout
        kafkas.produce(target_kafka.bootstrap, topic, [b"b1"])
        expect(kafka, topic, b"a1 b1")

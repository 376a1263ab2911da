"""Seeing and resolving held partitions, through a standalone worker and the command line."""

import json
import sys

import pytest
from click.testing import CliRunner

from tailrace.app.cli import main
from tailrace.testing.sandbox import Worker
from tailrace.testing.sandbox.server import free_port, write_properties
from tests.support import kafka as client
from tests.support.waiting import eventually


class Standalone(Worker):
    def __init__(self, bootstrap, group, config):
        super().__init__(bootstrap, group)
        self.config, self.name = config, config["name"]

    def _prepare(self):
        properties = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 200}
        files = [
            write_properties(self.folder / name, keys)
            for name, keys in (("worker.properties", properties), ("a.properties", self.config))
        ]
        command = "from tailrace.app.cli import main; main()"
        return [sys.executable, "-c", command, "run", *files, "--port", str(self.port)]

    def run(self, verb, *args):
        return CliRunner().invoke(main, [verb, self.name, *map(str, args), "--url", self.url])

    def json(self, verb, *args):
        result = self.run(verb, *args, "-o", "json")
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    def held(self):
        return [(hold["topic"], hold["partition"]) for hold in self.json("holds")["holds"]]

    def pause(self):
        self.run("pause")
        eventually(lambda: {task["state"] for task in self.json("status")["tasks"]} == {"PAUSED"})


class Flow:
    def __init__(self, worker, source, target, topic):
        self.worker, self.source, self.target, self.topic = worker, source, target, topic

    def produce(self, values, partition=0):
        client.produce(self.source, self.topic, values, partition)

    def await_copy(self, values, partition=0):
        def has_arrived():
            copies = client.read_to_end(self.target, f"east.{self.topic}")
            assert [each.value() for each in copies if each.partition() == partition] == values

        eventually(has_arrived)

    def await_holds(self, *partitions):
        """One for each task, since a hold is out of sight while its partition moves."""

        def are_held():
            page = self.worker.request("GET", "/metrics")[1].splitlines()
            counts = [float(line.split()[-1]) for line in page if line.startswith("tailrace_held")]
            assert counts.count(1) == sum(counts) == len(partitions)
            assert self.worker.held() == [(self.topic, partition) for partition in partitions]

        eventually(are_held)


@pytest.fixture(scope="module")
def worker(kafka, target_kafka, unique):
    name = unique("resolve")
    config = {
        "name": name,
        "connector.class": "mirror",
        "source.cluster.alias": "east",
        "source.cluster.bootstrap.servers": kafka.bootstrap,
        "topics": f"{name}-none.*",
        "heartbeats.replication.enabled": "false",
        "replication.factor": "1",
        "refresh.topics.interval.seconds": "0.3",
        "tasks.max": "2",
    }
    with Standalone(target_kafka.bootstrap, unique("cluster"), config) as started:
        eventually(lambda: started.run("status").exit_code == 0)
        yield started


@pytest.fixture
def flow(worker, kafka, target_kafka, unique):
    topic = unique("orders")
    client.create_topic(kafka.bootstrap, topic, 2)
    assert worker.request("PATCH", f"/connectors/{worker.name}/config", {"topics": topic})[0] == 200
    flow = Flow(worker, kafka.bootstrap, target_kafka.bootstrap, topic)
    for partition in (0, 1):
        flow.produce([b"first"], partition)
    for partition in (0, 1):
        flow.await_copy([b"first"], partition)
    return flow


def lose_a_record(flow, partitions, offset):
    flow.worker.pause()
    for partition in partitions:
        flow.produce([b"lost", b"kept"], partition)
        client.delete_records(flow.source, flow.topic, partition, offset + 1)


def test_a_command_that_matches_nothing_is_refused(worker):
    for args, code, message in (
        (("resolve", "--all"), 1, "does not hold back any partition"),
        (
            ("resolve", "--topic", "t", "--partition", 7),
            1,
            "does not hold back topic t partition 7",
        ),
        (("resolve", "--topic", "a&all=true"), 1, "does not hold back topic a&all=true"),
        (("resolve",), 2, "Give --topic"),
        (("resolve", "--all", "--partition", 0), 2, "Give --topic"),
        (("lag", "--topic", "other"), 1, "reads no topic other"),
    ):
        result = worker.run(*args)
        assert (result.exit_code, message in result.stderr) == (code, True), result.output


def test_a_retention_gap_is_passed_only_where_and_when_approved(flow, worker):
    lose_a_record(flow, (0, 1), offset=1)
    row = worker.json("lag", "--topic", flow.topic)["partitions"][0]
    assert (row["records"], row["lost"], row["retention_limit"]) == (1, 1, "lost")
    assert "offsets 1 to 1 were deleted uncopied" in worker.run("lag").stdout
    assert "resume it" in worker.run("resolve", "--all").stderr

    worker.run("resume")
    flow.await_holds(0, 1)
    assert f"tailrace resolve {worker.name} --topic {flow.topic}" in worker.run("status").stdout
    effect = worker.json("holds")["holds"][0]["resolve"]
    assert f"would {effect}" in worker.run("resolve", "--all", "--dry-run").stdout

    result = worker.run("resolve", "--topic", flow.topic, "--partition", 0)
    assert (result.exit_code, f"will {effect}" in result.stdout) == (0, True)
    flow.await_copy([b"first", b"kept"])
    flow.await_holds(1)
    flow.await_copy([b"first"], partition=1)
    assert "tailrace.resolved" not in worker.json("get")["config"]

    lose_a_record(flow, [0], offset=3)
    worker.run("resume")
    flow.await_holds(0, 1)
    assert len(worker.json("resolve", "--all")["approved"]) == 2
    flow.await_copy([b"first", b"kept", b"kept"])
    flow.await_copy([b"first", b"kept"], partition=1)
    flow.await_holds()


def test_a_recreated_source_is_copied_from_its_start(flow, worker):
    worker.pause()
    client.delete_topic(flow.source, flow.topic)
    client.create_topic(flow.source, flow.topic, 2)
    flow.produce([b"a", b"b"])
    worker.run("resume")
    flow.await_holds(0, 1)
    assert "recreated" in worker.run("holds").stdout
    assert worker.json("lag")["partitions"][0]["records"] == 2

    # One straight after the other, as when they are pasted from status.
    for partition in (0, 1):
        assert worker.run("resolve", "--topic", flow.topic, "--partition", partition).exit_code == 0
    flow.await_copy([b"first", b"a", b"b"])
    flow.await_holds()
    eventually(lambda: [row["records"] for row in worker.json("lag")["partitions"]] == [0, 0])


def test_a_doubtful_request_approves_nothing(worker):
    path = f"/connectors/{worker.name}/resolve"
    for query in (
        "",
        "topic=",
        "all=true&topic=t",
        "all=true&partition=0",
        "all=true&dry_run=true",
        "topic=t&partition=-1",
        "topic=t&partition=1&partition=2",
    ):
        assert worker.request("POST", f"{path}?{query}")[0] == 400
    assert worker.request("POST", f"{path}?all=true", {"dryRun": True})[0] == 400
    assert worker.request("POST", "/connectors/nobody/resolve?all=true")[0] == 404


def test_lag_says_that_the_source_is_down(worker):
    config = worker.config | {"name": "down"}
    config["source.cluster.bootstrap.servers"] = f"127.0.0.1:{free_port()}"
    worker.request(
        "POST", "/connectors", {"name": "down", "config": config, "initial_state": "STOPPED"}
    )
    status, reply = worker.request("GET", "/connectors/down/lag")
    assert (status, "cannot reach Kafka" in reply["message"]) == (503, True)


def test_a_sink_has_a_lag_too(worker, target_kafka, unique):
    topic = unique("events")
    client.create_topic(target_kafka.bootstrap, topic)
    client.produce(target_kafka.bootstrap, topic, [b"x"] * 3)
    config = {"connector.class": "s3", "topics": topic, "aws.s3.bucket.name": "unused"}
    sink = {"name": "sink", "config": config, "initial_state": "STOPPED"}
    assert worker.request("POST", "/connectors", sink)[0] == 201

    def is_measured():
        (row,) = worker.request("GET", "/connectors/sink/lag")[1]["partitions"]
        assert (row["records"], row["retention_limit"]) == (3, "retention.ms")

    eventually(is_measured)

"""From a real MirrorMaker 2 to Tailrace, back, and over again."""

import struct
from functools import partial

import pytest
from click.testing import CliRunner

from tailrace.app.cli import main
from tailrace.targets.kafka import offset_map
from tailrace.testing.sandbox import MirrorMaker, Worker
from tests.support import kafka as client
from tests.support.waiting import eventually

KINDS = ("plain", "alike", "transactional", "idle", "unborn")


class Flow:
    def __init__(self, source, target, alias):
        self.source, self.target, self.alias = source.bootstrap, target.bootstrap, alias
        self.topics = {kind: f"{alias}-{kind}" for kind in KINDS}
        self._written = 0
        for topic in self.topics.values():
            client.create_topic(self.source, topic, 2)
        client.produce(self.source, self.topics["idle"], [b"only"])

    def mirror_maker(self):
        alias = self.alias
        properties = {
            "clusters": f"{alias}, {alias}B",
            f"{alias}.bootstrap.servers": self.source,
            f"{alias}B.bootstrap.servers": self.target,
            f"{alias}->{alias}B.enabled": True,
            # It stores positions only as it stops.
            f"{alias}B.offset.flush.interval.ms": 3_600_000,
            # On a busy machine, a stop must still be clean.
            f"{alias}B.offset.flush.timeout.ms": 50_000,
            "task.shutdown.graceful.timeout.ms": 50_000,
            f"{alias}B.heartbeat.interval.ms": 500,
            f"{alias}B.scheduled.rebalance.max.delay.ms": 0,
            "offset.storage.partitions": 7,
            "status.storage.partitions": 1,
            "topics": f"{alias}-.*",
            "heartbeats.replication.enabled": False,
            "emit.heartbeats.enabled": False,
            "emit.checkpoints.enabled": False,
            "sync.topic.acls.enabled": False,
        }
        return MirrorMaker(properties)

    def config(self):
        return {
            "connector.class": "mirror",
            "source.cluster.alias": self.alias,
            "target.cluster.alias": f"{self.alias}B",
            "source.cluster.bootstrap.servers": self.source,
            "source.consumer.auto.offset.reset": "latest",
            "topics": f"{self.alias}-.*",
            "heartbeats.replication.enabled": "false",
            "replication.factor": "1",
        }

    def produce(self):
        numbers = range(self._written, self._written + 330)
        self._written = numbers.stop
        records = [
            {"key": b"%d" % n, "value": b"v" * (n % 9) or None, "headers": [("h", b"%d" % n)]}
            for n in numbers
        ]
        for partition in (0, 1):
            client.produce(self.source, self.topics["plain"], records, partition)
        client.produce(self.source, self.topics["alike"], [{"value": b"x", "timestamp": 5}] * 130)
        client.produce(self.source, self.topics["transactional"], records, transaction="commit")

    def await_match(self):
        def read(bootstrap, topic):
            return [
                (each.partition(), each.key(), each.value(), each.headers(), each.timestamp())
                for each in client.read_to_end(bootstrap, topic)
            ]

        def has_arrived(topic, originals):
            copies = read(self.target, f"{self.alias}.{topic}")
            assert len(copies) >= len(originals)
            return copies

        for topic in self.topics.values():
            originals = read(self.source, topic)
            arrived = partial(has_arrived, topic, originals)
            assert eventually(arrived, timeout=90, interval=0.5) == originals

    def stored(self):
        records = client.read_to_end(self.target, f"mm2-offsets.{self.alias}.internal")
        return [(each.key(), each.partition(), each.value()) for each in records]


@pytest.fixture(scope="module")
def worker(target_kafka, unique):
    with Worker(target_kafka.bootstrap, unique("takeover")) as server:
        yield server


def tailrace(worker, *words):
    return CliRunner().invoke(main, [*words, "--url", worker.url])


def test_there_and_back_and_there_again(kafka, target_kafka, worker, unique):
    flow = Flow(kafka, target_kafka, name := unique("mm"))
    path = f"/connectors/{name}"

    def causes():
        return [hold["cause"] for hold in worker.request("GET", f"{path}/holds")[1]["holds"]]

    flow.produce()
    with flow.mirror_maker() as mirror_maker:
        flow.await_match()
        assert worker.request("PUT", f"{path}/config", flow.config())[0] == 201
        eventually(lambda: len(causes()) == 2 * len(KINDS))
        assert all(f"its group {name}-mm2 has members" in cause for cause in causes())
        assert "stop it first" in tailrace(worker, "handback", name).output
        worker.request("PUT", f"{path}/pause")

        mirror_maker.stop()
        javas = flow.stored()
        flow.produce()
        worker.request("PUT", f"{path}/resume")
        flow.await_match()

        result = tailrace(worker, "handback", name)
        assert result.exit_code == 0, result.output
        assert "Warning" not in result.output
        assert "handed back already" in tailrace(worker, "handback", name).output
        handed_back = flow.stored()
        # One key and one partition for each position, whoever wrote it.
        assert (len(javas), len(handed_back)) == (5, 15)
        assert len({each[:2] for each in handed_back}) == 10
        syncs = client.read_to_end(flow.source, f"mm2-offset-syncs.{name}B.internal")
        lasts = {each.key()[2:]: struct.unpack(">qq", each.value())[0] for each in syncs}
        assert lasts[flow.topics["plain"].encode() + bytes(4)] == 659

        anchors = {
            each.key(): each.value()
            for each in client.read_to_end(flow.target, offset_map.TOPIC)
            if name.encode() in each.key()
        }
        assert set(anchors.values()) == {None}

        flow.produce()
        mirror_maker.start()
        flow.await_match()
        mirror_maker.kill()
        assert flow.stored() == handed_back

    flow.produce()
    client.produce(flow.source, flow.topics["unborn"], [b"first"])
    worker.request("PUT", f"{path}/resume")
    flow.await_match()
    assert causes() == []
    worker.request("DELETE", path)


def test_only_a_mirror_is_handed_back(worker, target_kafka, unique):
    name = unique("beats")
    config = {
        "connector.class": "heartbeats",
        "source.cluster.alias": name,
        "emit.heartbeats.enabled": "false",
    }
    assert worker.request("PUT", f"/connectors/{name}/config", config)[0] == 201
    assert worker.request("POST", f"/connectors/{name}/handback")[0] == 409
    assert worker.request("POST", f"/connectors/{name}/handback?dryRun=true")[0] == 400
    assert worker.request("POST", "/connectors/missing/handback")[0] == 404
    assert worker.request("GET", f"/connectors/{name}/status")[1]["connector"]["state"] == "RUNNING"

"""Lag and the time left before retention, measured on real brokers."""

import asyncio
import math
import os
import time
from contextlib import ExitStack

import pytest
from confluent_kafka.admin import NewTopic
from prometheus_client import REGISTRY

from tailrace.agents import lag_meter
from tailrace.agents.lag_meter import Meter, logs_now
from tailrace.agents.lag_report import LagReport
from tailrace.agents.mirror import standing
from tailrace.agents.mirror.link import MirrorLink
from tailrace.core.errors import Transient
from tailrace.testing.sandbox import Kafka
from tailrace.wire.cluster import Cluster
from tests.support import kafka as client
from tests.support.secured import SecuredKafka
from tests.support.tasks import RunningTask
from tests.support.waiting import eventually

HOUR = 3600
PLENTY = 64 << 20
ONE_BY_ONE = {"batch.num.messages": 1}


def aged(seconds, value=b"x"):
    return {"key": b"k", "value": value, "timestamp": int((time.time() - seconds) * 1000)}


class Flow:
    def __init__(self, source, target, topic):
        self.source, self.target, self.topic = source.bootstrap, target.bootstrap, topic
        self.config = {
            "name": topic,
            "connector.class": "mirror",
            "source.cluster.alias": "east",
            "source.cluster.bootstrap.servers": self.source,
            "topics": topic,
            "heartbeats.replication.enabled": "false",
            "replication.factor": "1",
        }

    def create(self, config=None, partitions=1):
        client.create_topic(self.source, self.topic, partitions, config)

    def produce(self, records, **arguments):
        client.produce(self.source, self.topic, records, **arguments)

    def task(self):
        return RunningTask(self.target, self.config)

    def copy(self):
        with self.task():
            eventually(lambda: all(lag.records == 0 and not lag.notes for lag in self.lags()))

    def meter(self, stack):
        plan = self.task().plan
        link = MirrorLink(plan.settings, plan.worker)
        return Meter(plan.settings, plan.worker, link, stack)

    def lags(self):
        async def take():
            with ExitStack() as stack:
                return await self.meter(stack).take(PLENTY)

        return asyncio.run(take())

    def lag(self):
        (only,) = self.lags()
        return only


@pytest.fixture(autouse=True)
def _timings(monkeypatch):
    """A busy machine may be slow to compile kernels, and a healthy broker to answer."""
    monkeypatch.setattr(standing, "PATIENCE", 60)
    for step in ("CONNECT", "STEP", "LEADER"):
        monkeypatch.setattr(lag_meter, f"{step}_PATIENCE", 60)
    monkeypatch.setattr(lag_meter, "GROWTH_SECONDS", 0.01)


@pytest.fixture
def flow(kafka, target_kafka, unique):
    return Flow(kafka, target_kafka, unique("lag"))


def test_a_mirror_that_never_ran_lags_from_the_start_worst_first(flow):
    flow.create({"retention.ms": 10 * HOUR * 1000}, partitions=3)
    flow.produce([aged(HOUR), aged(0)], partition=0, config=ONE_BY_ONE)
    flow.produce([aged(3 * HOUR)], partition=2)
    oldest, newer, empty = flow.lags()
    assert [(each.origin.partition, each.records) for each in (oldest, newer, empty)] == [
        (2, 1),
        (0, 2),
        (1, 0),
    ]
    assert 3 * HOUR <= oldest.seconds < 3 * HOUR + 200
    assert 7 * HOUR - 200 < oldest.retention_left <= 7 * HOUR
    assert (oldest.retention_limit, oldest.notes) == ("retention.ms", ["it has no position yet"])
    assert (empty.seconds, empty.retention_left) == (0, math.inf)
    assert not client.partitions_of(flow.target, f"east.{flow.topic}")

    flow.config["source.consumer.auto.offset.reset"] = "latest"
    assert [each.records for each in flow.lags()] == [0, 0, 0]


def test_markers_and_aborted_records_are_no_lag(flow):
    flow.create({"retention.ms": -1})
    flow.produce([aged(9 * HOUR, os.urandom(3000)) for _ in range(9)], transaction="abort")
    eventually(lambda: flow.lag().end == 10)
    assert (flow.lag().records, flow.lag().seconds) == (0, 0)

    flow.produce([aged(HOUR)] * 3, transaction="commit")
    flow.produce([aged(0)] * 2, transaction="abort")
    eventually(lambda: flow.lag().end == 17)
    lag = flow.lag()
    assert (lag.records, lag.seconds // HOUR, lag.retention_left) == (3, 1, math.inf)


def test_positions_are_found_and_tied_to_their_logs(flow):
    flow.create()
    flow.produce([aged(5 * HOUR)] * 4)
    flow.copy()
    flow.produce([aged(2 * HOUR), aged(HOUR), aged(0)], config=ONE_BY_ONE)
    lag = flow.lag()
    assert (lag.position, lag.end, lag.records, lag.seconds // HOUR) == (4, 7, 3, 2)

    client.delete_group(flow.target, f"connect-{flow.topic}")
    client.delete_records(flow.source, flow.topic, 0, 5)
    lag = flow.lag()
    assert (lag.records, lag.lost, lag.retention_left, lag.seconds // HOUR) == (2, 1, 0, 1)

    client.delete_topic(flow.target, f"east.{flow.topic}")
    assert (flow.lag().position, flow.lag().notes) == (5, ["its copy was deleted"])

    client.delete_topic(flow.source, flow.topic)
    flow.create()
    flow.produce([b"new"] * 6)
    assert (flow.lag().records, flow.lag().notes) == (6, ["its topic was recreated"])


def test_before_a_takeover_mirrormakers_position_counts(flow):
    flow.create()
    flow.produce([b"x"] * 5)
    offsets = f"{flow.topic}-offsets"
    for topic in (f"east.{flow.topic}", offsets):
        client.create_topic(flow.target, topic)
    key = f'["{flow.topic}",{{"cluster":"east","partition":0,"topic":"{flow.topic}"}}]'
    client.produce(flow.target, offsets, [{"key": key, "value": b'{"offset":2}'}])
    flow.config["offsets.storage.topic"] = offsets
    assert (flow.lag().position, flow.lag().records) == (3, 2)


def test_append_times_count_and_so_do_tombstones(flow):
    settings = {"cleanup.policy": "compact", "delete.retention.ms": HOUR * 1000, "retention.ms": 1}
    flow.create(settings | {"message.timestamp.type": "LogAppendTime"})
    flow.produce([aged(9 * HOUR)])
    lag = flow.lag()
    assert lag.seconds < 200
    assert (lag.retention_limit, lag.retention_left > HOUR - 200) == ("delete.retention.ms", True)


def test_a_size_limit_is_reached_at_the_logs_rate(flow):
    flow.create({"retention.bytes": 300_000})
    flow.produce([aged(HOUR, bytes(10_000))] * 10, config=ONE_BY_ONE)
    lag = flow.lag()
    assert lag.retention_limit == "retention.bytes"
    assert 1.9 * HOUR < lag.retention_left < 2.1 * HOUR


async def test_large_records_are_read_in_instalments_and_only_once(flow):
    flow.create(partitions=6)
    for partition in range(6):
        flow.produce([aged(HOUR, os.urandom(500_000))] * 2, partition=partition)
    with ExitStack() as stack:
        meter, known = flow.meter(stack), []
        for allowance in (900_000, 0, 900_000, 900_000):
            lags = await meter.take(allowance)
            assert [lag.records for lag in lags] == [2] * 6
            known.append(sum(lag.seconds is not None for lag in lags))
    assert known == [2, 2, 4, 6]


def test_gauges_and_a_warning_show_a_held_partition(flow):
    def gauge(name):
        labels = {"connector": flow.topic, "topic": flow.topic, "partition": "0"}
        return REGISTRY.get_sample_value(f"tailrace_{name}", labels)

    report = LagReport(flow.topic, buffers=False)
    flow.create({"retention.ms": 2 * HOUR * 1000})
    client.create_topic(flow.target, f"east.{flow.topic}", 1, {"max.message.bytes": 5000})
    flow.config["sync.topic.configs.enabled"] = "false"
    with flow.task():
        assert report.update(flow.lags()).warning is None
        assert (gauge("lag_seconds"), gauge("retention_left_seconds")) == (0, math.inf)
        flow.produce([aged(1.5 * HOUR, os.urandom(9000))])
        first, second = (report.update(flow.lags()).warning for _ in range(2))
    assert first is None
    assert "within the hour: raise its retention.ms" in second
    assert gauge("uncopied_records") == 1
    assert gauge("lag_seconds") + gauge("retention_left_seconds") == pytest.approx(2 * HOUR)
    report.clear()
    names = ("lag_seconds", "uncopied_records", "retention_left_seconds")
    assert [gauge(name) for name in names] == [None] * 3


async def test_one_look_at_the_source_shows_whether_there_is_more_to_measure(flow):
    flow.create()
    flow.config["topics"] = f"{flow.topic}.*"
    with ExitStack() as stack:
        meter = flow.meter(stack)
        source = stack.enter_context(Cluster(meter.source, "test"))

        async def has_seen():
            return meter.has_seen(await logs_now(source, meter.ends))

        for change in (
            lambda: flow.produce([b"x"]),
            lambda: client.create_topic(flow.source, f"{flow.topic}-more"),
        ):
            await meter.take(PLENTY)
            client.create_topic(flow.source, f"other-{len(source.topics)}-{flow.topic}")
            assert await has_seen()
            change()
            assert not await has_seen()


@pytest.fixture(scope="module")
def own_source():
    with SecuredKafka() as server:
        yield server


def test_a_missing_right_is_named(own_source, target_kafka, unique):
    flow = Flow(own_source, target_kafka, unique("lag"))
    flow.config |= own_source.keys("MTLS", "reader", "source.cluster.")
    flow.create({"retention.bytes": 1 << 30})
    flow.produce([aged(HOUR)])
    own_source.allow("reader", f"topic {flow.topic} Read")
    lag = flow.lag()
    assert (lag.records, lag.seconds // HOUR, lag.retention_left) == (1, 1, None)
    assert "DescribeConfigs" in lag.notes[-1]

    own_source.allow("reader", f"topic {flow.topic} DescribeConfigs")
    lag = flow.lag()
    assert (lag.retention_left, "Describe on the cluster" in lag.notes[-1]) == (None, True)


def test_a_silent_or_absent_broker_costs_only_its_partitions(
    own_source, target_kafka, unique, monkeypatch
):
    flow = Flow(own_source, target_kafka, unique("lag"))
    with Kafka({"node.id": 2}, heap_mb=256, joins=own_source) as second:
        spread = NewTopic(flow.topic, 2, replica_assignment=[[1], [2]])
        client.admin(flow.source).create_topics([spread])[flow.topic].result(client.TIMEOUT)
        flow.produce([b"x"])
        eventually(lambda: [lag.records for lag in flow.lags()] == [1, 0])
        second.freeze()
        monkeypatch.setattr(lag_meter, "LEADER_PATIENCE", 1.0)

        def second_is_unknown(reason):
            lags = flow.lags()
            assert [(lag.origin.partition, lag.records) for lag in lags] == [(1, None), (0, 1)]
            assert reason in lags[0].notes[-1]

        eventually(lambda: second_is_unknown(""))
        second.stop()
        eventually(lambda: second_is_unknown("no leader"))

    own_source.freeze()
    monkeypatch.setattr(lag_meter, "STEP_PATIENCE", 0.5)
    with pytest.raises(Transient, match="no answer"):
        flow.lags()
    own_source.kill()
    monkeypatch.setattr(lag_meter, "STEP_PATIENCE", 60)
    with pytest.raises(Transient, match="cannot reach"):
        flow.lags()

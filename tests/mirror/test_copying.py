"""The mirror between real brokers, checked with librdkafka."""

import asyncio
import random
import threading
import time
from types import SimpleNamespace

import pytest
from confluent_kafka import Consumer
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ConfigResource,
    ResourcePatternType,
    ResourceType,
)
from prometheus_client import REGISTRY

from tailrace.agents import store
from tailrace.agents.mirror.link import MirrorLink
from tailrace.config.clients import Client
from tailrace.core.positions import Position, TopicPartition
from tailrace.targets.kafka import offset_map
from tailrace.testing.sandbox import Kafka
from tailrace.wire import apis, fetch
from tailrace.wire.cluster import Cluster
from tailrace.wire.connection import Connection
from tests.support import kafka as client
from tests.support.mirror_flow import Flow, varied
from tests.support.tasks import first_batch
from tests.support.waiting import eventually


@pytest.fixture
def flow(kafka, target_kafka, unique):
    return Flow(kafka, target_kafka, unique("flow"))


@pytest.fixture(scope="module")
def spare_kafka():
    """A broker with an authorizer and a quick cleaner, which tests may restart."""
    settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": True,
        "log.cleaner.backoff.ms": 100,
    }
    with Kafka(settings) as server:
        yield server


def test_every_codec_and_batch_size_keeps_keys_headers_times_and_partitions(flow):
    codecs = ["none", "gzip", "snappy", "lz4", "zstd"]
    flow.create(len(codecs) + 1)
    for partition, codec in enumerate(codecs):
        for records, each in ((3000, 10_000), (300, 2)):
            config = {"compression.type": codec, "batch.num.messages": each, "linger.ms": 100}
            flow.produce(varied(records), partition=partition, config=config)
            flow.produce(varied(20), partition=len(codecs), config=config)
    with flow.task() as task:
        flow.await_copy(task)
    assert task.trace is None


def test_only_committed_transactions_are_copied(flow):
    flow.create()
    open_one = client.producer(flow.source, {"transactional.id": f"open-{flow.topic}"})
    open_one.init_transactions()
    flow.produce([b"kept 1"], transaction="commit")
    open_one.begin_transaction()
    open_one.produce(flow.topic, b"aborted late")
    open_one.flush()
    flow.produce([b"aborted"], transaction="abort")
    flow.produce([b"kept 2"], transaction="commit")
    with flow.task() as task:
        flow.await_copy(task)
        open_one.abort_transaction()
        flow.await_copy(task)
    assert [record[2] for record in flow.copied("read_uncommitted")] == [b"kept 1", b"kept 2"]


def test_a_compacted_topic_is_copied_with_its_configs(spare_kafka, target_kafka, unique):
    flow = Flow(spare_kafka, target_kafka, unique("compacted"))
    config = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    flow.create(config=config | {"message.timestamp.type": "CreateTime"})
    rng = random.Random(3)
    for codec in ("none", "lz4"):
        keys = [b"%s-%d" % (codec.encode(), rng.randrange(900)) for _ in range(2000)]
        records = [{"key": key, "value": rng.choice([None, rng.randbytes(99)])} for key in keys]
        flow.produce(records, config={"compression.type": codec, "linger.ms": 100})
    time.sleep(0.2)
    flow.produce([{"key": b"rolls the segment", "value": b""}])
    eventually(lambda: len(client.read_to_end(flow.source, flow.topic)) < 1800)
    with flow.task() as task:
        flow.await_copy(task)
    resource = ConfigResource("topic", flow.copy)
    copied = client.admin(flow.target).describe_configs([resource])[resource].result()
    assert copied["cleanup.policy"].value == "compact"
    assert copied["message.timestamp.type"].is_default


def test_append_times_are_what_is_copied(flow):
    flow.create(config={"message.timestamp.type": "LogAppendTime"})
    flow.produce(varied(2000), config={"compression.type": "lz4", "linger.ms": 100})
    with flow.task() as task:
        flow.await_copy(task)


def test_batches_are_cut_to_the_size_that_the_target_allows(flow):
    flow.create()
    client.create_topic(flow.target, flow.copy, config={"max.message.bytes": "5000"})
    for codec in ("none", "snappy", "zstd"):
        flow.produce(varied(1000), config={"compression.type": codec, "linger.ms": 100})
    with flow.task({"sync.topic.configs.enabled": "false"}) as task:
        flow.await_copy(task)


def test_a_record_past_a_megabyte_is_copied_within_a_small_budget(flow):
    flow.create(config={"max.message.bytes": "6000000"})
    large = random.Random(1).randbytes(5_000_000)
    flow.produce([b"a", large, b"b"], config={"message.max.bytes": 6_000_000})
    with flow.task(memory=1 << 20) as task:
        flow.await_copy(task)
    assert task.budget.used == 0


def test_latest_starts_at_the_end_once_only(flow):
    flow.create()
    flow.produce([b"old"])
    latest = {"consumer.auto.offset.reset": "latest"}
    with flow.task(latest):
        eventually(lambda: flow.produce([b"new"]) or bool(flow.copied()))
    flow.produce([b"while stopped"])
    with flow.task(latest):
        eventually(lambda: flow.copied()[-1][2] == b"while stopped")
    assert b"old" not in [record[2] for record in flow.copied()]


def test_two_runs_of_one_task_do_not_fence_each_other(flow):
    flow.create(2)
    with flow.task() as task, flow.task():
        for number in range(10):
            flow.produce([b"%d" % number], partition=number % 2)
            time.sleep(0.1)
        flow.await_copy(task)
    fences = {"connector": flow.topic, "kind": "fenced"}
    assert not REGISTRY.get_sample_value("tailrace_faults_total", fences)


def test_a_topic_that_cannot_be_made_or_is_skipped_says_why_and_holds_back_no_other(flow):
    flow.create()
    client.create_topic(flow.target, flow.copy)
    flow.produce([b"a"])
    others = [f"{flow.topic}-new", f"{flow.topic}.replica"]
    for topic in others:
        client.create_topic(flow.source, topic)
    listed = ",".join([flow.topic, *others, "absent"])
    with flow.task({"topics": listed, "replication.factor": "2"}) as task:
        flow.await_copy(task)
        assert "-new is held back" in task.trace and "INVALID_REPLICATION_FACTOR" in task.trace
        assert ".replica is not copied: topics.exclude matches it" in task.trace
        assert "topic absent does not exist" in task.trace


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_task_waits_while_its_group_has_other_members(flow, protocol):
    flow.create()
    flow.produce([b"a"])
    client.create_topic(flow.target, flow.copy)
    group = {"group.id": f"connect-{flow.topic}", "group.protocol": protocol}
    other = Consumer(client.client_config(flow.target) | group)
    other.subscribe([flow.copy])
    eventually(lambda: bool(other.poll(0.05) or other.assignment()))
    with flow.task() as task:
        eventually(lambda: task.error or "not this connector's tasks" in (task.trace or ""))
        assert task.error is None
        assert flow.copied() == []
        other.close()
        flow.await_copy(task)


def test_a_target_with_few_rights_gets_at_least_once_and_says_so(kafka, spare_kafka, unique):
    flow = Flow(kafka, spare_kafka, unique("denied"))
    flow.create()
    flow.produce(varied(3000), config={"compression.type": "lz4", "batch.num.messages": 200})
    for topic in (store.POSITIONS_TOPIC, offset_map.TOPIC):
        client.create_topic(flow.target, topic)
    rules = [
        AclBinding(kind, prefix, ResourcePatternType.PREFIXED, "User:*", "*", operation, verdict)
        for kind, prefix, operation, verdict in (
            (ResourceType.TRANSACTIONAL_ID, "tailrace-", AclOperation.ALL, AclPermissionType.DENY),
            (ResourceType.TOPIC, "__tailrace", AclOperation.READ, AclPermissionType.ALLOW),
            (ResourceType.TOPIC, "__tailrace", AclOperation.WRITE, AclPermissionType.ALLOW),
        )
    ]
    for answer in client.admin(flow.target).create_acls(rules).values():
        answer.result()
    time.sleep(0.5)
    with flow.task({"exactly.once.support": "required"}) as task:
        assert "no right to the transactional id" in task.failure()
    with flow.task() as task:
        flow.await_copy(task)
        assert "at least once" in task.trace


def test_a_source_that_restarts_is_waited_for_and_not_thought_truncated(
    spare_kafka, target_kafka, unique
):
    flow = Flow(spare_kafka, target_kafka, unique("restart"))
    flow.create()
    flow.produce([b"before"])
    with flow.task() as task:
        flow.await_copy(task)
        spare_kafka.stop()
        eventually(lambda: f"cannot reach Kafka at {flow.source}" in (task.trace or ""))
        spare_kafka.start()
        flow.produce([b"after"])
        flow.await_copy(task)
        eventually(lambda: task.trace is None)

    # The restart skipped epoch 1. A replica built from a compacted log lacks epochs likewise.
    async def read_on():
        with Cluster(Client((flow.source,)), "test") as cluster:
            tp = TopicPartition(flow.topic, 0)
            return await first_batch(cluster, tp, Position(1, epoch=1))

    assert asyncio.run(read_on()).end == 2


def test_a_frozen_source_shows_in_status(spare_kafka, target_kafka, unique, monkeypatch):
    monkeypatch.setattr(fetch, "SILENT_SECONDS", 1)
    flow = Flow(spare_kafka, target_kafka, unique("frozen"))
    flow.create()
    flow.produce([b"before"])
    with flow.task() as task:
        flow.await_copy(task)
        spare_kafka.freeze()
        try:
            eventually(lambda: f"{flow.source} is not answering" in (task.trace or ""), timeout=20)
        finally:
            spare_kafka.thaw()
        eventually(lambda: task.trace is None)


def test_a_task_that_froze_at_its_first_start_takes_its_heirs_records_for_no_strangers(
    flow, monkeypatch
):
    flow.create()
    flow.produce([b"a"])
    check, frozen, thawed = MirrorLink.first_positions, threading.Event(), threading.Event()

    async def freeze_first(*arguments):
        if not frozen.is_set():
            frozen.set()
            thawed.wait(60)
            # Its own requests are answered before the next heartbeat is due.
            for beat in asyncio.all_tasks():
                if beat.get_coro().__name__ == "_beat":
                    beat.cancel()
        return await check(*arguments)

    monkeypatch.setattr(MirrorLink, "first_positions", freeze_first)
    with flow.task(worker={"consumer.session.timeout.ms": "1000"}) as task:
        frozen.wait(60)
        with flow.task(index=1) as heir:
            flow.await_copy(heir)
        thawed.set()
        flow.produce([b"b"])
        flow.await_copy(task)


def test_a_position_outlives_its_group_whatever_the_writers_clocks_say(flow, monkeypatch):
    flow.create()
    for clock in (2e9, 1e9):
        monkeypatch.setattr(store, "time", SimpleNamespace(time=lambda clock=clock: clock))
        flow.produce([b"%d" % clock])
        with flow.task() as task:
            flow.await_copy(task)
    client.delete_group(flow.target, f"connect-{flow.topic}")
    flow.produce([b"last"])
    with flow.task() as task:
        flow.await_copy(task)


def test_a_backlog_is_copied_from_a_topic_that_takes_only_recent_timestamps(flow):
    flow.create(config={"message.timestamp.before.max.ms": "1000"})
    flow.produce([b"a"], config={"linger.ms": 0})
    time.sleep(1)
    with flow.task() as task:
        flow.await_copy(task)


def test_lost_acknowledgements_double_nothing_even_for_uncommitted_readers(flow, monkeypatch):
    flow.create(2)
    for partition in range(2):
        config = {"compression.type": "lz4", "batch.num.messages": 200, "linger.ms": 100}
        flow.produce(varied(6000), partition=partition, config=config)
    send, received, produces, cuts = Connection.send, Connection._received, set(), []
    rng = random.Random(5)

    def note(connection, api, *arguments):
        if api is apis.PRODUCE:
            produces.add(connection)
        return send(connection, api, *arguments)

    def cut_sometimes(connection, frame):
        if connection in produces and rng.random() < 0.2:
            cuts.append(connection)
            connection.close("cut")
        else:
            received(connection, frame)

    monkeypatch.setattr(Connection, "send", note)
    monkeypatch.setattr(Connection, "_received", cut_sometimes)
    with flow.task() as task:
        flow.await_copy(task)
    assert len(cuts) > 3
    assert flow.copied("read_uncommitted") == flow.copied()


def test_the_oldest_request_versions_work(flow, monkeypatch):
    newest = Connection.version

    def oldest(connection, api):
        floor = max(api.versions[0], connection.versions[api.key][0])
        return newest(connection, api) if api is apis.OFFSET_FETCH else floor

    monkeypatch.setattr(Connection, "version", oldest)
    flow.create()
    flow.produce(varied(100))
    with flow.task() as task:
        flow.await_copy(task)


def test_a_mirror_that_has_caught_up_commits_before_its_interval(flow):
    flow.create()
    with flow.task({"tailrace.commit.interval.ms": "60000"}):
        for count in (1, 2, 3):
            flow.produce([b"a"])
            eventually(lambda count=count: len(flow.copied()) == count, timeout=30)

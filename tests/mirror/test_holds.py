"""Faults of one partition: each is named with its remedy, and the others are copied meanwhile."""

import shlex
import time

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ResourcePatternType,
    ResourceType,
)

from tailrace.agents import holds
from tailrace.testing.sandbox import Kafka
from tailrace.wire import fetch_session
from tests.support import kafka as client
from tests.support.mirror_flow import Flow, varied
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(holds, "FIRST_RETRY", 0.6)
    monkeypatch.setattr(holds, "LONGEST_RETRY", 0.6)


@pytest.fixture
def flow(kafka, target_kafka, unique):
    return Flow(kafka, target_kafka, unique("held"))


@pytest.fixture(scope="module")
def spare_kafka():
    """A broker with an authorizer, whose logs tests may cut."""
    settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": True,
    }
    with Kafka(settings) as server:
        yield server


def hold_of(task, cause):
    def shown():
        assert task.error is None
        assert [cause in held.cause for held in task.holds] == [True], task.trace
        assert cause in (task.trace or "")
        return task.holds[0]

    return eventually(shown)


def approving(held):
    return {"tailrace.resolved": held.way_out.token}


def values(flow, partition=0, isolation="read_committed"):
    return [record[2] for record in flow.copied(isolation) if record[0] == partition]


def assert_the_other_partition_flows(flow):
    mark = b"%f" % time.time()
    flow.produce([mark], partition=1)
    eventually(lambda: mark in values(flow, 1))


def run_config_command(flow, command):
    words = shlex.split(command)
    assert words[:3] == ["kafka-configs.sh", "--bootstrap-server", flow.target]
    changes = [
        ConfigEntry(*pair.split("="), incremental_operation=AlterConfigOpType.SET)
        for pair in words[words.index("--add-config") + 1].split(",")
    ]
    topic = words[words.index("--entity-name") + 1]
    resource = ConfigResource("topic", topic, incremental_configs=changes)
    client.admin(flow.target).incremental_alter_configs([resource])[resource].result()


UNSYNCED = {"sync.topic.configs.enabled": "false"}


@pytest.mark.parametrize(
    ("config", "bad", "reason"),
    [
        ({"max.message.bytes": "5000"}, {"value": bytes(9000)}, "MESSAGE_TOO_LARGE"),
        ({"message.timestamp.before.max.ms": "3600000"}, {"timestamp": 1}, "INVALID_TIMESTAMP"),
    ],
)
def test_a_refused_record_waits_for_the_command_that_is_shown(flow, config, bad, reason):
    flow.create(2)
    client.create_topic(flow.target, flow.copy, 2, config)
    records = varied(300)
    records[120] |= bad
    flow.produce(records, config={"linger.ms": 100})
    with flow.task(UNSYNCED) as task:
        held = hold_of(task, reason)
        assert "partition 0 offset 120" in held.cause
        assert f"tailrace skip {flow.topic} --topic {flow.topic} --partition 0" in task.trace
        time.sleep(0.7)
        assert_the_other_partition_flows(flow)
        assert len(values(flow)) == 120
        run_config_command(flow, held.fix)
        flow.await_copy(task)
        eventually(lambda: task.trace is None and not task.holds)
    assert flow.copied("read_uncommitted") == flow.copied()


@pytest.mark.parametrize("codec", ["none", "lz4"])
def test_an_approval_skips_one_record_and_no_later_one(flow, codec):
    flow.create()
    client.create_topic(flow.target, flow.copy, 1, {"cleanup.policy": "compact"})
    records = [
        {"key": None if n in (700, 701) else b"%d" % n, "value": b"%d" % n} for n in range(2000)
    ]
    for record in records:
        record["headers"] = [("padding", varied(1, record["value"])[0]["key"] or bytes(200))]
    flow.produce(records, config={"compression.type": codec, "batch.num.messages": 300})
    with flow.task(UNSYNCED) as task:
        first = hold_of(task, "offset 700: INVALID_RECORD")
    with flow.task(UNSYNCED | approving(first)) as task:
        second = hold_of(task, "offset 701: INVALID_RECORD")
    with flow.task(
        UNSYNCED | {"tailrace.resolved": f"{first.way_out.token},{second.way_out.token}"}
    ):
        wanted = [record["value"] for record in records if record["key"]]
        eventually(lambda: values(flow, 0, "read_uncommitted") == values(flow) == wanted)


def test_a_retention_gap_is_passed_once_it_is_approved_and_the_next_is_not(flow):
    flow.create(2)
    flow.produce([b"0"])
    with flow.task() as task:
        flow.await_copy(task)
    flow.produce([b"1", b"2", b"3"])
    client.delete_records(flow.source, flow.topic, 0, 3)
    with flow.task() as task:
        held = hold_of(task, "lost offsets 1 to 2")
        assert_the_other_partition_flows(flow)
    with flow.task(approving(held)):
        eventually(lambda: values(flow) == [b"0", b"3"])
    flow.produce([b"4", b"5"])
    client.delete_records(flow.source, flow.topic, 0, 5)
    with flow.task(approving(held)) as task:
        hold_of(task, "lost offsets 4 to 4")
    with flow.task({"tailrace.retention.gap": "skip"}):
        eventually(lambda: values(flow) == [b"0", b"3", b"5"])


def test_a_recreated_source_is_appended_to_its_copy_once_that_is_approved(flow):
    flow.create()
    flow.produce([b"old"])
    with flow.task() as task:
        flow.await_copy(task)
        client.delete_topic(flow.source, flow.topic)
        flow.create()
        flow.produce([b"new 1", b"new 2"])
        held = hold_of(task, "was recreated")
        assert values(flow) == [b"old"]
    for _ in range(2):
        with flow.task(approving(held)) as task:
            assert_is_copied_last(flow, b"mark")
    assert values(flow) == [b"old", b"new 1", b"new 2", b"mark", b"mark"]


def assert_is_copied_last(flow, value):
    before = values(flow).count(value)
    flow.produce([value])
    eventually(lambda: values(flow).count(value) > before)


def test_a_copy_that_is_deleted_under_traffic_is_filled_again_once_that_is_approved(flow):
    flow.create()
    flow.produce([b"a"])
    with flow.task() as task:
        flow.await_copy(task)
        client.admin(flow.target).delete_topics([flow.copy])[flow.copy].result()
        flow.produce([b"b"])
        held = hold_of(task, f"topic {flow.copy} was recreated")
    assert values(flow) == []
    with flow.task(approving(held)) as task:
        flow.await_copy(task)


def cut_log(server, topic, size):
    """What an unclean election does: the log of partition 0 loses its end."""
    server.kill()
    folder = server.folder / "data" / f"{topic}-0"
    with next(folder.glob("*.log")).open("r+b") as segment:
        segment.truncate(size)
    for snapshot in folder.glob("*.snapshot"):
        snapshot.unlink()


def log_size(server, topic):
    return next((server.folder / "data" / f"{topic}-0").glob("*.log")).stat().st_size


def test_logs_that_lose_their_ends_are_held_even_if_they_have_grown_again(
    kafka, spare_kafka, unique
):
    outward, inward = (
        Flow(spare_kafka, kafka, unique("cut")),
        Flow(kafka, spare_kafka, unique("cut")),
    )
    cuts = {}
    with outward.task() as out_task, inward.task() as in_task:
        for flow, task, topic in (
            (outward, out_task, outward.topic),
            (inward, in_task, inward.copy),
        ):
            flow.create(2)
            flow.produce([b"kept"])
            flow.await_copy(task)
            cuts[topic] = log_size(spare_kafka, topic)
            flow.produce([b"lost"])
            flow.await_copy(task)
        for topic, size in cuts.items():
            cut_log(spare_kafka, topic, size)
        inward.produce([b"later"])
        spare_kafka.start()
        outward.produce([b"new 1", b"new 2"])
        at_source = hold_of(out_task, "read up to offset 2, but diverges at 1")
        at_target = hold_of(in_task, "it has lost records that were copied")
        assert_the_other_partition_flows(outward)
        assert_the_other_partition_flows(inward)
    with outward.task(approving(at_source)), inward.task(approving(at_target)) as task:
        eventually(lambda: values(outward) == [b"kept", b"lost", b"new 1", b"new 2"])
        inward.await_copy(task)


@pytest.mark.parametrize(("side", "right"), [("source", "Read"), ("target", "Write")])
def test_a_right_that_is_taken_from_one_topic_holds_back_no_other(
    kafka, spare_kafka, unique, side, right
):
    ends = (spare_kafka, kafka) if side == "source" else (kafka, spare_kafka)
    denied, other = (Flow(*ends, unique("right")) for _ in range(2))
    topic = denied.topic if side == "source" else denied.copy
    where = ResourceType.TOPIC, topic, ResourcePatternType.LITERAL, "User:*", "*"
    refusal = *where, AclOperation[right.upper()], AclPermissionType.DENY
    rules = [AclBinding(*where, AclOperation.ALL, AclPermissionType.ALLOW), AclBinding(*refusal)]
    admin = client.admin(spare_kafka.bootstrap)
    for flow in (denied, other):
        flow.create(2 if flow is other else 1)
    with denied.task({"topics": f"{denied.topic},{other.topic}"}) as task:
        assert_the_other_partition_flows(other)
        for answer in admin.create_acls(rules).values():
            answer.result()
        eventually(lambda: denied.produce([b"a"]) or bool(task.holds))
        held = task.holds[0]
        assert held.fix.endswith(f"User:ANONYMOUS --operation {right} --topic {topic}")
        assert_the_other_partition_flows(other)
        for answer in admin.delete_acls([AclBindingFilter(*refusal)]).values():
            answer.result()
        eventually(lambda: not task.holds)
        denied.await_copy(task)


def test_many_partitions_are_fetched_in_a_session_that_survives_its_loss(flow, monkeypatch):
    flow.create(fetch_session.WORTH_A_SESSION + 4)
    ask, asks = fetch_session.Session.ask, []

    def lose_the_fifth(session):
        asks.append(asked := ask(session))
        in_sessions = [each for each in asks if each.epoch > 0]
        return asked._replace(epoch=999) if in_sessions[4:5] == [asked] else asked

    monkeypatch.setattr(fetch_session.Session, "ask", lose_the_fifth)
    with flow.task() as task:
        for number in range(8):
            flow.produce([b"%d" % number], partition=number % 3 * 7)
            flow.await_copy(task)
    assert task.trace is None
    assert [each.epoch for each in asks].count(0) >= 2
    assert max(len(each.partitions) for each in asks if each.epoch > 0) <= 1

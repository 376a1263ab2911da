"""Transforms on a mirror between real brokers, checked with librdkafka."""

import random
from contextlib import closing

import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka import admin as rd

from tailrace.agents import holds
from tailrace.agents.mirror import settling
from tailrace.testing.sandbox import Kafka
from tailrace.wire.cluster import Cluster
from tailrace.wire.hanging import Open
from tests.support import kafka as client
from tests.support.chains import STRIP, chain, has_header, router, topic_is
from tests.support.tasks import RunningTask
from tests.support.waiting import eventually

DAY = 86_400_000
BY_DAY = {"type": "TimestampRouter", "timestamp.format": "d"}


class Flow:
    def __init__(self, source, target, name):
        self.source, self.target, self.name = source.bootstrap, target.bootstrap, name

    def task(self, keys, kind="mirror"):
        config = {
            "name": f"{self.name}-{kind}",
            "connector.class": kind,
            "source.cluster.alias": "east",
            "source.cluster.bootstrap.servers": self.source,
            "topics": f"{self.name}.*",
            "heartbeats.replication.enabled": "false",
            "replication.factor": "1",
            "tailrace.commit.interval.ms": "20",
            **keys,
        }
        return RunningTask(self.target, config)

    def fill(self, suffix, records, partitions=1, **arguments):
        topic = self.name + suffix
        if not client.partitions_of(self.source, topic):
            client.create_topic(self.source, topic, partitions)
        client.produce(self.source, topic, records, **arguments)

    def values(self, topic):
        return [message.value() for message in client.read_to_end(self.target, topic)]

    def await_values(self, task, topic, wanted):
        eventually(lambda: task.error or len(self.values(topic)) >= len(wanted))
        assert task.error is None
        assert self.values(topic) == wanted


@pytest.fixture
def flow(kafka, target_kafka, unique):
    return Flow(kafka, target_kafka, unique("shaped"))


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(holds, "FIRST_RETRY", 0.6)
    monkeypatch.setattr(holds, "LONGEST_RETRY", 0.6)


def consumer(bootstrap, group):
    return closing(Consumer({**client.client_config(bootstrap), "group.id": group}))


def hold_of(task):
    eventually(lambda: bool(task.error or task.holds))
    assert task.error is None
    return task.holds[0]


def test_a_renamed_and_filtered_copy_is_translated_exactly(flow):
    rng, name = random.Random(3), flow.name
    kept = [n for n in range(300) if rng.random() < 0.6 and not 100 <= n < 150 and n < 290]
    records = [{"value": b"%d" % n, "headers": {} if n in kept else {"x": ""}} for n in range(300)]
    keys = chain({"type": "Filter"} | has_header("x"), STRIP)
    flow.fill("", records[:120], config={"compression.type": "zstd"})
    with flow.task(keys) as task:
        flow.await_values(task, name, [b"%d" % n for n in kept if n < 120])
        flow.fill("", records[120:], config={"compression.type": "lz4"})
        flow.await_values(task, name, [b"%d" % n for n in kept])
    assert not client.partitions_of(flow.target, f"east.{name}")

    offsets = [1, 57, 110, 149, 200, 295]
    for offset in offsets:
        with consumer(flow.source, f"{name}-{offset}") as group:
            group.commit(offsets=[TopicPartition(name, 0, offset)], asynchronous=False)
    copies = client.read_to_end(flow.target, name)
    syncing = {
        "groups": f"{name}-.*",
        "sync.group.offsets.enabled": "true",
        "sync.group.offsets.interval.seconds": "0.1",
        "emit.checkpoints.enabled": "false",
    }
    with flow.task(keys | syncing, "checkpoints"):
        for offset in offsets:
            with consumer(flow.target, f"{name}-{offset}") as group:

                def resumed(group=group):
                    return group.committed([TopicPartition(name, 0)], client.TIMEOUT)[0].offset

                eventually(lambda: resumed() >= 0)
                at = resumed()
            unread = [int(message.value()) for message in copies if message.offset() >= at]
            assert unread == [n for n in kept if n >= offset]


def test_an_illegal_name_and_a_rejected_record_hold_back_nothing_else(flow):
    name = flow.name
    flow.fill("-odd", [b"{}"])
    flow.fill("-cards", [b'{"card":"1"}', b"?", b'{"card":"2"}'], partitions=2)
    flow.fill("-cards", [b'{"card":"3"}'], partition=1)
    keys = {"tailrace.value.format": "json"} | chain(
        router(".*-odd", "no good"), {"type": "MaskField$Value", "fields": "card"}
    )
    with flow.task(keys) as task:
        held = hold_of(task)
        flow.await_values(task, f"east.{name}-cards", [b'{"card":""}'] * 2)
        assert f"topic {name}-odd is held back" in task.trace
        assert "partition 0 offset 1" in task.trace
        assert "tailrace skip" in task.trace
    with flow.task(keys | {"tailrace.resolved": held.way_out.token}) as task:
        flow.await_values(task, f"east.{name}-cards", [b'{"card":""}'] * 3)


def test_topics_merge_exactly_once_and_never_into_a_copy(flow):
    merged = f"{flow.name}-all"
    keys = chain(router(".*", merged))
    flow.fill("-a", [b"a1"])
    flow.fill("-b", [b"b1"], partitions=3, partition=2)
    for wanted in ([b"a1", b"b1"], [b"a1", b"a2", b"b1"]):
        with flow.task(keys | {"tailrace.merged.topics": merged}) as task:
            flow.await_values(task, merged, wanted)
        flow.fill("-a", [b"a2"])
    into_copy = chain(router(".*", f"east.{flow.name}-b") | has_header("x") | {"negate": "true"})
    with flow.task(into_copy) as task:
        assert "it is the copy of a topic" in hold_of(task).cause
    assert flow.values(f"east.{flow.name}-b") == []


def test_a_refusal_in_one_routed_topic_doubles_nothing_in_another(flow):
    first, second = (f"east.{flow.name}-{day}" for day in (1, 2))
    client.create_topic(flow.target, first, config={"max.message.bytes": "1000"})
    given = [b"0", b"1", b"2" * 2000, b"3", b"4", b"5"]
    flow.fill("", [{"value": v, "timestamp": 1 + n % 2 * DAY} for n, v in enumerate(given)])
    with flow.task(chain(BY_DAY)) as task:
        held = hold_of(task)
        assert "offset 2" in held.cause
        flow.await_values(task, second, [b"1"])
    assert (flow.values(first), flow.values(second)) == ([b"0"], [b"1"])
    with flow.task(chain(BY_DAY) | {"tailrace.resolved": held.way_out.token}) as task:
        flow.await_values(task, second, [b"1", b"3", b"5"])
    assert flow.values(first) == [b"0", b"4"]


def test_a_renamed_copy_is_new_and_does_not_silently_repeat_routed_records(flow):
    name, aside = flow.name, f"{flow.name}-aside"
    divert = router(".*", aside) | has_header("x")
    flow.fill("", [b"plain", {"value": b"marked", "headers": {"x": ""}}])
    with flow.task(chain(divert)) as task:
        flow.await_values(task, aside, [b"marked"])
    renamed = chain(divert, STRIP | topic_is("east.*"))
    with flow.task(renamed) as task:
        held = hold_of(task)
        assert f"were copied when its copy was east.{name}" in held.cause
    assert flow.values(aside) == [b"marked"]
    with flow.task(renamed | {"tailrace.resolved": held.way_out.token}) as task:
        flow.await_values(task, name, [b"plain"])
    assert (flow.values(aside), flow.values(f"east.{name}")) == ([b"marked"] * 2, [b"plain"])


def test_under_latest_a_renamed_copy_goes_on_where_the_old_one_stopped(flow):
    flow.fill("", [b"old"])
    with flow.task({}) as task:
        flow.await_values(task, f"east.{flow.name}", [b"old"])
    flow.fill("", [b"between"])
    with flow.task(chain(STRIP) | {"consumer.auto.offset.reset": "latest"}) as task:
        flow.await_values(task, flow.name, [b"between"])


@pytest.mark.parametrize("is_tolerant", [True, False])
def test_refusals_in_several_routed_topics_neither_double_nor_lose_a_record(flow, is_tolerant):
    """Two partitions feed three topics, which refuse some records for their size."""
    rng, days = random.Random(5), [f"east.{flow.name}-{day}" for day in (1, 2, 3)]
    for topic in days:
        client.create_topic(flow.target, topic, 2, {"max.message.bytes": "1000"})
    large, wanted = [(0, 0), (0, 1), (0, 70), (1, 40), (1, 99)], {topic: [] for topic in days}
    for partition in (0, 1):
        records = []
        for number in range(100):
            day, value = rng.randrange(3), b"%d %d" % (partition, number)
            if (partition, number) in large:
                value = rng.randbytes(2000)
            else:
                wanted[days[day]].append(value)
            records.append({"value": value, "timestamp": 1 + day * DAY})
        flow.fill("", records, 2, partition=partition)
    keys, tokens = chain(BY_DAY) | {"errors.tolerance": "all" if is_tolerant else "none"}, set()
    for places in () if is_tolerant else ([(0, 0), (1, 40)], [(0, 1), (1, 99)], [(0, 70)]):
        causes = [f"partition {partition} offset {offset}," for partition, offset in places]
        with flow.task(keys | {"tailrace.resolved": ",".join(tokens)}) as task:

            def are_shown(task=task, causes=causes):
                shown = task.holds
                assert len(shown) == len(causes), task.error or task.trace
                assert all(cause in held.cause for cause, held in zip(causes, shown, strict=True))
                return shown

            tokens |= {held.way_out.token for held in eventually(are_shown)}
    with flow.task(keys | {"tailrace.resolved": ",".join(tokens)}) as task:
        for topic in days:
            flow.await_values(task, topic, wanted[topic])
        assert not task.holds


def diverting(flow, aside):
    """Partition 0 has a record for the topic `aside`, and partition 1 has none."""
    flow.fill("", [{"value": b"marked", "headers": {"x": ""}}], 2)
    flow.fill("", [b"plain"], partition=1)
    return chain(router(".*", aside) | has_header("x"))


def test_routing_into_what_the_mirror_reads_is_held(kafka, unique):
    flow = Flow(kafka, kafka, unique("circle"))
    aside = f"{flow.name}-aside"
    keys = diverting(flow, aside)
    with flow.task(keys) as task:
        held = hold_of(task)
        assert "the mirror would read it too" in held.cause
        flow.await_values(task, f"east.{flow.name}", [b"plain"])
    assert not client.partitions_of(flow.target, aside)
    with flow.task(keys | {"topics.exclude": aside}) as task:
        flow.await_values(task, aside, [b"marked"])


def test_a_routed_partition_with_no_leader_holds_back_no_other(flow, quick_retries, monkeypatch):
    """A lone broker leads all that it has, so the client's view is altered."""
    aside, leader = f"aside-{flow.name}", Cluster.leader
    client.create_topic(flow.target, aside, 2)
    offline = {(aside, 0)}
    monkeypatch.setattr(Cluster, "leader", lambda c, tp: None if tp in offline else leader(c, tp))
    with flow.task(diverting(flow, aside)) as task:
        assert f"topic {aside} partition 0 has no leader" in hold_of(task).cause
        flow.await_values(task, f"east.{flow.name}", [b"plain"])
        offline.clear()
        flow.await_values(task, aside, [b"marked"])


def test_nothing_is_routed_to_where_a_transaction_hangs(flow, quick_retries, monkeypatch):
    """A lone broker leaves none hanging, so the client's view is altered."""
    aside = f"aside-{flow.name}"
    hanging = {(aside, 0)}

    async def find_hanging(cluster, partitions, is_own):
        return {str(tp): [Open(tp, 1, 7)] for tp in partitions if tp in hanging}

    monkeypatch.setattr(settling, "find_hanging", find_hanging)
    with flow.task(diverting(flow, aside)) as task:
        assert f"--topic {aside} --partition 0 --start-offset 7" in hold_of(task).fix
        flow.await_values(task, f"east.{flow.name}", [b"plain"])
        assert not client.read_to_end(flow.target, aside)
        hanging.clear()
        flow.await_values(task, aside, [b"marked"])


def test_a_missing_right_to_a_routed_topic_holds_back_no_other(kafka, unique, quick_retries):
    settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": True,
    }
    with Kafka(settings) as target:
        flow, admin = Flow(kafka, target, unique("barred")), client.admin(target.bootstrap)
        where = "TOPIC", "aside", "LITERAL", "User:*", "*"
        denials = [(*where, right, "DENY") for right in ("DESCRIBE", "WRITE", "CREATE")]
        rules = [rd.AclBinding(*rule) for rule in (*denials, (*where, "ALL", "ALLOW"))]
        cluster = "BROKER", "kafka-cluster", "LITERAL", "User:*", "*"
        rules += [
            rd.AclBinding(*cluster, "ALL", "ALLOW"),
            rd.AclBinding(*cluster, "CREATE", "DENY"),
        ]
        for answer in admin.create_acls(rules).values():
            answer.result(client.TIMEOUT)
        with flow.task(diverting(flow, "aside")) as task:
            flow.await_values(task, f"east.{flow.name}", [b"plain"])
            for denial in denials:
                right = denial[-2].lower()
                eventually(lambda: right in hold_of(task).cause.lower())  # noqa: B023
                for answer in admin.delete_acls([rd.AclBindingFilter(*denial)]).values():
                    answer.result(client.TIMEOUT)
            flow.await_values(task, "aside", [b"marked"])

"""Checkpoints and heartbeats, with no more rights than docs/security.md lists."""

from contextlib import closing

from confluent_kafka import Consumer, TopicPartition

from tests.security.test_workers import documented_rights
from tests.support import kafka
from tests.support.tasks import RunningTask
from tests.support.waiting import eventually


def test_the_documented_rights_are_enough(broker, unique):
    name = unique("flow")
    copy = f"{name}.{name}"
    names = dict.fromkeys(("topic", "group", "alias"), name) | {"copy": copy}
    users = {"source": unique("reader"), "target": unique("writer")}
    config = {"source.cluster.alias": name, "topics": name, "replication.factor": "1"}
    limited = {"emit.checkpoints.interval.seconds": "0.1", "sync.group.offsets.enabled": "true"}
    for side, user in users.items():
        broker.allow(user, *documented_rights(f"The checkpoint connector's {side}", **names))
        limited |= broker.keys("MTLS", user, f"{side}.cluster.")
    broker.allow(users["target"], *documented_rights("The heartbeat connector"))
    kafka.create_topic(broker.bootstrap, name)
    kafka.produce(broker.bootstrap, name, [b"a", b"b", b"c"])

    def task(kind, keys):
        return RunningTask(
            broker.bootstrap, config | keys | {"name": name, "connector.class": kind}
        )

    def has_records(topic):
        return bool(kafka.read_to_end(broker.bootstrap, topic))

    with task("mirror", {"source.cluster.bootstrap.servers": broker.bootstrap}):
        eventually(lambda: has_records(copy))
    with closing(Consumer(kafka.client_config(broker.bootstrap) | {"group.id": name})) as group:
        group.commit(offsets=[TopicPartition(name, 0, 2)], asynchronous=False)
        with task("checkpoints", limited) as first, task("heartbeats", limited) as second:
            eventually(lambda: group.committed([TopicPartition(copy, 0)], 30)[0].offset == 2, 20)
            eventually(lambda: has_records(f"{name}.checkpoints.internal"), 20)
            eventually(lambda: has_records("heartbeats"), 20)
    assert [first.error, first.trace, second.error, second.trace] == [None] * 4

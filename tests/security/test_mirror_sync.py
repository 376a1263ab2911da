"""ACL sync, and a mirror that lacks a right to some topic, on a broker with an authorizer."""

import pytest
from confluent_kafka.admin import AclBinding, AclBindingFilter

from tests.security.test_workers import documented_rights
from tests.support import kafka as client
from tests.support.topics import Mirror, own_configs, set_configs
from tests.support.waiting import eventually

ASKING = {"sync.topic.configs.interval.seconds": "0", "sync.topic.acls.interval.seconds": "0"}


@pytest.fixture
def name(broker, unique):
    topic = unique("t")
    client.create_topic(broker.bootstrap, topic)
    return topic


def acls_of(broker, topic):
    wanted = AclBindingFilter("TOPIC", topic, "ANY", None, None, "ANY", "ANY")
    return {
        (acl.principal, acl.host, acl.operation.name, acl.permission_type.name)
        for acl in client.admin(broker.bootstrap).describe_acls(wanted).result(client.TIMEOUT)
    }


def add_acls(broker, topic, acls, pattern="LITERAL"):
    bindings = [AclBinding("TOPIC", topic, pattern, *acl) for acl in acls]
    for outcome in client.admin(broker.bootstrap).create_acls(bindings).values():
        outcome.result(client.TIMEOUT)
    eventually(lambda: set(acls) <= acls_of(broker, topic))


def limited(broker, name, keys=()):
    """It reads as `<name>-reader`, and writes as `<name>-writer`."""
    keys = {"topics": f"{name}.*", **dict(keys)}
    keys |= broker.keys("MTLS", f"{name}-reader", "source.cluster.")
    keys |= broker.keys("MTLS", f"{name}-writer", "target.cluster.")
    return Mirror(name, broker.bootstrap, broker.bootstrap, keys)


def operations(problems):
    return [problem.partition("--operation ")[2] for problem in problems]


def allow_documented(broker, name):
    names = {"topic": name, "copy": f"east.{name}", "name": name, "cluster": "tailrace"}
    broker.allow(f"{name}-reader", *documented_rights("The mirror's source", **names))
    broker.allow(f"{name}-writer", *documented_rights("The mirror's target", **names))


def test_acls_are_renamed_downgraded_and_only_added(broker, name):
    copy, own = f"east.{name}", ("User:local", "*", "WRITE", "ALLOW")
    kept = {
        ("User:reader", "127.0.0.1", "READ", "ALLOW"),
        ("User:viewer", "*", "DESCRIBE", "ALLOW"),
        ("User:banned", "*", "ALL", "DENY"),
        ("User:quiet", "*", "WRITE", "DENY"),
    }
    add_acls(
        broker, name, [*kept, ("User:a", "*", "WRITE", "ALLOW"), ("User:b", "*", "ALL", "ALLOW")]
    )
    add_acls(broker, name, [("User:prefixed", "*", "READ", "ALLOW")], "PREFIXED")
    add_acls(broker, f"{name}-other", kept)
    add_acls(broker, copy, [own])
    assert Mirror(name, broker.bootstrap, broker.bootstrap, {"topics": name}).sync() == []
    eventually(lambda: acls_of(broker, copy) == {*kept, own, ("User:b", "*", "READ", "ALLOW")})
    assert not acls_of(broker, f"{copy}-other")


def test_a_side_with_no_authorizer_is_no_fault_unless_acls_would_be_lost(broker, kafka, name):
    client.create_topic(kafka.bootstrap, name)
    add_acls(broker, name, [("User:reader", "*", "READ", "ALLOW")])
    assert Mirror(name, kafka.bootstrap, broker.bootstrap, ASKING).sync() == []
    assert Mirror(name, broker.bootstrap, kafka.bootstrap, {}).sync() == []
    (problem,) = Mirror(name, broker.bootstrap, kafka.bootstrap, ASKING).sync()
    assert "the target has no authorizer" in problem


def test_the_documented_rights_show_nothing_in_status(broker, name, caplog):
    allow_documented(broker, name)
    beats = f"{name}x.heartbeats"
    client.create_topic(broker.bootstrap, beats)
    broker.allow(f"{name}-reader", f"topic {beats} Read DescribeConfigs")
    broker.allow(f"{name}-writer", f"topic east.{beats} Read Create")
    client.produce(broker.bootstrap, name, [b"a"])
    flow = limited(broker, name, {"topics": name})
    try:
        with flow.task() as task:
            eventually(lambda: bool(client.read_to_end(broker.bootstrap, f"east.{name}")))
            eventually(lambda: "--operation Describe --cluster" in caplog.text)
        assert (task.error, task.trace) == (None, None)
        assert caplog.text.count("--operation Describe --cluster") == 1
        assert caplog.text.count(f"--operation Write --topic east.{beats}") == 1
        assert flow.sync() == []
        asking = limited(broker, name, {"topics": name, "heartbeats.replication.enabled": "true"})
        assert f"--operation Write --topic east.{beats}" in asking.discover().problems[0]
    finally:
        client.delete_topic(broker.bootstrap, beats)


def test_a_sync_that_was_asked_for_names_each_right_until_it_has_them(broker, name):
    allow_documented(broker, name)
    copy, flow = f"east.{name}", limited(broker, name, ASKING)
    flow.discover()
    set_configs(broker.bootstrap, name, {"flush.ms": "7"})

    assert operations(flow.sync()) == [
        f"DescribeConfigs --topic {copy}",
        "Describe --cluster",
    ]
    broker.allow(f"{name}-reader", "broker kafka-cluster Describe")
    broker.allow(f"{name}-writer", f"topic {copy} DescribeConfigs", "broker kafka-cluster Describe")
    assert operations(flow.sync()) == [
        f"AlterConfigs --topic {copy}",
        "Alter --cluster",
    ]
    broker.allow(f"{name}-writer", f"topic {copy} AlterConfigs", "broker kafka-cluster Alter")
    assert operations(flow.sync()) == []
    eventually(lambda: own_configs(broker.bootstrap, copy) == {"flush.ms": "7"})
    eventually(lambda: (f"User:{name}-reader", "*", "READ", "ALLOW") in acls_of(broker, copy))


def test_acls_that_would_shut_the_mirror_out_of_a_copy_are_withheld(broker, name):
    harmless = f"{name}-harmless"
    client.create_topic(broker.bootstrap, harmless)
    broker.allow(f"{name}-reader", f"topic {name}* Read", "broker kafka-cluster Describe")
    broker.allow(f"{name}-writer", f"topic east.{name}* Read Write", "broker kafka-cluster Alter")
    reader, denial = ("User:reader", "*", "READ", "ALLOW"), ("User:other", "*", "WRITE", "DENY")
    add_acls(broker, name, [reader, ("User:*", "*", "WRITE", "DENY")])
    add_acls(broker, harmless, [reader, denial])
    (problem,) = limited(broker, name, {"sync.topic.acls.enabled": "true"}).sync()
    assert f"topic east.{name} gets none of its source's ACLs" in problem

    def has_only_harmless_ones():
        own = AclBindingFilter("TOPIC", None, "LITERAL", None, None, "ANY", "ANY")
        acls = client.admin(broker.bootstrap).describe_acls(own).result(client.TIMEOUT)
        found = [acl.name for acl in acls if acl.name.startswith(f"east.{name}")]
        assert found == [f"east.{harmless}"] * 2

    eventually(has_only_harmless_ones)


def test_a_missing_right_holds_back_its_topic_alone(broker, name):
    allow_documented(broker, name)
    unseen, unread, hidden, unmade, short = topics = [f"{name}-{n}" for n in range(5)]
    for topic in topics:
        client.create_topic(broker.bootstrap, topic, 2)
    client.create_topic(broker.bootstrap, f"east.{short}")
    broker.allow(
        f"{name}-reader",
        f"topic {unread} Read",
        *(f"topic {topic} Read DescribeConfigs" for topic in (hidden, unmade, short)),
    )
    broker.allow(f"{name}-writer", *(f"topic east.{t} Read Write" for t in (unread, unmade, short)))
    found = limited(broker, name, {"topics": ",".join([name, *topics])}).discover()
    assert found.topics == {name: 1, short: 1}
    assert all("run kafka-acls.sh --bootstrap-server" in problem for problem in found.problems)
    assert operations(found.problems) == [
        f"DescribeConfigs --topic {unread}",
        f"Describe --topic east.{hidden}",
        f"Create --topic east.{unmade}",
        f"Alter --topic east.{short}",
        f"Describe --topic {unseen}",
    ]

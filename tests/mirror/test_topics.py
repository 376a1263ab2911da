"""Making copies, keeping their configs in step, and refusing loops, on real Kafka."""

from collections import Counter

import pytest
from confluent_kafka.admin import NewTopic

from tailrace.wire import topics as wire_topics
from tailrace.wire.connection import Connection
from tests.support import kafka as client
from tests.support.topics import Mirror, own_configs, set_configs
from tests.support.waiting import eventually

SYNCING = {"sync.topic.configs.interval.seconds": "0"}
IDENTITY = {"replication.policy.class": "IdentityReplicationPolicy"}


def renaming(regex, replacement):
    return {
        "transforms": "route",
        "transforms.route.type": "org.apache.kafka.connect.transforms.RegexRouter",
        "transforms.route.regex": regex,
        "transforms.route.replacement": replacement,
    }


@pytest.fixture
def east(kafka):
    return kafka.bootstrap


@pytest.fixture
def west(target_kafka):
    return target_kafka.bootstrap


@pytest.fixture
def name(unique):
    return unique("t")


@pytest.fixture
def mirror(name, east, west):
    """Other tests' heartbeats are left out."""

    def make(keys=(), source=east, target=west):
        keys = {"heartbeats.replication.enabled": "false", **dict(keys)}
        return Mirror(name, source, target, keys)

    return make


@pytest.fixture
def requests(monkeypatch):
    counts, send = Counter(), Connection.send

    def counted(connection, api, *arguments):
        counts[api.name] += 1
        return send(connection, api, *arguments)

    monkeypatch.setattr(Connection, "send", counted)
    return counts


def values(bootstrap, topic):
    return [message.value() for message in client.read_to_end(bootstrap, topic)]


def test_one_filter_serves_creation_and_sync(mirror, name, east, west, requests):
    copy, excluded = f"east.{name}", {"message.timestamp.type": "LogAppendTime"}
    configs = {"cleanup.policy": "compact", "retention.ms": "9000000"}
    client.create_topic(east, name, config=configs | excluded)
    flow = mirror(SYNCING)
    flow.discover()
    assert own_configs(west, copy) == configs
    assert flow.sync() == [] and not requests["IncrementalAlterConfigs"]

    set_configs(east, name, {"cleanup.policy": None, "retention.ms": "8000000", "flush.ms": "7"})
    set_configs(west, copy, {"unclean.leader.election.enable": "true", "segment.ms": "999999"})
    assert flow.sync() == []
    wanted = {"retention.ms": "8000000", "flush.ms": "7", "unclean.leader.election.enable": "true"}
    eventually(lambda: own_configs(west, copy) == wanted)
    assert flow.sync() == [] and requests["IncrementalAlterConfigs"] == 1


def test_a_sync_leaves_creation_rules_alone_and_can_take_the_sources_defaults(
    mirror, name, east, west
):
    copy = f"east.{name}"
    client.create_topic(east, name, config={"retention.ms": "9000000"})
    keys = {"use.defaults.from": "SOURCE", "topic.creation.default.retention.ms": "-1"}
    flow = mirror(SYNCING | keys)
    flow.discover()
    assert own_configs(west, copy)["cleanup.policy"] == "delete"
    set_configs(west, copy, {"cleanup.policy": "compact"})
    assert flow.sync() == []
    eventually(lambda: own_configs(west, copy)["cleanup.policy"] == "delete")
    assert own_configs(west, copy)["retention.ms"] == "-1"


def test_a_sync_that_nobody_asked_for_makes_no_copy_keep_less(mirror, name, east, west, caplog):
    copy = f"east.{name}"
    longer = {"retention.bytes": "-1", "flush.ms": "7"}
    client.create_topic(east, name, config={"retention.ms": "9000000", **longer})
    kept = {"retention.ms": "-1", "max.message.bytes": "5000000", "cleanup.policy": "compact"}
    client.create_topic(west, copy, config={**kept, "retention.bytes": "90000000"})
    assert mirror().sync() == []
    eventually(lambda: own_configs(west, copy) == kept | longer)
    assert f"{copy} keeps retention.ms=-1" in caplog.text
    assert mirror({"sync.topic.configs.enabled": "true"}).sync() == []
    eventually(lambda: own_configs(west, copy) == {"retention.ms": "9000000", **longer})


def test_a_sync_that_nobody_asked_for_follows_a_source_that_keeps_more(mirror, name, east, west):
    longer, compacted, archive = (f"{name}-{n}" for n in range(3))
    client.create_topic(east, longer, config={"retention.ms": "9000000"})
    for topic in (compacted, archive):
        client.create_topic(east, topic)
    mirror().discover()
    set_configs(west, f"east.{archive}", {"retention.ms": "-1"})
    set_configs(east, longer, {"retention.ms": None})
    for topic in (compacted, archive):
        set_configs(east, topic, {"cleanup.policy": "compact"})
    assert mirror().sync() == []
    eventually(lambda: own_configs(west, f"east.{longer}") == {"retention.ms": "604800000"})
    eventually(lambda: own_configs(west, f"east.{compacted}") == {"cleanup.policy": "compact"})
    assert own_configs(west, f"east.{archive}") == {"retention.ms": "-1"}


def test_syncs_keep_to_their_switches_and_intervals(mirror, requests):
    off = {"sync.topic.configs.enabled": "false", "sync.topic.acls.enabled": "false"}
    assert not mirror(off).chores
    flow = mirror({"sync.topic.acls.enabled": "true"})
    assert flow.sync() == flow.sync() == []
    assert requests["DescribeAcls"] == 1


def test_a_config_that_the_target_refuses_shows_and_stops_no_other_sync(mirror, name, east, west):
    for topic in (f"{name}-a", f"{name}-b"):
        client.create_topic(east, topic)
    flow = mirror(SYNCING | {"config.properties.exclude": r"max\.compaction.*, min\.insync.*"})
    flow.discover()
    set_configs(west, f"east.{name}-a", {"max.compaction.lag.ms": "1000"})
    for topic in (f"{name}-a", f"{name}-b"):
        set_configs(east, topic, {"min.compaction.lag.ms": "2000"})
    (problem,) = flow.sync()
    assert f"cannot change the configs of topic east.{name}-a: INVALID_CONFIG" in problem
    eventually(lambda: own_configs(west, f"east.{name}-b") == {"min.compaction.lag.ms": "2000"})


def test_copies_are_grown_and_made_anew_but_never_shrunk(mirror, name, east, west):
    copy = f"east.{name}"
    client.create_topic(east, name, 2)
    client.create_topic(west, copy, 1)
    flow = mirror()
    assert flow.discover().topics == {name: 2}
    assert client.partitions_of(west, copy) == [0, 1]
    client.grow_topic(west, copy, 4)
    client.grow_topic(east, name, 3)
    assert flow.discover().topics == {name: 3}
    assert len(client.partitions_of(west, copy)) == 4
    client.delete_topic(west, copy)
    assert flow.discover().topics == {name: 3}
    assert len(client.partitions_of(west, copy)) == 3


def test_no_request_is_made_for_each_topic(mirror, name, east, requests, monkeypatch):
    names = [f"{name}-{n}" for n in range(30)]
    for made in client.admin(east).create_topics([NewTopic(n, 1, 1) for n in names]).values():
        made.result()
    eventually(lambda: set(names) <= set(client.admin(east).list_topics().topics))
    mirror({"topics": ""}).discover()
    requests.clear()
    monkeypatch.setattr(wire_topics, "MAX_CHANGES", 40)
    flow = mirror(SYNCING)
    assert flow.discover().topics == dict.fromkeys(names, 1)
    assert (requests["DescribeConfigs"], requests["CreateTopics"]) == (1, 2)
    requests.clear()
    flow.discover()
    assert requests == {"Metadata": 3}  # One for each cluster, and the test's own.
    assert flow.sync() == [] and requests["DescribeConfigs"] == 2


def test_a_name_that_kafka_refuses_holds_back_no_other_topic(mirror, name, east):
    for topic in (name, name.ljust(249, "x")):
        client.create_topic(east, topic)
    found = mirror().discover()
    assert found.topics == {name: 1}
    assert "xxx is held back: cannot create topic" in found.problems[0]


def test_a_topic_that_looks_internal_shows_once_something_has_copied_it(
    mirror, name, east, west, caplog
):
    topic = f"{name}-internal"
    client.create_topic(east, topic)
    flow = mirror()
    assert flow.discover().problems == flow.discover().problems == []
    assert caplog.text.count(f"{topic} is not copied") == 1
    assert mirror({"topics": topic}).discover().topics == {topic: 1}
    assert "add its name or .*internal to topics" in flow.discover().problems[0]


def test_two_mirrors_of_one_source_both_copy_its_heartbeats(name, east, west):
    beats, copy = f"{name}.heartbeats", f"east.{name}.heartbeats"
    client.create_topic(east, beats)
    first, second = (Mirror(name + n, east, west, {"topics": ""}) for n in "12")
    try:
        client.produce(east, beats, [b"1"])
        with first.task() as one:
            eventually(lambda: values(west, copy) == [b"1"])
            with second.task() as other:
                eventually(lambda: values(west, copy) == [b"1", b"1"])
                client.produce(east, beats, [b"2"])
                eventually(lambda: values(west, copy) == [b"1", b"1", b"2", b"2"])
        assert [one.error, one.trace, other.error, other.trace] == [None] * 4
    finally:
        client.delete_topic(east, beats)


def test_one_cluster_under_two_aliases_copies_each_topic_once(mirror, name, east):
    client.create_topic(east, name)
    flow = mirror(target=east)
    flow.discover()
    found = flow.discover()
    assert found.topics == {name: 1}
    (problem,) = found.problems
    assert f"east.{name} is held back: source and target are one cluster" in problem
    assert r"add east\..* to topics.exclude" in problem
    assert mirror({"topics.exclude": r"east\..*"}, target=east).discover().problems == []


def test_one_cluster_with_names_kept_copies_only_what_is_renamed(mirror, name, east):
    for topic in (f"{name}-a", f"{name}-b"):
        client.create_topic(east, topic)
    flow = mirror(IDENTITY | renaming("(.*-a.*)", "$1-copy"), target=east)
    flow.discover()
    found = flow.discover()
    assert found.topics == {f"{name}-a": 1}
    again, itself = found.problems
    assert f"{name}-a-copy is held back" in again and "copied again" in again
    assert f"{name}-b is held back" in itself and "its own copy" in itself


@pytest.mark.parametrize(
    ("back", "fix"), [("west", "target.cluster.alias=west"), ("east", "go by the alias east")]
)
def test_names_do_not_grow_between_flows_with_wrong_aliases(mirror, name, east, west, back, fix):
    client.create_topic(east, name)
    out, home = mirror(), mirror({"source.cluster.alias": back}, west, east)
    for flow in (out, home, out, home):
        flow.discover()
    found = out.discover()
    assert found.topics == {name: 1}
    assert f"{back}.east.{name} is held back" in found.problems[0] and fix in found.problems[0]
    assert not client.partitions_of(west, f"east.{back}.east.{name}")


def test_a_topic_that_only_looks_like_a_loop_goes_on(mirror, name, east):
    names = [name, f"sales.east.{name}"]
    for topic in names:
        client.create_topic(east, topic)
    mirror().discover()
    found = mirror().discover()
    assert (set(found.topics), found.problems) == (set(names), [])


def test_a_copy_stays_with_the_topic_that_had_it_first(mirror, name, east, west):
    early, late = f"{name}-b", f"{name}-a"
    flow = mirror(renaming("(.*)-[ab]", "$1"))
    client.create_topic(east, early)
    client.produce(east, early, [b"early"])
    with flow.task():
        eventually(lambda: values(west, f"east.{name}") == [b"early"])
    client.create_topic(east, late)
    found = flow.discover()
    assert found.topics == {early: 1}
    assert f"{late} is held back: east.{name} is the copy of {early}" in found.problems[0]

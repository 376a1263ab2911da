"""Which topics a mirror chooses and how it names their copies, with no broker."""

import random

import pytest

from tailrace.agents.plan import make_plan
from tailrace.core.errors import InvalidConfig
from tailrace.targets.kafka import cycles
from tailrace.testing import FakeKafka

CONFIG = {
    "name": "copy",
    "connector.class": "org.apache.kafka.connect.mirror.MirrorSourceConnector",
    "source.cluster.alias": "east",
    "source.cluster.bootstrap.servers": "127.0.0.1:9092",
}
EVERYTHING = {"topics": ".*, .*internal", "topics_exclude": ""}
UNDERSCORE = {"replication_policy_separator": "_"}
IDENTITY = {"replication_policy_class": "IdentityReplicationPolicy", "target_cluster_alias": "west"}


def settings(**changes):
    config = CONFIG | {name.replace("_", "."): value for name, value in changes.items()}
    return make_plan(config, FakeKafka().worker).settings


@pytest.mark.parametrize(
    ("changes", "topic", "copy"),
    [
        ({}, "orders", "east.orders"),
        ({"topics": "a, ord.*"}, "orders", "east.orders"),
        ({"topics": "order"}, "orders", None),
        ({"topics": ""}, "orders", None),
        ({"enabled": "FALSE"}, "orders", None),
        ({"topics_exclude": "ord.*"}, "orders", None),
        ({"topics_blacklist": "ord.*"}, "orders", None),
        ({}, "orders.replica", None),
        ({"topics_exclude": "x"}, "orders.replica", "east.orders.replica"),
        ({"topics_exclude": ""}, "__consumer_offsets", None),
        ({"topics_exclude": ""}, "a.checkpoints.internal", None),
        ({"target_cluster_alias": "west"}, "north.west.orders", None),
        ({"target_cluster_alias": "west"}, "north.west", "east.north.west"),
        ({"replication_policy_separator": "_"}, "orders", "east_orders"),
        ({"replication_policy_class": "IdentityReplicationPolicy"}, "orders", "orders"),
        ({"topics_exclude": ""}, "mm2-offset-syncs.west.internal", None),
        ({}, "orders.internal", None),
        ({"topics_exclude": "x"}, "connect-configs-internal", None),
        ({"topics": "orders.internal"}, "orders.internal", "east.orders.internal"),
        (EVERYTHING, "foo-internal", "east.foo-internal"),
        (EVERYTHING, "a.checkpoints.internal", None),
        (EVERYTHING | UNDERSCORE, "a_checkpoints_internal", None),
        (EVERYTHING | UNDERSCORE, "mm2-offset-syncs_a_internal", None),
        (EVERYTHING | UNDERSCORE, "mm2-offsets.a.internal", None),
        (EVERYTHING, ".hidden", None),
        ({"topics": "orders"}, "heartbeats", "east.heartbeats"),
        ({"topics_exclude": ".*"}, "north.heartbeats", "east.north.heartbeats"),
        ({"topics": "orders"}, "myheartbeats", None),
        ({"topics": "orders"} | UNDERSCORE, "north_heartbeats", "east_north_heartbeats"),
        ({"topics": "orders"} | UNDERSCORE, "north.heartbeats", None),
        ({"topics": "orders", "heartbeats_replication_enabled": "false"}, "heartbeats", None),
        ({"heartbeats_replication_enabled": "false"}, "heartbeats", "east.heartbeats"),
        ({"enabled": "false"}, "heartbeats", None),
        ({"target_cluster_alias": "west"}, "west.heartbeats", None),
        (IDENTITY | {"topics": "orders"}, "heartbeats", "east.heartbeats"),
        (IDENTITY, "myheartbeats", "east.myheartbeats"),
        (IDENTITY, "north.west.heartbeats", None),
        (IDENTITY, "west.orders", "west.orders"),
    ],
)
def test_topics_are_chosen_and_named_as_mirrormaker_does(changes, topic, copy):
    chosen = settings(**changes)
    copied = chosen.wants(topic) and not chosen.why_skipped(topic)
    assert (chosen.target_topic(topic) if copied else None) == copy


def test_only_heartbeats_that_come_along_may_be_copied_by_two_mirrors():
    assert settings(topics="orders").is_shared("heartbeats")
    assert settings(topics=".*").is_shared("heartbeats")
    assert not settings(topics="heartbeats").is_shared("heartbeats")
    assert not settings(topics=".*").is_shared("devices.heartbeats")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"topics": "a("}, "topics: .* not a regular expression"),
        ({"replication_factr": "1"}, "did you mean replication.factor"),
        ({"source_cluster_bootstrap_server": "a:1"}, "did you mean source.cluster.bootstrap.serv"),
        ({"target_cluster_bootstrap_server": "a:1"}, "did you mean target.cluster.bootstrap.serv"),
        ({"source_cluster_bootstrap_servers": "kafka"}, "not host:port"),
        (
            {"source_cluster_security_protocol": "TLS"},
            "source.cluster.security.protocol: should be",
        ),
        ({"replication_policy_class": "com.example.Policy"}, "replication.policy.class"),
        ({"topics_regex": "a.*"}, "topics.regex: .* from topics"),
        ({"source_cluster_alias": "a b"}, "source.cluster.alias"),
    ],
)
def test_a_wrong_config_names_its_key(changes, message):
    with pytest.raises(InvalidConfig, match=message):
        settings(**changes)


def test_the_keys_of_mirrormakers_other_connectors_are_accepted():
    keys = {
        "offset-syncs.topic.location": "target",
        "offset-syncs.topic.replication.factor": "1",
        "emit.offset-syncs.enabled": "false",
        "emit.heartbeats.enabled": "true",
        "heartbeats.topic.replication.factor": "1",
        "checkpoints.topic.replication.factor": "1",
        "sync.group.offsets.enabled": "true",
        "use.incremental.alter.configs": "required",
    }
    _, notes = type(settings()).parse(CONFIG | keys)
    assert set(notes) == set(keys) and "unknown key" not in notes.values()


@pytest.mark.parametrize(
    ("changes", "topic", "fix"),
    [
        ({}, "west.east.t", "set target.cluster.alias=west"),
        ({}, "north.west.east.t", "set target.cluster.alias=west"),
        ({}, "east.east.t", "two clusters go by the alias east"),
        ({}, "east.t", r"add east\..* to topics.exclude"),
        ({}, "sales.east.other", None),
        ({}, "northeast.t", None),
        ({"topics": r".*, sales\.east\.t"}, "sales.east.t", None),
        (IDENTITY, "west.east.t", None),
    ],
)
def test_a_copy_that_has_come_back_is_told_from_other_names(changes, topic, fix):
    reason = cycles.why_returning(settings(**changes), topic, {"east.t"})
    assert fix in reason if fix else reason is None


@pytest.mark.parametrize("seed", range(20))
def test_names_stop_growing_in_a_ring_whatever_its_aliases_are(seed):
    rng = random.Random(seed)
    clusters = [{f"t{n}", "heartbeats"} for n in range(rng.randint(2, 4))]
    flows = [
        settings(
            source_cluster_alias=rng.choice("ABC"),
            target_cluster_alias=rng.choice(["A", "B", "target"]),
            replication_policy_class=rng.choice(["Default", "Default", "Identity"])
            + "ReplicationPolicy",
        )
        for _ in clusters
    ]
    sizes = []
    for _ in range(12):
        for n, flow in enumerate(flows):
            source, target = clusters[n - 1], clusters[n]
            copies = {t: flow.target_topic(t) for t in source if not flow.why_skipped(t)}
            made = target & set(copies.values())
            target |= {c for t, c in copies.items() if not cycles.why_returning(flow, t, made)}
        sizes.append(sum(map(len, clusters)))
    assert sizes[-1] == sizes[5]
    assert flows[1].target_topic("t0") in clusters[1]

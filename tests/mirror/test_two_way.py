"""Mirrors that keep names, in both directions, on real brokers."""

import asyncio
from collections import Counter
from contextlib import ExitStack

import orjson
import pytest

from tailrace.agents import stored
from tailrace.agents.mirror import loops
from tailrace.agents.store import POSITIONS_TOPIC
from tailrace.config.connections import Client
from tailrace.core.positions import TopicPartition
from tailrace.wire.cluster import Cluster
from tests.support import kafka as kafkas
from tests.support.secured import SecuredKafka
from tests.support.tasks import RunningTask
from tests.support.waiting import eventually

IDENTITY = {"replication.policy.class": "IdentityReplicationPolicy"}
STRIPPED = {
    "transforms": "strip",
    "transforms.strip.type": "org.apache.kafka.connect.transforms.RegexRouter",
    "transforms.strip.regex": r"[abc]\.(.*)",
    "transforms.strip.replacement": "$1",
}


@pytest.fixture(scope="module")
def third_kafka():
    with SecuredKafka() as server:
        yield server


class World:
    """One topic on the clusters a, b and c."""

    def __init__(self, request, topic):
        self.topic = topic
        self._request = request
        self._written = Counter()

    def __getitem__(self, alias):
        names = {"a": "kafka", "b": "target_kafka", "c": "third_kafka"}
        return self._request.getfixturevalue(names[alias])

    def create(self, aliases):
        for alias in aliases:
            kafkas.create_topic(self[alias].bootstrap, self.topic)

    def write(self, alias, **options):
        """One record, such as a1, then a2."""
        self._written[alias] += 1
        value = f"{alias}{self._written[alias]}"
        kafkas.produce(self[alias].bootstrap, self.topic, [value.encode()], **options)

    def mirror(self, source, target, keys=IDENTITY, worker=()):
        config = {
            "name": f"{self.topic}-{source}{target}",
            "connector.class": "mirror",
            "source.cluster.alias": source,
            "target.cluster.alias": target,
            "source.cluster.bootstrap.servers": self[source].bootstrap,
            "topics": self.topic,
            "replication.factor": "1",
            "heartbeats.replication.enabled": "false",
            **keys,
        }
        return RunningTask(self[target].bootstrap, config, worker=worker)

    def values(self, alias):
        messages = kafkas.read_to_end(self[alias].bootstrap, self.topic)
        assert not any(message.headers() for message in messages)
        return sorted(message.value().decode() for message in messages)

    def expect(self, aliases, values):
        def have_arrived():
            assert all(set(values.split()) <= set(self.values(alias)) for alias in aliases)

        eventually(have_arrived)
        assert {alias: self.values(alias) for alias in aliases} == dict.fromkeys(
            aliases, values.split()
        )

    def limited(self, side, *rights):
        """The keys of a user of c who has only these rights."""
        user = f"{self.topic}-{side}"
        self["c"].allow(user, f"topic {self.topic} Read DescribeConfigs", *rights)
        return IDENTITY | self["c"].keys("MTLS", user, f"{side}.cluster.")


@pytest.fixture
def world(request, unique):
    return World(request, unique("orders"))


def held(*tasks):
    def first():
        assert [task.error for task in tasks] == [None] * len(tasks)
        return next((hold for task in tasks for hold in task.holds), False)

    return eventually(first)


def test_filled_topics_exchange_their_records_once_across_new_producer_ids(world):
    world.create("ab")
    world.write("a")
    world.write("b", transaction="commit")
    with world.mirror("a", "b"), world.mirror("b", "a"):
        world.expect("ab", "a1 b1")
    world.write("a")
    new_ids = {"tailrace.group": "another"}
    with world.mirror("b", "a") as back, world.mirror("a", "b", worker=new_ids) as forth:
        world.expect("b", "a1 a2 b1")
        # Written after the copies, so that any echo would arrive before them.
        world.write("b")
        world.write("a", transaction="commit")
        world.expect("ab", "a1 a2 a3 b1 b2")
        assert [forth.error, forth.trace, back.error, back.trace] == [None] * 4


def test_failback_sends_only_what_was_written_after_the_failover(world):
    """Here it is a router that keeps the names."""
    world.create("a")
    world.write("a")
    with world.mirror("a", "b", STRIPPED):
        world.expect("b", "a1")
    world.write("a")
    world.write("b")
    with world.mirror("b", "a", STRIPPED):
        world.expect("a", "a1 a2 b1")

    renamed = IDENTITY | {"name": f"{world.topic}-again"}
    with world.mirror("a", "b", renamed) as again:
        assert "double" in held(again).cause


def test_a_mirror_that_begins_to_keep_names_is_not_echoed(world, monkeypatch):
    """It keeps its producer id, which the reverse flow has met before in a prefixed copy."""
    monkeypatch.setattr(loops, "LOOK_INTERVAL", 3600)
    prefixed = f"a.{world.topic}"
    world.create("ab")
    world.write("a")
    with world.mirror("a", "b", {}):
        eventually(lambda: bool(kafkas.read_to_end(world["b"].bootstrap, prefixed)))
    keys = IDENTITY | {"tailrace.filled.target": "append"}
    with world.mirror("b", "a", keys | {"topics": f".*{world.topic}"}):
        eventually(lambda: bool(kafkas.read_to_end(world["a"].bootstrap, prefixed)))
        with world.mirror("a", "b", keys):
            world.expect("b", "a1")
            world.write("b")
            world.expect("ab", "a1 b1")


def test_a_topic_that_was_made_anew_gets_everything_back(world):
    world.create("a")
    world.write("a")
    with world.mirror("a", "b"):
        world.expect("b", "a1")
    kafkas.delete_topic(world["a"].bootstrap, world.topic)
    world.write("b")
    with world.mirror("b", "a"):
        world.expect("a", "a1 b1")


def test_a_chain_of_three_passes_each_record_along_once(world):
    world.create("abc")
    with ExitStack() as stack:
        for source, target in ("ab", "ba", "bc", "cb"):
            stack.enter_context(world.mirror(source, target))
        for alias in "abc":
            world.write(alias)
        world.expect("abc", "a1 b1 c1")
        for alias in "abc":
            world.write(alias)
        world.expect("abc", "a1 a2 b1 b2 c1 c2")


def test_a_ring_of_three_is_held_before_a_record_comes_round(world):
    world.create("abc")
    keys = IDENTITY | {"tailrace.filled.target": "append"}
    for alias in "abc":
        world.write(alias)
    with ExitStack() as stack:
        ring = [stack.enter_context(world.mirror(*pair, keys)) for pair in ("ca", "bc", "ab")]
        assert "ring" in held(*ring).fix
    for alias in "abc":
        assert max(Counter(world.values(alias)).values()) == 1


def test_a_mirror_without_transactions_does_not_begin_beside_a_reverse_flow(world):
    world.create("ac")
    rights = (f"topic {world.topic} Write", "topic __tailrace-* Read Write Create", "group c* Read")
    world.write("c")
    with world.mirror("c", "a") as marking:
        world.expect("a", "c1")
        world.write("a")
        with world.mirror("a", "c", world.limited("target", *rights)) as unmarked:
            eventually(lambda: "transactional ids" in held(unmarked).fix)
        world.write("c")
        world.expect("c", "c1 c2")
        world.expect("a", "a1 c1 c2")
        assert not marking.holds


def test_without_the_right_to_read_declarations_one_way_works_and_two_ways_are_held(world):
    world.create("ac")
    blind = world.limited("source")
    world.write("c", transaction="commit")
    with world.mirror("c", "a", blind) as forth:
        world.expect("a", "c1")
        assert (forth.error, forth.trace) == (None, None)
        world.write("a")
        with world.mirror("a", "c") as back:
            fault = eventually(lambda: next((h for h in back.holds if h.way_out), False))
        assert POSITIONS_TOPIC in fault.fix
        assert world.values("c") == ["c1"]

        # As if it had no right either: the echo itself must then give the loop away.
        with world.mirror("a", "c", IDENTITY | {"tailrace.resolved": fault.way_out.token}):
            assert POSITIONS_TOPIC in held(forth).fix
    assert world.values("a") == world.values("c") == ["a1", "c1"]


def topic_id(server, topic):
    async def ask():
        with Cluster(Client((server.bootstrap,)), "test") as cluster:
            return (await cluster.refresh([topic]))[topic].id

    return asyncio.run(ask())


def test_copies_from_a_release_that_declared_nothing_are_left_out_once_approved(world):
    world.create("ab")
    world.write("a")
    with world.mirror("a", "b", {"name": f"{world.topic}-maker"}):
        eventually(lambda: bool(kafkas.partitions_of(world["b"].bootstrap, POSITIONS_TOPIC)))
    kafkas.produce(world["b"].bootstrap, world.topic, [b"a1"], transaction="commit")
    ids = {"topic_id": topic_id(world["a"], world.topic)}
    ids["target_id"] = topic_id(world["b"], world.topic)
    position = {
        "key": stored.position_key(f"connect-{world.topic}-ab", TopicPartition(world.topic, 0)),
        "value": stored.encode(at=1, offset=1, target_offset=1, **ids),
    }
    kafkas.produce(world["b"].bootstrap, POSITIONS_TOPIC, [position])
    world.write("b")
    with world.mirror("b", "a") as back:
        assert "upgrade it" in held(back).fix
    world.write("a")
    with world.mirror("a", "b"):
        world.expect("b", "a1 a2 b1")
    with world.mirror("b", "a") as back:
        fault = held(back)
    assert fault.cause.startswith("below offset 1,")
    with world.mirror("b", "a", IDENTITY | {"tailrace.resolved": fault.way_out.token}):
        world.write("b")
        world.expect("a", "a1 a2 b1 b2")


def test_a_reverse_flow_of_mirrormaker_is_held(world):
    world.create("a")
    offsets = f"mm2-offsets.{world.topic}.internal"
    key = ["MirrorSourceConnector", {"cluster": world.topic, "partition": 0, "topic": world.topic}]
    kafkas.create_topic(world["a"].bootstrap, offsets, 2)
    position = {"key": orjson.dumps(key), "value": b'{"offset":0}'}
    kafkas.produce(world["a"].bootstrap, offsets, [position], partition=1)
    world.write("a")
    with world.mirror("a", "b", IDENTITY | {"target.cluster.alias": world.topic}) as forth:
        assert "MirrorMaker 2 has copied" in held(forth).cause
    assert world.values("b") == []

"""A mirror between two clusters of three brokers, while brokers and workers fail."""

import random
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from tailrace.agents import holds
from tailrace.testing.sandbox import Worker
from tests.delivery.pipeline import WORKER_PROPERTIES
from tests.support import kafka as client
from tests.support.mirror_flow import Flow, contents
from tests.support.traffic import (
    COMPACTED,
    PARTITIONS,
    TOPICS,
    TRANSACTIONAL,
    Follower,
    Traffic,
    number_of,
)
from tests.support.trio import GROUPS, PATIENCE, TRANSACTIONS, Trio, patiently, side_by_side
from tests.support.waiting import eventually

# A run's length depends on --faults, and each wait in it has a limit of its own.
pytestmark = pytest.mark.timeout(0)

MIRROR, ALIAS, TASKS = "orders", "east", 3


@pytest.fixture(scope="module")
def clusters():
    # Only the source's cleaner runs, so that the target keeps all that was copied.
    source = Trio({"log.cleaner.backoff.ms": 1000})
    target = Trio({"log.cleaner.backoff.ms": 10**9})
    with closing(source), closing(target):
        side_by_side(Trio.start, (source, target))
        yield source, target


@pytest.fixture
def sides(clusters):
    side_by_side(Trio.heal, clusters)
    return clusters


class Split(Flow):
    """Partition 0 will be at fault, and partition 1 must flow all the same."""

    def __init__(self, sides, topic, source=([1], [1]), target=([1], [1]), config=()):
        super().__init__(*sides, topic)
        self.written = [], []
        self._stack = ExitStack()
        sides[0].create(self.topic, list(source), config)
        sides[1].create(self.copy, list(target), config)

    def start(self, settings=()):
        settings = {"sync.topic.configs.enabled": "false", **dict(settings)}
        self.running = self._stack.enter_context(self.task(settings))

    def close(self):
        self._stack.close()

    def write(self, partition, count=1):
        values = [b"%f %d" % (time.time(), number) for number in range(count)]
        self.produce(values, partition=partition, config={"log_level": 0})
        self.written[partition].extend(values)

    def await_arrival(self, partition, isolation="read_committed"):
        def arrived():
            assert self.running.error is None
            messages = client.read_to_end(self.target, self.copy, isolation, [partition])
            assert [m.value() for m in messages] == self.written[partition], self.running.trace

        patiently(arrived)

    def await_trace(self, text):
        def shown():
            self.write(1)  # A failed write shows at the next one.
            assert text in (self.running.trace or ""), self.running.error

        eventually(shown, PATIENCE, interval=1)

    def assert_only_partition_0_waits(self, cause):
        self.await_trace(f"{self.topic} partition 0 {cause}")
        self.write(1)
        self.await_arrival(1)
        patiently(lambda: all(held.partition.partition == 0 for held in self.running.holds))

    def assert_catches_up(self):
        self.await_arrival(0)
        self.write(0)
        self.close()
        self.start()
        self.await_arrival(0)
        self.await_arrival(1)
        patiently(lambda: self.running.trace is None)


@pytest.fixture
def split(sides, unique, monkeypatch):
    monkeypatch.setattr(holds, "FIRST_RETRY", 1.0)
    monkeypatch.setattr(holds, "LONGEST_RETRY", 1.0)
    with ExitStack() as stack:
        yield lambda name, **layout: stack.enter_context(
            closing(Split(sides, unique(name), **layout))
        )


ON_BROKER_3 = [3], [1]
#: After its first commit, a shift commits only as it ends, or after a minute.
LEFT_OPEN = {"tailrace.commit.interval.ms": "60000", "tailrace.commit.pause.ms": "60000"}


def test_a_partition_that_cannot_be_read_or_written_holds_back_only_itself(sides, split):
    def leave_a_transaction_open(flow):
        flow.write(0)
        flow.start(LEFT_OPEN)
        flow.await_arrival(0)
        flow.write(0)
        flow.await_arrival(0, "read_uncommitted")

    def aborted():
        flow = split("aborted", target=ON_BROKER_3)
        leave_a_transaction_open(flow)
        yield
        flow.write(0)
        flow.assert_only_partition_0_waits("is held back: on the target")
        yield
        flow.assert_catches_up()

    def short_of_replicas():
        flow = split("short", target=([1, 3], [1, 2]))
        flow.write(0)
        flow.start()
        flow.await_arrival(0)
        yield
        flow.write(0)
        flow.assert_only_partition_0_waits("is held back: on the target")
        flow.await_trace("fewer replicas in sync than min.insync.replicas")
        yield
        flow.assert_catches_up()

    def committed():
        flow = split("committed", target=ON_BROKER_3)
        leave_a_transaction_open(flow)
        yield
        flow.close()
        flow.start()
        flow.assert_only_partition_0_waits("is held back: on the target")
        yield
        flow.assert_catches_up()

    def overtaken():
        """A dead owner's transaction, which its heir has written past before it is aborted."""
        flow = split("overtaken", target=ON_BROKER_3)
        flow.write(0)
        flow.start()
        flow.await_arrival(0)
        identity = {"transactional.id": f"tailrace-{flow.topic}-7", "log_level": 0}
        dead = client.producer(flow.target, identity | {"transaction.timeout.ms": 600_000})
        dead.list_topics(flow.copy, PATIENCE)
        dead.init_transactions(PATIENCE)
        dead.begin_transaction()
        dead.produce(flow.copy, b"doubled", partition=0)
        assert dead.flush(PATIENCE) == 0
        flow.write(0)
        patiently(lambda: len(flow.copied("read_uncommitted")) == 3)
        flow.close()
        yield
        dead.abort_transaction(PATIENCE)
        patiently(lambda: sides[1].partition(flow.copy).leader == -1)
        flow.start()
        flow.assert_only_partition_0_waits("is held back: on the target")
        yield
        flow.await_trace("waits for the transaction at its offset 2 to end")
        assert b"doubled" not in flow.values()

    def unreadable():
        flow = split("unreadable", source=ON_BROKER_3)
        flow.write(0)
        flow.start()
        flow.await_arrival(0)
        yield
        flow.assert_only_partition_0_waits("has no leader")
        flow.close()
        flow.start()
        flow.assert_only_partition_0_waits("is held back: on the source")
        yield
        flow.assert_catches_up()

    def never_started(side):
        flow = split("new", **{side: ON_BROKER_3})
        flow.write(0)
        yield
        flow.start()
        flow.assert_only_partition_0_waits(f"is held back: on the {side}")
        yield
        flow.assert_catches_up()

    # Each story pauses once for the brokers to be killed, and once for them to return.
    stories = [
        aborted(),
        committed(),
        overtaken(),
        short_of_replicas(),
        unreadable(),
        never_started("source"),
        never_started("target"),
    ]
    side_by_side(next, stories)
    for side in sides:
        side.nodes[3].kill()
    side_by_side(next, stories)
    side_by_side(Trio.heal, sides)
    side_by_side(list, stories)


def test_an_unclean_election_on_either_side_is_held_until_it_is_resolved(sides, split):
    risky = {"min.insync.replicas": "1", "unclean.leader.election.enable": "true"}
    layout = {"source": ([2, 3], [1, 2]), "target": ([2, 3], [1, 2])}
    outward, inward = flows = [
        split(side, **{side: replicas}, config=risky) for side, replicas in layout.items()
    ]
    logs = list(zip(sides, (outward.topic, inward.copy), strict=True))

    def copy_some(flow):
        flow.write(0, 5)
        flow.await_arrival(0)

    def await_in_sync(nodes):
        patiently(lambda: all(side.partition(topic).isrs == nodes for side, topic in logs))

    for flow in flows:
        flow.start()
    side_by_side(copy_some, flows)
    for side in sides:
        side.nodes[3].kill()
    await_in_sync([2])
    side_by_side(copy_some, flows)
    for side in sides:
        side.nodes[2].kill()
        side.nodes[3].start(wait=False)
    await_in_sync([3])
    for side in sides:
        side.revive()

    def resolve(flow):
        flow.write(0, 8)
        flow.await_trace("was truncated")
        flow.assert_only_partition_0_waits("is held back")
        (held,) = flow.running.holds
        flow.close()
        flow.start({"tailrace.resolved": held.way_out.token})
        flow.await_arrival(0)

    side_by_side(resolve, flows)


class Faults:
    """Each leaves the mirror flowing, and what it has stopped starting again."""

    def __init__(self, sides, workers, await_flow, rng):
        self.source, self.target = sides
        self.workers = workers
        self.await_flow = await_flow
        self.rng = rng

    def series(self, count):
        """Every kind comes once before any comes again."""
        kinds = {
            "kill a leader on the source": partial(self.kill_leader, self.source, TRANSACTIONAL),
            "kill a leader on the target": partial(self.kill_leader, self.target, f"{ALIAS}.plain"),
            "kill the transaction coordinator": partial(
                self.kill_leader, self.target, TRANSACTIONS
            ),
            "kill the group coordinator": partial(self.kill_leader, self.target, GROUPS),
            "move leaders on the source": partial(self.move_leaders, self.source),
            "move leaders on the target": partial(self.move_leaders, self.target),
            "kill a worker": self.kill_worker,
            "freeze a worker": self.freeze_worker,
        }
        names = list(kinds)
        for number in range(max(count, len(kinds))):
            if number % len(kinds) == 0:
                self.rng.shuffle(names)
            yield (name := names[number % len(kinds)]), kinds[name]

    def kill_leader(self, side, topic):
        side.heal()
        side.leader(topic).kill()
        side.revive()
        self.await_flow()

    def move_leaders(self, side):
        side.heal()
        if not side.displaced():
            self.rng.choice(list(side.nodes.values())).stop()
            side.heal()
        side.elect_preferred()
        self.await_flow()

    def kill_worker(self):
        victim = self._busy_worker()
        victim.kill()
        self.await_flow()
        victim.start(wait=False)

    def freeze_worker(self):
        """It wakes up believing that it still owns partitions which another has gone on with."""
        victim = self._busy_worker()
        victim.freeze()
        self.await_flow()
        victim.thaw()
        self.await_flow()

    def _busy_worker(self):
        await_spread(self.workers)
        return self.rng.choice(self.workers)


def await_spread(workers):
    def spread():
        status, answer = workers[0].request("GET", f"/connectors/{MIRROR}/status")
        assert status == 200, answer
        assert [task["state"] for task in answer["tasks"]] == ["RUNNING"] * TASKS, answer
        assert len({task["worker_id"] for task in answer["tasks"]}) == len(workers), answer

    for worker in workers:
        worker.wait_until_ready()
    patiently(spread)


@pytest.fixture
def workers(sides, tmp_path):
    workers = [Worker(sides[1].bootstrap, "faults", WORKER_PROPERTIES) for _ in range(2)]
    with ExitStack() as stack:
        for number, worker in enumerate(workers):
            stack.callback(worker.close)
            worker.start(wait=False)
            kept = tmp_path / f"worker-{number}.log"
            stack.callback(shutil.copy, worker.log_path, kept)
            print(f"worker {number} is {worker.url}; its log will be kept as {kept}")
        yield workers


def create_connectors(worker, source):
    flow = {
        "source.cluster.alias": ALIAS,
        "source.cluster.bootstrap.servers": source.bootstrap,
        "topics": ",".join(TOPICS),
    }
    mirror = {"connector.class": "mirror", "tasks.max": str(TASKS), "replication.factor": "3"}
    checkpoints = {
        "connector.class": "checkpoints",
        "groups": "reader-.*",
        "refresh.groups.interval.seconds": "1",
        "emit.checkpoints.interval.seconds": "1",
    }

    def put(name, config):
        status, answer = worker.request("PUT", f"/connectors/{name}/config", flow | config)
        assert status in (200, 201), answer

    worker.wait_until_ready()
    patiently(lambda: put(MIRROR, mirror))
    patiently(lambda: put(f"{MIRROR}-checkpoints", checkpoints))


def read(side, prefix="", isolation="read_committed"):
    def topic_of(name):
        return patiently(lambda: client.read_to_end(side.bootstrap, prefix + name, isolation))

    found = defaultdict(list)
    for topic, messages in zip(TOPICS, side_by_side(topic_of, TOPICS), strict=True):
        for message in messages:
            found[topic, message.partition()].append(message)
    return found


def ends_of(side):
    return {tp: end for ends in side_by_side(side.ends, TOPICS) for tp, end in ends.items()}


class Readers:
    """Consumer groups on the source, each with an offset in every partition."""

    def __init__(self, source, target):
        self.offsets = {}
        self._source, self._target = source, target

    def commit(self, offsets):
        group = f"reader-{len(self.offsets)}"
        self.offsets[group] = offsets
        wanted = [TopicPartition(*tp, offset) for tp, offset in offsets.items()]

        def committed():
            request = [ConsumerGroupTopicPartitions(group, wanted)]
            answers = client.admin(self._source.bootstrap).alter_consumer_group_offsets(request)
            assert not any(tp.error for tp in answers[group].result(PATIENCE).topic_partitions)

        patiently(committed)

    def await_checkpoints(self):
        def all_written():
            messages = client.read_to_end(self._target.bootstrap, f"{ALIAS}.checkpoints.internal")
            assert len({m.key() for m in messages}) == len(self.offsets) * len(PARTITIONS)

        patiently(all_written)

    def on_target(self, group):
        offsets = patiently(lambda: client.group_offsets(self._target.bootstrap, group))
        return {
            (topic.removeprefix(f"{ALIAS}."), index): at for (topic, index), at in offsets.items()
        }


def assert_is_copy(copies, originals, tp):
    if tp[0] == COMPACTED:
        numbers, kept = [*map(number_of, copies)], {*map(number_of, originals)}
        assert numbers == sorted(set(numbers)), tp
        assert len(kept) < numbers[-1], "the source's cleaner has not run"
        copies = [message for message in copies if number_of(message) in kept]
    assert contents(copies) == contents(originals), tp


@pytest.mark.slow
def test_records_match_and_groups_resume_exactly_after_faults_on_both_sides(
    request, sides, workers
):
    seed, count = map(request.config.getoption, ("--fault-seed", "--faults"))
    (source, target), rng = sides, random.Random(seed)
    traffic, readers = Traffic(source, seed), Readers(*sides)

    with ExitStack() as stack:
        with traffic.flowing():
            create_connectors(workers[0], source)
            for topic in TOPICS:
                target.leader(f"{ALIAS}.{topic}")
            follower = stack.enter_context(closing(Follower(target.bootstrap, f"{ALIAS}.")))
            faults = Faults(
                sides, workers, lambda: follower.await_numbers(traffic.sent.copy()), rng
            )
            faults.await_flow()
            for name, fault in faults.series(count):
                print(f"{time.strftime('%X')} {name}")
                readers.commit(ends_of(source))
                fault()
        print(f"{time.strftime('%X')} the traffic has stopped")
        source.await_markers(TRANSACTIONAL)
        originals, ends = read(source), ends_of(source)
        follower.await_numbers({tp: number_of(originals[tp][-1]) for tp in PARTITIONS})

    # A stretch of consecutive offsets has records, markers and aborted records in it.
    stretch = {tp: rng.randrange(end - 30) for tp, end in ends.items()}
    for step in range(30):
        readers.commit({tp: start + step for tp, start in stretch.items()})
    for _ in range(20):
        readers.commit({tp: rng.randrange(end) for tp, end in ends.items()})
    for offsets in (dict.fromkeys(ends, 0), {tp: end - 1 for tp, end in ends.items()}, ends):
        readers.commit(offsets)
    readers.await_checkpoints()
    await_spread(workers)

    for server in source.nodes.values():
        server.kill()
    tailrace = Path(sys.executable).with_name("tailrace")
    command = [tailrace, "failover", MIRROR, "--apply", "--url", workers[0].url]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 0, result.stderr
    # A stopped worker can add no late double.
    side_by_side(Worker.stop, workers)

    copies = read(target, f"{ALIAS}.")
    for tp in PARTITIONS:
        assert_is_copy(copies[tp], originals[tp], tp)
        assert contents(follower.seen[tp]) == contents(copies[tp]), tp
    for group, offsets in readers.offsets.items():
        resumed = readers.on_target(group)
        for tp, offset in offsets.items():
            if tp[0] == COMPACTED:  # A record's number is its offset, also once it is cleaned.
                unread = [n for n in map(number_of, copies[tp]) if n >= offset]
            else:
                unread = [number_of(m) for m in originals[tp] if m.offset() >= offset]
            to_read = [number_of(m) for m in copies[tp] if m.offset() >= resumed[tp]]
            assert to_read == unread, (group, tp, offset, resumed[tp])
    total = sum(map(len, copies.values()))
    print(f"{total:,} records once and in order, {len(readers.offsets)} groups exact (seed {seed})")

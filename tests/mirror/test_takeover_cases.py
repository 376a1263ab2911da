"""Takeover from logs and stored records that are written here as MirrorMaker 2 leaves them."""

import asyncio
import json
import struct
import time
from contextlib import ExitStack, closing

import pytest
from confluent_kafka import Producer

from tailrace.agents.mirror import proof, start
from tailrace.agents.mirror.link import MirrorLink
from tailrace.agents.mirror.translator import Translator
from tailrace.agents.plan import make_plan
from tailrace.config.connector import RESOLVED
from tailrace.config.worker import WorkerSettings
from tailrace.core.holds import Held
from tailrace.core.positions import TopicPartition
from tailrace.service.handback import Handback
from tailrace.targets.kafka import offset_map
from tailrace.wire import apis
from tailrace.wire.cluster import Cluster, Coordinator
from tailrace.wire.connection import Connection
from tests.support import kafka as client
from tests.support.chains import chain, router
from tests.support.tasks import RunningTask
from tests.support.waiting import eventually

NOW = int(time.time() * 1000) - 3_600_000
LATEST = {"source.consumer.auto.offset.reset": "latest"}
DAY = 86_400_000


def numbered(numbers, **fields):
    return [
        {"key": b"%d" % n, "value": b"v%d" % n, "timestamp": NOW + n, **fields} for n in numbers
    ]


def alike(count):
    return [{"value": b"same", "timestamp": NOW}] * count


class Flow:
    """Each case has a partition of one topic."""

    def __init__(self, source, target, alias, partitions=1, copy_config=None):
        self.source, self.target, self.alias = source.bootstrap, target.bootstrap, alias
        self.topic, self.copy = f"{alias}-t", f"{alias}.{alias}-t"
        self.offsets = f"mm2-offsets.{alias}.internal"
        self.syncs = f"mm2-offset-syncs.{alias}.internal"
        client.create_topic(self.source, self.topic, partitions)
        client.create_topic(self.target, self.copy, partitions, copy_config)

    def write(self, source=(), copy=(), partition=0, **options):
        for where, records in ((self.source, self.topic), source), ((self.target, self.copy), copy):
            if records:
                client.produce(*where, records, partition, **options)

    def store(self, last, partition=0, name="MirrorSourceConnector", where=None, at=0, **options):
        where = where or (self.target, self.offsets)
        if not client.partitions_of(*where):
            client.create_topic(*where, 5)
        place = f'{{"cluster":"{self.alias}","partition":{partition},"topic":"{self.topic}"}}'
        value = None if last is None else f'{{"offset":{last}}}'
        record = {"key": f'["{name}",{place}]', "value": value, "timestamp": NOW + at}
        client.produce(*where, [record], partition % 5, **options)

    def sync(self, source_offset, target_offset, partition=0):
        if not client.partitions_of(self.target, self.syncs):
            client.create_topic(self.target, self.syncs)
        name = struct.pack(">h", len(self.topic)) + self.topic.encode()
        value = struct.pack(">qq", source_offset, target_offset)
        record = {"key": name + struct.pack(">i", partition), "value": value}
        client.produce(self.target, self.syncs, [record])

    def config(self, keys=()):
        return {
            "name": self.alias,
            "connector.class": "mirror",
            "source.cluster.alias": self.alias,
            "source.cluster.bootstrap.servers": self.source,
            "target.cluster.bootstrap.servers": self.target,
            "topics": self.topic,
            "heartbeats.replication.enabled": "false",
            "replication.factor": "1",
            **dict(keys),
        }

    async def start(self, keys=(), worker=(), partitions=1, first=0):
        worker = WorkerSettings.parse({"bootstrap.servers": self.source, **dict(worker)})[0]
        settings = make_plan(self.config(keys), worker).settings
        link = MirrorLink(settings, worker)
        with ExitStack() as stack:
            source, home = (
                stack.enter_context(Cluster(c, "test")) for c in (link.source, link.home)
            )
            await link.discover(source, home)
            asked = [TopicPartition(self.topic, index) for index in range(first, partitions)]
            found = await start.first_positions(settings, worker, source, home, asked)
        return [found.get(tp) for tp in asked]

    def runs(self, partition):
        prefix = json.dumps([f"connect-{self.alias}", self.copy, partition], separators=(",", ":"))
        return [
            run
            for record in client.read_to_end(self.target, offset_map.TOPIC)
            if record.key().startswith(prefix[:-1].encode() + b",")
            for run in offset_map.decode(record.value()).runs.tolist()
        ]


@pytest.fixture(autouse=True)
def short_wait(monkeypatch):
    monkeypatch.setattr(start, "QUIET_SECONDS", 0)


@pytest.fixture
def flow(kafka, target_kafka, unique):
    return lambda *args, **options: Flow(kafka, target_kafka, unique("a"), *args, **options)


def place(outcome):
    assert not isinstance(outcome, Held), outcome
    return outcome.offset, outcome.target_offset


async def test_the_copys_tail_is_found_whatever_was_stored(flow):
    flow = flow(8)
    for partition, stored in enumerate([2999, 40, None, 40, 40]):
        flow.write(numbered(range(3500)), numbered(range(3000)), partition)
        flow.store(stored, partition)
    flow.sync(2950, 2950, 3)
    flow.sync(17, 2950, 4)  # Of an earlier topic of this name.
    # It crashed twice, and its second run got less far.
    flow.write(numbered(range(100)), numbered([*range(80), 41, 42]), 5)
    flow.store(40, 5)
    flow.sync(70, 70, 5)
    flow.write(alike(900), alike(700), 6)
    flow.store(99, 6)
    flow.write(numbered(range(5)), partition=7)
    *outcomes, untouched = await flow.start(partitions=8)
    assert [*map(place, outcomes)] == [(3000, 3000)] * 5 + [(43, 82), (700, 700)]
    assert untouched is None
    assert flow.runs(1) == [[0, 0, 3000]]
    assert flow.runs(5) == [[41, 80, 2]]


async def test_latest_and_append_still_take_over_unless_that_is_switched_off(flow):
    flow = flow()
    flow.write(numbered(range(30)), numbered(range(20)))
    flow.store(9)
    for keys in (LATEST, {"tailrace.filled.target": "append"}):
        assert place(*await flow.start(keys)) == (20, 20)
    assert await flow.start({**LATEST, "tailrace.takeover.enabled": "false"}) == [None]


async def test_latest_skips_nothing_that_came_to_a_quiet_partition_after_the_stop(flow):
    flow = flow(3)
    from_the_future = numbered([*range(19), 3_000_000])
    flow.write(from_the_future, from_the_future)
    flow.store(19)
    flow.write(numbered([-1_000_000, 30, 31]), partition=1)
    flow.write(numbered([-1_000_000]), partition=2)
    assert [*map(place, await flow.start(LATEST, partitions=3))] == [(20, 20), (1, 0), (1, 0)]
    # A task may have no partition that MirrorMaker copied from.
    assert [*map(place, await flow.start(LATEST, partitions=3, first=1))] == [(1, 0), (1, 0)]


async def test_latest_means_latest_again_once_a_takeover_is_long_done(flow):
    flow = flow(2)
    flow.write(numbered(range(3)), numbered(range(3)))
    flow.store(2, at=-2 * DAY)
    flow.write(numbered(range(5)), partition=1)
    assert place(*await flow.start(LATEST, partitions=2, first=1)) == (0, 0)
    with RunningTask(flow.target, flow.config(LATEST)):
        eventually(lambda: len(client.read_to_end(flow.target, flow.copy)) == 8)
    added = f"{flow.topic}-added"
    client.create_topic(flow.source, added)
    client.produce(flow.source, added, numbered(range(5)))
    keys = LATEST | {"topics": f"{flow.topic}.*"}
    flow.topic = added
    assert await flow.start(keys) == [None]


async def test_with_no_predecessor_a_first_start_takes_few_requests_and_no_wait(flow, monkeypatch):
    flow, asked, send, decide = flow(20), [], Connection.send, start._Start.decide

    def counting(connection, api, *arguments):
        asked.append(api.name)
        return send(connection, api, *arguments)

    async def counted(starting):
        monkeypatch.setattr(Connection, "send", counting)
        await decide(starting)

    monkeypatch.setattr(start._Start, "decide", counted)
    monkeypatch.setattr(start, "QUIET_SECONDS", 3600)
    assert await asyncio.wait_for(flow.start(partitions=20), 60) == [None] * 20
    assert asked.count("ListOffsets") == 1
    assert set(asked) <= {"ApiVersions", "Metadata", "ListOffsets"}


async def test_with_no_position_a_long_source_is_not_read_from_its_start(flow, monkeypatch):
    flow, read, prints_of = flow(2), [], proof.prints_of
    flow.write(numbered(range(5000)), numbered(range(4900, 4950)))
    flow.write(numbered(range(5000)), numbered([9000], value=b"foreign"), partition=1)
    flow.store(None)
    monkeypatch.setattr(proof, "prints_of", lambda raw: read.append(raw.start) or prints_of(raw))
    found, foreign = await flow.start(partitions=2)
    assert place(found) == (4950, 50)
    assert "did not write" in foreign.cause
    assert min(read) > 4000


async def test_a_distributed_mirrormaker_is_noticed_in_a_group_that_no_key_names(flow):
    """A stand-in joins as Connect's workers do, with task 0 of the connector."""
    flow = flow()
    flow.write(numbered(range(3)), numbered(range(3)))
    flow.store(2)
    worker = WorkerSettings.parse({"bootstrap.servers": flow.target})[0]
    link = MirrorLink(make_plan(flow.config(), worker).settings, worker)

    async def join(group, connector=None):
        request = {
            "group": group,
            "session_timeout_ms": 60_000,
            "rebalance_timeout_ms": 60_000,
            "member": "",
            "protocol_type": "connect",
            "protocols": [{"name": "sessioned", "metadata": []}],
        }
        with closing(Coordinator(target, Coordinator.GROUP, group)) as coordinator:
            joined = None
            while not joined or joined.error:
                _, joined = await coordinator.call(apis.JOIN_GROUP, request)
                request["member"] = joined.member if joined else ""
            if not connector:  # Its group stays in a rebalance.
                return
            work = struct.pack(f">h{len(connector)}sii", len(connector), connector.encode(), 1, 0)
            own = {"member": joined.member, "assignment": [work]}
            request |= {"generation": joined.generation, "assignments": [own]}
            await coordinator.require(apis.SYNC_GROUP, request, "sync")

    with Cluster(link.home, "test") as target:
        await join(f"{flow.alias}-other-mm2", "MirrorSourceConnector")
        await join(f"{flow.alias}-unrelated")
        assert place(*await flow.start()) == (3, 3)
        await join(f"{flow.alias}-own-mm2", f"{flow.alias}->target.MirrorSourceConnector")
        [held] = await flow.start()
    assert f"its group {flow.alias}-own-mm2 has members" in held.cause


@pytest.mark.parametrize("by_key", [True, False])
def test_a_filled_target_is_held_until_a_key_or_an_approval_passes_it(flow, by_key):
    flow = flow(2)
    flow.write([b"a"], [b"foreign"])
    flow.write([b"b"], partition=1)

    def values():
        return [record.value() for record in client.read_to_end(flow.target, flow.copy)]

    with RunningTask(flow.target, flow.config()) as task:
        eventually(lambda: bool(task.holds) and values() == [b"foreign", b"b"])
        [held] = task.holds
        assert "holds records that this connector did not write" in task.trace
    keys = {"tailrace.filled.target": "append"} if by_key else {RESOLVED: held.way_out.token}
    with RunningTask(flow.target, flow.config(keys)) as task:
        eventually(lambda: values() == [b"foreign", b"a", b"b"])
        assert not task.holds


async def test_a_renamed_copy_is_no_takeover_and_only_the_present_one_is_handed_back(flow):
    flow = flow()
    flow.write(numbered(range(5)), numbered(range(3)))
    flow.store(2)
    with RunningTask(flow.target, flow.config()) as task:
        eventually(lambda: len(client.read_to_end(flow.target, flow.copy)) == 5)
    flow.write(numbered([5, 6]))
    with RunningTask(flow.target, flow.config(chain(router(".*", flow.topic)))):
        eventually(lambda: len(client.read_to_end(flow.target, flow.topic)) == 7)
    with ExitStack() as stack:
        handback = Handback(task.plan.settings, task.plan.worker, stack)
        await handback.check()
        assert [each["offset"] for each in (await handback.run())["offsets"]] == [{"offset": 4}]


async def test_a_history_of_tiny_transactions_is_cut_short_too(flow):
    flow = flow()
    producer = client.producer(flow.source, {"transactional.id": flow.alias})
    producer.list_topics(flow.topic, client.TIMEOUT)
    producer.init_transactions(client.TIMEOUT)
    for record in numbered(range(24)):
        producer.begin_transaction()
        producer.produce(flow.topic, **record)
        producer.commit_transaction(client.TIMEOUT)
    flow.write(copy=numbered(range(24)))
    flow.store(46)
    await flow.start({"tailrace.takeover.history.bytes": "4000"})
    assert flow.runs(0) == [[2 * n, n, 1] for n in range(16, 24)]


async def test_history_is_mapped_only_as_far_as_it_was_compared(flow):
    flow = flow()
    flow.write(numbered(range(3000)), numbered(range(3000)))
    flow.store(2999)
    await flow.start({"tailrace.takeover.history.bytes": "10000"})
    [(source, target, length)] = flow.runs(0)
    assert source == target == 3000 - length
    assert 200 < length < 600


async def test_a_group_behind_the_takeover_translates_exactly_or_early(flow):
    flow = flow()
    flow.write(numbered(range(10)), transaction="commit")
    flow.write(numbered(range(10, 30)), numbered([*range(8), *range(4, 20)]))
    flow.store(3)
    with RunningTask(flow.target, flow.config()) as task:
        eventually(lambda: len(client.read_to_end(flow.target, flow.copy)) == 34)
    tp = TopicPartition(flow.copy, 0)
    with Cluster(MirrorLink(task.plan.settings, task.plan.worker).home, "test") as target:
        translator = Translator(target)
        copy = await translator.copy_by(task.plan.settings.group, tp)
        found = [
            (await translator.settle(tp, copy, copy.to_target(offset))).offset
            for offset in (2, 4, 9, 10, 11, 20, 25)
        ]
    assert found == [0, 8, 13, 14, 14, 23, 28]


async def test_transactions_on_either_side(flow):
    flow = flow(4)
    for partition in (0, 1, 2):
        flow.write(numbered(range(3)), partition=partition, transaction="commit")  # 0 to 2
        flow.write(numbered(range(3, 6)), partition=partition, transaction="abort")  # 4 to 6
        flow.write(numbered(range(6, 9)), partition=partition)  # 8 to 10
        flow.store(1, partition)
    flow.write(copy=numbered(range(5)))
    flow.write(copy=numbered(range(7)), partition=1)
    # Exactly once, with an aborted end. The position that was aborted with it must not count.
    flow.write(copy=numbered([0, 1, 2, 6]), partition=2, transaction="commit")
    flow.write(copy=numbered([7, 8] * 20), partition=2, transaction="abort")
    flow.store(10, 2, transaction="abort")
    flow.write(numbered(range(3)), partition=3)
    flow.write(copy=numbered(range(3)), partition=3, transaction="abort")
    outcomes = await flow.start(partitions=4)
    assert [*map(place, outcomes)] == [(6, 5), (9, 7), (9, 4), (0, 0)]
    assert flow.runs(1) == [[0, 0, 3], [4, 3, 3], [8, 6, 1]]
    assert flow.runs(2) == [[0, 0, 3], [8, 3, 1]]


async def test_an_open_transaction_in_the_copy_is_waited_for(flow):
    flow = flow()
    flow.write(numbered(range(9)), numbered(range(3)))
    flow.store(2)
    producer = Producer({**client.client_config(flow.target), "transactional.id": flow.alias})
    producer.list_topics(flow.copy, client.TIMEOUT)
    producer.init_transactions(client.TIMEOUT)
    producer.begin_transaction()
    producer.produce(flow.copy, **numbered([3])[0])
    producer.flush(client.TIMEOUT)
    [held] = await flow.start()
    producer.abort_transaction(client.TIMEOUT)
    assert "is still open" in held.cause
    assert held.way_out is None


async def test_a_copy_with_its_brokers_times_is_found_by_contents(flow):
    flow = flow(copy_config={"message.timestamp.type": "LogAppendTime"})
    records = [{"value": b"%d" % (n % 3), "timestamp": NOW + n} for n in range(200)]
    flow.write(records, records[:100])
    flow.store(49)
    assert place(*await flow.start()) == (100, 100)


async def test_records_with_no_time_are_found_by_contents(flow):
    flow = flow()
    flow.write(numbered(range(50), timestamp=-1), numbered(range(30)))
    assert client.read_to_end(flow.source, flow.topic)[0].timestamp()[1] == -1
    flow.store(9)
    assert place(*await flow.start()) == (30, 30)


async def test_retention_on_either_side(flow):
    flow = flow(4)
    for partition, (length, stored) in enumerate([(20, 19), (30, 19), (30, 9), (30, 19)]):
        flow.write(numbered(range(length)), numbered(range(20)), partition)
        flow.store(stored, partition)
    for partition in (0, 1, 2):
        client.delete_records(flow.target, flow.copy, partition, 20)
    client.delete_records(flow.source, flow.topic, 3, 20)
    flow.sync(19, 19, 1)
    idle, synced, trailing, expired_source = await flow.start(partitions=4)
    assert place(idle) == place(synced) == place(expired_source) == (20, 20)
    assert "no committed record left" in trailing.cause


async def test_what_cannot_be_proven_is_held_until_it_is_approved(flow):
    flow = flow(6)
    changed = numbered(range(20), value=b"masked")
    for partition, copy in enumerate([changed, changed, numbered(range(20)), [], changed]):
        flow.write(numbered(range(5 if partition == 2 else 30)), copy, partition)
        flow.store([9, 19, 19, 9, None][partition], partition)
    flow.sync(19, 19, 1)
    flow.write(numbered(range(100, 130)), numbered(range(20)), 5)
    flow.store(19, 5)
    crashed, stopped, *others = await flow.start(partitions=6)
    assert place(stopped) == (20, 20)
    holds = [crashed, *others]
    causes = ["transforms", "recreated or truncated", "is empty", "did not write", "recreated"]
    assert [cause in held.cause for cause, held in zip(causes, holds, strict=True)] == [True] * 5
    assert "stop it cleanly" in crashed.fix
    approvals = {"tailrace.resolved": ",".join(held.way_out.token for held in holds[:4])}
    crashed, _, shorter, empty, foreign, unapproved = await flow.start(approvals, partitions=6)
    assert [*map(place, (crashed, shorter, empty))] == [(10, 20), (0, 20), (10, 0)]
    assert foreign is None
    assert isinstance(unapproved, Held)
    assert flow.runs(0) == flow.runs(1) == []


async def test_distributed_positions_fall_back_to_the_workers_topic_key_by_key(flow):
    """The copies are empty, so each hold quotes the position that was found."""
    flow = flow(4)
    own, workers = (flow.target, f"{flow.alias}-own"), (flow.source, f"{flow.alias}-connect")
    for partition in range(4):
        flow.write(numbered(range(9)), partition=partition)
        flow.store(8, partition, "another", workers)
    for partition in range(3):
        flow.store(1, partition, f"{flow.alias}->B.MirrorSourceConnector", workers)
    for partition, last in [(0, 5), (1, 5), (1, None)]:
        flow.store(last, partition, flow.alias, own)
    keys = {"offsets.storage.topic": own[1], "target.cluster.alias": "B"}
    *holds, unknown = await flow.start(keys, {"offset.storage.topic": workers[1]}, 4)
    assert [held.cause.split()[4] for held in holds] == ["5", "1", "1"]
    assert unknown is None


async def test_a_standalone_mirrormakers_positions_come_through_a_key(flow):
    flow = flow()
    flow.write(numbered(range(30)), numbered(range(20)))
    [held] = await flow.start()
    assert "tailrace.filled.target=append" in held.fix
    partition = {"cluster": flow.alias, "partition": 0, "topic": flow.topic}
    reply = json.dumps({"offsets": [{"partition": partition, "offset": {"offset": 9}}]}, indent=1)
    assert place(*await flow.start({"tailrace.takeover.offsets": reply})) == (20, 20)


async def test_a_growing_copy_holds_the_idle_partitions_too(flow, monkeypatch):
    flow = flow(2)
    for partition in (0, 1):
        flow.write(numbered(range(30)), numbered(range(20)), partition)
        flow.store(9, partition)
    prove = start.prove

    async def prove_while_it_copies(*arguments):
        await asyncio.to_thread(flow.write, copy=numbered([20]))
        await prove(*arguments)

    monkeypatch.setattr(start, "prove", prove_while_it_copies)
    busy, idle = await flow.start(partitions=2)
    assert "is growing" in busy.cause
    assert "is growing" in idle.cause
    assert (busy.way_out, bool(idle.way_out)) == (None, True)

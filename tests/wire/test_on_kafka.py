"""What the exactly-once protocols assume of a broker, and how a fetch notices a changed log."""

import asyncio

import pytest

from tailrace.config.clients import Client
from tailrace.core.errors import Fatal, Fenced, Transient
from tailrace.core.positions import Position, TopicPartition
from tailrace.wire import apis, log
from tailrace.wire.cluster import Cluster
from tailrace.wire.connection import Connection
from tailrace.wire.group import REBALANCE_TIMEOUT_MS, Member
from tailrace.wire.offsets import Committed, GroupOffsets
from tailrace.wire.produce import Producer
from tailrace.wire.transaction import Transaction
from tests.support import kafka as client
from tests.support.tasks import first_batch


@pytest.fixture
def tp(kafka, unique):
    topic = unique("wire")
    client.create_topic(kafka.bootstrap, topic)
    return TopicPartition(topic, 0)


@pytest.fixture
async def cluster(kafka, tp):
    with Cluster(Client((kafka.bootstrap,)), "test") as cluster:
        await cluster.await_leaders([tp])
        yield cluster


def member_of(cluster, tp):
    return Member(cluster, tp.topic, "test", 1000, 100, lambda topic: topic)


async def freeze_and_replace(cluster, tp, old):
    old._stop_heartbeats()
    new = member_of(cluster, tp)
    assert (await new.join({tp.topic: 1})).partitions == [tp]
    return new


async def test_a_frozen_owners_commit_is_refused_also_after_it_rejoins(cluster, tp):
    old, offsets = member_of(cluster, tp), GroupOffsets(cluster, tp.topic)
    stale = await old.join({tp.topic: 1})
    await (await freeze_and_replace(cluster, tp, old)).leave()
    assert (await old.join({tp.topic: 1})).partitions == [tp]
    with pytest.raises(Fenced):
        await offsets.commit(stale, {tp: Committed(5, "")})
    assert await offsets.read([tp]) == {}
    await old.leave()


async def test_after_an_outage_the_group_does_not_wait_for_a_members_old_id(
    cluster, tp, monkeypatch
):
    member = Member(cluster, tp.topic, "test", 600_000, 100, lambda topic: topic)
    old = await member.join({tp.topic: 2})
    old.spoiled = True

    async def unreachable(*_):
        raise Transient("the broker is away")

    with monkeypatch.context() as outage, pytest.raises(Transient):
        outage.setattr(cluster, "connect", unreachable)
        await member.join({tp.topic: 2})
    new = await asyncio.wait_for(member.join({tp.topic: 2}), REBALANCE_TIMEOUT_MS / 2000)
    assert new.member != old.member and len(new.partitions) == 2
    await member.leave()


async def test_a_frozen_owners_transaction_stays_invisible(kafka, cluster, tp):
    old, offsets = member_of(cluster, tp), GroupOffsets(cluster, tp.topic)
    stale = await old.join({tp.topic: 1})
    async with Transaction(cluster, tp.topic, 30_000) as transaction:
        await transaction.start()
        async with Producer(cluster, transaction) as producer:
            await log.append(producer.send, tp.topic, [(b"k", b"stale")])
            await producer.flush()
        new = await freeze_and_replace(cluster, tp, old)
        with pytest.raises(Fenced):
            await offsets.commit(stale, {tp: Committed(1, "")}, transaction)
    await log.write(cluster, tp.topic, [(b"k", b"later")])
    assert [pair async for pairs in log.read_all(cluster, tp.topic) for pair in pairs] == [
        (b"k", b"later")
    ]
    await new.leave()


async def test_a_new_owner_waits_for_the_offsets_of_an_open_transaction(cluster, tp):
    old, offsets = member_of(cluster, tp), GroupOffsets(cluster, tp.topic)
    assignment = await old.join({tp.topic: 1})
    async with Transaction(cluster, tp.topic, 30_000) as transaction:
        await transaction.start()
        await offsets.commit(assignment, {tp: Committed(8, "note")}, transaction)
        reading = asyncio.create_task(GroupOffsets(cluster, tp.topic).read([tp]))
        await asyncio.sleep(0.5)
        assert not reading.done()
        await transaction.commit()
    assert await reading == {tp: Committed(8, "note")}
    await old.leave()


@pytest.mark.parametrize(
    ("position", "message"),
    [
        (Position(9), "truncated: it was read up to offset 9, but diverges at 3"),
        (Position(9, epoch=0), "truncated: it was read up to offset 9, but diverges at 3"),
        (Position(1, topic_id="ab" * 16), "was recreated"),
    ],
)
async def test_a_position_from_another_log_is_refused(kafka, cluster, tp, position, message):
    client.produce(kafka.bootstrap, tp.topic, [b"a", b"b", b"c"])
    with pytest.raises(Fatal, match=message):
        await first_batch(cluster, tp, position)


async def test_answers_keep_their_order_when_a_leader_moves_with_a_batch_in_flight(
    kafka, cluster, tp, monkeypatch
):
    old_leader, received = cluster.leader(tp), Connection._received

    def late_from_the_old_leader(connection, frame):
        delay = 0.3 if connection.address == old_leader else 0
        asyncio.get_running_loop().call_later(delay, received, connection, frame)

    async with (
        Transaction(cluster, tp.topic, 30_000) as transaction,
        Producer(cluster, transaction) as producer,
    ):
        await transaction.start()
        await log.append(producer.send, tp.topic, [(b"", b"0")])
        await producer._until_at_most(0)
        monkeypatch.setattr(Connection, "_received", late_from_the_old_leader)
        await log.append(producer.send, tp.topic, [(b"", b"1")])
        await asyncio.sleep(0.1)
        monkeypatch.setattr(cluster, "leader", lambda _: f"localhost:{old_leader.split(':')[1]}")
        await log.append(producer.send, tp.topic, [(b"", b"2")])
        assert [written.target_offset for written in (await producer.flush())[tp]] == [0, 1, 2]


async def test_batches_behind_a_transactions_lost_first_one_keep_their_order(
    kafka, cluster, tp, monkeypatch
):
    send, produced = Connection.send, []

    def losing_the_first(connection, api, *arguments):
        if api is apis.PRODUCE:
            produced.append(api)
            if len(produced) == 1:
                lost = asyncio.get_running_loop().create_future()
                lost.set_exception(Transient("lost"))
                return lost
        return send(connection, api, *arguments)

    async with (
        Transaction(cluster, tp.topic, 30_000) as transaction,
        Producer(cluster, transaction) as producer,
    ):
        await transaction.start()
        for values in ([b"0"], [b"1", b"2", b"3"]):
            for value in values:
                await log.append(producer.send, tp.topic, [(b"", value)])
            await producer.flush()
            await transaction.commit()
            monkeypatch.setattr(Connection, "send", losing_the_first)
    await log.write(cluster, tp.topic, [(b"", b"4")])
    found = [int(value) async for pairs in log.read_all(cluster, tp.topic) for _, value in pairs]
    assert (found, len(produced) >= 7) == ([0, 1, 2, 3, 4], True)


async def test_more_offsets_than_one_batch_of_the_offsets_topic_holds_are_committed(
    kafka, cluster, tp
):
    client.grow_topic(kafka.bootstrap, tp.topic, 270)
    wanted = {TopicPartition(tp.topic, index): Committed(1, "m" * 4000) for index in range(270)}
    member, offsets = member_of(cluster, tp), GroupOffsets(cluster, tp.topic)
    await offsets.commit(await member.join({tp.topic: 270}), wanted)
    assert await offsets.read(wanted) == wanted
    await member.leave()
    client.delete_topic(kafka.bootstrap, tp.topic)


async def test_metadata_is_not_asked_of_a_broker_that_has_gone_silent(cluster, tp):
    silent = (await cluster.any_broker()).address
    cluster.brokers[99] = other = f"localhost:{silent.split(':')[1]}"
    connection = await cluster.connect(silent, "fetches")
    connection._transport.pause_reading()
    with pytest.raises(Transient, match="no answer"):
        await connection.call(apis.METADATA, {"topics": []}, timeout=0.01)
    assert (await cluster.any_broker()).address == other

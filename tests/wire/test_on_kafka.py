"""What the exactly-once protocols assume of a broker, and how a fetch notices a changed log."""

import asyncio
from contextlib import aclosing

import pytest

from tailrace.core.budget import Budget
from tailrace.core.errors import Fatal, Fenced
from tailrace.core.positions import Position, TopicPartition
from tailrace.wire import log
from tailrace.wire.cluster import Cluster
from tailrace.wire.fetch import Fetcher
from tailrace.wire.group import Member
from tailrace.wire.offsets import Committed, GroupOffsets
from tailrace.wire.produce import Producer
from tailrace.wire.transaction import Transaction
from tests.support import kafka as client


@pytest.fixture
def tp(kafka, unique):
    topic = unique("wire")
    client.create_topic(kafka.bootstrap, topic)
    return TopicPartition(topic, 0)


@pytest.fixture
async def cluster(kafka, tp):
    with Cluster([kafka.bootstrap], "test") as cluster:
        await cluster.await_leaders([tp])
        yield cluster


def member_of(cluster, tp):
    return Member(cluster, tp.topic, "test", 1000, 100, lambda topic: topic)


async def freeze_and_replace(cluster, tp, old):
    old._stop_heartbeats()
    new = member_of(cluster, tp)
    assert (await new.join({tp.topic: 1})).partitions == [tp]
    return new


async def first_batch(cluster, tp, position):
    fetcher = Fetcher(cluster, {tp: position}, Budget(1 << 20), lambda *_: False)
    async with aclosing(fetcher.batches()) as batches:
        return await anext(batches)


async def test_a_frozen_owners_commit_is_refused_also_after_it_rejoins(cluster, tp):
    old, offsets = member_of(cluster, tp), GroupOffsets(cluster, tp.topic)
    stale = await old.join({tp.topic: 1})
    await (await freeze_and_replace(cluster, tp, old)).leave()
    assert (await old.join({tp.topic: 1})).partitions == [tp]
    with pytest.raises(Fenced):
        await offsets.commit(stale, {tp: Committed(5, "")})
    assert await offsets.read([tp]) == {}
    await old.leave()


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


async def test_a_message_topic_carries_large_messages_from_its_present_end(cluster, unique):
    topic = unique("messages")
    async with log.message_topic(cluster, topic) as early:
        await early.send(b"k", b"early")
    async with log.message_topic(cluster, topic) as messages:
        await messages.send(b"k", bytes(8_000_000))
        assert await messages.receive() == [(b"k", bytes(8_000_000))]

"""What a worker's tasks would each read from Kafka is read once, and none misses any of it."""

import asyncio
from dataclasses import replace

import pytest

from tailrace.config.clients import Client
from tailrace.core.errors import Transient
from tailrace.wire import apis, messages
from tailrace.wire.cluster import Cluster
from tailrace.wire.connection import Connection
from tailrace.wire.messages import message_topic
from tests.support import kafka as client


@pytest.fixture
async def two(kafka):
    with (
        Cluster(Client((kafka.bootstrap,)), "one") as one,
        Cluster(Client((kafka.bootstrap,)), "other") as other,
    ):
        yield one, other


async def test_a_listing_is_shared_until_it_changes(kafka, two, unique, monkeypatch):
    (one, other), topic, frames, send = two, unique("listed"), [], Connection.send

    async def as_before(connection, api, request):
        frames.append(frames[0] if frames else await send(connection, api, request))
        return frames[-1]

    await asyncio.to_thread(client.create_topic, kafka.bootstrap, topic, 2)
    with monkeypatch.context() as patch:  # Other tests' topics come and go.
        patch.setattr(Connection, "send", as_before)
        assert (await one.refresh())[topic] is (await other.refresh())[topic]
    await asyncio.to_thread(client.grow_topic, kafka.bootstrap, topic, 3)
    assert len((await one.refresh())[topic].leaders) == 3
    assert len(other.topics[topic].leaders) == 2


async def test_each_hears_messages_from_its_own_start_and_outlasts_the_other(two, unique):
    (one, other), topic = two, unique("messages")
    opening = message_topic(one, topic)
    early = await opening.__aenter__()
    await early.send(b"k", b"early")
    async with message_topic(other, topic) as late:
        assert await early.receive() == [(b"k", b"early")]
        await early.send(b"k", bytes(8_000_000))
        assert await early.receive() == await late.receive() == [(b"k", bytes(8_000_000))]
        await opening.__aexit__(None, None, None)
        one.__exit__()
        await late.send(b"k", b"late")
        assert await late.receive() == [(b"k", b"late")]


async def test_only_equal_clients_share_their_fetches(two, unique, monkeypatch):
    (one, other), topic, fetching, send = two, unique("messages"), set(), Connection.send

    def noting(connection, api, *rest):
        if api is apis.FETCH:
            fetching.add(connection)
        return send(connection, api, *rest)

    monkeypatch.setattr(Connection, "send", noting)
    with Cluster(replace(one.client, id="stranger"), "") as stranger:
        async with (
            message_topic(one, topic) as first,
            message_topic(other, topic) as second,
            message_topic(stranger, topic) as third,
        ):
            await first.send(b"k", b"v")
            assert [await each.receive() for each in (first, second, third)] == [[(b"k", b"v")]] * 3
    assert [connection.closed for connection in fetching] == [True, True]


async def test_all_hear_that_the_topic_is_gone_and_can_open_it_anew(
    kafka, two, unique, monkeypatch
):
    (one, other), topic = two, unique("messages")
    monkeypatch.setattr(messages, "WATCH_SECONDS", 0.05)
    async with message_topic(one, topic) as first, message_topic(other, topic) as second:
        await asyncio.to_thread(client.delete_topic, kafka.bootstrap, topic)
        for each in (first, second, first):
            with pytest.raises(Transient, match="was deleted"):
                await each.receive()
        async with message_topic(one, topic) as again:
            await again.send(b"k", b"v")
            assert await again.receive() == [(b"k", b"v")]

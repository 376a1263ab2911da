"""Framing, however the bytes are split, and what an unreachable broker looks like."""

import asyncio
import random
import struct

import pytest

from tailrace.config.clients import Client
from tailrace.core.errors import Transient
from tailrace.wire import apis
from tailrace.wire.connection import MAX_FRAME, SHARED_BUFFER, Connection
from tailrace.wire.prefix import Prefix

REQUEST = {"group": "g", "member": "m"}


class Transport:
    def writelines(self, buffers):
        pass

    def abort(self):
        pass


def connected():
    connection = unopened("broker:1")
    connection.connection_made(Transport())
    connection.versions = {apis.LEAVE_GROUP.key: (0, 5)}
    return connection


def unopened(address):
    return Connection(address, Client((address,)), "test", Prefix())


def arrive(connection, data, rng):
    while data:
        buffer = connection.get_buffer(-1)
        size = min(len(buffer), len(data), rng.choice([1, 3, 100, 10**6]))
        buffer[:size], data = data[:size], data[size:]
        connection.buffer_updated(size)


@pytest.mark.parametrize("seed", range(30))
async def test_frames_arrive_whole_and_in_order(seed):
    rng, connection = random.Random(seed), connected()
    sizes = rng.choices([0, 9, 5000, *range(SHARED_BUFFER - 10, SHARED_BUFFER), 70_000], k=12)
    frames = [struct.pack(">i", n) + rng.randbytes(size) for n, size in enumerate(sizes, 1)]
    responses = [connection.send(apis.LEAVE_GROUP, REQUEST) for _ in frames]
    arrive(connection, b"".join(struct.pack(">i", len(frame)) + frame for frame in frames), rng)
    assert [bytes(response.result()) for response in responses] == frames


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (struct.pack(">i", MAX_FRAME + 1), "past the limit"),
        (struct.pack(">ii", 4, 7), "no request"),
    ],
)
async def test_a_wrong_frame_closes_the_connection(data, cause):
    connection = connected()
    response = connection.send(apis.LEAVE_GROUP, REQUEST)
    arrive(connection, data, random.Random(0))
    with pytest.raises(Transient, match=cause):
        await response


async def test_a_silent_broker_times_out():
    with pytest.raises(Transient, match="no answer to LeaveGroup"):
        await connected().send(apis.LEAVE_GROUP, REQUEST, timeout=0.01)


async def test_a_port_that_hangs_up_or_is_closed_is_named():
    server = await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", 0)
    address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    with pytest.raises(Transient, match=f"{address}: it hung up"):
        await unopened(address).open(None)
    server.close()
    with pytest.raises(Transient, match=f"{address}: Connection refused"):
        await unopened(address).open(None)

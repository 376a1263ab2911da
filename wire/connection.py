"""One connection to a broker.

aiokafka opens it, which covers TLS, SASL and version discovery. Its framing copies every byte
several times, so the socket is then handed to a protocol that reads each frame in place. This is
the only use of aiokafka's private attributes.
"""

import asyncio
import os
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
from aiokafka.conn import AIOKafkaConnection
from aiokafka.errors import KafkaError

from tailrace.core.errors import Fatal, Transient
from tailrace.wire.schema import INT32, Api

CONNECT_TIMEOUT = 5.0
REQUEST_TIMEOUT = 30.0
MAX_FRAME = 256 << 20
#: Frames up to this size arrive through a shared buffer, several to a system call.
SHARED_BUFFER = 16 << 10


class Connection(asyncio.BufferedProtocol):
    def __init__(
        self, address: str, client_id: str, transport: Any, versions: Mapping[int, tuple[int, int]]
    ) -> None:
        self.address = address
        self.closed = False
        self.timed_out = False
        self._client_id = client_id
        self._transport = transport
        self._versions = versions
        self._correlation = 0
        self._waiting: deque[tuple[int, asyncio.Future[memoryview], asyncio.TimerHandle]] = deque()
        self._shared = self._buffer = memoryview(bytearray(SHARED_BUFFER))
        self._filled = 0

    @classmethod
    async def open(cls, address: str, client_id: str) -> "Connection":
        host, _, port = address.rpartition(":")
        opener = AIOKafkaConnection(host.strip("[]"), int(port), client_id=client_id)
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                _, writer = await opener.connect()
        except TimeoutError:
            raise Transient(f"cannot reach Kafka at {address}: no answer") from None
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise Transient(f"cannot reach Kafka at {address}: {cause}") from None
        except KafkaError:
            raise Transient(
                f"cannot reach Kafka at {address}: it hung up at once."
                " Is it starting, or does this port need TLS?"
            ) from None
        connection = cls(address, client_id, writer.transport, opener._versions)
        opener._read_task.cancel()
        opener._reader = None
        # A stream writer closes its transport when it is collected.
        connection._writer = writer  # type: ignore[attr-defined]
        writer.transport.set_protocol(connection)
        return connection

    def version(self, api: Api) -> int | None:
        """The newest version that both sides speak."""
        oldest, newest = self._versions.get(api.key, (0, -1))
        version = min(newest, api.versions[-1])
        return version if version >= max(oldest, api.versions[0]) else None

    def send(
        self, api: Api, request: Mapping[str, Any], timeout: float = REQUEST_TIMEOUT
    ) -> asyncio.Future[memoryview]:
        """Write a request now. Responses come in the order of their requests."""
        version = self.version(api)
        if version is None:
            raise Fatal(f"Kafka at {self.address} has no usable version of {api.name}")
        if self.closed:
            raise Transient(f"lost the connection to Kafka at {self.address}")
        self._correlation = (self._correlation + 1) % 2**31
        frame = api.encode(version, self._correlation, self._client_id, request)
        self._transport.writelines(frame)
        loop = asyncio.get_running_loop()
        response: asyncio.Future[memoryview] = loop.create_future()
        timer = loop.call_later(timeout, self._time_out, api, timeout)
        self._waiting.append((self._correlation, response, timer))
        return response

    def decode(self, api: Api, frame: memoryview) -> Any:
        return api.decode(self.version(api) or 0, frame)

    async def call(
        self, api: Api, request: Mapping[str, Any], timeout: float = REQUEST_TIMEOUT
    ) -> Any:
        return self.decode(api, await self.send(api, request, timeout))

    def close(self, cause: str = "closed") -> None:
        self.closed = True
        self._transport.abort()
        while self._waiting:
            _, response, timer = self._waiting.popleft()
            timer.cancel()
            if not response.done():
                response.set_exception(
                    Transient(f"lost the connection to Kafka at {self.address}: {cause}")
                )
                response.exception()  # Its sender may have gone: that is not worth a warning.

    def _time_out(self, api: Api, timeout: float) -> None:
        self.timed_out = True
        self.close(f"no answer to {api.name} in {timeout:.0f} s")

    def connection_lost(self, error: Exception | None) -> None:
        self.close(str(error or "the broker hung up"))

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer[self._filled :]

    def buffer_updated(self, nbytes: int) -> None:
        self._filled += nbytes
        if self._buffer is self._shared:
            self._split_shared()
        elif self._filled == len(self._buffer):
            frame, self._buffer, self._filled = self._buffer, self._shared, 0
            self._received(frame)

    def _split_shared(self) -> None:
        data = self._shared[: self._filled]
        while len(data) >= 4:
            (size,) = INT32.unpack_from(data)
            if not 4 <= size <= MAX_FRAME:
                self.close(f"a response of {size} bytes is past the limit of {MAX_FRAME}")
                return
            if size + 4 > SHARED_BUFFER:
                self._buffer, data = np.empty(size, np.uint8).data, data[4:]
                break
            if size + 4 > len(data):
                break
            self._received(memoryview(bytes(data[4 : size + 4])))
            data = data[size + 4 :]
        self._buffer[: len(data)] = data
        self._filled = len(data)

    def _received(self, frame: memoryview) -> None:
        if not self._waiting or self._waiting[0][0] != INT32.unpack_from(frame)[0]:
            self.close("a response matches no request")
            return
        _, response, timer = self._waiting.popleft()
        timer.cancel()
        if not response.done():
            response.set_result(frame)

"""One connection to a broker: TLS, the SASL session, and frames that are read in place."""

import asyncio
import math
import os
import ssl
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from tailrace.config.clients import Client
from tailrace.core.errors import Fatal, TailraceError, Transient
from tailrace.wire import apis
from tailrace.wire.codes import Refused
from tailrace.wire.login import log_in
from tailrace.wire.prefix import Prefix
from tailrace.wire.schema import INT32, Api

MAX_FRAME = 256 << 20
#: Frames up to this size arrive through a shared buffer, several to a system call.
SHARED_BUFFER = 16 << 10
#: A SASL session is renewed after this part of it, and at least this long before its end.
RENEW_AFTER, RENEWAL_MARGIN = 0.8, 1.0
#: Brokers allow one renewal a second.
RENEWAL_PAUSE = 1.05
TELLING_ANSWERS = 8
TLS_ALERT = b"\x15\x03"

Response = asyncio.Future[memoryview]


class Connection(asyncio.BufferedProtocol):
    def __init__(self, address: str, client: Client, client_id: str, prefix: Prefix) -> None:
        self.address = address
        self.closed = False
        self.timed_out = False
        #: The seconds that the quickest answer took, or 0 until there have been enough to tell.
        self.round_trip = 0.0
        self._quickest = math.inf
        #: The oldest and newest version of each request that the broker speaks.
        self.versions = {apis.API_VERSIONS.key: (0, 0)}
        self._client = client
        self._client_id = client_id
        self._prefix = prefix
        self._transport: Any = None
        self._correlation = self._answered = 0
        self._waiting: deque[tuple[int, Response, asyncio.TimerHandle, float]] = deque()
        self._failure: TailraceError | None = None
        self._logged_in_at = self._renew_at = math.inf
        self._renewal: asyncio.Task[None] | None = None
        self._held: list[tuple[Api, Mapping[str, Any], float | None, Response]] = []
        self._shared = self._buffer = memoryview(bytearray(SHARED_BUFFER))
        self._filled = 0

    async def open(self, tls: ssl.SSLContext | None) -> None:
        """Raises `Refused` for a certificate or a login, and `Transient` for the rest."""
        try:
            await self._dial(tls)
            if self._client.login:
                await self._log_in()
        except BaseException:
            self.close()
            raise

    def version(self, api: Api) -> int | None:
        """The newest version that both sides speak."""
        oldest, newest = self.versions.get(api.key, (0, -1))
        version = min(newest, api.versions[-1])
        return version if version >= max(oldest, api.versions[0]) else None

    def send(self, api: Api, request: Mapping[str, Any], timeout: float | None = None) -> Response:
        """Requests are written in the order of these calls, and responses come in that order."""
        response = self._admit(api)
        if self._renewal or time.monotonic() >= self._renew_at:
            self._held.append((api, request, timeout, response))
            self._renewal = self._renewal or asyncio.create_task(self._renew())
        else:
            self._write(api, request, timeout, response)
        return response

    def decode(self, api: Api, frame: memoryview) -> Any:
        return api.decode(self.version(api) or 0, frame, self._prefix)

    async def call(self, api: Api, request: Mapping[str, Any], timeout: float | None = None) -> Any:
        return self.decode(api, await self.send(api, request, timeout))

    def close(self, cause: str = "closed") -> None:
        self._fail(Transient(f"lost the connection to Kafka at {self.address}: {cause}"))

    async def _dial(self, tls: ssl.SSLContext | None) -> None:
        host, _, port = self.address.rpartition(":")
        loop, failed = asyncio.get_running_loop(), f"cannot reach Kafka at {self.address}"
        try:
            async with asyncio.timeout(self._client.connect_timeout):
                await loop.create_connection(lambda: self, host.strip("[]"), int(port), ssl=tls)
                offered = (await self._call_now(apis.API_VERSIONS, {})).apis
        except TimeoutError:
            raise Transient(f"{failed}: no answer") from None
        except ssl.SSLCertVerificationError as error:
            raise Refused(f"{failed}: its certificate is refused: {error.verify_message}") from None
        except (ssl.SSLError, ConnectionResetError, BrokenPipeError) as error:
            raise self._hang_up(error) from None
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise Transient(f"{failed}: {cause}") from None
        self.versions = {api.key: (api.oldest, api.newest) for api in offered}

    async def _log_in(self) -> None:
        assert self._client.login
        began = time.monotonic()
        lifetime = await log_in(self._call_now, self._client.login, self.address)
        usable = min(lifetime * RENEW_AFTER, lifetime - RENEWAL_MARGIN) if lifetime else math.inf
        self._logged_in_at, self._renew_at = time.monotonic(), began + usable

    async def _renew(self) -> None:
        """On this connection, since on a new one writes could overtake those under way."""
        try:
            await asyncio.sleep(self._logged_in_at + RENEWAL_PAUSE - time.monotonic())
            await self._log_in()
            while self._held:
                self._write(*self._held[0])
                del self._held[0]
        except Exception as error:
            self.close(str(error))
        self._renewal = None

    async def _call_now(self, api: Api, request: Mapping[str, Any]) -> Any:
        response = self._admit(api)
        self._write(api, request, None, response)
        return self.decode(api, await response)

    def _admit(self, api: Api) -> Response:
        if self.version(api) is None:
            raise Fatal(f"Kafka at {self.address} has no usable version of {api.name}")
        if self._failure:
            raise type(self._failure)(str(self._failure))
        return asyncio.get_running_loop().create_future()

    def _write(
        self, api: Api, request: Mapping[str, Any], timeout: float | None, response: Response
    ) -> None:
        self._correlation = (self._correlation + 1) % 2**31
        version, timeout = self.version(api) or 0, timeout or self._client.request_timeout
        frame = api.encode(version, self._correlation, self._client_id, request, self._prefix)
        self._transport.writelines(frame)
        timer = asyncio.get_running_loop().call_later(timeout, self._time_out, api, timeout)
        self._waiting.append((self._correlation, response, timer, time.monotonic()))

    def _fail(self, failure: TailraceError) -> None:
        if self.closed:
            return
        self.closed, self._failure = True, failure
        if self._transport:
            self._transport.abort()
        for _, _, timer, _ in self._waiting:
            timer.cancel()
        for response in [*(sent[1] for sent in self._waiting), *(held[3] for held in self._held)]:
            if not response.done():
                response.set_exception(type(failure)(str(failure)))
                response.exception()  # Its sender may have gone: that is not worth a warning.
        self._waiting.clear()
        self._held.clear()

    def _time_out(self, api: Api, timeout: float) -> None:
        self.timed_out = True
        self.close(f"no answer to {api.name} in {timeout:.0f} s")

    def _hang_up(self, error: Exception | None) -> TailraceError:
        """Why a broker would hang up before its first answer."""
        failed = f"cannot reach Kafka at {self.address}"
        reason = getattr(error, "reason", None) or ""
        if "CERTIFICATE" in reason or "UNKNOWN_CA" in reason:
            return Refused(f"{failed}: it needs a client certificate that it trusts ({reason})")
        if reason and "EOF" not in reason:
            needs = "a client certificate, or another version or cipher"
            return Transient(f"{failed}: TLS has failed ({reason}). Does it need {needs}?")
        guess = "does this port need TLS"
        if self._client.tls is not None:
            guess = "does it refuse the client certificate"
            guess = guess if self._transport else "is this port without TLS"
        return Transient(f"{failed}: it hung up at once. Is it starting, or {guess}?")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def connection_lost(self, error: Exception | None) -> None:
        if not self._answered:
            self._fail(self._hang_up(error))
        elif self._answered == 1 and self._waiting and not self._client.login:
            self.close("it hung up at the first request. Does this port need SASL?")
        else:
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
            if not self._answered and data[:2] == TLS_ALERT:
                self._fail(Refused(f"Kafka at {self.address} needs TLS: set security.protocol"))
                return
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
        self._answered += 1
        _, response, timer, sent_at = self._waiting.popleft()
        self._quickest = min(self._quickest, time.monotonic() - sent_at)
        if self._answered >= TELLING_ANSWERS:
            self.round_trip = self._quickest
        timer.cancel()
        if not response.done():
            response.set_result(frame)

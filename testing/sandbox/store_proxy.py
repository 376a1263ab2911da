"""An HTTP proxy before an S3 store, which can fail any request."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Literal, Self

import aiohttp
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from yarl import URL

from tailrace.testing.sandbox.server import HOST

#: A tuple is a status, and S3's code for the error.
Answer = web.Response | Literal["hang up", "break off", "lose answer"] | tuple[int, str | None]

_OF_ONE_HOP = {"expect", "transfer-encoding", "connection"}


class StoreProxy:
    """`answer` may reply in the store's place. It acts before its own is lost or breaks off."""

    def __init__(self, upstream: str) -> None:
        self.upstream = upstream
        self.answer: Callable[[web.BaseRequest], Answer | None] = lambda request: None

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[Self]:
        async with (
            aiohttp.ClientSession(
                skip_auto_headers=["Content-Type", "Accept-Encoding"], auto_decompress=False
            ) as self._session,
            RawTestServer(self._handle, host=HOST) as server,
        ):
            self.endpoint = f"http://{HOST}:{server.port}"
            yield self

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        if request.headers.get("Expect"):
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = await self._receive(request)
        answer = self.answer(request) or None
        if isinstance(answer, web.Response):
            return answer
        if isinstance(answer, tuple):
            status, code = answer
            text = f"<Error><Code>{code}</Code></Error>"
            if body.startswith(b"Action="):
                text = f"<ErrorResponse>{text}</ErrorResponse>"
            return web.Response(status=status, text=code and text)
        reply = web.Response() if answer == "hang up" else await self._forward(request, body)
        if answer and request.transport:
            if answer == "break off":
                request.transport.write(_first_half(reply))
                request.transport.close()
            else:
                request.transport.abort()
        return reply

    async def _receive(self, request: web.BaseRequest) -> bytes:
        return await request.content.read()

    async def _forward(self, request: web.BaseRequest, body: bytes) -> web.Response:
        url = URL(self.upstream + request.rel_url.raw_path_qs, encoded=True)
        sent = {k: v for k, v in request.headers.items() if k.lower() not in _OF_ONE_HOP}
        async with self._session.request(request.method, url, headers=sent, data=body) as reply:
            kept = {k: v for k, v in reply.headers.items() if k.lower() not in _OF_ONE_HOP}
            return web.Response(status=reply.status, headers=kept, body=await reply.read())


def _first_half(reply: web.Response) -> bytes:
    """Its true head, and half of its body."""
    assert isinstance(reply.body, bytes)
    headers = "".join(f"{name}: {value}\r\n" for name, value in reply.headers.items())
    head = f"HTTP/1.1 {reply.status} {reply.reason}\r\n{headers}\r\n"
    return head.encode() + reply.body[: len(reply.body) // 2]

"""What stands in front of a Schema Registry: checks of credentials, TLS, and faults."""

from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web
from yarl import URL


class Gateway:
    """Forwards each request, unless the coroutine function `intercept` answers it."""

    def __init__(self, target):
        self.target = target
        self.url = None
        self.intercept = None
        self.requests = []

    async def handle(self, request):
        self.requests.append(request)
        if self.intercept and (answer := await self.intercept(request)) is not None:
            return answer
        url = URL(self.target + request.rel_url.raw_path_qs, encoded=True)
        async with aiohttp.request("GET", url) as answer:
            body = await answer.read()
            return web.Response(status=answer.status, body=body, content_type=answer.content_type)


@asynccontextmanager
async def gateway_to(target, tls=None):
    gateway = Gateway(target)
    runner = web.ServerRunner(web.Server(gateway.handle, handler_cancellation=True))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        gateway.url = f"http{'s' if tls else ''}://127.0.0.1:{runner.addresses[0][1]}"
        yield gateway
    finally:
        await runner.cleanup()


def answering(status, body="", **options):
    async def intercept(_request):
        if isinstance(body, str):
            return web.Response(status=status, text=body, **options)
        return web.json_response(body, status=status, **options)

    return intercept


def requiring(headers):
    async def intercept(request):
        if any(request.headers.get(name) != value for name, value in headers.items()):
            echo = {"error_code": 401, "message": str(dict(request.headers))}
            return web.json_response(echo, status=401)
        return None

    return intercept

"""Saving a cluster, and rebuilding it. Both replies are a line of JSON for each step."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import orjson
from aiohttp import web
from pydantic import BaseModel

from tailrace.app.routes import Route, body_as, is_dry_run
from tailrace.app.schemas import BOOLEAN, INTEGER, OBJECT, Schema, list_of, record
from tailrace.config.export import MARK, MAX_PART_BYTES, require_export
from tailrace.core.compute import compute
from tailrace.core.concurrency import beside
from tailrace.core.errors import InvalidConfig, TailraceError
from tailrace.service.connectors import Connectors
from tailrace.service.export import Emit, export
from tailrace.service.export_format import Item
from tailrace.service.rebuild import Options, Rebuild
from tailrace.service.status import Json
from tailrace.tables.cluster import Cluster

#: An empty object is sent so often, lest the client or a proxy give up.
KEEP_ALIVE_SECONDS = 10
_OPTIONS = {"allow_repeats?": BOOLEAN, "stopped?": BOOLEAN}
ORDER = Schema("Rebuild", record({MARK: INTEGER, "items": list_of(OBJECT), **_OPTIONS}))


class _Format(BaseModel):
    tailrace_export: int


class _Order(_Format, extra="forbid"):
    items: list[Item]
    allow_repeats: bool = False
    stopped: bool = False


def _order_in(body: bytes) -> _Order:
    require_export(body_as(_Format, body).model_dump())
    order = body_as(_Order, body)
    if len({item.row_name for item in order.items}) < len(order.items):
        raise InvalidConfig({"items": "name something twice"})
    return order


async def _streamed(
    request: web.Request, work: Callable[[Emit], Awaitable[None]]
) -> web.StreamResponse:
    """The last line is `{"done": true}`, or an `error`."""
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
    writing = asyncio.Lock()

    async def emit(line: Json) -> None:
        async with writing:
            await response.write(orjson.dumps(line) + b"\n")

    async def keep_alive() -> None:
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            await emit({})

    async def work_and_end() -> None:
        try:
            await work(emit)
        except (TailraceError, TimeoutError) as error:
            await emit({"error": str(error) or "Kafka does not answer"})
        else:
            await emit({"done": True})

    with suppress(ConnectionError):
        await response.prepare(request)
        await beside(work_and_end(), keep_alive())
    return response


def routes(cluster: Cluster, connectors: Connectors) -> list[Route]:
    async def get_export(request: web.Request) -> web.StreamResponse:
        return await _streamed(request, partial(export, cluster))

    async def post_rebuild(request: web.Request) -> web.StreamResponse:
        dry_run = is_dry_run(request)
        order = await compute(_order_in, await request.clone(client_max_size=MAX_PART_BYTES).read())
        rebuild = Rebuild(cluster, connectors, Options(dry_run, order.allow_repeats, order.stopped))
        return await _streamed(request, partial(rebuild.run, order.items))

    return [
        Route(
            "GET",
            "/export",
            get_export,
            "Give all that a rebuild needs",
            reads=False,
            replies={200: "Lines"},
        ),
        Route(
            "POST",
            "/rebuild",
            post_rebuild,
            "Make again what an export holds",
            body=ORDER,
            query=["dryRun"],
            replies={200: "Lines"},
            max_bytes=MAX_PART_BYTES,
        ),
    ]

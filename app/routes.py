"""What the API's routes share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from tailrace.app.schemas import Schema

CONNECTOR = "/connectors/{name:[^/]+}"
#: For `Route.replies`.
ACCEPTED: Mapping[int, str | None] = {202: None}
DONE: Mapping[int, str | None] = {204: None}


class Route(NamedTuple):
    method: str
    path: str
    handler: Handler
    #: For the OpenAPI document, as are `body`, `query` and `replies`.
    summary: str = ""
    #: Whether the read-only token may call it. By default it may call a GET, so one that shows
    #: what records hold must say False.
    reads: bool | None = None
    #: If it takes a body: a `Schema`, or the name of one in `connect_schemas`, such as "Object".
    body: Schema | str | None = None
    query: Sequence[str] = ()
    #: Its own statuses, each with its schema, or None if it has no body.
    replies: Mapping[int, Schema | str | None] = {200: "Object"}

    @property
    def only_reads(self) -> bool:
        return self.method == "GET" if self.reads is None else self.reads


class Dialect(NamedTuple):
    """Another API on the same port, behind the same guard, with errors in a format of its own."""

    #: What its paths start with, such as "/managed-kafka/". Unknown ones get its errors too.
    prefixes: tuple[str, ...]
    #: With whole paths.
    routes: Sequence[Route]
    #: Makes a reply of the status and message that Connect's API would give, and their cause.
    error: Callable[[int, str, Exception], web.Response]


def json_reply(body: Any, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(body), status=status, content_type="application/json")


def connector_name(request: web.Request) -> str:
    return request.match_info["name"].strip()


def query_flag(request: web.Request, name: str, default: str = "false") -> bool:
    value = request.query.get(name, default).lower()
    if value not in ("true", "false"):
        raise web.HTTPBadRequest(text=f"{name} must be true or false")
    return value == "true"

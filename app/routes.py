"""What the API's routes share."""

from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from typing import Any, NamedTuple, TypeVar

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ValidationError

from tailrace.app.schemas import Schema
from tailrace.config.files import MAX_CONFIG_BYTES, flatten, parse_json, without_nulls
from tailrace.config.shapes import problems_in
from tailrace.core.errors import InvalidConfig

M = TypeVar("M", bound=BaseModel)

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
    #: Of its body. To read more than the default, the handler must clone the request.
    max_bytes: int = MAX_CONFIG_BYTES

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


async def options_in_body(request: web.Request, verb: str) -> dict[str, str]:
    """An option that was ignored, such as a dry run, could do harm."""
    if request.query:
        raise web.HTTPBadRequest(text=f"{verb} takes its options in the body")
    return without_nulls(flatten(parse_json((await request.read()).strip() or b"{}")))


async def stream_lines(
    request: web.Request, lines: AsyncGenerator[Any, None]
) -> web.StreamResponse:
    """JSON, for as long as the caller listens. A fault before the first line is a refusal."""
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
    async with aclosing(lines):
        async for line in lines:
            try:
                await response.prepare(request)
                await response.write(orjson.dumps(line) + b"\n")
            except ConnectionError:
                break
    return response


def is_dry_run(request: web.Request) -> bool:
    """Strictly, since a misspelt dry run would be a real one."""
    for name in request.query:
        if name != "dryRun" and "dry" in name.lower():
            raise web.HTTPBadRequest(text=f"{name}: did you mean dryRun?")
    return query_flag(request, "dryRun")


def body_as(model: type[M], body: bytes) -> M:
    """Raises `InvalidConfig`, which names the fields at fault and quotes no value."""
    try:
        return model.model_validate_json(body.removeprefix(BOM_UTF8).strip() or b"{}", strict=True)
    except ValidationError as error:
        raise InvalidConfig(problems_in(error)) from None

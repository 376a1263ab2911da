"""What the API's routes share."""

from typing import Any

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

CONNECTOR = "/connectors/{name:[^/]+}"
#: A method, a path and its handler.
Route = tuple[str, str, Handler]


def json_reply(body: Any, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(body), status=status, content_type="application/json")


def connector_name(request: web.Request) -> str:
    return request.match_info["name"].strip()


def query_flag(request: web.Request, name: str, default: str = "false") -> bool:
    value = request.query.get(name, default).lower()
    if value not in ("true", "false"):
        raise web.HTTPBadRequest(text=f"{name} must be true or false")
    return value == "true"

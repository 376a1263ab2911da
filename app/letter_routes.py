"""The routes for a connector's dead letters."""

from aiohttp import web

from tailrace.app.routes import CONNECTOR, Route, connector_name, json_reply
from tailrace.service import repairs
from tailrace.service.connectors import Connectors
from tailrace.service.letters import MAX_PAGE, letter_box, parse_cursor


def routes(connectors: Connectors) -> list[Route]:
    async def list_page(request: web.Request) -> web.Response:
        limit = request.query.get("limit", "100")
        if not (limit.isdecimal() and len(limit) < 10 and 0 < int(limit) <= MAX_PAGE):
            raise web.HTTPBadRequest(text=f"limit must be from 1 to {MAX_PAGE}")
        cursor = parse_cursor(request.query["from"]) if "from" in request.query else None
        async with letter_box(await connectors.plan(connector_name(request))) as box:
            return json_reply(await box.page(cursor, int(limit)))

    async def replay(request: web.Request) -> web.Response:
        return json_reply(await repairs.replay(connectors, connector_name(request)), 202)

    path = CONNECTOR + "/dead-letters"
    return [
        Route("GET", path, list_page, "List dead letters", reads=False, query=["from", "limit"]),
        Route("POST", path + "/replay", replay, "Replay dead letters", replies={202: "Object"}),
    ]

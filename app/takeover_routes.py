"""The routes for going on from a Java connector, and for handing back to it."""

from aiohttp import web

from tailrace.app.routes import CONNECTOR, Route, connector_name, json_reply
from tailrace.service.connectors import Connectors
from tailrace.service.handback import hand_back
from tailrace.service.iceberg_takeover import check_takeover


def routes(connectors: Connectors) -> list[Route]:
    async def handback(request: web.Request) -> web.Response:
        # An option that was ignored, such as a dry run, would stop a mirror by surprise.
        if request.query or (await request.read()).strip() not in (b"", b"{}"):
            raise web.HTTPBadRequest(text="handback takes no parameters and no body")
        return json_reply(await hand_back(connectors, connector_name(request)))

    async def takeover(request: web.Request) -> web.Response:
        return json_reply(await check_takeover(await connectors.plan(connector_name(request))))

    return [
        Route("POST", CONNECTOR + "/handback", handback, "Hand a mirror back to MirrorMaker 2"),
        Route("GET", CONNECTOR + "/takeover", takeover, "Say whether the Java sink has drained"),
    ]

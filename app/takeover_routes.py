"""The routes for handing a mirror back to MirrorMaker 2."""

from aiohttp import web

from tailrace.app.routes import CONNECTOR, Route, connector_name, json_reply
from tailrace.service.connectors import Connectors
from tailrace.service.handback import hand_back


def routes(connectors: Connectors) -> list[Route]:
    async def handback(request: web.Request) -> web.Response:
        # An option that was ignored, such as a dry run, would stop a mirror by surprise.
        if request.query or (await request.read()).strip() not in (b"", b"{}"):
            raise web.HTTPBadRequest(text="handback takes no parameters and no body")
        return json_reply(await hand_back(connectors, connector_name(request)))

    return [("POST", CONNECTOR + "/handback", handback)]

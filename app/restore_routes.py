"""The route that restores a backup, for as long as its caller listens."""

from aiohttp import web

from tailrace.app.routes import CONNECTOR, Route, connector_name, options_in_body, stream_lines
from tailrace.service.connectors import Connectors
from tailrace.service.restore import restore


def routes(connectors: Connectors) -> list[Route]:
    async def post_restore(request: web.Request) -> web.StreamResponse:
        options = await options_in_body(request, "restore")
        plan = await connectors.plan(connector_name(request))
        return await stream_lines(request, restore(plan, options))

    return [
        Route(
            "POST",
            CONNECTOR + "/restore",
            post_restore,
            "Restore a backup",
            body="Changes",
            replies={200: "Lines"},
        )
    ]

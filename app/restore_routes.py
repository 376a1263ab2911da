"""The route that restores a backup, for as long as its caller listens."""

from contextlib import aclosing, suppress

import orjson
from aiohttp import web

from tailrace.app.routes import CONNECTOR, Route, connector_name
from tailrace.config.files import flatten, parse_json, without_nulls
from tailrace.service.connectors import Connectors
from tailrace.service.restore import restore


def routes(connectors: Connectors) -> list[Route]:
    async def post_restore(request: web.Request) -> web.StreamResponse:
        # An option that was ignored, such as a dry run, would write records by surprise.
        if request.query:
            raise web.HTTPBadRequest(text="restore takes its options in the body")
        options = without_nulls(flatten(parse_json((await request.read()).strip() or b"{}")))
        reports = restore(await connectors.plan(connector_name(request)), options)
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        with suppress(ConnectionError):
            await response.prepare(request)
            async with aclosing(reports):
                async for report in reports:
                    await response.write(orjson.dumps(report) + b"\n")
        return response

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

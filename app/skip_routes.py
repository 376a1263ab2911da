"""Going past a stuck record."""

from aiohttp import web

from tailrace.app.partition_routes import choice_in
from tailrace.app.routes import CONNECTOR, Route, connector_name, json_reply, query_flag
from tailrace.service import repairs
from tailrace.service.connectors import Connectors
from tailrace.tables.cluster import Cluster

PARAMETERS = ("topic", "partition", "offset", "dryRun")


def routes(cluster: Cluster, connectors: Connectors) -> list[Route]:
    async def skip(request: web.Request) -> web.Response:
        dry_run = query_flag(request, "dryRun")
        choice = await choice_in(request, "skip", PARAMETERS)
        reply = await repairs.skip(cluster, connector_name(request), choice, dry_run=dry_run)
        return json_reply(reply, 200 if dry_run else 202)

    summary, replies = "Dead-letter a stuck record, and go on", {200: "Object", 202: "Object"}
    return [Route("POST", CONNECTOR + "/skip", skip, summary, query=PARAMETERS, replies=replies)]

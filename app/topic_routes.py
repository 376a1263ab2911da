"""The routes for the topics that a connector has used."""

from aiohttp import web

from tailrace.app.routes import ACCEPTED, CONNECTOR, Route, connector_name, json_reply
from tailrace.app.schemas import TEXT, Schema, list_of, map_of, record
from tailrace.service.connectors import Connectors
from tailrace.service.used_topics import reset_topics, used_topics
from tailrace.tables.cluster import Cluster

TOPICS = Schema("Topics", map_of(record({"topics": list_of(TEXT)})))


def routes(cluster: Cluster, connectors: Connectors) -> list[Route]:
    async def show(request: web.Request) -> web.Response:
        return json_reply(used_topics(cluster, connector_name(request)))

    async def reset(request: web.Request) -> web.Response:
        await reset_topics(cluster, connectors, connector_name(request))
        return web.Response(status=202)

    path = CONNECTOR + "/topics"
    return [
        Route("GET", path, show, "List the topics that it has used", replies={200: TOPICS}),
        Route("PUT", path + "/reset", reset, "Forget the topics so far", replies=ACCEPTED),
    ]

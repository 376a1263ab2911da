"""The routes for the lag and the faults of a mirror's partitions."""

from aiohttp import web

from tailrace.app.routes import CONNECTOR, Route, connector_name, json_reply, query_flag
from tailrace.service import repairs
from tailrace.service.connectors import Connectors
from tailrace.service.holds import Choice
from tailrace.service.lag import connector_lag
from tailrace.tables.cluster import Cluster

RESOLVE_PARAMETERS = ("topic", "partition", "all", "dryRun")


def routes(cluster: Cluster, connectors: Connectors) -> list[Route]:
    async def lag(request: web.Request) -> web.Response:
        topic = request.query.get("topic")
        return json_reply(await connector_lag(connectors, connector_name(request), topic))

    async def holds(request: web.Request) -> web.Response:
        return json_reply(await connectors.holds(connector_name(request)))

    async def resolve(request: web.Request) -> web.Response:
        dry_run = query_flag(request, "dryRun")
        choice = await _choice(request)
        reply = await repairs.resolve(cluster, connector_name(request), choice, dry_run=dry_run)
        return json_reply(reply, 200 if dry_run else 202)

    return [
        Route("GET", CONNECTOR + "/lag", lag, "Show each partition's lag", query=["topic"]),
        Route("GET", CONNECTOR + "/holds", holds, "List the held partitions"),
        Route(
            "POST",
            CONNECTOR + "/resolve",
            resolve,
            "Approve the ways out of holds",
            query=RESOLVE_PARAMETERS,
            replies={200: "Object", 202: "Object"},
        ),
    ]


async def _choice(request: web.Request) -> Choice:
    """Strictly, since a misspelt partition or dry run would approve more than was meant."""
    query = request.query
    is_odd = len(set(query).intersection(RESOLVE_PARAMETERS)) < len(query)
    if is_odd or (await request.read()).strip() not in (b"", b"{}"):
        names = ", ".join(RESOLVE_PARAMETERS)
        raise web.HTTPBadRequest(text=f"resolve takes no body, and only {names}, each once")
    topic, partition = query.get("topic"), query.get("partition")
    if query_flag(request, "all") == (topic is not None) or topic == "":
        raise web.HTTPBadRequest(text="give either a topic or all=true")
    if partition is None:
        return Choice(topic)
    if topic is None or not (partition.isdecimal() and len(partition) < 11):
        raise web.HTTPBadRequest(text="partition must be a number from 0 up, beside a topic")
    return Choice(topic, int(partition))

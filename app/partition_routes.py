"""The routes for the lag and the faults of a connector's partitions."""

from collections.abc import Sequence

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
        choice = await choice_in(request, "resolve", RESOLVE_PARAMETERS)
        if query_flag(request, "all") == (choice.topic is not None):
            raise web.HTTPBadRequest(text="give either a topic or all=true")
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


async def choice_in(request: web.Request, verb: str, parameters: Sequence[str]) -> Choice:
    """Strictly, since a misspelt partition or dry run would approve more than was meant."""
    query = request.query
    is_odd = len(set(query).intersection(parameters)) < len(query)
    if is_odd or (await request.read()).strip() not in (b"", b"{}"):
        names = ", ".join(parameters)
        raise web.HTTPBadRequest(text=f"{verb} takes no body, and only {names}, each once")
    if query.get("topic") == "":
        raise web.HTTPBadRequest(text="topic is empty")
    numbers = {}
    for name, wider, digits in (("partition", "topic", 10), ("offset", "partition", 18)):
        if (text := query.get(name)) is None:
            continue
        if wider not in query or not (text.isdecimal() and len(text) <= digits):
            raise web.HTTPBadRequest(text=f"{name} must be a number from 0 up, beside a {wider}")
        numbers[name] = int(text)
    return Choice(query.get("topic"), **numbers)

"""The routes for moving consumer groups to a mirror's target, and back."""

from aiohttp import web

from tailrace.app.routes import CONNECTOR, Route, connector_name, json_reply, query_flag
from tailrace.service.connectors import Connectors
from tailrace.service.failover import Request, fail_over

PARAMETERS = ("back", "lower", "group")


def routes(connectors: Connectors) -> list[Route]:
    async def failover(request: web.Request) -> web.Response:
        # A choice of groups that went unnoticed would move them all.
        if set(request.query).difference(PARAMETERS) or await request.read():
            raise web.HTTPBadRequest(
                text=f"a failover takes no body, and only the parameters {', '.join(PARAMETERS)}"
            )
        groups = frozenset(request.query.getall("group", ()))
        if "" in groups:
            raise web.HTTPBadRequest(text="group must not be empty")
        wanted = Request(
            back=query_flag(request, "back"),
            apply=request.method == "POST",
            lower=query_flag(request, "lower"),
            groups=groups,
        )
        return json_reply(await fail_over(connectors, connector_name(request), wanted))

    path = CONNECTOR + "/failover"
    return [
        Route("GET", path, failover, "Show where groups would resume", query=PARAMETERS),
        Route("POST", path, failover, "Move groups to the other cluster", query=PARAMETERS),
    ]

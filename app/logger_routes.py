"""The routes for the levels of loggers."""

from aiohttp import web

from tailrace.app.routes import Route, json_reply
from tailrace.app.schemas import INTEGER, TEXT, Schema, choice, list_of, map_of, or_null, record
from tailrace.config.files import flatten, parse_json
from tailrace.service.loggers import LEVELS, Loggers, level_order

LEVEL = Schema("Level", record({"level": choice(*LEVELS), "last_modified?": or_null(INTEGER)}))
ALL_LEVELS = Schema("Levels", map_of(LEVEL))
CHANGED = Schema("ChangedLoggers", list_of(TEXT))


def routes(loggers: Loggers) -> list[Route]:
    async def list_all(_: web.Request) -> web.Response:
        return json_reply(loggers.with_own_level())

    async def show(request: web.Request) -> web.Response:
        return json_reply(loggers.one(request.match_info["logger"]))

    async def set_level(request: web.Request) -> web.Response:
        scope = request.query.get("scope", "worker").strip().lower()
        if scope not in ("worker", "cluster"):
            raise web.HTTPBadRequest(text="scope must be worker or cluster")
        level = flatten(parse_json(await request.read())).get("level")
        order = level_order(request.match_info["logger"], level)
        if scope == "worker":
            return json_reply(loggers.set_here(order))
        await loggers.set_everywhere(order)
        return web.Response(status=204)

    one = "/admin/loggers/{logger:[^/]+}"
    return [
        Route("GET", "/admin/loggers", list_all, "List the levels", replies={200: ALL_LEVELS}),
        Route("GET", one, show, "Show a logger's level", replies={200: LEVEL}),
        Route(
            "PUT",
            one,
            set_level,
            "Set the level of a logger and those below it",
            body=LEVEL,
            query=["scope"],
            replies={200: CHANGED, 204: None},
        ),
    ]

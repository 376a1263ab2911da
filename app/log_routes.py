"""The route for a connector's log."""

from aiohttp import web
from aiohttp.typedefs import Handler

from tailrace.app.access import is_read_only
from tailrace.app.routes import CONNECTOR, Route, connector_name, json_reply
from tailrace.app.schemas import INTEGER, NUMBER, TEXT, Schema, list_of, or_null, record
from tailrace.core.levels import LEVELS, level_called
from tailrace.core.subjects import working_for
from tailrace.service.connectors import Connectors
from tailrace.service.logs import MAX_LINES, LogQuery, log_page, parse_cursor
from tailrace.tables.cluster import Cluster

MAX_TASK = 1023
LINE = {"time": NUMBER, "level": TEXT, "worker": TEXT, "task": or_null(INTEGER), "message": TEXT}
LOG = Schema(
    "Log",
    record(
        {
            "name": TEXT,
            "lines": list_of(record(LINE)),
            "next": TEXT,
            "missing": list_of(TEXT),
            "failures": list_of(record({"task": INTEGER, "worker": TEXT, "trace": TEXT})),
        }
    ),
)


def _number(name: str, text: str, highest: int) -> int:
    if not (text.isdecimal() and len(text) < 10 and int(text) <= highest):
        raise web.HTTPBadRequest(text=f"{name} must be from 0 to {highest}")
    return int(text)


def _level(text: str) -> int:
    if (name := level_called(text)) is None:
        raise web.HTTPBadRequest(text=f"level must be one of {', '.join(LEVELS)}")
    return LEVELS[name]


@web.middleware
async def attribute_lines(request: web.Request, handler: Handler) -> web.StreamResponse:
    """What a call about one connector logs is that connector's."""
    if not (request.path.startswith("/connectors/") and "name" in request.match_info):
        return await handler(request)
    with working_for(connector_name(request)):
        return await handler(request)


def routes(cluster: Cluster, connectors: Connectors) -> list[Route]:
    async def show(request: web.Request) -> web.Response:
        given = {name: text for name, text in request.query.items() if text}
        authorization = request.headers.get("Authorization", "")
        query = LogQuery(
            _number("lines", given.get("lines", "100"), MAX_LINES),
            parse_cursor(given.get("after", "")),
            _number("task", given["task"], MAX_TASK) if "task" in given else None,
            _level(given.get("level", "ALL")),
            shows_records=not is_read_only(authorization, cluster.settings),
        )
        return json_reply(await log_page(cluster, connector_name(request), query))

    return [
        Route(
            "GET",
            CONNECTOR + "/logs",
            show,
            "Show a connector's log lines from all workers",
            query=["lines", "after", "task", "level"],
            replies={200: LOG},
        )
    ]

"""The route that shows what real records would become."""

from aiohttp import web

from tailrace.app.offset_routes import strict_body
from tailrace.app.routes import Route, json_reply
from tailrace.app.schemas import (
    INTEGER,
    OBJECT,
    TEXT,
    Schema,
    choice,
    either,
    list_of,
    or_null,
    record,
)
from tailrace.config.files import definition
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import InvalidConfig
from tailrace.service.connectors import Connectors
from tailrace.service.offsets_site import Scope, parse_place, whole_number
from tailrace.service.preview import DEFAULT_RECORDS, MAX_RECORDS, Choice, Previews

_WHERE = {"topic?": TEXT, "partition?": INTEGER, "from?": either(TEXT, INTEGER), "limit?": INTEGER}
_RECORD = {
    "topic": TEXT,
    "partition": INTEGER,
    "offset": INTEGER,
    "outcome": choice("written", "dropped", "bad"),
    "source": OBJECT,
    "results?": list_of(OBJECT),
    "objects?": list_of(TEXT),
    "rows?": list_of(record({"table": TEXT, "action": TEXT, "row": or_null(TEXT)})),
    "error?": record({"stage": TEXT, "reason": TEXT}),
}
_PREVIEW = {
    "name": TEXT,
    "records": list_of(record(_RECORD)),
    "objects": list_of(record({"name": TEXT, "content": or_null(TEXT)})),
    "tables": list_of(OBJECT),
    "notes": list_of(TEXT),
}
REQUEST = Schema("PreviewRequest", record({"name?": TEXT, "config?": OBJECT, **_WHERE}))
PREVIEW = Schema("Preview", record(_PREVIEW))


def routes(connectors: Connectors, worker: WorkerSettings) -> list[Route]:
    previews = Previews(connectors, worker)

    async def preview(request: web.Request) -> web.Response:
        body = await strict_body(request, REQUEST)
        start = body.get("from", "latest")
        is_position = isinstance(start, str) and start.strip().lower() == "position"
        chosen = Choice(
            Scope.parse(body.get("topic"), body.get("partition")),
            None if is_position else parse_place("from", start, "position, "),
            whole_number("limit", body.get("limit", str(DEFAULT_RECORDS)), 1, MAX_RECORDS),
        )
        config = body.get("config")
        if not isinstance(config, dict | None):
            raise InvalidConfig({"config": "must be an object"})
        given = definition({"name": body.get("name"), "config": config or {}})
        reply = await previews.run(given.name, None if config is None else given.config, chosen)
        return json_reply(reply)

    summary = "Show what real records would become, and write nothing"
    path = "/connector-previews"
    return [Route("POST", path, preview, summary, body=REQUEST, replies={200: PREVIEW})]

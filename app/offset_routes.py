"""Kafka Connect's routes for offsets, and one more that moves them to a time or an end."""

from collections.abc import Mapping
from typing import Any

from aiohttp import web

from tailrace.app.routes import CONNECTOR, Route, connector_name, json_reply, query_flag
from tailrace.app.schemas import INTEGER, OBJECT, TEXT, Schema, either, list_of, or_null, record
from tailrace.config.files import parse_json
from tailrace.core.errors import InvalidConfig
from tailrace.service import offsets
from tailrace.service.connectors import Connectors
from tailrace.service.offsets_site import Scope, parse_place

PATH = CONNECTOR + "/offsets"
OPTIONS = ("dryRun", "changes")

_ENTRY = record({"partition": OBJECT, "offset": or_null(OBJECT)})
_CHANGE = record(
    {"topic?": TEXT, "filename?": TEXT, "from": or_null(INTEGER)}
    | dict.fromkeys(("partition?", "to", "repeats", "skips"), INTEGER)
)
OFFSETS = Schema("Offsets", record({"offsets": list_of(_ENTRY)}))
SEEK = Schema("Seek", record({"to": either(TEXT, INTEGER), "topic?": TEXT, "partition?": INTEGER}))
CHANGED = Schema("OffsetsChanged", record({"message": TEXT, "changes?": list_of(_CHANGE)}))


def routes(connectors: Connectors) -> list[Route]:
    async def read(request: web.Request) -> web.Response:
        plan = await connectors.plan(connector_name(request))
        return json_reply(await offsets.read_offsets(plan))

    async def alter(request: web.Request) -> web.Response:
        name, dry_run = connector_name(request), _is_dry_run(request)
        body = parse_json(await request.read())
        return _reply(request, await offsets.alter_offsets(connectors, name, body, dry_run=dry_run))

    async def reset(request: web.Request) -> web.Response:
        name, dry_run = connector_name(request), _is_dry_run(request, "topic", "partition")
        if (await request.read()).strip() not in (b"", b"{}", b"null"):
            raise InvalidConfig({"body": "must be empty: name a topic in the query, or use PATCH"})
        scope = Scope.parse(request.query.get("topic"), request.query.get("partition"))
        reply = await offsets.reset_offsets(connectors, name, scope, dry_run=dry_run)
        return _reply(request, reply)

    async def seek(request: web.Request) -> web.Response:
        name, dry_run = connector_name(request), _is_dry_run(request)
        body = await strict_body(request, SEEK)
        scope = Scope.parse(body.get("topic"), body.get("partition"))
        place = parse_place("to", body.get("to"))
        reply = await offsets.seek_offsets(connectors, name, scope, place, dry_run=dry_run)
        return _reply(request, reply)

    changing: dict[str, Any] = {"query": OPTIONS, "replies": {200: CHANGED}}
    scoped: dict[str, Any] = changing | {"query": (*OPTIONS, "topic", "partition")}
    return [
        Route("GET", PATH, read, "Show the offsets", replies={200: OFFSETS}),
        Route("PATCH", PATH, alter, "Alter some offsets", body=OFFSETS, **changing),
        Route("DELETE", PATH, reset, "Reset the offsets", **scoped),
        Route("POST", PATH + "/seek", seek, "Move to a time or an end", body=SEEK, **changing),
    ]


async def strict_body(request: web.Request, schema: Schema) -> dict[str, Any]:
    body, known = parse_json(await request.read()), schema.shape["properties"]
    if unknown := body.keys() - known.keys():
        raise InvalidConfig({f"{min(unknown)!a:.100}": f"is not one of {', '.join(known)}"})
    return body


def _is_dry_run(request: web.Request, *others: str) -> bool:
    """Strictly, since a misspelt dry run or topic would change more than was meant."""
    known = (*OPTIONS, *others)
    # Connect's workers pass `forward` to each other, and some clients send it too.
    if len(set(request.query).intersection((*known, "forward"))) < len(request.query):
        raise web.HTTPBadRequest(text=f"the query takes only {', '.join(known)}, each once")
    query_flag(request, "changes")
    return query_flag(request, "dryRun")


def _reply(request: web.Request, reply: Mapping[str, Any]) -> web.Response:
    """Connect's reply has only the message."""
    is_full = query_flag(request, "changes") or query_flag(request, "dryRun")
    return json_reply(reply if is_full else {"message": reply["message"]})

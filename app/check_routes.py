"""The route that tries a config's connections and rights."""

import re
from typing import get_args

from aiohttp import web

from tailrace.app.routes import Route, json_reply
from tailrace.app.schemas import BOOLEAN, TEXT, Schema, choice, list_of, record
from tailrace.config.files import definition, parse_json
from tailrace.core.checklist import DEFAULT_SECONDS, MAX_SECONDS, Result
from tailrace.service.probes import Trials
from tailrace.tables.cluster import Cluster

CHECK = {"name": TEXT, "tried": TEXT, "result": choice(*get_args(Result))}
CHECKS = Schema(
    "Checks",
    record(
        {
            "name": TEXT,
            "ok": BOOLEAN,
            "checks": list_of(record({**CHECK, "cause": TEXT, "fix": TEXT})),
            "notes": list_of(TEXT),
        }
    ),
)


def routes(cluster: Cluster) -> list[Route]:
    trials = Trials(cluster)

    async def check(request: web.Request) -> web.Response:
        seconds = request.query.get("timeout", str(DEFAULT_SECONDS))
        if not (re.fullmatch("[0-9]{1,3}", seconds) and 0 < int(seconds) <= MAX_SECONDS):
            raise web.HTTPBadRequest(text=f"timeout must be from 1 to {MAX_SECONDS} seconds")
        config = definition(parse_json(await request.read())).config
        return json_reply(await trials.run(config, int(seconds)))

    return [
        Route(
            "POST",
            "/connector-checks",
            check,
            "Validate a config, and try its connections and rights",
            body="Definition",
            query=["timeout"],
            replies={200: CHECKS},
        )
    ]

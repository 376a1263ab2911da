"""Rates, lag and workers, for the whole cluster."""

from aiohttp import web

from tailrace.app.connect_schemas import LAG_FIELDS, STALE
from tailrace.app.routes import CONNECTOR, Route, connector_name, json_reply
from tailrace.app.schemas import INTEGER, NUMBER, TEXT, Schema, choice, list_of, or_null, record
from tailrace.service.connectors import Connectors, existing
from tailrace.service.overview import HEALTHS, Overview
from tailrace.service.status import staleness
from tailrace.tables.cluster import Cluster
from tailrace.tables.series import COLUMNS

WORKER = Schema(
    "Worker",
    record(
        {
            "id": TEXT,
            "version": or_null(TEXT),
            "tasks": INTEGER,
            "memory_used_bytes": or_null(INTEGER),
            "memory_limit_bytes": or_null(INTEGER),
        }
    ),
)
GLANCE = Schema(
    "ConnectorAtAGlance",
    record(
        {
            **dict.fromkeys(("name", "type", "class", "state"), TEXT),
            "health": choice(*HEALTHS),
            "problem": or_null(TEXT),
            "tasks": record(dict.fromkeys(("total", "running", "failed"), INTEGER)),
            "records_per_second": or_null(NUMBER),
            "bytes_per_second": or_null(NUMBER),
            "skipped_records": INTEGER,
            **LAG_FIELDS,
            "commit_age_seconds": or_null(NUMBER),
        }
    ),
)
WORKER_FIELDS = {"stale": or_null(STALE), "workers": list_of(WORKER)}
WORKERS = Schema("Workers", record(WORKER_FIELDS))
OVERVIEW = Schema(
    "Overview",
    record({"time": NUMBER, "note": or_null(TEXT), **WORKER_FIELDS, "connectors": list_of(GLANCE)}),
)
POINT = record({"time": INTEGER, **dict.fromkeys(COLUMNS, or_null(NUMBER))})
SERIES = Schema(
    "Series", record({"time": NUMBER, "step_seconds": INTEGER, "points": list_of(POINT)})
)


def routes(cluster: Cluster, connectors: Connectors) -> list[Route]:
    overview = Overview(cluster)

    async def get_overview(_: web.Request) -> web.Response:
        return json_reply(overview.whole())

    async def get_workers(_: web.Request) -> web.Response:
        return json_reply({"stale": staleness(cluster), "workers": overview.workers()})

    async def get_total_series(_: web.Request) -> web.Response:
        return json_reply(overview.series(None))

    async def get_series(request: web.Request) -> web.Response:
        return json_reply(overview.series(existing(cluster.specs[connector_name(request)]).name))

    return [
        Route("GET", path, handler, summary, replies={200: schema})
        for path, handler, summary, schema in (
            ("/overview", get_overview, "Show every connector's health, rates and lag", OVERVIEW),
            ("/overview/series", get_total_series, "Give the cluster's last hour", SERIES),
            ("/workers", get_workers, "List the workers", WORKERS),
            (CONNECTOR + "/series", get_series, "Give a connector's last hour", SERIES),
        )
    ]

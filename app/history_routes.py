"""A connector's earlier configs."""

from aiohttp import web
from pydantic import BaseModel

from tailrace.app.connect_schemas import CHANGE, DIFFERENCE
from tailrace.app.routes import CONNECTOR, Route, body_as, connector_name, is_dry_run, json_reply
from tailrace.app.schemas import BOOLEAN, INTEGER, NUMBER, TEXT, Schema, list_of, or_null, record
from tailrace.core.compute import compute
from tailrace.service.connectors import Connectors
from tailrace.service.history import history_of, roll_back
from tailrace.tables.cluster import Cluster

_REVISION = record(
    {"revision": INTEGER, "time": or_null(NUMBER), "current": BOOLEAN, "changes": list_of(CHANGE)}
)
HISTORY = Schema("History", record({"name": TEXT, "revisions": list_of(_REVISION)}))
ROLLBACK = Schema("Rollback", record({"revision?": or_null(INTEGER), "old_secrets?": BOOLEAN}))


class _Rollback(BaseModel, extra="forbid"):
    revision: int | None = None
    old_secrets: bool = False


def routes(cluster: Cluster, connectors: Connectors) -> list[Route]:
    async def get_history(request: web.Request) -> web.Response:
        return json_reply(await compute(history_of, cluster.specs[connector_name(request)]))

    async def post_rollback(request: web.Request) -> web.Response:
        order, name = body_as(_Rollback, await request.read()), connector_name(request)
        options = {"old_secrets": order.old_secrets, "dry_run": is_dry_run(request)}
        return json_reply(await roll_back(connectors, name, order.revision, **options))

    return [
        Route(
            "GET",
            CONNECTOR + "/history",
            get_history,
            "List a connector's configs, as differences",
            replies={200: HISTORY},
        ),
        Route(
            "POST",
            CONNECTOR + "/rollback",
            post_rollback,
            "Go back to an earlier config",
            body=ROLLBACK,
            query=["dryRun"],
            replies={200: DIFFERENCE},
        ),
    ]

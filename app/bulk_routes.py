"""One verb on many connectors."""

from typing import get_args

from aiohttp import web
from pydantic import BaseModel, Field

from tailrace.app.routes import Route, body_as, is_dry_run, json_reply
from tailrace.app.schemas import BOOLEAN, TEXT, Schema, choice, list_of, or_null, record
from tailrace.core.errors import InvalidConfig
from tailrace.service.bulk import Action, Selection, act_on_many
from tailrace.service.connectors import Connectors
from tailrace.tables.cluster import Cluster

ACTION = choice(*get_args(Action))
_CHOICE = {"names?": list_of(TEXT), "match?": TEXT, "all?": BOOLEAN}
ORDER = Schema("BulkAction", record({"action": ACTION, **_CHOICE, "dry_run?": BOOLEAN}))
_RESULT = record({"name": TEXT, "changed": BOOLEAN, "error": or_null(TEXT), "state": or_null(TEXT)})
RESULTS = Schema(
    "BulkResults", record({"action": ACTION, "dry_run": BOOLEAN, "results": list_of(_RESULT)})
)


class _Order(BaseModel, extra="forbid"):
    action: Action
    names: list[str] | None = Field(None, min_length=1, max_length=10_000)
    match: str | None = Field(None, min_length=1, max_length=1000)
    all: bool = False
    dry_run: bool = False

    def selection(self) -> Selection:
        if sum(map(bool, (self.names, self.match, self.all))) != 1:
            raise InvalidConfig({"body": "must have just one of names, match and all"})
        return Selection(self.names and [name.strip() for name in self.names], self.match or "*")


def routes(cluster: Cluster, connectors: Connectors) -> list[Route]:
    async def post_action(request: web.Request) -> web.Response:
        order = body_as(_Order, await request.read())
        chosen, dry_run = order.selection(), is_dry_run(request) or order.dry_run
        return json_reply(
            await act_on_many(cluster, connectors, order.action, chosen, dry_run=dry_run)
        )

    summary = "Pause, resume or stop many connectors, or restart their failed tasks"
    return [
        Route(
            "POST", "/connector-actions", post_action, summary, body=ORDER, replies={200: RESULTS}
        )
    ]

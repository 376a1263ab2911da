"""Yandex's REST routes. Its messages are imported by the first call that needs them."""

from functools import cached_property, partial
from typing import TYPE_CHECKING

from aiohttp import web
from aiohttp.typedefs import Handler

from tailrace.app.routes import Dialect, Route, json_reply
from tailrace.app.yandex.errors import code_for_status, codes_of, shortened
from tailrace.config.files import parse_json
from tailrace.core.errors import TailraceError
from tailrace.tables.cluster import Cluster

if TYPE_CHECKING:
    from tailrace.app.yandex.service import YandexService

CLUSTERS = "/managed-kafka/v1/clusters"
CLUSTER = CLUSTERS + "/{cluster_id}"
ALL = CLUSTER + "/connectors"
NAME = "{connector_name:[^/]+}"


def dialect(cluster: Cluster) -> Dialect:
    to = _Calls(cluster).handler
    paging = ["pageSize", "pageToken"]
    routes = [
        Route("GET", ALL, to("list"), "List a page of connectors", query=paging),
        Route("POST", ALL, to("create"), "Create a connector", body="Object"),
        Route("GET", f"{ALL}/{NAME}", to("get"), "Show a connector"),
        Route("PATCH", f"{ALL}/{NAME}", to("update"), "Update a connector", body="Object"),
        Route("DELETE", f"{ALL}/{NAME}", to("delete"), "Delete a connector"),
        Route("POST", f"{ALL}/pause/{NAME}", to("pause"), "Pause a connector"),
        Route("POST", f"{ALL}/resume/{NAME}", to("resume"), "Resume a connector"),
        Route("GET", CLUSTERS, to("list_clusters"), "List the one cluster", query=["filter"]),
        Route("GET", CLUSTER, to("get_cluster"), "Show the cluster"),
        Route("GET", "/operations/{operation_id}", to("get_operation"), "Show an operation"),
    ]
    return Dialect(("/managed-kafka/", "/operations/"), routes, _error)


def _error(status: int, message: str, cause: Exception) -> web.Response:
    is_ours = isinstance(cause, TailraceError)
    code, status = codes_of(cause) if is_ours else (code_for_status(status), status)
    return json_reply({"code": code, "message": shortened(message), "details": []}, status)


class _Calls:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def handler(self, method: str) -> Handler:
        return partial(self._answer, method)

    @cached_property
    def _service(self) -> "YandexService":
        from tailrace.app.yandex.service import YandexService

        return YandexService(self._cluster)

    async def _answer(self, method: str, request: web.Request) -> web.Response:
        from tailrace.app.yandex.json_forms import as_json, read_request
        from tailrace.app.yandex.service import REQUESTS

        body = (await request.read()).strip()
        fields = [*request.match_info.items(), *request.query.items()]
        message = read_request(REQUESTS[method], [*fields, *parse_json(body or "{}").items()])
        key = request.headers.get("Idempotency-Key", "")
        return json_reply(as_json(await self._service.call(method, message, key)))

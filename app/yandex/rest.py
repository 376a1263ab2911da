"""Yandex's REST routes. Its messages are imported by the first call that needs them."""

from collections.abc import Callable, Iterator
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from tailrace.app.access import is_read_only
from tailrace.app.cloud_errors import codes_of, shortened
from tailrace.app.routes import Dialect, Route, json_reply
from tailrace.config.files import parse_json
from tailrace.tables.cluster import Cluster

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
        *_transfer_routes(to, paging),
    ]
    prefixes = ("/managed-kafka/", "/operations/", "/v1/endpoint", "/v1/transfer")
    return Dialect(prefixes, routes, _error)


def _transfer_routes(to: Callable[[str], Handler], paging: list[str]) -> Iterator[Route]:
    for noun, article in (("endpoint", "an"), ("transfer", "a")):
        one, name = f"/v1/{noun}/{{{noun}_id:[^/:]+}}", f"{article} {noun}"
        folder = f"/v1/{noun}s/list/{{folder_id}}"
        yield Route("GET", folder, to(f"list_{noun}"), f"List a page of {noun}s", query=paging)
        yield Route("POST", f"/v1/{noun}", to(f"create_{noun}"), f"Create {name}", body="Object")
        yield Route("GET", one, to(f"get_{noun}"), f"Show {name}")
        yield Route("PATCH", one, to(f"update_{noun}"), f"Update {name}", body="Object")
        yield Route("DELETE", one, to(f"delete_{noun}"), f"Delete {name}")
    for verb in ("activate", "deactivate"):
        path = f"/v1/transfer/{{transfer_id:[^/:]+}}:{verb}"
        yield Route("POST", path, to(f"{verb}_transfer"), f"{verb.title()} a transfer")


def _error(status: int, message: str, cause: Exception) -> web.Response:
    code, status = codes_of(cause, status)
    return json_reply({"code": code, "message": shortened(message), "details": []}, status)


class _Calls:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def handler(self, method: str) -> Handler:
        return partial(self._answer, method)

    async def _answer(self, method: str, request: web.Request) -> web.Response:
        from tailrace.app.yandex.json_forms import as_json, read_request
        from tailrace.app.yandex.service import REQUESTS, YandexService

        body = (await request.read()).strip()
        fields = [*request.match_info.items(), *request.query.items()]
        message = read_request(REQUESTS[method], [*fields, *parse_json(body or "{}").items()])
        key = request.headers.get("Idempotency-Key", "")
        read_only = is_read_only(request.headers.get("Authorization", ""), self._cluster.settings)
        service = YandexService(self._cluster, read_only=read_only)
        return json_reply(as_json(await service.call(method, message, key)))

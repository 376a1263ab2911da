"""The HTTP API: the routes of every feature, and those about the worker itself."""

from importlib.metadata import version

from aiohttp import web
from prometheus_client.exposition import CONTENT_TYPE_LATEST

from tailrace.app import (
    bulk_routes,
    check_routes,
    connector_routes,
    console_routes,
    export_routes,
    failover_routes,
    google_routes,
    history_routes,
    letter_routes,
    log_routes,
    logger_routes,
    move_routes,
    offset_routes,
    openapi,
    overview_routes,
    partition_routes,
    plugin_routes,
    preview_routes,
    publish_routes,
    restore_routes,
    skip_routes,
    takeover_routes,
    topic_routes,
    vault_routes,
    verify_routes,
)
from tailrace.app.guard import Guard
from tailrace.app.metrics import WorkerMetrics
from tailrace.app.routes import Dialect, Route, json_reply
from tailrace.app.yandex import rest as yandex_rest
from tailrace.service.connectors import Connectors
from tailrace.service.health import Health
from tailrace.service.loggers import Loggers
from tailrace.tables.cluster import Cluster

HEALTH_CODES = {"healthy": 200, "starting": 503, "stopping": 503, "unhealthy": 500}


class Api:
    def __init__(
        self, cluster: Cluster, connectors: Connectors, health: Health, loggers: Loggers
    ) -> None:
        self._cluster = cluster
        self._connectors = connectors
        self._health = health
        self._metrics = WorkerMetrics(cluster)
        self._loggers = loggers

    def application(self) -> web.Application:
        routes: list[Route] = [
            *self._worker_routes(),
            *connector_routes.routes(self._cluster, self._connectors),
            *letter_routes.routes(self._connectors),
            *partition_routes.routes(self._cluster, self._connectors),
            *topic_routes.routes(self._cluster, self._connectors),
            *move_routes.routes(self._cluster, self._connectors),
            *offset_routes.routes(self._connectors),
            *preview_routes.routes(self._connectors, self._cluster.settings),
            *plugin_routes.routes(self._cluster, self._connectors),
            *publish_routes.routes(self._cluster, self._connectors),
            *check_routes.routes(self._cluster),
            *logger_routes.routes(self._loggers),
            *vault_routes.routes(self._cluster),
            *overview_routes.routes(self._cluster, self._connectors),
            *skip_routes.routes(self._cluster, self._connectors),
            *history_routes.routes(self._cluster, self._connectors),
            *export_routes.routes(self._cluster, self._connectors),
            *bulk_routes.routes(self._cluster, self._connectors),
            *log_routes.routes(self._cluster, self._connectors),
            *console_routes.routes(self._cluster, self._connectors),
        ]
        for module in (failover_routes, restore_routes, takeover_routes, verify_routes):
            routes += module.routes(self._connectors)
        dialects: list[Dialect] = [yandex_rest.dialect(self._cluster)]
        dialects.append(google_routes.dialect(self._cluster, self._connectors))
        routes.append(openapi.route(routes, dialects))
        return Guard(self._cluster, self._connectors, self._health).application(routes, dialects)

    def _worker_routes(self) -> list[Route]:
        return [
            Route("GET", "/", self._get_root, "Show the version", replies={200: "Version"}),
            Route(
                "GET",
                "/health",
                self._get_health,
                "Say whether this worker is fit to serve",
                replies=dict.fromkeys(HEALTH_CODES.values(), "Health"),
            ),
            Route("GET", "/metrics", self._get_metrics, "Give metrics", replies={200: "Text"}),
        ]

    async def _get_root(self, _: web.Request) -> web.Response:
        cluster_id = self._cluster.topics.cluster_id
        return json_reply(
            {"version": version("tailrace"), "commit": "unknown", "kafka_cluster_id": cluster_id}
        )

    async def _get_health(self, _: web.Request) -> web.Response:
        state = self._health.state
        return json_reply({"status": state, "message": self._health.message}, HEALTH_CODES[state])

    async def _get_metrics(self, _: web.Request) -> web.Response:
        page = self._metrics.page()
        return web.Response(body=page, headers={"Content-Type": CONTENT_TYPE_LATEST})

"""Kafka Connect's REST routes, over the service layer."""

import logging
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client.exposition import CONTENT_TYPE_LATEST

from tailrace.app import failover_routes, partition_routes, restore_routes, takeover_routes
from tailrace.app.access import admit
from tailrace.app.metrics import WorkerMetrics
from tailrace.app.routes import CONNECTOR, Route, connector_name, json_reply, query_flag
from tailrace.config.files import MAX_CONFIG_BYTES, definition, flatten, parse_json, without_nulls
from tailrace.core.errors import InvalidConfig, TailraceError, Transient
from tailrace.service.connectors import Conflict, Connectors, NotFound
from tailrace.service.health import Health
from tailrace.service.letters import MAX_PAGE, parse_cursor
from tailrace.service.plugins import list_plugins
from tailrace.tables.cluster import Cluster

ERROR_CODES = {InvalidConfig: 400, NotFound: 404, Conflict: 409, Transient: 503}
HEALTH_CODES = {"healthy": 200, "starting": 503, "stopping": 503, "unhealthy": 500}
TASK = CONNECTOR + "/tasks/{task:[0-9]{1,9}}"

log = logging.getLogger(__name__)


def _error(status: int, message: str) -> web.Response:
    message = message.encode(errors="replace").decode()
    return json_reply({"error_code": status, "message": message}, status)


def _created(info: dict[str, Any]) -> web.Response:
    response = json_reply(info, 201)
    response.headers["Location"] = f"/connectors/{quote(info['name'], safe='')}"
    return response


class Api:
    def __init__(self, cluster: Cluster, connectors: Connectors, health: Health) -> None:
        self._cluster = cluster
        self._connectors = connectors
        self._health = health
        self._metrics = WorkerMetrics(cluster)

    def application(self) -> web.Application:
        routes: list[Route] = [
            ("GET", "/health", self._get_health),
            ("GET", "/metrics", self._get_metrics),
            ("GET", "/connector-plugins", self._get_plugins),
            ("GET", "/connectors", self._list),
            ("POST", "/connectors", self._create),
            ("GET", CONNECTOR, self._get),
            ("DELETE", CONNECTOR, self._delete),
            ("GET", CONNECTOR + "/config", self._get_config),
            ("PUT", CONNECTOR + "/config", self._put_config),
            ("PATCH", CONNECTOR + "/config", self._patch_config),
            ("GET", CONNECTOR + "/status", self._get_status),
            ("PUT", CONNECTOR + "/pause", self._pause),
            ("PUT", CONNECTOR + "/resume", self._resume),
            ("PUT", CONNECTOR + "/stop", self._stop),
            ("PUT", CONNECTOR + "/start", self._start),
            ("POST", CONNECTOR + "/restart", self._restart),
            ("GET", CONNECTOR + "/dead-letters", self._get_dead_letters),
            ("POST", CONNECTOR + "/dead-letters/replay", self._replay),
            ("GET", CONNECTOR + "/tasks", self._get_tasks),
            ("GET", TASK + "/status", self._get_task_status),
            ("POST", TASK + "/restart", self._restart_task),
            ("PUT", TASK + "/{verb:stop|start}", self._stop_or_start_task),
        ]
        for module in (failover_routes, partition_routes, restore_routes, takeover_routes):
            routes += module.routes(self._connectors)
        application = web.Application(middlewares=[self._guard], client_max_size=MAX_CONFIG_BYTES)
        application.add_routes([web.get("/", self._get_root)])
        application.add_routes(
            web.route(method, path + slash, handler)
            for method, path, handler in routes
            for slash in ("", "/")
        )
        return application

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            admit(request, self._cluster.settings.api_token)
            if request.path.startswith("/connectors"):
                if self._health.state == "starting" or not self._cluster.workers:
                    raise Transient(self._health.message)
                if request.method == "GET" and self._health.state == "healthy":
                    await self._connectors.refresh()
            return await handler(request)
        except web.HTTPException as refusal:
            response = _error(refusal.status, refusal.text or refusal.reason)
            for header in {"Allow", "WWW-Authenticate"}.intersection(refusal.headers):
                response.headers[header] = refusal.headers[header]
            return response
        except TailraceError as error:
            return _error(ERROR_CODES.get(type(error), 500), str(error))
        except Exception as error:
            log.exception("%s %s failed", request.method, request.rel_url.raw_path)
            return _error(500, f"{type(error).__name__}; the worker's log has the details")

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

    async def _get_plugins(self, request: web.Request) -> web.Response:
        return json_reply(
            await list_plugins(connectors_only=query_flag(request, "connectorsOnly", "true"))
        )

    async def _list(self, request: web.Request) -> web.Response:
        names = self._connectors.names()
        if "expand" not in request.query:
            return json_reply(names)
        views = {"status": self._connectors.status, "info": self._connectors.info}
        parts = [part for part in views if part in request.query.getall("expand")]
        return json_reply({name: {part: views[part](name) for part in parts} for name in names})

    async def _create(self, request: web.Request) -> web.Response:
        return _created(await self._connectors.create(definition(parse_json(await request.read()))))

    async def _get(self, request: web.Request) -> web.Response:
        return json_reply(self._connectors.info(connector_name(request)))

    async def _delete(self, request: web.Request) -> web.Response:
        await self._connectors.delete(connector_name(request))
        return web.Response(status=204)

    async def _get_config(self, request: web.Request) -> web.Response:
        return json_reply(self._connectors.info(connector_name(request))["config"])

    async def _put_config(self, request: web.Request) -> web.Response:
        config = without_nulls(flatten(parse_json(await request.read())))
        info, is_new = await self._connectors.put(connector_name(request), config)
        return _created(info) if is_new else json_reply(info)

    async def _patch_config(self, request: web.Request) -> web.Response:
        changes = flatten(parse_json(await request.read()))
        return json_reply(await self._connectors.patch(connector_name(request), changes))

    async def _get_status(self, request: web.Request) -> web.Response:
        return json_reply(self._connectors.status(connector_name(request)))

    async def _pause(self, request: web.Request) -> web.Response:
        await self._connectors.set_state(connector_name(request), "PAUSED")
        return web.Response(status=202)

    async def _resume(self, request: web.Request) -> web.Response:
        await self._connectors.set_state(connector_name(request), "RUNNING")
        return web.Response(status=202)

    async def _stop(self, request: web.Request) -> web.Response:
        await self._connectors.set_state(connector_name(request), "STOPPED")
        return web.Response(status=204)

    async def _start(self, request: web.Request) -> web.Response:
        await self._connectors.start(connector_name(request))
        return web.Response(status=202)

    async def _restart(self, request: web.Request) -> web.Response:
        include_tasks, only_failed = (
            query_flag(request, "includeTasks"),
            query_flag(request, "onlyFailed"),
        )
        status = await self._connectors.restart(
            connector_name(request), include_tasks=include_tasks, only_failed=only_failed
        )
        return json_reply(status, 202) if include_tasks or only_failed else web.Response(status=204)

    async def _get_dead_letters(self, request: web.Request) -> web.Response:
        limit = request.query.get("limit", "100")
        if not (limit.isdecimal() and len(limit) < 10 and 0 < int(limit) <= MAX_PAGE):
            raise web.HTTPBadRequest(text=f"limit must be from 1 to {MAX_PAGE}")
        cursor = parse_cursor(request.query["from"]) if "from" in request.query else None
        return json_reply(
            await self._connectors.dead_letters(connector_name(request), cursor, int(limit))
        )

    async def _replay(self, request: web.Request) -> web.Response:
        return json_reply(await self._connectors.replay(connector_name(request)), 202)

    async def _get_tasks(self, request: web.Request) -> web.Response:
        return json_reply(self._connectors.tasks(connector_name(request)))

    async def _get_task_status(self, request: web.Request) -> web.Response:
        return json_reply(
            self._connectors.task_status(connector_name(request), int(request.match_info["task"]))
        )

    async def _stop_or_start_task(self, request: web.Request) -> web.Response:
        index, stops = int(request.match_info["task"]), request.match_info["verb"] == "stop"
        await self._connectors.set_task_stopped(connector_name(request), index, stopped=stops)
        return web.Response(status=204 if stops else 202)

    async def _restart_task(self, request: web.Request) -> web.Response:
        await self._connectors.restart_task(
            connector_name(request), int(request.match_info["task"])
        )
        return web.Response(status=204)

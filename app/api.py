"""Kafka Connect's REST routes, over the service layer."""

from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from aiohttp import web
from prometheus_client.exposition import CONTENT_TYPE_LATEST

from tailrace.app import (
    check_routes,
    failover_routes,
    google_routes,
    logger_routes,
    move_routes,
    offset_routes,
    openapi,
    partition_routes,
    plugin_routes,
    preview_routes,
    restore_routes,
    takeover_routes,
    topic_routes,
    vault_routes,
)
from tailrace.app.guard import Guard
from tailrace.app.metrics import WorkerMetrics
from tailrace.app.routes import (
    ACCEPTED,
    CONNECTOR,
    DONE,
    Dialect,
    Route,
    connector_name,
    json_reply,
    query_flag,
)
from tailrace.app.yandex import rest as yandex_rest
from tailrace.config.files import definition, flatten, parse_json, without_nulls
from tailrace.service.connectors import Connectors
from tailrace.service.health import Health
from tailrace.service.letters import MAX_PAGE, parse_cursor
from tailrace.service.loggers import Loggers
from tailrace.tables.cluster import Cluster

HEALTH_CODES = {"healthy": 200, "starting": 503, "stopping": 503, "unhealthy": 500}
TASK = CONNECTOR + "/tasks/{task:[0-9]{1,9}}"


def _created(info: dict[str, Any]) -> web.Response:
    response = json_reply(info, 201)
    response.headers["Location"] = f"/connectors/{quote(info['name'], safe='')}"
    return response


def _is_dry_run(request: web.Request) -> bool:
    """Strictly, since a misspelt dry run would be a real one."""
    for name in request.query:
        if name != "dryRun" and "dry" in name.lower():
            raise web.HTTPBadRequest(text=f"{name}: did you mean dryRun?")
    return query_flag(request, "dryRun")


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
            *self._connector_routes(),
            *self._running_routes(),
            *topic_routes.routes(self._cluster, self._connectors),
            *move_routes.routes(self._cluster, self._connectors),
            *offset_routes.routes(self._connectors),
            *preview_routes.routes(self._connectors, self._cluster.settings),
            *plugin_routes.routes(self._cluster, self._connectors),
            *check_routes.routes(self._cluster),
            *logger_routes.routes(self._loggers),
            *vault_routes.routes(self._cluster),
        ]
        for module in (failover_routes, partition_routes, restore_routes, takeover_routes):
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

    def _connector_routes(self) -> list[Route]:
        config = CONNECTOR + "/config"
        return [
            Route(
                "GET",
                "/connectors",
                self._list,
                "List the connectors",
                query=["expand"],
                replies={200: "Listing"},
            ),
            Route(
                "POST",
                "/connectors",
                self._create,
                "Create a connector",
                body="Definition",
                replies={201: "Info"},
            ),
            Route("GET", CONNECTOR, self._get, "Show a connector", replies={200: "Info"}),
            Route("DELETE", CONNECTOR, self._delete, "Delete a connector", replies=DONE),
            Route("GET", config, self._get_config, "Show a config", replies={200: "Config"}),
            Route(
                "PUT",
                config,
                self._put_config,
                "Create a connector, or replace its config",
                body="Changes",
                query=["dryRun"],
                replies={200: "InfoOrDifference", 201: "Info"},
            ),
            Route(
                "PATCH",
                config,
                self._patch_config,
                "Change some keys of a config",
                body="Changes",
                query=["dryRun"],
                replies={200: "InfoOrDifference"},
            ),
        ]

    def _running_routes(self) -> list[Route]:
        one, letters = CONNECTOR, CONNECTOR + "/dead-letters"
        return [
            Route("GET", one + "/status", self._get_status, "Show states", replies={200: "Status"}),
            Route("PUT", one + "/pause", self._pause, "Pause a connector", replies=ACCEPTED),
            Route("PUT", one + "/resume", self._resume, "Resume a connector", replies=ACCEPTED),
            Route("PUT", one + "/stop", self._stop, "Stop a connector", replies=DONE),
            Route("PUT", one + "/start", self._start, "Start all of its tasks", replies=ACCEPTED),
            Route(
                "POST",
                one + "/restart",
                self._restart,
                "Restart a connector or its tasks",
                query=["includeTasks", "onlyFailed"],
                replies={202: "Status", 204: None},
            ),
            Route(
                "GET",
                letters,
                self._get_dead_letters,
                "List dead letters",
                reads=False,
                query=["from", "limit"],
            ),
            Route("POST", letters + "/replay", self._replay, "Replay", replies={202: "Object"}),
            Route("GET", one + "/tasks", self._get_tasks, "List the tasks", replies={200: "Tasks"}),
            Route("GET", one + "/tasks-config", self._get_task_configs, "Show each task's config"),
            Route("GET", TASK + "/status", self._get_task, "Show a task", replies={200: "Task"}),
            Route("POST", TASK + "/restart", self._restart_task, "Restart a task", replies=DONE),
            Route("PUT", TASK + "/stop", self._stop_task, "Stop a task", replies=DONE),
            Route("PUT", TASK + "/start", self._start_task, "Start a task", replies=ACCEPTED),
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

    async def _list(self, request: web.Request) -> web.Response:
        names = self._connectors.names()
        if "expand" not in request.query:
            return json_reply(names)
        views = {"status": self._connectors.status, "info": self._connectors.info}
        parts = [part for part in views if part in request.query.getall("expand")]
        return json_reply({name: {part: views[part](name) for part in parts} for name in names})

    async def _create(self, request: web.Request) -> web.Response:
        if _is_dry_run(request):
            raise web.HTTPBadRequest(text="dryRun: use PUT /connectors/{name}/config for it")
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
        if _is_dry_run(request):
            name = connector_name(request)
            return json_reply(await self._connectors.dry_run(name, config))
        info, is_new = await self._connectors.put(connector_name(request), config)
        return _created(info) if is_new else json_reply(info)

    async def _patch_config(self, request: web.Request) -> web.Response:
        changes = flatten(parse_json(await request.read()))
        if _is_dry_run(request):
            name = connector_name(request)
            patched = without_nulls({**self._connectors.info(name)["config"], **changes})
            return json_reply(await self._connectors.dry_run(name, patched))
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

    async def _get_task_configs(self, request: web.Request) -> web.Response:
        name = connector_name(request)
        tasks = self._connectors.tasks(name)
        return json_reply({f"{name}-{task['id']['task']}": task["config"] for task in tasks})

    async def _get_task(self, request: web.Request) -> web.Response:
        return json_reply(
            self._connectors.task_status(connector_name(request), int(request.match_info["task"]))
        )

    async def _stop_task(self, request: web.Request) -> web.Response:
        index = int(request.match_info["task"])
        await self._connectors.set_task_stopped(connector_name(request), index, stopped=True)
        return web.Response(status=204)

    async def _start_task(self, request: web.Request) -> web.Response:
        index = int(request.match_info["task"])
        await self._connectors.set_task_stopped(connector_name(request), index, stopped=False)
        return web.Response(status=202)

    async def _restart_task(self, request: web.Request) -> web.Response:
        await self._connectors.restart_task(
            connector_name(request), int(request.match_info["task"])
        )
        return web.Response(status=204)

"""Kafka Connect's routes for connectors and their tasks."""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from aiohttp import web

from tailrace.app.routes import (
    ACCEPTED,
    CONNECTOR,
    DONE,
    Route,
    connector_name,
    is_dry_run,
    json_reply,
    query_flag,
)
from tailrace.config.files import definition, flatten, parse_json, without_nulls
from tailrace.service.connectors import Connectors
from tailrace.service.overview import connector_lag_fields
from tailrace.tables.cluster import Cluster

TASK = CONNECTOR + "/tasks/{task:[0-9]{1,9}}"


def _created(info: dict[str, Any]) -> web.Response:
    response = json_reply(info, 201)
    response.headers["Location"] = f"/connectors/{quote(info['name'], safe='')}"
    return response


def routes(cluster: Cluster, connectors: Connectors) -> list[Route]:
    handlers = _Handlers(cluster, connectors)
    return [*handlers.config_routes(), *handlers.running_routes()]


class _Handlers:
    def __init__(self, cluster: Cluster, connectors: Connectors) -> None:
        self._cluster = cluster
        self._connectors = connectors

    def config_routes(self) -> list[Route]:
        config = CONNECTOR + "/config"
        return [
            Route(
                "GET",
                "/connectors",
                self._list,
                "List the connectors",
                query=["expand", "lag"],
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

    def running_routes(self) -> list[Route]:
        one = CONNECTOR
        return [
            Route(
                "GET",
                one + "/status",
                self._get_status,
                "Show states",
                query=["lag"],
                replies={200: "Status"},
            ),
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
            Route("GET", one + "/tasks", self._get_tasks, "List the tasks", replies={200: "Tasks"}),
            Route("GET", one + "/tasks-config", self._get_task_configs, "Show each task's config"),
            Route("GET", TASK + "/status", self._get_task, "Show a task", replies={200: "Task"}),
            Route("POST", TASK + "/restart", self._restart_task, "Restart a task", replies=DONE),
            Route("PUT", TASK + "/stop", self._stop_task, "Stop a task", replies=DONE),
            Route("PUT", TASK + "/start", self._start_task, "Start a task", replies=ACCEPTED),
        ]

    def _status_view(self, request: web.Request) -> Callable[[str], dict[str, Any]]:
        """Lag only on request: operators that store a status would see it change at each look."""
        status, cluster = self._connectors.status, self._cluster
        if query_flag(request, "lag"):
            return lambda name: status(name) | connector_lag_fields(cluster, name)
        return status

    async def _list(self, request: web.Request) -> web.Response:
        names = self._connectors.names()
        if "expand" not in request.query:
            return json_reply(names)
        views = {"status": self._status_view(request), "info": self._connectors.info}
        parts = [part for part in views if part in request.query.getall("expand")]
        return json_reply({name: {part: views[part](name) for part in parts} for name in names})

    async def _create(self, request: web.Request) -> web.Response:
        if is_dry_run(request):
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
        if is_dry_run(request):
            name = connector_name(request)
            return json_reply(await self._connectors.dry_run(name, config))
        info, is_new = await self._connectors.put(connector_name(request), config)
        return _created(info) if is_new else json_reply(info)

    async def _patch_config(self, request: web.Request) -> web.Response:
        changes = flatten(parse_json(await request.read()))
        if is_dry_run(request):
            name = connector_name(request)
            patched = without_nulls({**self._connectors.info(name)["config"], **changes})
            return json_reply(await self._connectors.dry_run(name, patched))
        return json_reply(await self._connectors.patch(connector_name(request), changes))

    async def _get_status(self, request: web.Request) -> web.Response:
        return json_reply(self._status_view(request)(connector_name(request)))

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

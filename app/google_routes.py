"""The connector routes of Google's Managed Service for Apache Kafka, over the service layer."""

import re
from functools import partial
from typing import Any

from aiohttp import web

from tailrace.app.cloud_errors import AlreadyExists, codes_of
from tailrace.app.cloud_pages import page_of
from tailrace.app.routes import Dialect, Route, connector_name, json_reply
from tailrace.app.schemas import BOOLEAN, TEXT, Schema, list_of, map_of, record
from tailrace.config import google
from tailrace.config.files import Definition, TargetState, named, parse_json
from tailrace.config.secrets import masked
from tailrace.core.errors import InvalidConfig
from tailrace.service.connectors import Conflict, Connectors, NotFound, Origin
from tailrace.tables.cluster import Cluster
from tailrace.tables.specs import Spec

ALL = "/v1/projects/{project}/locations/{location}/connectClusters/{cluster}/connectors"
ONE = ALL + "/{name:[^/]+}"
CONNECTOR_ID = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
#: Google's clients may add these, and those that start with `$`, to any call.
SYSTEM_PARAMETERS = ("alt", "prettyPrint", "quotaUser")
STATES: dict[str, TargetState] = {"pause": "PAUSED", "resume": "RUNNING", "stop": "STOPPED"}
#: The notes of a connector whose `configs` came without a name, and so are shown without one.
UNNAMED = {"google": "unnamed"}

POLICY = record({"minimumBackoff?": TEXT, "maximumBackoff?": TEXT, "taskRetryDisabled?": BOOLEAN})
RESOURCE = Schema(
    "GoogleConnector",
    record({"name?": TEXT, "configs?": map_of(TEXT), "taskRestartPolicy?": POLICY, "state?": TEXT}),
)
PAGE = Schema("GooglePage", record({"connectors": list_of(RESOURCE), "nextPageToken?": TEXT}))


def dialect(cluster: Cluster, connectors: Connectors) -> Dialect:
    api = _Api(connectors, cluster.settings.google_cluster_id or cluster.settings.group)
    one = partial(Route, replies={200: RESOURCE})
    paging = ["pageSize", "pageToken"]
    routes = [
        Route("GET", ALL, api.page, "List the connectors", query=paging, replies={200: PAGE}),
        one("POST", ALL, api.create, "Create a connector", body=RESOURCE, query=["connectorId"]),
        one("GET", ONE, api.get, "Show a connector"),
        one("PATCH", ONE, api.update, "Update a connector", body=RESOURCE, query=["updateMask"]),
        Route("DELETE", ONE, api.delete, "Delete a connector"),
        *(
            Route("POST", f"{ONE}:{verb}", partial(api.order, verb), f"{verb.title()} a connector")
            for verb in (*STATES, "restart")
        ),
    ]
    return Dialect(("/v1/projects/",), routes, _error)


def _error(status: int, message: str, cause: Exception) -> web.Response:
    code, status = codes_of(cause, status)
    error: dict[str, Any] = {"code": status, "message": message, "status": code.name}
    if isinstance(cause, InvalidConfig):
        violations = [
            {"field": field.encode(errors="replace").decode(), "description": text}
            for field, text in cause.problems.items()
        ]
        kind = "type.googleapis.com/google.rpc.BadRequest"
        error["details"] = [{"@type": kind, "fieldViolations": violations}]
    return json_reply({"error": error}, status)


def _fields(config: dict[str, str], origin: Origin) -> dict[str, Any]:
    hidden = "name" if origin == UNNAMED else None
    return google.from_config({key: value for key, value in config.items() if key != hidden})


class _Api:
    def __init__(self, connectors: Connectors, cluster_id: str) -> None:
        self._connectors = connectors
        self._cluster_id = cluster_id

    async def page(self, request: web.Request) -> web.Response:
        size, token = self._parameters(request, "pageSize", "pageToken")
        if not re.fullmatch(r"[0-9]{0,10}", size):
            raise InvalidConfig({"pageSize": "must be a whole number, from 0 up"})
        names, token = page_of(self._connectors.names(), int(size or 0), token, "pageToken")
        page = {"connectors": [self._resource(request, name) for name in names]}
        return json_reply(page | {"nextPageToken": token} if token else page)

    async def get(self, request: web.Request) -> web.Response:
        self._parameters(request)
        return json_reply(self._resource(request, connector_name(request)))

    async def create(self, request: web.Request) -> web.Response:
        (name,) = self._parameters(request, "connectorId")
        if not CONNECTOR_ID.fullmatch(name):
            rule = "1 to 63 of a-z, 0-9 and -, with a letter first and no - last"
            raise InvalidConfig({"connectorId": f"must be {rule}" if name else "is required"})
        sent = google.read_connector(parse_json(await request.read()))
        config = google.to_config(sent)
        with google.blaming_fields(sent.get(google.RESTART, {})):
            new = Definition(name, named(name, config))
            try:
                await self._connectors.create(new, None if "name" in config else UNNAMED)
            except Conflict as error:
                raise AlreadyExists(str(error)) from None
        return json_reply(self._resource(request, name))

    async def update(self, request: web.Request) -> web.Response:
        (mask,) = self._parameters(request, "updateMask")
        sent = google.read_connector(parse_json(await request.read()))

        def revise(stored: Spec) -> tuple[dict[str, str], Origin]:
            # Masked, so that a secret that is kept cannot follow a changed address.
            old = _fields(masked(stored.config, stored.secret_keys), stored.origin)
            config = google.to_config(google.updated(old, sent, mask))
            if "name" not in config:
                return config, UNNAMED
            return config, {} if stored.origin == UNNAMED else None

        with google.blaming_fields(sent.get(google.RESTART, {})):
            await self._connectors.update(connector_name(request), revise)
        return json_reply(self._resource(request, connector_name(request)))

    async def delete(self, request: web.Request) -> web.Response:
        self._parameters(request)
        await self._connectors.delete(connector_name(request))
        return json_reply({})

    async def order(self, verb: str, request: web.Request) -> web.Response:
        self._parameters(request)
        google.fields_of(parse_json((await request.read()).strip() or "{}"), ["name"], "")
        name = connector_name(request)
        if verb in STATES:
            await self._connectors.set_state(name, STATES[verb])
        else:
            await self._connectors.restart(name, include_tasks=True, only_failed=False)
        return json_reply({})

    def _parameters(self, request: web.Request, *names: str) -> list[str]:
        """Their values, if the call is meant for this cluster and has no others."""
        if (asked := request.match_info["cluster"]) != self._cluster_id:
            hint = f"this one is {self._cluster_id}, unless tailrace.google.cluster.id names it"
            raise NotFound(f"Connect cluster {asked} not found: {hint}")
        query = {
            name: ",".join(request.query.getall(name))
            for name in request.query
            if not name.startswith("$") and name not in SYSTEM_PARAMETERS
        }
        given = google.fields_of(query, names, "")
        return [given.get(name, "") for name in names]

    def _resource(self, request: web.Request, name: str) -> dict[str, Any]:
        """This API shows no tasks, so the failure of one is the connector's."""
        connectors = self._connectors
        status = connectors.status(name)
        state = status["connector"]["state"]
        if state == "RUNNING" and any(task["state"] == "FAILED" for task in status["tasks"]):
            state = "FAILED"
        parent = ALL.removeprefix("/v1/").format_map(request.match_info)
        fields = _fields(connectors.info(name)["config"], connectors.origin(name))
        return {"name": f"{parent}/{name}", **fields, "state": state}

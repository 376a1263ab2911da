"""The routes for stored connections and secrets."""

from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from tailrace.app.routes import DONE, Route, json_reply
from tailrace.app.schemas import INTEGER, TEXT, Schema, choice, list_of, map_of, or_null, record
from tailrace.config.files import flatten, parse_json, without_nulls
from tailrace.config.named_connections import TYPES
from tailrace.config.vault import CONNECTION, SECRET, Kind, Name
from tailrace.core.errors import InvalidConfig
from tailrace.service.status import Json
from tailrace.service.vault import Vault
from tailrace.tables.cluster import Cluster

Store = Callable[[str, dict[str, Any]], Awaitable[tuple[Json, bool]]]

NAMES = list_of(TEXT)
COMMON = {
    "name": TEXT,
    "version": INTEGER,
    "key_id": or_null(TEXT),
    "connectors": NAMES,
    "restarted?": NAMES,
}
CONTENTS = {"type": choice(*TYPES), "config": map_of(TEXT)}
INFOS = {
    CONNECTION: Schema("Connection", record(COMMON | CONTENTS)),
    SECRET: Schema("Secret", record(COMMON | {"connections": NAMES})),
}
BODIES = {
    CONNECTION: Schema("NewConnection", record(CONTENTS)),
    SECRET: Schema("NewSecret", record({"value": TEXT})),
}
REKEYED = Schema("Rekeyed", record({"key_id": TEXT, "changed": INTEGER}))


def routes(cluster: Cluster) -> list[Route]:
    vault = Vault(cluster)

    async def store_connection(name: str, body: dict[str, Any]) -> tuple[Json, bool]:
        if not isinstance(config := body.pop("config", None), dict):
            raise InvalidConfig({"config": "is required, as an object"})
        return await vault.set_connection(name, _only(body, "type"), without_nulls(flatten(config)))

    async def store_secret(name: str, body: dict[str, Any]) -> tuple[Json, bool]:
        return await vault.set_secret(name, _only(body, "value"))

    async def rekey(request: web.Request) -> web.Response:
        _refuse_query(request)
        return json_reply(await vault.rekey())

    summary = "Encrypt all secrets and connections under this worker's first key"
    return [
        Route("POST", "/secrets/rekey", rekey, summary, replies={200: REKEYED}),
        *_routes_of(vault, CONNECTION, store_connection),
        *_routes_of(vault, SECRET, store_secret),
    ]


def _routes_of(vault: Vault, kind: Kind, store: Store) -> list[Route]:
    def named(request: web.Request) -> Name:
        _refuse_query(request)
        return Name(kind, request.match_info["name"].strip())

    async def get_all(_: web.Request) -> web.Response:
        return json_reply(vault.all(kind))

    async def get(request: web.Request) -> web.Response:
        return json_reply(vault.info(named(request)))

    async def put(request: web.Request) -> web.Response:
        stored, is_new = await store(named(request).name, parse_json(await request.read()))
        return json_reply(stored, 201 if is_new else 200)

    async def delete(request: web.Request) -> web.Response:
        await vault.delete(named(request))
        return web.Response(status=204)

    one, info = f"/{kind}s/{{name:[^/]+}}", INFOS[kind]
    listing = Schema(f"{info.name}s", list_of(info))
    return [
        Route("GET", f"/{kind}s", get_all, f"List the {kind}s", replies={200: listing}),
        Route("GET", one, get, f"Show a {kind} and its users", replies={200: info}),
        Route(
            "PUT",
            one,
            put,
            f"Store a {kind}, and restart its users",
            body=BODIES[kind],
            replies={200: info, 201: info},
        ),
        Route("DELETE", one, delete, f"Delete a {kind} that is not in use", replies=DONE),
    ]


def _only(body: dict[str, Any], field: str) -> str:
    fields = without_nulls(flatten(body))
    if fields.keys() != {field}:
        missing = {} if field in fields else {field: "is required"}
        raise InvalidConfig(missing | dict.fromkeys(fields.keys() - {field}, "is not a field"))
    return fields[field]


def _refuse_query(request: web.Request) -> None:
    """Or a call that was meant as a dry run would be a real one."""
    if request.query:
        raise web.HTTPBadRequest(text="This route takes no query parameters")

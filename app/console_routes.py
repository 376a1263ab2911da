"""The console's files, and the routes that only it needs."""

from importlib.metadata import version
from pathlib import Path

from aiohttp import web

from tailrace.app.access import access_of
from tailrace.app.offset_routes import strict_body
from tailrace.app.routes import CONNECTOR, Route, connector_name, json_reply
from tailrace.app.schemas import BOOLEAN, TEXT, Schema, choice, map_of, or_null, record
from tailrace.config.files import flatten, without_nulls
from tailrace.core.errors import InvalidConfig
from tailrace.service.config_tags import config_tag
from tailrace.service.connectors import Conflict, Connectors, existing
from tailrace.tables.cluster import Cluster
from tailrace.tables.specs import Spec

FOLDER = Path(__file__).with_name("console")
MEDIA_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{directive} 'none'" for directive in ("base-uri", "form-action", "frame-ancestors")),
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
HEADERS = {
    "Content-Security-Policy": "; ".join(POLICY),
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}
PAGE = Schema("ConsoleFile", {"type": "string"}, "*/*")
SESSION = Schema(
    "Session",
    record(
        {
            "access": choice("full", "read-only", "none"),
            "needs_token": BOOLEAN,
            "version": or_null(TEXT),
        }
    ),
)
EDIT = Schema("Edit", record({"revision": TEXT, "config": map_of(TEXT)}))


def routes(cluster: Cluster, connectors: Connectors) -> list[Route]:
    files = {
        path.relative_to(FOLDER).as_posix(): path
        for path in FOLDER.rglob("*")
        if path.suffix in MEDIA_TYPES
    }

    async def get_file(request: web.Request) -> web.StreamResponse:
        if request.path == "/console":
            return web.Response(status=302, headers={"Location": "console/"})
        if not (path := files.get(request.match_info.get("file", "index.html"))):
            raise web.HTTPNotFound(text="The console has no such file")
        media_type = f"{MEDIA_TYPES[path.suffix]}; charset=utf-8"
        return web.FileResponse(path, headers=HEADERS | {"Content-Type": media_type})

    async def get_session(request: web.Request) -> web.Response:
        access = access_of(request.headers.get("Authorization", ""), cluster.settings)
        release = None if access == "none" else version("tailrace")
        needs_token = bool(cluster.settings.api_token)
        return json_reply({"access": access, "needs_token": needs_token, "version": release})

    async def begin_edit(request: web.Request) -> web.Response:
        name = connector_name(request)
        revision = config_tag(existing(cluster.specs[name]))
        return json_reply({"revision": revision, "config": connectors.info(name)["config"]})

    async def save_edit(request: web.Request) -> web.Response:
        body = await strict_body(request, EDIT)
        if not isinstance(body.get("config"), dict) or "revision" not in body:
            raise InvalidConfig({"body": "needs a revision, and a config that is an object"})
        config = without_nulls(flatten(body["config"]))

        def revise(spec: Spec) -> tuple[dict[str, str], None]:
            if config_tag(spec) != body["revision"]:
                raise Conflict(f"The config of {spec.name} has changed since that revision")
            return config, None

        return json_reply(await connectors.update(connector_name(request), revise))

    edit = CONNECTOR + "/edit"
    return [
        Route("GET", "/console", get_file, "Give the console's page", replies={200: PAGE}),
        Route("GET", "/console/session", get_session, "Judge a token", replies={200: SESSION}),
        Route("GET", "/console/{file:.+}", get_file, "Give a file of it", replies={200: PAGE}),
        Route("GET", edit, begin_edit, "Show a config and its revision", replies={200: EDIT}),
        Route(
            "PUT",
            edit,
            save_edit,
            "Replace a config, unless it has changed since that revision",
            body=EDIT,
            replies={200: "Info"},
        ),
    ]

"""The routes for the installed plugins, their keys, and validation."""

from aiohttp import web

from tailrace.app.routes import Route, json_reply, query_flag
from tailrace.app.schemas import BOOLEAN, INTEGER, TEXT, Schema, choice, list_of, or_null, record
from tailrace.config.files import flatten, parse_json, without_nulls
from tailrace.service.connectors import Connectors
from tailrace.service.definitions import TYPES
from tailrace.service.forms import FILES, form
from tailrace.service.plugins import list_plugins, plugin_keys
from tailrace.service.review import review
from tailrace.tables.cluster import Cluster

PLUGINS = Schema("Plugins", list_of(record({"class": TEXT, "type": TEXT, "version": TEXT})))
KEY = Schema(
    "Key",
    record(
        {
            **dict.fromkeys(("name", "importance", "documentation", "width", "display_name"), TEXT),
            "type": choice("STRING", "PASSWORD", *TYPES.values()),
            "required": BOOLEAN,
            "default_value": or_null(TEXT),
            "group": or_null(TEXT),
            "order": INTEGER,
            "order_in_group": INTEGER,
            "dependents": list_of(TEXT),
            "file?": or_null(choice(*FILES)),
        }
    ),
)
KEYS = Schema("Keys", list_of(KEY))
VALUE = record(
    {
        "name": TEXT,
        "value": or_null(TEXT),
        "recommended_values": list_of(TEXT),
        "errors": list_of(TEXT),
        "visible": BOOLEAN,
    }
)
VALIDATION = Schema(
    "Validation",
    record(
        {
            "name": TEXT,
            "error_count": INTEGER,
            "groups": list_of(TEXT),
            "configs": list_of(record({"definition": KEY, "value": VALUE})),
            "sections?": list_of(record({"name": TEXT, "documentation": TEXT})),
        }
    ),
)


def routes(cluster: Cluster, connectors: Connectors) -> list[Route]:
    async def list_all(request: web.Request) -> web.Response:
        connectors_only = query_flag(request, "connectorsOnly", "true")
        return json_reply(await list_plugins(connectors_only=connectors_only))

    async def list_keys(request: web.Request) -> web.Response:
        return json_reply(await plugin_keys(request.match_info["plugin"]))

    async def validate(request: web.Request) -> web.Response:
        config = without_nulls(flatten(parse_json(await request.read())))
        await connectors.refresh()
        describe = form if query_flag(request, "form") else review
        return json_reply(await describe(cluster, request.match_info["plugin"], config))

    config = "/connector-plugins/{plugin:[^/]+}/config"
    return [
        Route(
            "GET",
            "/connector-plugins",
            list_all,
            "List the plugins",
            query=["connectorsOnly"],
            replies={200: PLUGINS},
        ),
        Route("GET", config, list_keys, "List a plugin's keys", replies={200: KEYS}),
        Route(
            "PUT",
            config + "/validate",
            validate,
            "List the errors of a config, by key",
            body="Changes",
            query=["form"],
            replies={200: VALIDATION},
        ),
    ]

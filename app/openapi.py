"""The OpenAPI document, from the routes."""

import re
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from aiohttp import web

from tailrace.app.connect_schemas import BY_NAME
from tailrace.app.routes import Dialect, Route, json_reply
from tailrace.app.schemas import INTEGER, TEXT, Schema, list_of
from tailrace.service.status import Json

#: aiohttp's `{name}` or `{name:pattern}`, whose pattern may hold one level of braces.
VARIABLE = re.compile(r"\{(\w+)(?::(?:[^{}]|\{[^{}]*\})*)?\}")
#: The parameters that are not one text.
PARAMETERS = {"task": INTEGER, "expand": list_of(TEXT), "group": list_of(TEXT)}
ACCESS = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "basic": {"type": "http", "scheme": "basic"},
}


def route(routes: Sequence[Route], dialects: Sequence[Dialect]) -> Route:
    """Add it to `routes`, and it describes itself too."""

    async def serve(_: web.Request) -> web.Response:
        return json_reply(document(routes, dialects))

    return Route("GET", "/openapi.json", serve, "Describe this API")


def document(routes: Sequence[Route], dialects: Sequence[Dialect]) -> Json:
    components = _Components()
    paths: dict[str, Json] = {}
    for listed, error in ((routes, "Error"), *((dialect.routes, "Object") for dialect in dialects)):
        for each in listed:
            path = VARIABLE.sub(r"{\1}", each.path)
            paths.setdefault(path, {})[each.method.lower()] = _operation(each, error, components)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Tailrace", "version": version("tailrace")},
        "paths": paths,
        "security": [{}, *({scheme: []} for scheme in ACCESS)],
        "components": {"schemas": components.shapes, "securitySchemes": ACCESS},
    }


class _Components:
    def __init__(self) -> None:
        self.shapes: Json = {}

    def content(self, schema: Schema | str | None) -> Json:
        if schema is None:
            return {}
        found = BY_NAME[schema] if isinstance(schema, str) else schema
        return {"content": {found.media_type: {"schema": self._with_references(found)}}}

    def _with_references(self, shape: Any) -> Any:
        match shape:
            case Schema(name, inner):
                written = self._with_references(inner)
                if self.shapes.setdefault(name, written) != written:
                    raise ValueError(f"two schemas are named {name}")
                return {"$ref": f"#/components/schemas/{name}"}
            case Mapping():
                return {key: self._with_references(value) for key, value in shape.items()}
            case list():
                return [*map(self._with_references, shape)]
        return shape


def _operation(route: Route, error: str, components: _Components) -> Json:
    words = re.findall(r"[a-zA-Z0-9]+", VARIABLE.sub(r"by \1", route.path))
    places = (("path", VARIABLE.findall(route.path)), ("query", route.query))
    replies = {
        str(status): {"description": HTTPStatus(status).phrase, **components.content(schema)}
        for status, schema in route.replies.items()
    }
    operation = {
        "operationId": route.method.lower() + "".join(word[0].upper() + word[1:] for word in words),
        "summary": route.summary,
        "x-read-only": route.only_reads,
        "parameters": [
            {"name": name, "in": at, "required": at == "path", "schema": PARAMETERS.get(name, TEXT)}
            for at, names in places
            for name in names
        ],
        "responses": replies
        | {"default": {"description": "An error", **components.content(error)}},
    }
    return operation | ({"requestBody": components.content(route.body)} if route.body else {})

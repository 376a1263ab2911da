"""Describing a route's bodies for the OpenAPI document.

A route names a schema of `connect_schemas`, or brings its own:

    PREVIEW = Schema("Preview", record({"rows": list_of(TEXT), "note?": TEXT}))
    Route("POST", "/connector-previews", preview, "Preview", body="Config", replies={200: PREVIEW})
"""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Schema(NamedTuple):
    """A JSON Schema with a name. It may stand inside another."""

    name: str
    shape: Mapping[str, Any]
    media_type: str = "application/json"


Shape = Schema | Mapping[str, Any]

TEXT: Shape = {"type": "string"}
INTEGER: Shape = {"type": "integer"}
NUMBER: Shape = {"type": "number"}
BOOLEAN: Shape = {"type": "boolean"}
OBJECT: Shape = {"type": "object"}


def record(fields: Mapping[str, Shape]) -> dict[str, Any]:
    """An object. A field whose name ends in `?` may be absent."""
    return {
        "type": "object",
        "properties": {name.removesuffix("?"): shape for name, shape in fields.items()},
        "required": [name for name in fields if not name.endswith("?")],
    }


def list_of(item: Shape) -> dict[str, Any]:
    return {"type": "array", "items": item}


def map_of(value: Shape) -> dict[str, Any]:
    return {"type": "object", "additionalProperties": value}


def choice(*texts: str) -> dict[str, Any]:
    return {"type": "string", "enum": list(texts)}


def either(*shapes: Shape) -> dict[str, Any]:
    return {"anyOf": list(shapes)}


def or_null(shape: Shape) -> dict[str, Any]:
    return either(shape, {"type": "null"})

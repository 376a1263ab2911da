"""A Schema Registry for tests, and running its converters as the engine does."""

import json
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

import pyarrow as pa
import pytest

from tailrace.core.errors import Unready
from tailrace.testing.sandbox import SchemaRegistry


@pytest.fixture(scope="session")
def registry():
    with SchemaRegistry() as server:
        yield server


async def converted(converter, settings, values):
    """The `Mixed` of a list of bytes, once the schemas have been fetched."""
    column = pa.array(values, pa.binary())
    try:
        return converter.convert(settings, column)
    except Unready as unready:
        await unready.prepare()
    return converter.convert(settings, column)


def register(url, subject, schema, kind="JSON", references=()):
    """The schema's id. `references` are (name, subject, version)."""
    body = {
        "schema": schema if isinstance(schema, str) else json.dumps(schema),
        "schemaType": kind,
        "references": [
            dict(zip(("name", "subject", "version"), x, strict=True)) for x in references
        ],
    }
    path = f"{url}/subjects/{quote(subject, safe='')}/versions"
    request = Request(path, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with build_opener(ProxyHandler({})).open(request) as response:
        return json.load(response)["id"]


def framed(schema_id, payload):
    return b"\0" + schema_id.to_bytes(4) + payload


def in_row_order(mixed):
    rows = {
        row: value
        for places, data in mixed.groups
        for row, value in zip(places.tolist(), data.array.to_pylist(), strict=True)
    }
    return [rows[row] for row in range(len(mixed))]

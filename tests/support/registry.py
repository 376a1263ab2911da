"""A Schema Registry for tests, and running its converters as the engine does."""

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

import pytest

from tests.support.debezium import Debezium
from tests.support.registry import registry

__all__ = ["registry"]


@pytest.fixture(params=["schemas inline", "schemas in a registry"])
def debezium(request):
    return Debezium(
        request.getfixturevalue("registry").url if "registry" in request.param else None
    )

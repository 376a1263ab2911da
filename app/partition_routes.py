"""The routes for the lag and the faults of a mirror's partitions."""

from tailrace.app.routes import Route
from tailrace.service.connectors import Connectors


def routes(connectors: Connectors) -> list[Route]:
    return []

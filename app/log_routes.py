"""A connector's log."""

from tailrace.app.routes import Route
from tailrace.service.connectors import Connectors
from tailrace.tables.cluster import Cluster


def routes(cluster: Cluster, connectors: Connectors) -> list[Route]:
    return []

"""The routes for handing a mirror back to MirrorMaker 2."""

from tailrace.app.routes import Route
from tailrace.service.connectors import Connectors


def routes(connectors: Connectors) -> list[Route]:
    return []

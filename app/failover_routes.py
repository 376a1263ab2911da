"""The routes for moving consumer groups to a mirror's target, and back."""

from tailrace.app.routes import Route
from tailrace.service.connectors import Connectors


def routes(connectors: Connectors) -> list[Route]:
    return []

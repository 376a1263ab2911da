"""The installed plugins, as Kafka Connect lists them."""

from importlib.metadata import EntryPoint

from tailrace.core.plugins import installed, on_plugin_thread
from tailrace.service.status import Json


def _describe(entry: EntryPoint, kind: str) -> Json:
    return {"class": entry.name, "type": kind, "version": entry.dist.version if entry.dist else ""}


async def _connector_kind(entry: EntryPoint) -> str:
    """A Java class name says which it is, and spares the worker the plugin's libraries."""
    for other in installed("connector").values():
        for kind in ("sink", "source"):
            if other.value == entry.value and other.name.lower().endswith(f"{kind}connector"):
                return kind
    return (await on_plugin_thread(entry.load)).kind


async def list_plugins(*, connectors_only: bool) -> list[Json]:
    connectors = installed("connector").values()
    listed = [_describe(entry, await _connector_kind(entry)) for entry in connectors]
    if not connectors_only:
        listed += [_describe(entry, "converter") for entry in installed("converter").values()]
    return sorted(listed, key=lambda plugin: plugin["class"])

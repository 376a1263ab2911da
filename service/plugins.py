"""The installed plugins, as Kafka Connect lists them."""

from importlib.metadata import EntryPoint

from tailrace.core.errors import InvalidConfig
from tailrace.core.plugins import Kind, installed, load, on_plugin_thread
from tailrace.service.status import Json

#: Kafka Connect's name for each kind but connectors. It has no partitioners of its own.
TYPE_NAMES: dict[Kind, str] = {
    "converter": "converter",
    "transform": "transformation",
    "predicate": "predicate",
    "partitioner": "partitioner",
    "provider": "configprovider",
}


def _describe(entry: EntryPoint, kind: str) -> Json:
    return {"class": entry.name, "type": kind, "version": entry.dist.version if entry.dist else ""}


async def _connector_kind(entry: EntryPoint) -> str:
    """A Java class name says which it is, and spares the worker the plugin's libraries."""
    for other in installed("connector").values():
        for kind in ("sink", "source"):
            if other.value == entry.value and other.name.lower().endswith(f"{kind}connector"):
                return kind
    try:
        return (await on_plugin_thread(load, "connector", entry.name, "class")).kind
    except InvalidConfig:
        return "unknown"


async def list_plugins(*, connectors_only: bool) -> list[Json]:
    connectors = installed("connector").values()
    listed = [_describe(entry, await _connector_kind(entry)) for entry in connectors]
    if not connectors_only:
        listed += [
            _describe(entry, "header_converter" if name.endswith("HeaderConverter") else type_name)
            for kind, type_name in TYPE_NAMES.items()
            for name, entry in installed(kind).items()
        ]
    return sorted(listed, key=lambda plugin: plugin["class"])

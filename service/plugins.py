"""The installed plugins, as Kafka Connect lists them."""

from importlib.metadata import EntryPoint

from tailrace.core.errors import InvalidConfig
from tailrace.core.plugins import (
    MAX_NAME_LENGTH,
    Kind,
    explain_unknown,
    installed,
    load,
    named,
    on_plugin_thread,
    package_version,
    spellings,
)
from tailrace.service.connectors import NotFound
from tailrace.service.definitions import definitions
from tailrace.service.status import Json

#: Kafka Connect's name for each kind but connectors. It has no partitioners of its own.
TYPE_NAMES: dict[Kind, str] = {
    "converter": "converter",
    "transform": "transformation",
    "predicate": "predicate",
    "partitioner": "partitioner",
    "provider": "configprovider",
    "target": "target",
    "function": "function",
}


def _describe(entry: EntryPoint, kind: str) -> Json:
    return {"class": entry.name, "type": kind, "version": package_version(entry)}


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


async def plugin_keys(name: str) -> list[Json]:
    """The definitions of the keys of a plugin of any kind."""
    return await on_plugin_thread(_keys_of, name[:MAX_NAME_LENGTH])


def _keys_of(name: str) -> list[Json]:
    for kind, own in spellings(name):
        if named(kind, own):
            return [*definitions(load(kind, own, "plugin").settings).values()]
    raise NotFound(explain_unknown("connector", name))

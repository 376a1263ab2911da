"""The plugin registry: connectors and converters, found by entry point.

An entry point's name is the name that configs use, so a lookup imports one plugin only, and
nothing that is not installed as a plugin can be loaded.
"""

import asyncio
import difflib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal, TypeVar

from tailrace.core.errors import InvalidConfig

Kind = Literal["connector", "converter", "transform", "predicate", "partitioner", "provider"]
T = TypeVar("T")

# One thread, since two that import overlapping packages at once can see them half made.
_plugin_thread = ThreadPoolExecutor(1, thread_name_prefix="plugins")


async def on_plugin_thread(function: Callable[..., T], *args: object) -> T:
    """Run something that may import a plugin."""
    return await asyncio.get_running_loop().run_in_executor(_plugin_thread, function, *args)


@cache
def installed(kind: Kind) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=f"tailrace.{kind}s")}


@cache
def _by_alias(kind: Kind) -> dict[str, EntryPoint]:
    """As in Kafka Connect, a class also goes by its simple name, with or without its suffix."""
    aliases = {}
    for name, entry in installed(kind).items():
        simple = name.rpartition(".")[2].lower()
        aliases[simple] = aliases[simple.removesuffix(kind)] = entry
    return aliases | {name.lower(): entry for name, entry in installed(kind).items()}


def load(kind: Kind, name: str, key: str) -> Any:
    """Import the plugin that the config key `key` names. The first import may take a second."""
    entry = _by_alias(kind).get(name.strip().lower())
    if entry is None:
        nearest = difflib.get_close_matches(name, installed(kind), n=1, cutoff=0.8)
        choices = ", ".join(sorted(installed(kind)))
        hint = f"did you mean {nearest[0]}?" if nearest else f"installed: {choices}"
        raise InvalidConfig({key: f"no {kind} named {name!r} is installed; {hint}"})
    return entry.load()

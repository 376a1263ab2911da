"""The plugin registry: everything that a config names by class, found by entry point.

An entry point's name is the name that configs use, so a lookup imports one plugin only, and
nothing that is not installed as a plugin can be loaded.
"""

import asyncio
import difflib
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal, TypeVar, get_args

from tailrace.core.errors import InvalidConfig

Kind = Literal[
    "connector",
    "target",
    "function",
    "converter",
    "transform",
    "predicate",
    "partitioner",
    "provider",
]
T = TypeVar("T")

#: What each kind of entry point must name. As text, since these live in higher layers.
CONTRACTS: dict[Kind, str] = {
    "connector": "tailrace.agents.job.Connector",
    "target": "tailrace.agents.job.Connector",
    "function": "tailrace.formats.functions.Function",
    "converter": "tailrace.formats.converters.Converter",
    "transform": "tailrace.formats.transforms.Transform",
    "predicate": "tailrace.formats.transforms.Predicate",
    "partitioner": "tailrace.targets.objects.partitioner.Partitioner",
    "provider": "tailrace.config.extensions.Provider",
}
JAVA_SUFFIXES = {"transform": "transformation", "provider": "configprovider"}
JAVA_CLASS = re.compile(r"([a-z_]\w*\.)+[A-Z][\w$.]*")
MAX_NAME_LENGTH = 300
#: Plugins of these kinds were in use before any was built in, and keep the names that they had.
PLUGINS_FIRST = ("partitioner",)
#: Classes that are not built in, by simple name, whose nearest built-in would give wrong data.
LEFT_OUT = {
    "mongodebeziumtransform": "MongoDebeziumTransform is not supported: unwrap the documents in"
    " the source connector, with Debezium's ExtractNewDocumentState",
}

# One thread, since two that import overlapping packages at once can see them half made.
_plugin_thread = ThreadPoolExecutor(1, thread_name_prefix="plugins")


async def on_plugin_thread(function: Callable[..., T], *args: object) -> T:
    """Run something that may import a plugin."""
    return await asyncio.get_running_loop().run_in_executor(_plugin_thread, function, *args)


def search_also(locations: Iterable[str]) -> None:
    """Find plugins in these folders and wheels too. What is installed comes before them."""
    if new := [location for location in locations if location not in sys.path]:
        # A namespace package follows `sys.path`, and would take in a copy of Tailrace there.
        package = sys.modules["tailrace"]
        package.__path__ = list(package.__path__)
        sys.path += new
        installed.cache_clear()
        _by_alias.cache_clear()


def _is_built_in(entry: EntryPoint) -> bool:
    return entry.value.startswith("tailrace.")


@cache
def installed(kind: Kind) -> dict[str, EntryPoint]:
    """Of two with one name, a built-in wins but for `PLUGINS_FIRST`, and then the first found."""
    found = list(entry_points(group=f"tailrace.{kind}s"))
    # Where a fork has its own name for a class, an alias stands for Apache's.
    found.sort(key=lambda entry: not entry.name.startswith("org.apache."))
    entries = sorted(found, key=_is_built_in, reverse=kind not in PLUGINS_FIRST)
    by_name: dict[str, EntryPoint] = {}
    for entry in entries:
        by_name.setdefault(entry.name, entry)
    return by_name


@cache
def _by_alias(kind: Kind, *, built_ins: bool = True) -> dict[str, list[EntryPoint]]:
    """As in Kafka Connect, a class also goes by its simple name, with or without its suffix."""
    aliases: dict[str, dict[str, EntryPoint]] = defaultdict(dict)
    known = [entry for entry in installed(kind).values() if built_ins or not _is_built_in(entry)]
    for entry in known:
        simple = entry.name.rpartition(".")[2].lower()
        for alias in (simple, simple.removesuffix(JAVA_SUFFIXES.get(kind, kind)) or simple):
            aliases[alias].setdefault(entry.value, entry)
    return {
        alias: list(filter(_is_built_in, entries.values())) or list(entries.values())
        for alias, entries in aliases.items()
    } | {entry.name.lower(): [entry] for entry in reversed(known)}


def named(kind: Kind, name: str) -> list[EntryPoint]:
    """The plugins that a name may stand for."""
    name = name.strip()
    if kind in PLUGINS_FIRST and (own := _by_alias(kind, built_ins=False).get(name.lower())):
        return own
    # Letter case tells these apart: Connect's `Json` has schemas, and our `json` has none.
    exact = [
        entry
        for full, entry in installed(kind).items()
        if _is_built_in(entry) and full.endswith(f".{name}{kind.title()}")
    ]
    return exact[:1] or _by_alias(kind).get(name.lower(), [])


def spellings(name: str) -> list[tuple[Kind, str]]:
    """What a name of any kind may mean. `target:iceberg` tells the target from the connector."""
    prefix, _, rest = name.partition(":")
    kinds = get_args(Kind)
    return [(kind, rest) for kind in kinds if kind == prefix] or [(kind, name) for kind in kinds]


def class_name(kind: Kind, name: str) -> str:
    """The Java class that an alias stands for, if it stands for one."""
    targets = {entry.value for entry in named(kind, name)}
    names = (full for full, entry in installed(kind).items() if entry.value in targets)
    return name if JAVA_CLASS.fullmatch(name) else next(filter(JAVA_CLASS.fullmatch, names), name)


@cache
def package_version(entry: EntryPoint) -> str:
    return entry.dist.version if entry.dist else ""


def version_of(kind: Kind, name: str) -> str:
    """That of the plugin's package, or "" if it is not installed. Nothing is imported."""
    return next(map(package_version, named(kind, name)), "")


def load(kind: Kind, name: str, key: str) -> Any:
    """Import the plugin that the config key `key` names. The first import may take a second."""
    name = name.strip()[:MAX_NAME_LENGTH]
    match named(kind, name):
        case []:
            raise InvalidConfig({key: explain_unknown(kind, name)})
        case [entry]:
            return _import(kind, entry, key)
        case several:
            names = " or ".join(sorted(entry.name for entry in several))
            raise InvalidConfig({key: f"{name!r} is ambiguous; write {names}"})


def load_connector(config: Mapping[str, str]) -> Any:
    """The connector that runs a config. For a transfer, that is its target."""
    connector = load("connector", _required(config, "connector.class"), "connector.class")
    if connector.has_targets:
        return load("target", _required(config, "target"), "target")
    return connector


def _required(config: Mapping[str, str], key: str) -> str:
    if not config.get(key, "").strip():
        raise InvalidConfig({key: "is required"})
    return config[key]


def _import(kind: Kind, entry: EntryPoint, key: str) -> Any:
    def refusal(problem: str) -> InvalidConfig:
        # Only now, since a package's name is parsed from its file each time.
        package = f" of the package {entry.dist.name}" if entry.dist else ""
        return InvalidConfig({key: f"the {kind} {entry.name}{package} {problem}"})

    try:
        plugin = entry.load()
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}"
        raise refusal(f"cannot be imported: {cause}") from None
    types = [f"{base.__module__}.{base.__name__}" for base in type(plugin).__mro__]
    if CONTRACTS[kind] not in types:
        problem = f"{entry.value} is a {types[0].removeprefix('builtins.')}"
        raise refusal(f"must be a {CONTRACTS[kind]}, but {problem}")
    return plugin


def explain_unknown(kind: Kind, name: str) -> str:
    if reason := LEFT_OUT.get(name.rpartition(".")[2].lower()):
        return reason
    if named(kind, f"{name}$Value"):
        return f"write {name}$Key or {name}$Value (in a shell, put it in single quotes)"
    hints = [f"no {kind} named {name!r} is installed"]
    names = sorted(installed(kind))
    nearest = difflib.get_close_matches(name, names, n=1, cutoff=0.8)
    hints += [f"did you mean {other}?" for other in nearest]
    if JAVA_CLASS.fullmatch(name):
        hints.append(
            "Java classes cannot run here. To keep this config, port the class to Python and"
            f' register it as "{name}" in the entry point group tailrace.{kind}s:'
            " see docs/plugins.md"
        )
    elif not nearest:
        hints.append(f"installed: {', '.join(names) or 'none'}")
    return "; ".join(hints).replace("?;", "?")

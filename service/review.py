"""Kafka Connect's validation: each key of a config, with its definition and its errors."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice

from pydantic.fields import FieldInfo

from tailrace.config.connector import SinkSettings
from tailrace.config.keys import Settings
from tailrace.config.pipeline import TransformKeys
from tailrace.config.providers import Resolution
from tailrace.config.reference import choices_of
from tailrace.config.secrets import (
    connector_secret_keys,
    connector_settings,
    masked,
    plugin_scope,
    plugin_settings,
    unmasked,
)
from tailrace.config.worker import WorkerSettings
from tailrace.core import plugins
from tailrace.core.errors import InvalidConfig
from tailrace.formats.steps import DEFAULT_CONVERTERS, Binder
from tailrace.service.definitions import UNDECLARED, declared, default_of, definition, definitions
from tailrace.service.status import Json
from tailrace.service.validation import check, check_size
from tailrace.tables.cluster import Cluster

CLASS = "connector.class"
#: Tasks start on the same thread, so one request must not keep it for long.
MAX_PARTS = 100


async def review(cluster: Cluster, plugin: str, written: Mapping[str, str]) -> Json:
    """Raises `InvalidConfig` only if the config is too large, or not one for this plugin."""
    check_size(written)
    settings = await plugins.on_plugin_thread(_settings_of, plugin, written)
    config = {**written, "name": written.get("name", "").strip()}
    stored = cluster.specs[config["name"]]
    problems: dict[str, str] = {}
    try:
        config = unmasked(config, stored.config, stored.secret_keys)
        secret = (await check(config, cluster.settings)).secret_keys
    except InvalidConfig as error:
        secret, more = await plugins.on_plugin_thread(_look_on, settings, config, cluster.settings)
        problems = more | error.problems
    shown = masked(written, {*secret, *stored.secret_keys})
    entries = await plugins.on_plugin_thread(_entries, settings, shown, problems)
    groups = dict.fromkeys(filter(None, (entry["definition"]["group"] for entry in entries)))
    return {
        "name": written[CLASS].strip(),
        "error_count": len(problems),
        "groups": [*groups],
        "configs": entries,
    }


def _settings_of(plugin: str, config: Mapping[str, str]) -> type[Settings]:
    if not (in_config := config.get(CLASS, "")).strip():
        raise InvalidConfig({CLASS: "is required"})
    connector = plugins.load("connector", in_config, CLASS)
    if plugins.load("connector", plugin, "plugin") is not connector:
        raise InvalidConfig({CLASS: f"is {in_config!r} in the config, but {plugin!r} in the path"})
    return connector_settings(config)


def _look_on(
    settings: type[Settings], config: Mapping[str, str], worker: WorkerSettings
) -> tuple[list[str], dict[str, str]]:
    """The secret keys of a refused config, and the problems that its first one may have hidden."""
    try:
        resolution = Resolution.of_connector(config, worker)
    except InvalidConfig:
        return connector_secret_keys(config), {}
    problems: dict[str, str] = {}
    for part in islice(_parts(settings, resolution.config), MAX_PARTS):
        try:
            with resolution.hiding_values():
                part()
        except InvalidConfig as error:
            problems |= error.problems
    return resolution.secret_keys, problems


def _parts(settings: type[Settings], config: Mapping[str, str]) -> Iterator[Callable[[], object]]:
    """A check of each converter, transform and predicate by itself."""

    def under(prefix: str) -> dict[str, str]:
        return {name: value for name, value in config.items() if f"{name}.".startswith(prefix)}

    def bind(keys: Mapping[str, str]) -> None:
        Binder().transforms(TransformKeys.parse(keys)[0])

    yield partial(settings.parse, config)
    if issubclass(settings, SinkSettings):
        for column in DEFAULT_CONVERTERS:
            if config.get(f"{column}.converter", "").strip():
                yield partial(Binder().converter, column, under(f"{column}.converter."))
    if issubclass(settings, TransformKeys):
        for section in ("predicates", "transforms"):
            for alias in aliases(config, section):
                own = under(f"{section}.{alias}.")
                # These need the predicates, which are checked apart.
                for tie in ("predicate", "negate"):
                    own.pop(f"transforms.{alias}.{tie}", None)
                yield partial(bind, {**own, section: alias})


def aliases(config: Mapping[str, str], section: str) -> list[str]:
    return [*dict.fromkeys(filter(None, map(str.strip, config.get(section, "").split(","))))]


def scopes(settings: type[Settings], config: Mapping[str, str]) -> dict[str, type[Settings]]:
    """The declarations of the connector, and of the plugins that it names, by prefix."""
    found = {"": settings}
    for name, value in config.items():
        if (scope := plugin_scope(name)) and settings.field_for(name):
            found[scope[0]] = plugin_settings(scope[1], value)
    return found


def _entries(
    settings: type[Settings], shown: Mapping[str, str], problems: Mapping[str, str]
) -> list[Json]:
    def entry(described: Json, field: FieldInfo) -> Json:
        name = described["name"]
        # Nothing says that the value of an unknown key is no secret.
        given = None if field is UNDECLARED else shown.get(name)
        value = {
            "name": name,
            "value": default_of(field) if given is None else given,
            "recommended_values": choices_of(field.annotation),
            "errors": [problems[name]] if name in problems else [],
            "visible": True,
        }
        return {"definition": described, "value": value}

    entries: dict[str, Json] = {}
    for prefix, scope in scopes(settings, shown).items():
        described = definitions(scope, prefix)
        for name, field in declared(scope).items():
            entries.setdefault(prefix + name, entry(described[prefix + name], field))
    for name in (*filter(plugin_scope, shown), *problems):
        field = (plugin_scope(name) and settings.field_for(name)) or UNDECLARED
        entries.setdefault(name, entry(definition(name, field), field))
    return [*entries.values()]

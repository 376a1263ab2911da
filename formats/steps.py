"""The plugins that a connector's config names, each bound to its own settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from tailrace.config.connector import Column
from tailrace.config.pipeline import TransformKeys
from tailrace.core import plugins
from tailrace.core.errors import InvalidConfig

#: For a column that only a transform or predicate reads.
DEFAULT_CONVERTERS: Mapping[Column, str] = {"key": "bytes", "value": "json", "header": "bytes"}


@dataclass(frozen=True)
class Step:
    #: What messages call it: a column or an alias.
    label: str
    class_name: str
    plugin: Any
    settings: Any
    #: For a transform: it applies where this holds, or with `negate` where it does not.
    predicate: "Step | None" = None
    negate: bool = False

    @property
    def built_in_name(self) -> str | None:
        """Such as `MaskField`, if it is one of Kafka Connect's transforms."""
        package, _, name = self.class_name.rpartition(".")
        return name.partition("$")[0] if package == "org.apache.kafka.connect.transforms" else None


@dataclass
class Binder:
    """Raises `InvalidConfig`, under the keys as the connector's config spells them."""

    #: Why each key without effect has none.
    notes: dict[str, str] = field(default_factory=dict)

    def converter(self, column: Column, keys: Mapping[str, str]) -> Step:
        name = f"{column}.converter"
        own = {key.removeprefix(f"{name}."): value for key, value in keys.items() if key != name}
        plugin = plugins.load("converter", keys[name], name)
        class_name = plugins.class_name("converter", keys[name].strip())
        return Step(column, class_name, plugin, self._settings(plugin, f"{name}.", own))

    def transforms(self, settings: TransformKeys) -> list[Step]:
        predicates = {
            alias: Step(alias, *self._bind("predicate", alias, keys))
            for alias, keys in self._by_alias(
                "predicates", settings.predicates, settings.predicate_config
            ).items()
        }
        chain = self._by_alias("transforms", settings.transforms, settings.transform_config)
        return [self._transform(alias, keys, predicates) for alias, keys in chain.items()]

    def _transform(self, alias: str, keys: dict[str, str], predicates: Mapping[str, Step]) -> Step:
        prefix = f"transforms.{alias}."
        predicate, negate = keys.pop("predicate", None), keys.pop("negate", "")
        # A blank is not taken for none: a filter would then drop every record.
        if predicate is not None and predicate not in predicates:
            raise InvalidConfig({prefix + "predicate": f"{predicate!r} is not named in predicates"})
        if negate and not predicate:
            raise InvalidConfig({prefix + "negate": f"needs {prefix}predicate"})
        try:
            negated = TypeAdapter(bool).validate_python(negate or False)
        except ValueError:
            raise InvalidConfig({prefix + "negate": "should be true or false"}) from None
        bound = self._bind("transform", alias, keys)
        return Step(f"transform {alias}", *bound, predicates.get(predicate or ""), negated)

    def _by_alias(
        self, section: str, aliases: tuple[str, ...], config: Mapping[str, str]
    ) -> dict[str, dict[str, str]]:
        found: dict[str, dict[str, str]] = {alias: {} for alias in aliases}
        for key, value in config.items():
            if owners := [alias for alias in aliases if key.startswith(f"{alias}.")]:
                owner = max(owners, key=len)
                found[owner][key.removeprefix(f"{owner}.")] = value
            else:
                self.notes[f"{section}.{key}"] = f"its alias is not named in {section}"
        return found

    def _bind(self, kind: plugins.Kind, alias: str, keys: dict[str, str]) -> tuple[str, Any, Any]:
        prefix = f"{kind}s.{alias}."
        if not (class_name := keys.pop("type", "")):
            raise InvalidConfig({prefix + "type": f"is required, as {kind}s names {alias}"})
        plugin = plugins.load(kind, class_name, prefix + "type")
        return plugins.class_name(kind, class_name), plugin, self._settings(plugin, prefix, keys)

    def _settings(self, plugin: Any, prefix: str, keys: dict[str, str]) -> Any:
        if keys.pop("plugin.version", None) is not None:
            self.notes[prefix + "plugin.version"] = "one version of a plugin is installed"
        try:
            settings, ignored = plugin.settings.parse(keys)
        except InvalidConfig as error:
            raise InvalidConfig({prefix + k: text for k, text in error.problems.items()}) from None
        self.notes |= {prefix + key: reason for key, reason in ignored.items()}
        return settings

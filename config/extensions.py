"""The keys that extend a worker: its config providers and its folders of plugins."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from tailrace.config.keys import Names, Settings, key
from tailrace.config.plugin_path import survey
from tailrace.core import plugins
from tailrace.core.errors import InvalidConfig

PROVIDERS = "config.providers"


@dataclass(frozen=True)
class Provider:
    """What a `tailrace.providers` entry point names."""

    #: Takes the keys under `config.providers.<alias>.param.`.
    settings: type[Settings]
    #: From settings, a path (empty in `${alias:key}`) and the keys wanted there to the values of
    #: those that exist. It may block, briefly. Of its errors, only `Transient` and `Fatal` have
    #: their message shown.
    get: Callable[[Any, str, Collection[str]], Mapping[str, str]]
    #: From a path and keys to the files that decide their values, which are then read again only
    #: when one of those changes. If there are none, the values are never followed. Without it,
    #: `get` is called every few seconds.
    files: Callable[[str, Collection[str]], Iterable[Path]] | None = None


class WorkerExtensions(Settings):
    plugin_path: Names = key("plugin.path", (), "Folders that hold Python plugins.")
    providers: Names = key(PROVIDERS, (), "The aliases that `${alias:path:key}` may use.")
    provider_config: dict[str, str] = key(
        f"{PROVIDERS}.*", {}, "Each provider's `<alias>.class` and `<alias>.param.*`.", repr=False
    )

    inert: ClassVar[Mapping[str, str]] = {"plugin.discovery": "plugins are found by entry point"}

    @classmethod
    def parse(cls, config: Mapping[str, str]) -> tuple[Self, dict[str, str]]:
        settings, notes = super().parse(config)
        found = survey(settings.plugin_path)
        if found.locations:
            notes |= {f"plugin.path entry {path}": why for path, why in found.unused.items()}
        elif found.unused:
            notes["plugin.path"] = "; ".join(f"{path}: {why}" for path, why in found.unused.items())
        return settings, notes | settings._check_providers()

    def provider(self, alias: str) -> Provider:
        """Raises `InvalidConfig`."""
        name = f"{PROVIDERS}.{alias}.class"
        if not self.provider_config.get(f"{alias}.class"):
            raise InvalidConfig({name: "is not set"})
        return plugins.load("provider", self.provider_config[f"{alias}.class"], name)

    def provider_settings(self, alias: str) -> tuple[Settings, dict[str, str]]:
        """With a note for each parameter without effect. Raises `InvalidConfig`."""
        own, declared = f"{alias}.param.", self.provider(alias).settings
        params = {
            name.removeprefix(own): value
            for name, value in self.provider_config.items()
            if name.startswith(own)
        }
        try:
            settings, notes = declared.parse(params)
        except InvalidConfig as error:
            problems = {f"{PROVIDERS}.{own}{name}": text for name, text in error.problems.items()}
            raise InvalidConfig(problems) from None
        return settings, {f"{PROVIDERS}.{own}{name}": text for name, text in notes.items()}

    def _check_providers(self) -> dict[str, str]:
        """A provider that is not installed is only reported, since nothing may need it."""
        notes = {}
        for name in self.provider_config:
            alias = max((a for a in self.providers if name.startswith(f"{a}.")), default=None)
            if alias is None:
                notes[f"{PROVIDERS}.{name}"] = f"its alias is not listed in {PROVIDERS}"
            elif name != f"{alias}.class" and not name.startswith(f"{alias}.param."):
                problem = f"unknown key; a provider has {alias}.class and {alias}.param.*"
                raise InvalidConfig({f"{PROVIDERS}.{name}": problem})
        for alias in self.providers:
            try:
                self.provider(alias)
            except InvalidConfig as error:
                notes[f"{PROVIDERS} entry {alias}"] = str(error)
            else:
                notes |= self.provider_settings(alias)[1]
        return notes

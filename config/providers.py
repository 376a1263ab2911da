"""Replacing `${provider:path:key}` references, and keeping their values out of sight."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Self, TypeGuard

from tailrace.config.extensions import PROVIDERS, WorkerExtensions
from tailrace.config.keys import Settings
from tailrace.config.plugin_path import survey
from tailrace.config.secrets import (
    MASK,
    PROVIDED,
    REFERENCE,
    SECRET_NAME,
    SHORTEST_SCRUBBED,
    Scrubber,
    connector_secret_keys,
    secret_keys,
)
from tailrace.config.sources import Limits
from tailrace.config.worker import WorkerSettings
from tailrace.core import plugins
from tailrace.core.errors import InvalidConfig, TailraceError

MAX_REFERENCES = 256
MAX_PROVIDED_LENGTH = 1 << 20
#: Shorter values are mostly names and numbers, which messages need. A secret is hidden anyway.
SHORTEST_HIDDEN = 16
#: Under these keys `${a:b}` may be a plugin's own template.
TEMPLATE_KEYS = ("transforms.", "predicates.")
USUAL_ALIASES = ("file", "dir", "directory", "env", "secret", "secrets", "vault")
USER_NAME = re.compile(r"user(.?name)?$", re.IGNORECASE)


class Unresolved(InvalidConfig):
    """References that this worker cannot resolve, for now at least."""


def resolve_worker(config: Mapping[str, str]) -> dict[str, str]:
    """A worker's own config, resolved by the providers that it names.

    Since those may be plugins, this is also where `plugin.path` takes effect.
    """
    config = {name.strip(): value for name, value in config.items()}
    plugins.search_also(survey(_extensions(config).plugin_path).locations)
    find_secrets = partial(secret_keys, WorkerSettings)
    done = {name: config[name] for name in config.keys() & {"plugin.path", PROVIDERS}}
    aliases = _extensions(done).providers
    # A provider's parameters may come from the providers that are listed before it.
    for index, alias in enumerate(aliases):
        own = {k: v for k, v in config.items() if k.startswith(f"{PROVIDERS}.{alias}.")}
        earlier = _extensions(done | {PROVIDERS: ",".join(aliases[:index])})
        done |= Resolution(own, earlier, find_secrets).config
    rest = {name: value for name, value in config.items() if name not in done}
    return config | done | Resolution(rest, _extensions(done), find_secrets).config


def _extensions(config: Mapping[str, str]) -> WorkerExtensions:
    """Unchecked, since they are not yet whole."""
    prefix = f"{PROVIDERS}."
    sections = {k.removeprefix(prefix): v for k, v in config.items() if k.startswith(prefix)}
    return WorkerExtensions.model_validate({**config, f"{prefix}*": sections})


def _parts(value: str, *, finely: bool) -> list[str]:
    items = [value, *value.split(",")]
    if not finely:
        return [item for item in items if len(item) >= SHORTEST_SCRUBBED]
    return [*items, *(repr(item)[1:-1] for item in items), *re.findall(r"[\w.-]{2,}", value)]


def unlimited_providers(worker: WorkerExtensions) -> Iterator[str]:
    """The aliases of Kafka's own providers that have no allowed.paths or allowlist.pattern."""
    for alias in worker.providers:
        with suppress(InvalidConfig):
            if _is_unlimited(worker.provider_settings(alias)[0]):
                yield alias


def _is_unlimited(settings: Settings) -> TypeGuard[Limits]:
    return isinstance(settings, Limits) and settings.is_unlimited


def resolve(config: Mapping[str, str], worker: WorkerSettings) -> dict[str, str]:
    """A connector's config, resolved. It blocks. Raises `InvalidConfig`."""
    return Resolution.of_connector(config, worker).config


class Resolution:
    """One reading of a config's references. Making it blocks, and may raise `InvalidConfig`."""

    def __init__(
        self,
        written: Mapping[str, str],
        worker: WorkerExtensions,
        find_secrets: Callable[[Mapping[str, str]], list[str]],
        shielded: Mapping[str, str] | None = None,
    ) -> None:
        """`shielded` holds the worker's keys, if the config is not the worker's own."""
        self._shielded = shielded
        self._written = written
        self._worker = worker
        self._find_secrets = find_secrets
        self._references = [
            (name, match) for name, value in written.items() for match in REFERENCE.finditer(value)
        ]
        if len(self._references) > MAX_REFERENCES:
            raise InvalidConfig({"config": f"has over {MAX_REFERENCES} references"})
        #: By the text of each reference.
        self._values = self._read()
        self.config = {
            name: REFERENCE.sub(lambda match: self._values.get(match[0], match[0]), value)
            for name, value in written.items()
        }
        if self._values:
            self._teach_scrubbers()
        self._refuse_leftovers()

    @classmethod
    def of_connector(cls, config: Mapping[str, str], worker: WorkerSettings) -> Self:
        if REFERENCE.search(config.get("name", "")):
            raise InvalidConfig({"name": "cannot hold a reference"})
        resolution = cls(config, worker, connector_secret_keys, worker.keys_under(""))
        # By value, since the token may lie in any file or variable, escaped or among other text.
        if token := (worker.api_token or "").replace("\\", ""):
            for name, match in resolution._references:
                if token in resolution._values.get(match[0], "").replace("\\", ""):
                    raise InvalidConfig({name: f"{match[0]} holds the worker's API token"})
        return resolution

    @cached_property
    def secret_keys(self) -> list[str]:
        return self._find_secrets(self.config)

    @cached_property
    def _scrubber(self) -> Scrubber:
        return Scrubber(self._written, self.secret_keys)

    @contextmanager
    def hiding_values(self) -> Iterator[None]:
        """Take secrets and provided values out of a refusal."""
        try:
            yield
        except InvalidConfig as error:
            problems = {name: self.hide(name, text) for name, text in error.problems.items()}
            kind = Unresolved if isinstance(error, Unresolved) else InvalidConfig
            raise kind(problems) from None

    def hide(self, name: str, message: str) -> str:
        """A message on a key may quote any part of its value, so even short parts are hidden."""
        message = self._scrubber.scrub(message)
        parts = {
            part.strip().lower(): match[0]
            for key, match in self._references
            for part in _parts(self._values.get(match[0], ""), finely=key == name)
            if part.strip() and part.strip().lower() in message.lower()
        }
        if not parts:
            return message
        either = "|".join(map(re.escape, sorted(parts, key=len, reverse=True)))
        words = re.compile(rf"{REFERENCE.pattern}|(?<![\w.])(?:{either})(?!\.?\w)", re.IGNORECASE)
        return words.sub(lambda match: parts.get(match[0].lower(), match[0]), message)

    def _read(self) -> dict[str, str]:
        by_source = defaultdict(list)
        for name, match in self._references:
            if match[1] in self._worker.providers:
                by_source[match[1], match[2] or ""].append((name, match))
        problems: dict[str, str] = {}
        values, length = {}, 0
        for (alias, path), references in by_source.items():
            try:
                found = self._ask(alias, path, sorted({match[3] for _, match in references}))
            except TailraceError as error:
                problems |= {name: f"{m[0]} cannot be read: {error}" for name, m in references}
                continue
            for name, match in references:
                if not isinstance(value := found.get(match[3]), str):
                    problems[name] = f"{match[0]} has no value: {alias} finds no {match[3]!r}"
                elif (length := length + len(value)) > MAX_PROVIDED_LENGTH:
                    raise InvalidConfig({name: "references give over 1 MiB of text in all"})
                else:
                    values[match[0]] = value
        if problems:
            raise Unresolved(Scrubber().refusal(InvalidConfig(problems)).problems)
        return values

    def _ask(self, alias: str, path: str, keys: Collection[str]) -> Mapping[str, str]:
        provider = self._worker.provider(alias)
        settings, _ = self._worker.provider_settings(alias)
        try:
            if self._shielded is not None and _is_unlimited(settings):
                for name in keys:
                    settings.shield(self._shielded, path, name)
            return dict(provider.get(settings, path, keys))
        except TailraceError:
            raise
        except Exception as error:
            raise TailraceError(f"the provider raised {type(error).__name__}") from None

    def _teach_scrubbers(self) -> None:
        """They show a value as its reference, which tells more than a mask."""
        stand_ins, changed = {}, {}
        for name, match in self._references:
            if value := self._values.get(match[0], "").strip():
                is_user = USER_NAME.search(match[3]) and self._written[name].strip() != match[0]
                is_secret = SECRET_NAME.search(match[3]) or name in self.secret_keys
                if (is_secret and not is_user) or len(value) >= SHORTEST_HIDDEN:
                    stand_ins[value] = match[0]
                changed[name] = self.config[name]
        PROVIDED.replace(stand_ins)
        PROVIDED.learn(changed, self.secret_keys)

    def _refuse_leftovers(self) -> None:
        """Kafka Connect leaves these as they are, and so sends `${...}` as a password."""
        aliases, problems = self._worker.providers, {}
        for name, match in self._references:
            if match[1] not in aliases and not self._may_be_template(name, match[1]):
                listed = ", ".join(aliases) or "none"
                # A secret that only looks like a reference must not be shown.
                shown = MASK if name in self.secret_keys else match[0]
                problems[name] = (
                    f"{shown} is a reference, but its provider is not in the worker's {PROVIDERS}"
                    f" (usable here: {listed}); see docs/providers.md"
                )
        for name, value in self._written.items():
            rest = REFERENCE.sub("", value)
            if any(f"${{{alias}:" in rest for alias in aliases):
                problems[name] = "holds a reference that is not closed, or one inside another"
        if problems:
            raise InvalidConfig(problems)

    def _may_be_template(self, name: str, alias: str) -> bool:
        is_usual = alias.strip().lower() in USUAL_ALIASES
        return name.startswith(TEMPLATE_KEYS) and not is_usual and name not in self.secret_keys

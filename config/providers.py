"""Replacing `${provider:path:key}` references, and keeping their values out of sight."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Self, TypeGuard

from tailrace.config.extensions import PROVIDERS, WorkerExtensions
from tailrace.config.keys import Settings
from tailrace.config.named_connections import credential_keys, keys_brought
from tailrace.config.plugin_path import survey
from tailrace.config.sealing import KEYS, key_texts
from tailrace.config.secret_places import CREDENTIAL_NAME, as_text_in, check_places
from tailrace.config.secrets import (
    MASK,
    PROVIDED,
    REFERENCE,
    SECRET_NAME,
    SHORTEST_SCRUBBED,
    Scrubber,
    connector_secret_keys,
    connector_settings,
    secret_keys,
)
from tailrace.config.sources import Limits
from tailrace.config.vault import CONNECTION, SECRET, TEMPLATE_KEYS, Name, names_in
from tailrace.config.watching import Source
from tailrace.config.worker import WorkerSettings
from tailrace.core import plugins
from tailrace.core.errors import Fatal, InvalidConfig, TailraceError

MAX_REFERENCES = 256
MAX_PROVIDED_LENGTH = 1 << 20
#: Shorter values are mostly names and numbers, which messages need. A secret is hidden anyway.
SHORTEST_HIDDEN = 16
USUAL_ALIASES = ("file", "dir", "directory", "env", "secret", "secrets", "vault")
USER_NAME = re.compile(r"user(.?name)?$", re.IGNORECASE)
WITHHELD = (
    "is refused with the value of {}. The reason might quote that, so it shows only if you"
    " validate the config with the value written out"
)


class Unresolved(InvalidConfig):
    """References that this worker cannot resolve, for now at least."""


def resolve_worker(config: Mapping[str, str]) -> dict[str, str]:
    return read_worker(config)[0]


def read_worker(config: Mapping[str, str]) -> tuple[dict[str, str], list["Resolution"]]:
    """A worker's own config, resolved by the providers that it names, and the readings of those.

    Since those may be plugins, this is also where `plugin.path` takes effect.
    """
    config = {name.strip(): value for name, value in config.items()}
    plugins.search_also(survey(_extensions(config).plugin_path).locations)
    find_secrets = partial(secret_keys, WorkerSettings)
    done = {name: config[name] for name in config.keys() & {"plugin.path", PROVIDERS}}
    aliases, readings = _extensions(done).providers, []
    # A provider's parameters may come from the providers that are listed before it.
    for index, alias in enumerate(aliases):
        own = {k: v for k, v in config.items() if k.startswith(f"{PROVIDERS}.{alias}.")}
        earlier = _extensions(done | {PROVIDERS: ",".join(aliases[:index])})
        readings.append(Resolution(own, earlier, find_secrets))
        done |= readings[-1].config
    rest = {name: value for name, value in config.items() if name not in done}
    readings.append(Resolution(rest, _extensions(done), find_secrets))
    return config | done | readings[-1].config, readings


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


def changed_references(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Raises `InvalidConfig` if a value has become blank, as in a file that is being written."""
    changed = [reference for reference, value in now.items() if value != before.get(reference)]
    if blank := [reference for reference in changed if not now[reference].strip()]:
        raise InvalidConfig(dict.fromkeys(blank, "has become blank"))
    return changed


def _with_connections(
    config: Mapping[str, str], worker: WorkerSettings
) -> tuple[dict[str, str], dict[str, Name]]:
    """The config with its connections written out, and where each key so brought is from."""
    whole = dict(config)
    origins: dict[str, Name] = {}
    for name, value in config.items():
        for used in names_in({name: value}, worker.providers):
            if used.kind != CONNECTION:
                continue
            try:
                connection = worker.vault.connection(used.name)
            except Fatal as error:
                raise Unresolved({name: f"{used.reference} cannot be read: {error}"}) from None
            PROVIDED.learn(connection.config, credential_keys(connection.config))
            brought = keys_brought(config, name, used, connection)
            del whole[name]
            whole |= brought
            origins |= dict.fromkeys(brought, used)
    return whole, origins


class Resolution:
    """One reading of a config's references. Making it blocks, and may raise `InvalidConfig`."""

    def __init__(
        self,
        written: Mapping[str, str],
        worker: WorkerExtensions,
        find_secrets: Callable[[Mapping[str, str]], list[str]],
        host: WorkerSettings | None = None,
    ) -> None:
        """`host` is the whole worker, if the config is a connector's and not the worker's own."""
        self._host = host
        self._origins: dict[str, Name] = {}
        if host:
            written, self._origins = _with_connections(written, host)
        self._written = written
        self._worker = worker
        self._find_secrets = find_secrets
        self._references = [
            (name, match) for name, value in written.items() for match in REFERENCE.finditer(value)
        ]
        if len(self._references) > MAX_REFERENCES:
            raise InvalidConfig({"config": f"has over {MAX_REFERENCES} references"})
        #: Where providers were asked, and may be watched.
        self.sources: frozenset[Source] = frozenset()
        #: By the text of each reference.
        self._values = self._read()
        #: The keys that hold a stored secret, each with its reference.
        self._stored = {name: m[0] for name, m in self._references if self._is_stored(m[1])}
        if self._stored:
            self._refuse_misplaced()
        self.config = {name: self._filled(name) for name in written}
        if self._values:
            self._teach_scrubbers()
        self._refuse_leftovers()

    @classmethod
    def of_connector(cls, config: Mapping[str, str], worker: WorkerSettings) -> Self:
        if REFERENCE.search(config.get("name", "")):
            raise InvalidConfig({"name": "cannot hold a reference"})
        resolution = cls(config, worker, connector_secret_keys, worker)
        own = dict.fromkeys(filter(None, (worker.api_token, worker.api_read_token)), "API token")
        own |= {text.rstrip("="): KEYS for text in key_texts(worker.sealing_keys)}
        # By value, since they may lie in any file or variable, escaped or among other text.
        for name, match in resolution._references:
            value = resolution._values.get(match[0], "").replace("\\", "")
            for text, what in own.items():
                if (plain := text.replace("\\", "")) and plain in value:
                    raise InvalidConfig({name: f"{match[0]} holds the worker's {what}"})
        return resolution

    @property
    def provided(self) -> dict[str, str]:
        """By reference, what its `sources` have given."""
        watched = {(source.alias, source.path) for source in self.sources}
        return {
            match[0]: self._values[match[0]]
            for _, match in self._references
            if (match[1], match[2] or "") in watched
        }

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
            problems = {name: self._problem(name, text) for name, text in error.problems.items()}
            kind = Unresolved if isinstance(error, Unresolved) else InvalidConfig
            raise kind(problems) from None

    def hide(self, name: str, message: str) -> str:
        """A message on a key may quote any part of its value, so even short parts are hidden."""
        message = self._scrubber.scrub(message)
        parts = {
            part.strip().lower(): match[0]
            for key, match in self._references
            # Hiding the parts of a stored secret would confirm guesses at each of them.
            if not self._is_stored(match[1])
            for part in _parts(self._values.get(match[0], ""), finely=key == name)
            if part.strip() and part.strip().lower() in message.lower()
        }
        if not parts:
            return message
        either = "|".join(map(re.escape, sorted(parts, key=len, reverse=True)))
        words = re.compile(rf"{REFERENCE.pattern}|(?<![\w.])(?:{either})(?!\.?\w)", re.IGNORECASE)
        return words.sub(lambda match: parts.get(match[0].lower(), match[0]), message)

    def _problem(self, name: str, message: str) -> str:
        is_stored = name in self._stored
        message = WITHHELD.format(self._stored[name]) if is_stored else self.hide(name, message)
        return f"{message} (in {self._origins[name]})" if name in self._origins else message

    def _is_stored(self, alias: str) -> bool:
        return bool(self._host) and alias == SECRET and alias not in self._worker.providers

    def _filled(self, name: str, *, with_stored: bool = True) -> str:
        def text(match: re.Match[str]) -> str:
            value = self._values.get(match[0], match[0])
            if not self._is_stored(match[1]):
                return value
            return as_text_in(name, match.string, match[0], value) if with_stored else match[0]

        return REFERENCE.sub(text, self._written[name])

    def _refuse_misplaced(self) -> None:
        config = {name: self._filled(name, with_stored=False) for name in self._written}
        credentials = secret_keys(connector_settings(config), config, CREDENTIAL_NAME)
        check_places({name: config[name] for name in self._stored}, credentials)

    def _read(self) -> dict[str, str]:
        by_source = defaultdict(list)
        for name, match in self._references:
            if match[1] in self._worker.providers or self._is_stored(match[1]):
                apart = match[0] if self._is_stored(match[1]) else ""
                by_source[match[1], match[2] or "", apart].append((name, match))
        problems: dict[str, str] = {}
        values, length = {}, 0
        for (alias, path, _), references in by_source.items():
            keys = sorted({match[3] for _, match in references})
            try:
                found = self._ask(alias, path, keys)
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
        if self._host and self._is_stored(alias):
            prefix = f"{path}:" if path else ""
            return {name: self._host.vault.secret(prefix + name) for name in keys}
        provider = self._worker.provider(alias)
        settings, _ = self._worker.provider_settings(alias)
        try:
            if self._host and _is_unlimited(settings):
                for name in keys:
                    settings.shield(self._host.keys_under(""), path, name)
            files = tuple(provider.files(path, keys)) if provider.files else None
            # With no file to go by, a value that differs at each reading would pass for a rotation.
            if files != ():
                self.sources |= {Source(alias, path, tuple(keys), files)}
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
                is_hidden = self._is_stored(match[1]) or len(value) >= SHORTEST_HIDDEN
                if is_hidden or (is_secret and not is_user):
                    stand_ins[value] = match[0]
                changed[name] = self.config[name]
        PROVIDED.replace(stand_ins)
        PROVIDED.learn(changed, self.secret_keys)

    def _refuse_leftovers(self) -> None:
        """Kafka Connect leaves these as they are, and so sends `${...}` as a password."""
        aliases, problems = self._worker.providers, {}
        for name, match in self._references:
            if match[0] not in self._values and not self._may_be_template(name, match[1]):
                listed = ", ".join(aliases) or "none"
                # A secret that only looks like a reference must not be shown.
                shown = MASK if name in self.secret_keys else match[0]
                problems[name] = (
                    f"{shown} is a reference, but its provider is not in the worker's {PROVIDERS}"
                    f" (usable here: {listed}); see docs/providers.md"
                )
        for name, value in self._written.items():
            rest = REFERENCE.sub("", value)
            built_in = () if name.startswith(TEMPLATE_KEYS) else (CONNECTION, SECRET)
            if any(f"${{{alias}:" in rest for alias in (*aliases, *built_in)):
                problems[name] = "holds a reference that is not closed, or one inside another"
        if problems:
            raise InvalidConfig(problems)

    def _may_be_template(self, name: str, alias: str) -> bool:
        is_usual = alias.strip().lower() in USUAL_ALIASES
        return name.startswith(TEMPLATE_KEYS) and not is_usual and name not in self.secret_keys

"""Kafka's config providers: a properties file, a folder of files, and the environment."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, ClassVar

from jproperties import PropertyError
from pydantic import AfterValidator

from tailrace.config.extensions import Provider
from tailrace.config.files import blaming, parse_properties, read_text
from tailrace.config.keys import CommaSeparated, Regex, Settings, key
from tailrace.config.private import is_private_file, is_private_key, is_within
from tailrace.core.errors import Fatal, InvalidConfig


def _check_allowed(path: str) -> str:
    if not Path(path).is_absolute():
        raise ValueError(f"{path} is not absolute")
    if not Path(path).exists():
        raise ValueError(f"{path} does not exist")
    return path


AllowedPath = Annotated[str, AfterValidator(_check_allowed)]


class Limits(Settings):
    unsupported: ClassVar[Mapping[str, str]] = {
        "allow*": "unknown key; files have allowed.paths, and variables allowlist.pattern",
    }

    @property
    def is_unlimited(self) -> bool:
        raise NotImplementedError

    def shield(self, worker_keys: Mapping[str, str], path: str, name: str) -> None:
        """Raise `Fatal` if a connector's reference to an unlimited provider is to the worker's."""
        raise NotImplementedError


class PathSettings(Limits):
    allowed: Annotated[tuple[AllowedPath, ...], CommaSeparated] = key(
        "allowed.paths", (), "The files and folders to read. Default: all but the worker's own."
    )

    @property
    def is_unlimited(self) -> bool:
        return not self.allowed

    def shield(self, worker_keys: Mapping[str, str], path: str, name: str) -> None:
        if path and any(is_private_file(each, worker_keys) for each in (path, Path(path, name))):
            raise Fatal("the file is the worker's own, and is read only if allowed.paths lists it")

    def read(self, path: Path) -> str:
        real = Path(os.path.realpath(path))
        if self.allowed and not is_within(real, self.allowed):
            raise Fatal(f"{path} is outside the provider's allowed.paths, or links out of them")
        with _as_fatal(path):
            if real.exists() and not real.is_file():
                raise Fatal(f"{path} is not a regular file")
            return read_text(real)


class EnvironmentSettings(Limits):
    allowlist: Regex = key(
        "allowlist.pattern",
        re.compile("(?!TAILRACE_).*"),
        "Matches the whole name of each variable that may be read.",
    )

    @property
    def is_unlimited(self) -> bool:
        return "allowlist" not in self.model_fields_set

    def shield(self, worker_keys: Mapping[str, str], path: str, name: str) -> None:
        if is_private_key(os.environ.get(name, ""), worker_keys):
            raise Fatal("it is the worker's own key, and is read only if allowlist.pattern is set")


@contextmanager
def _as_fatal(path: Path) -> Iterator[None]:
    try:
        with blaming(path):
            yield
    except InvalidConfig as error:
        raise Fatal(str(error)) from None


def _from_file(settings: PathSettings, path: str, _keys: Collection[str]) -> dict[str, str]:
    if not path:
        raise Fatal("write ${alias:file:key}")
    try:
        return parse_properties(settings.read(Path(path)))
    except PropertyError:
        # The library's message may quote the file.
        raise Fatal(rf"{path} is not a properties file; look for a bad \u escape") from None


def _from_directory(settings: PathSettings, path: str, keys: Collection[str]) -> dict[str, str]:
    if not path or any("/" in name for name in keys):
        raise Fatal("write ${alias:folder:file}, with no slash in the file's name")
    return {name: _without_line_end(settings.read(Path(path, name))) for name in keys}


def _without_line_end(text: str) -> str:
    """Editors and `echo` end a one-line secret with a line break that is no part of it."""
    line, _, rest = text.partition("\n")
    return text if rest.strip() else line.removesuffix("\r")


def _from_environment(
    settings: EnvironmentSettings, path: str, keys: Collection[str]
) -> dict[str, str]:
    if path:
        raise Fatal("write ${alias:VARIABLE}; there is no path, and no default")
    for name in keys:
        if not settings.allowlist.fullmatch(name):
            raise Fatal(f"{name} does not match the provider's allowlist.pattern")
    return {name: os.environ[name] for name in keys if name in os.environ}


FILE = Provider(PathSettings, _from_file, lambda path, _: [Path(path)])
DIRECTORY = Provider(
    PathSettings, _from_directory, lambda path, keys: [Path(path, name) for name in keys]
)
ENV_VAR = Provider(EnvironmentSettings, _from_environment, lambda *_: [])

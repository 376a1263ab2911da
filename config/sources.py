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
from tailrace.core.errors import Fatal, InvalidConfig

#: Its files show a process's environment, which `allowlist.pattern` guards.
PROCESSES = Path("/proc")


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


class PathSettings(Limits):
    allowed: Annotated[tuple[AllowedPath, ...], CommaSeparated] = key(
        "allowed.paths", (), "The files and folders to read. Default: all but /proc."
    )

    def read(self, path: Path) -> str:
        # Links are followed anew each time, as Kubernetes moves them to rotate a secret.
        real = Path(os.path.realpath(path))
        if self.allowed:
            if not any(real.is_relative_to(os.path.realpath(root)) for root in self.allowed):
                raise Fatal(f"{path} is outside the provider's allowed.paths, or links out of them")
        elif real.is_relative_to(PROCESSES):
            raise Fatal(f"{PROCESSES} is read only if allowed.paths lists it")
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


FILE = Provider(PathSettings, _from_file)
DIRECTORY = Provider(PathSettings, _from_directory)
ENV_VAR = Provider(EnvironmentSettings, _from_environment)

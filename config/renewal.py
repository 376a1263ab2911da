"""TLS that follows its stores as they are renewed, on disk or through a provider."""

import logging
import ssl
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from tailrace.config.tls import KEY_FILE, TRUST_FILE, ssl_context
from tailrace.core.errors import InvalidConfig

Keys = Mapping[str, str]
T = TypeVar("T")

log = logging.getLogger(__name__)


def file_versions(paths: Iterable[Path]) -> list[tuple[int, int, int]]:
    """It changes with any of the files. Links are followed, as Kubernetes swaps one to rotate."""
    versions = []
    for path in paths:
        with suppress(OSError, ValueError):
            file = path.stat()
            versions.append((file.st_ino, file.st_ctime_ns, file.st_size))
    return versions


class Renewing(Generic[T]):
    """What is built from some stores. Making it blocks, and may raise `InvalidConfig`."""

    def __init__(self, keys: Callable[[], Keys], build: Callable[[Keys], T]) -> None:
        self._keys, self._build = keys, build
        self._version = self._look()
        self.current = build(self._version[0])

    def renew(self) -> bool:
        """Build it again if a store has changed, and say whether there is a new one."""
        if (version := self._look()) == self._version:
            return False
        self._version = version
        try:
            self.current = self._build(version[0])
        except InvalidConfig as error:
            log.warning("A store has changed, but the old one stays in use: %s", error)
            return False
        return True

    def _look(self) -> tuple[Keys, object]:
        keys = self._keys()
        return keys, file_versions(
            Path(keys[name]) for name in (TRUST_FILE, KEY_FILE) if keys.get(name)
        )


class RenewingContext(ssl.SSLContext):
    """Faust, aiohttp and urllib3 keep one context for good, so each new connection is handed on."""

    def __new__(cls, *_: object) -> Self:
        return super().__new__(cls, ssl.PROTOCOL_TLS_CLIENT)

    def __init__(
        self, keys: Callable[[], Keys], build: Callable[[Keys], ssl.SSLContext] = ssl_context
    ) -> None:
        self._context = Renewing(keys, build)

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        self._context.renew()
        return self._context.current.wrap_bio(*args, **options)

    def wrap_socket(self, *args: Any, **options: Any) -> ssl.SSLSocket:
        self._context.renew()
        return self._context.current.wrap_socket(*args, **options)

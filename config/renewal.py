"""TLS that follows its stores as they are renewed on disk."""

import logging
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from tailrace.config.tls import KEY_FILE, TRUST_FILE, ssl_context
from tailrace.core.errors import InvalidConfig

Keys = Mapping[str, str]
T = TypeVar("T")

log = logging.getLogger(__name__)


class Renewing(Generic[T]):
    """What is built from some stores. Making it blocks, and may raise `InvalidConfig`."""

    def __init__(self, keys: Keys, build: Callable[[Keys], T]) -> None:
        self._keys, self._build = keys, build
        self._versions = self._stat()
        self.current = build(keys)

    def renew(self) -> bool:
        """Build it again if a store has changed, and say whether there is a new one."""
        if (versions := self._stat()) == self._versions:
            return False
        self._versions = versions
        try:
            self.current = self._build(self._keys)
        except InvalidConfig as error:
            log.warning("A store has changed, but the old one stays in use: %s", error)
            return False
        return True

    def _stat(self) -> list[tuple[int, int, int]]:
        versions = []
        for path in filter(None, map(self._keys.get, (TRUST_FILE, KEY_FILE))):
            with suppress(OSError, ValueError):
                file = Path(path).stat()
                versions.append((file.st_ino, file.st_ctime_ns, file.st_size))
        return versions


class RenewingContext(ssl.SSLContext):
    """Faust and aiohttp keep one context for good, so each new connection is handed on."""

    def __new__(cls, *_: object) -> Self:
        return super().__new__(cls, ssl.PROTOCOL_TLS_CLIENT)

    def __init__(self, keys: Keys, build: Callable[[Keys], ssl.SSLContext] = ssl_context) -> None:
        self._context = Renewing(keys, build)

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        self._context.renew()
        return self._context.current.wrap_bio(*args, **options)

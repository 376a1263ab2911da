"""A TLS context that follows its stores as they are renewed on disk."""

import logging
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from tailrace.config.tls import KEY_FILE, TRUST_FILE, ssl_context
from tailrace.core.errors import InvalidConfig

Keys = Mapping[str, str]

log = logging.getLogger(__name__)


class RenewingContext(ssl.SSLContext):
    """Faust and aiohttp keep one context for good, so each new connection is handed on.

    Making it blocks, and may raise `InvalidConfig`.
    """

    def __new__(cls, *_: object) -> Self:
        return super().__new__(cls, ssl.PROTOCOL_TLS_CLIENT)

    def __init__(self, keys: Keys, build: Callable[[Keys], ssl.SSLContext] = ssl_context) -> None:
        self._keys, self._build = keys, build
        self._versions = self._stat()
        self._current = build(keys)

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        if (versions := self._stat()) != self._versions:
            self._versions = versions
            try:
                self._current = self._build(self._keys)
            except InvalidConfig as error:
                log.warning("A store has changed, but the old one stays in use: %s", error)
        return self._current.wrap_bio(*args, **options)

    def _stat(self) -> list[tuple[int, int, int]]:
        versions = []
        for path in filter(None, map(self._keys.get, (TRUST_FILE, KEY_FILE))):
            with suppress(OSError, ValueError):
                file = Path(path).stat()
                versions.append((file.st_ino, file.st_ctime_ns, file.st_size))
        return versions

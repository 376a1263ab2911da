"""A client of a worker's API."""

from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import SplitResult, quote, urlsplit

import orjson

from tailrace.core.errors import TailraceError

TIMEOUT_SECONDS = 90
CONNECTIONS = {"http": HTTPConnection, "https": HTTPSConnection}


class Refused(TailraceError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def connector_path(name: str, *rest: object) -> str:
    return "/".join(["/connectors", quote(name, safe="", errors="replace"), *map(str, rest)])


def _split_url(text: str) -> SplitResult:
    with suppress(ValueError):
        url = urlsplit(text if "://" in text else f"http://{text}")
        if url.scheme in CONNECTIONS and url.hostname and url.username is None and url.port != 0:
            return url
    raise TailraceError("--url must be of the form http://host:port")


@dataclass(frozen=True)
class Client:
    url: str
    token: str | None = field(repr=False)

    def call(self, method: str, path: str, body: object = None) -> Any:
        """The reply's JSON, or None if it has no body."""
        status, data = self._exchange(method, path, None if body is None else orjson.dumps(body))
        try:
            reply = orjson.loads(data) if data else None
            if status >= 300:
                raise Refused(status, reply["message"])  # type: ignore[index]
        except (ValueError, TypeError, KeyError):
            raise Refused(status, f"the reply (HTTP {status}) is not a worker's") from None
        return reply

    def _exchange(self, method: str, path: str, body: bytes | None) -> tuple[int, bytes]:
        url = _split_url(self.url)
        headers = {"Content-Type": b"application/json"}
        if self.token:
            if not self.token.strip().isprintable():
                raise TailraceError("the token holds a control character")
            headers["Authorization"] = f"Bearer {self.token.strip()}".encode()
        try:
            connection = CONNECTIONS[url.scheme](url.netloc, timeout=TIMEOUT_SECONDS)
            connection.request(method, url.path.rstrip("/") + path, body, headers)
            with connection.getresponse() as response:
                return response.status, response.read()
        except (OSError, HTTPException) as error:
            raise TailraceError(f"no answer from a worker at {self.url}: {error}") from None

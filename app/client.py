"""A client of a worker's API."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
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


def _parse(status: int, data: bytes) -> Any:
    try:
        reply = orjson.loads(data) if data else None
        if status >= 300:
            raise Refused(status, reply["message"])  # type: ignore[index]
    except (ValueError, TypeError, KeyError):
        raise Refused(status, f"the reply (HTTP {status}) is not a worker's") from None
    return reply


@dataclass(frozen=True)
class Client:
    url: str
    token: str | None = field(repr=False)

    def call(self, method: str, path: str, body: object = None) -> Any:
        """The reply's JSON, or None if it has no body."""
        with self._exchange(method, path, body) as response:
            return _parse(response.status, response.read())

    def stream(self, method: str, path: str, body: object = None) -> Iterator[Any]:
        """The JSON on each line of the reply, as it comes."""
        with self._exchange(method, path, body) as response:
            for line in response if response.status < 300 else [response.read()]:
                yield _parse(response.status, line)

    @contextmanager
    def _exchange(self, method: str, path: str, body: object) -> Iterator[HTTPResponse]:
        url = _split_url(self.url)
        headers = {"Content-Type": b"application/json"}
        if self.token:
            if not self.token.strip().isprintable():
                raise TailraceError("the token holds a control character")
            headers["Authorization"] = f"Bearer {self.token.strip()}".encode()
        try:
            connection = CONNECTIONS[url.scheme](url.netloc, timeout=TIMEOUT_SECONDS)
            data = None if body is None else orjson.dumps(body)
            connection.request(method, url.path.rstrip("/") + path, data, headers)
            with connection.getresponse() as response:
                yield response
        except (OSError, HTTPException) as error:
            raise TailraceError(f"no answer from a worker at {self.url}: {error}") from None

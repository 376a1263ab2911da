"""A client of a worker's API."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import SplitResult, quote, urlsplit

import orjson

from tailrace.core.errors import TailraceError

TIMEOUT_SECONDS = 90
SCHEMES = ("http", "https")


class Refused(TailraceError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def segment(text: str) -> str:
    return quote(text, safe="", errors="replace")


def connector_path(name: str, *rest: object) -> str:
    return "/".join(["/connectors", segment(name), *map(str, rest)])


def _split_url(text: str) -> SplitResult:
    with suppress(ValueError):
        url = urlsplit(text if "://" in text else f"http://{text}")
        if url.scheme in SCHEMES and url.hostname and url.username is None and url.port != 0:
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
    ca_file: str | None = None
    timeout: float = TIMEOUT_SECONDS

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
            connection = self._connection(url)
            data = None if body is None else orjson.dumps(body)
            connection.request(method, url.path.rstrip("/") + path, data, headers)
            with connection.getresponse() as response:
                yield response
        except ssl.SSLCertVerificationError as error:
            problem = f"{error.verify_message}; --ca-file names the authority to trust"
            raise TailraceError(f"the worker at {self.url} is not trusted: {problem}") from None
        except (OSError, HTTPException, UnicodeError) as error:
            raise TailraceError(f"no answer from a worker at {self.url}: {error}") from None

    def _connection(self, url: SplitResult) -> HTTPConnection:
        if url.scheme == "http":
            if self.ca_file:
                raise TailraceError("--ca-file needs a --url that starts with https://")
            return HTTPConnection(url.netloc, timeout=self.timeout)
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise TailraceError(f"--ca-file must hold PEM certificates: {error}") from None
        return HTTPSConnection(url.netloc, timeout=self.timeout, context=context)

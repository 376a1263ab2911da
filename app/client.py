"""A client of a worker's API."""

import os
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import SplitResult, quote, urlsplit

import orjson

from tailrace.core.errors import TailraceError

TIMEOUT_SECONDS = 90
SCHEMES = ("http", "https")
KEY_PASSWORD = "TAILRACE_KEY_PASSWORD"


class Refused(TailraceError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def segment(text: str) -> str:
    return quote(text, safe="", errors="replace")


def connector_path(name: str, *rest: object) -> str:
    return "/".join(["/connectors", segment(name), *map(str, rest)])


def _split_url(text: str) -> SplitResult:
    text = text.strip()
    with suppress(ValueError):
        url = urlsplit(text if "://" in text else f"http://{text}")
        if url.scheme in SCHEMES and url.hostname and url.username is None and url.port != 0:
            return url
    raise TailraceError("--url must be of the form http://host:port")


def _parse(status: int, data: bytes) -> Any:
    try:
        reply = orjson.loads(data) if data else None
        if status == 401:
            raise Refused(status, "the worker needs its token: give --token or TAILRACE_API_TOKEN")
        if status >= 300:
            raise Refused(status, reply["message"])  # type: ignore[index]
    except (ValueError, TypeError, KeyError):
        raise Refused(status, f"the reply (HTTP {status}) is not a worker's") from None
    return reply


def _encode(body: object) -> bytes | None:
    try:
        return None if body is None else orjson.dumps(body)
    except orjson.JSONEncodeError as error:
        raise TailraceError(f"a value cannot be sent: {error}") from None


def _advice(url: SplitResult, error: Exception) -> str:
    """A worker that dislikes the start of a connection only hangs up."""
    if isinstance(error, ConnectionRefusedError):
        return "; --url or TAILRACE_URL says where it is"
    if isinstance(error, TimeoutError):
        return "; a change may still take effect"
    if not isinstance(error, ConnectionError | ssl.SSLError):
        return ""
    if url.scheme == "http":
        return "; if it listens with TLS, start --url with https://"
    return "; it may listen without TLS, or ask for a --cert-file that it trusts"


def _key_password() -> str:
    if not os.environ.get(KEY_PASSWORD):
        raise TailraceError(f"the client's key is encrypted: set {KEY_PASSWORD}")
    return os.environ[KEY_PASSWORD]


@dataclass(frozen=True)
class Client:
    url: str
    token: str | None = field(repr=False)
    ca_file: str | None = None
    timeout: float = TIMEOUT_SECONDS
    cert_file: str | None = None
    key_file: str | None = None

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
            with closing(self._connection(url)) as connection:
                connection.request(method, url.path.rstrip("/") + path, _encode(body), headers)
                with connection.getresponse() as response:
                    yield response
        except ssl.SSLCertVerificationError as error:
            problem = f"{error.verify_message}; --ca-file names the authority to trust"
            raise TailraceError(f"the worker at {self.url} is not trusted: {problem}") from None
        except (OSError, HTTPException, UnicodeError) as error:
            problem = f"{error}{_advice(url, error)}"
            raise TailraceError(f"no answer from a worker at {self.url}: {problem}") from None

    def _connection(self, url: SplitResult) -> HTTPConnection:
        if url.scheme == "http":
            if self.ca_file or self.cert_file:
                raise TailraceError("--ca-file and --cert-file need a --url with https://")
            return HTTPConnection(url.netloc, timeout=self.timeout)
        return HTTPSConnection(url.netloc, timeout=self.timeout, context=self._tls())

    def _tls(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise TailraceError(f"--ca-file must hold PEM certificates: {error}") from None
        if self.cert_file:
            try:
                context.load_cert_chain(self.cert_file, self.key_file, _key_password)
            except OSError as error:
                needs = f"a PEM certificate and its key, which {KEY_PASSWORD} opens if encrypted"
                raise TailraceError(f"--cert-file and --key-file need {needs}: {error}") from None
        elif self.key_file:
            raise TailraceError("--key-file needs --cert-file")
        return context

"""Where the API listens."""

import ipaddress
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, model_validator

from tailrace.config.client_keys import WorkerClients
from tailrace.config.keys import CommaSeparated, key
from tailrace.config.renewal import RenewingContext
from tailrace.config.tls import server_context
from tailrace.core.errors import InvalidConfig

DEFAULT_PORT = 8083
LOOPBACK = "127.0.0.1"


class Listener(NamedTuple):
    is_https: bool
    host: str
    port: int


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _check_listener(text: str) -> str:
    url = urlsplit(text)
    if url.scheme not in ("http", "https") or not url.port:
        raise ValueError("must be addresses of the form http://host:port or https://host:port")
    return text


class WorkerListeners(WorkerClients):
    api_token: str | None = key(
        "tailrace.api.token", None, "The token that API calls must carry.", secret=True, repr=False
    )
    api_read_token: str | None = key(
        "tailrace.api.read.token",
        None,
        "A second token, which allows only calls that read.",
        secret=True,
        repr=False,
    )
    listener_urls: Annotated[
        tuple[Annotated[str, AfterValidator(_check_listener)], ...], CommaSeparated
    ] = key("listeners", (), "Where the API listens. Default: rest.host.name and rest.port.")
    rest_host: str = key("rest.host.name", LOOPBACK, "The API's host, if listeners is not set.")
    rest_port: int = key(
        "rest.port", DEFAULT_PORT, "The API's port, if listeners is not set.", ge=1, le=65535
    )
    https_keys: dict[str, str] = key(
        "listeners.https.*", {}, "The ssl.* keys of https. Default: the worker's.", repr=False
    )
    advertised_host: str | None = key(
        "rest.advertised.host.name", None, "The host in this worker's id. Default: the machine's."
    )
    advertised_port: int | None = key(
        "rest.advertised.port", None, "The port in this worker's id.", ge=1, le=65535
    )

    @model_validator(mode="after")
    def _read_token_limits_something(self) -> Self:
        if self.api_read_token and self.api_token in (None, self.api_read_token):
            problem = "needs a different tailrace.api.token, or its holder could change anything"
            raise InvalidConfig({"tailrace.api.read.token": problem})
        return self

    @property
    def listeners(self) -> list[Listener]:
        """Connect's empty host means every interface, which only a token makes safe."""
        anywhere = "0.0.0.0" if self.api_token else LOOPBACK
        # Images still write the machine's address here, which Connect has ignored since 3.0.
        host = self.rest_host if self.api_token or is_loopback(self.rest_host) else LOOPBACK
        return [
            Listener(url.scheme == "https", url.hostname or anywhere, url.port or DEFAULT_PORT)
            for url in map(urlsplit, self.listener_urls)
        ] or [Listener(False, host, self.rest_port)]

    @property
    def api_host(self) -> str:
        return self.listeners[0].host

    @property
    def api_port(self) -> int:
        return self.listeners[0].port

    @property
    def has_https(self) -> bool:
        return any(listener.is_https for listener in self.listeners)

    def https_context(self) -> ssl.SSLContext:
        """It blocks. Raises `InvalidConfig`."""
        with self.https_stores() as keys:
            return RenewingContext(keys, server_context)

    @contextmanager
    def https_stores(self) -> Iterator[Callable[[], dict[str, str]]]:
        """Gives the bare `ssl.*` keys of https. A refusal names them as the worker's file does."""
        prefix = "listeners.https." if self.https_keys else ""
        try:
            yield lambda: self.keys_under(prefix)
        except InvalidConfig as error:
            raise InvalidConfig({prefix + k: text for k, text in error.problems.items()}) from None

"""HTTP to a Schema Registry: credentials, failover, retries, and which answers are its own."""

import asyncio
import random
import ssl
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import TypeVar

import aiohttp
from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from yarl import URL

from tailrace.config.sasl import Bearer
from tailrace.config.tls import ssl_context
from tailrace.core.errors import InvalidConfig, TailraceError, Transient
from tailrace.wire.tokens import tokens_for

MAX_ANSWER_BYTES = 8 << 20
#: The registry's error codes.
NO_SUBJECT, NO_VERSION, NO_SCHEMA = 40401, 40402, 40403
_ACCEPT = "application/vnd.schemaregistry.v1+json, application/json"

Model = TypeVar("Model")
Pairs = tuple[tuple[str, str], ...]


@dataclass(frozen=True, slots=True)
class Server:
    #: With no credentials in it, and no slash at the end.
    url: str
    headers: Pairs = field(repr=False)


@dataclass(frozen=True, slots=True)
class Access:
    """All that decides how a registry is reached. Times are in seconds."""

    servers: tuple[Server, ...]
    #: Where tokens come from, if they are not among a server's headers.
    login: Bearer | None = field(repr=False)
    #: Bare `ssl.*` keys.
    tls: Pairs = field(repr=False)
    proxy: str | None
    connect_timeout: float
    read_timeout: float
    retries: int
    first_wait: float
    longest_wait: float


class _Fault(Exception):
    def __init__(self, cause: str, *, passing: bool = False) -> None:
        super().__init__(cause)
        self.passing = passing


class _Error(BaseModel):
    error_code: int


class SchemaText(BaseModel):
    text: str = Field(alias="schema")


_ANY_SCHEMA = TypeAdapter(SchemaText)


class Registry:
    """What lasts from one connection to the next."""

    def __init__(self, access: Access) -> None:
        self.access = access
        self.last_good = 0

    @asynccontextmanager
    async def connect(self) -> AsyncIterator["Connection"]:
        access = self.access
        timeout = aiohttp.ClientTimeout(
            total=access.connect_timeout + access.read_timeout,
            connect=access.connect_timeout,
            sock_read=access.read_timeout,
        )
        connector = aiohttp.TCPConnector(ssl=await self._tls())
        async with aiohttp.ClientSession(
            connector=connector, timeout=timeout, proxy=access.proxy, headers={"Accept": _ACCEPT}
        ) as session:
            yield Connection(self, session)

    async def _tls(self) -> ssl.SSLContext | bool:
        """Made anew each time, which is seldom, as stores are renewed on disk."""
        if not any(server.url.startswith("https:") for server in self.access.servers):
            return True
        try:
            return await asyncio.to_thread(ssl_context, dict(self.access.tls))
        except InvalidConfig as error:
            raise Transient(f"Cannot set up TLS for the Schema Registry: {error}") from None


class Connection:
    def __init__(self, registry: Registry, session: aiohttp.ClientSession) -> None:
        self._registry = registry
        self._session = session
        #: The servers that have answered as only a registry does.
        self._proven: set[Server] = set()

    async def get(
        self,
        path: str,
        model: TypeAdapter[Model],
        *,
        codes: Collection[int] = (),
        statuses: Collection[int] = (),
    ) -> Model | None:
        """None for one of the HTTP `statuses`, or a 404 with one of the registry's error `codes`.

        Raises `Transient` if no server gives that or a `model`. Any web server may give one of the
        `statuses`, so they count only from one that has shown itself to be a registry.
        """
        access, attempt = self._registry.access, 0
        wait = access.first_wait
        while True:
            faults: dict[str, _Fault] = {}
            first = self._registry.last_good
            for index in (*range(first, len(access.servers)), *range(first)):
                server = access.servers[index]
                try:
                    answer = await self._answer(server, path, model, codes, statuses)
                except _Fault as fault:
                    faults[server.url] = fault
                    continue
                self._registry.last_good = index
                return answer
            if attempt == access.retries or not any(fault.passing for fault in faults.values()):
                causes = "; ".join(f"{url} {fault}" for url, fault in faults.items())
                raise Transient(f"Cannot get /{path} from the Schema Registry: {causes}")
            await asyncio.sleep(min(wait, access.longest_wait) * random.uniform(0.5, 1))
            attempt, wait = attempt + 1, wait * 2

    async def _answer(
        self,
        server: Server,
        path: str,
        model: TypeAdapter[Model],
        codes: Collection[int],
        statuses: Collection[int],
    ) -> Model | None:
        status, body = await self._authorized(server, path)
        try:
            answer = _read(status, body, model, codes)
        except _Fault:
            if status not in statuses:
                raise
            if server not in self._proven:
                await self._answer(server, "schemas/ids/1", _ANY_SCHEMA, [NO_SCHEMA], ())
            answer = None
        self._proven.add(server)
        return answer

    async def _authorized(self, server: Server, path: str) -> tuple[int, bytes]:
        url, headers = URL(f"{server.url}/{path}", encoded=True), dict(server.headers)
        if (login := self._registry.access.login) is None:
            return await self._request(url, headers)
        tokens = tokens_for(login)
        try:
            headers["authorization"] = f"Bearer {await tokens.token()}"
        except TailraceError as error:
            raise _Fault(f"needs a token: {error}", passing=True) from None
        status, body = await self._request(url, headers)
        if status == HTTPStatus.UNAUTHORIZED:
            tokens.forget()
        return status, body

    async def _request(self, url: URL, headers: dict[str, str]) -> tuple[int, bytes]:
        body = bytearray()
        try:
            async with self._session.get(url, headers=headers, allow_redirects=False) as response:
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > MAX_ANSWER_BYTES:
                        raise _Fault(f"sent more than {MAX_ANSWER_BYTES >> 20} MiB")
                return response.status, bytes(body)
        except TimeoutError:
            raise _Fault("did not answer in time", passing=True) from None
        except aiohttp.ClientHttpProxyError as error:
            raise _Fault(f"cannot be reached: the proxy answered {error.status}") from None
        except (aiohttp.ClientResponseError, aiohttp.ClientPayloadError):
            # Their texts quote the answer, which may echo credentials.
            raise _Fault("sent an answer that is cut short or not HTTP", passing=True) from None
        except aiohttp.ServerDisconnectedError:
            cause = "hung up: check http:// against https://, and any client certificate"
            raise _Fault(cause, passing=True) from None
        except (aiohttp.ClientError, OSError) as error:
            raise _Fault(f"cannot be reached: {error}", passing=True) from None


def _read(
    status: int, body: bytes, model: TypeAdapter[Model], codes: Collection[int]
) -> Model | None:
    """No fault quotes the body, which may echo credentials."""
    if status == HTTPStatus.OK:
        try:
            return model.validate_json(body)
        except ValidationError:
            raise _Fault("answered, but not as a Schema Registry does: check the URL") from None
    answered = f"answered {status}"
    with suppress(ValidationError):
        code = _Error.model_validate_json(body).error_code
        if status == HTTPStatus.NOT_FOUND and code in codes:
            return None
        answered += f" (error code {code})"
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        hint = "check the credentials, their rights, and basic.auth.credentials.source"
        raise _Fault(f"{answered}: {hint}")
    if status >= 500 or status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS):
        raise _Fault(f"{answered}: it is overloaded or failing", passing=True)
    if 300 <= status < 400:
        raise _Fault(f"{answered}: redirects are not followed, so set the final URL")
    raise _Fault(f"{answered}, which is not a registry's 'schema not found': check the URL")

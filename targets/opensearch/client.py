"""Requests to OpenSearch, with bodies as bytes and text. Its errors may quote documents."""

import asyncio
import logging
import re
import ssl
from base64 import b64encode
from collections.abc import Collection, Mapping
from typing import Any

import orjson
from opensearchpy import AsyncOpenSearch, exceptions

from tailrace.core.errors import Fatal, TailraceError, Transient
from tailrace.targets.opensearch.settings import OpenSearchSettings

TOO_MANY = 429
#: After the last, the step is given up and the task's own backoff takes over.
PAUSES = (0.1, 0.2, 0.5, 1, 2, 4, 8)
_TIMEOUT_SECONDS = 90

# The driver logs each refusal, and at its lowest level the documents.
logging.getLogger("opensearch").disabled = True
logging.getLogger("opensearchpy.trace").disabled = True


class _Verbatim:
    """Leaves answers as text, so that large ones are read off the event loop, and exactly."""

    mimetype = "application/json"

    def loads(self, text: str) -> str:
        return text

    def dumps(self, body: Any) -> bytes:
        return body if isinstance(body, bytes) else orjson.dumps(body)


class Refused(Exception):
    def __init__(self, status: int, kind: str) -> None:
        self.status, self.kind = status, kind


class Client:
    def __init__(self, settings: OpenSearchSettings, tls: ssl.SSLContext | None) -> None:
        places = [address.rpartition(":") for address in settings.hosts]
        # The driver would send the login as Latin-1, and the server reads UTF-8.
        login = b64encode(f"{settings.user}:{settings.password}".encode()).decode()
        self._driver = AsyncOpenSearch(
            [{"host": host, "port": int(port)} for host, _, port in places],
            serializer=_Verbatim(),
            headers={"authorization": f"Basic {login}"} if settings.user else {},
            use_ssl=tls is not None,
            ssl_context=tls,
            timeout=_TIMEOUT_SECONDS,
            max_retries=len(places) - 1,
        )

    async def close(self) -> None:
        await self._driver.close()

    async def json(self, method: str, path: str, body: Any = None, **options: Any) -> Any:
        return orjson.loads(await self.text(method, path, body, **options))

    async def text(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        expect: Collection[int] = (),
        **query: str,
    ) -> str:
        """Raises `Refused` for a status that is expected."""
        pauses = iter(PAUSES)
        while True:
            try:
                return await self._driver.transport.perform_request(method, path, query, body)
            except exceptions.ConnectionError as error:
                raise _unreachable(error.info) from None
            except exceptions.SerializationError:
                raise Fatal("target.hosts does not answer as OpenSearch does") from None
            except exceptions.TransportError as error:
                status, kind = int(error.status_code), _kind(error.info)
            if status in expect:
                raise Refused(status, kind)
            if status != TOO_MANY or (pause := next(pauses, None)) is None:
                raise failure(status, kind, f"{method} {path}")
            await asyncio.sleep(pause)


def failure(status: int, kind: str, doing: str) -> TailraceError:
    if status == 401:
        return Fatal("OpenSearch refused the login: check target.user and target.password")
    if status == 403 and kind != "cluster_block_exception":
        return Fatal(f"OpenSearch's user lacks the right to {doing}")
    # A block, as for a full disk or a snapshot, is lifted with no change to the connector.
    passing = status in (403, 408, TOO_MANY) or status >= 500
    return (Transient if passing else Fatal)(f"OpenSearch refused {doing}: {status} {kind}")


def _kind(answer: object) -> str:
    error = answer.get("error") if isinstance(answer, Mapping) else None
    kind = error.get("type") if isinstance(error, Mapping) else None
    return kind if isinstance(kind, str) and re.fullmatch(r"\w{1,80}", kind) else ""


def _unreachable(cause: object) -> TailraceError:
    if isinstance(cause, ssl.SSLCertVerificationError):
        return Fatal("OpenSearch's certificate is not trusted: check target.tls.ca")
    hint = "check target.hosts and target.tls"
    return Transient(f"OpenSearch cannot be reached ({hint}): {type(cause).__name__}")

"""Writing and finding small objects for a fraction of the CPU that the client takes.

The client works out the endpoint and the headers anew for each request. Here they are copied from
one of its requests that the store has understood, and only its signer and connections are used.
"""

import re
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from botocore.auth import SIGNED_HEADERS_BLACKLIST, UNSIGNED_PAYLOAD, S3SigV4Auth
from botocore.exceptions import ClientError
from botocore.parsers import RestXMLParser
from yarl import URL

from tailrace.targets.s3.errors import status_of

#: A larger body is announced first, since a store that refuses it may hang up without reading.
MAX_BYTES = 128 << 10
METADATA = "x-amz-meta-"
#: The parameters that differ between objects, and their headers.
VARYING = {"ContentMD5": "Content-MD5", "IfMatch": "If-Match", "IfNoneMatch": "If-None-Match"}
NOT_COPIED = re.compile(
    rf"{METADATA}.*|amz-sdk-.*|authorization|content-length|expect|x-amz-date"
    rf"|x-amz-content-sha256|x-amz-security-token|{'|'.join(VARYING.values())}",
    re.IGNORECASE,
)
SIGNING_REGION = re.compile(r"AWS4-HMAC-SHA256 Credential=\S+/([^/]+)/s3/aws4_request")
#: Errors that are about the object, so the request itself was right.
UNDERSTOOD = (404, 412)
#: The last request that the client sent for this asyncio task, after any redirect.
_last_sent: ContextVar[Any] = ContextVar("last_sent")


@dataclass(frozen=True)
class Model:
    method: str
    bucket_url: str
    region: str
    headers: dict[str, str]


@dataclass
class Request:
    """What the signer and the sender read. botocore's own keeps its headers in an email."""

    method: str
    url: str
    headers: dict[str, str]
    body: bytes | None
    context: dict[str, Any] = field(default_factory=dict)
    params = None
    stream_output = False


class SignedHeaders(dict[str, str]):
    def get_all(self, name: str) -> tuple[str]:
        return (self[name],)


class Signer(S3SigV4Auth):
    def payload(self, request: Request) -> Any:
        return UNSIGNED_PAYLOAD

    def headers_to_sign(self, request: Request) -> SignedHeaders:
        signed = SignedHeaders({name.lower(): text for name, text in request.headers.items()})
        for name in signed.keys() & SIGNED_HEADERS_BLACKLIST:
            del signed[name]
        return signed


class Shortcut:
    """`put_object` or `head_object`, for requests that differ in nothing but the object's name,
    body, metadata and `VARYING`. A reply holds only `ETag` and `Metadata`.
    """

    def __init__(self, client: Any, credentials: Any, operation: str) -> None:
        self._long_way = getattr(client, operation)
        self._api_name = client.meta.method_to_api_mapping[operation]
        self._connections = client._endpoint.http_session
        self._credentials = credentials
        self._model: Model | None = None
        client.meta.events.register(f"before-send.s3.{self._api_name}", _note)

    async def __call__(self, **parameters: Any) -> Any:
        if self._model and len(parameters.get("Body", b"")) <= MAX_BYTES:
            reply = await self._send(self._model, parameters)
            if reply.status_code == 200:
                return {"ETag": reply.headers.get("etag"), "Metadata": _metadata(reply.headers)}
            if reply.status_code >= 400:
                parts = {"status_code": reply.status_code, "headers": reply.headers}
                error = RestXMLParser().parse({**parts, "body": await reply.content}, None)
                raise ClientError(error, self._api_name)
            # Only the client follows redirects.
            self._model = None
        return await self._watch_client(parameters)

    async def _watch_client(self, parameters: dict[str, Any]) -> Any:
        understood = False
        try:
            reply = await self._long_way(**parameters)
            understood = True
            return reply
        except ClientError as error:
            understood = status_of(error) in UNDERSTOOD
            raise
        finally:
            if understood and not self._model:
                self._model = _learn(_last_sent.get(), parameters["Key"])
            # It holds the body.
            _last_sent.set(None)

    async def _send(self, model: Model, parameters: dict[str, Any]) -> Any:
        headers = model.headers | {
            header: parameters[name] for name, header in VARYING.items() if name in parameters
        }
        headers |= {METADATA + name: text for name, text in parameters.get("Metadata", {}).items()}
        url = model.bucket_url + _path(parameters["Key"])
        request = Request(model.method, url, headers, parameters.get("Body"))
        credentials = await self._credentials.get_frozen_credentials()
        Signer(credentials, "s3", model.region).add_auth(request)
        return await self._connections.send(request)


def _path(name: str) -> str:
    return quote(name, safe="/~")


def _metadata(headers: Any) -> dict[str, str]:
    return {name[len(METADATA) :]: headers[name] for name in headers if name.startswith(METADATA)}


def _note(request: Any, **_: Any) -> None:
    _last_sent.set(request)


def _learn(sent: Any, name: str) -> Model | None:
    """None unless the request was signed in the usual way, as a directory bucket's is not."""
    headers = {
        header: value.decode() if isinstance(value, bytes) else value
        for header, value in sent.headers.items()
    }
    region = SIGNING_REGION.match(headers.get("Authorization", ""))
    if not (region and sent.url.endswith(f"/{_path(name)}")):
        return None
    fixed = {header: text for header, text in headers.items() if not NOT_COPIED.fullmatch(header)}
    fixed["Host"] = URL(sent.url).host_port_subcomponent
    return Model(sent.method, sent.url.removesuffix(_path(name)), region[1], fixed)

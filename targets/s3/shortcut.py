"""Small objects for a fraction of the CPU that the client takes.

The client works out the endpoint and the headers anew for each request. Here they are copied from
one that it has sent with success, and only its signer and its connections are used.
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

#: The last request that the client sent for this asyncio task, after any redirect.
_last_sent: ContextVar[Any] = ContextVar("last_sent")


@dataclass(frozen=True)
class Model:
    bucket_url: str
    region: str
    headers: dict[str, str]


@dataclass
class Put:
    """What the signer and the sender read of a request. botocore's own is an email message."""

    url: str
    headers: dict[str, str]
    body: bytes
    context: dict[str, Any] = field(default_factory=dict)
    method = "PUT"
    params = None
    stream_output = False


class SignedHeaders(dict[str, str]):
    def get_all(self, name: str) -> tuple[str]:
        return (self[name],)


class Signer(S3SigV4Auth):  # type: ignore[misc]
    def payload(self, request: Put) -> Any:
        return UNSIGNED_PAYLOAD

    def headers_to_sign(self, request: Put) -> SignedHeaders:
        signed = SignedHeaders({name.lower(): text for name, text in request.headers.items()})
        for name in signed.keys() & SIGNED_HEADERS_BLACKLIST:
            del signed[name]
        return signed


class Shortcut:
    """For one bucket, whose objects differ only in name, body, metadata and `VARYING`."""

    def __init__(self, client: Any, credentials: Any) -> None:
        self._client = client
        self._credentials = credentials
        self._model: Model | None = None
        client.meta.events.register("before-send.s3.PutObject", _note)

    async def put_object(self, **request: Any) -> Any:
        """As the client's own, but the reply says only that it went well."""
        if self._model and len(request["Body"]) <= MAX_BYTES:
            reply = await self._send(self._model, request)
            if reply.status_code == 200:
                return {}
            if reply.status_code >= 400:
                parts = {"status_code": reply.status_code, "headers": reply.headers}
                error = RestXMLParser().parse({**parts, "body": await reply.content}, None)
                raise ClientError(error, "PutObject")
            # Only the client follows redirects.
            self._model = None
        reply = await self._client.put_object(**request)
        self._model = self._model or _learn(_last_sent.get(), request["Key"])
        # It holds the body.
        _last_sent.set(None)
        return reply

    async def _send(self, model: Model, request: dict[str, Any]) -> Any:
        headers = model.headers | {
            header: request[name] for name, header in VARYING.items() if name in request
        }
        headers |= {METADATA + name: text for name, text in request["Metadata"].items()}
        put = Put(model.bucket_url + _path(request["Key"]), headers, request["Body"])
        credentials = await self._credentials.get_frozen_credentials()
        Signer(credentials, "s3", model.region).add_auth(put)
        return await self._client._endpoint.http_session.send(put)


def _path(name: str) -> str:
    return quote(name, safe="/~")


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
    return Model(sent.url.removesuffix(_path(name)), region[1], fixed)

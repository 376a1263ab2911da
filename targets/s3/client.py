"""S3's requests, and what its errors mean."""

import asyncio
import base64
import hashlib
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from contextlib import (
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from aiobotocore.config import AioConfig
from aiobotocore.session import AioSession
from botocore import exceptions
from botocore.parsers import ResponseParserError

from tailrace.core.compute import compute
from tailrace.core.errors import Fatal, Transient
from tailrace.targets.objects.store import Store, Upload
from tailrace.targets.objects.uploads import COMPLETIONS_IN_FLIGHT

if TYPE_CHECKING:
    from tailrace.targets.s3.settings import S3Settings

CONNECT_SECONDS = 5
READ_SECONDS = 60
#: The client's own timeouts do not cover a stalled send, so each call has a deadline as well.
CALL_SECONDS = 300
SLOWEST_BYTES_PER_SECOND = 100_000

TRANSIENT_STATUSES = {408, 409, 429, 500, 502, 503, 504, 507}
TRANSIENT_CODES = {
    "BadDigest",
    "ExpiredToken",
    "IncompleteBody",
    "InternalError",
    "NoSuchUpload",
    "RequestTimeTooSkewed",
    "RequestTimeout",
    "SlowDown",
    "TokenRefreshRequired",
    # What a HEAD gives for an object that was there a moment ago.
    "404",
}
ADVICE = {
    "NoSuchBucket": "check aws.s3.bucket.name",
    "InvalidAccessKeyId": "check aws.access.key.id",
    "SignatureDoesNotMatch": "check aws.secret.access.key",
    "AuthorizationHeaderMalformed": "check aws.s3.region",
    "AccessDenied": "the credentials need s3:PutObject",
}


@cache
def _session() -> AioSession:
    """One for the worker: it holds the service's parsed description, which takes megabytes."""
    session = AioSession()
    session.warm_up_loader_caches("s3")
    return session


@asynccontextmanager
async def connect(settings: "S3Settings") -> AsyncIterator[Store]:
    config = AioConfig(
        connect_timeout=CONNECT_SECONDS,
        read_timeout=READ_SECONDS,
        retries={"mode": "standard", "max_attempts": settings.max_retries},
        max_pool_connections=COMPLETIONS_IN_FLIGHT,
        # Each body goes with a signed Content-MD5, the one check that every store knows. The
        # client's own CRC32 breaks some, and its SHA-256 would run on the event loop.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        s3={
            "payload_signing_enabled": False,
            "addressing_style": "path" if settings.endpoint else "auto",
        },
    )
    session = await asyncio.to_thread(_session)
    async with AsyncExitStack() as stack:
        with _explained(f"connecting to s3://{settings.bucket}"):
            client = await stack.enter_async_context(
                session.create_client(
                    "s3",
                    region_name=settings.region,
                    endpoint_url=settings.endpoint,
                    aws_access_key_id=settings.access_key_id,
                    aws_secret_access_key=settings.secret_access_key,
                    config=config,
                )
            )
        store = S3Store(client, settings)
        await store.probe()
        yield store


class S3Store:
    max_parts = 10_000

    def __init__(self, client: Any, settings: "S3Settings") -> None:
        self.part_size = settings.part_size
        self._client = client
        self._settings = settings

    def url(self, name: str) -> str:
        return f"s3://{self._settings.bucket}/{name}"

    def upload(self, name: str, metadata: Mapping[str, str]) -> Upload:
        options: dict[str, Any] = {"Metadata": metadata}
        if self._settings.encryption:
            options["ServerSideEncryption"] = self._settings.encryption
        return S3Upload(self, name, options)

    async def metadata(self, name: str) -> Mapping[str, str] | None:
        reply = await self.call("head_object", {"403"}, Key=name)
        return reply and reply["Metadata"]

    async def probe(self) -> None:
        """A refused HEAD has no body, so only a listing tells a write-only role from a bad key."""
        await self.call("list_objects_v2", {"AccessDenied", "403"}, MaxKeys=1)

    async def call(self, operation: str, expected: Collection[str] = (), **request: Any) -> Any:
        """The reply, or None if the store answers with one of the `expected` error codes."""
        body = request.get("Body")
        if body is not None:
            request["ContentMD5"] = await compute(_content_md5, body)
        where = f"{self.url(request.get('Key', ''))} at {self._client.meta.endpoint_url}"
        with _explained(f"{operation} for {where}"):
            try:
                async with asyncio.timeout(
                    CALL_SECONDS + len(body or b"") / SLOWEST_BYTES_PER_SECOND
                ):
                    send = getattr(self._client, operation)
                    return await send(Bucket=self._settings.bucket, **request)
            except exceptions.ClientError as error:
                if error.response["Error"].get("Code") not in expected:
                    raise
                return None


class S3Upload:
    def __init__(self, store: S3Store, name: str, options: Mapping[str, Any]) -> None:
        self._call = partial(store.call, Key=name)
        self._options = options
        self._starting = asyncio.Lock()
        self._id: str | None = None
        self._etags: dict[int, str] = {}

    async def send(self, number: int, part: bytes) -> None:
        async with self._starting:
            if self._id is None:
                started = await self._call("create_multipart_upload", **self._options)
                self._id = started["UploadId"]
        reply = await self._call("upload_part", UploadId=self._id, PartNumber=number, Body=part)
        self._etags[number] = reply["ETag"]

    async def complete(self, body: bytes, *, overwrite: bool) -> bool:
        request: dict[str, Any] = {} if overwrite else {"IfNoneMatch": "*"}
        if self._id is None:
            operation = "put_object"
            request |= {"Body": body, **self._options}
        else:
            operation = "complete_multipart_upload"
            parts = [{"PartNumber": n, "ETag": etag} for n, etag in sorted(self._etags.items())]
            request |= {"UploadId": self._id, "MultipartUpload": {"Parts": parts}}
        if (
            await self._call(operation, () if overwrite else {"PreconditionFailed"}, **request)
            is None
        ):
            return False
        self._id = None
        return True

    async def abort(self) -> None:
        if self._id is not None:
            await self._call(
                "abort_multipart_upload", {"NoSuchUpload", "AccessDenied"}, UploadId=self._id
            )


def _content_md5(body: bytes) -> str:
    return base64.b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode()


@contextmanager
def _explained(action: str) -> Iterator[None]:
    """Turn the client's errors into `Transient` or `Fatal`."""
    try:
        yield
    except exceptions.ClientError as error:
        details = error.response.get("Error", {})
        code = details.get("Code", "")
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        kind = Transient if status in TRANSIENT_STATUSES or code in TRANSIENT_CODES else Fatal
        advice = f"; {ADVICE[code]}" if code in ADVICE else ""
        raise kind(f"{action} failed: {code} ({details.get('Message')}){advice}") from None
    except TimeoutError:
        raise Transient(f"{action} got no answer in time") from None
    except exceptions.NoCredentialsError:
        raise Transient(
            f"{action} failed: the worker found no AWS credentials; "
            "set aws.access.key.id and aws.secret.access.key, or give the worker a role"
        ) from None
    except (exceptions.BotoCoreError, ResponseParserError) as error:
        raise Transient(f"{action} failed: {error}") from None

"""A bucket as a `Store`."""

import asyncio
import base64
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any

from aiobotocore.config import AioConfig
from botocore.exceptions import ClientError

from tailrace.core.compute import compute_unless_brief
from tailrace.core.errors import Fatal, TailraceError
from tailrace.targets.objects.patience import Patience
from tailrace.targets.objects.store import Found, Listed, Store, Unreadable, Upload
from tailrace.targets.objects.sweep import Unfinished
from tailrace.targets.s3.connection import Connection
from tailrace.targets.s3.credentials import sign_in
from tailrace.targets.s3.errors import code_of, explained
from tailrace.targets.s3.shortcut import Shortcut

CONNECT_SECONDS = 5
READ_SECONDS = 60
#: The client's own timeouts do not cover a stalled send, so each call has a deadline as well.
CALL_SECONDS = 300
SLOWEST_BYTES_PER_SECOND = 100_000
MAX_CONNECTIONS = 64

RIGHTS = {
    "abort_multipart_upload": "s3:AbortMultipartUpload",
    "delete_object": "s3:DeleteObject",
    "get_object": "s3:GetObject",
    "list_multipart_uploads": "s3:ListBucketMultipartUploads",
    "list_objects_v2": "s3:ListBucket",
}
#: What a write needs beside s3:PutObject, if it has one of these parameters.
EXTRA_RIGHTS = {
    "ACL": "s3:PutObjectAcl",
    "IfMatch": "s3:GetObject",
    "SSEKMSKeyId": "kms:GenerateDataKey",
    "Tagging": "s3:PutObjectTagging",
}
#: S3 answers NoSuchKey if the version to replace has been deleted.
UNMET = {"PreconditionFailed", "NoSuchKey"}


@asynccontextmanager
async def open_store(connection: Connection) -> AsyncIterator[Store]:
    by_path = connection.endpoint and connection.path_style
    config = AioConfig(
        connect_timeout=CONNECT_SECONDS,
        read_timeout=READ_SECONDS,
        retries={"mode": "standard", "total_max_attempts": 1},
        max_pool_connections=MAX_CONNECTIONS,
        proxies=connection.proxy and dict.fromkeys(("http", "https"), connection.proxy),
        # Each body goes with a signed Content-MD5, the one check that every store knows. The
        # client's own CRC32 breaks some, and its SHA-256 would run on the event loop.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        s3={
            "payload_signing_enabled": False,
            "addressing_style": "path" if by_path else "virtual" if connection.endpoint else "auto",
            "use_accelerate_endpoint": connection.accelerated,
        },
    )
    session = await sign_in(connection)
    async with AsyncExitStack() as stack:
        with explained(f"connecting to s3://{connection.bucket}", {}):
            client = await stack.enter_async_context(
                session.create_client(
                    "s3", connection.region, endpoint_url=connection.endpoint, config=config
                )
            )
        store = S3Store(client, await session.get_credentials(), connection)
        await store.probe()
        yield store


class S3Store:
    max_parts = 10_000
    replacing_right = ""

    def __init__(self, client: Any, credentials: Any, connection: Connection) -> None:
        self.part_size = connection.part_size
        self.patience = Patience(connection.backoff)
        self.sweeps = connection.sweeps
        self._client = client
        self._connection = connection
        self._senders: dict[str, Any] = {
            "put_object": Shortcut(client, credentials, "put_object"),
            "head_object": Shortcut(client, credentials, "head_object"),
            "get_object": self._download,
        }
        self._unlocking: dict[str, Any] = {}
        if connection.customer_key:
            self._unlocking = {
                "SSECustomerAlgorithm": "AES256",
                "SSECustomerKey": connection.customer_key,
            }

    def url(self, name: str) -> str:
        return f"s3://{self._connection.bucket}/{name}"

    def upload(self, name: str, metadata: Mapping[str, str], unlike: Sequence[str] = ()) -> Upload:
        creation = {"Metadata": metadata, **self._connection.creation}
        return S3Upload(self, name, creation, self._unlocking, unlike)

    async def rehearse(self, name: str) -> None:
        """A store judges the rights before the digest, and keeps no body that does not match."""
        request = {"Body": b"check", "ContentMD5": _content_md5(b""), **self._connection.creation}
        reply = await self.call("put_object", {"BadDigest"}, Key=name, **request, **self._unlocking)
        if not isinstance(reply, str):  # This one ignores digests.
            version = {key: reply[key] for key in {"VersionId"}.intersection(reply)}
            try:
                await self.call("delete_object", Key=name, **version)
            except TailraceError as error:
                kept = f"the store ignores checksums, and has kept {self.url(name)}: delete it"
                raise Fatal(f"{kept} ({error})") from None

    async def find(self, name: str) -> Found | None:
        missing, denied = {"404", "NoSuchKey"}, {"403", "AccessDenied"}
        expected = {"400", *missing, *denied}
        reply = await self.call("head_object", expected, Key=name, **self._unlocking)
        if not isinstance(reply, str):
            # Some stores capitalise the names.
            return Found({k.lower(): v for k, v in reply["Metadata"].items()}, reply["ETag"])
        if reply == "400":
            # It gives no cause. If that is an expired token, the listing says so.
            await self.probe()
            raise Fatal(f"cannot read {self.url(name)}: 400; it may be encrypted with another key")
        if reply in denied:
            raise Unreadable(
                f"cannot read {self.url(name)}: the credentials need s3:GetObject, "
                "and s3:ListBucket to learn that an object is missing"
            )
        return None

    async def listing(self, prefix: str) -> AsyncIterator[list[Listed]]:
        onward: dict[str, str] = {}
        while True:
            page = await self.call("list_objects_v2", Prefix=prefix, **onward)
            yield [Listed(entry["Key"], entry["Size"]) for entry in page.get("Contents", ())]
            if not page.get("IsTruncated"):
                return
            onward = {"ContinuationToken": page["NextContinuationToken"]}

    async def read(self, name: str, start: int, end: int) -> bytes:
        if start >= end:
            return b""
        request = {"Key": name, "Range": f"bytes={start}-{end - 1}", **self._unlocking}
        reply = await self.call("get_object", {"InvalidRange"}, **request)
        return reply if isinstance(reply, bytes) else b""

    async def unfinished(self) -> AsyncIterator[list[Unfinished]]:
        onward: dict[str, str] = {}
        while True:
            page = await self.call("list_multipart_uploads", **onward)
            yield [
                Unfinished(each["Key"], each["UploadId"], each["Initiated"])
                for each in page.get("Uploads", ())
            ]
            if not page.get("IsTruncated"):
                return
            onward = {
                "KeyMarker": page.get("NextKeyMarker", ""),
                "UploadIdMarker": page.get("NextUploadIdMarker", ""),
            }

    async def discard(self, name: str, upload_id: str) -> None:
        await self.call("abort_multipart_upload", {"NoSuchUpload"}, Key=name, UploadId=upload_id)

    async def probe(self) -> None:
        """A refused HEAD has no body, so only a listing tells a write-only role from a bad key."""
        await self.call("list_objects_v2", {"AccessDenied", "403"}, MaxKeys=1)

    async def call(self, operation: str, expected: Collection[str] = (), **request: Any) -> Any:
        """The reply, or the store's error code if it is one of the `expected`."""
        body = request.get("Body")
        if body is not None and "ContentMD5" not in request:
            request["ContentMD5"] = await compute_unless_brief(len(body), _content_md5, body)
        send = self._senders.get(operation) or getattr(self._client, operation)
        seconds = CALL_SECONDS + len(body or b"") / SLOWEST_BYTES_PER_SECOND
        where = f"{self.url(request.get('Key', ''))} at {self._client.meta.endpoint_url}"

        async def attempt() -> Any:
            with explained(f"{operation} for {where}", self._advice(operation, request)):
                try:
                    async with asyncio.timeout(seconds):
                        return await send(Bucket=self._connection.bucket, **request)
                except ClientError as error:
                    if code_of(error) not in expected:
                        raise
                    return code_of(error)

        return await self.patience.insist(attempt)

    async def _download(self, **request: Any) -> Any:
        async with (await self._client.get_object(**request))["Body"] as body:
            return await body.read()

    def _advice(self, operation: str, request: Mapping[str, Any]) -> dict[str, str]:
        extras = (right for name, right in EXTRA_RIGHTS.items() if name in request)
        rights = " and ".join((RIGHTS.get(operation, "s3:PutObject"), *extras))
        return {
            "AccessDenied": f"the credentials need {rights}",
            "NoSuchBucket": f"check {self._connection.bucket_key}",
            "AuthorizationHeaderMalformed": f"check {self._connection.region_key}",
        }


class S3Upload:
    def __init__(
        self,
        store: S3Store,
        name: str,
        creation: Mapping[str, Any],
        unlocking: Mapping[str, Any],
        unlike: Sequence[str],
    ) -> None:
        self._store = store
        self._name = name
        self._call: Callable[..., Awaitable[Any]] = partial(store.call, Key=name, **unlocking)
        self._creation = creation
        self._unlike = unlike
        self._starting = asyncio.Lock()
        self._id: str | None = None
        self._etags: dict[int, str] = {}

    async def send(self, number: int, part: bytes) -> None:
        async with self._starting:
            if self._id is None:
                started = await self._call("create_multipart_upload", **self._creation)
                self._id = started["UploadId"]
        reply = await self._call("upload_part", UploadId=self._id, PartNumber=number, Body=part)
        self._etags[number] = reply["ETag"]

    async def complete(self, body: bytes, *, overwrite: bool | str) -> bool:
        request: dict[str, Any] = {}
        if overwrite is not True:
            request = {"IfMatch": overwrite} if overwrite else {"IfNoneMatch": "*"}
        unmet = UNMET if request else ()
        if self._unlike and not self._etags and await self._is_better_as_a_part(body):
            await self.send(1, body)
        if not self._etags:
            operation = "put_object"
            request |= {"Body": body, **self._creation}
        else:
            operation = "complete_multipart_upload"
            parts = [{"PartNumber": n, "ETag": etag} for n, etag in sorted(self._etags.items())]
            request |= {"UploadId": self._id, "MultipartUpload": {"Parts": parts}}
        if isinstance(await self._call(operation, unmet, **request), str):
            return False
        self._id = None
        return True

    async def abort(self) -> None:
        if self._id is not None:
            with suppress(Fatal):
                await self._store.discard(self._name, self._id)

    async def _is_better_as_a_part(self, body: bytes) -> bool:
        """The same bytes get one ETag if they are sent whole, and another as a lone part."""
        digest = await compute_unless_brief(len(body), _md5, body)
        whole, as_part = digest.hex(), f"{_md5(digest).hex()}-1"
        return next((etag for etag in self._unlike if etag in (whole, as_part)), None) == whole


def _content_md5(body: bytes) -> str:
    return base64.b64encode(_md5(body)).decode()


def _md5(data: bytes) -> bytes:
    return hashlib.md5(data, usedforsecurity=False).digest()

"""A bucket on Google Cloud Storage."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from functools import partial

from google.cloud.storage import Blob

from tailrace.core.errors import Fatal
from tailrace.targets.gcs.client import DENIED, READ_RIGHT, TIMEOUT, Answered, Connection
from tailrace.targets.gcs.settings import GcsSettings
from tailrace.targets.gcs.upload import GcsUpload
from tailrace.targets.objects.store import Found, Listed, Store, Upload

MAX_OBJECT_BYTES = 5 << 40
PAGE_SIZE = 1000


@asynccontextmanager
async def connect(settings: GcsSettings) -> AsyncIterator[Store]:
    with closing(await asyncio.to_thread(Connection, settings)) as connection:
        store = GcsStore(connection, settings)
        await store.probe()
        yield store


class GcsStore:
    """Its callers' names leave out `file.name.prefix`, so nothing can lead out of that."""

    part_size = 8 << 20
    max_parts = MAX_OBJECT_BYTES // part_size
    replacing_right = "storage.objects.delete"

    def __init__(self, connection: Connection, settings: GcsSettings) -> None:
        self.patience = connection.patience
        self._connection = connection
        self._settings = settings
        self._prefix = settings.name_prefix

    def url(self, name: str) -> str:
        return f"gs://{self._settings.bucket}/{self._prefix}{name}"

    def upload(self, name: str, metadata: Mapping[str, str], unlike: Sequence[str] = ()) -> Upload:
        def new_blob() -> Blob:
            blob = self._blob(name)
            blob.metadata = dict(metadata)
            if self._settings.content_encoding:
                blob.content_encoding = self._settings.content_encoding
            return blob

        find = partial(self.find, name)
        return GcsUpload(self._connection, self.url(name), metadata, new_blob, find)

    async def rehearse(self, name: str) -> None:
        """An upload that is given no bytes shows nowhere, and cancelling it takes no right."""
        upload = self.upload(name, {})
        await upload.send(1, b"")
        await upload.abort()

    async def find(self, name: str) -> Found | None:
        get = partial(
            self._connection.bucket.get_blob, self._prefix + name, timeout=TIMEOUT, retry=None
        )
        blob = await self._connection.call(get, f"looking for {self.url(name)}", READ_RIGHT)
        return None if blob is None else Found(blob.metadata or {}, str(blob.generation))

    async def listing(self, prefix: str) -> AsyncIterator[list[Listed]]:
        page, token = await self._page(prefix, None, PAGE_SIZE)
        yield page
        while token:
            page, token = await self._page(prefix, token, PAGE_SIZE)
            yield page

    async def read(self, name: str, start: int, end: int) -> bytes:
        if start >= end:
            return b""
        download = partial(
            self._blob(name).download_as_bytes,
            start=start,
            end=end - 1,
            raw_download=True,
            single_shot_download=True,
            timeout=TIMEOUT,
            checksum=None,
            retry=None,
        )
        doing = f"reading {self.url(name)}"
        try:
            data: bytes = await self._connection.call(download, doing, READ_RIGHT, (404, 416))
        except Answered as answer:
            if answer.status == 404:
                raise Fatal(f"{self.url(name)} does not exist") from None
            return b""
        if len(data) > end - start:
            raise Fatal(f"{doing} failed: the store does not keep to the range that is asked for")
        return data

    async def probe(self) -> None:
        """Find a missing bucket or a bad key early. The right to list is not needed."""
        with suppress(Answered):
            await self._page("", None, 1, DENIED)

    def _blob(self, name: str) -> Blob:
        return self._connection.bucket.blob(self._prefix + name)

    async def _page(
        self, prefix: str, token: str | None, size: int, expected: tuple[int, ...] = ()
    ) -> tuple[list[Listed], str | None]:
        def fetch() -> tuple[list[Listed], str | None]:
            blobs = self._connection.bucket.list_blobs(
                prefix=self._prefix + prefix,
                page_token=token,
                page_size=size,
                fields="items(name,size),nextPageToken",
                timeout=TIMEOUT,
                retry=None,
            )
            page = [
                Listed(blob.name.removeprefix(self._prefix), blob.size or 0)
                for blob in next(blobs.pages)
            ]
            return page, blobs.next_page_token

        doing = f"listing {self.url(prefix)}"
        return await self._connection.call(fetch, doing, "storage.objects.list", expected)

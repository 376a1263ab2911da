"""The warehouse: pyiceberg's file access, confined to S3."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from mmap import mmap
from typing import Any, NamedTuple, Self
from weakref import WeakValueDictionary

from cachetools.func import ttl_cache
from pyarrow.fs import FileSelector, S3FileSystem
from pyiceberg.io import InputFile, OutputFile
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO

from tailrace.core.errors import Fatal
from tailrace.targets.iceberg.storage_settings import S3_SCHEMES, Keys, StorageSettings

CONNECT_TIMEOUT_SECONDS = 5
#: How long a transfer may stand still.
REQUEST_TIMEOUT_SECONDS = 30
#: So that clients whose keys have been renewed do not pile up.
CLIENT_SECONDS = 3600


class Access(NamedTuple):
    """How to reach a store. With no keys, the client follows AWS's credential chain."""

    region: str
    endpoint: str | None
    bucket_in_host: bool
    keys: Keys | None
    may_delete: bool

    @classmethod
    def of(cls, settings: StorageSettings) -> Self:
        endpoint, keys = settings.store_endpoint, settings.store_keys or settings.provider_keys
        return cls(settings.region, endpoint, settings.bucket_in_host, keys, settings.s3_deletes)


class Stored(NamedTuple):
    location: str
    size: int
    #: By the store's clock.
    modified_ms: int


#: Warehouses share clients. One closes its connections when the last of them lets go of it.
_CLIENTS: WeakValueDictionary[Access, S3FileSystem] = WeakValueDictionary()


def _shared_client(access: Access) -> S3FileSystem:
    return _CLIENTS.get(access) or _CLIENTS.setdefault(access, _new_client(access))


def _new_client(access: Access) -> S3FileSystem:
    access_key, secret_key, token = access.keys or (None, None, None)
    return S3FileSystem(
        region=access.region,
        endpoint_override=access.endpoint,
        force_virtual_addressing=access.bucket_in_host,
        access_key=access_key,
        secret_key=secret_key,
        session_token=token,
        connect_timeout=CONNECT_TIMEOUT_SECONDS,
        request_timeout=REQUEST_TIMEOUT_SECONDS,
        allow_delayed_open=True,  # A small file takes one request, not three.
        background_writes=False,  # Else every part of a file is copied at once.
    )


class Warehouse(PyArrowFileIO):
    """`access` gives the way to a location. A table's own properties have no say in it.

    Every call may block, to renew credentials. It is closed with its `parent`, if it has one.
    """

    def __init__(self, access: Callable[[str], Access], parent: Self | None = None) -> None:
        super().__init__()
        self.access = access
        self._client: Any = (
            parent._client if parent else ttl_cache(ttl=CLIENT_SECONDS)(_shared_client)
        )
        # pyiceberg's own would keep a client whose keys have expired.
        self.fs_by_scheme = lambda scheme, bucket: self.locate(f"{scheme}://{bucket}/")[0]

    @classmethod
    def of(cls, settings: StorageSettings) -> Self:
        access = Access.of(settings)
        if not settings.role_arn and (access.keys or not settings.credential_links):
            return cls(lambda _: access)
        from tailrace.targets.iceberg import aws

        keys = aws.identity(settings, None)
        return cls(lambda _: access._replace(keys=keys()))

    def locate(self, location: str) -> tuple[S3FileSystem, str]:
        """A client, and the path in it. `?` and `#` are part of an object's name."""
        scheme, _, path = location.partition("://")
        if scheme not in S3_SCHEMES or not path:
            kind = location.partition(":")[0] if ":" in location else "file"
            raise Fatal(f"a table has files under {kind}://, and only S3 is supported")
        return self._client(self.access(location)), path

    def close(self) -> None:
        self._client.cache_clear()

    def new_input(self, location: str) -> PyArrowFile:
        client, path = self.locate(location)
        return PyArrowFile(location, path, client)

    new_output = new_input

    def upload(self, location: str, chunks: deque[mmap]) -> None:
        """Drops each chunk as the client copies it."""
        client, path = self.locate(location)
        with client.open_output_stream(path) as stream:
            while chunks:
                stream.write(chunks.popleft())

    def probe(self, location: str) -> None:
        """Raise `OSError` if the store cannot be reached."""
        client, path = self.locate(f"{location.rstrip('/')}/probe")
        client.get_file_info(path)

    def delete(self, location: str | InputFile | OutputFile) -> None:
        """A file that is already gone is no error. `s3.delete-enabled=false` keeps it."""
        location = location if isinstance(location, str) else location.location
        client, path = self.locate(location)
        if self.access(location).may_delete:
            with suppress(FileNotFoundError):
                client.delete_file(path)

    def list(self, prefix: str) -> list[Stored]:
        """The files at any depth in the folder `prefix`, with its scheme."""
        client, path = self.locate(f"{prefix.rstrip('/')}/")
        scheme = prefix.partition("://")[0]
        found = client.get_file_info(FileSelector(path, allow_not_found=True, recursive=True))
        return [
            Stored(f"{scheme}://{file.path}", file.size, file.mtime_ns // 1_000_000)
            for file in found
            if file.is_file
        ]

"""The warehouse: pyiceberg's file access, confined to S3."""

import os
from collections import deque
from functools import lru_cache
from mmap import mmap

from pyarrow.fs import S3FileSystem
from pyiceberg.io.pyarrow import PyArrowFileIO

from tailrace.core.errors import Fatal
from tailrace.targets.iceberg.catalogs.settings import S3_SCHEMES, CatalogSettings

CONNECT_TIMEOUT_SECONDS = 5
#: How long a transfer may stand still.
REQUEST_TIMEOUT_SECONDS = 30
PROPERTY_PREFIX = "tailrace.s3."


def io_properties(settings: CatalogSettings) -> dict[str, str]:
    """The catalog properties that make pyiceberg use `Warehouse` with these settings."""
    options = {
        "endpoint_override": settings.s3_endpoint
        or os.environ.get("AWS_ENDPOINT_URL_S3")
        or os.environ.get("AWS_ENDPOINT_URL"),
        "access_key": settings.s3_access_key,
        "secret_key": settings.s3_secret_key,
        "session_token": settings.s3_session_token,
        "force_virtual_addressing": "true" if settings.s3_path_style is False else None,
        # With no region, the client would ask AWS for one, whatever the endpoint.
        "region": settings.region
        or os.environ.get("AWS_REGION")
        or os.environ.get("AWS_DEFAULT_REGION")
        or "us-east-1",
    }
    return {
        "py-io-impl": f"{__name__}.{Warehouse.__name__}",
        **{PROPERTY_PREFIX + name: value for name, value in options.items() if value},
    }


@lru_cache(maxsize=32)
def _client(force_virtual_addressing: str = "", **options: str) -> S3FileSystem:
    return S3FileSystem(
        connect_timeout=CONNECT_TIMEOUT_SECONDS,
        request_timeout=REQUEST_TIMEOUT_SECONDS,
        force_virtual_addressing=bool(force_virtual_addressing),
        allow_delayed_open=True,  # A small file takes one request, not three.
        background_writes=False,  # Else every part of a file is copied at once.
        **options,
    )


class Warehouse(PyArrowFileIO):
    """pyiceberg makes one of these for every load, so they share their clients."""

    def _initialize_fs(self, scheme: str, netloc: str | None = None) -> S3FileSystem:
        if scheme not in S3_SCHEMES:
            raise Fatal(f"a table has files under {scheme}://, and only S3 is supported")
        return _client(
            **{
                name.removeprefix(PROPERTY_PREFIX): value
                for name, value in self.properties.items()
                if name.startswith(PROPERTY_PREFIX)
            }
        )

    def upload(self, location: str, chunks: deque[mmap]) -> None:
        """Drops each chunk as the client copies it."""
        scheme, bucket, path = self.parse_location(location)
        with self.fs_by_scheme(scheme, bucket).open_output_stream(path) as stream:
            while chunks:
                stream.write(chunks.popleft())

    def probe(self, location: str) -> None:
        """Raise `OSError` if the store cannot be reached."""
        scheme, bucket, path = self.parse_location(location)
        self.fs_by_scheme(scheme, bucket).get_file_info(f"{path.rstrip('/')}/probe")

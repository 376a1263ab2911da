"""Reading and writing a table's metadata files."""

import re
from typing import Any
from uuid import uuid4

from isal import igzip, isal_zlib
from pyiceberg.exceptions import ValidationError
from pyiceberg.io import FileIO
from pyiceberg.table.metadata import TableMetadata

from tailrace.core.errors import Fatal
from tailrace.targets.iceberg.caches import Cache
from tailrace.targets.iceberg.metadata import Document

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ValidationError)
BAD_GZIP: tuple[Any, ...] = (EOFError, OSError, isal_zlib.error)
UNREADABLE: tuple[type[Exception], ...] = (*MALFORMED, *BAD_GZIP)
GZIP_MAGIC = b"\x1f\x8b"

DOCUMENTS: Cache[Document] = Cache(48 << 20, Document.weight)
forget = DOCUMENTS.forget


def read(io: FileIO, location: str) -> Document:
    return DOCUMENTS.get(location, lambda: _load(io, location))


def _load(io: FileIO, location: str) -> Document:
    with io.new_input(location).open() as stream:
        text = stream.read()
    try:
        document = Document.parse(igzip.decompress(text) if text[:2] == GZIP_MAGIC else text)
    except UNREADABLE as error:
        raise Fatal(f"cannot read the metadata file {location}: {error!s:.300}") from None
    forget(*document.earlier_files())
    return document


def write(io: FileIO, document: Document, previous: str | None) -> str:
    """Write the version after `previous` under a new name, and return its location."""
    metadata, text, suffix = document.metadata, document.text(), ""
    if metadata.properties.get("write.metadata.compression-codec", "").lower() == "gzip":
        text, suffix = igzip.compress(text, 1), ".gz"
    numbered = re.search(r"/(\d+)-[^/]*$", previous or "")
    version = int(numbered[1]) + 1 if numbered else 0
    location = metadata_path(metadata, f"{version:05d}-{uuid4()}{suffix}.metadata.json")
    put(io, location, text)
    DOCUMENTS.put(location, document)
    return location


def metadata_path(metadata: TableMetadata, name: str) -> str:
    """Where a metadata file, a manifest or a manifest list of this name goes."""
    folder = metadata.properties.get("write.metadata.path")
    return f"{(folder or metadata.location.rstrip('/') + '/metadata').rstrip('/')}/{name}"


def put(io: FileIO, location: str, content: bytes) -> None:
    # Every name is unique, and asking whether it is taken would cost a request.
    with io.new_output(location).create(overwrite=True) as stream:
        stream.write(content)

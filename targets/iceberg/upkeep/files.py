"""A table's files as names: what snapshots refer to, and what may be removed. It blocks."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from pyarrow.fs import FileInfo, FileSelector, FileType
from pyiceberg.avro.file import AvroFile
from pyiceberg.manifest import ManifestEntryStatus
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.typedef import Record
from pyiceberg.types import IntegerType, NestedField, StringType, StructType

from tailrace.targets.iceberg.storage import Warehouse
from tailrace.targets.iceberg.upkeep.marks import is_marked, written_at
from tailrace.targets.iceberg.upkeep.site import Steps

FOLDERS = ("data", "metadata")
REMOVAL_THREADS = 8
REMOVALS_PER_STEP = 64

_LISTED = Schema(NestedField(500, "manifest_path", StringType(), required=True))
_ENTRY = Schema(
    NestedField(0, "status", IntegerType(), required=True),
    NestedField(
        2,
        "data_file",
        StructType(NestedField(100, "file_path", StringType(), required=True)),
        required=True,
    ),
)


def manifests_in(table: Table, manifest_list: str) -> list[str]:
    with AvroFile[Record](table.io.new_input(manifest_list), _LISTED) as listed:
        return [manifest[0] for manifest in listed]


def files_in(table: Table, manifest: str) -> list[str]:
    """The live data or delete files."""
    with AvroFile[Record](table.io.new_input(manifest), _ENTRY) as entries:
        return [entry[1][0] for entry in entries if entry[0] != ManifestEntryStatus.DELETED]


def folder(table: Table, name: str) -> str:
    return f"{table.location().rstrip('/')}/{name}/"


def is_removable(table: Table, path: str) -> bool:
    """It lies in the table's own folders, and bears no other table's mark."""
    key = path.partition("://")[2]
    return (
        key.startswith(tuple(folder(table, name).partition("://")[2] for name in FOLDERS))
        and ".." not in key.split("/")
        and (not is_marked(path) or written_at(path, table.metadata.table_uuid) is not None)
    )


def remove(table: Table, paths: Iterable[str]) -> Steps:
    """Remove those that are removable. Some may be gone already."""
    removable = (path for path in paths if is_removable(table, path))
    while some := list(islice(removable, REMOVALS_PER_STEP)):
        with ThreadPoolExecutor(REMOVAL_THREADS, "iceberg-removal") as threads:
            list(threads.map(table.io.delete, some))
        yield 0


def listing(table: Table) -> Iterator[list[tuple[str, FileInfo]]]:
    """The paths in the table's own folders, a subfolder at a time."""
    assert isinstance(table.io, Warehouse)
    for name in FOLDERS:
        scheme, _, root = folder(table, name).partition("://")
        waiting = [FileSelector(root.rstrip("/"), allow_not_found=True)]
        while waiting:
            store, _ = table.io.locate(folder(table, name))
            found = store.get_file_info(selector := waiting.pop())
            if not selector.recursive:
                inner = (each.path for each in found if each.type == FileType.Directory)
                waiting += [FileSelector(at, allow_not_found=True, recursive=True) for at in inner]
            yield [(f"{scheme}://{each.path}", each) for each in found if each.is_file]

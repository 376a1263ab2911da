"""A table's files as names: what snapshots refer to, and what may be removed. It blocks."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from pyarrow.fs import FileInfo, FileSelector, FileType
from pyiceberg.manifest import ManifestEntryStatus, read_manifest_list
from pyiceberg.table import Table
from pyiceberg.types import StructType

from tailrace.targets.iceberg.manifests import read_entries
from tailrace.targets.iceberg.storage import Warehouse
from tailrace.targets.iceberg.upkeep.marks import is_marked, written_at
from tailrace.targets.iceberg.upkeep.site import Steps

FOLDERS = ("data", "metadata")
REMOVAL_THREADS = 8
REMOVALS_PER_STEP = 64
PATHS_PER_STEP = 5000


def manifests_in(table: Table, manifest_list: str) -> list[str]:
    return [each.manifest_path for each in read_manifest_list(table.io.new_input(manifest_list))]


def files_in(table: Table, manifest: str) -> list[str]:
    """The live data or delete files. Old manifests are kept out of the cache that commits use."""
    return [
        entry.data_file.file_path
        for entry in read_entries(table, manifest, StructType())
        if entry.status != ManifestEntryStatus.DELETED
    ]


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


def remove(table: Table, paths: Iterable[str], held: int = 0) -> Steps:
    """Remove those that are removable. Some may be gone already."""
    removable = (path for path in paths if is_removable(table, path))
    while some := list(islice(removable, REMOVALS_PER_STEP)):
        with ThreadPoolExecutor(REMOVAL_THREADS, "iceberg-removal") as threads:
            list(threads.map(table.io.delete, some))
        yield held


def listing(table: Table) -> Iterator[tuple[list[tuple[str, FileInfo]], int]]:
    """Some paths in the table's own folders, and how many more of their subfolder are in memory."""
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
            while found:
                some, found[-PATHS_PER_STEP:] = found[-PATHS_PER_STEP:], ()
                yield [(f"{scheme}://{at.path}", at) for at in some if at.is_file], len(found)

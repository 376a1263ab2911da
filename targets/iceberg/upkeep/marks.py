"""What a file's name says: that we wrote it, for which table, and when.

Tables can share a folder, as after a rename, so only the mark shows whose orphan a file is.
"""

import re
import time
from collections.abc import Iterable, Mapping
from uuid import UUID, uuid4

from tailrace.core.errors import Fatal

#: Files marked before this second may be gone unless they are in the table, so no commit adds one.
HORIZON_KEY = "tailrace.orphans.v1.removed-before"

_MARK = re.compile(r"-tr1-([0-9a-f]{12})-(\d{10})\.\w+\Z")
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
#: Version 0.2.0 wrote this with no mark.
_DATA_STEM = re.compile(rf"{_UUID}-\d{{9}}-\d{{5,}}(?=(-.*-tr1-.*|-tr1-.*)?\.parquet\Z)")


def marked(name: str, table: UUID) -> str:
    """A new file's name, with the mark before its extension."""
    stem, _, extension = name.rpartition(".")
    return f"{stem}-tr1-{table.hex[-12:]}-{int(time.time()):010d}.{extension}"


def written_at(path: str, table: UUID) -> int | None:
    """In seconds since the epoch, if we wrote the file for this table."""
    mark = _MARK.search(path)
    return int(mark[2]) if mark and mark[1] == table.hex[-12:] else None


def is_marked(path: str) -> bool:
    return bool(_MARK.search(path))


def file_name(path: str) -> str:
    return path.rpartition("/")[2]


def is_our_data(path: str) -> bool:
    return bool(_DATA_STEM.match(file_name(path)))


def successor(path: str, table: UUID) -> str:
    """A new name that sorts in the place of one of our data files."""
    stem = _DATA_STEM.match(file_name(path))
    assert stem
    return marked(f"{stem[0]}-{uuid4().hex[:16]}.parquet", table)


def horizon(properties: Mapping[str, str]) -> int:
    text = properties.get(HORIZON_KEY, "0")
    if not text.isdecimal():
        raise Fatal(f"the table property {HORIZON_KEY} should be seconds since the epoch")
    return int(text)


def may_be_gone(paths: Iterable[str], table: UUID, properties: Mapping[str, str]) -> bool:
    """Whether any of these uncommitted files may have been removed as an orphan."""
    before = horizon(properties)
    return bool(before) and any((written_at(path, table) or before) < before for path in paths)

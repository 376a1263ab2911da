"""One offset range of one partition, as a file for each table, schema and day. No I/O.

A name shows its file's first and last offsets, so a file stays in memory until its cut ends. The
offsets are announced, and a later owner keeps to them even if compaction has taken records away.
"""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from hashlib import blake2b
from typing import cast

import numpy as np

from tailrace.core.changes import Table
from tailrace.core.errors import require_format
from tailrace.core.positions import Pending, TopicPartition
from tailrace.formats.files.base import Encoder
from tailrace.formats.files.parquet import ParquetEncoder
from tailrace.formats.parsers.base import table_of
from tailrace.targets.buckets.rows import Piece, TextEncoder, open_encoder, suffix
from tailrace.targets.buckets.settings import ObjectStorageSettings
from tailrace.targets.objects.cut import FILE_BYTES, MAX_FILES, TAG_BYTES
from tailrace.targets.objects.escapes import escape_key
from tailrace.targets.objects.store import Store
from tailrace.targets.objects.uploads import Draft

FORMAT = 1
_OWN_ENDINGS = ("", "_unparsed", "_dlq")


@dataclass
class _File:
    #: What its name has before its offsets, and after.
    stem: str
    suffix: str
    encoder: TextEncoder | ParquetEncoder
    first: int
    last: int


class TableCut:
    """It is its own writer. `write` and `close` are work for the compute pool."""

    def __init__(
        self,
        settings: ObjectStorageSettings,
        store: Store,
        origin: TopicPartition,
        clock: datetime,
        start: int,
    ) -> None:
        self.origin = origin
        self.clock = clock
        self.reached = start
        #: Only for a cut that an earlier owner has announced.
        self.end: int | None = None
        self.is_contested = False
        self.files: dict[str, _File] = {}
        self._settings = settings
        self._store = store
        self._start = start
        self._id = secrets.token_hex(8)
        self._announced: dict[str, list[int]] = {}
        self._closed: list[Draft] = []

    def inherit(self, pending: Pending) -> None:
        detail = pending.detail
        require_format(f"the unfinished upload of {self.origin}", detail.get("tables"), FORMAT)
        self._id, self._announced, self.end = detail["id"], detail["files"], pending.end
        self.is_contested |= detail["contested"]

    def announcement(self) -> Pending:
        files = {tag: [file.first, file.last] for tag, file in self.files.items()}
        detail = {"tables": FORMAT, "id": self._id, "files": files, "contested": self.is_contested}
        return Pending(self.reached, detail)

    @property
    def cut(self) -> "TableCut":
        return self

    @property
    def inherited(self) -> bool:
        return self.end is not None

    @property
    def nbytes(self) -> int:
        return sum(file.encoder.nbytes + FILE_BYTES for file in self.files.values())

    @property
    def is_complete(self) -> bool:
        if self.end is not None:
            return self.reached >= self.end
        return self.nbytes >= self._settings.cut_bytes or len(self.files) >= MAX_FILES

    def write(self, pieces: Iterable[Piece], end: int) -> None:
        """Take the rows from `reached` up to `end`, or as far as the cut goes."""
        end = end if self.end is None else min(end, self.end)
        for whole in pieces:
            if len((piece := whole.between(self.reached, end)).offsets):
                file = self._file(piece)
                file.encoder.write_rows(piece.rows)
                file.first = min(file.first, int(piece.offsets[0]))
                file.last = max(file.last, int(piece.offsets[-1]))
        self.reached = end

    def close(self) -> None:
        for tag, file in self.files.items():
            first, last = self._announced.get(tag, (file.first, file.last))
            name = f"{file.stem}-{first}_{last}{file.suffix}"
            metadata = {"tailrace-format": str(FORMAT), "tailrace-file": f"{self._id}-{first}"}
            start = self.origin, self._start
            # The draft only closes it, and takes its output.
            draft = Draft(self._store, name, metadata, cast(Encoder, file.encoder), None, start)
            draft.is_inherited, draft.is_contested = self.inherited, self.is_contested
            draft.close()
            self._closed.append(draft)

    def pop_closed(self) -> list[Draft]:
        drafts, self._closed = self._closed, []
        return drafts

    def _file(self, piece: Piece) -> _File:
        stem = self._settings.root + stem_of(piece, self.origin)
        compression = self._settings.compression
        columns = [(field.name, str(field.type)) for field in piece.table.schema]
        tag = blake2b(ascii((stem, columns)).encode(), digest_size=TAG_BYTES).hexdigest()
        if tag not in self.files:
            ending, encoder = suffix(piece.kind, compression), open_encoder(piece.kind, compression)
            self.files[tag] = _File(stem, ending, encoder, int(piece.offsets[0]), 0)
        return self.files[tag]


def stem_of(piece: Piece, origin: TopicPartition) -> str:
    """What a file's name has between the folder and its offsets."""
    day = str(np.datetime64(piece.day, "D")).replace("-", "/")
    return f"{day}/{label_of(piece.table, origin)}"


def label_of(table: Table, origin: TopicPartition) -> str:
    """Several topics may feed a table that is not named after one, so its files show it."""
    name = f"{table.namespace}_{table.name}" if table.namespace else table.name
    if name not in (table_of(origin.topic) + ending for ending in _OWN_ENDINGS):
        name += f"_{origin.topic}"
    return f"{escape_key(name.encode())}_{origin.partition}"

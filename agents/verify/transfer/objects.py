"""Verifying a transfer into Object Storage: each row is in its table's files of its day, once."""

import asyncio
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tailrace.agents.transfer.front import Parsed
from tailrace.agents.verify.check import Check
from tailrace.agents.verify.prints import Prints, of_column, of_rows, salted
from tailrace.agents.verify.source import read_source
from tailrace.agents.verify.transfer.parsing import parsing
from tailrace.agents.verify.unordered import Unordered
from tailrace.core.compute import compute
from tailrace.core.kernels import Int64s, spans
from tailrace.core.positions import TopicPartition
from tailrace.formats.compression import CODECS
from tailrace.formats.files import readers
from tailrace.targets.buckets.cut import label_of, stem_of
from tailrace.targets.buckets.rows import Piece, pieces
from tailrace.targets.buckets.settings import ObjectStorageSettings
from tailrace.targets.objects.remote import open_remote
from tailrace.targets.transfer.direct import merged

_NEWLINE = b"\n"
#: What follows the folder.
_NAME = re.compile(
    r"(?P<stem>\d+/\d\d/\d\d/(?P<label>[^/]+))-(?P<first>\d+)_(?P<last>\d+)"
    r"\.(?P<kind>json|csv|raw|parquet)(?P<gzip>\.gz)?"
)


async def verify(check: Check) -> None:
    async with check.unordered() as rows:
        if check.request.until is not None:
            rows.others = "outside"
        files = _Files(check, rows)
        async with parsing(check, lambda *given: compute(files.expect, *given)) as take:
            await read_source(check, take)
        await files.read()
    check.report.note("the order of rows within a file was not checked")


class _Files:
    def __init__(self, check: Check, rows: Unordered) -> None:
        self._check, self._rows = check, rows
        self._settings: ObjectStorageSettings = check.plan.settings
        #: By what files' names show of a table and a partition.
        self._owners: dict[str, tuple[TopicPartition, str]] = {}

    def expect(self, parsed: Parsed, is_due: bool) -> None:
        records = merged([parsed.records, parsed.failed])
        tp = records.origin
        found, aside = pieces(self._settings.file_type, records, parsed.changes)
        for piece in found:
            self._owners[label_of(piece.table, tp)] = tp, (table := str(piece.table))
            offsets, prints = _prints_of(piece)
            self._rows.expect(tp, offsets, salted(prints, stem_of(piece, tp)), is_due, table)
        for changes in aside:
            self._check.report.absent("bad", tp, changes.sources["offset"].to_numpy())

    async def read(self) -> None:
        root = self._settings.root
        async with self._settings.open_store() as store:
            async for page in store.listing(root):
                for listed in page:
                    name = _NAME.fullmatch(listed.name.removeprefix(root))
                    if name and name["label"] in self._owners and self._is_in_span(name):
                        await asyncio.to_thread(self._read, name, open_remote(store, listed))

    def _is_in_span(self, name: re.Match[str]) -> bool:
        span = self._check.spans[self._owners[name["label"]][0]]
        return int(name["first"]) < span.stop and int(name["last"]) >= span.start

    def _read(self, name: re.Match[str], file: readers.File) -> None:
        _, table = self._owners[name["label"]]
        try:
            for rows in _rows_in(file, name):
                self._rows.found(salted(of_column(rows), name["stem"]), table)
        except readers.MALFORMED:
            self._check.report.stray("changed", 1, self._settings.root + name[0])


def _prints_of(piece: Piece) -> tuple[Int64s, Prints]:
    """Text is compared by its lines, of which a row may have several."""
    if isinstance(piece.rows, pa.RecordBatch):
        return piece.offsets, of_rows(piece.rows)
    data, bounds, _ = spans(piece.rows)
    lines = readers.split(data[bounds[0] : bounds[-1]].tobytes(), ord(_NEWLINE))
    owners = np.searchsorted(bounds - bounds[0], spans(lines)[1][:-1], "right") - 1
    return piece.offsets[owners], of_column(lines)


def _rows_in(file: readers.File, name: re.Match[str]) -> Iterator[pa.Array]:
    if name["kind"] == "parquet":
        return readers.parquet_rows(file)
    text = readers.unwrapped(file, CODECS["gzip" if name["gzip"] else "none"])
    return readers.text_rows(text, _NEWLINE, closer=_NEWLINE)

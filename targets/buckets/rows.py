"""A source batch as pieces of files: by table and day, and encoded as far as can fail. No I/O."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.changes import Changes, Table
from tailrace.core.columns import rows_by
from tailrace.core.kernels import Int64s, spans
from tailrace.core.records import Records
from tailrace.formats.compression import CODECS, CodecName, Compressor
from tailrace.formats.files.parquet import ParquetEncoder, ParquetFiles
from tailrace.formats.files.table import Table as Fields
from tailrace.formats.json.faults import refuse
from tailrace.formats.plain_rows import csv_rows, json_rows
from tailrace.targets.buckets.settings import Format
from tailrace.targets.transfer.direct import refuse_kept, sift

DAY_MS = 86_400_000
INSERTS_ONLY = "Object Storage takes inserts only"
#: The column that holds a record's value where there is no parser.
RAW_COLUMN = "data"
_NEWLINE, _NOTHING = pa.scalar(b"\n"), pa.scalar(b"")


class Piece(NamedTuple):
    table: Table
    kind: Format
    #: Since the epoch, by the records' times in UTC.
    day: int
    offsets: Int64s
    #: A column of lines, or for Parquet the rows themselves.
    rows: pa.Array | pa.RecordBatch

    def between(self, start: int, end: int) -> "Piece":
        rows = slice(*self.offsets.searchsorted((start, end)).tolist())
        return self._replace(offsets=self.offsets[rows], rows=self.rows[rows])


def pieces(
    kind: Format, records: Records, parsed: Sequence[Changes]
) -> tuple[list[Piece], list[Changes]]:
    """With the rows that were set aside on the way, which are among the pieces too."""
    found: list[Piece] = []
    left, aside = list(parsed), []
    for changes in left:
        own = "json" if kind == "raw" and not changes.fallback else kind
        taken, rows, rejected = sift(changes, partial(_encoded, own))
        if rows is not None:
            found += _by_day(own, records, taken, rows)
        left += rejected
        aside += rejected
    return found, aside


def _encoded(kind: Format, changes: Changes) -> pa.Array | pa.RecordBatch:
    for flags, what in ((changes.deletes, "a delete"), (changes.updates, "an update")):
        if flags is not None:
            refuse(flags, f"it is {what}, and {INSERTS_ONLY}")
    refuse_kept(changes, INSERTS_ONLY)
    if kind == "parquet":
        return changes.rows
    if kind == "raw":
        lines = changes.rows.column(RAW_COLUMN)
    else:
        lines = (json_rows if kind == "json" else csv_rows)(changes.rows)
    ended = lines.view(pa.binary()), _NEWLINE, _NOTHING
    return pc.binary_join_element_wise(*ended, null_handling="replace")


def _by_day(
    kind: Format, records: Records, changes: Changes, rows: pa.Array | pa.RecordBatch
) -> Iterator[Piece]:
    offsets = changes.sources.column("offset").to_numpy()
    days = np.maximum(records.timestamps, 0) // DAY_MS
    if days.min() == days.max():
        yield Piece(changes.table, kind, int(days[0]), offsets, rows)
        return
    days = days[records.offsets.searchsorted(offsets)]
    for some in rows_by(days):
        yield Piece(changes.table, kind, int(days[some[0]]), offsets[some], rows.take(some))


class TextEncoder(Compressor):
    def write_rows(self, lines: pa.Array) -> None:
        data, bounds, _ = spans(lines)
        self.write(data[bounds[0] : bounds[-1]].data)


def open_encoder(kind: Format, compression: CodecName) -> TextEncoder | ParquetEncoder:
    if kind == "parquet":
        return ParquetEncoder(ParquetFiles(Fields((), envelope=False), compression))
    return TextEncoder(CODECS[compression])


def suffix(kind: Format, compression: CodecName) -> str:
    """Parquet is compressed inside, since no reader opens one that is wrapped."""
    return f".{kind}" + ("" if kind == "parquet" else CODECS[compression].suffix)

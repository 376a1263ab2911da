"""What every parser does alike: saying where rows are from, and parting bad ones."""

from collections.abc import Sequence

import numpy as np
import orjson
import pyarrow as pa

from tailrace.core.changes import SOURCE, Changes, Originals, Table
from tailrace.core.kernels import Flags, Int32s, Int64s
from tailrace.core.positions import TopicPartition
from tailrace.formats.json.times import LATEST
from tailrace.formats.parsers.fields import INSTANT
from tailrace.formats.parsers.reasons import Reasons

SYSTEM_COLUMNS = (
    pa.field("_timestamp", INSTANT, nullable=False),
    pa.field("_partition", pa.string(), nullable=False),
    pa.field("_offset", pa.uint64(), nullable=False),
    pa.field("_idx", pa.uint32(), nullable=False),
)
_UNPARSED = pa.schema([*SYSTEM_COLUMNS, ("unparsed_row", pa.binary()), ("reason", pa.string())])
LATE_RECORD = "the record's timestamp is after the year 9999"


def unparsed_table(name: str) -> Table:
    key = tuple(column.name for column in SYSTEM_COLUMNS)
    return Table("", f"{name}_unparsed", _UNPARSED, key, appends=True)


def are_late(timestamps: Int64s) -> Flags:
    return timestamps > LATEST // 1000


def record_times(timestamps: Int64s) -> pa.Array:
    """A key cannot be null, so the epoch stands for no time and for one that `are_late`."""
    return pa.array(
        np.where((timestamps < 0) | are_late(timestamps), 0, timestamps) * 1000, INSTANT
    )


def system_columns(
    origin: TopicPartition, timestamps: Int64s, offsets: Int64s, lines: Int32s
) -> list[pa.Array]:
    place = orjson.dumps({"partition": origin.partition, "topic": origin.topic}).decode()
    return [
        record_times(timestamps),
        pa.repeat(pa.scalar(place, pa.string()), len(offsets)),
        pa.array(offsets.view(np.uint64)),
        pa.array(lines.view(np.uint32)),
    ]


def sources_of(origin: TopicPartition, offsets: Int64s, lines: Int32s) -> pa.RecordBatch:
    topics = pa.DictionaryArray.from_arrays(np.zeros(len(offsets), np.int32), [origin.topic])
    partitions = np.full(len(offsets), origin.partition, np.int32)
    return pa.RecordBatch.from_arrays([topics, partitions, offsets, lines], schema=SOURCE)


def parted(
    table: Table,
    columns: Sequence[pa.Array],
    fallback: Table,
    originals: Sequence[pa.Array],
    sources: pa.RecordBatch,
    reasons: Reasons,
) -> list[Changes]:
    """The good rows for their table, and the bad ones for its fallback."""
    offsets, bad = sources["offset"].to_numpy(), reasons.bad
    whole = pa.RecordBatch.from_arrays(
        originals, schema=fallback.schema.remove(len(fallback.schema) - 1)
    )
    parts = []
    if not bad.all():
        rows = pa.RecordBatch.from_arrays(columns, schema=table.schema)
        changes = Changes(
            table, rows, sources, offsets, fallback=fallback, originals=Originals.of(whole)
        )
        parts.append(changes.take(np.flatnonzero(~bad)))
    if bad.any():
        if parts:
            whole, sources, offsets = whole.filter(bad), sources.filter(bad), offsets[bad]
        rows = pa.RecordBatch.from_arrays([*whole.columns, reasons.texts()], schema=fallback.schema)
        parts.append(Changes(fallback, rows, sources, offsets))
    return parts

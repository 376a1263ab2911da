"""From a batch of Debezium's records to the changes of tables, in the order of the source."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.changes import Changes, Originals, Table
from tailrace.core.columns import Data, Rows, rows_by
from tailrace.core.kernels import Int32s
from tailrace.core.records import Records
from tailrace.formats.parsers.base import table_of
from tailrace.formats.parsers.debezium import events
from tailrace.formats.parsers.debezium.decoding import Groups, Reasons, decode, sifted
from tailrace.formats.parsers.debezium.events import CREATE, DELETE, UPDATE, Events
from tailrace.formats.parsers.debezium.rows import Image, Imager
from tailrace.formats.parsers.debezium.settings import DebeziumSettings
from tailrace.formats.parsers.origins import (
    SYSTEM_COLUMNS,
    sources_of,
    system_columns,
    unparsed_table,
)

_LEFT_BEHIND = (
    "the row is written without {}: its key has changed, and Debezium did not send that large "
    "value. Update it in the source, and set REPLICA IDENTITY FULL"
)
#: A record's rows count from 1, and have these two lines at most. A note on it comes after.
_NOTE_LINE = 3


class DebeziumParser:
    def __init__(self, settings: DebeziumSettings) -> None:
        self._settings = settings
        self._imager = Imager(settings)

    def __call__(self, records: Records) -> list[Changes]:
        return [*_Batch(self._settings, self._imager, records).changes()]


class _Decoded:
    """Keys or values, found by the batch's rows."""

    def __init__(self, groups: Groups, count: int) -> None:
        self._groups = groups
        #: Each row's group, or -1, and its place in that.
        self.labels, self._places = np.full((2, count), -1)
        for label, (rows, _) in enumerate(groups):
            self.labels[rows], self._places[rows] = label, np.arange(len(rows))

    def take(self, rows: Rows) -> Data | None:
        """For rows that share a label."""
        label = self.labels[rows[0]]
        return None if label < 0 else self._groups[label][1].take(self._places[rows])


class _Batch:
    def __init__(self, settings: DebeziumSettings, imager: Imager, records: Records) -> None:
        self._settings, self._imager, self._records = settings, imager, records
        self._topic = table_of(records.origin.topic)
        self._fallback = unparsed_table(self._topic)
        self._reasons: Reasons = {}
        self._notes: Reasons = {}
        bad_keys: Reasons = {}
        values = decode(settings, records, "value", self._reasons)
        self._keys = _Decoded(decode(settings, records, "key", bad_keys), len(records))
        self._values = _Decoded(values, len(records))
        self._wanted = (self._values.labels >= 0) | settings.parser_flattened
        for row, reason in bad_keys.items() if not settings.parser_key_columns else ():
            if self._wanted[row]:
                self._reasons.setdefault(row, f"its key cannot be read: {reason}")
        self._wanted[list(self._reasons)] = False

    def changes(self) -> Iterator[Changes]:
        by_name = defaultdict(list)
        for name, rows, image in self._images():
            by_name[name].append((rows, image))
        for name, images in by_name.items():
            parts = [self._changes(name, rows, image) for rows, image in images]
            yield from _in_order(_with_tombstones(parts))
        for reasons, line in ((self._reasons, 1), (self._notes, _NOTE_LINE)):
            if reasons:
                yield self._set_aside(reasons, line)

    def _images(self) -> Iterator[tuple[tuple[str, str], Rows, Image]]:
        wanted = np.flatnonzero(self._wanted)
        pairs = self._values.labels[wanted] * (len(self._records) + 1) + self._keys.labels[wanted]
        for alike in (wanted[places] for places in rows_by(pairs)):
            value = None if self._settings.parser_flattened else self._values.take(alike)
            flat = [(np.arange(len(alike)), ("", self._topic))]
            for places, name in flat if value is None else events.tables_in(value):
                attempt = partial(self._image, name[1])
                for rows, image in sifted(alike[places], attempt, self._reasons):
                    yield name, rows, image

    def _image(self, table: str, rows: Rows) -> Image:
        if (value := self._values.take(rows)) is None:
            found = Events(np.full(len(rows), DELETE, np.int8), {}, {})
        elif self._settings.parser_flattened:
            found = events.from_rows(value)
        else:
            found = events.from_envelopes(value, table)
        return self._imager.image(table, found, self._keys.take(rows))

    def _changes(self, name: tuple[str, str], rows: Rows, image: Image) -> Changes:
        self._note_losses(rows, image)
        fields, columns, key, kept = image.fields, image.columns, image.key, image.kept
        deletes, lines = image.ops == DELETE, np.ones(len(rows), np.int32)
        updates = (image.ops == UPDATE) & ~image.moved
        if image.old_keys:
            # Each such update comes twice: first as the delete of its old key.
            picks = np.repeat(np.arange(len(rows)), 1 + image.moved)
            leaves = np.append(picks[:-1] == picks[1:], False)
            columns = [
                pa.concat_arrays([column, image.old_keys[field.name]]).take(
                    picks + leaves * len(rows)
                )
                if field.name in key
                else column.take(pa.array(picks, mask=leaves))
                for field, column in zip(fields, columns, strict=True)
            ]
            kept = {column: flags[picks] & ~leaves for column, flags in kept.items()}
            rows, deletes, updates = rows[picks], deletes[picks] | leaves, updates[picks]
            lines = 1 + np.roll(leaves, 1).astype(np.int32)
        originals = self._originals(rows, lines)
        if not key:
            added = [_unlike(column, fields) for column in SYSTEM_COLUMNS]
            fields, columns = [*fields, *added], [*columns, *originals.columns[: len(added)]]
            key = tuple(column.name for column in added)
        table = Table(*name, pa.schema(fields), key, appends=not image.key)
        offsets = self._records.offsets[rows]
        return Changes(
            table,
            pa.RecordBatch.from_arrays(columns, schema=table.schema),
            sources_of(self._records.origin, offsets, lines),
            offsets,
            deletes=deletes if deletes.any() else None,
            updates=updates if updates.any() else None,
            kept=kept,
            fallback=self._fallback,
            originals=Originals.of(originals),
        )

    def _note_losses(self, rows: Rows, image: Image) -> None:
        """A new key has no stored value to keep."""
        lost = defaultdict(list)
        for column, flags in image.kept.items():
            for row in rows[flags & (image.moved | (image.ops == CREATE))].tolist():
                lost[row].append(column)
        self._notes |= {row: _LEFT_BEHIND.format(", ".join(names)) for row, names in lost.items()}

    def _originals(self, rows: Rows, lines: Int32s) -> pa.RecordBatch:
        """A tombstone's key stands for its value."""
        records, schema = self._records, self._fallback.schema
        is_whole = len(rows) == len(records) and not (lines > 1).any()
        texts = records.value if is_whole else records.value.take(rows)
        if texts.null_count:
            texts = pc.coalesce(texts, records.key.take(rows))
        places = records.timestamps[rows], records.offsets[rows], lines
        columns = [*system_columns(records.origin, *places), texts]
        return pa.RecordBatch.from_arrays(columns, schema=schema.remove(len(schema) - 1))

    def _set_aside(self, reasons: Reasons, line: int) -> Changes:
        rows = np.array(sorted(reasons), np.int64)
        lines, offsets = np.full(len(rows), line, np.int32), self._records.offsets[rows]
        texts = pa.array([reasons[row] for row in rows.tolist()], pa.string())
        columns = [*self._originals(rows, lines).columns, texts]
        batch = pa.RecordBatch.from_arrays(columns, schema=self._fallback.schema)
        sources = sources_of(self._records.origin, offsets, lines)
        return Changes(self._fallback, batch, sources, offsets)


def _unlike(column: pa.Field, fields: list[pa.Field]) -> pa.Field:
    while any(column.name == field.name for field in fields):
        column = column.with_name(f"_delivery_{column.name}")
    return column


def _with_tombstones(parts: list[Changes]) -> list[Changes]:
    """Join bare deletes to the rows among which they stand, or each would cut those in two."""
    bare = [each for each in parts if len(each.table.schema) == len(each.table.key)]
    if len(parts) != 2 or len(bare) != 1 or bare[0].deletes is None or not bare[0].deletes.all():
        return parts
    [gone], full = bare, parts[parts[0] is bare[0]]
    schema, key = full.table.schema, full.table.key
    if key != gone.table.key or any(schema.field(each.name) != each for each in gone.table.schema):
        return parts
    columns = [gone.rows[f.name] if f.name in key else pa.nulls(len(gone), f.type) for f in schema]
    versions = np.append(full.versions, gone.versions)
    order = np.argsort(versions, kind="stable")

    def joined(*batches: pa.RecordBatch) -> pa.RecordBatch:
        return pa.concat_batches(batches).take(order)

    def flags(own: np.ndarray | None, theirs: bool) -> np.ndarray:
        own = np.zeros(len(full), np.bool_) if own is None else own
        return np.append(own, np.full(len(gone), theirs))[order]

    return [
        replace(
            full,
            rows=joined(full.rows, pa.RecordBatch.from_arrays(columns, schema=schema)),
            sources=joined(full.sources, gone.sources),
            originals=Originals.joined((full.originals, gone.originals)).take(order),
            versions=versions[order],
            deletes=flags(full.deletes, True),
            updates=None if full.updates is None else flags(full.updates, False),
            kept={name: flags(own, False) for name, own in full.kept.items()},
        )
    ]


def _in_order(parts: list[Changes]) -> Iterator[Changes]:
    """Cut one table's changes wherever their schemas take turns."""
    if len(parts) == 1 or all(part.table.appends for part in parts):
        yield from parts
        return
    order = np.argsort(np.concatenate([part.versions for part in parts]), kind="stable")
    owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])[order]
    places = np.concatenate([np.arange(len(part)) for part in parts])[order]
    for run in np.split(np.arange(len(order)), np.flatnonzero(np.diff(owners)) + 1):
        yield parts[owners[run[0]]].take(places[run])

"""A task's side: the key of every change since its last cut, in the order of reading."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyiceberg.conversions import to_bytes
from pyiceberg.types import DoubleType, FloatType

from tailrace.core.budget import Account
from tailrace.core.columns import Rows, among
from tailrace.core.errors import Fatal, Transient
from tailrace.core.kernels import Int32s
from tailrace.formats.json.faults import Faults
from tailrace.targets.iceberg.catalogs.base import attempting, blocking
from tailrace.targets.iceberg.layouts import Layout, Part, arrow_schema
from tailrace.targets.iceberg.partitions import grouped, partition_values, value_types
from tailrace.targets.iceberg.protocol import Changes, File
from tailrace.targets.iceberg.routing import Routes
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.iceberg.upserts import key_files
from tailrace.targets.iceberg.upserts.batches import ChangeBatch
from tailrace.targets.iceberg.upserts.ids import Ids

MAX_BYTES = 48 << 20
ARRAY_OVERHEAD_BYTES = 400


class Entry(NamedTuple):
    """Some changes to one table, from one batch."""

    layout: Layout
    keys: Sequence[pa.Array]
    #: The values of each partition field, or None for deletes.
    partition: Sequence[pa.Array] | None
    #: Where each change stands among the batch's changes to its table.
    ranks: Int32s

    @property
    def size(self) -> int:
        arrays = (*self.keys, *(self.partition or ()))
        sizes = (array.get_total_buffer_size() + ARRAY_OVERHEAD_BYTES for array in arrays)
        return sum(sizes) + self.ranks.nbytes + ARRAY_OVERHEAD_BYTES


class Journal:
    def __init__(
        self, settings: IcebergSettings, layouts: Mapping[str, Layout], memory: Account
    ) -> None:
        """`layouts` holds the tables that exist. A delete from any other has nothing to do."""
        self._settings = settings
        self._layouts = layouts
        self._memory = memory
        self._ids: dict[str, tuple[Hashable, Ids, pa.Schema]] = {}
        self._batches: dict[str, list[list[Entry]]] = defaultdict(list)
        self._count = self._bytes = 0

    def ids_of(self, table: str, key: Sequence[str] = ()) -> tuple[Ids, pa.Schema]:
        """A table's id columns, and the schema for reading them alone. Raises `Fatal`."""
        layout, known = self._layouts[table], self._ids.get(table)
        if known and known[0] == layout.key:
            return known[1:]
        if layout.format_version < 2:
            raise Fatal(f"table {table} has format version 1, and upserts need version 2")
        ids = Ids.of(self._settings, table, layout.schema, key)
        if known and known[1].field_ids != ids.field_ids:
            raise Transient(f"table {table} has other id columns now")
        self._ids[table] = layout.key, ids, arrow_schema(ids.selection, layout.aliases)
        return self._ids[table][1:]

    def check_tables(self) -> None:
        """Raise at once what would otherwise wait for the first record."""
        for table in self._layouts if self._settings.upserts else ():
            self.ids_of(table)

    def entries(
        self, batch: ChangeBatch, routes: Routes, parts: Iterable[Part]
    ) -> dict[str, list[Entry]]:
        """By table, given the typed rows of `batch.puts(routes)`. CPU-bound; raises `Rejected`."""
        entries, faults, puts = defaultdict(list), Faults(), batch.puts(routes)

        def note(table: str, rows: Rows, keys: Sequence[pa.Array], partition: Any) -> None:
            ranks = routes[table].searchsorted(rows).astype(np.int32)
            entries[table].append(Entry(self._layouts[table], keys, partition, ranks))

        for typed, shares in parts:
            for layout, share in shares:
                table = layout.destination.table
                own = typed if len(share) == len(typed) else typed.take(share)
                values = [partition_values(own, each, layout.schema) for each in layout.spec.fields]
                with faults, among(puts[table]):
                    note(table, puts[table], self.ids_of(table)[0].whole_keys(own), values)
        for table in routes.keys() & self._layouts.keys():
            with faults:
                for rows, keys in batch.deleted_keys(routes[table], *self.ids_of(table)):
                    note(table, rows, keys, None)
        faults.check()
        return entries

    def add(self, entries: Mapping[str, list[Entry]]) -> None:
        for table, of_table in entries.items():
            self._batches[table].append(of_table)
            size = sum(entry.size for entry in of_table)
            self._count += sum(len(entry.ranks) for entry in of_table)
            self._bytes += size
            self._memory.add(size)

    @property
    def is_full(self) -> bool:
        """Only a commit frees its memory, and a commit's own memory follows its keys."""
        is_crowded = self._bytes > self._memory.held // 2 and self._memory.must_flush
        return is_crowded or self._count >= self._settings.max_keys or self._bytes >= MAX_BYTES

    async def flush(self, files: Mapping[str, Sequence[File]]) -> dict[str, Changes]:
        """Upload a key file for each table, given the data files since the last flush."""
        changes = {}
        while self._batches:
            table, batches = self._batches.popitem()
            ids = self._ids[table][1]
            changes[table] = await blocking(_write, ids, batches, files.get(table, ()))
        self._memory.add(-self._bytes)
        self._count = self._bytes = 0
        return changes


def _write(ids: Ids, batches: Sequence[Sequence[Entry]], files: Sequence[File]) -> Changes:
    entries = [entry for batch in batches for entry in batch]
    places = _Places(entries)
    keys, codes, of_entries = [], [], iter(places.of_entries)
    for batch in batches:
        tables = [pa.table(list(entry.keys), schema=ids.arrow) for entry in batch]
        rows, of_rows = pa.concat_tables(tables), np.concatenate([next(of_entries) for _ in batch])
        if len(batch) > 1:
            order = np.argsort(np.concatenate([entry.ranks for entry in batch]))
            rows, of_rows = rows.take(order), of_rows[order]
        keys.append(rows)
        codes.append(of_rows)
    layout, rows = entries[-1].layout, pa.concat_tables(keys)
    with attempting(f"upload a key file of table {layout.destination.table}"):
        path = key_files.write(layout, ids, rows.columns, np.concatenate(codes))
    return Changes(
        path=path,
        id_fields=ids.field_ids,
        count=len(rows),
        key_bytes=rows.nbytes,
        places=[places.number(file.spec_id, file.partition) for file in files],
    )


class _Places:
    """Numbers the table partitions that some entries' rows went to."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._kinds: dict[int, list[Any]] = {}
        self.of_entries = [np.full(len(e.ranks), key_files.DELETED, np.int32) for e in entries]
        by_layout = defaultdict(list)
        for entry, places in zip(entries, self.of_entries, strict=True):
            if entry.partition is not None:
                by_layout[entry.layout.key].append((entry, places))
        for alike in by_layout.values():
            self._fill(*zip(*alike, strict=True))

    def _fill(self, entries: Sequence[Entry], outputs: Sequence[Int32s]) -> None:
        layout, sizes = entries[0].layout, list(map(len, outputs))
        spec_id = layout.spec.spec_id
        kinds = self._kinds[spec_id] = value_types(layout.spec, layout.schema)
        if not kinds:
            for output in outputs:
                output[:] = self.number(spec_id, ())
            return
        fields = zip(*(entry.partition or () for entry in entries), strict=True)
        columns = [pa.concat_arrays(arrays) for arrays in fields]
        order, bounds = grouped(columns)
        firsts = [
            [None if value is None else to_bytes(kind, value) for value in values.to_pylist()]
            for kind, values in zip(
                kinds, (column.take(order[bounds[:-1]]) for column in columns), strict=True
            )
        ]
        numbers = [self.number(spec_id, partition) for partition in zip(*firsts, strict=True)]
        places = np.empty(len(order), np.int32)
        places[order] = np.repeat(np.array(numbers, np.int32), np.diff(bounds))
        for output, some in zip(outputs, np.split(places, np.cumsum(sizes)[:-1]), strict=True):
            output[:] = some

    def number(self, spec_id: int, partition: Sequence[bytes | None]) -> int:
        """NaNs of any bits share a partition."""
        values = (
            "NaN" if value and _is_nan(kind, value) else value
            for kind, value in zip(self._kinds[spec_id], partition, strict=True)
        )
        return self._numbers.setdefault((spec_id, *values), len(self._numbers))


def _is_nan(kind: Any, value: bytes) -> bool:
    is_float = isinstance(kind, FloatType | DoubleType)
    return is_float and math.isnan(np.frombuffer(value, f"<f{len(value)}")[0])

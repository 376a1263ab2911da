"""Sorting many batches' rows out by table and partition value at once. No I/O.

Each share costs as much as a hundred rows, so this is not done for every batch.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.core import heap
from tailrace.core.columns import Rows
from tailrace.targets.iceberg.layouts import Layout, Part
from tailrace.targets.iceberg.partitions import grouped, partition_values

#: What a column of a batch costs beside its buffers. It counts where batches are tiny.
COLUMN_OVERHEAD_BYTES = 300
#: A batch is charged this many times its size: the allocator keeps gaps between batches, and
#: encoding holds copies of them.
BATCH_CHARGE = 2
#: A smaller share waits compressed, so that memory holds more rows for each small file.
LARGE_BYTES = 1 << 20
PACKED_CHARGE, PACKED_OVERHEAD_BYTES = 1.5, 400
PACKING_CODEC, PACKING_LEVEL = "zstd", -1


class Piece(NamedTuple):
    """Rows that wait for their file: a batch, or its compressed form."""

    content: pa.RecordBatch | bytes
    #: In Arrow's form.
    size: int

    @property
    def charge(self) -> int:
        if isinstance(self.content, bytes):
            return int(len(self.content) * PACKED_CHARGE) + PACKED_OVERHEAD_BYTES
        return self.size * BATCH_CHARGE

    def batch(self, schema: pa.Schema) -> pa.RecordBatch:
        if not isinstance(self.content, bytes):
            return self.content
        return pa.ipc.read_record_batch(
            pa.decompress(self.content, self.size, PACKING_CODEC), schema
        )


class Share(NamedTuple):
    """Rows for one partition of one table."""

    layout: Layout
    #: As manifests hold them.
    partition: tuple[Any, ...]
    piece: Piece


def size_of(part: Part) -> int:
    size = part.rows.get_total_buffer_size() + COLUMN_OVERHEAD_BYTES * part.shares[0][0].width
    return max(size, size * sum(len(rows) for _, rows in part.shares) // len(part.rows))


def sort_out(parts: list[Part], *, to_keep: bool) -> list[Share]:
    """Empties `parts`. A share's rows keep their order. Those `to_keep` are freed one by one."""
    alike: dict[bytes, list[Part]] = defaultdict(list)
    for part in parts:
        alike[part.shares[0][0].columns].append(part)
    parts.clear()
    codec, shares = pa.Codec(PACKING_CODEC, PACKING_LEVEL), []
    while alike:
        for layout, partition, rows, size in _slices(*_joined(alike.popitem()[1])):
            piece = Piece(rows, size)
            if to_keep and size < LARGE_BYTES:
                message = rows.serialize()
                # Thousands of small pieces would pin three times their size in Arrow's allocator.
                piece = Piece(codec.compress(message, asbytes=True), message.size)
            elif to_keep and size < rows.get_total_buffer_size():
                piece = Piece(pa.concat_batches([rows]), size)
            shares.append(Share(layout, partition, piece))
    return shares


def _joined(parts: list[Part]) -> tuple[pa.RecordBatch, list[tuple[Layout, Rows]]]:
    layouts: dict[Hashable, Layout] = {}
    shares: dict[Hashable, list[Rows]] = defaultdict(list)
    starts = accumulate((len(part.rows) for part in parts), initial=0)
    for part, start in zip(parts, starts, strict=False):
        for layout, rows in part.shares:
            layouts[layout.key] = layout
            shares[layout.key].append(rows + start)
    heap.trim_near_peak()
    batch = parts[0].rows if len(parts) == 1 else pa.concat_batches([part.rows for part in parts])
    return batch, [(layouts[key], np.concatenate(rows)) for key, rows in shares.items()]


def _slices(
    batch: pa.RecordBatch, shares: Sequence[tuple[Layout, Rows]]
) -> Iterator[tuple[Layout, tuple[Any, ...], pa.RecordBatch, int]]:
    by_spec: dict[Hashable, list[tuple[Layout, Rows]]] = defaultdict(list)
    for layout, rows in shares:
        by_spec[tuple((f.source_id, str(f.transform)) for f in layout.spec.fields)].append(
            (layout, rows)
        )
    for same in by_spec.values():
        spec, schema = same[0][0].spec, same[0][0].schema
        rows = np.concatenate([rows for _, rows in same])
        owners = np.repeat(np.arange(len(same)), [len(rows) for _, rows in same])
        keys = [partition_values(batch, field, schema).take(rows) for field in spec.fields]
        order, bounds = grouped([pa.array(owners), *keys])
        firsts, rows = order[bounds[:-1]], rows[order]
        values = [key.take(firsts).to_pylist() for key in keys]
        is_sorted = len(rows) == len(batch) and bool((rows[1:] > rows[:-1]).all())
        heap.trim_near_peak()
        ordered = batch if is_sorted else batch.take(rows)
        size = ordered.get_total_buffer_size()
        for owner, (start, end), *partition in zip(
            owners[firsts].tolist(), pairwise(bounds.tolist()), *values, strict=True
        ):
            share = ordered.slice(start, end - start)
            yield same[owner][0], tuple(partition), share, size * (end - start) // len(rows)

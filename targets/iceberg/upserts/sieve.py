"""Ruling out data files that hold none of a commit's keys, by their partitions and bounds."""

import struct
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.conversions import to_bytes
from pyiceberg.table import Table
from pyiceberg.transforms import UnknownTransform, VoidTransform

from tailrace.targets.iceberg.manifests import LiveFile, partition_type
from tailrace.targets.iceberg.partitions import partition_values
from tailrace.targets.iceberg.upserts.ids import Ids

#: Keys that spread over more values of a partition field rule out too little to be worth it.
MAX_PARTITION_VALUES = 20_000
SLICE_ROWS = 1 << 18

_Overlap = Callable[[bytes, bytes], bool]


def sift(table: Table, ids: Ids, keys: pa.Table, files: Collection[LiveFile]) -> set[str]:
    """The paths of the files that may hold one of these keys, which have the schema `ids.flat`."""

    @cache
    def partitions(spec_id: int) -> dict[int, set[bytes]]:
        return _partitions(table, ids, keys, spec_id)

    overlaps = dict(zip(ids.field_ids, map(_overlap, keys.columns), strict=True)) if files else {}

    def may_hold(file: LiveFile) -> bool:
        if any(file.partition[at] not in known for at, known in partitions(file.spec_id).items()):
            return False
        metrics = file.metrics
        lower, upper = metrics.lower_bounds, metrics.upper_bounds
        return all(
            overlap(lower[field_id], upper[field_id])
            for field_id, overlap in overlaps.items()
            if overlap and field_id in lower and field_id in upper
        )

    return {file.path for file in files if may_hold(file)}


def _partitions(table: Table, ids: Ids, keys: pa.Table, spec_id: int) -> dict[int, set[bytes]]:
    """The keys' values of the partition fields that come from id columns, by position."""
    found = {}
    kinds: list[Any] = [each.field_type for each in partition_type(table, spec_id).fields]
    for at, field in enumerate(table.specs()[spec_id].fields):
        if field.source_id not in ids.field_ids or isinstance(
            field.transform, VoidTransform | UnknownTransform
        ):
            continue
        values: set[Any] = set()
        for batch in keys.to_batches(SLICE_ROWS):
            values.update(pc.unique(partition_values(batch, field, ids.flat)).to_pylist())
            if len(values) > MAX_PARTITION_VALUES:
                break
        else:
            with suppress(struct.error, ValueError):  # A key is too large for its column.
                found[at] = {to_bytes(kinds[at], value) for value in values}
    return found


def _overlap(keys: pa.ChunkedArray) -> _Overlap | None:
    """What tells whether a key may lie between two bounds."""
    kind = keys.type
    if pa.types.is_integer(kind) or pa.types.is_temporal(kind):
        width = pa.int32() if kind.bit_width == 32 else pa.int64()
        ordered = np.concatenate([chunk.view(width).to_numpy() for chunk in keys.chunks])
        ordered.sort()

        def has_number(lower: bytes, upper: bytes) -> bool:
            least, most = (int.from_bytes(each, "little", signed=True) for each in (lower, upper))
            return bool(ordered.searchsorted(least) < ordered.searchsorted(most, "right"))

        return has_number
    if kind in (pa.large_string(), pa.large_binary()):
        first, last = (each.as_py() for each in pc.min_max(keys.cast(pa.large_binary())).values())
        return lambda lower, upper: lower <= last and first <= upper
    return None

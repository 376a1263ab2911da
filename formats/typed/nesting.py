"""Taking nested columns apart."""

import numpy as np
import pyarrow as pa

from tailrace.core.kernels import Flags, Int32s
from tailrace.core.schemas import INSTANT, Schema

NANOS_PER_MS = 1_000_000

_INSTANT_FIELDS = [("seconds", "int64"), ("nanos", "int32")]


def valid_rows(array: pa.Array) -> Flags:
    if array.null_count:
        return array.is_valid().to_numpy(zero_copy_only=False)
    return np.ones(len(array), np.bool_)


def nested(
    kind: pa.DataType, valid: Flags, children: list[pa.Array], offsets: Int32s | None = None
) -> pa.Array:
    """Structs from their fields, lists from their elements, or maps from keys and values."""
    buffers = [None if valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))]
    if offsets is not None:
        buffers.append(pa.py_buffer(offsets))
    if pa.types.is_map(kind):
        entry = kind.field(0).type
        children = [pa.Array.from_buffers(entry, len(children[0]), [None], children=children)]
    return pa.Array.from_buffers(kind, len(valid), buffers, children=children)


def items(array: pa.Array) -> tuple[Int32s, pa.Array]:
    """Offsets from 0 into the elements of lists or the entries of maps. A null row has none."""
    offsets = array.offsets.to_numpy()
    if array.null_count and np.diff(offsets)[~valid_rows(array)].any():
        array = array.take(pa.array(np.arange(len(array)), mask=~valid_rows(array)))
        offsets = array.offsets.to_numpy()
    return offsets - offsets[0], array.values[offsets[0] : offsets[-1]]


def is_instant(schema: Schema) -> bool:
    """A name alone proves nothing, as a record or a transform may give any."""
    if schema.name != INSTANT or schema.type != "struct":
        return False
    return [(name, field.type) for name, field in schema.fields] == _INSTANT_FIELDS

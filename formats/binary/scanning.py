"""What the two formats' kernels share: their tables, limits and faults, and reading numbers."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tailrace.core.kernels import Bytes, inlined
from tailrace.formats.json.scan import wide

#: An array of one of the record types below.
Table: TypeAlias = NDArray[Any]

#: A `plan.Step`. Its children are `steps[first : first + count]`. `shift` is added to the
#: columns of those children, and `cells` to the size of the record.
STEP = np.dtype(
    [
        (name, np.int32)
        for name in ("kind", "number", "column", "within", "first", "count", "shift", "cells")
    ]
    + [("repeated", np.bool_)],
    align=True,
)
#: One value on the tape. `parent` is the event that holds it. Row n counts as event n, so the
#: tape's own events start at the number of rows. The value of text is `start << 32 | size`.
EVENT = np.dtype([("column", np.int32), ("parent", np.int32), ("value", np.int64)], align=True)
#: One record: where its bytes are, the cells that it filled, and its fault if any.
ROW = np.dtype([(name, np.int32) for name in ("start", "end", "cells", "fault", "step")])

MAX_NESTING = 200
#: A cell is a place in a column, null or not, or 8 bytes of text that come from the schema.
MAX_CELLS = 1 << 24
#: The cells of items that take no bytes, such as Avro's nulls, of which a tiny record can claim
#: any number: so many for each record, and so many more for each of its bytes.
HOLLOW_CELLS, HOLLOW_CELLS_PER_BYTE = 4096, 128

(
    FINE,
    TAPE_FULL,
    TRUNCATED,
    TRAILING,
    BAD_VARINT,
    BAD_LENGTH,
    BAD_BOOLEAN,
    BAD_BRANCH,
    BAD_SYMBOL,
    BAD_BLOCK,
    BAD_TAG,
    BAD_WIRE_TYPE,
    BAD_GROUP,
    TOO_DEEP,
    TOO_MANY,
    TOO_HOLLOW,
) = range(16)

FAULTS = {
    TRUNCATED: "the data ends too soon",
    TRAILING: "bytes are left over after the value; avro.fail.on.trailing.data=false ignores them",
    BAD_VARINT: "a varint has more than 64 bits",
    BAD_LENGTH: "a length is negative",
    BAD_BOOLEAN: "a boolean is neither 0 nor 1",
    BAD_BRANCH: "the union has no branch with that index",
    BAD_SYMBOL: "the enum has no symbol with that index",
    BAD_BLOCK: "a block's size does not match its items",
    BAD_TAG: "a tag has no valid field number and wire type",
    BAD_WIRE_TYPE: "the wire type does not fit the field's type",
    BAD_GROUP: "a group ends that did not start",
    TOO_DEEP: f"nested more than {MAX_NESTING} levels deep",
    TOO_MANY: f"the record would expand beyond the limit of {MAX_CELLS} values",
    TOO_HOLLOW: (
        f"items that take no bytes would expand beyond the limit of {HOLLOW_CELLS} values "
        f"plus {HOLLOW_CELLS_PER_BYTE} for each byte of the record"
    ),
}


@inlined
def read_varint(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """Like each reader here, returns the value, the offset after it, and a fault."""
    value = shift = 0
    while at < end:
        byte = wide(data[np.uint64(at)])
        at += 1
        if shift == 63 and byte > 1:
            return 0, at, BAD_VARINT
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at, FINE
        shift += 7
    return 0, at, TRUNCATED


@inlined
def unzigzag(value: int) -> int:
    return (value >> 1 & 0x7FFF_FFFF_FFFF_FFFF) ^ -(value & 1)


@inlined
def read_zigzag(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    value, at, fault = read_varint(data, at, end)
    return unzigzag(value), at, fault


@inlined
def read_little_endian(data: Bytes, at: int, end: int, size: int) -> tuple[int, int, int]:
    if size > end - at:
        return 0, at, TRUNCATED
    value = 0
    for place in range(size):
        value |= wide(data[np.uint64(at + place)]) << 8 * place
    return value, at + size, FINE


@inlined
def read_span(at: int, end: int, size: int) -> tuple[int, int, int]:
    if size < 0:
        return 0, at, BAD_LENGTH
    if size > end - at:
        return 0, at, TRUNCATED
    return at << 32 | size, at + size, FINE


@inlined
def note(events: Table, used: int, column: int, parent: int, value: int) -> int:
    event = events[np.uint64(used)]
    event.column, event.parent, event.value = column, parent, value
    return used + 1

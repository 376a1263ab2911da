"""The kernel that reads Avro's binary encoding onto a tape."""

import numpy as np

from tailrace.core.kernels import Bytes, inlined, kernel
from tailrace.formats.binary.scanning import (
    BAD_BLOCK,
    BAD_BOOLEAN,
    BAD_BRANCH,
    BAD_SYMBOL,
    FINE,
    HOLLOW_CELLS,
    HOLLOW_CELLS_PER_BYTE,
    MAX_CELLS,
    MAX_NESTING,
    TAPE_FULL,
    TOO_DEEP,
    TOO_HOLLOW,
    TOO_MANY,
    TRAILING,
    Table,
    note,
    read_little_endian,
    read_span,
    read_zigzag,
)
from tailrace.formats.json.scan import wide

#: The kinds of step. Those up to UNION start with a varint. A step's `number` is its size in
#: bytes if that is fixed, or the count of an ENUM's symbols. A map is an ARRAY of RECORDs.
INTEGER, TEXT, ENUM, UNION, FLOAT, BOOLEAN, FIXED, NULL, RECORD, ARRAY = range(10)

_NOT_AN_ARRAY = _UNSIZED = -1
_FRAME = np.dtype(
    [(name, np.int64) for name in ("next", "stop", "left", "block_end", "parent", "base")]
)


@kernel
def scan(data: Bytes, rows: Table, steps: Table, events: Table, row: int, used: int) -> tuple:
    """Read from `row` on while the tape has room. Returns the next row and the events used."""
    frames = np.empty(MAX_NESTING, _FRAME)
    while row < len(rows):
        fault, step, after = _record(data, rows, steps, events, frames, row, used)
        if fault == TAPE_FULL:
            break
        rows[row].fault, rows[row].step = fault, step
        if fault in (FINE, TRAILING):
            used = after
        row += 1
    return row, used


@inlined
def _block(data: Bytes, at: int, end: int) -> tuple[int, int, int, int]:
    """The count of items in an array's next block, where they start and end, and a fault."""
    count, at, fault = read_zigzag(data, at, end)
    if fault or count >= 0:
        return count, at, _UNSIZED, fault
    size, at, fault = read_zigzag(data, at, end)
    if fault:
        return 0, at, _UNSIZED, fault
    _, block_end, fault = read_span(at, end, size)
    return -max(count, -0x7FFF_FFFF_FFFF_FFFF), at, block_end, fault


@inlined
def _record(
    data: Bytes, rows: Table, steps: Table, events: Table, frames: Table, row: int, used: int
) -> tuple[int, int, int]:
    """Returns a fault, the step at which it was found, and the events used."""
    at, end = wide(rows[row].start), wide(rows[row].end)
    hollow_room, charged_at = HOLLOW_CELLS + HOLLOW_CELLS_PER_BYTE * (end - at), -1
    following, stop, left, block_end, parent, base = 0, 1, _NOT_AN_ARRAY, _UNSIZED, row, 0
    depth = cells = 0
    while True:
        if following == stop:
            if left == 0:
                if block_end != _UNSIZED and at != block_end:
                    return BAD_BLOCK, stop - 1, used
                left, at, block_end, fault = _block(data, at, end)
                if fault:
                    return fault, stop - 1, used
            if left > 0:
                left, following = left - 1, stop - 1
            elif depth:
                depth -= 1
                frame = frames[depth]
                following, stop, left = frame.next, frame.stop, frame.left
                block_end, parent, base = frame.block_end, frame.parent, frame.base
                continue
            else:
                rows[row].cells = cells
                return FINE if at == end else TRAILING, 0, used

        index, holder = following, parent
        following += 1
        while True:
            step = steps[np.uint64(index)]
            kind, value, fault = step.kind, 0, FINE
            if step.cells:
                cells += step.cells
                hollow_room -= step.cells if at == charged_at else 0
                charged_at = at
                if cells > MAX_CELLS or hollow_room < 0:
                    return TOO_HOLLOW if hollow_room < 0 else TOO_MANY, index, used
            if used + 2 > len(events):
                return TAPE_FULL, index, used
            if step.within >= 0:
                used = note(events, used, base + step.within, holder, 0)
                holder = used - 1
            if kind <= UNION:
                value, at, fault = read_zigzag(data, at, end)
            if fault or kind != UNION:
                break
            if not 0 <= value < step.count:
                return BAD_BRANCH, index, used
            index = step.first + value

        if fault:
            return fault, index, used
        if kind == TEXT or kind == FIXED:  # noqa: SIM109
            value, at, fault = read_span(at, end, value if kind == TEXT else step.number)
        elif kind == FLOAT or kind == BOOLEAN:  # noqa: SIM109
            value, at, fault = read_little_endian(data, at, end, step.number)
            if kind == BOOLEAN and value > 1:
                fault = BAD_BOOLEAN
        elif kind == ENUM and not 0 <= value < step.number:
            fault = BAD_SYMBOL
        if fault:
            return fault, index, used
        if kind != NULL:
            used = note(events, used, base + step.column, holder, value)
        if kind >= RECORD:
            if depth == MAX_NESTING:
                return TOO_DEEP, index, used
            frame = frames[depth]
            frame.next, frame.stop, frame.left = following, stop, left
            frame.block_end, frame.parent, frame.base = block_end, parent, base
            depth += 1
            stop = step.first + step.count
            following, left = (stop, 0) if kind == ARRAY else (step.first, _NOT_AN_ARRAY)
            block_end, parent, base = _UNSIZED, used - 1, base + step.shift

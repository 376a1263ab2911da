"""The kernel that reads Protobuf's encoding onto a tape."""

import numpy as np

from tailrace.core.kernels import Bytes, inlined, kernel
from tailrace.formats.binary.scanning import (
    BAD_GROUP,
    BAD_TAG,
    BAD_WIRE_TYPE,
    FINE,
    MAX_CELLS,
    MAX_NESTING,
    TAPE_FULL,
    TOO_DEEP,
    TOO_MANY,
    TRUNCATED,
    Table,
    note,
    read_little_endian,
    read_span,
    read_varint,
    unzigzag,
)
from tailrace.formats.json.scan import wide

#: Wire types.
VARINT, EIGHT_BYTES, SIZED, GROUP, END_GROUP, FOUR_BYTES = range(6)
#: A step's kind is a wire type plus one of these, which say how to take the bits.
PLAIN, SIGNED_32, UNSIGNED_32, ZIGZAG_32, ZIGZAG_64, MESSAGE = range(0, 48, 8)

_UNKNOWN = -1
_FRAME = np.dtype([(name, np.int64) for name in ("message", "end", "group", "parent", "base")])


@kernel
def scan(data: Bytes, rows: Table, steps: Table, events: Table, row: int, used: int) -> tuple:
    """Read from `row` on while the tape has room. Returns the next row and the events used."""
    frames = np.empty(MAX_NESTING - 1, _FRAME)
    while row < len(rows) and used < len(events):
        fault, step, after = _record(data, rows, steps, events, frames, row, used)
        if fault == TAPE_FULL:
            break
        rows[row].fault, rows[row].step = fault, step
        if fault == FINE:
            used = after
        row += 1
    return row, used


@inlined
def _find(steps: Table, first: int, count: int, number: int) -> int:
    """Fields are sorted by number, and most messages number them from 1 with no gaps."""
    if number <= count and steps[np.uint64(first + number - 1)].number == number:
        return first + number - 1
    low, high = first, first + count
    while low < high:
        middle = (low + high) >> 1
        if steps[middle].number == number:
            return middle
        low, high = (middle + 1, high) if steps[middle].number < number else (low, middle)
    return _UNKNOWN


@inlined
def _read(data: Bytes, at: int, end: int, wire: int) -> tuple[int, int, int]:
    if wire == GROUP:
        return 0, at, FINE
    if wire == EIGHT_BYTES or wire == FOUR_BYTES:  # noqa: SIM109
        return read_little_endian(data, at, end, 8 if wire == EIGHT_BYTES else 4)
    value, at, fault = read_varint(data, at, end)
    if wire == SIZED and not fault:
        return read_span(at, end, value)
    return value, at, fault


@inlined
def _interpret(bits: int, how: int) -> int:
    if how == SIGNED_32:
        return bits << 32 >> 32
    if how == UNSIGNED_32:
        return bits & 0xFFFF_FFFF
    if how == ZIGZAG_32:
        return unzigzag(bits & 0xFFFF_FFFF)
    return unzigzag(bits) if how == ZIGZAG_64 else bits


@inlined
def _record(
    data: Bytes, rows: Table, steps: Table, events: Table, frames: Table, row: int, used: int
) -> tuple[int, int, int]:
    """Returns a fault, the step at which it was found, and the events used."""
    at, end = wide(rows[row].start), wide(rows[row].end)
    root = steps[0]
    used = note(events, used, root.column, row, 0)
    message, group, parent, base = 0, 0, used - 1, wide(root.shift)
    first, count, cells = wide(root.first), wide(root.count), wide(root.cells)
    depth = 0
    # While a packed field is being read: its step, and where it ends.
    index, packed_end = _UNKNOWN, 0
    while True:
        if at < packed_end:
            number, wire = 0, steps[index].kind & 7
        else:
            if at == end and group:
                return TRUNCATED, max(message, 0), used
            if at == end and not depth:
                rows[row].cells = cells
                return FINE, 0, used
            number, wire = 0, END_GROUP
            if at < end:
                tag, at, fault = read_varint(data, at, end)
                number, wire = tag >> 3, tag & 7
                if fault or wire > FOUR_BYTES or not 0 < number < 1 << 29:
                    return fault if fault else BAD_TAG, max(message, 0), used
            if wire == END_GROUP:
                if number != group:
                    return BAD_GROUP, max(message, 0), used
                depth -= 1
                frame = frames[depth]
                message, end, group = frame.message, frame.end, frame.group
                parent, base = frame.parent, frame.base
                first, count = steps[message].first, steps[message].count if message >= 0 else 0
                continue
            index = _find(steps, first, count, number)

        start = at
        value, at, fault = _read(data, at, packed_end if at < packed_end else end, wire)
        how, shift = PLAIN, 0
        if index != _UNKNOWN:
            step = steps[np.uint64(index)]
            how, shift, expected = step.kind & ~7, step.shift, step.kind & 7
            if wire != expected and not (wire == SIZED and step.repeated and how != MESSAGE):
                fault = BAD_WIRE_TYPE
            if fault:
                return fault, index, used
            if wire != expected:
                at, packed_end = value >> 32, at
                continue
            cells += step.cells
            if cells > MAX_CELLS:
                return TOO_MANY, index, used
            if used + 2 > len(events):
                return TAPE_FULL, index, used
            holder = parent
            if step.within >= 0:
                used = note(events, used, base + step.within, parent, index)
                holder = used - 1
            used = note(events, used, base + step.column, holder, _interpret(value, how))
        elif fault:
            return fault, max(message, 0), used

        if how == MESSAGE or wire == GROUP:
            if depth == len(frames):
                return TOO_DEEP, max(message, 0), used
            frame = frames[depth]
            frame.message, frame.end, frame.group = message, end, group
            frame.parent, frame.base = parent, base
            depth += 1
            at, end, group = (start, end, number) if wire == GROUP else (value >> 32, at, 0)
            message, parent, base = index, used - 1, base + shift
            first, count = steps[message].first, steps[message].count if message >= 0 else 0

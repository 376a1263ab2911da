"""Taking `{schema, payload}` envelopes apart.

Most of an envelope is its schema, which repeats from record to record. So a record is cut into
its payload and a frame, the bytes around it, and each distinct frame is checked only once. A
sound frame around a sound value is a sound envelope.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.core.errors import Rejected
from tailrace.core.kernels import (
    Bytes,
    Int32s,
    column_of,
    copy_bytes,
    inlined,
    kernel,
    spans,
)
from tailrace.formats.json.faults import refuse
from tailrace.formats.json.scan import (
    BACKSLASH,
    CLOSE_ARRAY,
    COLON,
    LOWER,
    OPEN_ARRAY,
    OPEN_OBJECT,
    QUOTE,
    SPACE,
    byte_at,
    find_quote_or_bracket,
    find_quote_or_escape,
    find_scalar_end,
    same_bytes,
    wide,
    word_at,
)
from tailrace.formats.json.strings import utf8
from tailrace.formats.json.syntax import checked
from tailrace.formats.json.values import OBJECT, Values, scratch

_MEMBERS = ("schema", "payload")
NO_ENVELOPE = (
    'not an object of just "schema" and "payload": to read plain JSON, set schemas.enable=false'
)
_PAYLOAD_NAME = int.from_bytes(b'payload"', "little")
_BOM_LEAD = 0xEF
# How many of the latest frames a record is compared with.
_RECENT_FRAMES = 64


@dataclass(frozen=True, slots=True)
class Envelopes:
    #: As compact JSON, with None for `null`.
    schemas: list[str | None]
    #: For each record, an index into `schemas`.
    labels: Int32s
    payloads: Values


def open_envelopes(records: pa.Array) -> Envelopes:
    """From a binary column with no nulls. Raises `Rejected`."""
    labels, frames, payloads = _cut_all(records)
    suspects = np.zeros(len(records), np.bool_)
    try:
        schemas, _, repeats = _open(frames)
        suspects |= repeats[labels]
    except Rejected as rejected:
        suspects |= np.isin(labels, rejected.rows)
    try:
        values = checked(utf8(payloads))
        suspects |= ~spans(values)[2]
    except Rejected as rejected:
        suspects[rejected.rows] = True
    if not suspects.any():
        return _labelled(schemas, labels, Values.of(values))

    # Only the whole record tells what is wrong and where, or that it is just oddly spelled.
    rows = np.flatnonzero(suspects)
    try:
        _open(records.take(rows))
    except Rejected as rejected:
        raise rejected.among(rows) from None
    schemas, contents, _ = _open(records)
    return _labelled(schemas, np.arange(len(records), dtype=np.int32), contents)


def _open(records: pa.Array) -> tuple[Values, Values, np.ndarray]:
    """The schemas, the payloads, and which records have one of the two twice."""
    members = Values.of(checked(utf8(records))).split(OBJECT)
    names, codes = members.distinct_names()
    places = [_MEMBERS.index(name) if name in _MEMBERS else len(_MEMBERS) for name in names]
    schemas, payloads, others = members.columns(codes, places, len(_MEMBERS) + 1)
    refuse((schemas.ends == 0) | (payloads.ends == 0) | (others.ends > 0), NO_ENVELOPE)
    return schemas, payloads, np.diff(members.offsets) > len(_MEMBERS)


def _labelled(schemas: Values, labels: Int32s, payloads: Values) -> Envelopes:
    distinct = schemas.json().storage.dictionary_encode(null_encoding="encode")
    return Envelopes(distinct.dictionary.to_pylist(), distinct.indices.to_numpy()[labels], payloads)


def _cut_all(records: pa.Array) -> tuple[Int32s, pa.Array, pa.Array]:
    """Each record's frame as an index, the frames with `[]` for a payload, and the payloads."""
    data, offsets, valid = spans(records)
    size = int(offsets[-1] - offsets[0])
    frames, payloads = scratch(size + 2 * len(valid), np.uint8), scratch(size, np.uint8)
    frame_bounds, bounds = np.zeros((2, len(offsets)), np.int32)
    labels, heads = np.empty((2, len(valid)), np.int32)
    count = _cut(data, offsets, labels, frames, frame_bounds, heads, payloads, bounds)
    return (
        labels,
        column_of(pa.binary(), frames, frame_bounds[: count + 1], valid[:count]),
        column_of(pa.binary(), payloads[: bounds[-1]], bounds, valid),
    )


@inlined
def _past_blanks(data: Bytes, at: int, end: int) -> int:
    while 0 < byte_at(data, at, end) <= SPACE:
        at += 1
    return at


@inlined
def _find_payload(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Where the payload is if the text is sound, and otherwise any span of it."""
    depth, first = 0, -1
    while at < end:
        start = at = find_quote_or_bracket(data, at, end)
        byte = byte_at(data, at, end)
        if byte == QUOTE:
            at = find_quote_or_escape(data, at + 1, end)
            while byte_at(data, at, end) == BACKSLASH:
                at = find_quote_or_escape(data, at + 2, end)
        else:
            depth += 1 if byte | LOWER == OPEN_OBJECT else -1
        at = min(at + 1, end)
        if depth == 1 and first >= 0:
            return first, at
        if depth == 1 and byte == QUOTE and word_at(data, start + 1, at) == _PAYLOAD_NAME:
            at = _past_blanks(data, at, end)
            if byte_at(data, at, end) == COLON:
                first = at = _past_blanks(data, at + 1, end)
                if find_quote_or_bracket(data, at, end) > at:
                    return first, find_scalar_end(data, at, end)
    return end, end


@kernel
def _cut(
    data: Bytes,
    offsets: Int32s,
    labels: Int32s,
    frames: Bytes,
    frame_bounds: Int32s,
    heads: Int32s,
    payloads: Bytes,
    bounds: Int32s,
) -> int:
    """`heads` gets the length of each frame's part before the payload. Returns their number."""
    count = label = 0
    for row in range(len(labels)):
        start, end = wide(offsets[row]), wide(offsets[row + 1])
        first = last = -1
        for attempt in range(min(count + 1, _RECENT_FRAMES) if count else 0):
            frame = count - attempt if attempt else label
            at, head = wide(frame_bounds[frame]), wide(heads[frame])
            tail = frame_bounds[frame + 1] - at - head - 2
            if (
                head + tail < end - start
                and same_bytes(data, start, frames, at, head)
                and same_bytes(data, end - tail, frames, at + head + 2, tail)
            ):
                label, first, last = frame, start + head, end - tail
                break
        if first < 0:
            first, last = _find_payload(data, start, end)
            at = copy_bytes(frames, wide(frame_bounds[count]), data, start, first - start)
            frames[at], frames[at + 1] = OPEN_ARRAY, CLOSE_ARRAY
            frame_bounds[count + 1] = copy_bytes(frames, at + 2, data, last, end - last)
            heads[count] = first - start
            label = count
            count += 1
        labels[row] = label
        if byte_at(data, first, last) == _BOM_LEAD:  # It would pass at the start of a payload.
            last = first
        bounds[row + 1] = copy_bytes(payloads, wide(bounds[row]), data, first, last - first)
    return count

"""Confluent's framing: a schema's id or GUID in front of each payload, or in a header."""

import uuid
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.config.connector import Column
from tailrace.core.columns import Rows, rows_by
from tailrace.core.headers import last_header
from tailrace.core.kernels import Int32s, column_of, spans
from tailrace.formats.json.faults import refuse

SchemaId = int | uuid.UUID

#: By the first byte: the size of that byte and the id or GUID after it.
_PREFIX_SIZES = np.zeros(256, np.int32)
_PREFIX_SIZES[:2] = 5, 17
_NO_PREFIX = b"\xff"


@dataclass(frozen=True, slots=True)
class Frames:
    #: Each row's prefix, and then its payload.
    _pieces: pa.Array
    rows: dict[SchemaId, Rows]
    tombstones: Rows

    @classmethod
    def of(cls, column: pa.Array) -> "Frames":
        """Raises `Rejected`."""
        data, offsets, valid = spans(column)
        sizes = _prefix_sizes(column)
        refuse(
            valid & (sizes == 0),
            "no schema id is in front of the payload or in a header: "
            "it was not written by a Schema Registry serializer",
        )
        bounds = np.repeat(offsets, 2)[:-1]
        bounds[1::2] += sizes
        pieces = column_of(pa.binary(), data, bounds, np.ones(2 * len(column), np.bool_))
        prefixes = pieces.take(np.arange(0, len(pieces), 2)).dictionary_encode()
        groups = rows_by(prefixes.indices.to_numpy())
        rows = dict(zip(prefixes.dictionary.to_pylist(), groups, strict=True))
        tombstones = rows.pop(b"", np.arange(0))
        return cls(pieces, {_schema_id(prefix): rows[prefix] for prefix in rows}, tombstones)

    def payloads(self, rows: Rows) -> pa.Array:
        return self._pieces.take(2 * rows + 1)


def with_header_ids(
    name: Column, column: pa.Array, headers: pa.Array, *, indexes: bool
) -> pa.Array:
    """Put in front of each payload the id from its last id header, if it has one.

    `indexes` says whether message indexes follow the id in that header.
    """
    if name == "header":
        return column
    ids = last_header(headers, f"__{name}_schema_id")
    if ids.null_count == len(ids):
        return column
    _, offsets, present = spans(ids)
    sizes, lengths = _prefix_sizes(ids), np.diff(offsets)
    # A header of the wrong size would lend bytes to the payload, or borrow them.
    whole = (sizes > 0) & (lengths > sizes if indexes else lengths == sizes)
    ids = pc.if_else(present & ~whole, _NO_PREFIX, ids).fill_null(b"")
    return pc.binary_join_element_wise(ids, column, b"")


def _prefix_sizes(column: pa.Array) -> Int32s:
    """Zero for a row that is null or lacks a whole prefix."""
    data, offsets, valid = spans(column)
    lengths = np.diff(offsets)
    sizes = np.zeros(len(column), np.int32)
    filled = valid & (lengths > 0)
    sizes[filled] = _PREFIX_SIZES[data[offsets[:-1][filled]]]
    sizes[sizes > lengths] = 0
    return sizes


def _schema_id(prefix: bytes) -> SchemaId:
    return uuid.UUID(bytes=prefix[1:]) if prefix[0] else int.from_bytes(prefix[1:], signed=True)

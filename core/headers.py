"""Columns of headers: a list of key and value for each record."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.kernels import Flags, Int32s, Int64s


def headers_type(value: pa.DataType) -> pa.DataType:
    return pa.list_(pa.struct([("key", pa.binary()), ("value", value)]))


def opened(headers: pa.Array) -> tuple[Int32s, pa.Array, pa.Array]:
    """The bounds, names and values of all headers. Record i has those at bounds[i : i + 2]."""
    bounds = headers.offsets.to_numpy()
    return bounds - bounds[0], *headers.flatten().flatten()


def closed(bounds: Int32s | Int64s, names: pa.Array, values: pa.Array) -> pa.Array:
    """The reverse of `opened`."""
    pairs = pa.StructArray.from_arrays([names, values], ["key", "value"])
    return pa.ListArray.from_arrays(bounds.astype(np.int32), pairs)


def no_headers(count: int) -> pa.Array:
    return _NONE.slice(0, count) if count <= len(_NONE) else _no_headers(count)


def _no_headers(count: int) -> pa.Array:
    nothing = pa.array([], pa.binary())
    return closed(np.zeros(count + 1, np.int32), nothing, nothing)


#: Most batches are no longer, and share it.
_NONE = _no_headers(1 << 15)


def owners(bounds: Int32s) -> Int64s:
    """The record of each header."""
    return np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))


def last_places(bounds: Int32s, names: pa.Array, name: str) -> Int64s:
    """Where among all headers each record's last one of a name is, or -1."""
    found = np.flatnonzero(pc.equal(names, name.encode()).fill_null(False))
    last = np.full(len(bounds) - 1, -1)
    np.maximum.at(last, owners(bounds)[found], found)
    return last


def last_header(headers: pa.Array, name: str) -> pa.Array:
    """Each record's last value under a name, or null."""
    bounds, names, values = opened(headers)
    last = last_places(bounds, names, name)
    return values.take(pa.array(last, mask=last < 0))


def keep_headers(headers: pa.Array, kept: Flags) -> pa.Array:
    """`kept` has a flag for each header of all the records."""
    bounds, names, values = opened(headers)
    return closed(np.append(0, np.cumsum(kept))[bounds], names.filter(kept), values.filter(kept))


def add_headers(headers: pa.Array, added: Mapping[str, pa.Array]) -> pa.Array:
    """Append headers, each with a value for every record, of the type that the others have."""
    bounds, names, values = opened(headers)
    rows = np.arange(len(headers))
    order = np.argsort(np.concatenate([owners(bounds), np.tile(rows, len(added))]), kind="stable")
    new_names = [pa.repeat(pa.scalar(name.encode()), len(rows)) for name in added]
    return closed(
        bounds + len(added) * np.arange(len(bounds)),
        pa.concat_arrays([names, *new_names]).take(order),
        pa.concat_arrays([values, *added.values()]).take(order),
    )

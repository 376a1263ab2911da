"""What some records of one schema say: of which table, what happened, and to which row."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.columns import Data, Rows, rows_by
from tailrace.core.errors import Rejected
from tailrace.core.kernels import Flags
from tailrace.formats.json.faults import Faults, refuse
from tailrace.formats.typed.nesting import valid_rows

#: A flattened stream may not tell an insert from an update: that is a `WRITE`.
READ, CREATE, UPDATE, DELETE, WRITE = range(5)

_OPS = pa.array(["r", "c", "u", "d"])
_DELETED = "__deleted"
_NO_EVENT = (
    "it is no change event with op, source.table and a row under after: "
    "for bare rows, set parser.flattened=true"
)

Columns = Mapping[str, Data]


@dataclass(frozen=True, slots=True)
class Events:
    ops: np.ndarray
    after: Columns
    #: Null where the old row is not known.
    before: Columns


def members(data: Data | None) -> dict[str, Data]:
    """Of a struct. Anything else has none."""
    if data is None or data.schema.type != "struct":
        return {}
    pairs = zip(data.schema.fields, data.array.flatten(), strict=True)
    return {name: Data(array, schema) for (name, schema), array in pairs}


def tables_in(value: Data) -> list[tuple[Rows, tuple[str, str]]]:
    """The events of each namespace and table. A name that is missing is empty."""
    source = members(members(value).get("source"))
    tables, schemas, databases = (_texts(source, n, len(value)) for n in ("table", "schema", "db"))
    # MySQL has no schemas.
    spaces = pc.coalesce(schemas, databases, "").dictionary_encode()
    names = tables.fill_null("").dictionary_encode()
    labels = spaces.indices.to_numpy().astype(np.int64) << 32 | names.indices.to_numpy()
    return [(rows, (spaces[rows[0]].as_py(), names[rows[0]].as_py())) for rows in rows_by(labels)]


def from_envelopes(value: Data, table: str) -> Events:
    parts = members(value)
    after = members(parts.get("after"))
    if not (table and after and "op" in parts):
        raise Rejected(range(len(value)), _NO_EVENT)
    words, faults = _texts(parts, "op", len(value)), Faults()
    ops = _codes(words)
    with faults:
        refuse(_equal(words, "t"), "the source's table was truncated, and the target's was not")
    with faults:
        refuse(ops == WRITE, "its op is none of c, r, u and d")
    with faults:
        refuse((ops != DELETE) & ~valid_rows(parts["after"].array), "it has no row under after")
    faults.check()
    return Events(ops, after, members(parts.get("before")))


def from_rows(value: Data) -> Events:
    row = members(value)
    if not row:
        raise Rejected(range(len(value)), "it is not a struct of a row's columns")
    if "op" in row and members(row.get("source")) and members(row.get("after")):
        raise Rejected(range(len(value)), "it is a whole change event: set parser.flattened=false")
    ops = _codes(_texts(row, "__op", len(value)))
    ops[_equal(_texts(row, _DELETED, len(value)), "true") | ~valid_rows(value.array)] = DELETE
    row.pop(_DELETED, None)
    return Events(ops, row, {})


def _codes(words: pa.Array) -> np.ndarray:
    return pc.index_in(words, _OPS).fill_null(WRITE).to_numpy().astype(np.int8)


def _equal(texts: pa.Array, word: str) -> Flags:
    return np.asarray(pc.equal(texts, word).fill_null(False))


def _texts(columns: Columns, name: str, count: int) -> pa.Array:
    if name in columns and columns[name].schema.type in ("string", "boolean"):
        return columns[name].array.cast(pa.string())
    return pa.nulls(count, pa.string())

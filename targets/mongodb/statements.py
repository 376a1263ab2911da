"""Changes as the statements of MongoDB's insert, update and delete commands. No I/O."""

import re
from typing import Any, Literal, NamedTuple

import bson
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.core.changes import Changes, Table, meaning_of
from tailrace.core.columns import among
from tailrace.core.kernels import spans
from tailrace.formats.json.faults import Faults, refuse
from tailrace.targets.documents.batches import deleted, keeping
from tailrace.targets.documents.ids import mongodb_ids
from tailrace.targets.documents.names import fields_of, made_legal
from tailrace.targets.mongodb.values import ARRAY, DOCUMENT, Encoded, documents, elements, encode

#: On a standalone server, the version of the write that made a document.
VERSION = "__tailrace_version"
MOST_BYTES = 16 << 20
#: Where a fallback row's large values go, in pieces.
PIECES = "__tailrace_pieces"
_PIECE_BYTES = 1 << 20
_MOST_NAMESPACE_BYTES = 235
LISTS = {"insert": "documents", "update": "updates", "delete": "deletes"}


class Command(NamedTuple):
    verb: Literal["insert", "update", "delete"]
    statements: pa.Array
    #: The row of each statement. None for `PIECES`.
    rows: NDArray[np.intp] | None


def place_of(table: Table, database: str) -> tuple[str, str]:
    """The names of the database and of the collection."""
    database = made_legal(database, re.sub(r'[/\\. "$\0]', "_", database), 63)
    legal = re.sub(r"[$\0]|^\.|\.$|(?<=\.)\.|(?<=^system)\.|^_(?=_tailrace)", "-", table.name)
    return database, made_legal(
        table.name, legal, _MOST_NAMESPACE_BYTES - len(database.encode()) - 1
    )


def fields(table: Table) -> dict[str, str]:
    return fields_of(table, lambda n: f"{n}_" if n in ("_id", VERSION) else n.replace("\0", "_"))


def commands(changes: Changes, version: int | None, *, inserting: bool) -> list[Command]:
    """With a version, a statement leaves alone what a later one wrote. Raises `Rejected`."""
    ids = elements("_id", encode(mongodb_ids(changes)))
    deletes, merges = deleted(changes), keeping(changes)
    made, faults = [], Faults()
    if len(rows := np.flatnonzero(deletes)):
        made.append(Command("delete", _deletes(ids.take(rows), version), rows))
    for merging, chosen in ((False, ~deletes & ~merges), (True, merges)):
        if len(rows := np.flatnonzero(chosen)):
            with faults, among(rows):
                some = ids if len(rows) == len(ids) else ids.take(rows)
                stamp = b"" if version is None else _constant({VERSION: bson.Int64(version)})
                bodies = documents(some, *_members(changes.take(rows)), stamp)
                if changes.fallback is None and changes.table.appends:
                    bodies = _spill(bodies, changes.table, made)
                if not inserting:
                    # A replacement cannot have a name that starts with $.
                    dollars = any(name.startswith("$") for name in changes.rows.schema.names)
                    bodies = _updates(some, bodies, version, merging=merging, literal=dollars)
                refuse(_sizes(bodies) > MOST_BYTES, "the document is over MongoDB's 16 MB")
                made.append(Command("insert" if inserting else "update", bodies, rows))
    faults.check()
    return made


def removal(changes: Changes, rows: list[int], version: int | None) -> Command:
    ids = elements("_id", encode(mongodb_ids(changes).take(rows)))
    return Command("delete", _deletes(ids, version), np.array(rows))


def encoded(field: pa.Field, column: pa.Array) -> Encoded:
    item = field.type.value_field if pa.types.is_list(field.type) else field
    return encode(column, meaning_of(item))


def _members(changes: Changes) -> list[pa.Array]:
    names, members, faults = fields(changes.table), [], Faults()
    for field, column in zip(changes.table.schema, changes.rows.columns, strict=True):
        with faults:
            member = elements(names[field.name], encoded(field, column))
            kept = changes.kept.get(field.name)
            members.append(member if kept is None else pc.if_else(kept, b"", member))
    faults.check()
    return members


def _query(ids: pa.Array, version: int | None) -> list[Any]:
    not_later = {} if version is None else {VERSION: {"$not": {"$gt": bson.Int64(version)}}}
    return [_label("q"), documents(ids, _constant(not_later))]


def _deletes(ids: pa.Array, version: int | None) -> pa.Array:
    return documents(*_query(ids, version), _constant({"limit": 1}))


def _updates(
    ids: pa.Array, bodies: pa.Array, version: int | None, *, merging: bool, literal: bool
) -> pa.Array:
    kind = DOCUMENT
    if merging or literal:
        bodies = documents(_label("$literal"), bodies)
        if merging:
            both = documents(_constant({"0": "$$ROOT"}), _label("1"), bodies)
            bodies = documents(_label("$mergeObjects", ARRAY), both)
        kind, bodies = ARRAY, documents(_label("0"), documents(_label("$replaceWith"), bodies))
    return documents(*_query(ids, version), _label("u", kind), bodies, _constant({"upsert": True}))


def _spill(bodies: pa.Array, table: Table, made: list[Command]) -> pa.Array:
    """Rows that have nowhere else to go get a note of pieces in place of each large value."""
    large = _sizes(bodies) > MOST_BYTES - _PIECE_BYTES
    if not large.any():
        return bodies
    smaller, pieces = [], []
    for document in map(bson.decode, bodies.filter(large).to_pylist()):
        for name, value in document.items():
            data = value.encode() if isinstance(value, str) else value
            if isinstance(data, bytes) and len(data) > _PIECE_BYTES:
                starts = range(0, len(data), _PIECE_BYTES)
                document[name] = {"format": 1, "pieces": len(starts)}
                for number, at in enumerate(starts):
                    key = {"table": str(table), "row": document["_id"], "field": name, "n": number}
                    piece = {"data": data[at : at + _PIECE_BYTES]}
                    pieces.append(bson.encode({"q": {"_id": key}, "u": piece, "upsert": True}))
        smaller.append(bson.encode(document))
    made.append(Command("update", pa.array(pieces, pa.binary()), None))
    return pc.replace_with_mask(bodies, large, pa.array(smaller, pa.binary()))


def _sizes(column: pa.Array) -> NDArray[np.int32]:
    return np.diff(spans(column)[1])


def _label(name: str, kind: int = DOCUMENT) -> bytes:
    return bytes([kind]) + name.encode() + b"\0"


def _constant(members: dict[str, Any]) -> bytes:
    return bson.encode(members)[4:-1]

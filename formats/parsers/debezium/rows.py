"""From the events of one table to its rows."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.columns import Data
from tailrace.core.errors import Rejected
from tailrace.core.kernels import Flags
from tailrace.formats.json.faults import Faults, refuse
from tailrace.formats.parsers.debezium.events import (
    DELETE,
    READ,
    UPDATE,
    Columns,
    Events,
    members,
)
from tailrace.formats.parsers.debezium.placeholders import Placeholder
from tailrace.formats.parsers.debezium.settings import DebeziumSettings
from tailrace.formats.parsers.debezium.types import to_column
from tailrace.formats.typed.nesting import valid_rows

log = logging.getLogger(__name__)

_NO_KEY = (
    "a table with no key takes inserts only: give Debezium message.key.columns, or set "
    "parser.key.columns"
)
_UNLIKE = "it changes a key whose type in the message's key is not that of its column"


@dataclass(frozen=True, slots=True)
class Image:
    """One row for each event."""

    ops: np.ndarray
    fields: list[pa.Field]
    columns: list[pa.Array]
    #: Empty for a table with no key.
    key: tuple[str, ...]
    kept: dict[str, Flags]
    #: The updates that change their row's key, and by column the keys that they leave.
    moved: Flags
    old_keys: dict[str, pa.Array]


class Imager:
    def __init__(self, settings: DebeziumSettings) -> None:
        self._settings = settings
        self._placeholder = Placeholder(settings.placeholder_bytes)
        self._warn_once = lru_cache(1000)(_warn_of_cut)

    def image(self, table: str, events: Events, message_key: Data | None) -> Image:
        """Raises `Rejected`."""
        ops, keys = events.ops, self._keys(events, message_key)
        if not keys:
            refuse((ops == UPDATE) | (ops == DELETE), _NO_KEY)
        fields, columns, kept, faults = [], [], {}, Faults()
        moved, old_keys = _moves(events, keys)
        refuse(_moves(events, {n: events.after.get(n, keys[n]) for n in keys})[0] & ~moved, _UNLIKE)
        for name, data in {**events.after, **keys}.items():
            with faults, _naming(name):
                marked = self._placeholder.find(data.array, data.schema) & (ops != READ)
                if name in keys:
                    refuse(marked | ~valid_rows(data.array), "it is in the key, and has no value")
                else:
                    if keys and (marked := marked & (ops != DELETE)).any():
                        kept[name] = marked
                    data = _without(data, kept.get(name, False) | (ops == DELETE))
                field, column = self._column(table, name, data, is_key=name in keys)
                fields.append(field.with_nullable(name not in keys))
                columns.append(column)
                if name in old_keys:
                    old = _without(events.before[name], ~moved)
                    old_keys[name] = self._column(table, name, old, is_key=True)[1]
        faults.check()
        return Image(ops, fields, columns, tuple(keys), kept, moved, old_keys)

    def _keys(self, events: Events, message_key: Data | None) -> Columns:
        if named := members(message_key):
            return named
        names, count = self._settings.parser_key_columns, len(events.ops)
        if message_key is not None and not names:
            raise Rejected(range(count), "its key names no columns: set parser.key.columns")
        if message_key is not None and len(names) == 1 and not events.after:
            return {names[0]: message_key}
        if missing := [name for name in names if name not in events.after]:
            raise Rejected(range(count), f"it lacks {missing[0]}, which is in parser.key.columns")
        keys = {name: events.after[name] for name in names}
        for name, new in keys.items():
            if (old := _old(events, name, new)) is not None:
                keys[name] = Data(pc.if_else(events.ops == DELETE, old, new.array), new.schema)
        return keys

    def _column(
        self, table: str, name: str, data: Data, *, is_key: bool
    ) -> tuple[pa.Field, pa.Array]:
        def on_cut(rows: Flags) -> None:
            # Cutting a key could make two rows one.
            if is_key or self._settings.parser_nanoseconds == "reject":
                refuse(rows, "the time is finer than a microsecond")
            elif rows.any():
                self._warn_once(table, name)

        return to_column(name, data, on_cut)


def _warn_of_cut(table: str, column: str) -> None:
    log.warning("Times in column %r of table %r are cut to microseconds", column, table)


def _old(events: Events, name: str, new: Data) -> pa.Array | None:
    old = events.before.get(name)
    return old.array if old is not None and old.array.type == new.array.type else None


def _moves(events: Events, keys: Columns) -> tuple[Flags, dict[str, pa.Array]]:
    """Debezium itself sends a delete and an insert, unless the key is not the message's."""
    known, differs = events.ops == UPDATE, np.zeros(len(events.ops), np.bool_)
    olds = {}
    for name, new in keys.items():
        if (old := _old(events, name, new)) is None or not (known := known & valid_rows(old)).any():
            return np.zeros_like(known), {}
        differs |= _differ(old, new.array)
        olds[name] = old
    moved = known & differs
    return moved, olds if moved.any() else {}


def _differ(old: pa.Array, new: pa.Array) -> Flags:
    if old.type.num_fields or isinstance(old.type, pa.BaseExtensionType):
        return np.array([a != b for a, b in zip(old.to_pylist(), new.to_pylist(), strict=True)])
    return np.asarray(pc.not_equal(old, new).fill_null(False))


def _without(data: Data, rows: Flags) -> Data:
    if not (rows & valid_rows(data.array)).any():
        return data
    return Data(data.array.take(pa.array(np.arange(len(rows)), mask=rows)), data.schema)


@contextmanager
def _naming(column: str) -> Iterator[None]:
    try:
        yield
    except Rejected as rejected:
        reasons = [f"column {column}: {text}" for text in rejected.reasons]
        raise Rejected(rejected.rows, reasons or rejected.reason) from None

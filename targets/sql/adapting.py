"""The changes that values undergo on purpose, before they are fitted to a column."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.changes import Table, unit_of
from tailrace.core.errors import Rejected
from tailrace.targets.sql.stored import Type
from tailrace.targets.sql.texts import flags, infinite, plain, ticks


def adapted(
    table: Table, field: pa.Field, values: pa.Array, kind: Type, on_rounding: Callable[[], None]
) -> pa.Array:
    if kind.family == "integer" and (nanos := unit_of(field)):
        return counted(values, nanos)
    is_time_in_key = field.name in table.key and pa.types.is_timestamp(field.type)
    if table.appends and is_time_in_key and kind.family == "timestamp":
        # Or a row that Yandex has stored already would not be known again.
        if not (nearest := to_nearest(values, kind)).equals(values):
            on_rounding()
        return nearest
    return legible(values, kind) if table.holds_bad_rows else values


def legible(values: pa.Array, kind: Type) -> pa.Array:
    """For a fallback table, which should refuse nothing.

    NUL becomes its symbol, U+2400, and bytes that are not UTF-8 become `\\xff` and the like.
    """
    if pa.types.is_binary(values.type) and kind.family == "text":
        rows = values.to_pylist()
        texts = [None if row is None else row.decode(errors="backslashreplace") for row in rows]
        values = pa.array(texts, pa.string())
    if kind.holds_nul or not pa.types.is_string(plain(values).type):
        return values
    text = pc.replace_substring(plain(values), "\0", "\u2400")
    if not isinstance(values, pa.ExtensionArray):
        return text
    # Escaped backslashes are put out of the way, so that every one left starts an escape.
    for old, new in (("\\\\", "\0"), ("\\u0000", "\\u2400"), ("\0", "\\\\")):
        text = pc.replace_substring(text, old, new)
    return pa.ExtensionArray.from_storage(values.type, text)


def counted(times: pa.Array, nanos: int) -> pa.Array:
    """Times as the integers that the source wrote, in units of `nanos`."""
    if (endless := infinite(times)).any():
        raise Rejected(np.flatnonzero(endless).tolist(), "an integer column cannot hold infinity")
    counts = ticks(times) * 1000 if nanos == 1 else ticks(times) // (nanos // 1000)
    return pa.array(counts, mask=flags(times.is_null()))


def to_nearest(times: pa.Array, kind: Type) -> pa.Array:
    """Timestamps as the server would round them for this column."""
    unit = 10 ** (6 - (6 if kind.scale is None else kind.scale))
    if unit == 1:
        return times
    counts = (ticks(times) + unit // 2) // unit * unit
    return pa.array(counts, times.type, mask=flags(times.is_null()))

"""Whole batches in the types of a database that takes typed values, and not their text."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.changes import Changes, Table, unit_of
from tailrace.core.columns import among
from tailrace.targets.sql.adapting import counted, legible
from tailrace.targets.sql.fitting import Fitting
from tailrace.targets.sql.stored import DAY, Column, Type
from tailrace.targets.sql.texts import flags, plain

INSTANT = pa.timestamp("us", "UTC")
UUID_PATTERN = "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"
#: The days of YDB's and YTsaurus's times: from 1970 to 2105, and from 144169 BC to 148107 AD.
UNSIGNED_DAYS, SIGNED_DAYS = (0, 49_673), (-53_375_809, 53_375_808)


@dataclass(frozen=True, slots=True)
class Holder:
    """What a column of a database can hold."""

    type: Type
    #: What its values are sent as.
    arrow: pa.DataType
    nullable: bool = False
    pattern: str | None = None
    max_bytes: int | None = None
    #: For a list.
    item: "Holder | None" = None

    @property
    def name(self) -> str:
        return self.type.name


def number(name: str, arrow: pa.DataType) -> Holder:
    """A boolean, an integer, a float or a decimal."""
    if pa.types.is_decimal(arrow):
        digits = {"size": arrow.precision, "scale": arrow.scale}
        return Holder(Type("decimal", name, **digits, holds_infinity=False), arrow)
    if pa.types.is_integer(arrow):
        limits = np.iinfo(str(arrow))
        return Holder(Type("integer", name, arrow, (limits.min, limits.max)), arrow)
    return Holder(Type("boolean" if arrow == pa.bool_() else "float", name, arrow), arrow)


def date(name: str, days: tuple[int, int]) -> Holder:
    """`days` since 1970 are its first, and the one after its last."""
    bounds = days[0], days[1] - 1
    return Holder(Type("date", name, bounds=bounds, holds_infinity=False), pa.date32())


def timestamp(name: str, days: tuple[int, int], digits: int) -> Holder:
    bounds = days[0] * DAY, days[1] * DAY - 1
    kind = Type("timestamp", name, bounds=bounds, scale=min(digits, 6), holds_infinity=False)
    return Holder(kind, INSTANT)


def held_columns(
    changes: Changes, holders: Mapping[str, Holder], on_rounding: Callable[[str], None]
) -> dict[str, pa.Array]:
    """Each column as its holder's type. Raises `Rejected`.

    What is kept, and all but the key of a deleted row, is null.
    """
    columns = {}
    for field, values in zip(changes.rows.schema, changes.rows.columns, strict=True):
        name, is_key = field.name, field.name in changes.table.key
        holder, unused = holders[name], changes.kept.get(name, np.False_)
        if changes.deletes is not None and not is_key:
            unused = unused | changes.deletes
            values = values.take(pa.array(np.arange(len(values)), mask=changes.deletes))
        if values.null_count and not holder.nullable:
            nulls = flags(values.is_null()) & ~unused
            Fitting(Column(name, holder.type), None).refuse(nulls, "null")
        columns[name] = held_column(changes.table, field, values, holder, on_rounding)
    return columns


def held_column(
    table: Table,
    field: pa.Field,
    values: pa.Array,
    holder: Holder,
    on_rounding: Callable[[str], None],
) -> pa.Array:
    """Raises `Rejected`, but not for null."""
    if holder.type.family == "integer" and (nanos := unit_of(field)):
        values = counted(values, nanos)
    elif table.holds_bad_rows:
        values = legible(values, holder.type)
    # Cutting the time of a key would merge rows, unless the key holds their source too.
    is_exact = field.name in table.key and not table.appends
    rounds = None if is_exact else partial(on_rounding, field.name)
    return _held(values, holder, Fitting(Column(field.name, holder.type), rounds))


def plain_values(array: pa.Array, holder: Holder) -> list[Any]:
    """With a date as days, and a timestamp in its column's unit, since 1970."""
    if pa.types.is_date(array.type):
        array = array.view(pa.int32())
    elif array.type == INSTANT:
        array = pc.divide(array.view(pa.int64()), 10 ** (6 - (holder.type.scale or 0)))
    return array.to_pylist()


def _held(values: pa.Array, holder: Holder, fitting: Fitting) -> pa.Array:
    if holder.item:
        return _held_lists(values, holder.item, fitting)
    if values.null_count == len(values):
        return pa.nulls(len(values), holder.arrow)
    held = plain(fitting.fit(values, holder.type))
    if holder.pattern:
        fitting.refuse(flags(pc.invert(pc.match_substring_regex(held, holder.pattern))), "the text")
    if holder.max_bytes and held.nbytes > holder.max_bytes:
        fitting.refuse(flags(pc.greater(pc.binary_length(held), holder.max_bytes)), "so many bytes")
    if pa.types.is_decimal(holder.arrow):
        held = held.cast(pa.string())
    return held.cast(holder.arrow)


def _held_lists(values: pa.Array, item: Holder, fitting: Fitting) -> pa.Array:
    """Null becomes an empty list."""
    if not pa.types.is_list(values.type):
        fitting.refuse(flags(values.is_valid()), "what is not a list")
        values = pa.nulls(len(values), pa.list_(item.arrow))
    items, lengths = values.flatten(), pc.list_value_length(values).fill_null(0).to_numpy()
    with among(np.repeat(np.arange(len(values)), lengths)):
        if not item.nullable:
            fitting.refuse(flags(items.is_null()), "a list with null in it")
        items = _held(items, item, fitting)
    return pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), items)

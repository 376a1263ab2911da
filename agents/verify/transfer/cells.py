"""Fingerprints of single values, as a table would hold them."""

import numpy as np
import pyarrow as pa

from tailrace.agents.verify.prints import Prints, of_column, of_rows, salted
from tailrace.core.errors import Rejected
from tailrace.core.kernels import column_of
from tailrace.core.schemas import JSON
from tailrace.formats.json.strings import gather
from tailrace.formats.json.syntax import compact
from tailrace.formats.json.values import ARRAY, NUMBER, OBJECT, Values, unreplaced
from tailrace.targets.sql.texts import plain_numbers
from tailrace.targets.transfer.readback import Shelf


def of_values(values: pa.Array) -> Prints:
    """Null is 0."""
    if values.type != JSON:
        return of_column(values)
    text = compact(values.storage)[0]
    return _of_json(Values.of(text)) * np.asarray(text.is_valid())


def of_held(shelf: Shelf, field: pa.Field, values: pa.Array) -> Prints:
    """A value that the column cannot hold is like none that it can."""
    try:
        return of_values(shelf.held(field, values))
    except Rejected as rejected:
        rest = np.delete(np.arange(len(values)), rejected.rows)
    prints = salted(of_column(values), "unfit")
    # A rejection may name no row, or only some.
    for rows in filter(len, np.array_split(rest, 2)) if len(values) > 1 else ():
        prints[rows] = of_held(shelf, field, values.take(rows))
    return prints


def _of_json(values: Values) -> Prints:
    """The order of members, escapes and the spelling of numbers do not count.

    It goes level by level, as JSON may be nested deeper than Python's stack.
    """
    levels = []
    while len(values):
        members, elements = values.split(OBJECT), values.split(ARRAY)
        names = _of_texts(members.names(np.arange(len(members.values))))
        codes = pa.array(names).dictionary_encode().indices.to_numpy()
        starts = np.repeat(elements.offsets[:-1], np.diff(elements.offsets))
        places = (np.arange(len(starts)) - starts).astype(np.uint64)
        counts = np.append(unreplaced(members.offsets, codes), np.ones(len(places), np.bool_))
        bounds = members.offsets, elements.offsets + len(names)
        levels.append((_of_leaves(values), np.append(names, places), counts, bounds))
        inner = ((each.starts, each.ends, each.kinds) for each in (members.values, elements.values))
        values = Values(values.data, *map(np.concatenate, zip(*inner, strict=True)))
    prints = np.empty(0, np.uint64)
    for own, labels, counts, bounds in reversed(levels):
        items = of_rows({"label": labels, "value": prints}) * counts
        sums = np.append(np.uint64(0), items.cumsum())
        prints = own + np.diff(sums[bounds[0]]) + np.diff(sums[bounds[1]])
    return prints


def _of_leaves(values: Values) -> Prints:
    """Of an object or an array, only its kind."""
    texts = np.zeros(len(values), np.uint64)
    is_number = values.kinds == NUMBER
    others = np.flatnonzero(~is_number & (values.kinds != OBJECT) & (values.kinds != ARRAY))
    texts[others] = _of_texts(values.take(others))
    if len(numbers := np.flatnonzero(is_number)):
        texts[numbers] = of_column(plain_numbers(values.take(numbers).text("a number")))
    return of_rows({"kind": values.kinds, "text": texts})


def _of_texts(values: Values) -> Prints:
    data, bounds, _ = gather(values.data, values.starts, values.ends, values.kinds)
    return of_column(column_of(pa.binary(), data, bounds, np.ones(len(values), np.bool_)))

"""Objects' members by name. A column that is first routed and then typed is split only once."""

import weakref
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from tailrace.core.kernels import Int32s
from tailrace.formats.json.values import OBJECT, Items, Values


class Members(NamedTuple):
    items: Items
    names: list[str]
    #: For each item, an index into `names`.
    codes: Int32s

    @classmethod
    def of(cls, objects: Values) -> "Members":
        items = objects.split(OBJECT)
        return cls(items, *items.distinct_names())


#: By the id of a living column.
_kept: dict[int, Members] = {}


def kept_members(column: pa.Array) -> Members | None:
    """Those that `extract` found in this very column, once."""
    return _kept.pop(id(column), None)


def extract(values: pa.Array, path: Sequence[str]) -> pa.Array:
    """The member at a path in each row of a `JSON` column, as strings; null where there is none.

    Strings are unescaped, and other values are their JSON text. Raises `Rejected`.
    """
    found = Values.of(values)
    for depth, step in enumerate(path):
        items, names, codes = members = Members.of(found)
        if not depth:
            _kept[id(values)] = members
            weakref.finalize(values, _kept.pop, id(values), None)
        [found] = items.columns(codes, [0 if name == step else -1 for name in names], 1)
    return found.text(".".join(path))

"""A table as the database has it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

import pyarrow as pa

#: The server itself reads the text of an `other`, such as a UUID or an enum.
Family = Literal[
    "boolean", "integer", "float", "decimal", "text", "binary", "json",
    "date", "time", "timestamp", "list", "other",
]  # fmt: skip

DAY = 86_400_000_000


def micros(moment: datetime) -> int:
    return (moment - datetime(1970, 1, 1)) // timedelta(microseconds=1)


YEARS_1_TO_9999 = (micros(datetime.min), micros(datetime.max))


@dataclass(frozen=True, slots=True)
class Type:
    """What a column holds unchanged."""

    family: Family
    #: As SQL names it.
    name: str
    #: Of an integer or a float.
    arrow: pa.DataType | None = None
    #: Of an integer, or of a date or a timestamp in its own unit since 1970.
    bounds: tuple[int, int] | None = None
    #: The most characters of a text, bytes of a binary, or digits of a number.
    size: int | None = None
    #: Digits after the point, of a number or of seconds.
    scale: int | None = None
    #: Shorter values would be padded, so a text cannot end in a space.
    is_fixed: bool = False
    holds_infinity: bool = True
    holds_nul: bool = True
    #: JSON's numbers become 64-bit integers or doubles.
    rounds_numbers: bool = False
    element: "Type | None" = None
    #: Of an enum.
    members: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    type: Type
    is_nullable: bool = True
    #: An insert must give it a value.
    is_required: bool = False
    #: The server computes it, and takes no value.
    is_computed: bool = False
    #: Its collation takes some different texts for equal.
    is_loose: bool = False


@dataclass(frozen=True, slots=True)
class Stored:
    #: Quoted.
    name: str
    #: By name, as the session folds it.
    columns: Mapping[str, Column]
    #: The columns of each unique index, the primary key first.
    keys: Sequence[frozenset[str]]
    #: Rows may go straight in: no rule, row security or partial unique index is in the way.
    is_plain: bool = True

    def unique_key(self, own: frozenset[str], usable: Collection[str]) -> frozenset[str] | None:
        """The index by which rows replace each other. `own` is the records' key."""
        keys = sorted(self.keys, key=lambda key: (key != own, not key <= own))
        return next((key for key in keys if key.issubset(usable)), None)


def quoted(*names: str) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)

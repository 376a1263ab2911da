"""One way to reach the fields of a key or value, whether or not it has a schema."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from tailrace.config.keys import Settings
from tailrace.core.columns import Data, among
from tailrace.core.kernels import Flags
from tailrace.core.parts import Part
from tailrace.core.schemas import JSON, Schema
from tailrace.formats.json.faults import refuse
from tailrace.formats.json.values import NULL, Values
from tailrace.formats.transforms import Transform
from tailrace.formats.transforms.checks import naming
from tailrace.formats.transforms.members import Members, Unjoined
from tailrace.formats.transforms.structs import Struct
from tailrace.formats.typed.nesting import valid_rows
from tailrace.formats.typed.render import to_json

#: Both have `present`, `has`, `get`, `put`, `add`, `rename` and `close`.
Fields = Members | Struct
Side = Literal["key", "value"]

_NO_FIELDS = Schema("struct")


def fields_of(data: Data, defaults: bool) -> Fields:
    return Members.of(data) if data.schema.type == "json" else Struct(data, defaults)


def no_fields(like: Data) -> Fields:
    """An empty object for each row of a column: a struct if that has a schema."""
    if like.schema.type == "json":
        return Members(Data(pa.ExtensionArray.from_storage(JSON, pa.repeat("{}", len(like)))))
    return Struct(Data(pa.repeat(pa.scalar({}, _NO_FIELDS.arrow), len(like)), _NO_FIELDS), False)


def nulls(data: Data) -> Flags:
    if isinstance(data, Unjoined):
        return ~data.members.present
    if data.schema.type == "json":
        return Values.of(data.array).kinds == NULL
    return ~valid_rows(data.array)


def require_values(data: Data) -> None:
    refuse(nulls(data), "expected an object, but got null: skip such records with a predicate")


def opened(data: Data) -> Data:
    """The same objects, split if they are JSON, so that reading many fields splits them once."""
    return Members.of(data).close() if data.schema.type == "json" else data


def field_at(data: Data, steps: Sequence[str], defaults: bool) -> Data:
    """The field at the end of a path. Those on the way take their defaults in any case."""
    for depth, step in enumerate(steps):
        with naming(".".join(steps[:depth]) if depth else None):
            data = fields_of(data, defaults or depth < len(steps) - 1).get(step)
    return data


def member_for(objects: Data, column: Data) -> Data:
    """A column to put into objects: if they have no schema, as JSON with no note of its type."""
    is_ready = objects.schema.type != "json" or column.schema.type == "json"
    return column if is_ready else Data(to_json(column))


def passing_nulls(
    apply: Callable[[Any, Part], list[Part]], side: Side = "value"
) -> Callable[[Any, Part], list[Part]]:
    """Show a transform only the records that are not null, and leave the others as they are."""

    def around(config: Settings, part: Part) -> list[Part]:
        if not (null := nulls(getattr(part, side))).any():
            return apply(config, part)
        if not len(rows := np.flatnonzero(~null)):
            return [part]
        with among(rows):
            return [*apply(config, part.take(rows)), part.take(np.flatnonzero(null))]

    return around


def key_and_value(
    settings: type[Settings], edit: Callable[[Any, Data, Part], Data], *, skips_nulls: bool = False
) -> tuple[Transform, Transform]:
    """The two forms of a transform that changes one column.

    With `skips_nulls`, a null keeps its schema, and `edit` has only to leave JSON's nulls alone.
    """

    def form(side: Side) -> Transform:
        def change(config: Settings, part: Part) -> Part:
            changes: dict[str, Any] = {side: edit(config, getattr(part, side), part)}
            return replace(part, **changes)

        def change_values(config: Settings, part: Part) -> Part | list[Part]:
            data = getattr(part, side)
            if data.schema.type == "json" or not data.array.null_count:
                return change(config, part)
            return passing_nulls(lambda *some: [change(*some)], side)(config, part)

        return Transform(settings, change_values if skips_nulls else change, {side}, {side})

    return form("key"), form("value")

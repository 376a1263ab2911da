"""Which field a member's name stands for."""

from collections.abc import Iterable, Sequence

import orjson
import pyarrow as pa

_ALIASES = b"tailrace:aliases"


def with_aliases(field: pa.Field, names: Iterable[str]) -> pa.Field:
    """A field that members of these names fill too."""
    if others := [name for name in names if name != field.name]:
        return field.with_metadata({**(field.metadata or {}), _ALIASES: orjson.dumps(others)})
    return field


def spellings(field: pa.Field) -> list[str]:
    aliases = (field.metadata or {}).get(_ALIASES)
    return [field.name, *orjson.loads(aliases)] if aliases else [field.name]


def match(
    names: Sequence[str], fields: Sequence[Sequence[str]], *, case_insensitive: bool
) -> list[int]:
    """For each name, the index of its field or -1. A field is its own name, then its aliases.

    A field's own name beats another's alias, and an exact match beats one in another case.
    """
    exact = {alias: index for index, field in enumerate(fields) for alias in field[1:]}
    own = {field[0]: index for index, field in enumerate(fields)}
    folded = {}
    if case_insensitive:
        folded = {name.lower(): index for each in (exact, own) for name, index in each.items()}
    exact |= own
    return [exact.get(name, folded.get(name.lower(), -1)) for name in names]


def types_in(
    fields: Sequence[pa.Field], names: Sequence[str], *, case_insensitive: bool
) -> list[pa.DataType | None]:
    """The type of the field that each name stands for, if any."""
    found = match(names, [*map(spellings, fields)], case_insensitive=case_insensitive)
    return [fields[index].type if index >= 0 else None for index in found]


def fields_in(kind: pa.DataType | None) -> list[pa.Field]:
    return list(kind) if kind is not None and pa.types.is_struct(kind) else []


def item_in(kind: pa.DataType | None) -> pa.DataType | None:
    """The type of a map's values or of a list's elements."""
    return getattr(kind, "item_type", getattr(kind, "value_type", None))

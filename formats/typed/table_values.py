"""Looking into values that are bound for a table: their fields, and their JSON."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.columns import Data
from tailrace.core.kernels import Flags
from tailrace.core.schemas import JSON, SCHEMALESS, Schema
from tailrace.formats.json import quote
from tailrace.formats.json.faults import Faults, in_parents
from tailrace.formats.json.names import match
from tailrace.formats.json.values import NULL, OBJECT, Values
from tailrace.formats.typed.decimals import scale_of
from tailrace.formats.typed.nesting import is_instant, items, nested, valid_rows
from tailrace.formats.typed.read import from_json
from tailrace.formats.typed.render import to_json
from tailrace.formats.typed.text import java_text


def has_fields(schema: Schema) -> bool:
    """A struct, or JSON in which a transform has given some members a type."""
    return not is_instant(schema) and (schema.type == "struct" or bool(schema.fields))


def has_value(data: Data) -> Flags:
    if data.schema.type == "json":
        return Values.of(data.array).kinds != NULL
    return valid_rows(data.array)


def fields_of(data: Data, *, case_insensitive: bool = False) -> list[tuple[str, Data]]:
    """The fields that the schema lists, null where their parent is. Raises `Rejected`."""
    fields = data.schema.fields
    if data.schema.type == "struct":
        children = zip(fields, data.array.flatten(), strict=True)
        return [(name, Data(child, schema)) for (name, schema), child in children]
    members = Values.of(data.array).split(OBJECT)
    names, codes = members.distinct_names()
    targets = match(names, [[name] for name, _ in fields], case_insensitive=case_insensitive)
    columns = members.columns(codes, targets, len(fields))
    found, faults = [], Faults()
    for (name, note), values in zip(fields, columns, strict=True):
        schema = replace(note, optional=True)
        with faults:
            array = from_json(values.json(), schema, null_takes_default=False)
            found.append((name, Data(array, schema)))
    faults.check()
    return found


def descend(data: Data, path: Sequence[str]) -> tuple[Data, Sequence[str]]:
    """Follow a path as far as schemas list its steps. Returns what is there, and the rest."""
    while path and has_fields(data.schema) and path[0] in dict(data.schema.fields):
        data, path = dict(fields_of(data))[path[0]], path[1:]
    return data, path


def holds_decimal(schema: Schema) -> bool:
    inner = [schema.keys, schema.values, *(field for _, field in schema.fields)]
    return scale_of(schema) is not None or any(each and holds_decimal(each) for each in inner)


def readable_json(data: Data) -> pa.Array:
    """As `to_json`, but with a schema's decimals as numbers, not base64. Raises `Rejected`."""
    return to_json(_with_numbers(data))


def as_member(name: str, values: pa.Array) -> pa.Array:
    """An object for each row of a `JSON` column, with the row as its one member."""
    opening = "{" + quote(pa.array([name]))[0].as_py() + ":"
    text = pc.binary_join_element_wise(opening, values.storage.fill_null("null"), "}", "")
    return pa.ExtensionArray.from_storage(JSON, text)


def entries_of(data: Data) -> tuple[np.ndarray, list[Data]]:
    """Offsets, and the elements of lists or the keys and values of maps."""
    offsets, inner = items(data.array)
    keys, values = data.schema.keys, data.schema.values
    if keys:
        return offsets, [Data(inner.field(0), keys), Data(inner.field(1), values)]
    return offsets, [Data(inner, values)]


def _with_numbers(data: Data) -> Data:
    schema, offsets = data.schema, None
    if schema.type == "json" or not holds_decimal(schema):
        return data
    if schema.type == "bytes":
        return Data(pa.ExtensionArray.from_storage(JSON, java_text(data)), SCHEMALESS)
    if schema.type == "struct":
        fields = [(name, _with_numbers(field)) for name, field in fields_of(data)]
        children = [field for _, field in fields]
        schema = replace(schema, fields=tuple((name, field.schema) for name, field in fields))
    else:
        offsets, children = entries_of(data)
        with in_parents(offsets):
            children = [_with_numbers(child) for child in children]
        keys = children[0].schema if schema.keys else None
        schema = replace(schema, keys=keys, values=children[-1].schema)
    arrays = [child.array for child in children]
    return Data(nested(schema.arrow, valid_rows(data.array), arrays, offsets), schema)

"""Editing the fields of structs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa

from tailrace.core.columns import Data
from tailrace.core.errors import Rejected
from tailrace.core.schemas import JSON, Schema
from tailrace.formats.json.faults import Budget, refuse
from tailrace.formats.transforms.checks import refuse_all
from tailrace.formats.typed.nesting import nested, valid_rows
from tailrace.formats.typed.read import from_json
from tailrace.formats.typed.render import to_json


class Struct:
    """A column of structs and nulls. With `defaults`, a null field reads as its default."""

    def __init__(self, data: Data, defaults: bool, budget: Budget | None = None) -> None:
        if data.schema.type != "struct":
            refuse_all(data, f"expected a struct, but the schema's type is {data.schema.type}")
        self.present = valid_rows(data.array)
        self._schema = data.schema
        self._budget = budget or Budget(data.array.get_total_buffer_size())
        self._fields = {
            name: Data(array, schema)
            for (name, schema), array in zip(data.schema.fields, data.array.flatten(), strict=True)
        }
        if defaults:
            for name in self._fields:
                self.fill(name)

    def has(self, name: str) -> bool:
        return name in self._fields

    def get(self, name: str) -> Data:
        if name not in self._fields:
            refuse_all(self.present, f"the schema has no field {name}")
        return self._fields[name]

    def fill(self, name: str) -> None:
        """Give a field its default wherever it is null."""
        array, schema = self._fields[name].array, self._fields[name].schema
        if schema.default is not None and array.null_count:
            missing = self.present & ~valid_rows(array)
            self._budget.charge(int(missing.sum()) * len(schema.default))
            places = np.where(missing, len(array), np.arange(len(array)))
            filled = pa.concat_arrays([array, default_of(schema, len(array)).array]).take(places)
            self._fields[name] = Data(filled, schema)

    def put(self, name: str, data: Data) -> None:
        if not name:
            refuse_all(data, "a struct's field cannot have an empty name")
        if not data.schema.optional and data.array.null_count:
            refuse(self.present & ~valid_rows(data.array), f"field {name} is required, but null")
        self._fields[name] = data

    def add(self, name: str, data: Data) -> None:
        if name in self._fields:
            refuse_all(data, f"the schema would have two fields named {name}")
        self.put(name, data)

    def rename(self, new_name: Callable[[str], str | None]) -> None:
        """None drops a field."""
        fields, self._fields = self._fields, {}
        for name, data in fields.items():
            if (new := new_name(name)) is not None:
                self.add(new, data)

    def close(self, schema: Schema | None = None) -> Data:
        """The edited column, with all but the fields of `schema`.

        As in Connect, a struct that is built anew is otherwise required and has no default.
        """
        fields = tuple((name, data.schema) for name, data in self._fields.items())
        schema = _with_fields(schema or self._schema, fields, rebuilt=schema is None)
        children = [data.array for data in self._fields.values()]
        return Data(nested(schema.arrow, self.present, children), schema)


@lru_cache(256)
def _with_fields(schema: Schema, fields: tuple[tuple[str, Schema], ...], rebuilt: bool) -> Schema:
    schema = replace(schema, fields=fields)
    return replace(schema, optional=False, default=None) if rebuilt else schema


@lru_cache(1024)
def _default(schema: Schema) -> Data:
    text = pa.ExtensionArray.from_storage(JSON, pa.array([schema.default], pa.string()))
    return Data(from_json(text, schema, null_takes_default=False), schema)


@contextmanager
def _in_default(rows: int) -> Iterator[None]:
    """If a schema's default is at fault, so are all the rows of its column."""
    try:
        yield
    except Rejected as error:
        refuse_all(range(rows), f"in the schema's default, {error.reason}")


def default_of(schema: Schema, rows: int) -> Data:
    """The default of a column with that many rows, as one row."""
    with _in_default(rows):
        return _default(schema)


def default_text(default: Data, rows: int) -> str | None:
    """The reverse of `default_of`."""
    with _in_default(rows):
        return to_json(default)[0].as_py()


def converted_default(data: Data, convert: Callable[[Data], Data]) -> str | None:
    """What becomes of the default of a column's schema."""
    if data.schema.default is None:
        return None
    default = default_of(data.schema, len(data))
    with _in_default(len(data)):
        converted = convert(Data(default.array, replace(data.schema, default=None)))
    return default_text(converted, len(data))

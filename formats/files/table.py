"""Records as the rows of a file that has a schema, laid out as Aiven's sinks lay them out.

| Field             | Column                                                                   |
|-------------------|--------------------------------------------------------------------------|
| key, value        | Its own schema. With none it is `SCHEMALESS`: optional JSON text         |
| offset, timestamp | A required int64, which is -1 where the record has none                  |
| headers           | A map from names to optional bytes or text. The last of each name counts |

A null whose schema is missing or allows none is `SCHEMALESS` too. So tombstones share files with
JSON that has no schema, and otherwise share one shape among themselves.

With no envelope, a required struct is the row. All else, tombstones too, is a row of one column.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from tailrace.config.connector import Column
from tailrace.core import headers
from tailrace.core.columns import Data, Mixed, Rows, among, interleave
from tailrace.core.records import Records
from tailrace.core.schemas import JSON, OPTIONAL_BYTES, OPTIONAL_STRING, SCHEMALESS, Schema
from tailrace.formats.files.base import Shapes
from tailrace.formats.files.text import columns_of
from tailrace.formats.json.faults import Faults, in_parents
from tailrace.formats.json.values import Values
from tailrace.formats.lines import Field, header_names, shown_offsets
from tailrace.formats.typed.nesting import is_instant, nested, valid_rows

CONVERTERS: dict[Column, str] = {"key": "string", "value": "json", "header": "bytes"}
LONG = Schema("int64")
TEXT_HEADERS = Schema("map", keys=Schema("string"), values=OPTIONAL_STRING)
BINARY_HEADERS = replace(TEXT_HEADERS, values=OPTIONAL_BYTES)
CACHED_SCHEMAS = 128


@dataclass(frozen=True)
class Table:
    """Its records have keys and values of the form "typed"."""

    fields: Sequence[Field]
    #: False needs just one field.
    envelope: bool
    #: Of the row's schema, unless that is the record's own struct.
    name: str = "connector_records"
    #: With no envelope, whether an optional struct is the row too.
    opens_optional: bool = False

    def converters(self) -> Mapping[Column, str]:
        return {column: CONVERTERS[column] for column in columns_of(self.fields)}

    def shapes(self, records: Records, check: Callable[[Data], object] | None = None) -> Shapes:
        """Raises `Rejected`. So may `check`, which sees the keys and the values, by schema."""
        shapes, faults = Shapes(np.zeros(len(records), np.int64), [""]), Faults()
        for field in dict.fromkeys(self.fields):
            if field == "headers" and _header_type(records.headers) == JSON:
                with faults:
                    _header_map(records.headers)
            elif field in ("key", "value"):
                own = np.empty(len(records), np.int64)
                numbers: dict[str, int] = {}
                for rows, data in self._groups(getattr(records, field)):
                    own[rows] = numbers.setdefault(_fingerprint(data.schema), len(numbers))
                    if check:
                        with faults, among(rows):
                            check(data)
                shapes = _crossed(shapes, Shapes(own, list(numbers)))
        faults.check()
        return shapes

    def rows(self, records: Records) -> Data:
        """One or more records of one shape, as structs that are never null."""
        schema, columns = self.columns(records)
        return Data(nested(schema.arrow, np.ones(len(records), np.bool_), columns), schema)

    def columns(self, records: Records) -> tuple[Schema, list[pa.Array]]:
        """The same, as the row's schema and an array for each of its fields."""
        columns = {field: self._column(field, records) for field in self.fields}
        if self._is_row((first := columns[self.fields[0]]).schema):
            return replace(first.schema, optional=False), first.array.flatten()
        fields = tuple((field, data.schema) for field, data in columns.items())
        schema = Schema("struct", name=self.name, fields=fields)
        return schema, [data.array for data in columns.values()]

    def _is_row(self, schema: Schema) -> bool:
        if self.envelope or schema.type != "struct" or not schema.fields or is_instant(schema):
            return False
        return self.opens_optional or not schema.optional

    def _column(self, field: Field, records: Records) -> Data:
        match field:
            case "offset":
                return Data(pa.array(shown_offsets(records)), LONG)
            case "timestamp":
                return Data(pa.array(records.timestamps), LONG)
            case "headers":
                return _header_map(records.headers)
        rows, groups = zip(*self._groups(getattr(records, field)), strict=True)
        schema = groups[0].schema
        return Data(interleave(schema.arrow, rows, [data.array for data in groups]), schema)

    def _groups(self, column: Mixed) -> Iterator[tuple[Rows, Data]]:
        for rows, data in column.groups:
            schema, array = data.schema, data.array
            if schema.type == "json":
                yield rows, Data(array)
            elif array.null_count and (not schema.optional or self._is_row(schema)):
                valid = valid_rows(array)
                yield rows[~valid], Data(pa.nulls(array.null_count, JSON), SCHEMALESS)
                if valid.any():
                    yield rows[valid], data.take(np.flatnonzero(valid))
            else:
                yield rows, data


def _crossed(first: Shapes, second: Shapes) -> Shapes:
    """A shape for each pair that some row has."""
    width, codes = len(second.names), first.codes * len(second.names) + second.codes
    pairs: Sequence[int] = range(len(first.names) * width)
    if width > 1 and len(first.names) > 1:
        found, codes = np.unique(codes, return_inverse=True)
        pairs = found.tolist()
    return Shapes(codes, [first.names[p // width] + second.names[p % width] for p in pairs])


@lru_cache(CACHED_SCHEMAS)
def _fingerprint(schema: Schema) -> str:
    """Unfinished uploads are announced by it, so it must be the same in every release."""
    return blake2b(orjson.dumps(_outline(schema)), digest_size=12).hexdigest()


def _outline(schema: Schema | None) -> Any:
    return schema and [
        *(schema.type, schema.optional),
        ascii((schema.name, schema.version, schema.doc, schema.parameters, schema.default)),
        [(ascii(name), _outline(field)) for name, field in schema.fields],
        *map(_outline, (schema.keys, schema.values)),
    ]


def _header_type(column: pa.Array) -> pa.DataType:
    return column.type.value_type.field("value").type


def _header_map(column: pa.Array) -> Data:
    """A header whose type was guessed is text again. Raises `Rejected`."""
    schema = BINARY_HEADERS if _header_type(column) == pa.binary() else TEXT_HEADERS
    bounds, names, values = headers.opened(column)
    names = header_names(names)
    if values.type == JSON:
        with in_parents(bounds):
            values = Values.of(values).text("a header") if len(values) else values.storage
    if len(names) > 1 and np.diff(bounds).max() > 1:
        codes = names.dictionary_encode().indices.to_numpy()
        pairs = headers.owners(bounds) * len(names) + codes
        order = np.argsort(pairs, kind="stable")
        if len(overridden := order[:-1][np.diff(pairs[order]) == 0]):
            kept = np.ones(len(names), np.bool_)
            kept[overridden] = False
            bounds = np.append(0, np.cumsum(kept))[bounds].astype(np.int32)
            names, values = names.filter(kept), values.filter(kept)
    valid = np.ones(len(column), np.bool_)
    return Data(nested(schema.arrow, valid, [names, values], bounds), schema)

"""Files of values alone, each followed by a separator, as Confluent's sink writes them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.config.connector import Column, Form
from tailrace.core.columns import Data
from tailrace.core.kernels import spans
from tailrace.core.records import Records
from tailrace.core.schemas import JSON, Schema
from tailrace.formats.compression import Codec, Compressor
from tailrace.formats.files.base import Encoder, FileFormat, Lines
from tailrace.formats.forms import json_bytes
from tailrace.formats.json.faults import in_parents
from tailrace.formats.lines import JsonLines
from tailrace.formats.typed import decimals
from tailrace.formats.typed.nesting import items, nested, valid_rows
from tailrace.formats.typed.render import to_json


@dataclass(frozen=True)
class ByteValues(FileFormat):
    """A tombstone is a separator alone."""

    codec: Codec
    separator: bytes

    def open(self) -> Encoder:
        return _ValueFile(self)

    def converters(self) -> Mapping[Column, str]:
        return {"value": "bytes"}

    def form(self, column: Column) -> Form:
        return "bytes"

    def joined(self, records: Records) -> memoryview:
        """With separators between the values, but none after the last."""
        values = json_bytes(records.value) if records.value.type == JSON else records.value
        values = values.view(pa.binary()).fill_null(b"")
        data, bounds, _ = spans(
            pc.binary_join(pa.ListArray.from_arrays([0, len(values)], values), self.separator)
        )
        return data[bounds[0] : bounds[1]].data


@dataclass(frozen=True)
class JsonValues(FileFormat):
    codec: Codec
    #: Whether decimals are numbers, and not base64.
    numeric_decimals: bool = False

    separator = b"\n"

    def open(self) -> Encoder:
        return _ValueFile(self)

    def converters(self) -> Mapping[Column, str]:
        return {"value": "json"}

    def form(self, column: Column) -> Form:
        return "typed" if self.numeric_decimals else "json"

    def as_lines(self) -> Lines:
        return Lines(self.codec.suffix, 0)

    def shapes(self, records: Records) -> None:
        self._with_json(records)

    def joined(self, records: Records) -> memoryview:
        lines = JsonLines(("value",), envelope=False)
        return lines.encode(self._with_json(records), starts_file=True)

    def _with_json(self, records: Records) -> Records:
        """Raises `Rejected`."""
        if not self.numeric_decimals:
            return records
        texts = records.value.join(JSON, lambda data: to_json(_with_numbers(data)))
        return replace(records, value=texts)


class _ValueFile:
    def __init__(self, files: ByteValues | JsonValues) -> None:
        self._files = files
        self._compressor = Compressor(files.codec)
        self.output = self._compressor.output

    @property
    def nbytes(self) -> int:
        return self._compressor.nbytes

    def write(self, records: Records) -> None:
        self._compressor.write(self._files.joined(records))
        self._compressor.write(memoryview(self._files.separator))

    def close(self) -> None:
        self._compressor.close()


def _with_numbers(data: Data) -> Data:
    """Each decimal, at any depth, as the JSON text of a number."""
    array, schema = data.array, data.schema
    if (scale := decimals.scale_of(schema)) is not None:
        return Data(pa.ExtensionArray.from_storage(JSON, decimals.to_text(array, scale)))
    offsets = None
    if schema.type == "struct":
        parts = _each(array.flatten(), [field for _, field in schema.fields])
        fields = zip(schema.fields, parts, strict=True)
        schema = replace(schema, fields=tuple((name, part.schema) for (name, _), part in fields))
    elif schema.values:
        offsets, inner = items(array)
        with in_parents(offsets):
            if schema.keys:
                parts = _each(inner.flatten(), [schema.keys, schema.values])
            else:
                parts = _each([inner], [schema.values])
        schema = replace(schema, keys=schema.keys and parts[0].schema, values=parts[-1].schema)
    else:
        return data
    children = [part.array for part in parts]
    return Data(nested(schema.arrow, valid_rows(array), children, offsets), schema)


def _each(arrays: list[pa.Array], schemas: list[Schema]) -> list[Data]:
    return [_with_numbers(Data(*pair)) for pair in zip(arrays, schemas, strict=True)]

"""The files of keys and of headers that Confluent's sink writes beside each file of values."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import pyarrow as pa

from tailrace.config.connector import Column, Form
from tailrace.core import headers
from tailrace.core.columns import Data, Mixed, among
from tailrace.core.records import Records
from tailrace.core.schemas import JSON, OPTIONAL_STRING, Schema
from tailrace.formats.files.base import Encoder, FileFormat, Shapes
from tailrace.formats.json.strings import utf8
from tailrace.formats.json.values import Values
from tailrace.formats.text import base64
from tailrace.formats.typed.render import to_json

HEADER = Schema("struct", fields=(("key", Schema("string")), ("value", OPTIONAL_STRING)))
HEADER_LIST = Schema("array", values=HEADER)


@dataclass(frozen=True)
class SideFiles(FileFormat):
    """A format of values, given another column in their place."""

    column: Literal["key", "header"]
    values: FileFormat

    def open(self) -> Encoder:
        return _SideFile(self)

    def converters(self) -> Mapping[Column, str]:
        return {self.column: "bytes" if self.values.form("value") == "bytes" else "string"}

    def form(self, column: Column) -> Form:
        return self.values.form("value")

    def shapes(self, records: Records) -> Shapes | None:
        return self.values.shapes(self.as_values(records))

    def as_values(self, records: Records) -> Records:
        column: Any = records.key
        if self.column == "header":
            lists = _header_lists(records.headers)
            column = Mixed.of(lists) if self.values.form("value") == "typed" else to_json(lists)
        return replace(records, value=column)


class _SideFile:
    def __init__(self, files: SideFiles) -> None:
        self._files = files
        self._encoder = files.values.open()
        self.output = self._encoder.output

    @property
    def nbytes(self) -> int:
        return self._encoder.nbytes

    def write(self, records: Records) -> None:
        self._encoder.write(self._files.as_values(records))

    def close(self) -> None:
        self._encoder.close()
        self.output = self._encoder.output


def _header_lists(column: pa.Array) -> Data:
    """Each value as text, and bytes in base64. Raises `Rejected`."""
    bounds, names, values = headers.opened(column)
    with among(headers.owners(bounds)):
        names = utf8(names, "a header's name is not UTF-8")
        if not len(values):
            values = pa.array([], pa.string())
        elif values.type == JSON:
            values = Values.of(values).text("a header")
        elif values.type == pa.binary():
            values = base64(values).view(pa.string())
    return Data(headers.closed(bounds, names, values), HEADER_LIST)

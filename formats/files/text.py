"""Files of text, compressed as a whole."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from tailrace.config.connector import Column, Form
from tailrace.core.records import Records
from tailrace.formats.compression import Codec, Compressor
from tailrace.formats.files.base import Encoder, FileFormat, Lines
from tailrace.formats.lines import Csv, Field, JsonLines, LineFormat

COLUMN_OF_FIELD: dict[Field, Column] = {"key": "key", "value": "value", "headers": "header"}
JSON_CONVERTERS: dict[Column, str] = {
    "key": "string",
    "value": "json",
    "header": "org.apache.kafka.connect.storage.SimpleHeaderConverter",
}


def columns_of(fields: Collection[Field]) -> list[Column]:
    return [column for field, column in COLUMN_OF_FIELD.items() if field in fields]


@dataclass(frozen=True)
class TextFiles(FileFormat):
    lines: Csv | JsonLines
    codec: Codec

    def open(self) -> Encoder:
        return _TextFile(self.lines, self.codec)

    def converters(self) -> Mapping[Column, str]:
        is_csv = isinstance(self.lines, Csv)
        columns = columns_of(self.lines.fields)
        return {column: "bytes" if is_csv else JSON_CONVERTERS[column] for column in columns}

    def as_lines(self) -> Lines | None:
        lines = self.lines
        if isinstance(lines, Csv) and (lines.raw_values or "headers" in lines.fields):
            return None
        return Lines(self.codec.suffix, 1 - (lines.opener + lines.closer).count(b"\n"))

    def form(self, column: Column) -> Form:
        return "bytes" if isinstance(self.lines, Csv) else "json"


class _TextFile:
    def __init__(self, lines: LineFormat, codec: Codec) -> None:
        self._lines = lines
        self._compressor = Compressor(codec)
        self._is_empty = True
        self.output = self._compressor.output
        if lines.opener:
            self._compressor.write(memoryview(lines.opener))

    @property
    def nbytes(self) -> int:
        return self._compressor.nbytes

    def write(self, records: Records) -> None:
        self._compressor.write(self._lines.encode(records, starts_file=self._is_empty))
        self._is_empty = False

    def close(self) -> None:
        if self._lines.closer:
            self._compressor.write(memoryview(self._lines.closer))
        self._compressor.close()

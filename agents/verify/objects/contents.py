"""For each format: the rows that records should become, and those that a file holds."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import lru_cache
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.agents.verify.objects.meaning import of_json
from tailrace.agents.verify.prints import Prints, of_column, of_rows
from tailrace.core.columns import Data, rows_by
from tailrace.core.kernels import Int64s, spans
from tailrace.core.records import Records
from tailrace.core.schemas import Schema
from tailrace.formats.files import readers
from tailrace.formats.files.avro import AvroFiles
from tailrace.formats.files.avro_schema import SchemaOptions, to_avro
from tailrace.formats.files.avro_values import encode
from tailrace.formats.files.backup import BackupFiles
from tailrace.formats.files.base import FileFormat
from tailrace.formats.files.parquet import ParquetFiles
from tailrace.formats.files.parquet_columns import to_stored
from tailrace.formats.files.readers import File
from tailrace.formats.files.table import CACHED_SCHEMAS
from tailrace.formats.files.text import TextFiles
from tailrace.formats.files.values import ByteValues, JsonValues
from tailrace.formats.lines import Csv
from tailrace.targets.confluent.side_files import SideFiles

#: Rows of Avro are decoded so many at a time, to stay within the decoder's limits.
AVRO_ROWS = 4096


class Printed(NamedTuple):
    #: Of what each row means, and of how it is spelt. They differ only for JSON.
    prints: Prints
    spellings: Prints
    #: Of records: which one each row is from, unless each has one row.
    owners: Int64s | None = None
    #: Of a file: stands for its schema.
    schema: str = ""


class Contents(ABC):
    #: Whether records of one name may alternate between files, by their schemas.
    has_schemas: ClassVar[bool] = False
    #: Whether a record may take several rows.
    spans_rows = False
    #: Whether a row holds its offset, so that no two of a partition are alike.
    is_distinct = False

    @abstractmethod
    def expect(self, records: Records) -> Printed:
        """Of one or more records, which the format's `shapes` has let pass."""

    @abstractmethod
    def read(self, file: File) -> Iterator[Printed]:
        """Raises one of `readers.MALFORMED`."""


def contents_of(files: FileFormat) -> Contents | None:
    """None if a file does not show where its records end."""
    match files:
        case SideFiles():
            values = contents_of(files.values)
            return values and _Side(files, values)
        case TextFiles():
            return _Lines(files)
        case JsonValues() | ByteValues() if files.separator:
            return _Values(files)
        case ParquetFiles():
            return _Parquet(files)
        case AvroFiles():
            return _Avro(files)
        case BackupFiles():
            return _Backup()
    return None


class _Text(Contents):
    """A row is a line. Raw bytes that hold the separator take several, on both sides alike."""

    _separator: bytes

    def _printed(self, lines: pa.Array, *, is_json: bool) -> Printed:
        spellings = of_column(lines)
        return Printed(of_json(lines) if is_json else spellings, spellings)

    def _split(self, joined: memoryview, records: Records, *, is_json: bool) -> Printed:
        end = self._separator[-1]
        lines = readers.split(b"".join((joined, self._separator)), end)
        printed = self._printed(lines, is_json=is_json)
        if len(lines) == len(records):
            return printed
        data, bounds, _ = spans(records.value.view(pa.binary()).fill_null(b""))
        inner = np.diff(np.flatnonzero(data == end).searchsorted(bounds))
        owners = np.repeat(np.arange(len(records)), inner + self._separator.count(end))
        return printed._replace(owners=owners)


class _Lines(_Text):
    def __init__(self, files: TextFiles) -> None:
        self._lines, self._codec, self._separator = files.lines, files.codec, files.lines.separator
        self._is_json = not isinstance(files.lines, Csv)
        self.spans_rows = isinstance(files.lines, Csv) and files.lines.raw_values
        self.is_distinct = "offset" in files.lines.fields and not self.spans_rows

    def expect(self, records: Records) -> Printed:
        joined = self._lines.encode(records, starts_file=True)
        return self._split(joined, records, is_json=self._is_json)

    def read(self, file: File) -> Iterator[Printed]:
        text, lines = readers.unwrapped(file, self._codec), self._lines
        for rows in readers.text_rows(text, lines.separator, lines.opener, lines.closer):
            yield self._printed(rows, is_json=self._is_json)


class _Values(_Text):
    def __init__(self, files: ByteValues | JsonValues) -> None:
        self._files, self._separator = files, files.separator
        self.spans_rows = isinstance(files, ByteValues)

    def expect(self, records: Records) -> Printed:
        return self._split(self._files.joined(records), records, is_json=not self.spans_rows)

    def read(self, file: File) -> Iterator[Printed]:
        text = readers.unwrapped(file, self._files.codec)
        for rows in readers.text_rows(text, self._separator, closer=self._separator):
            yield self._printed(rows, is_json=not self.spans_rows)


class _Typed(Contents):
    has_schemas = True

    def __init__(self, files: ParquetFiles | AvroFiles) -> None:
        self._table = files.table
        self.is_distinct = "offset" in files.table.fields

    def expect(self, records: Records) -> Printed:
        prints = np.empty(len(records), np.uint64)
        for rows in rows_by(self._table.shapes(records).codes):
            prints[rows] = self._of_one_shape(records.take(rows))
        return Printed(prints, prints)

    def read(self, file: File) -> Iterator[Printed]:
        for rows in self._rows(file):
            prints = of_column(rows)
            yield Printed(prints, prints, schema=str(rows.type))

    @abstractmethod
    def _of_one_shape(self, records: Records) -> Prints: ...

    @abstractmethod
    def _rows(self, file: File) -> Iterator[pa.Array]: ...


class _Parquet(_Typed):
    def __init__(self, files: ParquetFiles) -> None:
        super().__init__(files)
        self._unit = files.instant_unit

    def _of_one_shape(self, records: Records) -> Prints:
        row, columns = self._table.columns(records)
        fields = zip(row.fields, columns, strict=True)
        return of_rows({name: to_stored(Data(a, field), self._unit) for (name, field), a in fields})

    def _rows(self, file: File) -> Iterator[pa.Array]:
        return readers.parquet_rows(file)


class _Avro(_Typed):
    """Records are encoded and decoded, so that both sides have the types that Avro gives."""

    def __init__(self, files: AvroFiles) -> None:
        super().__init__(files)
        self._files = files

    def _of_one_shape(self, records: Records) -> Prints:
        files, count = self._files, len(records)
        rows = self._table.rows(records)
        if files.bare:
            rows = Data(rows.array.field(0), rows.schema.fields[0][1])
        layout = to_avro(rows.schema, files.options).layout
        data, bounds = encode(layout.pieces(rows.array, np.ones(count, np.bool_)), count)
        schema, prints = _definition(rows.schema, files.options), []
        for start in range(0, count, AVRO_ROWS):
            end = min(start + AVRO_ROWS, count)
            block = end - start, data[bounds[start] : bounds[end]].data
            prints.append(of_column(readers.avro_values(schema, [block])))
        return np.concatenate(prints)

    def _rows(self, file: File) -> Iterator[pa.Array]:
        return readers.avro_rows(readers.unwrapped(file, self._files.codec))


@lru_cache(CACHED_SCHEMAS)
def _definition(schema: Schema, options: SchemaOptions) -> str:
    return json.dumps(to_avro(schema, options).definition)


class _Backup(Contents):
    is_distinct = True

    def expect(self, records: Records) -> Printed:
        fields = ("offsets", "timestamps", "key", "value", "headers")
        prints = of_rows({field: getattr(records, field) for field in fields})
        return Printed(prints, prints)

    def read(self, file: File) -> Iterator[Printed]:
        return map(self.expect, readers.backup_records(file))


class _Side(Contents):
    has_schemas = True

    def __init__(self, files: SideFiles, values: Contents) -> None:
        self._files, self._values, self.spans_rows = files, values, values.spans_rows

    def expect(self, records: Records) -> Printed:
        return self._values.expect(self._files.as_values(records))

    def read(self, file: File) -> Iterator[Printed]:
        return self._values.read(file)

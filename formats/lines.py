"""Records as lines of csv or JSON, byte for byte as Aiven's sinks write them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Any, ClassVar, Literal, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.kernels import Int64s, spans
from tailrace.core.records import Records
from tailrace.core.schemas import JSON
from tailrace.formats.forms import json_bytes
from tailrace.formats.json import quote
from tailrace.formats.text import base64, json_instants

Field = Literal["key", "value", "offset", "timestamp", "headers"]
#: The same bytes for every row, or a binary column with no nulls.
Piece: TypeAlias = bytes | pa.Array

#: The order of a Java HashMap, in which Aiven writes members however they are listed.
MEMBER_ORDER: tuple[Field, ...] = ("headers", "offset", "value", "key", "timestamp")


class LineFormat(ABC):
    #: What comes before a file's first line, between two lines, and after the last.
    opener: ClassVar[bytes] = b""
    separator: ClassVar[bytes] = b"\n"
    closer: ClassVar[bytes] = b""

    def encode(self, records: Records, *, starts_file: bool) -> memoryview:
        """One or more records as text. It leaves `opener` and `closer` to the caller."""
        data, bounds, _ = spans(_join([self.separator, *self._pieces(records)], len(records)))
        return data[bounds[0] + starts_file * len(self.separator) : bounds[-1]].data

    @abstractmethod
    def _pieces(self, records: Records) -> list[Piece]: ...


@dataclass(frozen=True)
class Csv(LineFormat):
    """Fields between commas, with no quoting."""

    fields: Sequence[Field]
    raw_values: bool

    def _pieces(self, records: Records) -> list[Piece]:
        return [piece for field in self.fields for piece in (b",", self._field(field, records))][1:]

    def _field(self, field: Field, records: Records) -> Piece:
        match field:
            case "key":
                return _or(base64(_plain(records.key)), b"")
            case "value":
                values = _plain(records.value)
                return _or(values if self.raw_values else base64(values), b"")
            case "offset":
                return _decimal(shown_offsets(records))
            case "timestamp":
                return _decimal(records.timestamps)
            case "headers":
                names, values = records.headers.flatten().flatten()
                if not len(names):
                    return b""
                pieces = [base64(names), b":", _or(base64(_plain(values)), b""), b";"]
                return _join_headers(records.headers, pieces, b"")


@dataclass(frozen=True)
class JsonLines(LineFormat):
    """An object of the fields, or with no envelope the one field alone."""

    fields: Sequence[Field]
    envelope: bool

    def _pieces(self, records: Records) -> list[Piece]:
        if not self.envelope:
            return self._field(self.fields[0], records)
        pieces: list[Piece] = []
        for field in MEMBER_ORDER:
            if field in self.fields:
                pieces += [b"," if pieces else b"{", f'"{field}":'.encode()]
                pieces += self._field(field, records)
        return [*pieces, b"}"]

    def _field(self, field: Field, records: Records) -> list[Piece]:
        match field:
            case "key":
                return [_json(records.key)]
            case "value":
                return [_json(records.value)]
            case "offset":
                return [_decimal(shown_offsets(records))]
            case "timestamp":
                return [_or(json_instants(records.timestamps), b"null")]
            case "headers":
                names, values = records.headers.flatten().flatten()
                if not len(names):
                    return [b"[]"]
                pieces = [b'{"key":', _json(header_names(names)), b',"value":', _json(values), b"}"]
                return [b"[", _join_headers(records.headers, pieces, b","), b"]"]


class JsonArray(JsonLines):
    opener, separator, closer = b"[\n", b",\n", b"\n]"


def _plain(column: pa.Array) -> pa.Array:
    return json_bytes(column) if column.type == JSON else column


def _json(column: pa.Array) -> pa.Array:
    if column.type == JSON:
        text = column.storage
    elif column.type == pa.string():
        text = quote(column).storage
    else:
        text = _join([b'"', base64(column), b'"'], len(column))
    return _or(text, b"null")


def header_names(names: pa.Array) -> pa.Array:
    """Header names as Kafka's Java client reads them, with U+FFFD for what is not UTF-8."""
    try:
        return names.cast(pa.string())
    except pa.ArrowInvalid:
        return pa.array([name.decode(errors="replace") for name in names.to_pylist()])


def shown_offsets(records: Records) -> Int64s:
    """A replayed dead letter shows its first offset, or -1 if that is unknown."""
    if records.places is None:
        return records.offsets
    return records.places.field("offset").fill_null(-1).to_numpy()


def _decimal(numbers: Int64s) -> pa.Array:
    """A negative number stands for none, and gives no digits."""
    return _or(pa.array(numbers, mask=numbers < 0).cast(pa.string()), b"")


def _or(column: pa.Array, if_null: bytes) -> pa.Array:
    column = column.view(pa.binary())
    return column.fill_null(_scalar(if_null)) if column.null_count else column


def _join_headers(headers: pa.Array, pieces: list[Piece], separator: bytes) -> pa.Array:
    """For each record its headers, given the pieces of each header in the batch."""
    bounds = headers.offsets.to_numpy()
    bounds = bounds - bounds[0]
    return pc.binary_join(
        pa.ListArray.from_arrays(bounds, _join(pieces, bounds[-1])), _scalar(separator)
    )


def _join(pieces: list[Piece], count: int) -> pa.Array:
    merged: list[Any] = []
    for is_literal, run in groupby(pieces, lambda piece: isinstance(piece, bytes)):
        if is_literal:
            merged.append(_scalar(b"".join(run)))
        else:
            merged.extend(run)
    joined = pc.binary_join_element_wise(*merged, _scalar(b""))
    return pa.repeat(joined, count) if isinstance(joined, pa.Scalar) else joined


@cache
def _scalar(literal: bytes) -> pa.Scalar:
    return pa.scalar(literal, pa.binary())

"""CSV with a header, as cells of text. Unlike Arrow's reader, it knows the line of each row."""

import csv
import io
import re
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.core.errors import Fatal
from tailrace.core.kernels import Bytes, Int32s, Int64s, column_of, copy_bytes, kernel, readonly
from tailrace.formats.publish.blocks import Block, Failed
from tailrace.formats.publish.settings import RecordSettings

LF, CR, QUOTE, SPACE, TAB = b'\n\r" \t'
MAX_COLUMNS = 2000
_LINE = re.compile(rb"([^\r\n]*)(\r\n|\r|\n|\Z)")
_HEADER = re.compile(rb'((?:"[^"]*"|[^\r\n])*+)(\r\n|\r|\n|\Z)')
_EMPTY = re.compile(rb'[\s,;|"]*')
#: Excel's way to name the delimiter.
_HINT = re.compile(rb'"?sep=(.)"?[\s,;]*', re.IGNORECASE)
#: In place of a row's count of fields.
_UNCLOSED, _AFTER_QUOTE = -1, -2


class CsvReader:
    def __init__(self, settings: RecordSettings) -> None:
        self.line = 1
        self.names: list[str] = []
        self._from_line = settings.header_line
        self._delimiter = settings.delimiter
        self._header_line = 0
        self._is_padded = False

    def read(self, data: bytes, *, is_last: bool) -> tuple[Block | None, int]:
        start = 0 if self.names else self.read_header(data, is_last=is_last)
        if not self.names or not self._delimiter:
            return None, start
        width, body = len(self.names), readonly(data)[start:]
        # A row that is kept has a byte at least for each of its fields.
        room = len(body) // width + 2
        text, ends = np.empty(len(body), np.uint8), np.empty(room * width + 1, np.int32)
        lines, faults = np.empty(room, np.int64), np.empty((len(body) // 2 + 1, 2), np.int64)
        options = ord(self._delimiter), self._is_padded, is_last, width, self.line
        count, bad, used, self.line = _scan(body, *options, text, ends, lines, faults)
        valid = np.ones(count, np.bool_)
        columns = [
            column_of(pa.string(), *_column(text, ends, count, width, index), valid)
            for index in range(width)
        ]
        rows = pa.StructArray.from_arrays(columns, self.names)
        failures = [Failed(line, self._explain(fields)) for line, fields in faults[:bad].tolist()]
        block = Block(lines[:count].copy(), rows, "cells", self.line, failures)
        return block if used else None, start + used

    def read_header(self, data: bytes, *, is_last: bool) -> int:
        """The bytes up to its end. With no whole header yet, nothing is taken."""
        at, line, delimiter = 0, 1, self._delimiter
        while at < len(data):
            found = (_LINE if line < self._from_line else _HEADER).match(data, at)
            assert found
            if found.end() == len(data) and not (is_last or found[2].endswith(b"\n")):
                break
            if hint := _HINT.fullmatch(found[1]):
                delimiter = self._delimiter or hint[1].decode("latin-1")
            elif line >= self._from_line and not _EMPTY.fullmatch(found[1]):
                self._header_line, self.line = line, line + len(found[0].splitlines())
                self._take_header(found[1], delimiter)
                return found.end()
            at, line = found.end(), line + len(found[0].splitlines())
        return 0

    def _take_header(self, raw: bytes, delimiter: str | None) -> None:
        where = f"the header on line {self._header_line}"
        if b"\0" in raw:
            raise Fatal(f"{where} is not text in this encoding: set input.format or input.encoding")
        bare = re.sub(rb'"[^"]*"', b"x", raw).decode("latin-1")
        seen = [mark for mark in ",;\t|" if mark in bare]
        if not delimiter and len(seen) > 1:
            raise Fatal(f"{where} holds both {seen[0]!r} and {seen[1]!r}: set input.delimiter")
        self._delimiter = delimiter = delimiter or (seen[0] if seen else ",")
        later = [name for name in bare.split(delimiter)[1:] if name]
        self._is_padded = bool(later) and all(name.startswith(" ") for name in later)
        try:
            header = io.StringIO(raw.decode(), newline="")
            cells = next(csv.reader(header, delimiter=delimiter, skipinitialspace=True))
        except UnicodeDecodeError:
            raise Fatal(f"{where} is not UTF-8: set input.encoding, such as cp1252") from None
        except csv.Error as error:
            raise Fatal(f"{where} cannot be read: {error}") from None
        names = [name.strip() for name in cells]
        while names and not names[-1]:
            names.pop()
        if not 0 < len(names) <= MAX_COLUMNS:
            raise Fatal(f"{where} must have from 1 to {MAX_COLUMNS} columns")
        for index, name in enumerate(names):
            if not name or name in names[:index]:
                fault = f"names {name!r} twice" if name else f"has no name for column {index + 1}"
                raise Fatal(f"{where} {fault}; if that is no header, set input.header.line")
        self.names = names

    def _explain(self, fields: int) -> str:
        if fields == _UNCLOSED:
            return "a quote is never closed, so the rest of the input is in this row"
        if fields == _AFTER_QUOTE:
            return "text follows a closing quote: a quote inside a field must be doubled"
        hint = "; if that is a title, set input.header.line" * (len(self.names) == 1)
        header = f"the header on line {self._header_line} has {len(self.names)}"
        return f"it has {fields} fields, and {header}{hint}"


@kernel
def _scan(
    data: Bytes,
    delimiter: int,
    is_padded: bool,
    is_last: bool,
    width: int,
    line: int,
    text: Bytes,
    ends: Int32s,
    lines: Int64s,
    faults: Int64s,
) -> tuple[int, int, int, int]:
    """Lay the unquoted cells end to end. Empty rows, and empty cells past the last, are dropped."""
    size, count, bad, used = len(data), 0, 0, 0
    ends[0] = 0
    while used < size:
        at, fields, filled, breaks, fault = used, 0, 0, 1, 0
        to: Any = np.int64(ends[count * width])
        first = to
        while True:
            while is_padded and at < size and data[at] == SPACE:
                at += 1
            start, closed = to, -1
            if at < size and data[at] == QUOTE:
                at += 1
                while at < size and closed < 0:
                    byte = data[at]
                    at += 1
                    if byte == QUOTE and not (at < size and data[at] == QUOTE):
                        closed = to
                    else:
                        at += byte == QUOTE
                        breaks += byte == LF or (byte == CR and not (at < size and data[at] == LF))
                        text[to] = byte
                        to += 1
                if closed < 0:
                    fault = _UNCLOSED
            while at < size:
                byte = data[np.uint64(at)]
                if byte == delimiter or (byte <= CR and (byte == LF or byte == CR)):  # noqa: SIM109
                    break
                text[np.uint64(to)] = byte
                at, to = at + 1, to + 1
            if closed >= 0:
                for place in range(closed, to):
                    if text[place] != SPACE:
                        fault = _AFTER_QUOTE
                to = closed
            fields += 1
            if fields <= width:
                ends[count * width + fields] = to
            if to > start:
                filled = fields
            at += 1
            if at > size or data[at - 1] != delimiter:
                break
        if not is_last and (at > size or (at == size and data[at - 1] == CR)):
            break
        while first < to and (text[first] == SPACE or text[first] == TAB):
            first += 1
        if fault or (first < to and (fields < width or filled > width)):
            faults[bad, 0], faults[bad, 1] = line, fault if fault else fields
            bad += 1
        elif first < to:
            lines[count] = line
            count += 1
        used = min(size, at + (at < size and data[at - 1] == CR and data[at] == LF))
        line += breaks
    return count, bad, used, line


@kernel
def _column(text: Bytes, ends: Int32s, count: int, width: int, index: int) -> tuple[Bytes, Int32s]:
    bounds = np.zeros(count + 1, np.int32)
    for row in range(count):
        bounds[row + 1] = bounds[row] + ends[row * width + index + 1] - ends[row * width + index]
    out = np.empty(bounds[count], np.uint8)
    for row in range(count):
        start = ends[row * width + index]
        copy_bytes(out, bounds[row], text, start, bounds[row + 1] - bounds[row])
    return out, bounds

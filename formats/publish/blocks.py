"""A stretch of input, with the line that each row came from."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import pyarrow as pa

from tailrace.core.kernels import Int64s

BLOCK_BYTES = 2 << 20
#: The longest line or row of text.
MAX_ROW_BYTES = 16 << 20
NOT_UTF8 = "not UTF-8 at byte {byte}: for a text file, set input.encoding, such as cp1252"


class Failed(NamedTuple):
    """A row that was not published."""

    #: From 1: where it starts in text, or its number in a table.
    line: int
    reason: str


@dataclass(frozen=True, slots=True)
class Block:
    lines: Int64s
    #: A struct of typed fields, a struct of CSV's cells, or lines of JSON. Text is unchecked.
    rows: pa.Array
    kind: str
    #: The line after the last one that it covers.
    end: int
    failures: list[Failed] = field(default_factory=list)


class TextReader(Protocol):
    #: The number of the next line.
    line: int

    def read(self, data: bytes, *, is_last: bool) -> tuple[Block | None, int]:
        """The whole rows at the start of UTF-8 `data`, and the bytes that they take."""

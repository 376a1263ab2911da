"""What a format of files must do. All of it is work for the compute pool."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple, Protocol

from tailrace.config.connector import Column, Form
from tailrace.core.events import Assigned
from tailrace.core.kernels import Int64s
from tailrace.core.records import Records


class Encoder(Protocol):
    """One file that is being written. Thousands may be open, so a small one must be cheap."""

    #: The file's next bytes. The caller removes from its start what it has taken.
    output: bytearray

    @property
    def nbytes(self) -> int:
        """All the memory that it holds, `output` included."""

    def write(self, records: Records) -> None:
        """Takes one or more records of one shape, and rejects none. It keeps no view of them."""

    def close(self) -> None: ...


class Shapes(NamedTuple):
    """Row i has the shape `names[codes[i]]`. Rows of different shapes cannot share a file."""

    codes: Int64s
    #: A name follows from its record alone, in every process and whatever batch it came in.
    names: Sequence[str]


class Span(NamedTuple):
    """The offsets from a file's start to the next file's. A partition's spans join up."""

    start: int
    end: int
    #: The first offset of the files that are published together with it.
    flush: int
    #: Whether the writer knows of a file whose span ends at `start`, or starts at `end`.
    has_previous: bool
    has_next: bool


class Lines(NamedTuple):
    """Of files in which no record holds a line end."""

    #: That of the codec.
    suffix: str
    #: How many more records than line ends a file has.
    surplus: int


class FileFormat(ABC):
    #: No converter applies, whichever the connector or the worker sets.
    takes_raw_bytes: ClassVar[bool] = False
    #: Whether a codec compresses the file as a whole, so that readers go by its suffix.
    is_wrapped: ClassVar[bool] = True

    @abstractmethod
    def open(self) -> Encoder: ...

    def open_in(self, span: Callable[[], Span]) -> Encoder:
        """For a format whose files record their span, which is settled when they close."""
        return self.open()

    @abstractmethod
    def converters(self) -> Mapping[Column, str]:
        """The columns that files hold, each with the converter to use if none is set."""

    def assigned(self, event: Assigned) -> "FileFormat":
        """The format for the files of an assignment."""
        return self

    def as_lines(self) -> Lines | None:
        """If a file's records can be counted by its line ends."""
        return None

    def form(self, column: Column) -> Form:
        return "json"

    def shapes(self, records: Records) -> Shapes | None:
        """None if any records may share a file. It sees each batch that is not empty before any
        of it is written, and raises `Rejected` for the rows that no file could hold."""
        return None

"""Reading a file as it grows, through truncation and rotation. It blocks."""

import codecs
import hashlib
import logging
import os
import time
from io import FileIO
from typing import NamedTuple

from tailrace.core.errors import Fatal
from tailrace.formats.publish.blocks import BLOCK_BYTES, Block, TextReader
from tailrace.formats.publish.csv_reader import CsvReader
from tailrace.formats.publish.inputs import check_length, text_reader
from tailrace.formats.publish.settings import RecordSettings
from tailrace.targets.publish.files import Files, shape

#: A rotated file is left once its writers have been silent for so many seconds.
QUIET_SECONDS = 2.0
DIGESTED_BYTES, MAX_OTHERS = 1024, 8

log = logging.getLogger(__name__)


class Mark(NamedTuple):
    """How far a file is read, and what tells it from the next of its name."""

    position: int = 0
    line: int = 1
    #: Of its first bytes, and of those before the position. Empty if a person set the position.
    digest: str = ""
    inode: int = 0
    #: At position 0, that of the file before: a rotated file that is newer is still to be read.
    modified_ns: int = 0
    #: The marks of files that were not found again. They may lie on another worker's disk.
    others: tuple["Mark", ...] = ()
    #: At position 0, the end of the file before.
    left: "Mark | None" = None
    #: The names and values that a newer release stored in it, to be stored again.
    unknown: tuple[tuple[str, object], ...] = ()


class Stretch(NamedTuple):
    """Whole rows, if any, and the mark after them."""

    block: Block | None
    mark: Mark


class Tail:
    """Its mark moves only by `advance`, so a stretch that was not published is read again."""

    def __init__(self, files: Files, form: str, settings: RecordSettings, mark: Mark) -> None:
        self.mark = mark
        self._files = files
        self._form, self._settings = form, settings
        self._file: FileIO | None = None
        self._reader: TextReader | None = None

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = self._reader = None

    def advance(self, stretch: Stretch) -> None:
        self.mark = stretch.mark

    def read(self, before_line: int | None = None) -> Stretch | None:
        """None while there is no file. With nothing new, the mark is as it was."""
        if not (file := self._file or self._find()):
            return None
        stretch = self._rows(file, before_line, is_last=False)
        if stretch and (copy := self._unread_copy(file)):
            self._adopt(copy, self.mark)
            return Stretch(None, self.mark)
        if stretch and stretch.mark == self.mark and (successor := self._successor(file)):
            with successor:
                stretch = self._leave(file, successor, before_line)
        if stretch is None:
            self.close()
        return stretch or Stretch(None, self.mark)

    def _leave(self, file: FileIO, successor: FileIO, before_line: int | None) -> Stretch | None:
        """What is left of a rotated file, its unended line included, and then the next file."""
        # An editor, or rsync, puts a longer copy in the file's place.
        is_copy = not os.fstat(file.fileno()).st_nlink and _fits(successor, self.mark)
        if not is_copy:
            rest = self._rows(file, before_line, is_last=True)
            if rest is None or rest.mark != self.mark or before_line:
                return rest
        left, modified_ns = self.mark._replace(others=(), left=None), _modified_ns(file)
        start = Mark(modified_ns=modified_ns, others=self.mark.others, left=left)
        self._adopt(FileIO(os.dup(successor.fileno())), self.mark if is_copy else start)
        return Stretch(None, self.mark)

    def _rows(self, file: FileIO, before_line: int | None, *, is_last: bool) -> Stretch | None:
        """None if the file no longer holds what was read of it."""
        mark, size = self.mark, BLOCK_BYTES
        while True:
            data = os.pread(file.fileno(), size, mark.position)
            is_all = len(data) < size
            # After the read, so that no bytes from beyond a truncation pass.
            head, behind = _surroundings(file, mark.position)
            if _digest(head, behind) != mark.digest:
                return None
            if not data:
                return Stretch(None, mark)
            if before_line:
                data = b"".join(data.splitlines(keepends=True)[: before_line - mark.line])
            reader = self._reader_at(file, mark)
            skipped = 0 if mark.position else _order_mark_length(data)
            is_whole = bool(before_line) or (is_last and is_all)
            block, used = reader.read(data[skipped:], is_last=is_whole)
            if used:
                break
            if is_all or before_line:
                return Stretch(None, mark)
            check_length(reader, len(data))
            size *= 2
        taken = memoryview(data)[: skipped + used]
        digest = _digest(head + taken[:DIGESTED_BYTES], behind + taken[-DIGESTED_BYTES:])
        after = mark.position + len(taken), reader.line, digest, mark.inode, _modified_ns(file)
        return Stretch(block, Mark(*after, mark.others))

    def _reader_at(self, file: FileIO, mark: Mark) -> TextReader:
        if not mark.position:
            self._reader = None
            return text_reader(self._form, self._settings)
        if not self._reader:
            self._reader = text_reader(self._form, self._settings)
            if isinstance(self._reader, CsvReader):
                start = os.pread(file.fileno(), min(BLOCK_BYTES, mark.position), 0)
                self._reader.read_header(start[_order_mark_length(start) :], is_last=True)
                if not self._reader.names:
                    raise Fatal(f"it has no header before position {mark.position}")
        self._reader.line = mark.line
        return self._reader

    def _find(self) -> FileIO | None:
        """Open the file that the mark speaks of, under whichever name it has now."""
        mark, named = self.mark, self._files.open()
        if not mark.digest:
            return named and self._adopt(named, _checked(named, mark))
        is_same = named and _fits(named, mark)
        if not (named and is_same and _inode(named) == mark.inode):
            for path, found in reversed(self._files.rotated().items()):
                is_copy = mark.position and found.st_mtime_ns >= mark.modified_ns and not is_same
                if (found.st_ino == mark.inode or is_copy) and (old := self._files.open(path)):
                    if _fits(old, mark):
                        if named:
                            named.close()
                        return self._adopt(old, mark)
                    old.close()
        return named and self._adopt(named, mark if is_same else self._afresh(named))

    def _unread_copy(self, file: FileIO) -> FileIO | None:
        """With nothing read yet, only a copy shows that the file was copied and truncated."""
        if self.mark.position or self._is_awaited(file):
            return None
        left = self.mark.left
        for path, found in self._files.rotated().items():
            if found.st_mtime_ns <= self.mark.modified_ns or self._files.may_be_a_peer(path):
                continue
            if found.st_ino == _inode(file) or not (copy := self._files.open(path)):
                return None
            if not (left and left.inode == found.st_ino and _fits(copy, left)):
                return copy
            copy.close()
        return None

    def _is_awaited(self, file: FileIO) -> bool:
        own = os.fstat(file.fileno())
        return not own.st_size and self._files.still_names(own)

    def _afresh(self, file: FileIO) -> Mark:
        lost, inode = self.mark, _inode(file)
        start = Mark(modified_ns=lost.modified_ns)
        known = next((o for o in lost.others if o.inode == inode and _fits(file, o)), start)
        log.warning(
            "%s was truncated or replaced, and no rotated copy lies beside it: whatever followed"
            " byte %d of the old file is not published. The new one is read from byte %d",
            *(self._files.path, lost.position, known.position),
        )
        others = (lost._replace(others=(), left=None), *lost.others)
        return known._replace(others=tuple(o for o in others if o.inode != inode)[:MAX_OTHERS])

    def _successor(self, file: FileIO) -> FileIO | None:
        """The file that was written after this one, once this one's writers have moved on."""
        own = os.fstat(file.fileno())
        if abs(time.time() - own.st_mtime) < QUIET_SECONDS or self._files.still_names(own):
            return None
        rotated = self._files.rotated().items()
        series = {shape(path.name) for path, found in rotated if os.path.samestat(own, found)}
        for path, found in rotated:
            if shape(path.name) in series and found.st_mtime_ns > own.st_mtime_ns:
                return self._files.open(path)
        if (named := self._files.open()) and not os.fstat(named.fileno()).st_size:
            named.close()
            return None
        return named

    def _adopt(self, file: FileIO, mark: Mark) -> FileIO:
        self.close()
        if not (mark.position or mark.modified_ns):
            earlier = (found.st_mtime_ns for found in self._files.rotated().values())
            mark = mark._replace(modified_ns=max(earlier, default=1))
        digest = mark.digest or _digest(*_surroundings(file, mark.position))
        self._file, self.mark = file, mark._replace(digest=digest, inode=_inode(file))
        return file


def _checked(file: FileIO, given: Mark) -> Mark:
    """A position that a person has set, with its line."""
    breaks, last = 0, b""
    for at in range(0, given.position, BLOCK_BYTES):
        if not (data := os.pread(file.fileno(), min(BLOCK_BYTES, given.position - at), at)):
            break
        breaks += data.count(b"\n") + data.count(b"\r") - (last + data).count(b"\r\n")
        last = data[-1:]
    around = os.pread(file.fileno(), 2, given.position - 1) if given.position else b"\n"
    if around[:1] not in (b"\n", b"\r") or around == b"\r\n":
        file.close()
        where = f"inside line {breaks + 1}" if around else "past its end"
        raise Fatal(f"position {given.position} is {where}: set one at which a line starts")
    return given._replace(line=breaks + 1)


def _order_mark_length(start: bytes) -> int:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise Fatal("it is UTF-16, and a file that is followed must be UTF-8")
    return len(codecs.BOM_UTF8) if start.startswith(codecs.BOM_UTF8) else 0


def _surroundings(file: FileIO, position: int) -> tuple[bytes, bytes]:
    size = min(position, DIGESTED_BYTES)
    return os.pread(file.fileno(), size, 0), os.pread(file.fileno(), size, position - size)


def _digest(head: bytes, behind: bytes) -> str:
    return hashlib.sha256(head[:DIGESTED_BYTES] + behind[-DIGESTED_BYTES:]).hexdigest()[:32]


def _fits(file: FileIO, mark: Mark) -> bool:
    return _digest(*_surroundings(file, mark.position)) == mark.digest


def _modified_ns(file: FileIO) -> int:
    return os.fstat(file.fileno()).st_mtime_ns


def _inode(file: FileIO) -> int:
    return os.fstat(file.fileno()).st_ino

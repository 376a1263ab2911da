"""The latest log lines of each connector on this worker, in bounded memory."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Iterable
from copy import copy
from itertools import count
from typing import NamedTuple

from tailrace.config.secrets import Scrubber
from tailrace.core.levels import level_name
from tailrace.core.subjects import SUBJECT, RecordContents

MAX_LINE_LENGTH = 4000
MAX_CONNECTOR_SIZE = 256 << 10
MAX_WORKER_SIZE = 8 << 20
#: About what a line takes in memory beside its text.
LINE_OVERHEAD = 256


class Line(NamedTuple):
    #: It rises with each line of one worker's process.
    number: int
    time: float
    level: str
    task: int | None
    message: str
    #: What it quotes of a record. That never leaves its worker but in a reply to the full token.
    contents: str = ""

    @property
    def size(self) -> int:
        return LINE_OVERHEAD + len(self.message) + len(self.contents)


class Tail:
    """The last lines of one connector on one worker."""

    def __init__(self) -> None:
        self.lines: deque[Line] = deque()
        self.size = 0

    @property
    def last(self) -> int:
        return self.lines[-1].number if self.lines else 0

    def extend(self, lines: Iterable[Line]) -> None:
        for line in lines:
            if line.number > self.last:
                self.lines.append(line)
                self.size += line.size
        self.trim(MAX_CONNECTOR_SIZE)

    def trim(self, size: int) -> None:
        while self.size > size:
            self.size -= self.lines.popleft().size


class LogLines(logging.Handler):
    """Any thread may use it."""

    def __init__(self, scrubber: Scrubber) -> None:
        super().__init__()
        self._scrubber = scrubber
        self._guard = threading.Lock()
        self._numbers = count(1)
        self._tails: dict[str, Tail] = {}
        self._size = 0

    def emit(self, record: logging.LogRecord) -> None:
        connector, task = SUBJECT.get()
        if connector is None:
            return
        try:
            message, contents = map(self._clean, self._texts(record))
        except Exception:
            self.handleError(record)
            return
        level = level_name(record.levelno)
        with self._guard:
            tail = self._tails.setdefault(connector, Tail())
            self._size -= tail.size
            tail.extend([Line(next(self._numbers), record.created, level, task, message, contents)])
            self._size += tail.size
            if self._size > MAX_WORKER_SIZE:
                self._halve_the_longest()

    def after(self, connector: str, number: int) -> list[Line]:
        with self._guard:
            tail = self._tails.get(connector)
            if tail is None or tail.last <= number:
                return []
            return [line for line in tail.lines if line.number > number]

    def silent_since(self, time: float) -> list[str]:
        with self._guard:
            tails = self._tails.items()
            return [name for name, tail in tails if tail.lines[-1].time < time]

    def drop(self, connector: str) -> None:
        with self._guard:
            self._size -= self._tails.pop(connector, Tail()).size

    def _halve_the_longest(self) -> None:
        """So a connector that floods takes nothing from a quiet one."""
        sizes = Counter({name: tail.size for name, tail in self._tails.items()})
        ((name, size),) = sizes.most_common(1)
        tail = self._tails[name]
        tail.trim(size // 2)
        self._size -= size - tail.size
        if not tail.lines:
            del self._tails[name]

    def _texts(self, record: logging.LogRecord) -> tuple[str, str]:
        """The message without what it quotes of records, and those quotes."""
        args = record.args if isinstance(record.args, tuple) else ()
        if quotes := [arg for arg in args if isinstance(arg, RecordContents)]:
            record = copy(record)
            record.args = tuple("" if isinstance(arg, RecordContents) else arg for arg in args)
        return self.format(record), "".join(quotes)

    def _clean(self, text: str) -> str:
        return text and self._scrubber.shorten(text, MAX_LINE_LENGTH)

"""The files that an archive lacks, going by the spans of those that it has. No I/O."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from tailrace.agents.restore.request import NO_END
from tailrace.formats.files.base import Span


class Cause(Enum):
    #: The sink wrote a file there, or was to, and has gone on to later flushes.
    MISSING = auto()
    #: It lies in the newest flush, which a sink may still be publishing.
    UNFINISHED = auto()
    #: It lies before a task's first flush, so there may have been no records to write.
    UNKNOWN = auto()


class Hole(NamedTuple):
    """The archive may lack records from `start` up to but without `end`."""

    start: int
    end: int
    cause: Cause


def holes(spans: Iterable[Span], newest_flush: int) -> Iterator[Hole]:
    """Of one partition, in order. Flushes before the oldest that is left count as expired."""
    known = sorted(span for span in spans if span.flush <= newest_flush)
    if not known:
        return
    flushes = [*sorted({span.flush for span in known}), NO_END]
    reached, has_next = known[0].flush, True
    for span in known:
        if reached < span.start:
            is_inside = span.flush < span.start
            if is_inside and span.flush == newest_flush:
                cause = Cause.UNFINISHED
            else:
                cause = Cause.MISSING if has_next or span.has_previous else Cause.UNKNOWN
            # A file has records beyond its span, as far as its flush goes.
            yield Hole(reached, flushes[bisect_left(flushes, span.start)], cause)
        if reached < span.end:
            reached, has_next = span.end, span.has_next
    if has_next:
        yield Hole(reached, NO_END, Cause.UNFINISHED)

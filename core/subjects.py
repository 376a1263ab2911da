"""Whom a log line is about, and which of its parts come from records."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Subject(NamedTuple):
    connector: str | None = None
    task: int | None = None


NOBODY = Subject()
SUBJECT = ContextVar("subject", default=NOBODY)


@contextmanager
def working_for(connector: str, task: int | None = None) -> Iterator[None]:
    """What is logged inside is the connector's, also in the tasks and threads started there."""
    token = SUBJECT.set(Subject(connector, task))
    try:
        yield
    finally:
        SUBJECT.reset(token)


class RecordContents(str):
    """Marks an argument of a log call that quotes a record, which few may see."""

    __slots__ = ()

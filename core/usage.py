"""How any part of a task tells which topics its connector uses."""

from collections.abc import Callable
from contextvars import ContextVar

#: A task sets it as it starts, and so for all that it starts in turn.
ON_USE: ContextVar[Callable[[str], None]] = ContextVar("on_use", default=lambda topic: None)


def note_use(topic: str) -> None:
    """A sink has read records from this topic, or a source has written some. It is cheap."""
    ON_USE.get()(topic)

"""A transfer's function as a Python plugin."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tailrace.config.keys import Settings


@dataclass(frozen=True)
class Function:
    """What a `tailrace.functions` entry point names."""

    settings: type[Settings]
    #: From settings and a record's value to a new value, or None to drop the record. It runs on a
    #: thread, and may wait for I/O. `Transient` and `Fatal` act on the task; any other exception
    #: marks the record as failed.
    apply: Callable[[Any, bytes], bytes | None]

"""Drivers that come with an install extra."""

from collections.abc import Iterator
from contextlib import contextmanager

from tailrace.core.errors import Fatal


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """For the imports of a driver."""
    try:
        yield
    except ImportError as error:
        raise Fatal(
            f"the driver of this target cannot be imported ({error}):"
            f" run pip install 'tailrace[{extra}]' on every worker"
        ) from None

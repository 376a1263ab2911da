"""The sandbox, and helpers for testing agents with no broker."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tailrace.testing.fake import FakeKafka, FakeTask

__all__ = ["FakeKafka", "FakeTask"]


def __getattr__(name: str) -> Any:
    """Import the engine only when it is asked for: the sandbox does not need it."""
    if name not in __all__:
        raise AttributeError(name)
    from tailrace.testing import fake

    return getattr(fake, name)

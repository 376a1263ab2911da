"""Giving freed memory back to the system."""

import ctypes

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


def trim() -> None:
    """glibc keeps what numpy's arrays took, even once Arrow's allocator needs the room."""
    if _trim:
        _trim(0)

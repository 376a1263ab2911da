"""Giving freed memory back to the system.

glibc keeps what numpy's arrays took and mimalloc what Arrow's did, and neither lends to the other.
"""

import ctypes
import mmap
from pathlib import Path

import pyarrow as pa

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
#: The most that was left after a trim.
_most_needed = 0


def trim_near_peak() -> None:
    """Call it before a large copy. Below the peak, freed pages are cheaper to keep for reuse."""
    global _most_needed
    if _trim and _resident_bytes() > _most_needed:
        pa.default_memory_pool().release_unused()
        _trim(0)
        _most_needed = max(_most_needed, _resident_bytes())


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE

"""Settings that Arrow's allocator reads once, as pyarrow is imported."""

import os


def return_memory_promptly() -> None:
    """Left alone, mimalloc keeps about 70 MB more in huge pages and freed buffers."""
    os.environ.setdefault("MIMALLOC_ALLOW_THP", "0")
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "100")

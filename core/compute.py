"""The thread pool for work on records, which keeps the event loop free for heartbeats."""

import asyncio
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

#: Work on so few bytes takes less time than handing it to a thread and back.
BRIEF_BYTES = 32 << 10
CGROUP_CPU_LIMIT = Path("/sys/fs/cgroup/cpu.max")

_have_run: set[object] = set()


def usable_cores() -> int:
    """The cores that this process may use, given its affinity and its cgroup's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if CGROUP_CPU_LIMIT.exists():
        quota, period = CGROUP_CPU_LIMIT.read_text().split()
        if quota != "max":
            return min(cores or 1, math.ceil(int(quota) / int(period)))
    return cores or 1


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(usable_cores(), thread_name_prefix="compute")


async def compute(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run CPU-bound work on the pool. Calls that wait on I/O belong in `asyncio.to_thread`."""
    loop = asyncio.get_running_loop()
    return await loop.run_in_executor(_pool(), partial(function, *args, **kwargs))


async def compute_unless_brief(
    nbytes: int, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
) -> T:
    """For a module's function whose time follows `nbytes`. Its first call may compile kernels."""
    if nbytes <= BRIEF_BYTES and function in _have_run:
        return function(*args, **kwargs)
    result = await compute(function, *args, **kwargs)
    _have_run.add(function)
    return result

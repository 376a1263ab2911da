"""Many small requests, a few at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

AT_ONCE = 4


async def in_turns(work: Callable[[T], Awaitable[R]], items: Iterable[T]) -> list[R]:
    results: dict[int, R] = {}
    waiting = enumerate(items)

    async def take_turns() -> None:
        for index, item in waiting:
            results[index] = await work(item)
            if index % 100 == 99:
                await asyncio.sleep(0)  # Most items need no request, and so never yield.

    await asyncio.gather(*(take_turns() for _ in range(AT_ONCE)))
    return [results[index] for index in range(len(results))]

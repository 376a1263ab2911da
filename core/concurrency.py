"""Running coroutines side by side, so that none outlives its caller."""

import asyncio
from collections.abc import Coroutine
from typing import Any

Work = Coroutine[Any, Any, Any]


async def together(*work: Work) -> None:
    """Do it all. The first failure cancels the rest, and is raised as it is."""
    if len(work) == 1:
        await work[0]
    elif work:
        tasks = [asyncio.create_task(each) for each in work]
        try:
            await asyncio.gather(*tasks)
        except BaseException:
            await _cancel(tasks)
            raise


async def unless(work: Work, *events: asyncio.Event) -> bool:
    """Do the work, but cancel it if one of the events is set first. True if it was done."""
    task = asyncio.create_task(work)
    contenders = [task, *(asyncio.create_task(event.wait()) for event in events)]
    try:
        done, _ = await asyncio.wait(contenders, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await _cancel(contenders)
    if task in done:
        task.result()
    return task in done


async def beside(work: Work, aside: Work) -> None:
    """Do the work, and the other for as long as that lasts."""
    task = asyncio.create_task(aside)
    try:
        await work
    finally:
        await _cancel([task])


async def _cancel(tasks: list[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)

"""Running a connector's periodic work."""

import asyncio
import logging
import random
import time

from tailrace.agents.health import MAX_PROBLEMS, Health
from tailrace.agents.job import Chore, Schedule
from tailrace.core import metrics
from tailrace.core.errors import TailraceError

FIRST_BACKOFF, MAX_BACKOFF = 0.1, 8.0
MIN_INTERVAL = 0.1

log = logging.getLogger(__name__)


async def do_chores(
    name: str, schedule: Schedule, health: Health, retried: tuple[type[Exception], ...]
) -> None:
    """For ever, or until one raises an error that is not `retried`."""
    due = {chore: time.monotonic() for chore, interval in schedule.items() if interval >= 0}
    failures = dict.fromkeys(due, 0)
    problems: dict[Chore, list[str]] = {}
    while due:
        chore = min(due, key=due.__getitem__)
        await asyncio.sleep(max(0, due[chore] - time.monotonic()))
        try:
            problems[chore] = await chore()
            failures[chore], pause = 0, max(MIN_INTERVAL, schedule[chore])
        except retried as error:
            if not (isinstance(error, TailraceError) or failures[chore]):
                log.exception("connector %s: a chore has failed", name)
            metrics.FAULTS.labels(name, "transient").inc()
            failures[chore] += 1
            problems[chore], pause = [str(error) or repr(error)], backoff(failures[chore])
        due[chore] = time.monotonic() + pause
        shown = dict.fromkeys(line for lines in problems.values() for line in lines[:MAX_PROBLEMS])
        health.set("chores", "\n".join(shown) or None)
    await asyncio.Event().wait()


def backoff(failures: int) -> float:
    return min(MAX_BACKOFF, FIRST_BACKOFF * 2 ** min(failures, 20)) * random.uniform(0.5, 1)

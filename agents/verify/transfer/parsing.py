"""A transfer's source as its function and its parser leave it."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from tailrace.agents.preview import idle_task
from tailrace.agents.transfer.front import Parsed, is_set_aside, open_front
from tailrace.agents.verify.check import Check
from tailrace.agents.verify.offsets import as_set
from tailrace.agents.verify.source import Take
from tailrace.core.errors import Fatal
from tailrace.core.records import Records

NOT_CALLED = "a call of the transfer's function may have effects: allow it with --call-function"
CALLED = "the function was called again: if it answers differently now, rows seem to differ"


@asynccontextmanager
async def parsing(
    check: Check, take: Callable[[Parsed, bool], Awaitable[None]]
) -> AsyncIterator[Take]:
    """What `read_source` needs, to give `take` parsed records and whether they are due.

    It accounts for records that make no row, and for bad rows.
    """
    settings: Any = check.plan.settings
    if settings.function_url or settings.function_plugin:
        if not check.request.call_function:
            raise Fatal(NOT_CALLED)
        check.report.note(CALLED)

    async def parse(records: Records, is_due: bool) -> None:
        tp, rowless = records.origin, as_set(records.offsets)
        async for parsed in front.parse([records]):
            check.report.absent("bad", tp, parsed.failed.offsets)
            if settings.copies:
                rowless -= as_set(parsed.records.offsets) | as_set(parsed.failed.offsets)
            for changes in parsed.changes:
                rowless -= (offsets := as_set(changes.sources["offset"].to_numpy()))
                if is_set_aside(changes):
                    check.report.absent("bad", tp, offsets)
            await take(parsed, is_due)
        check.report.absent("filtered", tp, rowless)

    with idle_task(settings, check.plan.worker) as task:
        async with open_front(task, parses=not settings.copies) as front:
            yield parse

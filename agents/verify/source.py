"""The source's records as a sink's job would get them, with nothing written or logged."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pyroaring import BitMap64

from tailrace.agents.bad_records import BadRecords
from tailrace.agents.failures import Failure
from tailrace.agents.intake import Prepared, SinkIntake
from tailrace.agents.job import Task
from tailrace.agents.preview import idle_task, nothing
from tailrace.agents.verify.check import Check
from tailrace.agents.verify.offsets import are_in, as_set, within
from tailrace.agents.verify.reruns import Rerunning
from tailrace.core.compute import compute
from tailrace.core.concurrency import together
from tailrace.core.errors import Rejected
from tailrace.core.events import Batch, Event
from tailrace.core.kernels import Int64s
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records

#: Takes records, and whether they are due: those that are not may be in the target or not.
#: It may raise `Rejected`, as a job would, if it has kept none of them.
Take = Callable[[Records, bool], Awaitable[None]]

PARTITIONS_AT_ONCE = 2


async def for_each(
    partitions: Collection[TopicPartition], work: Callable[[TopicPartition], Awaitable[None]]
) -> None:
    """A few at a time, so that one's fetch overlaps another's computing."""
    waiting = iter(partitions)

    async def work_through() -> None:
        for tp in waiting:
            await work(tp)

    await together(*(work_through() for _ in range(PARTITIONS_AT_ONCE)))


class Refusals(BadRecords):
    """Goes on past every bad record of one partition, and tells only the report."""

    def __init__(self, check: Check, tp: TopicPartition) -> None:
        self._check, self._tp = check, tp
        self._offsets = BitMap64()

    def are_tolerated(self, origin: TopicPartition) -> bool:
        return True

    async def skip(self, originals: Records, failure: Failure) -> None:
        if failure.stage == "KAFKA_CONSUME":
            self.note_read(failure.offsets, failure.offsets)
        self._offsets |= as_set(failure.offsets)
        self._check.rejected(self._tp, failure.offsets)

    def note_read(self, fetched: Int64s, kept: Int64s) -> None:
        """Tell the report a stretch's offsets, before and after the converters and transforms."""
        check, tp = self._check, self._tp
        read = as_set(fetched[within(fetched, check.spans[tp])])
        lettered = read & check.letters.waiting[tp]
        check.report.read(tp, read)
        check.report.absent("dead_letter", tp, lettered)
        check.report.absent("filtered", tp, read - lettered - as_set(kept) - self._offsets)


def by_dueness(check: Check, records: Records) -> list[tuple[Records, bool]]:
    tp = records.origin
    is_due = within(records.offsets, check.spans[tp])
    is_due &= ~are_in(records.offsets, check.letters.waiting[tp])
    shares = ((np.flatnonzero(is_due == wanted), wanted) for wanted in (True, False))
    return [(records.take(rows), wanted) for rows, wanted in shares if len(rows)]


class _Intake(Rerunning, SinkIntake):
    def __init__(self, check: Check, task: Task[Any], refusals: Refusals) -> None:
        assert check.plan.pipeline
        super().__init__(
            task.settings, check.plan.pipeline, 0, {}, task.memory, nothing, task.report
        )
        self.check = check
        self.leave_bad_records_to(refusals)
        self._shows_all, self._keeps_originals = False, True


async def read_ahead(check: Check, take: Take) -> None:
    """Pass on what follows the spans, none of it due. Call it after reading the target."""
    await read_source(check, take, await check.ahead())


async def read_source(
    check: Check, take: Take, ranges: Mapping[TopicPartition, range] | None = None
) -> None:
    """Pass on the records of the spans, or of other ranges, each partition's in order.

    Dead letters are not due, and nor is what lies outside the spans.
    """
    ranges = check.spans if ranges is None else ranges

    async def exchange(is_due: bool, event: Event) -> Event | Rejected:
        assert isinstance(event, Batch)
        try:
            if len(event.data):
                await take(event.data, is_due)
        except Rejected as rejected:
            return rejected
        return event

    async def read(task: Task[Any], tp: TopicPartition) -> None:
        refusals = Refusals(check, tp)
        intake = _Intake(check, task, refusals)
        async with aclosing(check.batches(tp, ranges[tp])) as batches:
            async for raw in batches:
                async with aclosing(intake.prepare(raw)) as pieces:
                    async for prepared in pieces:
                        for share, is_due in await compute(sort_out, refusals, prepared):
                            piece = replace(prepared, batch=share)
                            await intake.deliver(partial(exchange, is_due), piece)

    def sort_out(refusals: Refusals, prepared: Prepared) -> list[tuple[Records, bool]]:
        records, originals = prepared.batch, prepared.originals
        assert isinstance(records, Records) and originals is not None
        refusals.note_read(originals.between(records.start, records.end).offsets, records.offsets)
        return by_dueness(check, records)

    with idle_task(check.plan.settings, check.plan.worker) as task:
        await for_each([tp for tp in ranges if ranges[tp]], partial(read, task))

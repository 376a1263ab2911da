"""Writing changes, and narrowing a rejection down to the rows at fault."""

from collections.abc import Sequence

import numpy as np

from tailrace.core.changes import Changes
from tailrace.core.compute import compute
from tailrace.core.errors import Rejected
from tailrace.core.holds import Unwritable
from tailrace.targets.transfer.database import Step
from tailrace.targets.transfer.reduction import last_changes


async def write_or_set_aside(step: Step, batches: Sequence[Changes]) -> list[Changes]:
    """Write what the database takes. Returns the rest, as its fallback tables need it.

    A table whose rejection is retriable, as by a foreign key, waits for the other tables.
    """
    aside: list[Changes] = []
    is_stuck = False
    while batches:
        waiting: list[Changes] = []
        for changes in batches:
            if any(str(other.table) == str(changes.table) for other in waiting):
                waiting.append(changes)
                continue
            rejected = await _attempt(step, changes)
            if rejected and rejected.retriable and len(batches) > 1 and not is_stuck:
                waiting.append(changes)
            elif rejected:
                await _narrow(step, changes, rejected, aside)
                is_stuck = False
        is_stuck, batches = len(waiting) == len(batches), waiting
    return aside


async def _narrow(step: Step, changes: Changes, rejected: Rejected, aside: list[Changes]) -> None:
    # A driver may name one bad row at a time. To go on removing them would take quadratic time.
    if len(rejected.rows):
        changes = await _without(changes, rejected, aside)
        if not len(changes) or not (again := await _attempt(step, changes)):
            return
        if len(again.rows):
            changes = await _without(changes, again, aside)
    for rows in filter(len, np.array_split(np.arange(len(changes)), 2)):
        half = await compute(changes.take, rows)
        if of_half := await _attempt(step, half):
            await _narrow(step, half, of_half, aside)


async def _without(changes: Changes, rejected: Rejected, aside: list[Changes]) -> Changes:
    if not changes.fallback:
        raise Unwritable(
            f"table {changes.table} refuses the row from {changes.place(rejected.rows[0])}:"
            f" {rejected.reason}. A bad row has nowhere else to go, so widen the column or drop"
            " the constraint that refuses it, and restart the task. Nothing is lost",
            *changes.source(rejected.rows[0]),
        )
    aside.append(await compute(changes.set_aside, rejected.rows, rejected.reasons))
    return await compute(changes.take, np.delete(np.arange(len(changes)), rejected.rows))


async def _attempt(step: Step, changes: Changes) -> Rejected | None:
    """A rejection lists those of the changes that are surely bad."""
    last, rows, merged = await compute(last_changes, changes)
    try:
        await step.write(last)
    except Rejected as rejected:
        if len(changes) == 1:
            return Rejected([0], rejected.reason, retriable=rejected.retriable)
        # The bad value of a merged row may be an earlier change's.
        pairs = zip(rejected.rows, rejected.reasons, strict=False)
        blamed = {int(rows[row]): reason for row, reason in pairs if not merged[row]}
        reasons = [*blamed.values()] or rejected.reason
        return Rejected([*blamed], reasons, retriable=rejected.retriable)
    return None

"""Writing changes, and narrowing a rejection down to the rows at fault."""

import numpy as np

from tailrace.core.changes import Changes
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal, Rejected
from tailrace.targets.transfer.database import Step
from tailrace.targets.transfer.reduction import last_changes


async def write_or_set_aside(step: Step, changes: Changes) -> list[Changes]:
    """Write what the database takes. Returns the rest, as its fallback table needs it."""
    aside: list[Changes] = []
    await _write(step, changes, aside)
    return aside


async def _write(step: Step, changes: Changes, aside: list[Changes]) -> None:
    # A driver may name one bad row at a time. To go on removing them would take quadratic time.
    for _ in range(2):
        if not (rejected := await _attempt(step, changes)):
            return
        if not len(rejected.rows):
            break
        if not changes.fallback:
            raise Fatal(
                f"table {changes.table} refuses the row from {changes.place(rejected.rows[0])},"
                f" and has no table for bad rows: {rejected.reason}"
            )
        aside.append(await compute(changes.set_aside, rejected.rows, rejected.reasons))
        changes = await compute(changes.take, np.delete(np.arange(len(changes)), rejected.rows))
        if not len(changes):
            return
    for half in filter(len, np.array_split(np.arange(len(changes)), 2)):
        await _write(step, await compute(changes.take, half), aside)


async def _attempt(step: Step, changes: Changes) -> Rejected | None:
    """A rejection lists those of the changes that are surely bad."""
    last, rows, merged = await compute(last_changes, changes)
    try:
        await step.write(last)
    except Rejected as rejected:
        if len(changes) == 1:
            return Rejected([0], rejected.reason)
        # The bad value of a merged row may be an earlier change's.
        pairs = zip(rejected.rows, rejected.reasons, strict=False)
        blamed = {int(rows[row]): reason for row, reason in pairs if not merged[row]}
        return Rejected([*blamed], [*blamed.values()] or rejected.reason)
    return None

"""What the targets that are no databases share. They judge rows before anything is written."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from tailrace.core.changes import Changes
from tailrace.core.errors import Fatal, Rejected
from tailrace.core.holds import Unwritable
from tailrace.core.records import Records
from tailrace.formats.json.faults import Faults, refuse
from tailrace.targets.transfer.settings import TransferSettings

T = TypeVar("T")


class DirectSettings(TransferSettings):
    def replay_problems(self) -> dict[str, str]:
        return {"target": f"{self.target} takes no replay: produce the records again"}


def merged(batches: Sequence[Records]) -> Records:
    """Parts of one source batch, in the order of their offsets."""
    if len(filled := [records for records in batches if len(records)]) <= 1:
        return (filled or batches)[0]
    offsets = np.concatenate([records.offsets for records in filled])
    order = np.argsort(offsets, kind="stable")
    columns = {
        name: pa.concat_arrays([getattr(records, name) for records in filled]).take(order)
        for name in ("key", "value", "headers")
    }
    times = np.concatenate([records.timestamps for records in filled])[order]
    return replace(filled[0], offsets=offsets[order], timestamps=times, places=None, **columns)


def sift(
    changes: Changes, convert: Callable[[Changes], T]
) -> tuple[Changes, T | None, list[Changes]]:
    """The rows that `convert` takes, what it made of them, and the others as fallback rows.

    Raises `Fatal` if there is no fallback table, or if a rejection names no rows.
    """
    aside: list[Changes] = []
    while len(changes):
        try:
            return changes, convert(changes), aside
        except Rejected as rejected:
            if changes.fallback is None or not len(rejected.rows):
                row = next(iter(rejected.rows), 0)
                cause = f"table {changes.table} cannot take {changes.place(row)}: {rejected}"
                if len(rejected.rows) or len(changes) == 1:
                    raise Unwritable(cause, *changes.source(row)) from None
                raise Fatal(cause) from None
            aside.append(changes.set_aside(rejected.rows, rejected.reasons))
            changes = changes.take(np.delete(np.arange(len(changes)), rejected.rows))
    return changes, None, aside


def since(changes: Changes, offset: int) -> Changes:
    """Without the rows of earlier records."""
    return changes.take(np.flatnonzero(changes.sources.column("offset").to_numpy() >= offset))


def refuse_kept(changes: Changes, why: str) -> None:
    """Reject the updates that leave a column as it is. `why` follows "and"."""
    faults = Faults()
    for name, is_kept in changes.kept.items():
        with faults:
            is_put = True if changes.deletes is None else ~changes.deletes
            refuse(is_kept & is_put, f"it leaves column {name} as it was, and {why}")
    faults.check()

"""Narrowing a batch that a broker has refused down to the records at fault."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tailrace.core.kernels import Int64s
from tailrace.core.positions import TopicPartition
from tailrace.wire.batches import read_batches
from tailrace.wire.outgoing import Outgoing, repack
from tailrace.wire.rows import Unreadable, open_rows


class Refusal(NamedTuple):
    """One record, or all of a batch that cannot be opened."""

    target: TopicPartition
    #: The source offsets, from the first to the last.
    first: int
    last: int
    reason: str
    #: The size of a batch that holds it alone, if that is what was refused.
    size: int | None


#: Says whether to go on without what was refused. If not, no later batch with this judge is sent.
Judge = Callable[[Refusal], bool]


def narrow(
    tp: TopicPartition, batch: Outgoing, reason: str, blamed: Mapping[int, str], judge: Judge
) -> tuple[list[Outgoing], bool]:
    """What to send in place of a batch, and whether later ones may follow.

    `blamed` has the rows that the broker named. With none, the batch is halved.
    """
    offsets, count = np.asarray(batch.offsets), len(batch.offsets)
    whole = Refusal(tp, int(offsets[0]), int(offsets[-1]), reason, None if blamed else batch.size)
    if count == 1:
        return [], judge(whole._replace(reason=blamed.get(0, reason)))
    raw = read_batches(tp, 0, b"".join(batch.sealed()))
    try:
        (rows,) = open_rows(raw, raw.headers)
    except Unreadable:
        return [], judge(whole._replace(size=None))

    def packed(kept: Int64s) -> list[Outgoing]:
        columns = {name: getattr(rows, name)[kept] for name in ("timestamps", "starts", "ends")}
        return list(repack(replace(rows, offsets=offsets[kept], **columns), 2**31))

    if not blamed:
        return packed(np.arange(count // 2)) + packed(np.arange(count // 2, count)), True
    for row in sorted(blamed):
        if not judge(Refusal(tp, int(offsets[row]), int(offsets[row]), blamed[row], None)):
            return packed(np.setdiff1d(np.arange(row), list(blamed))), False
    return packed(np.setdiff1d(np.arange(count), list(blamed))), True

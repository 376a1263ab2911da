"""The positions of one assignment: what a job announces and commits, and what that means."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from tailrace.core import metrics
from tailrace.core.positions import Pending, Position, TopicPartition

Save = Callable[[Mapping[TopicPartition, Position]], Awaitable[None]]


class _Delivered(NamedTuple):
    end: int
    epoch: int
    records: int


class Ledger:
    def __init__(
        self, connector: str, rules: str, positions: Mapping[TopicPartition, Position], save: Save
    ) -> None:
        self.positions = dict(positions)
        #: Whether a position has moved during this assignment.
        self.has_moved = False
        self._connector = connector
        self._rules = rules
        self._save = save
        self._saving = asyncio.Lock()
        self._delivered: dict[TopicPartition, deque[_Delivered]] = {tp: deque() for tp in positions}

    @property
    def is_settled(self) -> bool:
        """Whether all that was read is committed."""
        return not any(self._delivered.values())

    def delivering(self, origin: TopicPartition, end: int, epoch: int, records: int) -> None:
        """Note a batch before the job sees it. `epoch` is the leader epoch at its end."""
        self._delivered[origin].append(_Delivered(end, epoch, records))

    async def announce(self, pending: Mapping[TopicPartition, Pending]) -> None:
        async with self._saving:
            await self._store({tp: self._announced(tp, work) for tp, work in pending.items()})

    async def commit(
        self,
        offsets: Mapping[TopicPartition, int],
        receipts: Mapping[TopicPartition, Mapping[str, Any]] | None = None,
    ) -> None:
        async with self._saving:
            moved = {
                tp: self._moved(tp, offset, receipts[tp] if receipts else {})
                for tp, offset in offsets.items()
                if offset > self.positions[tp].offset
            }
            await self._store(moved)
        for tp, position in moved.items():
            self.has_moved = True
            metrics.LAST_COMMIT.labels(self._connector).set_to_current_time()
            delivered = self._delivered[tp]
            while delivered and delivered[0].end <= position.offset:
                metrics.RECORDS_COMMITTED.labels(self._connector).inc(delivered.popleft().records)

    async def raise_eras(self, eras: Mapping[TopicPartition, int]) -> None:
        async with self._saving:
            behind = (tp for tp, era in eras.items() if era > self.positions[tp].era)
            await self._store({tp: replace(self.positions[tp], era=eras[tp]) for tp in behind})

    def _announced(self, tp: TopicPartition, work: Pending) -> Position:
        old = self.positions[tp]
        # An earlier owner may have published further than this one has read so far.
        end = max(work.end, old.pending.end if old.pending else 0)
        return replace(old, pending=Pending(end, work.detail, self._rules))

    def _moved(self, tp: TopicPartition, offset: int, receipts: Mapping[str, Any]) -> Position:
        old = self.positions[tp]
        # Inside a batch this may be a later epoch than the record's. A broker accepts that,
        # whereas it would take an earlier one for a truncation.
        epoch = next((batch.epoch for batch in self._delivered[tp] if batch.end >= offset), -1)
        pending = old.pending if old.pending and old.pending.end > offset else None
        return replace(old, offset=offset, epoch=epoch, pending=pending, receipts=receipts)

    async def _store(self, positions: Mapping[TopicPartition, Position]) -> None:
        if positions:
            await self._save(positions)
            self.positions.update(positions)

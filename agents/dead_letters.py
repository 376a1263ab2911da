"""Writing dead letters, so that a record is either delivered or a letter, and not both.

A letter is acknowledged before the job hears of its offset, and so before any position passes it.
Letters may therefore be ahead of the position when a task stops. Each position notes where in the
topic those begin, and the next owner reads them and leaves their records out, even if they would
now pass: they reach the target by a replay.
"""

import logging
from collections import defaultdict
from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tailrace.agents.failures import Failure
from tailrace.agents.letter import addressed, letters_in
from tailrace.agents.outlet import Outlet, partition_for
from tailrace.config.connector import SinkSettings
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal, Transient
from tailrace.core.kernels import Int64s
from tailrace.core.positions import Position, TopicPartition
from tailrace.core.records import Records

log = logging.getLogger(__name__)


class _Written(NamedTuple):
    #: Letters of source offsets up to this one
    last: int
    #: may lie from this offset of the dead-letter topic on.
    mark: int


class DeadLetters:
    def __init__(self, outlet: Outlet, settings: SinkSettings, task: int) -> None:
        self._outlet = outlet
        self._settings = settings
        self._task = task
        #: No letter that is still to be written will lie before this offset of its partition.
        self._ends: dict[int, int] = {}
        self._written: dict[TopicPartition, list[_Written]] = defaultdict(list)
        self._breaks: dict[TopicPartition, int] = {}
        self._inherited: dict[TopicPartition, Int64s] = {}

    async def inherit(
        self, positions: Mapping[TopicPartition, Position], log_ends: Mapping[TopicPartition, int]
    ) -> None:
        """Find the letters that earlier owners wrote ahead of these positions."""
        marked: dict[int, dict[TopicPartition, Position]] = defaultdict(dict)
        for tp, at in positions.items():
            self._breaks[tp] = at.breaks
            partition = partition_for(tp, self._outlet)
            if partition not in self._ends:
                self._ends[partition] = await self._outlet.end(partition)
            if (at.letters or 0) > self._ends[partition]:  # Their topic was made anew.
                at = replace(at, letters=0)
            is_read_out = tp in log_ends and at.offset >= log_ends[tp]
            if at.letters is not None and at.letters < self._ends[partition] and not is_read_out:
                marked[partition][tp] = at
        try:
            for partition, some in marked.items():
                await self._read_ahead_of(partition, some)
        except Fatal as error:
            log.warning("Connector %s may repeat dead letters: %s", self._settings.name, error)

    def unlettered(self, records: Records) -> Records:
        """A batch without the records that an earlier owner has set aside."""
        if (offsets := self._inherited.get(records.origin)) is None:
            return records
        within = offsets[slice(*offsets.searchsorted([records.start, records.end]))]
        return records.take(np.flatnonzero(~np.isin(records.offsets, within)))

    async def write(self, records: Records, failure: Failure, *, skipped: bool) -> None:
        """`records` are those of the failure, as they were fetched."""
        partition = partition_for(records.origin, self._outlet)
        rest = self._settings, self._task, skipped, self._breaks[records.origin]
        letters = await compute(addressed, records, failure, *rest)
        mark = self._ends[partition]
        if skipped:
            self._written[records.origin].append(_Written(int(records.offsets[-1]), mark))
        end = await self._outlet.write(partition, letters)
        if end - len(letters) < mark:
            raise Transient(f"topic {self._settings.letter_topic.name} was made anew")
        self._ends[partition] = max(end, self._ends[partition])

    def mark(self, tp: TopicPartition, offset: int) -> int:
        """The `Position.letters` that goes with an offset, which must not move back."""
        ahead = self._written[tp] = [each for each in self._written[tp] if each.last >= offset]
        end = self._ends[partition_for(tp, self._outlet)]
        return min((each.mark for each in ahead), default=end)

    async def _read_ahead_of(
        self, partition: int, positions: Mapping[TopicPartition, Position]
    ) -> None:
        found: dict[TopicPartition, list[int]] = defaultdict(list)

        def collect(records: Records) -> None:
            for row, letter in letters_in(records, self._settings):
                tp, offset = TopicPartition(*letter.read[:2]), letter.read[2]
                at = positions.get(tp)
                is_ahead = at and offset >= at.offset and records.offsets[row] >= (at.letters or 0)
                if is_ahead and letter.skipped:
                    found[tp].append(offset)

        start = min(at.letters or 0 for at in positions.values())
        async with aclosing(self._outlet.read(partition, start, self._ends[partition])) as batches:
            async for records in batches:
                await compute(collect, records)
        for tp, offsets in found.items():
            self._inherited[tp] = np.unique(offsets)
            self._written[tp].append(_Written(max(offsets), positions[tp].letters or 0))

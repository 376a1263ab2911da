"""Reading dead letters back as the records that they were.

The dead-letter topic is then one more source of the connector. Its partitions have positions like
any other, so the job delivers each letter exactly once.
"""

from collections import defaultdict
from contextlib import aclosing
from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyroaring import BitMap64

from tailrace.agents.letter import Letter, letters_in, unaddressed
from tailrace.agents.outlet import Outlet
from tailrace.config.connector import SinkSettings
from tailrace.core.compute import compute
from tailrace.core.records import PLACE, Records


class Replay:
    """Of one partition of the dead-letter topic. A letter's copies are in the same one."""

    def __init__(self, settings: SinkSettings) -> None:
        self._settings = settings
        self._seen: dict[tuple[str, int, int], BitMap64] = defaultdict(BitMap64)

    async def recall(self, outlet: Outlet, partition: int, position: int) -> None:
        """Note the letters that have been replayed, so that a late copy of one is not."""
        async with aclosing(outlet.read(partition, 0, position)) as batches:
            async for records in batches:
                await compute(self._unseen, records)

    def restored(self, records: Records) -> Records:
        unseen = self._unseen(records)
        places = pa.array([letter[:3] for letter in unseen.values()], PLACE)
        letters = records.take(np.array([*unseen], np.int64))
        return replace(unaddressed(letters, self._settings.name), places=places)

    def _unseen(self, records: Records) -> dict[int, Letter]:
        unseen = {}
        for row, letter in letters_in(records, self._settings):
            seen, offset = self._seen[letter.identity[:3]], letter.identity[3]
            if letter.can_be_replayed and offset not in seen:
                seen.add(offset)
                unseen[row] = letter
        return unseen

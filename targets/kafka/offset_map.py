"""The offset map: which target offset each source offset became.

An anchor is a pair (source offset, target offset) of one record. There is one after every gap
in the source's offsets. The records that follow an anchor have consecutive source offsets, so
any of them is found by counting committed records in the target's batch headers.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import orjson

from tailrace.config.connector import INTERNAL_PREFIX
from tailrace.core.positions import TopicPartition
from tailrace.wire.produce import Written

TOPIC = f"{INTERNAL_PREFIX}offset-map"
FORMAT = 1
#: Without gaps, anchors are this many records apart at most, give or take a batch.
MAX_DISTANCE = 100_000
ANCHORS_PER_RECORD = 10_000


class OffsetMap:
    """Chooses the anchors of one target partition."""

    def __init__(self, group: str, target: TopicPartition) -> None:
        self._key = [group, *target]
        self._expected = -1
        self._anchored = -1

    def records(self, written: Sequence[Written]) -> Iterator[tuple[bytes, bytes]]:
        """The (key, value) records for the map's topic, given the next acknowledged batches."""
        anchors = []
        for offsets, target in written:
            first, last = int(offsets[0]), int(offsets[-1])
            if first != self._expected or first - self._anchored >= MAX_DISTANCE:
                anchors.append(np.array([[first, target]]))
                self._anchored = first
            if last - first >= len(offsets):
                rows = np.flatnonzero(np.diff(offsets) != 1) + 1
                anchors.append(np.column_stack((np.asarray(offsets)[rows], rows + target)))
            self._expected = last + 1
        pairs = np.concatenate(anchors) if anchors else np.empty((0, 2), np.int64)
        for start in range(0, len(pairs), ANCHORS_PER_RECORD):
            part = pairs[start : start + ANCHORS_PER_RECORD]
            sources, targets = np.diff(part, axis=0, prepend=0).T.tolist()
            value = {"tailrace": FORMAT, "source_steps": sources, "target_steps": targets}
            yield orjson.dumps([*self._key, targets[0]]), orjson.dumps(value)

"""The offset map: which target offset each source offset became.

An anchor is a pair (source offset, target offset) of one record. There is one after every gap
in the source's offsets. The records that follow an anchor have consecutive source offsets, so
any of them is found by counting committed records in the target's batch headers.

Counting fails once a cleaner has removed batches, as a hole may have held records or markers.
So the map also holds runs: an anchor, and how many records follow it with no gap on either side.
Each commit starts a run. Those that counting would find are saved up, to keep the map small, and
on a topic with no cleaner most of them are dropped.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import orjson

from tailrace.config.connector import INTERNAL_PREFIX
from tailrace.core.errors import require_format
from tailrace.core.kernels import Int64s
from tailrace.core.positions import Position, TopicPartition
from tailrace.wire.produce import Written

TOPIC = f"{INTERNAL_PREFIX}offset-map"
FORMAT = 1
#: Runs are saved up until they hold this many records, or for this many seconds.
MAX_DISTANCE, MAX_AGE = 100_000, 60.0
ANCHORS_PER_RECORD = 10_000


class OffsetMap:
    """Chooses the anchors of one target partition."""

    def __init__(self, group: str, target: TopicPartition, start: Position) -> None:
        #: Whether a cleaner may remove batches from the middle of the target's log.
        self.is_compacted = True
        self._key = [group, *target]
        self._logs = [start.topic_id, start.target_id]
        self._expected = -1
        self._saved: list[Int64s] = []
        self._saved_records = 0
        self._saved_since = 0.0

    def is_due(self, now: float) -> bool:
        is_old = not 0 <= now - self._saved_since < MAX_AGE
        return self.is_compacted and bool(self._saved) and is_old

    def records(self, written: Sequence[Written], now: float) -> list[tuple[bytes, bytes]]:
        """The (key, value) records for the map's topic, given one commit's batches.

        Without a gap, only earlier commits' runs go out. Outside a transaction, an owner that is
        about to be fenced would otherwise anchor a second copy that stops short.
        """
        runs, has_gap = [], False
        for offsets, target in written:
            runs.append(_runs(offsets, target))
            has_gap |= int(offsets[0]) != self._expected or len(runs[-1]) > 1
            self._expected = int(offsets[-1]) + 1
        if has_gap:
            self._saved += runs
            return self.release()
        is_full = self._saved_records >= MAX_DISTANCE
        records = self.release() if is_full or self.is_due(now) else []
        self._saved_since = self._saved_since if self._saved else now
        self._saved.append(_joined(runs))
        self._saved_records += int(self._saved[-1][:, 2].sum())
        if not self.is_compacted:
            del self._saved[:-1]
        return records

    def release(self) -> list[tuple[bytes, bytes]]:
        """The records of the runs that are saved up."""
        saved, self._saved, self._saved_records = self._saved, [], 0
        return list(self._encode(_joined(saved))) if saved else []

    def _encode(self, runs: Int64s) -> Iterator[tuple[bytes, bytes]]:
        for start in range(0, len(runs), ANCHORS_PER_RECORD):
            part = runs[start : start + ANCHORS_PER_RECORD]
            sources, targets = np.diff(part[:, :2], axis=0, prepend=0).T.tolist()
            value = {
                "tailrace": FORMAT,
                "source_steps": sources,
                "target_steps": targets,
                "lengths": part[:, 2].tolist(),
                "logs": self._logs,
            }
            yield orjson.dumps([*self._key, targets[0]]), orjson.dumps(value)


def _runs(offsets: range | Int64s, target: int) -> Int64s:
    if offsets[-1] - offsets[0] < len(offsets):
        return np.array([[offsets[0], target, len(offsets)]], np.int64)
    rows = np.append(0, np.flatnonzero(np.diff(offsets) != 1) + 1)
    lengths = np.diff(rows, append=len(offsets))
    return np.column_stack((np.asarray(offsets)[rows], rows + target, lengths))


def _joined(parts: list[Int64s]) -> Int64s:
    runs = np.concatenate(parts)
    breaks = (runs[:-1, :2] + runs[:-1, 2:] != runs[1:, :2]).any(axis=1)
    firsts = np.append(0, np.flatnonzero(breaks) + 1)
    return np.column_stack((runs[firsts, :2], np.add.reduceat(runs[:, 2], firsts)))


class Entry(NamedTuple):
    """The value of one record of the map."""

    #: Rows of source offset, target offset and length.
    runs: Int64s
    #: The ids of the source and target topics, if they were recorded.
    logs: list[str] | None


def decode(value: bytes) -> Entry:
    fields = orjson.loads(value)
    require_format(f"a record of {TOPIC}", fields.get("tailrace"), FORMAT)
    sources, targets = np.cumsum([fields["source_steps"], fields["target_steps"]], axis=1)
    lengths = fields.get("lengths", np.ones_like(sources))
    return Entry(np.column_stack((sources, targets, lengths)), fields.get("logs"))

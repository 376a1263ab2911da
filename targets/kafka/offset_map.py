"""The offset map: which target offset each source offset became.

An anchor is a pair (source offset, target offset) of one record. There is one at each start, and
after every gap in the source's offsets. The records that follow an anchor have consecutive source
offsets, so any of them is found by counting committed records in the target's batch headers.

A hole that a cleaner or retention has left may have held records or markers. The sequence number
of the next batch tells how many records, so an anchor has its record's number too.

That takes a read of the target, and a transactional producer. So the map also holds runs: an
anchor, and how many records follow it with no gap on either side. Each commit starts a run. Those
that counting would find are saved up, to keep the map small, and on a topic with no cleaner most
of them are dropped.
"""

from array import array
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from operator import add, sub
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
#: Runs are saved up until they hold this many records, or there are this many of them,
MAX_DISTANCE, MAX_SAVED = 100_000, 1000
#: or for this many seconds.
MAX_AGE, MAX_AGE_UNCLEANED = 60.0, 600.0
ANCHORS_PER_RECORD = 10_000


class Label(NamedTuple):
    """What an entry says of all its runs."""

    #: The ids of the source and target topics, or "" where they are not known.
    logs: tuple[str, str] = ("", "")
    era: int = 0
    #: Who wrote all of the mirror's records from each anchor to the next: a producer id, or -1
    #: outside transactions. None if it is not known.
    producer: int | None = None
    #: Whether the first run starts with the first record that the mirror ever wrote.
    opens: bool = False


_UNSET = Label()._asdict()
#: Most entries have the same label, and so share one object.
_label = lru_cache(4096)(Label)


class Entry(NamedTuple):
    """The value of one record of the map."""

    #: Rows of source offset, target offset and length.
    runs: Int64s
    label: Label
    #: For each run, how many records its producer had written to the partition in that epoch.
    sequences: Int64s


class OffsetMap:
    """Chooses the anchors of one target partition, for one epoch of one producer.

    It must see every batch of that epoch, and none may follow one that was aborted.
    """

    def __init__(self, group: str, target: TopicPartition, start: Position, producer: int) -> None:
        #: Whether a cleaner may remove batches from the middle of the target's log.
        self.is_compacted = True
        self._group, self._target = group, target
        # Only a position that was checked against the target's log has its leader's epoch.
        is_first = not start.target_offset and start.target_epoch >= 0
        self._label = Label((start.topic_id, start.target_id), start.era, producer, is_first)
        self._next_source = self._next_target = -1
        self._next_sequence = 0
        #: The source offset, target offset and length of one run after another.
        self._saved = array("q")
        self._saved_records = 0
        self._saved_since = 0.0

    def is_due(self, now: float) -> bool:
        limit = MAX_AGE if self.is_compacted else MAX_AGE_UNCLEANED
        return bool(self._saved) and not 0 <= now - self._saved_since < limit

    def records(self, written: Sequence[Written], now: float) -> list[tuple[bytes, bytes]]:
        """The (key, value) records for the map's topic, given one commit's batches.

        Without a gap, only earlier commits' runs go out. Outside a transaction, an owner that is
        about to be fenced would otherwise anchor a second copy that stops short.
        """
        count = sum(len(offsets) for offsets, _ in written)
        has_gap = written[-1].source_offsets[-1] + 1 != self._next_source + count
        if has_gap or self._next_source < 0:
            self._save(written)
            return self.release()
        is_full = self._saved_records >= MAX_DISTANCE or len(self._saved) >= 3 * MAX_SAVED
        records = self.release() if is_full or self.is_due(now) else []
        if not self._saved:
            self._saved_since = now
        self._save(written)
        self._saved_records += count
        if not self.is_compacted:
            del self._saved[:-3]
        return records

    def release(self) -> list[tuple[bytes, bytes]]:
        """The records of the runs that are saved up."""
        saved, self._saved, self._saved_records = self._saved.tolist(), array("q"), 0
        label, records = self._label, []
        lengths = saved[2::3]
        sequences = list(accumulate(lengths, initial=self._next_sequence - sum(lengths)))
        for first, value in encode(saved, label, sequences):
            # No later log or era uses the key again, so trimming cannot hit a newer entry.
            name = f"{first}-{label.era}-{label.logs[1][:8]}"
            records.append((key(self._group, self._target, name), value))
        if records and label.opens:
            self._label = label._replace(opens=False)
        return records

    def _save(self, written: Sequence[Written]) -> None:
        for offsets, target in written:
            first, after = int(offsets[0]), int(offsets[-1]) + 1
            if after - first != len(offsets):
                self._saved.frombytes(_runs(np.asarray(offsets), target).tobytes())
            elif self._saved and first == self._next_source and target == self._next_target:
                self._saved[-1] += after - first
            else:
                self._saved.extend((first, target, after - first))
            self._next_source, self._next_target = after, target + len(offsets)
            self._next_sequence += len(offsets)


def _runs(offsets: Int64s, target: int) -> Int64s:
    rows = np.append(0, np.flatnonzero(np.diff(offsets) != 1) + 1)
    return np.column_stack((offsets[rows], rows + target, np.diff(rows, append=len(offsets))))


def key(group: str, target: TopicPartition, name: str) -> bytes:
    return orjson.dumps([group, *target, name])


def owner(key: bytes) -> tuple[str, TopicPartition]:
    group, topic, partition, _ = orjson.loads(key)
    return group, TopicPartition(topic, partition)


def encode(
    runs: list[int], label: Label, sequences: Sequence[int] = ()
) -> Iterator[tuple[int, bytes]]:
    """Values for the map, each with its first target offset. `runs` is their rows, joined."""
    for row in range(0, len(runs) // 3, ANCHORS_PER_RECORD):
        part = runs[3 * row : 3 * (row + ANCHORS_PER_RECORD)]
        lengths = part[2::3]
        value = {
            "tailrace": FORMAT,
            "source_steps": _steps(part[0::3]),
            "target_steps": _steps(part[1::3]),
            "lengths": lengths,
            **{name: fact for name, fact in label._asdict().items() if fact != _UNSET[name]},
        }
        if firsts := sequences[row : row + len(lengths)]:
            skips = list(map(sub, firsts, [0, *map(add, firsts, lengths)]))
            value["sequence_skips"] = skips if any(skips[1:]) else skips[:1]
        yield part[1], orjson.dumps(value)
        label = label._replace(opens=False)


def _steps(offsets: list[int]) -> list[int]:
    return list(map(sub, offsets, [0, *offsets]))


def decode(value: bytes) -> Entry:
    fields = orjson.loads(value)
    require_format(f"a record of {TOPIC}", fields.get("tailrace"), FORMAT)
    runs = np.empty((len(fields["source_steps"]), 3), np.int64)
    runs[:, 0], runs[:, 1] = fields["source_steps"], fields["target_steps"]
    runs = runs.cumsum(axis=0)
    runs[:, 2] = fields.get("lengths", 1)
    lengths, skips = runs[:, 2], fields.get("sequence_skips", ())
    steps = lengths.copy()
    steps[: len(skips)] += np.array(skips, np.int64)
    fields["logs"] = tuple(fields.get("logs") or ("", ""))
    label = _label(*(fields.get(name, unset) for name, unset in _UNSET.items()))
    return Entry(runs, label, steps.cumsum() - lengths)

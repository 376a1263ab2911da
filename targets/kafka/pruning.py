"""Which of one partition's entries the offset map can do without.

Every step is safe by itself, so that a trimming may stop anywhere or run twice at once: what
replaces an entry is written first, under a key never used before, and older eras go first.
"""

from collections.abc import Mapping
from typing import NamedTuple
from uuid import uuid4

import numpy as np

from tailrace.core.kernels import Flags, Int64s
from tailrace.targets.kafka import offset_map
from tailrace.targets.kafka.anchors import ENTRY, SEQUENCE, TARGET, Anchors, by_logs, may_be_same
from tailrace.targets.kafka.offset_map import Entry, Label

#: Entries with fewer runs than this are joined, once that many of them have one label.
SMALL, MANY = 1000, 16


class Swept(NamedTuple):
    """A range of the target's offsets that has been read."""

    start: int
    end: int
    #: Rows of the first offset and the one after the last of each stretch that holds records.
    filled: Int64s


class Pruning(NamedTuple):
    #: Names and values of entries to write.
    added: list[tuple[str, bytes]]
    #: Keys to delete after that, in this order.
    removed: list[bytes]
    runs_left: int


def prune(
    stored: Mapping[bytes, Entry],
    target_id: str,
    earliest: int,
    swept: Swept | None = None,
    *,
    is_all: bool = True,
) -> Pruning:
    """`stored` is in the order of the map, and may be a part of the partition's entries.
    `earliest` is the target log's start."""
    keys, entries = list(stored), list(stored.values())
    groups = [
        (logs, indexes, Anchors([entries[index] for index in indexes]))
        for logs, indexes in by_logs(entries).items()
    ]
    current = [group for group in groups if may_be_same(group[0][1], target_id)]
    # A recreated source's new log follows the old one, which is gone once retention has got there.
    current.sort(key=lambda group: (group[2].era, group[2].runs[:1, TARGET].tolist()))
    while len(current) > 1 and current[1][2].following(TARGET, earliest):
        del current[0]
    added, kept, runs_left = [], set(), 0
    for _, indexes, anchors in current:
        needed = anchors.runs[_needed(anchors, earliest, swept)]
        labels: dict[Label, int] = {}
        kinds = np.array([labels.setdefault(each.label, len(labels)) for each in anchors.entries])
        stays = _staying(anchors, needed, kinds, is_all)
        kept.update(np.array(indexes)[stays].tolist())
        moved = needed[~stays[needed[:, ENTRY]]]
        for label, kind in labels.items():
            added += _rewritten(moved[kinds[moved[:, ENTRY]] == kind], label)
        runs_left += len(needed)
    gone = sorted(set(range(len(keys))) - kept, key=lambda index: entries[index].label.era)
    return Pruning(added, [keys[index] for index in gone], runs_left)


def _needed(anchors: Anchors, earliest: int, swept: Swept | None) -> Flags:
    """An anchor serves every record up to the next one. The last serves those still to come."""
    starts, ends = anchors.runs[:-1, TARGET], anchors.runs[1:, TARGET]
    needed = np.ones(len(anchors), np.bool_)
    needed[:-1] = ends > earliest
    if swept:
        next_filled = np.append(swept.filled[:, 0], swept.end)
        is_empty = next_filled[swept.filled[:, 1].searchsorted(starts, "right")] >= ends
        needed[:-1] &= ~(is_empty & (np.maximum(starts, earliest) >= swept.start))
    return needed


def _staying(anchors: Anchors, needed: Int64s, kinds: Int64s, is_all: bool) -> Flags:
    """`kinds` numbers the entries by their labels."""
    entries = anchors.entries
    sizes = np.array([len(entry.runs) for entry in entries])
    used = np.bincount(needed[:, ENTRY], minlength=len(entries))
    stays = 2 * used > sizes
    small = stays & (sizes < SMALL)
    stays &= ~(small & (np.bincount(kinds, small)[kinds] >= MANY))
    oldest_era = min(entry.label.era for entry in entries) if is_all else 0
    cuts = {(cut.era, cut.target) for cut in anchors.cuts if cut.era > oldest_era}
    for index, (runs, label, _) in enumerate(entries):
        # Without the entry that begins an era, the runs that it voids would count again.
        stays[index] |= (label.era, runs[0, TARGET]) in cuts or bool(label.opens and used[index])
    return stays


def _rewritten(runs: Int64s, label: Label) -> list[tuple[str, bytes]]:
    rows, sequences = runs[:, :SEQUENCE].ravel().tolist(), runs[:, SEQUENCE].tolist()
    return [(uuid4().hex, value) for _, value in offset_map.encode(rows, label, sequences)]

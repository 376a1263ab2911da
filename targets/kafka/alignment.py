"""Finding where the tail of MirrorMaker 2's copy lies in its source.

Each run of MirrorMaker starts at or before the offset after its stored one, and copies in order.
So all that precedes the original of the copy's last record has been copied, and that original is
not before the stored offset. Records may be identical, so the records before it must agree too.
"""

from typing import NamedTuple

import numpy as np

from tailrace.core.kernels import Int64s, kernel
from tailrace.targets.kafka.stored_by_java import Sync
from tailrace.wire.prints import NO_PRINTS, PRINT, Prints

#: Stands before offset 0, so that two logs that agree from their very start are told so.
LOG_START = np.array([(-1, 0, 0, 0, False)], PRINT)
#: With no match yet, a search goes on until the source is this much newer than the copy's tail.
DISORDER_MS = 600_000


class Seam(NamedTuple):
    """Where the copy goes on."""

    offset: int
    #: Whether the record before `offset` is known to be the original of the copy's last.
    is_paired: bool = False


def is_timed(originals: Prints, copies: Prints) -> bool:
    """Whether copies have their originals' times. MirrorMaker gives a record with none its own."""
    return not (copies["appended"].any() or (originals["time"] < 0).any())


def _identities(prints: Prints, timed: bool) -> Int64s:
    identities: Int64s = prints["digest"] + prints["time"] * timed
    return identities


def common_tail(originals: Prints, copies: Prints) -> int:
    """How many of the last records are the same on both sides."""
    count, timed = min(len(originals), len(copies)), is_timed(originals, copies)
    ours, theirs = (_identities(each[::-1][:count], timed) for each in (originals, copies))
    return int(np.append(ours == theirs, False).argmin())


def from_sync(sync: Sync, stored: int | None, originals: Prints, copies: Prints) -> Seam | None:
    """Both start at the sync, and `copies` reach the target's end."""
    originals = originals[: len(copies)]
    if not 0 < len(originals) == len(copies):
        return None
    if (originals["offset"][0], copies["offset"][0]) != sync:
        return None
    last = int(originals["offset"][-1])
    if common_tail(originals, copies) == len(copies):
        return Seam(last + 1, is_paired=True)
    # Transforms may have changed and dropped records, so MirrorMaker itself must name the last.
    if (originals["time"] == copies["time"]).all() and (len(copies) == 1 or last == stored):
        return Seam(max(last, stored or 0) + 1)
    return None


class Search:
    """Looks for the last records of a copy, `window`, in a stream of the source's."""

    def __init__(self, window: Prints, stored: int | None) -> None:
        #: Whether a longer window could settle what this one does not.
        self.wants_more = False
        self._window = window
        self._stored = -1 if stored is None else stored
        self._has_stored = stored is not None
        self._tail_time = int(window["time"][-1])
        self._recent = NO_PRINTS
        self._timed = True
        self._longest = self._ties = 0
        self._seam: Seam | None = None
        #: The last record that is no newer than the copy's tail, if any, and the offset after it.
        self._border: tuple[Prints, int] | None = None

    def take(self, prints: Prints) -> bool:
        """Go through the next records. True while later ones could change the answer."""
        if not len(prints):
            return True
        seen, fresh = np.concatenate((self._recent, prints)), len(self._recent)
        self._recent = seen[-len(self._window) :].copy()
        self._timed &= is_timed(seen, self._window)
        self._match(seen, fresh)
        newer = np.flatnonzero(seen["time"] > self._tail_time)
        if self._border is None and len(newer):
            self._border = seen[: newer[0]][-1:].copy(), int(seen["offset"][newer[0]])
        patience = 0 if self._timed and self._longest else DISORDER_MS
        is_past = prints["time"][-1] > self._tail_time + patience
        return not (is_past and prints["offset"][-1] > self._stored)

    def _match(self, seen: Prints, fresh: int) -> None:
        window = self._window
        ours, theirs = _identities(seen, self._timed), _identities(window, self._timed)
        lengths = match_lengths(ours, theirs)
        # What reaches the first record that was read may go on before it.
        is_cut = lengths > np.arange(len(seen))
        scores = np.where(is_cut, len(window), lengths)
        at_stored = int(np.searchsorted(seen["offset"], self._stored, "right")) - 1
        if at_stored >= fresh:
            self._longest, self._ties, self._seam = 0, 0, None
        scores[: max(fresh, at_stored)] = 0
        row = int(scores.argmax())
        if not (score := int(scores[row])) or score < self._longest:
            return
        self._ties = int((scores == score).sum()) + self._ties * (score == self._longest)
        self._longest, self.wants_more = score, True
        if score < len(window) and (before := row - score) > at_stored:
            # The logs part after the stored offset. A cleaner explains that, if the source's
            # record before the match is in the copy or may have been removed from it.
            has_hole = window["offset"][-score] - window["offset"][-score - 1] > 1
            if not (self._timed and (has_hole or ours[before] in theirs)):
                self._seam = None
                return
        last = int(seen["offset"][row])
        self._seam = Seam(max(last, self._stored) + 1, is_paired=True)

    def found(self) -> Seam | None:
        """The one place that fits best."""
        return self._seam if self._ties == 1 else None

    def removed(self, source_end: int) -> Seam | None:
        """Where the source has lost the original of the copy's tail, if it has.

        The stream must have held aborted records too.
        """
        before, after = self._border or (self._recent[-1:], source_end)
        before = before[before["offset"] >= max(0, self._stored)]
        if self._longest or after <= self._stored:
            return None
        if not len(before):
            is_proven = self._has_stored and (self._timed or after == source_end)
            return Seam(self._stored + 1) if is_proven else None
        survivor = int(before["offset"][0])
        rows = np.flatnonzero(_identities(self._window, True) == _identities(before, True))
        hole = after - survivor - 1
        self.wants_more = self._timed and hole >= len(self._window)
        if self._timed and len(rows) and len(self._window) - 1 - rows[-1] <= hole:
            return Seam(survivor + 1)
        return None


@kernel
def match_lengths(text: Int64s, pattern: Int64s) -> Int64s:
    """For each item of `text`, how many items up to it are the end of `pattern`.

    This is the Z algorithm, backwards: linear even if all items are the same.
    """
    joined = np.concatenate((text, pattern))[::-1]
    lengths = np.zeros(len(joined), np.int64)
    left = right = 0
    for at in range(1, len(joined)):
        length = min(right - at, lengths[at - left]) if at < right else 0
        while at + length < len(joined) and joined[length] == joined[at + length]:
            length += 1
        lengths[at] = length
        if at + length > right:
            left, right = at, at + length
    return np.minimum(lengths[len(pattern) :], len(pattern))[::-1].copy()

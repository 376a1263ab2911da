"""Lining up two sequences of fingerprints of any length, as diff does with lines."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tailrace.agents.verify import spill
from tailrace.agents.verify.prints import Prints
from tailrace.agents.verify.spill import Tape
from tailrace.core.kernels import Flags, Int64s, kernel

#: So many rows in a row must agree for a place to be preferred to a nearer one.
_CONVINCING = 4
#: The search for the nearest pair takes the square of this, before it turns to sorting.
_NEAR = 64


class Step(NamedTuple):
    """A stretch of each side, and which of its rows have their like on the other."""

    left: range
    right: range
    left_same: Flags
    right_same: Flags
    #: For each right row that is not the same as any: the step's left row in its place, or -1.
    instead_of: Int64s


class _Side:
    def __init__(self, tape: Tape, stride: int) -> None:
        self.tape, self.at, self._stride = tape, 0, stride

    @property
    def rest(self) -> int:
        return len(self.tape) - self.at

    def window(self) -> Prints:
        return self.tape.read(self.at, self.at + spill.CHUNK)["key"].copy()

    def landmarks(self) -> tuple[Prints, Int64s]:
        """A sample of the rest, chosen by content so that both sides choose alike."""
        prints, places = self._landmarks
        first = places.searchsorted(self.at)
        return prints[first:], places[first:] - self.at

    @cached_property
    def _landmarks(self) -> tuple[Prints, Int64s]:
        prints, places = [np.empty(0, np.uint64)], [np.empty(0, np.int64)]
        for start in range(self.at, len(self.tape), spill.CHUNK):
            keys = self.tape.read(start, start + spill.CHUNK)["key"]
            chosen = np.flatnonzero(keys % np.uint64(self._stride) == 0)
            chosen = np.sort(chosen[np.unique(keys[chosen], return_index=True)[1]])
            prints.append(keys[chosen])
            places.append(start + chosen)
        return np.concatenate(prints), np.concatenate(places)


def find_start(left: Tape, right: Tape) -> int:
    """Where the left tape's first rows first occur in a row on the right one, or else 0."""
    opening = left.read(0, _NEAR)["key"]
    for start in range(0, len(right) if len(opening) else 0, spill.CHUNK):
        keys = right.read(start, start + spill.CHUNK + len(opening) - 1)["key"]
        places = np.arange(len(keys) - len(opening) + 1)
        for index, key in enumerate(opening):
            places = places[keys[places + index] == key]
        if len(places):
            return start + int(places[0])
    return 0


def align(left_tape: Tape, right_tape: Tape, right_start: int = 0) -> Iterator[Step]:
    """Steps that cover both tapes, in order. It compares their keys."""
    stride = 1 + max(len(left_tape), len(right_tape)) // spill.CHUNK
    left, right = _Side(left_tape, stride), _Side(right_tape, stride)
    right.at = right_start
    while left.rest or right.rest:
        ours, theirs = left.window(), right.window()
        ends = len(ours) == left.rest, len(theirs) == right.rest
        i, j, left_same, right_same, instead_of = _walk(ours, theirs, *ends)
        if not (i or j):
            i, j = _skip(left, right)
            left_same, right_same = np.zeros(i, np.bool_), np.zeros(j, np.bool_)
            instead_of = np.where(np.arange(j) < i, np.arange(j), -1)
        spans = range(left.at, left.at + i), range(right.at, right.at + j)
        yield Step(*spans, left_same[:i], right_same[:j], instead_of[:j])
        left.at, right.at = spans[0].stop, spans[1].stop


def _skip(left: _Side, right: _Side) -> tuple[int, int]:
    """The windows have nothing in common. Move the one that is further from the next likeness."""
    (ours, our_places), (theirs, their_places) = left.landmarks(), right.landmarks()
    _, here, there = np.intersect1d(ours, theirs, return_indices=True)
    lead = left.rest - right.rest
    if len(here):
        best = np.argmin(our_places[here] + their_places[there])
        lead = int(our_places[here[best]] - their_places[there[best]])
    if lead:
        return min(max(lead, 0), spill.CHUNK), min(max(-lead, 0), spill.CHUNK)
    return min(left.rest, spill.CHUNK), min(right.rest, spill.CHUNK)


@kernel
def _walk(
    left: Prints, right: Prints, left_ends: bool, right_ends: bool
) -> tuple[int, int, Flags, Flags, Int64s]:
    """Go as far as two windows show the way. Returns how far in each, and a `Step`'s rest."""
    left_same, right_same = np.zeros(len(left), np.bool_), np.zeros(len(right), np.bool_)
    instead_of = np.full(len(right), -1)
    i = j = 0
    while True:
        while i < len(left) and j < len(right) and left[i] == right[j]:
            left_same[i] = right_same[j] = True
            i, j = i + 1, j + 1
        # A difference near the edge is judged with the next window.
        is_cramped = (not left_ends and 2 * i > len(left)) or (
            not right_ends and 2 * j > len(right)
        )
        if is_cramped or (i == len(left) and j == len(right)):
            break
        a, b = _nearest(left[i:], right[j:])
        if a < 0:
            if not ((left_ends and right_ends) or i == len(left) or j == len(right)):
                break
            a, b = len(left) - i, len(right) - j
        for step in range(min(a, b)):
            instead_of[j + step] = i + step
        i, j = i + a, j + b
    return i, j, left_same, right_same, instead_of


@kernel
def _nearest(left: Prints, right: Prints) -> tuple[int, int]:
    """How many rows of each to pass over to reach an equal pair, or -1 if there is none."""
    if not (len(left) and len(right)):
        return -1, -1
    best, most = (-1, -1), 0
    for distance in range(1, _NEAR):
        for a in range(max(0, distance - len(right) + 1), min(distance + 1, len(left))):
            b, run = distance - a, 0
            reach = min(_CONVINCING, len(left) - a, len(right) - b)
            while run < reach and left[a + run] == right[b + run]:
                run += 1
            # Among unlike rows one pair is proof enough, and a farther one would pass over it.
            if run == _CONVINCING or (run and not _repeats(left, a) and not most):
                return a, b
            if run > most:
                best, most = (a, b), run
    if most:
        return best
    seen_left, seen_right = {left[0]: 0}, {right[0]: 0}
    for at in range(1, max(len(left), len(right))):
        if at < len(left):
            if left[at] in seen_right:
                return at, seen_right[left[at]]
            seen_left.setdefault(left[at], at)
        if at < len(right):
            if right[at] in seen_left:
                return seen_left[right[at]], at
            seen_right.setdefault(right[at], at)
    return -1, -1


@kernel
def _repeats(prints: Prints, at: int) -> bool:
    return (prints[:_NEAR] == prints[at]).sum() > 1

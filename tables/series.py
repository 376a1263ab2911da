"""The last hour of rates and lag, in rings of a fixed size."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

STEP_SECONDS = 10
KEPT_SECONDS = 3600
STEPS = KEPT_SECONDS // STEP_SECONDS
COLUMNS = ("records_per_second", "bytes_per_second", "lag_records", "lag_seconds")

#: A value or None for each of `COLUMNS`.
Point = Sequence[float | None]


class Series:
    """Keyed by connector, or by None for the whole cluster. Each ring takes 12 kB."""

    def __init__(self) -> None:
        #: Which step since the epoch each slot of the rings holds.
        self._steps = np.zeros(STEPS, np.int64)
        self._rings: dict[str | None, np.ndarray] = {}

    def record(self, at: float, points: Mapping[str | None, Point]) -> None:
        step = int(at // STEP_SECONDS)
        slot = step % STEPS
        self._steps[slot] = step
        for name in points.keys() - self._rings.keys():
            self._rings[name] = np.full((STEPS, len(COLUMNS)), np.nan)
        for name, ring in self._rings.items():
            ring[slot] = points.get(name, np.nan)

    def keep_only(self, exists: Callable[[str], bool]) -> None:
        self._rings = {n: ring for n, ring in self._rings.items() if n is None or exists(n)}

    def points(self, name: str | None, now: float) -> list[dict[str, Any]]:
        """Oldest first. A step of which nothing is known is left out."""
        if (ring := self._rings.get(name)) is None:
            return []
        last = int(now // STEP_SECONDS)
        steps = np.arange(last - STEPS + 1, last + 1)
        slots = steps % STEPS
        known = (self._steps[slots] == steps) & ~np.isnan(ring[slots]).all(axis=1)
        return [
            {"time": step * STEP_SECONDS, **dict(zip(COLUMNS, map(_plain, row), strict=True))}
            for step, row in zip(steps[known].tolist(), ring[slots[known]].tolist(), strict=True)
        ]


def _plain(value: float) -> float | None:
    return None if math.isnan(value) else int(value) if value.is_integer() else round(value, 2)

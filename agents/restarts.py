"""How long a failed task waits before it is restarted."""

import math

#: A run that is without fault for this long, or for the longest wait, starts the waits afresh.
HEALTHY_SECONDS = 600.0


class RestartBackoff:
    """Times are seconds on a monotonic clock."""

    def __init__(self) -> None:
        self._last_wait = 0.0
        self._well_since = math.inf
        self._longest_well = 0.0

    def observe(self, now: float, *, is_well: bool) -> None:
        self._longest_well = max(self._longest_well, now - self._well_since)
        self._well_since = min(self._well_since, now) if is_well else math.inf

    def wait_after_failure(self, now: float, shortest: float, longest: float) -> float:
        self.observe(now, is_well=False)
        has_recovered = self._longest_well >= min(HEALTHY_SECONDS, longest)
        doubled = 0.0 if has_recovered else 2 * self._last_wait
        self._last_wait, self._longest_well = min(max(shortest, doubled), longest), 0.0
        return self._last_wait

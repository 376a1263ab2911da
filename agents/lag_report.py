"""What a connector's measured lag comes to: gauges, a summary, and a warning before records go."""

import math
from collections.abc import Iterator, Sequence
from shlex import quote

from prometheus_client import Gauge

from tailrace.agents.lag_meter import Lag
from tailrace.core import metrics
from tailrace.core.positions import TopicPartition
from tailrace.tables.pulses import LagSummary
from tailrace.targets.kafka.retention import TOMBSTONES

WARNING_SECONDS = 3600


class LagReport:
    def __init__(self, name: str, *, buffers: bool) -> None:
        """One that `buffers` stays behind by design, until its next file or commit."""
        self._name = name
        self._buffers = buffers
        self._shown: set[tuple[Gauge, TopicPartition]] = set()
        self._earlier: dict[TopicPartition, Lag] = {}

    def update(self, lags: Sequence[Lag]) -> LagSummary:
        """Takes them worst first."""
        values = dict(_gauges(lags))
        for gauge, origin in self._shown - values.keys():
            gauge.remove(self._name, *origin)
        for (gauge, origin), value in values.items():
            gauge.labels(self._name, *origin).set(value)
        self._shown = set(values)
        warning = self._warning(lags)
        self._earlier = {lag.origin: lag for lag in lags}
        return _summary(lags, warning)

    def clear(self) -> None:
        self.update([])

    def _warning(self, lags: Sequence[Lag]) -> str | None:
        """With no countdown in it, so that it changes seldom."""
        see = f"see `tailrace lag {quote(self._name)}`"
        if lost := [lag for lag in lags if lag.lost]:
            return f"the source has deleted uncopied records of {_first(lost)[1]}: {see}"
        at_risk = [
            lag
            for lag in lags
            if is_at_risk(lag, self._earlier.get(lag.origin))
            and not (self._buffers and (lag.seconds or 0) < (lag.retention_left or 0))
        ]
        if not at_risk:
            return None
        first, which = _first(at_risk)
        return (
            f"the source may delete uncopied records of {which} within the hour:"
            f" raise its {first.retention_limit}, and {see}"
        )


def is_at_risk(lag: Lag, earlier: Lag | None) -> bool:
    """A partition that keeps up is safe, however short its retention."""
    if lag.retention_left is None or lag.retention_left > WARNING_SECONDS or lag.lost:
        return False
    if earlier is None or earlier.end is None or lag.position is None:
        return False
    # The first copy of a compacted topic is older than any tombstone's life from its start.
    if lag.retention_limit == TOMBSTONES and lag.position != earlier.position:
        return False
    return lag.position < earlier.end and bool(earlier.records)


def _first(lags: Sequence[Lag]) -> tuple[Lag, str]:
    first = min(lags, key=lambda lag: lag.origin)
    return first, f"{first.origin}" + (f" and {len(lags) - 1} more" if len(lags) > 1 else "")


def _summary(lags: Sequence[Lag], warning: str | None) -> LagSummary:
    if not lags:
        return LagSummary(records=0, seconds=0, retention_limit="none")
    counts = [lag.records for lag in lags if lag.records is not None]
    ages = [lag.seconds for lag in lags if lag.seconds is not None]
    unknown = [lag for lag in lags if None in (lag.records, lag.seconds, lag.retention_left)]
    # That other partitions are caught up says nothing of one whose time is not known.
    limited = [lag for lag in lags if lag.retention_left not in (None, math.inf)]
    soonest = min(limited, key=lambda lag: lag.retention_left or 0, default=(unknown or lags)[0])
    note = None
    if unknown:
        first, which = _first(unknown)
        note = f"{which}: {'; '.join(first.notes[-1:])}"
    return LagSummary(
        records=sum(counts) if counts else None,
        seconds=round(max(ages), 1) if ages else None,
        **soonest.retention_fields(),
        note=note,
        warning=warning,
    )


def _gauges(lags: Sequence[Lag]) -> Iterator[tuple[tuple[Gauge, TopicPartition], float]]:
    for lag in lags:
        for gauge, value in (
            (metrics.UNCOPIED, lag.records),
            (metrics.LAG_SECONDS, lag.seconds),
            (metrics.RETENTION_LEFT, lag.retention_left),
        ):
            if value is not None:
                yield (gauge, lag.origin), value

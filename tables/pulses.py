"""What each worker last said of its rates, lag and memory, and what that adds up to."""

import logging
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import orjson
import zstandard
from pydantic import BaseModel, ConfigDict

from tailrace.core.errors import Fatal
from tailrace.tables.series import KEPT_SECONDS, Point, Series
from tailrace.tables.stored import Stored

#: A worker's rates and lag count for so many of its intervals.
FRESH_INTERVALS = 3
MOST_DEPARTED = 20
MAX_PULSE_BYTES = 16 << 20
#: The kind of the status table's rows that hold the pulses of workers that lack their topic.
NOTICE = "pulse"

log = logging.getLogger(__name__)


class LagSummary(BaseModel):
    """Of the partitions that could be measured. None is "not known"."""

    model_config = ConfigDict(frozen=True)

    records: int | None = None
    seconds: float | None = None
    retention_left_seconds: int | None = None
    #: As in a partition's lag: the topic config that sets the time, or none, unknown or lost.
    retention_limit: str = "unknown"
    #: Why figures are missing.
    note: str | None = None
    #: That uncopied records may soon be deleted, or have been.
    warning: str | None = None


class Figures(BaseModel):
    """One worker's part of a connector. It sends rates, so no reader meets a counter's reset."""

    model_config = ConfigDict(frozen=True)

    records_per_second: float = 0
    bytes_per_second: float = 0
    #: Since the worker started.
    skipped: int = 0
    #: By the worker's clock.
    last_commit: float | None = None
    #: Only from the worker that measures it.
    lag: LagSummary | None = None


class Pulse(Stored):
    worker: str
    version: str
    #: By the worker's clock.
    time: float
    #: The seconds until its next.
    interval: float
    memory_used: int
    memory_limit: int
    #: If not, `connectors` holds only those whose figures have changed.
    is_whole: bool
    connectors: dict[str, Figures]

    def pack(self) -> bytes:
        fields = {"format": self.format} | self.model_dump(exclude_defaults=True)
        return zstandard.compress(orjson.dumps(fields))

    @classmethod
    def unpack(cls, data: bytes) -> Self | None:
        """None if this release cannot read it."""
        try:
            text = zstandard.ZstdDecompressor().stream_reader(data).read(MAX_PULSE_BYTES)
            return cls.decode(text)
        except (zstandard.ZstdError, Fatal) as error:
            log.debug("Ignoring a pulse: %s", error)
            return None


class Totals(NamedTuple):
    """A connector, over all workers."""

    records_per_second: float = 0
    bytes_per_second: float = 0
    skipped: int = 0
    #: By this worker's clock.
    last_commit: float | None = None
    lag: LagSummary | None = None


@dataclass
class Heard:
    pulse: Pulse
    #: When, by this worker's clock.
    at: float
    connectors: dict[str, Figures] = field(default_factory=dict)
    has_left: bool = False

    def is_fresh(self, now: float) -> bool:
        return not self.has_left and 0 <= now - self.at <= FRESH_INTERVALS * self.pulse.interval


class Pulses:
    def __init__(self) -> None:
        self.series = Series()
        #: By worker. Those heard most lately come last.
        self.heard: dict[str, Heard] = {}
        #: Why other workers' figures come slowly, while they do.
        self.hindrance: str | None = None
        #: Each worker's row in the status table, and when it came. It is read only on demand,
        #: since a starting worker passes all that compaction has left.
        self.notices: dict[str, tuple[bytes, float]] = {}
        #: The counts and commit times of workers that have left.
        self._legacy: dict[str, Totals] = {}

    def take(self, pulse: Pulse, at: float) -> None:
        before = self.heard.pop(pulse.worker, None)
        connectors = before.connectors if before and not pulse.is_whole else {}
        connectors.update(pulse.connectors)
        self.heard[pulse.worker] = Heard(pulse, at, connectors)

    def take_notice(self, worker: str, value: bytes | None) -> None:
        if value:
            self.notices[worker] = value, time.time()
        else:
            self.notices.pop(worker, None)

    def read_notices(self, workers: Collection[str]) -> None:
        for worker, (value, at) in self.notices.items():
            is_new = worker not in self.heard or self.heard[worker].at < at
            if worker in workers and is_new and (pulse := Pulse.unpack(value)):
                self.take(pulse, at)

    def lag(self, name: str, now: float) -> LagSummary | None:
        for heard in reversed(self.heard.values()):
            if (figures := heard.connectors.get(name)) and figures.lag and heard.is_fresh(now):
                return figures.lag
        return None

    def totals(self, now: float) -> dict[str, Totals]:
        totals = dict(self._legacy)
        for heard in self.heard.values():
            _add(totals, heard, counts_rates=heard.is_fresh(now))
        return totals

    def record(self, now: float) -> None:
        """Add the present figures to the series."""
        fresh: dict[str, Totals] = {}
        for heard in self.heard.values():
            if heard.is_fresh(now):
                _add(fresh, heard, counts_rates=True)
        points: dict[str | None, Point] = {name: _point(each) for name, each in fresh.items()}
        records, sizes, lags, ages = zip((0, 0, None, None), *points.values(), strict=True)
        points[None] = sum(records), sum(sizes), _of_known(sum, lags), _of_known(max, ages)
        self.series.record(now, points)

    def note_members(self, workers: Collection[str], now: float) -> None:
        """One that has left is kept apart for a while: it may thaw, and tell its counts again."""
        departed = [worker for worker in self.heard if worker not in workers]
        for later, worker in enumerate(reversed(departed)):
            self.heard[worker].has_left = True
            if later >= MOST_DEPARTED or now - self.heard[worker].at > KEPT_SECONDS:
                _add(self._legacy, self.heard.pop(worker), counts_rates=False)

    def keep_only(self, exists: Callable[[str], bool]) -> None:
        tables: list[dict[str, Any]] = [heard.connectors for heard in self.heard.values()]
        for rows in (self._legacy, *tables):
            for name in [name for name in rows if not exists(name)]:
                del rows[name]
        self.series.keep_only(exists)


def _add(totals: dict[str, Totals], heard: Heard, *, counts_rates: bool) -> None:
    skew, nothing = heard.at - heard.pulse.time, Totals()
    for name, part in heard.connectors.items():
        records, size, skipped, commit, lag = totals.get(name, nothing)
        if counts_rates:
            records, size = records + part.records_per_second, size + part.bytes_per_second
            lag = part.lag or lag
        if part.last_commit is not None:
            commit = max(commit or 0, part.last_commit + skew)
        totals[name] = Totals(records, size, skipped + part.skipped, commit, lag)


def _point(totals: Totals) -> Point:
    lag = (totals.lag.records, totals.lag.seconds) if totals.lag else (None, None)
    return totals.records_per_second, totals.bytes_per_second, *lag


def _of_known(
    combine: Callable[[list[float]], float], values: Iterable[float | None]
) -> float | None:
    known = [value for value in values if value is not None]
    return combine(known) if known else None

"""How far behind each partition of a mirror is, as gauges, and a warning before records go."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from shlex import quote

from prometheus_client import Gauge

from tailrace.agents.job import Schedule
from tailrace.agents.mirror.link import MirrorLink
from tailrace.agents.mirror.measure import Lag, Meter
from tailrace.config.worker import WorkerSettings
from tailrace.core import metrics
from tailrace.core.errors import TailraceError
from tailrace.core.positions import TopicPartition
from tailrace.targets.kafka.retention import TOMBSTONES
from tailrace.targets.kafka.settings import MirrorSettings

INTERVAL = 15.0
#: A run fetches about this much at most. Partitions that it does not reach come first next time.
FETCH_BYTES = 12 << 20
WARNING_SECONDS = 3600


def schedule(settings: MirrorSettings, worker: WorkerSettings, stack: ExitStack) -> Schedule:
    watch = _Watch(settings.name, Meter(settings, worker, MirrorLink(settings, worker), stack))
    stack.callback(watch.show, [])
    return {watch.run: INTERVAL}


class _Watch:
    def __init__(self, name: str, meter: Meter) -> None:
        self._name = name
        self._meter = meter
        self._has_waited = False
        self._shown: set[tuple[Gauge, TopicPartition]] = set()
        self._earlier: dict[TopicPartition, Lag] = {}

    async def run(self) -> list[str]:
        if not self._has_waited:
            # A task that is starting has no positions yet, and better uses for the processor.
            self._has_waited = True
            return []
        try:
            lags = await self._meter.take(FETCH_BYTES)
        except TailraceError:
            # The job meets the same fault, and reports it.
            lags = []
        self.show(lags)
        at_risk = [lag for lag in lags if is_at_risk(lag, self._earlier.get(lag.origin))]
        self._earlier = {lag.origin: lag for lag in lags}
        return [self._warning(at_risk)] if at_risk else []

    def show(self, lags: Sequence[Lag]) -> None:
        values = dict(_gauges(lags))
        for gauge, origin in self._shown - values.keys():
            gauge.remove(self._name, *origin)
        for (gauge, origin), value in values.items():
            gauge.labels(self._name, *origin).set(value)
        self._shown = set(values)

    def _warning(self, at_risk: Sequence[Lag]) -> str:
        """With no countdown in it, since each change of a status is stored and logged."""
        first = min(at_risk, key=lambda lag: lag.origin)
        more = f" and {len(at_risk) - 1} more" if len(at_risk) > 1 else ""
        return (
            f"the source may delete uncopied records of {first.origin}{more} within the hour:"
            f" raise its {first.retention_limit}, and see `tailrace lag {quote(self._name)}`"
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


def _gauges(lags: Sequence[Lag]) -> Iterator[tuple[tuple[Gauge, TopicPartition], float]]:
    for lag in lags:
        for gauge, value in (
            (metrics.UNCOPIED, lag.records),
            (metrics.LAG_SECONDS, lag.seconds),
            (metrics.RETENTION_LEFT, lag.retention_left),
        ):
            if value is not None:
                yield (gauge, lag.origin), value

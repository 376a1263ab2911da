"""What this worker tells the others of its rates and lag."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Mapping
from importlib.metadata import version
from itertools import count
from typing import NamedTuple

from tailrace.agents.lag_watch import LagWatch
from tailrace.agents.pulse_post import PulsePost
from tailrace.core import metrics
from tailrace.core.concurrency import together
from tailrace.tables.cluster import Cluster
from tailrace.tables.pulses import Figures, LagSummary, Pulse
from tailrace.tables.series import STEP_SECONDS

INTERVAL = 5.0
BEATS_BETWEEN_SWEEPS = 60
RESTART_SECONDS = 30.0
VERSION = version("tailrace")

log = logging.getLogger(__name__)


class _Counts(NamedTuple):
    at: float
    records: Mapping[str, float]
    sizes: Mapping[str, float]


class Rates:
    """Turns this process's metrics into figures. Rates are over one step of the series."""

    def __init__(self) -> None:
        self._counts: deque[_Counts] = deque(maxlen=round(STEP_SECONDS / INTERVAL) + 1)

    def figures(self, now: float, lags: Mapping[str, LagSummary]) -> dict[str, Figures]:
        # A connector that reads no Kafka counts only what it commits.
        records = metrics.by_connector(metrics.RECORDS_COMMITTED)
        records |= metrics.by_connector(metrics.RECORDS_READ)
        sizes = metrics.by_connector(metrics.BYTES_READ)
        skipped = metrics.by_connector(metrics.RECORDS_SKIPPED, metrics.ROWS_SET_ASIDE)
        commits = metrics.by_connector(metrics.LAST_COMMIT)
        self._counts.append(_Counts(now, records, sizes))
        first = self._counts[0]

        def rate(name: str, new: Mapping[str, float], old: Mapping[str, float]) -> float:
            gain = max(0, new.get(name, 0) - old.get(name, 0))
            return round(gain / (now - first.at), 2) if gain else 0

        return {
            name: Figures(
                records_per_second=rate(name, records, first.records),
                bytes_per_second=round(rate(name, sizes, first.sizes)),
                skipped=int(skipped.get(name, 0)),
                last_commit=commits.get(name),
                lag=lags.get(name),
            )
            for name in {*records, *sizes, *skipped, *commits, *lags}
        }


async def keep_pulse(cluster: Cluster) -> None:
    """Runs from when the worker has joined and read the tables. No bug in it may stop the tasks."""
    while True:
        try:
            await _keep_pulse(cluster)
        except Exception:
            log.exception("Rates and lag are not known for now")
        await asyncio.sleep(RESTART_SECONDS)


async def _keep_pulse(cluster: Cluster) -> None:
    watch, post = LagWatch(cluster), PulsePost(cluster)
    beaten = asyncio.Event()

    async def tell() -> None:
        """Apart from the beat, which goes on while Kafka takes no writes."""
        while True:
            await beaten.wait()
            beaten.clear()
            await post.send(cluster.pulses.heard[cluster.me].pulse)

    await together(_beat(cluster, watch, beaten), tell(), post.listen(), watch.run())


async def _beat(cluster: Cluster, watch: LagWatch, beaten: asyncio.Event) -> None:
    pulses, rates = cluster.pulses, Rates()
    names: set[str] = set()
    for beat in count():
        before, names = names, {spec.name for spec in cluster.specs.existing()}
        # A deleted connector's task may count a little more as it drains.
        if before - names or beat % BEATS_BETWEEN_SWEEPS == 0:
            metrics.keep_only(names.__contains__)
        now, figures = time.time(), rates.figures(time.monotonic(), watch.summaries())
        pulse = Pulse(
            worker=cluster.me,
            version=VERSION,
            time=now,
            interval=INTERVAL,
            memory_used=metrics.memory_used(),
            memory_limit=cluster.settings.memory_bytes,
            is_whole=True,
            connectors={name: each for name, each in figures.items() if name in names},
        )
        pulses.take(pulse, now)
        beaten.set()
        pulses.read_notices(set(cluster.workers) - {cluster.me})
        pulses.note_members({cluster.me, *cluster.workers}, now)
        pulses.keep_only(names.__contains__)
        pulses.record(now)
        await asyncio.sleep(INTERVAL)

"""Measuring the lag of the connectors that fall to this worker, whatever their tasks are doing."""

import asyncio
import logging
import math
import random
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress

from tailrace.agents.lag_meter import Meter, logs_now
from tailrace.agents.lag_report import LagReport
from tailrace.agents.placement import place
from tailrace.agents.plan import plan_of
from tailrace.config.clients import Client
from tailrace.core.errors import TailraceError
from tailrace.core.plugins import on_plugin_thread
from tailrace.tables.cluster import Cluster
from tailrace.tables.pulses import LagSummary
from tailrace.tables.specs import Spec
from tailrace.wire.lending import Lender

ROUND_SECONDS = 5.0
INTERVAL = 10.0
#: One that is caught up is measured again when its logs change, or else after about this long.
#: While it is stopped, its offsets can be moved with no sign of it here.
REST_SECONDS, STOPPED_REST_SECONDS = 600.0, 30.0
RETRY_SECONDS = 30.0
#: Behind a silent broker, hundreds wait their turn for minutes. Their last figures must not stand.
OVERDUE_SECONDS = 45.0
OVERDUE = LagSummary(note="its measurement is overdue: Kafka is slow or does not answer")
#: One measurement fetches about this much at most. What it does not reach comes first next time.
FETCH_BYTES = 12 << 20
AT_ONCE = 8
MAX_NOTE_LENGTH = 300

log = logging.getLogger(__name__)


class _Watched:
    """One revision of one connector."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.summary: LagSummary | None = None
        self.meter: Meter | None = None
        #: When it is measured next: `due` at the latest, and `earliest` if its logs change.
        self.due = self.earliest = 0.0
        self.is_resting = False
        self.overdue_at = math.inf
        self.measuring: asyncio.Task[None] | None = None
        self.report = LagReport(spec.name, buffers=spec.kind == "sink")
        self.stack = ExitStack()

    def forget(self) -> None:
        self.meter, self.is_resting = None, False
        self.report.clear()
        self.stack.close()

    def close(self) -> None:
        if self.measuring:
            self.measuring.cancel()
        self.forget()


class LagWatch:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._lender = Lender("connector-lag")
        self._watched: dict[str, _Watched] = {}
        #: By the brokers that are asked, so that a silent cluster holds up no other's connectors.
        self._turns: dict[object, asyncio.Semaphore] = {}
        self._sweeps: dict[Client, asyncio.Task[None]] = {}

    def summaries(self) -> dict[str, LagSummary]:
        return {name: each.summary for name, each in self._watched.items() if each.summary}

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(ROUND_SECONDS)
                self._follow_specs()
                self._start_round()
        finally:
            for sweep in self._sweeps.values():
                sweep.cancel()
            for watched in self._watched.values():
                watched.close()

    def _mine(self) -> Mapping[str, Spec]:
        """A worker that sends no pulses is of a release that would not measure."""
        cluster = self._cluster
        able = tuple(w for w in cluster.workers if w == cluster.me or w in cluster.pulses.heard)
        specs = cluster.specs.existing() if able else []
        return {spec.name: spec for spec in specs if place(spec.name, 0, able) == cluster.me}

    def _follow_specs(self) -> None:
        mine = self._mine()
        for name in self._watched.keys() - mine.keys():
            self._watched.pop(name).close()
        for name, spec in mine.items():
            if (old := self._watched.get(name)) is None:
                self._watched[name] = _Watched(spec)
            elif old.spec.revision != spec.revision:
                # Its gauges stand until the next measurement, or each pause would reset an alert.
                if old.measuring:
                    old.measuring.cancel()
                old.stack.close()
                new = self._watched[name] = _Watched(spec)
                new.report, new.summary = old.report, old.summary

    def _start_round(self) -> None:
        resting, now = defaultdict(list), time.monotonic()
        for watched in self._watched.values():
            if watched.measuring and not watched.measuring.done():
                if watched.overdue_at <= now:
                    watched.summary = OVERDUE
                    watched.report.clear()
                continue
            if watched.due <= now:
                self._start(watched)
            elif watched.is_resting and watched.meter and watched.earliest <= now:
                resting[watched.meter.source].append(watched)
        self._sweeps = {client: task for client, task in self._sweeps.items() if not task.done()}
        for client in resting.keys() - self._sweeps.keys():
            self._sweeps[client] = asyncio.create_task(self._sweep(client, resting[client]))

    def _start(self, watched: _Watched) -> None:
        watched.is_resting, watched.overdue_at = False, time.monotonic() + OVERDUE_SECONDS
        watched.measuring = asyncio.create_task(self._measure(watched))

    async def _sweep(self, client: Client, resting: Collection[_Watched]) -> None:
        """One listing and one request to each broker show which of them have work."""
        meters = {each: each.meter for each in resting if each.meter}
        logs = None
        with suppress(TailraceError), self._lender.lend(client) as source:
            logs = await logs_now(source, [tp for each in meters.values() for tp in each.ends])
        for watched, meter in meters.items():
            is_current = watched.is_resting and self._watched.get(watched.spec.name) is watched
            if is_current and not (logs and meter.has_seen(logs)):
                self._start(watched)

    async def _measure(self, watched: _Watched) -> None:
        # Less half a round, so that it is not just late for the one in which it is due.
        began = time.monotonic() - ROUND_SECONDS / 2
        try:
            pause = await self._take(watched)
        except Exception as error:
            if not isinstance(error, TailraceError):
                log.exception("connector %s: cannot measure its lag", watched.spec.name)
            # The next try plans anew, and so reads a secret that has been rotated.
            watched.forget()
            watched.summary = LagSummary(note=self._clean(str(error) or repr(error)))
            pause = RETRY_SECONDS
        watched.due, watched.earliest = began + pause, began + INTERVAL

    async def _take(self, watched: _Watched) -> float:
        """Returns the seconds until the next measurement."""
        meter = watched.meter = watched.meter or await self._open(watched)
        if meter is None:
            watched.forget()
            watched.summary = None
            return math.inf
        async with self._turns.setdefault(meter.brokers, asyncio.Semaphore(AT_ONCE)):
            lags = await meter.take(FETCH_BYTES)
        summary = watched.report.update(lags)
        note = summary.note and self._clean(summary.note)
        watched.summary = summary.model_copy(update={"note": note})
        watched.is_resting = all(lag.records == 0 and not lag.lost for lag in lags)
        if not watched.is_resting:
            return INTERVAL
        is_stopped = watched.spec.state == "STOPPED"
        return STOPPED_REST_SECONDS if is_stopped else REST_SECONDS * random.uniform(0.5, 1)

    async def _open(self, watched: _Watched) -> Meter | None:
        """None for a connector that reads no partitions."""
        plan = await on_plugin_thread(plan_of, watched.spec, self._cluster.settings)
        if not plan.connector.has_job:
            return None
        link = await asyncio.to_thread(plan.connector.link, plan.settings, plan.worker)
        return Meter(plan.settings, plan.worker, link, watched.stack, self._lender)

    def _clean(self, note: str) -> str:
        return self._cluster.scrubber.shorten(note, MAX_NOTE_LENGTH).replace("\n", " ")

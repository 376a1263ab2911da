"""Whether this worker is fit to serve, and a watchdog for one that cannot become so."""

import asyncio
import logging
from typing import Literal

from tailrace.core.errors import Fatal, Transient
from tailrace.tables.cluster import Cluster

State = Literal["starting", "healthy", "unhealthy", "stopping"]

CHECK_SECONDS = 5.0
#: Several rebalances in a row may each wait out a lost worker's session.
PATIENCE_SESSIONS = 12

log = logging.getLogger(__name__)


class Health:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._phase: State = "starting"

    @property
    def state(self) -> State:
        return "unhealthy" if self._phase == "healthy" and self._cluster.outage else self._phase

    @property
    def message(self) -> str:
        ready = "Worker has completed startup and is ready to handle requests"
        phase = ready if self._phase == "healthy" else f"Worker is {self._phase}"
        return self._cluster.outage or phase

    def enter(self, phase: State) -> None:
        self._phase = phase

    def report(self, problem: str | None) -> None:
        if problem and problem != self._cluster.outage:
            log.warning("Waiting: %s", problem)
        self._cluster.outage = problem

    async def watch(self) -> None:
        """Raise `Fatal` if Kafka answers and yet the worker stays out of step with its cluster.

        Faust hides some of its consumer's errors, after which it neither works nor exits.
        """
        cluster = self._cluster
        tables = (cluster.specs, cluster.statuses)
        patience = PATIENCE_SESSIONS * max(
            cluster.settings.session_timeout_ms / 1000, CHECK_SECONDS
        )
        # Checks are counted, not timed, so that a frozen process does not give up on thawing.
        stuck_checks = 0
        while stuck_checks * CHECK_SECONDS < patience:
            before = [table.position for table in tables]
            rebalances = cluster.app.rebalancing_count - cluster.app.rebalancing
            try:
                if cluster.outage:
                    await cluster.topics.ensure()
                ends = [await cluster.topics.end(table.topic) for table in tables]
            except Transient as error:
                self.report(str(error))
                ends = []
            else:
                self.report(None)
            checked = list(zip(tables, before, ends, strict=False))
            for table, start, end in checked:
                if end < start:
                    raise Fatal(f"the topic {table.topic} has lost records that this worker read")
            await asyncio.sleep(CHECK_SECONDS)
            for table, _, end in checked:
                if table.position < end and cluster.workers:
                    await table.mend()
                if cluster.app.rebalancing_count != rebalances:
                    table.missed_ends = 0  # A rebalance explains them: Faust need not be deaf.
            stalled = any(
                table.position == start < end or table.missed_ends > 1
                for table, start, end in checked
            )
            is_out = cluster.app.rebalancing or not cluster.workers
            stuck_checks = stuck_checks + 1 if ends and (stalled or is_out) else 0
        raise Fatal(
            f"Kafka answers, but for {patience:.0f} seconds this worker could not join the group "
            f"{cluster.app.conf.id} or read its topics; the log above may say why"
        )

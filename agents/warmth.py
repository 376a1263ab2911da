"""Which kinds of connector this worker has warmed up for, so as to take one over at full speed."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from tailrace.agents.handover import REPORT_SECONDS
from tailrace.agents.plan import Plan, plan_of
from tailrace.core.plugins import on_plugin_thread
from tailrace.tables.cluster import Cluster
from tailrace.tables.specs import Spec

WarmUp = Callable[[Plan], Awaitable[None]]

#: The keys with these endings choose the code that a connector runs.
CODE_KEYS = ("class", "converter", "type", "target", "parser")
WARM_SECONDS = REPORT_SECONDS - 10

log = logging.getLogger(__name__)


class Warmth:
    def __init__(self, cluster: Cluster, warm_up: WarmUp) -> None:
        self._cluster = cluster
        self._warm_up = warm_up
        self._kinds: dict[frozenset[str], asyncio.Task[None]] = {}
        #: One at a time, since compiling takes a thread from the tasks that run here.
        self._turn = asyncio.Lock()

    def is_ready_for(self, spec: Spec) -> bool:
        """If not, it becomes so, and tells of that as a change."""
        kind = frozenset(value for name, value in spec.config.items() if name.endswith(CODE_KEYS))
        if kind not in self._kinds:
            self._kinds[kind] = asyncio.create_task(self._warm(spec))
            self._kinds[kind].add_done_callback(lambda _: self._cluster.changes.notify())
        return self._kinds[kind].done()

    async def _warm(self, spec: Spec) -> None:
        try:
            async with asyncio.timeout(WARM_SECONDS), self._turn:
                await self._warm_up(await on_plugin_thread(plan_of, spec, self._cluster.settings))
        except Exception as error:  # If it matters, the task will meet it too, and report it.
            log.info("Connector %s starts here cold (%s)", spec.name, type(error).__name__)

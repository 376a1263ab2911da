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
Kind = frozenset[str]

#: The keys with these endings choose the code that a connector runs.
CODE_KEYS = ("class", "converter", "type", "target", "parser")
WARM_SECONDS = REPORT_SECONDS - 10

log = logging.getLogger(__name__)


class Warmth:
    def __init__(self, cluster: Cluster, warm_up: WarmUp) -> None:
        self._cluster = cluster
        self._warm_up = warm_up
        self._warm_kinds: set[Kind] = set()
        self._warming: dict[Kind, asyncio.Task[None]] = {}
        #: One at a time, since compiling takes a thread from the tasks that run here.
        self._turn = asyncio.Lock()

    def is_ready_for(self, spec: Spec) -> bool:
        """If not, it becomes so, and tells of that as a change."""
        kind = _kind(spec)
        if kind not in self._warm_kinds and kind not in self._warming:
            self._warming[kind] = asyncio.create_task(self._warm(spec))
        return kind in self._warm_kinds

    def count_as_warm(self, spec: Spec) -> None:
        self._warm_kinds.add(_kind(spec))

    async def _warm(self, spec: Spec) -> None:
        try:
            async with asyncio.timeout(WARM_SECONDS), self._turn:
                await self._warm_up(await on_plugin_thread(plan_of, spec, self._cluster.settings))
        except Exception as error:  # If it matters, the task will meet it too, and report it.
            log.info("Connector %s starts here cold (%s)", spec.name, type(error).__name__)
        self.count_as_warm(spec)
        del self._warming[_kind(spec)]
        self._cluster.changes.notify()


def _kind(spec: Spec) -> Kind:
    return frozenset(value for name, value in spec.config.items() if name.endswith(CODE_KEYS))

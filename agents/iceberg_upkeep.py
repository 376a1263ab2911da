"""The Iceberg sink's upkeep, which runs beside its coordinator and never fails its task."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import lru_cache

from pyiceberg.exceptions import CommitFailedException

from tailrace.agents.job import Task
from tailrace.core.errors import TailraceError
from tailrace.targets.iceberg.catalogs.base import Catalog
from tailrace.targets.iceberg.commits import check_writable
from tailrace.targets.iceberg.protocol import Answer, Destination, Message, Outcome
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.iceberg.stamps import offsets_key
from tailrace.targets.iceberg.upkeep.passes import DAY, HOUR, Agenda, tend
from tailrace.targets.iceberg.upkeep.site import BeforeCommit, Site, Steps
from tailrace.targets.iceberg.upserts.resolution import turn_at

log = logging.getLogger(__name__)

#: While the rest of the worker fills a core, upkeep rests this many times as long as it computes.
REST_FACTOR = 19
MIN_REST_SECONDS = 0.02
#: After this long, tables with a backlog wait for the others to be looked over.
MAX_PASS_SECONDS = 600
#: Upkeep is charged no more of the worker's budget, so it never stops the tasks from fetching.
MAX_SHARE = 1 / 2

#: It takes no thread from commits.
_THREAD = ThreadPoolExecutor(1, thread_name_prefix="iceberg-upkeep")


def rest_after(own_cpu: float, all_cpu: float, elapsed: float) -> float:
    """The busier the rest of the worker was during a step, the longer."""
    busy = min(1.0, max(0.0, all_cpu - own_cpu) / max(elapsed, 1e-6))
    return own_cpu * REST_FACTOR * busy**2


class Upkeep:
    def __init__(
        self, task: Task[IcebergSettings], catalog: Catalog, report: Callable[[], None]
    ) -> None:
        """`report` is called when `problem` may have changed."""
        self._task = task
        self._settings = task.settings
        self._catalog = catalog
        self._report = report
        self._agendas: dict[str, Agenda] = {}
        self._claimed: set[str] = set()
        self._problems: dict[str, str] = {}
        self._next_search = -math.inf
        self._rest = 0.0
        self._tended: Destination | None = None

    @property
    def problem(self) -> str | None:
        first, *others = self._problems.values() or (None,)
        return f"{first} (the log names {len(others)} more)" if others else first

    def hear(self, message: Message) -> None:
        """The control topic tells which tables have changed."""
        if isinstance(message, Answer):
            self._claimed.update(claim.destination.table for claim in message.claims)
        elif isinstance(message, Outcome):
            while self._claimed:
                self._agenda(self._claimed.pop()).note_commit()

    def _agenda(self, name: str) -> Agenda:
        return self._agendas.setdefault(name, Agenda(orphans=self._task.clock() + HOUR))

    async def run(self) -> None:
        for name in self._settings.tables:
            self._agenda(name)
        found: list[str] = []
        while True:
            await asyncio.sleep(self._settings.upkeep_interval_ms / 1000)
            if not self._settings.compaction and self._settings.retention_ms is None:
                continue
            await self._attempt("the catalog's tables", self._search(set(self._agendas), found))
            while found:
                self._agenda(found.pop())
            now = self._task.clock()
            due = [name for name, agenda in self._agendas.items() if agenda.is_due(now)]
            while due:
                name = due.pop(0)
                agenda = self._agendas[name]
                is_sound = await self._attempt(f"table {name}", self._tend(name, agenda))
                if is_sound and agenda.is_behind and self._task.clock() < now + MAX_PASS_SECONDS:
                    due.append(name)

    def _search(self, known: set[str], found: list[str]) -> Steps:
        """Tables that records once named, and that get none now, are under the retention too."""
        settings, now = self._settings, self._task.clock()
        if settings.tables or settings.retention_ms is None or now < self._next_search:
            return
        for name in filter(settings.may_route_to, self._catalog.table_names() - known):
            try:
                if self._destination(name):
                    found.append(name)
            except TailraceError as error:
                log.info("Connector %s passes over table %s: %s", settings.name, name, error)
            yield 0
        self._next_search = now + DAY

    def _destination(self, name: str) -> Destination | None:
        """Only if this connector has committed to the table that has this name now."""
        table, branch = self._catalog.find(name), self._settings.branch(name)
        if table is None or offsets_key(self._settings.group, branch) not in table.properties:
            return None
        destination = Destination(name, branch, table.metadata.table_uuid)
        check_writable(table, destination)
        return destination

    def _tend(self, name: str, agenda: Agenda) -> Steps:
        task = self._task
        if destination := self._destination(name):
            site = Site(
                self._catalog, self._settings, destination, task.worker.memory_bytes, task.clock
            )
            self._tended = destination
            yield from tend(site, agenda)
        else:
            agenda.paused_until, agenda.is_behind = task.clock() + HOUR, False

    async def _attempt(self, what: str, steps: Steps) -> bool:
        problem = None
        try:
            await self._follow(steps)
        except Exception as error:
            problem = f"the upkeep of {what} is tried again after a fault: {error}"
            if problem != self._problems.get(what):
                is_known = isinstance(error, TailraceError | OSError | CommitFailedException)
                log.warning("Connector %s: %s", self._settings.name, problem, exc_info=not is_known)
            self._problems[what] = problem
        else:
            self._problems.pop(what, None)
        self._report()
        return problem is None

    async def _follow(self, steps: Steps) -> None:
        def step() -> tuple[int | None, float]:
            own, everyone, start = time.thread_time(), time.process_time(), time.monotonic()
            held = next(steps, None)
            cpu = time.thread_time() - own, time.process_time() - everyone
            return held, rest_after(*cpu, time.monotonic() - start)

        loop = asyncio.get_running_loop()
        async with _turns(loop):
            with self._task.memory.beside() as memory:
                held: int | None = 0
                while held is not None:
                    memory.hold(min(held, int(self._task.worker.memory_bytes * MAX_SHARE)))
                    # Upserts that follow each other without a pause would win every race.
                    table = self._tended if isinstance(held, BeforeCommit) else None
                    async with turn_at(table) if table else nullcontext():
                        held, rest = await loop.run_in_executor(_THREAD, step)
                    self._rest += rest
                    if self._rest >= MIN_REST_SECONDS:
                        await asyncio.sleep(self._rest)
                        self._rest = 0


@lru_cache(maxsize=1)
def _turns(loop: asyncio.AbstractEventLoop) -> asyncio.Lock:
    """A worker's connectors take turns, so that it holds one rewrite at a time."""
    return asyncio.Lock()

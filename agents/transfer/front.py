"""The front half of every transfer: the function, the parser and the names of tables."""

import logging
import math
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tailrace.agents.job import Task
from tailrace.agents.transfer.calls import request_size, through
from tailrace.agents.transfer.routes import Routes
from tailrace.core import headers, metrics
from tailrace.core.changes import Changes
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal, Unready
from tailrace.core.events import Batch, Drain, Event, Tick
from tailrace.core.records import Records
from tailrace.targets.transfer.function import FAILED, Call, open_function
from tailrace.targets.transfer.settings import TransferSettings

LOG_INTERVAL = 60.0
#: Of rows times columns that are parsed at once. A short line has all the columns too.
MAX_CELLS = 1_000_000

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Parsed:
    #: A stretch of offsets after the function, as bytes. It may have no rows.
    records: Records
    #: Those that the function failed on, as they were.
    failed: Records
    #: Of both.
    changes: list[Changes]


class Front:
    def __init__(self, task: Task[TransferSettings], call: Call | None, routes: Routes | None):
        #: The bytes of the records that wait for a call of the function.
        self.held = 0
        self._settings, self._clock = task.settings, task.clock
        self._call, self._routes = call, routes
        self._waiting: list[Records] = []
        self._size = 0
        self._due = math.inf
        self._tables: set[tuple[str, str]] = set()
        self._logged: dict[str, float] = {}

    async def feed(self, event: Event) -> AsyncIterator[Parsed]:
        """Take any event, and give the batches that are ready, in order. After `Drain`, all."""
        if isinstance(event, Batch):
            self._waiting.append(event.data)
            self._due = min(self._due, self._clock() + self._settings.flush_seconds)
            if self._call:
                self.held += event.data.nbytes
                self._size += request_size(event.data)
        elif not isinstance(event, Tick | Drain):
            return
        is_due = self._size >= self._settings.function_buffer or self._clock() >= self._due
        if is_due or not self._call or isinstance(event, Drain):
            async for parsed in self.flush():
                yield parsed

    def flush(self) -> AsyncIterator[Parsed]:
        batches, self._waiting = self._waiting, []
        self.held, self._size, self._due = 0, 0, math.inf
        return self.parse(batches)

    async def parse(self, batches: Sequence[Records]) -> AsyncIterator[Parsed]:
        """At once, past the function's buffer."""
        batches = [_as_bytes(records) for records in batches]
        if self._call and batches:
            pairs = await through(self._call, batches, self._settings.function_buffer)
        else:
            pairs = [(each, Records.empty(each.origin, each.start, each.end)) for each in batches]
        for pair in pairs:
            for piece in self._pieces(*pair):
                yield Parsed(*piece, await self._changes(*piece))

    def note_stored(self, stored: Iterable[Changes]) -> None:
        """Count and log the bad rows among changes that the target now holds."""
        name = self._settings.name
        for changes in filter(is_set_aside, stored):
            table = str(changes.table)
            metrics.ROWS_SET_ASIDE.labels(name, table).inc(len(changes))
            if self._clock() >= self._logged.get(table, -math.inf) + LOG_INTERVAL:
                self._logged[table] = self._clock()
                logger.warning(
                    "connector %s: set %d rows aside in table %r, the first from %s",
                    *(name, len(changes), table, changes.place(0)),
                )

    def _pieces(self, records: Records, failed: Records) -> Iterator[tuple[Records, Records]]:
        """Halve a batch until it can be parsed in bounded memory, or is one record."""
        routes = self._routes
        is_large = routes and routes.cells_in(records) + routes.cells_in(failed) > MAX_CELLS
        if not is_large or len(offsets := np.union1d(records.offsets, failed.offsets)) < 2:
            yield records, failed
            return
        middle = int(offsets[len(offsets) // 2])
        for span in ((records.start, middle), (middle, records.end)):
            yield from self._pieces(records.between(*span), failed.between(*span))

    async def _changes(self, records: Records, failed: Records) -> list[Changes]:
        changes = await self._parse(records, "") + await self._parse(failed, f"_{FAILED}")
        tables = [table for each in changes for table in (each.table, each.fallback) if table]
        self._tables.update((table.namespace, table.name) for table in tables)
        if len(self._tables) > (limit := self._settings.table_limit):
            raise Fatal(
                f"the records of {records.origin} from offset {records.start} would take this task"
                f" past {limit} tables: check what names them, or raise table.limit"
            )
        return changes

    async def _parse(self, records: Records, suffix: str) -> list[Changes]:
        while self._routes and len(records):
            try:
                return await compute(self._routes.parse, records, suffix)
            except Unready as unready:
                await unready.prepare()
        return []


def is_set_aside(changes: Changes) -> bool:
    """Whether the parser, the target or the function could not use these rows."""
    return not changes.fallback or changes.table.name.endswith(f"_{FAILED}")


@asynccontextmanager
async def open_front(task: Task[TransferSettings], *, parses: bool = True) -> AsyncIterator[Front]:
    routes = await compute(Routes, task.settings) if parses else None
    async with open_function(task.settings) as call:
        yield Front(task, call, routes)


def _as_bytes(records: Records) -> Records:
    """A converter may have made text or JSON of them."""
    if records.headers.type != headers.headers_type(pa.binary()):
        bounds, names, values = headers.opened(records.headers)
        records = replace(records, headers=headers.closed(bounds, names, _bytes(values)))
    return replace(records, key=_bytes(records.key), value=_bytes(records.value))


def _bytes(column: pa.Array) -> pa.Array:
    return getattr(column, "storage", column).cast(pa.binary())

"""A transfer into a database, and its driver's bulk load of the same rows."""

import asyncio
import contextlib
import itertools
from abc import abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from confluent_kafka import KafkaException, TopicPartition

from benchmarks.backlog import Shape, pool_events, random_ids
from benchmarks.jobs import DRIVER, Job, Options
from benchmarks.measure import Run, run_name, say, sizes, timed_here
from benchmarks.outputs import Contents, Output
from benchmarks.peers import Script
from benchmarks.rig import TASKS, BenchmarkError, Rig
from benchmarks.transfers.records import JSON_LINES, TABLE, as_records
from tailrace.core.changes import Table
from tailrace.formats.parsers.settings import ParserSettings
from tailrace.targets.transfer.settings import DatabaseSettings
from tailrace.testing.sandbox.server import Server


class Target(Output):
    """Each run has a server of its own. All sides fill the table `TABLE`, made by Tailrace."""

    settings: ClassVar[type[DatabaseSettings]]
    #: The rows in each of the driver's calls.
    batch_rows: ClassVar[int] = 50_000

    def __init__(self, rig: Rig, name: str, shape: Shape) -> None:
        super().__init__(rig, name)
        self._shape, self._counts = shape, []
        self._parser_keys = dict(shape.encoding.keys)
        with contextlib.ExitStack() as stack:
            self.server: Any = stack.enter_context(self.new_server())
            self.table = replace(self._parsed(0, 1)[0], namespace=self.namespace(), name=TABLE)
            asyncio.run(self._create_table())
            self._group = stack.enter_context(rig.source.reader({"group.id": f"connect-{name}"}))
            self._cleanup = stack.pop_all()

    @abstractmethod
    def new_server(self) -> Server:
        """Not yet started."""

    @abstractmethod
    def keys(self) -> dict[str, str]:
        """`target`, and the `target.*` keys that reach `self.server`."""

    def namespace(self) -> str:
        """Where the table is. If this is empty, the changes from Debezium go to `public`."""
        return ""

    @abstractmethod
    def count(self) -> int:
        """The rows in the table."""

    def ready(self, rows: pa.RecordBatch) -> Any:
        """Some rows of `self.table` as the driver takes them best. This is not timed."""
        return rows

    def load(self, batches: Sequence[Any]) -> None:
        """Connect, and store each `ready` batch durably. As many threads call it as tasks run."""
        raise NotImplementedError

    def jdbc_keys(self) -> dict[str, str]:
        """For the JDBC sink: `connection.url` with the driver's tuning, and the credentials."""
        raise NotImplementedError

    def connector(self, interval_ms: int) -> dict[str, str]:
        if self.is_peers:
            return self.jdbc_keys()
        names = {"table.name": TABLE, "table.namespace": self.namespace()}
        return {"connector.class": "transfer", **names, **self.keys()}

    def has_reached(self, counts: list[int]) -> bool:
        """Both sides commit to their group only what the database has."""
        self._counts = counts
        asked = [TopicPartition(self.name, partition) for partition in range(len(counts))]
        try:
            committed = self._group.committed(asked, timeout=5)
        except KafkaException:
            return False
        return all(each.offset >= counts[each.partition] for each in committed)

    def read_back(self) -> Contents:
        rows = records = sum(self._counts)
        if self._shape.ids:
            drawn = (random_ids(self._shape.ids, *each) for each in enumerate(self._counts))
            rows = sum(len(np.unique(ids)) for ids in drawn)
        self._expect(rows)
        return Contents(records, 0)

    def remove(self) -> None:
        self._cleanup.close()

    def time_driver(self, warm_up: int, timed: int) -> Run:
        def made(start: int, end: int) -> list[list[Any]]:
            step = min(self.batch_rows, -((start - end) // TASKS))
            cuts = (self._parsed(at, min(step, end - at))[1] for at in range(start, end, step))
            batches = [self.ready(rows) for rows in cuts]
            return [batches[task::TASKS] for task in range(TASKS)]

        with ThreadPoolExecutor(TASKS) as pool:
            list(pool.map(self.load, made(0, warm_up)))
            shares = made(warm_up, warm_up + timed)
            run = timed_here(self.rig, timed, lambda: list(pool.map(self.load, shares)))
        self._expect(warm_up + timed)
        return replace(run, warm_up_records=warm_up)

    def _expect(self, rows: int) -> None:
        if (found := self.count()) != rows:
            raise BenchmarkError(f"The table holds {found:,} rows, not {rows:,}.")

    def _parsed(self, start: int, count: int) -> tuple[Table, pa.RecordBatch]:
        encoding = self._shape.encoding
        events = list(itertools.islice(itertools.cycle(pool_events(0)), count))
        records = as_records(events, encoding.encoder(""), encoding.key_of, start)
        [changes] = ParserSettings.parse(self._parser_keys)[0].make_parser()(records)
        return changes.table, changes.rows

    async def _create_table(self) -> None:
        config = {"name": self.name, "topics": self.name, **self.connector(0), **self._parser_keys}
        async with self.settings.parse(config)[0].open_database() as database:
            await database.marks([])
            await database.prepare(self.table)


def driver_job(
    name: str, target: type[Target], driver: str, records: int, driver_share: float = 1
) -> Job:
    """JSON events that append. `driver_share` is for ready-made rows that take much memory."""
    job = transfer_job(name, target, Shape("lz4", 64 << 10, encoding=JSON_LINES), records)
    peers, runs = {DRIVER: Script(driver)}, {DRIVER: _measure_driver}
    return replace(job, peers=peers, peer_share=driver_share, runs=runs)


def transfer_job(name: str, target: type[Target], shape: Shape, records: int) -> Job:
    return Job(f"transfer-{name}", shape, lambda rig, run: target(rig, run, shape), {}, records)


def _measure_driver(rig: Rig, job: Job, side: str, options: Options) -> Run:
    target = job.output(rig, run_name(job))
    assert isinstance(target, Target)
    try:
        run = target.time_driver(*sizes(job, side, options))
    finally:
        target.remove()
    say(job, side, f"took {run}")
    return run

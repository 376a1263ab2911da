"""A task's rows on their way to the warehouse: batches, then row groups, then uploaded files."""

import asyncio
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any
from uuid import uuid4

import pyarrow as pa
from pyiceberg.conversions import to_bytes
from pyiceberg.typedef import Record

from tailrace.core.budget import Account
from tailrace.core.compute import compute
from tailrace.targets.iceberg.catalog import attempting, blocking
from tailrace.targets.iceberg.fitting import Layout, Part
from tailrace.targets.iceberg.parquet import ParquetFile
from tailrace.targets.iceberg.partitions import value_types
from tailrace.targets.iceberg.protocol import File
from tailrace.targets.iceberg.storage import Warehouse

CONCURRENT_WRITES = 4
#: What a column of a batch costs beside its buffers. It counts where batches are tiny.
COLUMN_OVERHEAD_BYTES = 300
#: What a column of an uploaded file costs in metrics, with the copies that its commit makes.
COLUMN_METRICS_BYTES = 1200
#: A batch is charged this many times its size: the allocator keeps gaps between batches, and
#: encoding holds copies of them.
BATCH_CHARGE = 2
SMALL_BATCH_BYTES = 64 << 10
SMALL_BATCHES_JOINED = 8
#: S3 takes keys of 1,024 bytes, and MinIO 255 between slashes.
MAX_PARTITION_PATH = 255


@dataclass(eq=False)
class _Route:
    layout: Layout
    partition: tuple[Any, ...]
    #: File names, which sort in the order of their rows.
    names: Iterator[str]
    batches: list[pa.RecordBatch] = field(default_factory=list)
    batch_bytes: int = 0
    #: How many of the last batches are small.
    small: int = 0
    file: ParquetFile | None = None
    #: Held while a row group is written, so that the next one follows it.
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def size(self) -> int:
        return self.batch_bytes * BATCH_CHARGE + (self.file.size if self.file else 0)

    def append(self, rows: pa.RecordBatch) -> None:
        """Small batches are joined, as their overhead would soon outweigh their rows."""
        size = self._size_of(rows)
        self.batches.append(rows)
        self.batch_bytes += size
        self.small = self.small + 1 if size < SMALL_BATCH_BYTES else 0
        if self.small == SMALL_BATCHES_JOINED:
            small = self.batches[-self.small :]
            joined = pa.concat_batches(small)
            self.batches[-self.small :], self.small = [joined], 0
            self.batch_bytes += self._size_of(joined) - sum(map(self._size_of, small))

    def _size_of(self, rows: pa.RecordBatch) -> int:
        return rows.get_total_buffer_size() + COLUMN_OVERHEAD_BYTES * self.layout.width


class Buffers:
    """Encodes and uploads in the background. A fault there is raised by a later call."""

    def __init__(self, warehouse: Warehouse, memory: Account) -> None:
        self._warehouse = warehouse
        self._memory = memory
        self._routes: dict[Hashable, _Route] = {}
        self._writes: set[asyncio.Task[None]] = set()
        self._slots = asyncio.Semaphore(CONCURRENT_WRITES)
        self._uploaded: dict[str, list[File]] = defaultdict(list)
        self._metrics_bytes = 0
        self._prefix = uuid4()
        self._numbers = count()

    async def add(self, parts: Iterable[Part]) -> None:
        for layout, partition, rows in parts:
            key = (layout.destination, layout.schema.schema_id, layout.spec.spec_id, partition)
            if key not in self._routes:
                names = _names(f"{self._prefix}-{next(self._numbers):09d}")
                self._routes[key] = _Route(layout, partition, names)
            route = self._routes[key]
            before = route.batch_bytes
            route.append(rows)
            self._memory.add((route.batch_bytes - before) * BATCH_CHARGE)
            if route.batch_bytes >= layout.options.row_group_bytes:
                await self._start_write(route, last=False)

    @property
    def is_crowded(self) -> bool:
        """Memory is short, and much of it lists uploaded files, which only a commit frees."""
        return self._metrics_bytes > self._memory.held // 3 and self._memory.must_flush

    async def relieve(self) -> None:
        """While memory is short, wait for what is being written, or write the largest routes."""
        self._reap()
        while self._memory.must_flush and (self._writes or self._routes):
            if not self._writes:
                largest = sorted(self._routes, key=lambda key: -self._routes[key].size)
                goal = self._memory.held // 4
                for key in largest:
                    goal -= self._routes[key].size
                    await self._start_write(self._routes.pop(key), last=True)
                    if goal <= 0:
                        break
            await self._wait(asyncio.FIRST_COMPLETED)

    async def flush(self) -> dict[str, list[File]]:
        """Upload everything, and hand over each table's files since the last flush."""
        routes, self._routes = self._routes, {}
        for route in routes.values():
            await self._start_write(route, last=True)
        while self._writes:
            await self._wait(asyncio.FIRST_EXCEPTION)
        uploaded, self._uploaded = self._uploaded, defaultdict(list)
        self._memory.add(-self._metrics_bytes)
        self._metrics_bytes = 0
        return {
            table: sorted(files, key=lambda file: file.path.rpartition("/")[2])
            for table, files in uploaded.items()
        }

    async def aclose(self) -> None:
        for write in self._writes:
            write.cancel()
        await asyncio.gather(*self._writes, return_exceptions=True)

    async def _wait(self, until: str) -> None:
        await asyncio.wait(self._writes, return_when=until)
        self._reap()

    def _reap(self) -> None:
        for write in [write for write in self._writes if write.done()]:
            self._writes.remove(write)
            write.result()

    async def _start_write(self, route: _Route, *, last: bool) -> None:
        await route.writing.acquire()
        self._writes.add(asyncio.create_task(self._write(route, route.batches, route.size, last)))
        route.batches, route.batch_bytes, route.small = [], 0, 0

    async def _write(
        self, route: _Route, batches: list[pa.RecordBatch], held: int, last: bool
    ) -> None:
        """Turn batches into a row group, and upload the file if it is full or the `last`."""
        layout = route.layout
        async with self._slots:
            try:
                if not batches and not route.file:
                    return
                file = route.file or ParquetFile(layout.schema, layout.options)
                if batches:
                    await compute(file.write, batches)
                    batches.clear()
                    self._memory.add(file.size - held)
                route.file = None if last or file.size >= layout.options.file_bytes else file
                if route.file:
                    return
                name = next(route.names)
            finally:
                route.writing.release()
            uploaded = await blocking(self._upload, route, file, name)
            self._uploaded[layout.destination.table].append(uploaded)
            self._metrics_bytes += COLUMN_METRICS_BYTES * layout.width
            self._memory.add(COLUMN_METRICS_BYTES * layout.width - file.size)

    def _upload(self, route: _Route, file: ParquetFile, name: str) -> File:
        layout = route.layout
        content, metrics = file.close()
        path = _location(layout, route.partition, name)
        with attempting(f"upload a data file of table {layout.destination.table}"):
            self._warehouse.upload(path, content)
        kinds = value_types(layout.spec, layout.schema)
        partition = tuple(
            None if value is None else to_bytes(kind, value)
            for kind, value in zip(kinds, route.partition, strict=True)
        )
        return File(path=path, spec_id=layout.spec.spec_id, partition=partition, metrics=metrics)


def _names(stem: str) -> Iterator[str]:
    return (f"{stem}-{number:05d}.parquet" for number in count())


def _location(layout: Layout, partition: tuple[Any, ...], name: str) -> str:
    """A partition's folder is only a courtesy: values that make no good name get none."""
    with suppress(OverflowError, ValueError):
        folder = layout.spec.partition_to_path(Record(*partition), layout.schema)
        if 0 < len(folder) <= MAX_PARTITION_PATH:
            name = f"{folder}/{name}"
    return layout.locations.new_data_location(name)

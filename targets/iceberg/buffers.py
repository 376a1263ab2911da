"""A task's rows on their way to the warehouse: batches, then row groups, then uploaded files."""

import asyncio
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any
from urllib.parse import quote_plus
from uuid import uuid4

from pyiceberg.conversions import to_bytes

from tailrace.core import heap
from tailrace.core.budget import Account
from tailrace.core.compute import compute
from tailrace.targets.iceberg.catalogs.base import attempting, blocking
from tailrace.targets.iceberg.layouts import Layout, Part
from tailrace.targets.iceberg.parquet import ParquetFile
from tailrace.targets.iceberg.protocol import File
from tailrace.targets.iceberg.sorting import (
    BATCH_CHARGE,
    LARGE_BYTES,
    Piece,
    Share,
    size_of,
    sort_out,
)
from tailrace.targets.iceberg.upkeep.marks import marked

CONCURRENT_WRITES = 4
#: What a column of an uploaded file costs in metrics, with the copies that its commit makes.
COLUMN_METRICS_BYTES = 1200
#: Rows are sorted out once there are so many. Sorting holds two more copies of them.
UNSORTED_BYTES = 12 << 20
#: A smaller batch is first joined with others, as its overhead would outweigh its rows.
SMALL_BATCH_BYTES = 128 << 10
#: S3 takes keys of 1,024 bytes, and MinIO 255 between slashes.
MAX_PARTITION_PATH = 255


@dataclass(eq=False)
class _Route:
    layout: Layout
    partition: tuple[Any, ...]
    #: File names, which sort in the order of their rows.
    names: Iterator[str]
    pieces: list[Piece] = field(default_factory=list)
    #: Of the pieces: their size as batches, and what the budget is charged for them.
    row_bytes: int = 0
    charge: int = 0
    file: ParquetFile | None = None
    #: Held while a row group is written, so that the next one follows it.
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def size(self) -> int:
        return self.charge + (self.file.size if self.file else 0)


class Buffers:
    """Encodes and uploads in the background. A fault there is raised by a later call."""

    def __init__(self, memory: Account) -> None:
        self._memory = memory
        self._unsorted: list[Part] = []
        self._unsorted_bytes = 0
        #: The `Layout.key` of each table that has unsorted rows.
        self._waiting: dict[str, Hashable] = {}
        self._routes: dict[Hashable, _Route] = {}
        self._writes: set[asyncio.Task[None]] = set()
        self._written = asyncio.Event()
        self._fault: BaseException | None = None
        self._slots = asyncio.Semaphore(CONCURRENT_WRITES)
        self._uploaded: dict[str, list[File]] = defaultdict(list)
        self._metrics_bytes = 0
        self._prefix = uuid4()
        self._numbers = count()

    async def add(self, parts: Iterable[Part]) -> None:
        """Within a table's partition, files and rows keep the order in which they were added."""
        for part in parts:
            size = size_of(part)
            if size >= SMALL_BATCH_BYTES and self._needs_no_sorting(part):
                piece = Piece(part.rows, size // len(part.shares))
                await self._place([Share(layout, (), piece) for layout, _ in part.shares])
                continue
            keys = {layout.destination.table: layout.key for layout, _ in part.shares}
            if any(self._waiting.get(table, key) != key for table, key in keys.items()):
                await self._sort_out()
            self._waiting |= keys
            self._unsorted.append(part)
            self._unsorted_bytes += size
            self._memory.add(size * BATCH_CHARGE)
            least = min(layout.options.row_group_bytes for layout, _ in part.shares)
            if self._unsorted_bytes >= min(UNSORTED_BYTES, least):
                await self._sort_out()

    @property
    def is_crowded(self) -> bool:
        """Memory is short, and much of it lists uploaded files, which only a commit frees."""
        return self._metrics_bytes > self._memory.held // 3 and self._memory.must_flush

    async def relieve(self) -> None:
        """While memory is short: wait for what is being written, compress, or write the largest."""
        self._raise_fault()
        while self._memory.must_flush and (self._writes or self._unsorted or self._routes):
            if self._writes:
                await self._wait()
                continue
            compressing_may_do = self._unsorted_bytes * BATCH_CHARGE > self._memory.held // 8
            await self._sort_out()
            if not compressing_may_do:
                goal = self._memory.held // 4
                for key in sorted(self._routes, key=lambda key: -self._routes[key].size):
                    goal -= self._routes[key].size
                    await self._start_write(self._routes.pop(key), last=True)
                    if goal <= 0:
                        break

    async def flush(self) -> dict[str, list[File]]:
        """Upload everything, and hand over each table's files since the last flush."""
        await self._sort_out(to_keep=False)
        routes, self._routes = self._routes, {}
        for route in routes.values():
            await self._start_write(route, last=True)
        while self._writes:
            await self._wait()
        self._raise_fault()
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

    def _needs_no_sorting(self, part: Part) -> bool:
        return not any(
            layout.spec.fields
            or len(rows) < len(part.rows)
            or layout.destination.table in self._waiting
            for layout, rows in part.shares
        )

    async def _sort_out(self, *, to_keep: bool = True) -> None:
        if self._unsorted:
            shares = await compute(sort_out, self._unsorted, to_keep=to_keep)
            self._memory.add(-self._unsorted_bytes * BATCH_CHARGE)
            self._unsorted_bytes, self._waiting = 0, {}
            await self._place(shares)

    async def _place(self, shares: list[Share]) -> None:
        self._memory.add(sum(share.piece.charge for share in shares))
        for layout, partition, piece in shares:
            # As text, NaN equals NaN, and 0.0 differs from -0.0.
            key = (layout.destination, layout.spec.spec_id, repr(partition))
            route = self._routes.get(key)
            if not route or route.layout.key != layout.key:
                if route:
                    # Its schema may come back, and those rows must not go before these.
                    await self._start_write(route, last=True)
                names = _names(f"{self._prefix}-{next(self._numbers):09d}")
                route = self._routes[key] = _Route(layout, partition, names)
            route.pieces.append(piece)
            route.row_bytes += piece.size
            route.charge += piece.charge
            if route.row_bytes >= layout.options.row_group_bytes:
                await self._start_write(route, last=False)

    async def _wait(self) -> None:
        self._raise_fault()
        self._written.clear()
        await self._written.wait()
        self._raise_fault()

    def _raise_fault(self) -> None:
        if self._fault:
            raise self._fault

    def _note_done(self, write: asyncio.Task[None]) -> None:
        self._writes.remove(write)
        if not write.cancelled():
            fault = write.exception()
            self._fault = self._fault or fault
        self._written.set()

    async def _start_write(self, route: _Route, *, last: bool) -> None:
        await route.writing.acquire()
        write = asyncio.create_task(self._write(route, route.pieces, route.size, last))
        self._writes.add(write)
        write.add_done_callback(self._note_done)
        route.pieces, route.row_bytes, route.charge = [], 0, 0

    async def _write(self, route: _Route, pieces: list[Piece], held: int, last: bool) -> None:
        """Turn pieces into a row group, and upload the file if it is full or the `last`."""
        layout = route.layout
        async with self._slots:
            try:
                if not pieces and not route.file:
                    return
                file = route.file or ParquetFile(layout.schema, layout.options)
                # A small last row group is left to the uploading thread, which saves a handover.
                if not last or sum(piece.size for piece in pieces) >= LARGE_BYTES:
                    await compute(_encode, file, layout, pieces)
                    self._memory.add(file.size - held)
                    held = file.size
                route.file = None if last or file.size >= layout.options.file_bytes else file
                if route.file:
                    return
                name = next(route.names)
            finally:
                route.writing.release()
            uploaded = await blocking(_upload, route, file, pieces, name)
            self._uploaded[layout.destination.table].append(uploaded)
            self._metrics_bytes += COLUMN_METRICS_BYTES * layout.width
            self._memory.add(COLUMN_METRICS_BYTES * layout.width - held)


def _encode(file: ParquetFile, layout: Layout, pieces: list[Piece]) -> None:
    """Empties `pieces`."""
    if pieces:
        heap.trim_near_peak()
        file.write([piece.batch(layout.arrow) for piece in pieces])
        pieces.clear()


def _upload(route: _Route, file: ParquetFile, pieces: list[Piece], name: str) -> File:
    layout = route.layout
    _encode(file, layout, pieces)
    content, metrics = file.close()
    path = _location(layout, route.partition, marked(name, layout.destination.uuid))
    with attempting(f"upload a data file of table {layout.destination.table}"):
        layout.io.upload(path, content)
    partition = tuple(
        None if value is None else to_bytes(kind, value)
        for kind, value in zip(layout.partition_types, route.partition, strict=True)
    )
    return File(path=path, spec_id=layout.spec.spec_id, partition=partition, metrics=metrics)


def _names(stem: str) -> Iterator[str]:
    return (f"{stem}-{number:05d}.parquet" for number in count())


def _location(layout: Layout, partition: tuple[Any, ...], name: str) -> str:
    """A partition's folder is only a courtesy: values that make no good name get none."""
    with suppress(OverflowError, ValueError):
        folder = "/".join(
            f"{quote_plus(each.name)}={quote_plus(each.transform.to_human_string(kind, value))}"
            for each, kind, value in zip(
                layout.spec.fields, layout.partition_types, partition, strict=True
            )
        )
        if 0 < len(folder) <= MAX_PARTITION_PATH:
            name = f"{folder}/{name}"
    return layout.locations.new_data_location(name)

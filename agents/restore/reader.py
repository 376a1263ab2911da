"""Reading a topic's backup, partition by partition, ahead of whoever takes the records."""

import asyncio
from bisect import bisect_left
from collections import deque
from collections.abc import AsyncGenerator, Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple

from cachetools import LRUCache

from tailrace.agents.restore.merge import Contradiction, Merger
from tailrace.agents.restore.request import Request
from tailrace.agents.restore.survey import READS_IN_FLIGHT, Piece, Source, fetch_footer
from tailrace.core.compute import compute
from tailrace.core.concurrency import together
from tailrace.core.errors import Fatal
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.formats.files.backup_reader import Damaged, Footer, read_footer, read_group
from tailrace.targets.objects.store import Store

#: Small row groups are read and merged together, up to either limit.
STEP_BYTES, STEP_PIECES = 2 << 20, 64
AHEAD_BYTES, AHEAD_STEPS = 32 << 20, READS_IN_FLIGHT
CACHED_FOOTERS = 32


class _Step(NamedTuple):
    origin: TopicPartition
    pieces: list[Piece]
    #: No later step of the partition has a record before this offset.
    frontier: int
    #: The first offset of each piece of the partition, and the records of those before it.
    firsts: list[int]
    counts: list[int]

    @property
    def nbytes(self) -> int:
        return sum(piece.group.plain_bytes for piece in self.pieces)


class Reader:
    def __init__(
        self, store: Store, source: Source, request: Request, starts: Mapping[int, int]
    ) -> None:
        """`starts` has the first offset to read, for each partition that is to be read."""
        self._store = store
        self._source = source
        self._request = request
        self._starts = starts
        self._reads = asyncio.Semaphore(READS_IN_FLIGHT)
        self._footers: LRUCache[str, asyncio.Task[Footer]] = LRUCache(CACHED_FOOTERS)

    async def batches(self) -> AsyncGenerator[tuple[Records, int], None]:
        """Each batch, and the records of its partition's row groups that start before its end."""
        steps = self._steps()
        ahead: deque[tuple[_Step, asyncio.Task[list[Records]]]] = deque()
        origin = None
        try:
            while True:
                while (
                    len(ahead) < AHEAD_STEPS
                    and sum(step.nbytes for step, _ in ahead) < AHEAD_BYTES
                    and (upcoming := await compute(next, steps, None))
                ):
                    ahead.append((upcoming, asyncio.create_task(self._load(upcoming))))
                if not ahead:
                    return
                step, loading = ahead.popleft()
                if step.origin != origin:
                    origin = step.origin
                    merger = Merger(origin, self._starts[origin.partition])
                merged = merger.take(await loading, step.frontier)
                while (records := await compute(self._next, origin, merged)) is not None:
                    yield records, step.counts[bisect_left(step.firsts, records.end)]
        finally:
            tasks = [*(loading for _, loading in ahead), *self._footers.values()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _steps(self) -> Iterator[_Step]:
        for partition, start in self._starts.items():
            every = self._source.pieces(partition, self._request)
            firsts = [piece.group.first_offset for piece in every]
            counts = [0, *accumulate(piece.group.records for piece in every)]
            pieces = [piece for piece in every if piece.group.last_offset >= start]
            end = self._source.ends[partition]
            frontiers = [*(piece.group.first_offset for piece in pieces[1:]), end]
            origin, first, size = TopicPartition(self._source.topic, partition), 0, 0
            for after, frontier in enumerate(frontiers, 1):
                size += pieces[after - 1].group.plain_bytes
                if size >= STEP_BYTES or after in (first + STEP_PIECES, len(pieces)):
                    yield _Step(origin, pieces[first:after], frontier, firsts, counts)
                    first, size = after, 0

    async def _load(self, step: _Step) -> list[Records]:
        parts: dict[int, Records] = {}

        async def load(at: int, piece: Piece) -> None:
            (name, size, groups), group = piece.file, piece.group
            # A file's only row group is read together with its footer.
            footer = await self._footer(name, size) if len(groups) > 1 else None
            async with self._reads:
                data = await self._store.read(name, group.start, group.end if footer else size)
            parts[at] = await compute(self._decode, step.origin, piece, footer, data)

        await together(*(load(at, piece) for at, piece in enumerate(step.pieces)))
        return [parts[at] for at in range(len(parts))]

    async def _footer(self, name: str, size: int) -> Footer:
        if name not in self._footers:
            self._footers[name] = asyncio.create_task(fetch_footer(self._store, name, size))
        return await self._footers[name]

    def _decode(
        self, origin: TopicPartition, piece: Piece, footer: Footer | None, data: bytes
    ) -> Records:
        footer = footer or read_footer(self._store.url(piece.file.name), data)
        if footer.groups[piece.number : piece.number + 1] != [piece.group]:
            raise Damaged(footer.url, "it has changed since the restore began")
        records = read_group(footer, piece.number, data)
        return self._request.chosen(records, self._starts[origin.partition])

    def _next(self, origin: TopicPartition, merged: Iterator[Records]) -> Records | None:
        try:
            return next(merged, None)
        except Contradiction as found:
            urls = [
                self._store.url(file.name)
                for file, _, group in self._source.pieces(origin.partition, self._request)
                if group.first_offset <= found.offset <= group.last_offset
            ]
            raise Fatal(
                f"the archive has different records for offset {found.offset} of {origin}, as after"
                f" a truncation. Move one of these files away: {', '.join(urls[:10])}"
            ) from None

"""What an archive holds, going by the footers of its objects and never by their names."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tailrace.agents.restore.holes import Cause, Hole, holes
from tailrace.agents.restore.progress import Progress
from tailrace.agents.restore.request import NO_END, Request, shown_time
from tailrace.core.compute import compute
from tailrace.core.concurrency import together
from tailrace.core.errors import Fatal
from tailrace.core.kernels import Int64s
from tailrace.formats.files.backup import MAGIC, Group
from tailrace.formats.files.backup_reader import Damaged, Footer, Foreign, footer_size, read_footer
from tailrace.formats.files.base import Span
from tailrace.targets.objects.store import Listed, Store

READS_IN_FLIGHT = 16
#: Holds the footer of a file of up to twenty row groups.
TAIL_BYTES = 16 << 10
MAX_OBJECTS = 200_000
SHOWN_HOLES = 5
ADVICE = {
    Cause.MISSING: "files are missing from the backup of topic {topic}, with records {places}",
    Cause.UNFINISHED: "the newest flush of topic {topic} lacks files, with records {places}",
    Cause.UNKNOWN: "no file of topic {topic} covers the offsets {places}. Either files were"
    " deleted, or the sink found no records there, as at the markers of transactions",
}


class File(NamedTuple):
    name: str
    size: int
    #: A row for each `Group`, which takes a fifth of the memory.
    groups: Int64s


class Piece(NamedTuple):
    file: File
    number: int
    group: Group


@dataclass
class Source:
    """One life of a topic, from its creation to its deletion."""

    topic: str
    id: str
    partitions: int = 0
    #: By partition, those that the request touches. The rest sums up their row groups in range.
    files: dict[int, list[File]] = field(default_factory=dict)
    #: By partition, the offset at which the restore ends.
    ends: dict[int, int] = field(default_factory=dict)
    #: By partition: those of all files, in range or not, and the newest flush of the first listing.
    spans: dict[int, list[Span]] = field(default_factory=dict)
    newest_flushes: dict[int, int] = field(default_factory=dict)
    records: int = 0
    times: tuple[int, ...] = ()

    def pieces(self, partition: int, request: Request) -> list[Piece]:
        """The row groups in range, by their first offsets."""
        pieces = [
            Piece(file, number, group)
            for file in self.files[partition]
            for number, group in enumerate(map(Group._make, file.groups.tolist()))
            if request.touches(group) and group.first_offset < self.ends[partition]
        ]
        return sorted(pieces, key=lambda piece: piece.group.first_offset)

    def end_before(self, partition: int, offset: int, request: Request) -> None:
        before = self.pieces(partition, request)
        kept = [piece.group for piece in before if piece.group.first_offset < offset]
        self.records -= sum(piece.group.records for piece in before[len(kept) :])
        if kept and offset > request.from_offset:
            self.ends[partition] = min(offset, max(group.last_offset for group in kept) + 1)
        else:
            self.records -= sum(group.records for group in kept)
            del self.files[partition], self.ends[partition]

    def holes(self, partition: int, request: Request) -> list[Hole]:
        """Those among the records that are asked for."""
        low, high = request.from_offset, request.until_offset
        if request.times:
            # The times of a missing file are not known. Its neighbours stand in for it.
            if partition not in self.files:
                return []
            low = max(low, self.pieces(partition, request)[0].group.first_offset - 1)
            high = min(high, self.ends[partition] + 1)
        found = holes(self.spans[partition], self.newest_flushes.get(partition, -1))
        return [hole for hole in found if low < hole.end and hole.start < high]

    def __str__(self) -> str:
        span = " to ".join(map(shown_time, self.times or [-1]))
        return f"{self.id or 'none'} ({self.records} records, {span})"


async def fetch_footer(store: Store, name: str, size: int) -> Footer:
    url = store.url(name)
    tail = await store.read(name, max(0, size - TAIL_BYTES), size) if size else b""
    if (needed := footer_size(url, tail, size)) is None:
        if size >= len(MAGIC) and await store.read(name, 0, len(MAGIC)) == MAGIC:
            raise Damaged(url, "it starts as Parquet, and its end is missing")
        raise Foreign(url)
    if needed > len(tail):
        tail = await store.read(name, size - needed, size)
    return await compute(read_footer, url, tail)


class Survey:
    """A sink may publish files behind a listing's back, so there are two. The first settles where
    each partition ends, and the second finds what it missed before there. Only the newest flush
    can be incomplete then.

    After a fault, `sources` goes on from the page that it had reached.
    """

    def __init__(
        self, prefix: str, request: Request, selects: Callable[[str], bool], progress: Progress
    ) -> None:
        self._prefix = prefix
        self._request = request
        self._selects = request.topics.__contains__ if request.topics else selects
        self._progress = progress
        self._sources: dict[tuple[str, str], Source] = {}
        self._seen: set[str] = set()
        self._has_ends = False
        self._kept = self._foreign = 0

    async def sources(self, store: Store) -> list[Source]:
        """One for each topic that has records in range."""
        if not self._has_ends:
            await self._list(store)
            self._has_ends = True
        await self._list(store)
        if self._foreign:
            self._progress.warn(f"objects passed over, as they are not backups: {self._foreign}")
        where, chosen = store.url(self._prefix), []
        for source in self._choose(where):
            await compute(self._mind_holes, source)
            chosen += [source] if source.files else []
        if not chosen:
            raise Fatal(f"{where} holds no records of the chosen range, partitions or topic id")
        return chosen

    async def _list(self, store: Store) -> None:
        async for page in store.listing(self._prefix):
            # Consoles make an empty object to stand for a folder.
            files = [each for each in page if each.size or not each.name.endswith("/")]
            if new := [each for each in files if each.name not in self._seen]:
                await self._take_page(store, new)

    async def _take_page(self, store: Store, page: list[Listed]) -> None:
        found: list[tuple[Source, int, File, Span | None]] = []
        waiting = iter(page)

        async def read_some() -> None:
            for name, size in waiting:
                try:
                    footer = await fetch_footer(store, name, size)
                except Foreign as error:
                    if not self._request.skip_foreign:
                        raise Fatal(f"{error}: narrow --prefix, or give --skip-foreign") from None
                else:
                    file = File(name, size, np.array(footer.groups, np.int64))
                    source = Source(footer.origin.topic, *footer.source)
                    found.append((source, footer.origin.partition, file, footer.span))

        await together(*(read_some() for _ in range(READS_IN_FLIGHT)))
        for source, partition, file, span in sorted(found, key=lambda each: each[2].name):
            if self._selects(source.topic):
                self._add(source, partition, file, span)
        self._seen.update(each.name for each in page)
        self._foreign += len(page) - len(found)
        self._progress.objects += len(page)
        self._progress.trouble = None

    def _add(self, own: Source, partition: int, file: File, span: Span | None) -> None:
        request, source = self._request, self._sources.setdefault((own.topic, own.id), own)
        source.partitions = max(source.partitions, own.partitions)
        if request.partitions and partition not in request.partitions:
            return
        if span:
            source.spans.setdefault(partition, []).append(span)
        if span and not self._has_ends:
            newest = source.newest_flushes.get(partition, 0)
            source.newest_flushes[partition] = max(newest, span.flush)
        groups = [*filter(request.touches, map(Group._make, file.groups.tolist()))]
        end = source.ends.get(partition, 0)
        if self._has_ends:
            groups = [group for group in groups if group.first_offset < end]
        elif groups:
            source.ends[partition] = min(request.until_offset, max(end, groups[-1].last_offset + 1))
        if not groups:
            return
        source.files.setdefault(partition, []).append(file)
        source.records += sum(group.records for group in groups)
        times = [at for group in groups for at in (group.min_time, group.max_time) if at >= 0]
        if times := [*times, *source.times]:
            source.times = min(times), max(times)
        self._kept += 1
        if self._kept > MAX_OBJECTS:
            raise Fatal(f"over {MAX_OBJECTS} objects are in range: restore fewer at a time")

    def _choose(self, where: str) -> list[Source]:
        request, chosen = self._request, {}
        known = {topic for topic, _ in self._sources}
        if missing := set(request.topics) - known:
            raise Fatal(f"{where} holds no backup of topic {', '.join(sorted(missing))}")
        if not known:
            raise Fatal(f"{where} holds no backup of the connector's topics")
        for topic in sorted(known):
            lives = [each for each in self._sources.values() if each.topic == topic and each.files]
            wanted = [each for each in lives if request.topic_id in (None, each.id or "none")]
            if len(wanted) > 1:
                raise Fatal(
                    f"{where} holds several topics called {topic}, as when one is made anew. Choose"
                    f" one with --topic-id: {', '.join(map(str, sorted(lives, key=_times)))}"
                )
            if wanted:
                chosen[topic] = wanted[0]
            else:
                self._progress.warn(f"no record of topic {topic} is among those chosen")
        if len({request.target_of(topic) for topic in chosen}) < len(chosen):
            raise Fatal("several topics would share one target: give --topic, or {{topic}} in --to")
        return list(chosen.values())

    def _mind_holes(self, source: Source) -> None:
        request, places = self._request, {cause: list[str]() for cause in Cause}
        for partition in sorted(source.spans):
            for hole in source.holes(partition, request):
                until = "on" if hole.end == NO_END else f"to {hole.end - 1}"
                places[hole.cause].append(f"from {hole.start} {until} in partition {partition}")
                if hole.cause is Cause.UNFINISHED:
                    if hole.start < source.ends.get(partition, 0) and not request.allow_gaps:
                        source.end_before(partition, hole.start, request)
                    break
        for cause, found in places.items():
            if not found:
                continue
            more = f" and {len(found) - SHOWN_HOLES} more" * (len(found) > SHOWN_HOLES)
            shown = ", ".join(found[:SHOWN_HOLES]) + more
            text = ADVICE[cause].format(topic=source.topic, places=shown)
            if cause is Cause.MISSING and not request.allow_gaps:
                raise Fatal(f"{text}: put them back, choose another range, or give --allow-gaps")
            if cause is Cause.UNFINISHED and not request.allow_gaps:
                text += (
                    ". The restore ends before those: run it again once the sink has published"
                    " them, or with --allow-gaps if it never will"
                )
            self._progress.warn(text)


def _times(source: Source) -> tuple[int, ...]:
    return source.times

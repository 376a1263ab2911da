"""Finding an archive's last objects by their names, and counting their records."""

import asyncio
import heapq
import io
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.core.compute import compute
from tailrace.core.errors import Fatal
from tailrace.core.positions import TopicPartition
from tailrace.formats.files.base import Lines
from tailrace.targets.objects.base import ArchiveSettings
from tailrace.targets.objects.cut import MAX_FILES
from tailrace.targets.objects.name_pattern import NamePattern
from tailrace.targets.objects.remote import READ_BYTES, open_remote
from tailrace.targets.objects.store import Listed, Store

#: Arrow's names for those that it can read as a stream, by suffix.
CODECS = {"": None, ".gz": "gzip", ".zst": "zstd"}


class Archived(NamedTuple):
    start: int
    name: str
    size: int


@dataclass
class Tail:
    """One partition's objects."""

    #: Those from some offset on, as a heap: all of the last cut, and one more.
    objects: list[Archived] = field(default_factory=list)
    #: Up to two of all its names, without their numbers.
    kinds: set[str] = field(default_factory=set)

    def add(self, archived: Archived, since: int) -> None:
        if len(self.kinds) < 2:
            self.kinds.add(re.sub(r"\d+", "", archived.name))
        if archived.start >= since:
            push = heapq.heappushpop if len(self.objects) > MAX_FILES else heapq.heappush
            push(self.objects, archived)


async def find_tails(
    store: Store, settings: ArchiveSettings, starts: Mapping[TopicPartition, int]
) -> dict[TopicPartition, Tail]:
    """Of the partitions that have any object."""
    pattern = NamePattern(settings, {tp.topic for tp in starts})
    if not pattern.shows_place:
        raise Fatal("its names do not show the partition and the start offset")
    found: dict[TopicPartition, Tail] = defaultdict(Tail)

    def take(page: list[Listed]) -> None:
        for name, size in page:
            if (parsed := pattern.parse(name)) and not parsed.is_replay:
                topics = [parsed.topic] if parsed.topic else {tp.topic for tp in starts}
                for tp in starts.keys() & {TopicPartition(t, parsed.partition) for t in topics}:
                    found[tp].add(Archived(parsed.start, name, size), starts[tp])

    for prefix in pattern.prefixes:
        async for page in store.listing(prefix):
            await compute(take, page)
    return dict(found)


async def cut_of(store: Store, archived: Archived) -> str | None:
    """The id of the cut that wrote it, or None if something else did."""
    found = await store.find(archived.name)
    return found.metadata.get("tailrace-file", "").partition("-")[0] or None if found else None


def count_rows(file: io.BufferedReader) -> int:
    return int(pq.read_metadata(file).num_rows)


def count_lines(lines: Lines, file: io.BufferedReader) -> int:
    count, codec = lines.surplus, CODECS[lines.suffix]
    with pa.input_stream(pa.PythonFile(file, mode="r"), compression=codec) as text:
        while piece := text.read(READ_BYTES):
            count += piece.count(b"\n")
    return count


async def count_records(
    store: Store, archived: Archived, count: Callable[[io.BufferedReader], int]
) -> int:
    try:
        file = open_remote(store, Listed(archived.name, archived.size))
        return await asyncio.to_thread(count, file)
    except (pa.ArrowException, OSError):
        raise Fatal(f"{store.url(archived.name)} is not in the connector's format") from None

"""Finding an archive's last objects by their names, and counting their records."""

import asyncio
import heapq
import io
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.core.compute import compute
from tailrace.core.errors import Fatal
from tailrace.core.positions import TopicPartition
from tailrace.formats.files.base import Lines
from tailrace.targets.objects.base import ArchiveSettings
from tailrace.targets.objects.cut import MAX_FILES
from tailrace.targets.objects.names import Naming
from tailrace.targets.objects.store import Listed, Store

READ_BYTES = 4 << 20
#: Arrow's names for those that it can read as a stream, by suffix.
CODECS = {"": None, ".gz": "gzip", ".zst": "zstd"}
_PATTERNS = {"folder": ".*?", "key": ".*?", "utc_date": r"[\d-]{10}", "local_date": r"[\d-]{10}"}
_GROUPS = {"partition": "partition", "start_offset": "start"}


class Archived(NamedTuple):
    start: int
    name: str
    size: int


def _shape(naming: Naming, topic: str, *, has_folders: bool) -> list[str]:
    """Of a topic's names: literal text and variables in turn."""
    template = naming.prefix or naming.template
    values = {name: f"\0{name.partition(':')[0]}\0" for name in template.variables}
    values["topic"], folder = topic, "\0folder\0" * has_folders
    if naming.prefix:
        ending = f"{topic}-\0partition\0-\0start_offset\0{naming.suffix}"
        return (template.render(values) + folder + ending).split("\0")
    return template.render(values, folder).split("\0")


def _pattern(shape: list[str], endings: Collection[str]) -> re.Pattern[str]:
    parts, seen = [re.escape(shape[0])], set()
    for variable, text in zip(shape[1::2], shape[2::2], strict=True):
        if (group := _GROUPS.get(variable)) and group not in seen:
            seen.add(group)
            parts.append(rf"(?P<{group}>\d+)")
        else:
            parts.append(_PATTERNS.get(variable, r"\+?\d+"))
        parts.append(re.escape(text))
    if len(seen) < len(_GROUPS):
        raise Fatal("its names do not show the partition and the start offset")
    ending = "|".join(map(re.escape, endings))
    return re.compile(f"{''.join(parts)}(?:{ending})", re.DOTALL)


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
    naming, endings = settings.naming(), settings.file_formats().keys()
    shapes = {tp.topic: _shape(naming, tp.topic, has_folders=settings.has_folders) for tp in starts}
    patterns = {topic: _pattern(shape, endings) for topic, shape in shapes.items()}
    found: dict[TopicPartition, Tail] = defaultdict(Tail)

    def take(page: list[Listed], topics: Collection[str]) -> None:
        for topic, (name, size) in product(topics, page):
            match = patterns[topic].fullmatch(name)
            if match and (tp := TopicPartition(topic, int(match["partition"]))) in starts:
                found[tp].add(Archived(int(match["start"]), name, size), starts[tp])

    for prefix in {shape[0] for shape in shapes.values()}:
        topics = [topic for topic, shape in shapes.items() if shape[0] == prefix]
        async for page in store.listing(prefix):
            await compute(take, page, topics)
    return dict(found)


async def cut_of(store: Store, archived: Archived) -> str | None:
    """The id of the cut that wrote it, or None if something else did."""
    found = await store.find(archived.name)
    return found.metadata.get("tailrace-file", "").partition("-")[0] or None if found else None


class _Remote(io.RawIOBase):
    """An object, for a thread to read."""

    def __init__(self, store: Store, archived: Archived) -> None:
        self._store, self._archived, self._at = store, archived, 0
        self._loop = asyncio.get_running_loop()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._archived.size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        if (end := min(self._at + len(buffer), self._archived.size)) <= self._at:
            return 0
        reading = self._store.read(self._archived.name, self._at, end)
        data = asyncio.run_coroutine_threadsafe(reading, self._loop).result()
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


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
        file: io.BufferedReader = io.BufferedReader(_Remote(store, archived), READ_BYTES)
        return await asyncio.to_thread(count, file)
    except (pa.ArrowException, OSError):
        raise Fatal(f"{store.url(archived.name)} is not in the connector's format") from None

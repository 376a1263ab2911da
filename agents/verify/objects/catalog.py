"""Listing a sink's objects, and keeping those that may hold the spans' records."""

import heapq
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import NamedTuple

from tailrace.agents.verify.check import Check
from tailrace.agents.verify.objects.lanes import Lanes
from tailrace.agents.verify.objects.sheets import Sheet
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal
from tailrace.core.positions import TopicPartition
from tailrace.targets.objects.cut import MAX_FILES
from tailrace.targets.objects.name_pattern import Parsed
from tailrace.targets.objects.store import Listed, Store

MAX_OBJECTS = 500_000
#: Of a partition's objects after its span, or before it where files follow one another.
FEW = 64


class Entry(NamedTuple):
    start: int
    listed: Listed
    ending: str
    lane: int
    is_routed: bool

    def sheet(self) -> Sheet:
        return Sheet(self.listed, self.start, self.lane, self.is_routed)


async def named_objects(
    store: Store, lanes: Lanes, check: Check
) -> AsyncIterator[list[tuple[Listed, Parsed]]]:
    """Pages of those whose names the connector could have given. Others are only counted."""

    def parse(page: list[Listed]) -> list[tuple[Listed, Parsed]]:
        return [(listed, parsed) for listed in page if (parsed := lanes.parse(listed.name))]

    foreign = 0
    for prefix in lanes.prefixes:
        async for page in store.listing(prefix):
            named = await compute(parse, page)
            foreign += len(page) - len(named)
            yield named
    if foreign:
        check.report.note(f"not read, as their names are not this connector's: {foreign} objects")


class Catalog:
    def __init__(self, check: Check, lanes: Lanes, *, has_one_lane: bool) -> None:
        self.replays: list[Entry] = []
        #: Heaps of the latest that start after each span.
        self.later: dict[TopicPartition, list[Entry]] = defaultdict(list)
        self._earlier: dict[TopicPartition, list[Entry]] = defaultdict(list)
        self._within: dict[TopicPartition, list[Entry]] = defaultdict(list)
        self._check, self._lanes, self._count = check, lanes, 0
        self._topics = {tp.topic for tp in check.partitions}
        self._by_number: dict[int, list[TopicPartition]] = defaultdict(list)
        for tp in check.spans:
            self._by_number[tp.partition].append(tp)
        # Only the cut in which a span starts can reach into it.
        share = max(FEW, MAX_OBJECTS // (len(check.spans) or 1))
        self._most_earlier = FEW if has_one_lane else min(MAX_FILES, share)

    async def read(self, store: Store) -> None:
        async for page in named_objects(store, self._lanes, self._check):
            await compute(self._take, page)
            if self._count > MAX_OBJECTS:
                raise Fatal(f"over {MAX_OBJECTS} objects are in scope: ask for a shorter time")

    def pop(self, tp: TopicPartition) -> list[Entry]:
        return sorted(self._earlier.pop(tp, []) + self._within.pop(tp, []))

    def _take(self, page: list[tuple[Listed, Parsed]]) -> None:
        for listed, parsed in page:
            is_routed = parsed.topic not in self._topics
            entry = Entry(parsed.start, listed, parsed.ending, Lanes.number(parsed), is_routed)
            if parsed.is_replay:
                self.replays.append(entry)
                self._count += 1
            elif is_routed:
                for tp in self._by_number.get(parsed.partition, ()):
                    self._file(tp, entry)
            elif (tp := TopicPartition(parsed.topic, parsed.partition)) in self._check.spans:
                self._file(tp, entry)

    def _file(self, tp: TopicPartition, entry: Entry) -> None:
        span = self._check.spans[tp]
        if entry.start < span.start:
            _keep_latest(self._earlier[tp], entry, self._most_earlier)
        elif entry.start < span.stop:
            self._within[tp].append(entry)
            self._count += 1
        elif not entry.is_routed:
            _keep_latest(self.later[tp], entry, FEW)


def _keep_latest(heap: list[Entry], entry: Entry, most: int) -> None:
    (heapq.heappush if len(heap) < most else heapq.heappushpop)(heap, entry)

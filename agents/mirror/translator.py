"""Translating offsets with what mirrors have stored on their target. It never asks the source."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import orjson

from tailrace.agents import stored
from tailrace.agents.store import POSITIONS_TOPIC
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal, TailraceError
from tailrace.core.positions import Position, TopicPartition
from tailrace.targets.kafka import offset_map
from tailrace.targets.kafka.anchors import same_logs
from tailrace.targets.kafka.copied import Copy
from tailrace.targets.kafka.offset_map import Entry
from tailrace.targets.kafka.translation import CLEANED, Translation
from tailrace.targets.kafka.walks import Walk
from tailrace.wire import log
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.cluster import Cluster
from tailrace.wire.layout import layout_of

NO_MIRROR = "no Tailrace mirror has written to it"
RECREATED = "it or its source was recreated since it was copied"


class Mirror(NamedTuple):
    group: str
    position: Position


@dataclass
class Copies:
    """Some partitions of a target, at one moment."""

    found: dict[TopicPartition, Copy] = field(default_factory=dict)
    #: Why the others cannot be translated.
    problems: dict[TopicPartition, str] = field(default_factory=dict)
    #: What a mirror copies after its position lies at or after this offset.
    stable_ends: dict[TopicPartition, int] = field(default_factory=dict)


class Translator:
    """It reads the map once, and from then on only what is added, until it meets a new topic."""

    def __init__(self, target: Cluster) -> None:
        self._target = target
        self._topics: set[str] = set()
        self._positions: dict[TopicPartition, dict[str, bytes]] = defaultdict(dict)
        self._entries: dict[tuple[str, TopicPartition], dict[bytes, Entry]] = defaultdict(dict)
        self._start_reading()
        #: The walks since the last two looks, which need no repeating for a group that is still.
        self._walked: dict[object, Translation] = {}
        self._walked_before: dict[object, Translation] = {}

    async def look(self, sources: Mapping[TopicPartition, str]) -> Copies:
        """`sources` has target partitions, each with the id of its source topic or ""."""
        target, copies = self._target, Copies()
        self._walked_before, self._walked = self._walked, {}
        if not sources:
            return copies
        topics = await target.refresh(tp.topic for tp in sources)
        online = [tp for tp in sources if tp.topic in topics and target.leader(tp)]
        copies.stable_ends = await list_offsets(target, online, Edge.STABLE)
        await self._catch_up({tp.topic for tp in sources})
        starts = await list_offsets(target, online, Edge.EARLIEST)
        ends = await list_offsets(target, online, Edge.END)

        def sort_out() -> None:
            for tp, source_id in sources.items():
                found: Copy | str = target.why_offline(tp)
                if tp in ends:
                    found = self._copy(tp, (source_id, topics[tp.topic].id), starts[tp], ends[tp])
                if isinstance(found, Copy):
                    copies.found[tp] = found
                else:
                    copies.problems[tp] = found

        await compute(sort_out)
        return copies

    async def copy_by(self, group: str, tp: TopicPartition) -> Copy | None:
        """What one mirror has written, whether or not the target still holds it."""
        await self._catch_up({tp.topic})
        earliest = (await list_offsets(self._target, [tp], Edge.EARLIEST))[tp]
        mirror = next((each for each in self._writers(tp) if each.group == group), None)
        return await compute(self._written_by, mirror, tp, earliest) if mirror else None

    async def settle(
        self, tp: TopicPartition, copy: Copy, found: Translation | Walk
    ) -> Translation | str:
        """The answer, read from the target's batches if need be, or why there is none."""
        if isinstance(found, Translation):
            return found
        key = _logs_of(tp, copy), repr(found)
        try:
            known = self._walked.get(key) or self._walked_before.get(key)
            self._walked[key] = known or await self._search(tp, found)
        except TailraceError as error:
            return str(error)
        return self._walked[key]

    async def _search(self, tp: TopicPartition, search: Walk) -> Translation:
        found = await walk(self._target, tp, replace(search))
        if found.doubt == CLEANED and search.start > search.at:
            return await walk(self._target, tp, replace(search, leaps=False))
        return found

    def _start_reading(self) -> None:
        self._positions_log = log.Tail(self._target, POSITIONS_TOPIC)
        self._map_log = log.Tail(self._target, offset_map.TOPIC)
        self._has_read = False

    async def _catch_up(self, topics: Collection[str]) -> None:
        if not self._topics.issuperset(topics):
            self._topics.update(topics)
            self._start_reading()
        # During a long read, a cleaner may drop records in favour of ones past the read's end.
        for _ in range(1 if self._has_read else 2):
            # In this order: a position vouches for the anchors that were written before it.
            await self._positions_log.catch_up(self._take_positions, self._positions.clear)
            await self._map_log.catch_up(self._take_entries, self._entries.clear)
        self._has_read = True
        for topic in (POSITIONS_TOPIC, offset_map.TOPIC):
            if topic in self._target.denied:
                raise Fatal(f"there is no right to read topic {topic} on {self._target.address}")

    def _take_positions(self, pairs: log.Pairs) -> None:
        for key, value in dict(pairs).items():
            match orjson.loads(key):
                case [group, "position", topic, partition] if topic in self._topics:
                    self._positions[TopicPartition(topic, partition)][group] = value

    def _take_entries(self, pairs: log.Pairs) -> None:
        for key, value in pairs:
            group, tp = offset_map.owner(key)
            if tp.topic in self._topics:
                self._entries[group, tp].pop(key, None)
                if value:
                    self._entries[group, tp][key] = offset_map.decode(value)

    def _copy(
        self, tp: TopicPartition, logs: tuple[str, str], earliest: int, end: int
    ) -> Copy | str:
        """Of the mirrors that copied between these very logs, that of the one that wrote last."""
        writers = self._writers(tp)
        fitting = [
            each
            for each in writers
            if same_logs((each.position.topic_id, each.position.target_id), logs)
        ]
        if not fitting:
            return RECREATED if writers else NO_MIRROR
        mirror = max(fitting, key=lambda each: each.position.target_offset)
        if mirror.position.target_offset > end:
            return "it has lost records that were copied"
        copy = self._written_by(mirror, tp, earliest)
        return "it is being rewound" if copy.anchors.era > mirror.position.era else copy

    def _written_by(self, mirror: Mirror, tp: TopicPartition, earliest: int) -> Copy:
        return Copy(
            mirror.group, list(self._entries[mirror.group, tp].values()), mirror.position, earliest
        )

    def _writers(self, tp: TopicPartition) -> list[Mirror]:
        """A sink that reads the copy keeps its position under the same topic, with no target."""
        found = [
            Mirror(group, stored.position_from(stored.decode(f"the position of {tp}", value)))
            for group, value in self._positions[tp].items()
            if value
        ]
        return [each for each in found if each.position.target_id or each.position.target_offset]


def _logs_of(tp: TopicPartition, copy: Copy) -> object:
    at = copy.position
    return tp, copy.group, at.topic_id, at.target_id, at.era


async def walk(target: Cluster, tp: TopicPartition, search: Walk) -> Translation:
    while (start := search.start) < search.end:
        async with aclosing(log.read_between(target, tp, start, search.end)) as batches:
            async for raw in batches:
                if found := await compute(search.take, await compute(layout_of, raw)):
                    return found
                if search.start - raw.end > raw.end - raw.start:
                    break
            else:
                break
    return search.finish()

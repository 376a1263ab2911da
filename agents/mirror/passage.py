"""Where the groups of one cluster would resume on another.

An onward mirror has copied the origin's records to the destination. An inverse mirror has copied
the destination's records to the origin. Either may exist alone; under the identity policy a topic
can have both, and a group then resumes at the first unread record of either kind.
"""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

from tailrace.agents import stored
from tailrace.agents.mirror.origins import Origins, log_id
from tailrace.agents.mirror.translator import NO_MIRROR, RECREATED, Copies, Translator
from tailrace.agents.mirror.turns import in_turns
from tailrace.agents.mirror.ways import Way
from tailrace.core.errors import Fatal, TailraceError
from tailrace.core.positions import TopicPartition
from tailrace.targets.kafka.anchors import may_be_same
from tailrace.targets.kafka.copied import Copy
from tailrace.targets.kafka.translation import REWOUND, UNMAPPED, Translation, earliest_of
from tailrace.targets.kafka.walks import Pass
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.cluster import Cluster
from tailrace.wire.epochs import truncated
from tailrace.wire.offsets import Committed, GroupOffsets

#: The most offsets that are read in search of a group's first unread record.
MAX_ECHOES = 1_000_000
TRUNCATED = "it has lost records that were copied from it: resolve that hold of its mirror first"

#: Partitions of one cluster, each with its counterpart on the other and that topic's id, or "".
Sources = dict[TopicPartition, tuple[TopicPartition, str]]


@dataclass(frozen=True)
class Place:
    """Where a group stands in one partition of the origin, with all that only the origin knows."""

    group: str
    origin: TopicPartition
    destination: TopicPartition
    offset: int
    metadata: str
    #: Seconds since the epoch.
    seen_at: float
    is_return: bool = False
    origin_id: str = ""
    #: How far the origin's partition could be read.
    end: int | None = None
    #: The answer of the inverse mirror, and the id of the destination's topic that it is for.
    inverse: Translation | None = None
    destination_id: str = ""
    #: For a checkpoint: the onward mirror's era at the time.
    era: int | None = None
    problem: str | None = None


class Move(NamedTuple):
    place: Place
    #: None if `place.problem` says why not.
    to: Translation | None = None
    #: What the onward mirror has copied.
    copy: Copy | None = None

    @property
    def commit(self) -> Committed:
        assert self.to
        return Committed(self.to.offset, self.place.metadata)


async def read_groups(
    cluster: Cluster, groups: Collection[str]
) -> tuple[dict[str, dict[TopicPartition, Committed]], dict[str, str]]:
    """The offsets of each group, and why some cannot be read."""
    found, faults = {}, {}

    async def read(group: str) -> None:
        try:
            with closing(GroupOffsets(cluster, group)) as offsets:
                found[group] = await offsets.read_all()
        except TailraceError as error:
            faults[group] = str(error)

    await in_turns(read, groups)
    return found, faults


class Passage:
    def __init__(self, origin: Cluster, destination: Cluster, *, may_be_two_way: bool) -> None:
        self._origin, self._destination = origin, destination
        self._may_be_two_way = may_be_two_way
        self._onward, self._inverse = Translator(destination), Translator(origin)
        self._translators = {origin: self._inverse, destination: self._onward}
        self._declared = {cluster: Origins(cluster) for cluster in (origin, destination)}

    async def places(
        self, groups: Collection[str], way_of: Callable[[str], Way | None]
    ) -> tuple[list[Place], dict[str, str]]:
        """Where groups stand in the topics that have a way, and why some cannot be read."""
        origin, now = self._origin, time.time()
        committed, faults = await read_groups(origin, groups)
        names = {tp.topic for offsets in committed.values() for tp in offsets}
        ways = {name: way for name in names if (way := way_of(name))}
        topics = await origin.refresh(ways)
        partitions = {tp for offsets in committed.values() for tp in offsets if tp.topic in topics}
        ends = await list_offsets(origin, list(filter(origin.leader, partitions)), Edge.STABLE)
        places = [
            Place(
                group,
                tp,
                tp._replace(topic=ways[tp.topic].topic),
                offset,
                # A Tailrace sink's metadata speaks of the origin's log.
                "" if stored.from_metadata(tp, metadata) else metadata,
                now,
                ways[tp.topic].is_return,
                topics[tp.topic].id,
                ends.get(tp),
                problem=ways[tp.topic].problem,
            )
            for group, offsets in committed.items()
            for tp, (offset, metadata) in offsets.items()
            if tp in partitions
        ]
        return places, faults

    async def with_inverses(self, places: Sequence[Place]) -> list[Place]:
        """The last step that needs the origin."""
        asked = [place for place in places if place.is_return or self._may_be_two_way]
        if not asked:
            return list(places)
        topics = await self._destination.refresh(place.destination.topic for place in asked)
        ids = {name: topic.id for name, topic in topics.items()}
        sources = {p.origin: (p.destination, ids.get(p.destination.topic, "")) for p in asked}
        needed = {place.origin for place in asked if place.is_return}
        copies = await self._look(self._origin, sources, needed)
        read = {sources[tp][0]: copy.position for tp, copy in copies.found.items()}
        cut = await truncated(self._destination, read)

        async def bound(place: Place) -> Place:
            if place.problem or not (copy := copies.found.get(place.origin)):
                return replace(place, problem=place.problem or copies.problems.get(place.origin))
            if place.destination in cut:
                return replace(place, problem=TRUNCATED)
            search = copy.to_source(place.offset, is_two_way=self._may_be_two_way)
            found = await self._inverse.settle(place.origin, copy, search)
            if isinstance(found, str):
                return replace(place, problem=found)
            return replace(place, inverse=found, destination_id=sources[place.origin][1])

        return await in_turns(bound, places)

    async def moves(self, places: Sequence[Place]) -> list[Move]:
        """It asks only the destination."""
        destination, sound = self._destination, [place for place in places if not place.problem]
        topics = await destination.refresh(place.destination.topic for place in sound)
        online = {p.destination for p in sound if p.destination.topic in topics}
        online = set(filter(destination.leader, online))
        asked = [place for place in sound if self._may_be_two_way or not place.is_return]
        asked.sort(key=lambda place: place.seen_at)
        copies = await self._look(
            destination,
            {place.destination: (place.origin, place.origin_id) for place in asked},
            {place.destination for place in asked if not place.is_return},
        )
        if any(place.inverse and place.destination in copies.found for place in asked):
            await self._declared[destination].catch_up()
        starts = await list_offsets(destination, online, Edge.EARLIEST)
        ends = await list_offsets(destination, online, Edge.END)

        async def move(place: Place) -> Move:
            tp = place.destination
            found: Translation | str
            if problem := place.problem or copies.problems.get(tp):
                found = problem
            elif tp not in online:
                found = destination.why_offline(tp)
            elif not may_be_same(place.destination_id, topics[tp.topic].id):
                found = RECREATED
            else:
                found = await self._resumption(place, copies)
            if isinstance(found, Translation) and found.offset > ends[tp]:
                found = "it has lost records that the group has read"
            if isinstance(found, str):
                return Move(replace(place, problem=found))
            # Below the log's start, a consumer might reset to its end.
            found = found._replace(offset=max(found.offset, starts[tp]))
            return Move(place, found, copies.found.get(tp))

        return await in_turns(move, places)

    async def _resumption(self, place: Place, copies: Copies) -> Translation | str:
        tp, inverse = place.destination, place.inverse
        if not (copy := copies.found.get(tp)):
            if inverse and inverse.offset and inverse.floor == 0:
                # What it has read is not the mirror's, and may be another tool's older copies.
                return Translation(0, UNMAPPED)
            return inverse or NO_MIRROR
        mirror = copy.position
        if not may_be_same(place.origin_id, mirror.topic_id):
            return RECREATED
        offset = place.offset if place.era is None else copy.surviving(place.offset, place.era)
        search = copy.to_target(offset, is_two_way=inverse is not None)
        found = await self._onward.settle(tp, copy, search)
        if isinstance(found, str):
            return found
        if offset < place.offset:
            found = found._replace(doubt=REWOUND)
        if inverse is None:
            return found
        if found.offset >= mirror.target_offset:
            next_copy = max(found.offset, copies.stable_ends[tp])
            found = Translation(next_copy, found.doubt, mirror.target_offset)
        end = min(found.offset, copies.stable_ends[tp], inverse.offset + MAX_ECHOES)
        if inverse.offset < end:
            # The inverse mirror may have stopped short of copies that it would leave out.
            declared = self._declared[self._destination].producers
            own = sorted(id_ for id_, each in declared.items() if each.group == copy.group)
            passed = await self._onward.settle(tp, copy, Pass(inverse.offset, end, None, 0, own))
            if isinstance(passed, Translation):
                inverse = inverse._replace(offset=passed.offset)
        return earliest_of(found, inverse)

    async def _look(
        self, cluster: Cluster, sources: Sources, needed: Collection[TopicPartition]
    ) -> Copies:
        """Beyond the `needed` partitions, it is no problem if there is no mirror."""
        try:
            ids = {tp: source_id for tp, (_, source_id) in sources.items()}
            copies = await self._translators[cluster].look(ids)
        except Fatal as error:
            others = {tp: source for tp, source in sources.items() if tp not in needed}
            mirrored = await self._mirrored(cluster, others) if self._may_be_two_way else []
            return Copies(problems=dict.fromkeys([*needed, *mirrored], str(error)))
        for tp, problem in list(copies.problems.items()):
            if tp not in needed and problem in (NO_MIRROR, RECREATED):
                del copies.problems[tp]
        return copies

    async def _mirrored(self, cluster: Cluster, sources: Sources) -> list[TopicPartition]:
        """Those that may be copies of their sources, where the offset map cannot be read."""
        if not sources:
            return []
        declared = self._declared[cluster]
        try:
            await declared.catch_up()
        except Fatal:
            return await self._open_to_copies(cluster, sources)
        return [
            tp
            for tp, (_, source_id) in sources.items()
            if cluster.knows(tp)
            for position in declared.writers(tp, log_id(cluster, tp.topic)).values()
            if may_be_same(position.topic_id, source_id)
        ]

    async def _open_to_copies(self, cluster: Cluster, sources: Sources) -> list[TopicPartition]:
        """The same, going by the other cluster alone. A mirror to there that may not read this
        one's declarations keeps any from running the other way, from then on."""
        other = self._origin if cluster is self._destination else self._destination
        declared = self._declared[other]
        try:
            await declared.catch_up()
        except Fatal:
            return list(sources)
        return [
            tp
            for tp, (source, _) in sources.items()
            if other.knows(source)
            for route in declared.routes(source, log_id(other, source.topic)).values()
            if route.spans and (route.is_two_way or not route.is_blind)
        ]

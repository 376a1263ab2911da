"""Translating offsets with what mirrors have stored on their target. It never asks the source."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import aclosing
from typing import NamedTuple

import orjson

from tailrace.agents import stored
from tailrace.agents.store import POSITIONS_TOPIC
from tailrace.core.compute import compute
from tailrace.core.errors import TailraceError, Transient
from tailrace.core.positions import Position, TopicPartition
from tailrace.targets.kafka import offset_map
from tailrace.targets.kafka.translation import Anchors, Count, Translation
from tailrace.wire import log
from tailrace.wire.admin import Edge, list_offsets
from tailrace.wire.cluster import Cluster
from tailrace.wire.layout import layout_of

PARALLEL_COUNTS = 4
#: A target partition, and an offset of its source.
Question = tuple[TopicPartition, int]


class Mirror(NamedTuple):
    group: str
    position: Position


class Answers(NamedTuple):
    translations: dict[Question, Translation]
    #: Why some target partitions have none.
    problems: dict[TopicPartition, str]


class Translator:
    """It reads the map once, and from then on only what is added."""

    def __init__(self, target: Cluster, wants: Callable[[str], bool]) -> None:
        """`wants` says which target topics may be asked about."""
        self._target = target
        self._wants = wants
        self._positions_log = log.Tail(target, POSITIONS_TOPIC)
        self._map_log = log.Tail(target, offset_map.TOPIC)
        self._positions: dict[TopicPartition, dict[str, bytes]] = defaultdict(dict)
        self._anchors: dict[tuple[str, TopicPartition], Anchors] = defaultdict(Anchors)
        #: The last call's counts, which need no repeating for a group that has not moved.
        self._counted: dict[tuple[Question, str, str], Translation] = {}

    async def translate(
        self, questions: Collection[Question], source_ids: Mapping[str, str]
    ) -> Answers:
        """`source_ids` has the id of each target topic's source, where that is known."""
        # In this order: a position vouches for the anchors that were written before it.
        await self._positions_log.catch_up(self._take_positions, self._positions.clear)
        await self._map_log.catch_up(self._take_anchors, self._anchors.clear)
        mirrors, problems = await self._find_mirrors({tp for tp, _ in questions}, source_ids)
        starts = await list_offsets(self._target, mirrors, Edge.EARLIEST)
        for tp, mirror in mirrors.items():
            self._anchors[mirror.group, tp].forget_before(starts[tp])
        translations, counted = {}, {}
        unanswered = iter({question for question in questions if question[0] in mirrors})

        async def answer() -> None:
            for question in unanswered:
                tp, offset = question
                group, position = mirrors[tp]
                found = self._anchors[group, tp].locate(offset, position, starts[tp])
                if isinstance(found, Count):
                    key = question, group, position.target_id
                    try:
                        found = counted[key] = self._counted.get(key) or await self._count(
                            tp, found
                        )
                    except TailraceError as error:
                        problems[tp] = str(error)
                        continue
                # Below the log's start, a consumer might reset to its end.
                translations[question] = found._replace(offset=max(found.offset, starts[tp]))

        await asyncio.gather(*(answer() for _ in range(PARALLEL_COUNTS)))
        self._counted = counted
        return Answers(translations, problems)

    def _take_positions(self, pairs: log.Pairs) -> None:
        for key, value in dict(pairs).items():
            match orjson.loads(key):
                case [group, "position", topic, partition] if self._wants(topic):
                    self._positions[TopicPartition(topic, partition)][group] = value

    def _take_anchors(self, pairs: log.Pairs) -> None:
        for key, value in pairs:
            group, topic, partition, _ = orjson.loads(key)
            if value and self._wants(topic):
                self._anchors[group, TopicPartition(topic, partition)].add(offset_map.decode(value))

    async def _find_mirrors(
        self, partitions: Collection[TopicPartition], source_ids: Mapping[str, str]
    ) -> tuple[dict[TopicPartition, Mirror], dict[TopicPartition, str]]:
        """Of the mirrors that copied between these very logs, the one that wrote furthest."""
        target, mirrors, problems = self._target, {}, {}
        topics = await target.refresh(tp.topic for tp in partitions)
        online = [tp for tp in partitions if tp.topic in topics and target.leader(tp)]
        ends = await list_offsets(target, online, Edge.END)
        for tp in partitions:
            if tp not in ends:
                problems[tp] = "it does not exist or has no leader"
                continue
            writers = self._writers(tp)
            fitting = [
                mirror
                for mirror in writers
                if _may_be_same(mirror.position.target_id, topics[tp.topic].id)
                and _may_be_same(mirror.position.topic_id, source_ids.get(tp.topic, ""))
            ]
            mirror = max(fitting, key=lambda each: each.position.target_offset, default=None)
            if not writers:
                problems[tp] = "no Tailrace mirror has written to it"
            elif mirror is None:
                problems[tp] = "it or its source was recreated since it was copied"
            elif mirror.position.target_offset > ends[tp]:
                problems[tp] = "it has lost records that were copied"
            else:
                mirrors[tp] = mirror
        return mirrors, problems

    def _writers(self, tp: TopicPartition) -> list[Mirror]:
        """A sink that reads the copy keeps its position under the same topic, with no target."""
        found = [
            Mirror(group, stored.position_from(stored.decode(f"the position of {tp}", value)))
            for group, value in self._positions[tp].items()
            if value
        ]
        return [each for each in found if each.position.target_id or each.position.target_offset]

    async def _count(self, tp: TopicPartition, count: Count) -> Translation:
        async with aclosing(log.read_between(self._target, tp, count.at, count.end)) as batches:
            async for raw in batches:
                if found := await compute(count.take, await compute(layout_of, raw)):
                    return found
        raise Transient(f"retention deleted offsets up to {count.end} while they were counted")


def _may_be_same(one_id: str, other_id: str) -> bool:
    return not (one_id and other_id) or one_id == other_id

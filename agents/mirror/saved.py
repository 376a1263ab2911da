"""A mirror's durable positions, under all the names that its copies have had."""

from collections.abc import Mapping

import orjson

from tailrace.agents import stored
from tailrace.agents.store import POSITIONS_TOPIC
from tailrace.core.positions import Position, TopicPartition
from tailrace.wire import log
from tailrace.wire.cluster import Cluster

#: A source partition, by its topic's id and its number.
SourceLog = tuple[str, int]


def is_of_group(key: bytes, group: str) -> bool:
    """For a key of the positions or of the offset map."""
    return key.startswith(orjson.dumps([group])[:-1] + b",")


async def saved_positions(home: Cluster, group: str) -> dict[TopicPartition, Position]:
    """By copy."""
    found: dict[TopicPartition, Position] = {}

    def take(pairs: log.Pairs) -> None:
        for key, value in dict(pairs).items():
            match is_of_group(key, group) and orjson.loads(key):
                case [_, "position", topic, index]:
                    found.pop(copy := TopicPartition(topic, index), None)
                    if value:
                        fields = stored.decode(f"the position of {copy}", value)
                        found[copy] = stored.position_from(fields)

    await log.Tail(home, POSITIONS_TOPIC).catch_up(take, found.clear)
    return found


def furthest(
    saved: Mapping[TopicPartition, Position],
) -> dict[SourceLog, tuple[TopicPartition, Position]]:
    """The copy that has come furthest in each source partition."""
    return {
        (at.topic_id, copy.partition): (copy, at)
        for copy, at in sorted(saved.items(), key=lambda item: item[1].offset)
        if at.topic_id
    }

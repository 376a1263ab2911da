"""A move as a checkpoint, and a checkpoint as the place where a group last stood."""

from tailrace.agents import stored
from tailrace.agents.mirror.passage import Move, Place
from tailrace.core.positions import TopicPartition
from tailrace.targets.kafka import mirrormaker
from tailrace.targets.kafka.checkpoint_log import Stamped
from tailrace.targets.kafka.translation import Translation
from tailrace.wire.prefix import Prefix

UNNOTED = "MirrorMaker 2 or an earlier release wrote its checkpoint, which may be of another log"


def checkpoint_of(move: Move, prefix: Prefix) -> tuple[bytes, Stamped]:
    place = move.place
    target = place.destination._replace(topic=prefix.full(place.destination.topic))
    key, value = mirrormaker.checkpoint(
        prefix.full(place.group), target, place.offset, *move.commit
    )
    note = stored.encode(
        topics=[place.origin.topic, place.destination.topic],
        ids=[place.origin_id, place.destination_id],
        end=place.end,
        era=move.copy.position.era if move.copy else 0,
        inverse=place.inverse and list(place.inverse),
        is_return=place.is_return,
    )
    return key, Stamped(value, note, place.seen_at)


def place_of(key: bytes, record: Stamped, prefix: Prefix) -> Place | None:
    if not (checkpoint := mirrormaker.read_checkpoint(key, record.value)):
        return None
    group, (topic, partition) = prefix.short(checkpoint.group), checkpoint.target
    at = checkpoint.source_offset, checkpoint.metadata, record.at
    if record.note is None:
        copy = TopicPartition(prefix.short(topic), partition)
        return Place(group, copy._replace(topic=""), copy, *at, problem=UNNOTED)
    note = stored.decode(f"a checkpoint of group {group}", record.note)
    origin, destination = (TopicPartition(name, partition) for name in note["topics"])
    return Place(
        group,
        origin,
        destination,
        *at,
        is_return=note["is_return"],
        origin_id=note["ids"][0],
        destination_id=note["ids"][1],
        end=note["end"],
        inverse=note["inverse"] and Translation(*note["inverse"]),
        era=note["era"],
    )

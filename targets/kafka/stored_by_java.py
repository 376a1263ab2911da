"""MirrorMaker 2's positions and offset syncs, as it stores them."""

import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import orjson

from tailrace.core.positions import TopicPartition

DEDICATED_NAME = "MirrorSourceConnector"
_MAX_OFFSET = 2**63 - 2


class Sync(NamedTuple):
    """One record's offset on either side."""

    source: int
    target: int


class Place(NamedTuple):
    """What a position is stored for."""

    connector: str
    alias: str
    source: TopicPartition


def position(place: Place, last_copied: int) -> tuple[bytes, bytes]:
    """Connect compares keys as bytes, so they have Java's order of members and no spaces."""
    entry = api_entry(place, last_copied)
    return orjson.dumps([place.connector, entry["partition"]]), orjson.dumps(entry["offset"])


def api_entry(place: Place, last_copied: int) -> dict[str, Any]:
    """One of the `offsets` of Connect's `/connectors/NAME/offsets`."""
    topic, index = place.source
    partition = {"cluster": place.alias, "partition": index, "topic": topic}
    return {"partition": partition, "offset": {"offset": last_copied}}


def read_positions(records: Mapping[bytes, bytes]) -> dict[Place, int]:
    """The last copied offsets. An offsets topic also holds other connectors' records."""
    found: dict[Place, int] = {}
    for key, value in records.items():
        with suppress(ValueError):
            match orjson.loads(key):
                case [str(connector), partition]:
                    found |= _read_entry(connector, partition, orjson.loads(value))
    return found


def read_api_reply(text: str) -> dict[Place, int]:
    """Their connector is blank. Raises `ValueError`."""
    match orjson.loads(text.removeprefix("\ufeff")):
        case {"offsets": list(entries)} if all(isinstance(entry, dict) for entry in entries):
            found: dict[Place, int] = {}
            for entry in entries:
                found |= _read_entry("", entry.get("partition"), entry.get("offset"))
            return found
    raise ValueError('it has no list "offsets" of objects')


def _read_entry(connector: str, partition: object, offset: object) -> dict[Place, int]:
    match partition:
        case {"cluster": str(alias), "topic": str(topic), "partition": int(index)}:
            place = Place(connector, alias, TopicPartition(topic, index))
        case _:
            raise ValueError("an entry names no cluster, topic and partition")
    match offset:
        case {"offset": int(last)} if last <= _MAX_OFFSET:
            return {place: last} if last >= 0 else {}
        case None:
            return {}
    raise ValueError(f"the offset of {place.source} is not a whole number")


def sync(source: TopicPartition, at: Sync) -> tuple[bytes, bytes]:
    return sync_key(source), struct.pack(">qq", *at)


def sync_key(source: TopicPartition) -> bytes:
    name = source.topic.encode()
    return struct.pack(f">h{len(name)}si", len(name), name, source.partition)


def read_sync(value: bytes) -> Sync | None:
    at = Sync(*struct.unpack(">qq", value)) if len(value) == 16 else None
    return at if at and min(at) >= 0 else None

"""What Kafka holds of many connectors' progress. Each cluster's topic of it is read once."""

import asyncio
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import orjson

from tailrace.agents import stored
from tailrace.agents.link import Link
from tailrace.agents.plan import Plan
from tailrace.agents.publish.marks import FILES_TOPIC
from tailrace.agents.store import POSITIONS_TOPIC
from tailrace.config.connections import Client
from tailrace.core.errors import Fatal
from tailrace.core.positions import Position, TopicPartition
from tailrace.service.export_format import Note, Progress
from tailrace.service.offsets import follows_file
from tailrace.targets.kafka import offset_map
from tailrace.targets.publish.destination import producer_client
from tailrace.wire import log
from tailrace.wire.cluster import Cluster
from tailrace.wire.offsets import GroupOffsets
from tailrace.wire.topics import ensure_own_topic

#: A note's key.
Key = tuple[str | int, ...]
Notes = dict[Key, dict[str, Any]]

POSITION = "position"


class _Records:
    """By the first part of each key, and then by the rest."""

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self.last: dict[str, Notes] = defaultdict(dict)
        #: Outside transactions a frozen owner may append late, so the writer's clock decides.
        self.newest: dict[str, Notes] = defaultdict(dict)
        self._log = log.Tail(cluster, topic)
        self._reading = asyncio.Lock()
        self._is_read = False

    async def read(self) -> None:
        async with self._reading:
            if not self._is_read:
                await self._log.catch_up(self._take, lambda: None)
                self._is_read = True

    def _take(self, pairs: log.Pairs) -> None:
        for key, value in pairs:
            owner, *rest = orjson.loads(key)
            last, newest, name = self.last[owner], self.newest[owner], tuple(rest)
            if not value:
                last.pop(name, None)
                newest.pop(name, None)
                continue
            last[name] = fields = orjson.loads(value)
            if fields.get("at", 0) >= newest.get(name, fields).get("at", 0):
                newest[name] = fields


@dataclass
class Kept:
    """One connector's notes, as its tasks would find them."""

    home: Cluster
    topic: str
    #: What the keys start with: its group, or for a file its name.
    owner: str
    #: None for a connector that follows a file.
    link: Link | None
    in_topic: Notes
    in_group: Notes
    topic_ids: dict[str, str]

    @cached_property
    def notes(self) -> Notes:
        return self.in_topic | self.in_group

    def progress(self) -> Progress:
        notes = [Note(key=[*key], value=value) for key, value in self.notes.items()]
        return Progress(topics=self.topic_ids, notes=notes)

    async def add(self, notes: Notes) -> None:
        if notes:
            await ensure_own_topic(self.home, self.topic, log.COMPACTED)
            pairs = [(orjson.dumps([self.owner, *k]), orjson.dumps(v)) for k, v in notes.items()]
            await log.write(self.home, self.topic, pairs)


def position_note(position: Position) -> dict[str, Any]:
    fields: dict[str, Any] = orjson.loads(
        stored.encode(at=time.time(), **stored.position_fields(position))
    )
    return fields


class Homes(ExitStack):
    """The clusters that hold groups, for the length of one request."""

    def __init__(self) -> None:
        super().__init__()
        self._clusters: dict[Client, Cluster] = {}
        self._records: dict[tuple[Cluster, str], _Records] = {}

    async def kept(self, plan: Plan) -> Kept | None:
        """None for a connector that keeps no positions."""
        link, settings = None, plan.settings
        if follows_file(plan):
            client = await asyncio.to_thread(producer_client, settings, plan.worker)
            topic, owner = FILES_TOPIC, settings.name
        elif plan.connector.has_job:
            link = await asyncio.to_thread(plan.connector.link, settings, plan.worker)
            client, topic, owner = link.home, POSITIONS_TOPIC, link.group
        else:
            return None
        if (client := replace(client, id=None)) not in self._clusters:
            self._clusters[client] = self.enter_context(Cluster(client, "tailrace-export"))
        home, is_mirror = self._clusters[client], bool(link and link.transactional_prefix)
        records = self._records.setdefault((home, topic), _Records(home, topic))
        await records.read()
        if topic in home.denied:
            raise Fatal(f"there is no right to read topic {topic}")
        found = await home.refresh([topic, *[offset_map.TOPIC] * is_mirror])
        in_topic = (records.last if is_mirror else records.newest)[owner]
        in_group = await _in_group(home, link, in_topic) if link else {}
        ids = {name: each.id for name, each in found.items()}
        return Kept(home, topic, owner, link, in_topic, in_group, ids)


async def _in_group(home: Cluster, link: Link, copies: Notes) -> Notes:
    with closing(GroupOffsets(home, link.group)) as group:
        offsets = await group.read_all()
    spelt = {home.prefix.full(str(key[1])): key[1] for key in copies if key[0] == POSITION}
    found: Notes = {}
    for tp, committed in offsets.items():
        key = POSITION, spelt.get(home.prefix.full(tp.topic), tp.topic), tp.partition
        position = stored.from_metadata(tp, committed.metadata)
        if link.transactional_prefix:
            position = position if position and position.target_offset == committed.offset else None
        elif not (position and position.offset == committed.offset):
            earlier = read_position(tp, copies[key]) if key in copies else Position(0)
            position = Position(committed.offset).succeeding(earlier)
        if position:
            found[key] = position_note(position)
    return found


def read_position(tp: TopicPartition, note: dict[str, Any]) -> Position:
    return stored.position_from(stored.decode(f"the position of {tp}", orjson.dumps(note)))

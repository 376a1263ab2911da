"""Where a connector stands in each partition, read from outside its group and changing nothing."""

import asyncio
from collections.abc import Collection
from contextlib import ExitStack, closing, suppress

from tailrace.agents import stored
from tailrace.agents.link import Link
from tailrace.agents.mirror.predecessor import Predecessor
from tailrace.agents.store import POSITIONS_TOPIC
from tailrace.config.connector import ConnectorSettings
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import TailraceError
from tailrace.core.positions import Position, TopicPartition
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.wire import log
from tailrace.wire.cluster import Cluster
from tailrace.wire.offsets import GroupOffsets

#: For what a group's offsets lack. Another mirror's open transaction can hold up those reads.
PATIENCE = 3.0


class Standing:
    def __init__(
        self,
        settings: ConnectorSettings,
        worker: WorkerSettings,
        link: Link,
        source: Cluster,
        home: Cluster,
    ) -> None:
        self._settings = settings
        self._worker = worker
        self._link = link
        self._source = source
        self._home = home
        self._log = log.Tail(home, POSITIONS_TOPIC)
        self._key_start = stored.position_key(link.group, TopicPartition("", 0))[: -len(b'"",0]')]
        self._copies: dict[bytes, bytes] = {}

    async def read(
        self, partitions: Collection[TopicPartition], *, hurries: bool = True
    ) -> dict[TopicPartition, Position | str]:
        """Each position that exists, from where a task would take it, or why it is not known."""
        patience = PATIENCE if hurries else None
        found: dict[TopicPartition, Position | str] = {**await self._from_group(partitions)}
        if missing := [tp for tp in partitions if tp not in found]:
            try:
                async with asyncio.timeout(patience):
                    found |= await self._from_copy(missing)
            except (TailraceError, TimeoutError) as error:
                cause = str(error) or f"{POSITIONS_TOPIC} could not be read in time"
                found |= dict.fromkeys(missing, f"its position is not known: {cause}")
        link, home = self._link, self._home
        if missing := [tp for tp in missing if tp not in found and home.leader(link.at_home(tp))]:
            # With no answer they count from their start, which understates nothing.
            with suppress(TailraceError, TimeoutError):
                async with asyncio.timeout(patience):
                    found |= await self._from_mirrormaker(missing)
        return found

    async def _from_mirrormaker(
        self, partitions: list[TopicPartition]
    ) -> dict[TopicPartition, Position]:
        """As it stored them. `Link.first_positions` would prove them, but it also writes."""
        settings = self._settings
        if not (isinstance(settings, MirrorSettings) and settings.takes_over):
            return {}
        with ExitStack() as stack:
            predecessor = Predecessor(settings, self._worker, self._source, self._home, stack)
            lasts = await predecessor.load()
        return {
            tp: Position(last + 1)
            for tp in partitions
            if (last := lasts.get(predecessor.spelt(tp))) is not None
        }

    async def _from_group(
        self, partitions: Collection[TopicPartition]
    ) -> dict[TopicPartition, Position]:
        full, is_sink = self._home.prefix.full, self._link.transactional_prefix is None
        homes = {(full(self._link.home_topic(tp.topic)), tp.partition): tp for tp in partitions}
        with closing(GroupOffsets(self._home, self._link.group)) as group:
            offsets = await group.read_all()
        found = {}
        for home, committed in offsets.items():
            if tp := homes.get((full(home.topic), home.partition)):
                position = stored.from_metadata(home, committed.metadata)
                if is_sink and not (position and position.offset == committed.offset):
                    position = Position(committed.offset)
                if position:
                    found[tp] = position
        return found

    async def _from_copy(self, partitions: list[TopicPartition]) -> dict[TopicPartition, Position]:
        await self._log.catch_up(self._take, self._copies.clear)
        link, what = self._link, f"a record of {POSITIONS_TOPIC}"
        return {
            tp: stored.position_from(stored.decode(what, copy))
            for tp in partitions
            if (copy := self._copies.get(stored.position_key(link.group, link.at_home(tp))))
        }

    def _take(self, pairs: log.Pairs) -> None:
        self._copies.update(pair for pair in pairs if pair[0].startswith(self._key_start))

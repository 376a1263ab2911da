"""Loading and saving one assignment's positions.

The group's offsets are the record, because the broker fences them by generation. Kafka forgets
them when a group has been stopped for a week, so each save is copied to a compacted topic.
"""

import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from tailrace.agents import stored
from tailrace.agents.checks import Ends
from tailrace.agents.link import Link
from tailrace.agents.long_details import LongDetails
from tailrace.agents.plan import Plan
from tailrace.config.connector import INTERNAL_PREFIX
from tailrace.core.concurrency import together
from tailrace.core.errors import Fatal, Transient
from tailrace.core.holds import Held
from tailrace.core.positions import Position, TopicPartition
from tailrace.wire import log
from tailrace.wire.admin import list_offsets
from tailrace.wire.group import Assignment
from tailrace.wire.offsets import Committed, GroupOffsets
from tailrace.wire.produce import Producer
from tailrace.wire.topics import ensure_own_topic

POSITIONS_TOPIC = f"{INTERNAL_PREFIX}positions"


class PositionStore:
    def __init__(
        self,
        link: Link,
        ends: Ends,
        offsets: GroupOffsets,
        assignment: Assignment,
        producer: Producer,
    ) -> None:
        #: Partitions that had no position until `load`.
        self.fresh: set[TopicPartition] = set()
        self._foreign: dict[TopicPartition, int] = {}
        self._link = link
        self._at_home = link.at_home
        self._ends = ends
        self._source, self._home = ends.source, ends.home
        self._offsets = offsets
        self._assignment = assignment
        self._producer = producer
        self._to_kafka = link.transactional_prefix is not None
        self._details = LongDetails(link.group, POSITIONS_TOPIC, self._copy, self._read_copies)

    async def load(
        self, partitions: Collection[TopicPartition], replayed_topic: str | None
    ) -> dict[TopicPartition, Position]:
        """The position of each partition that is not held back, checked against its logs.

        Dead letters are read from their start, also after their topic was made anew to empty it.
        """
        checks = self._link.checks(self._ends)
        if not (partitions := partitions and await checks.reachable(partitions)):
            return {}
        await ensure_own_topic(self._home, POSITIONS_TOPIC, log.COMPACTED)
        if transaction := self._producer.transaction:
            transaction.always_include(TopicPartition(POSITIONS_TOPIC, 0), self._link.group)
        found = await self._in_full_from_group(partitions)
        in_group = dict(found)
        if self._foreign:
            found |= await self._link.inherited_positions(self._foreign)
            for tp, copy in (await self._from_copy(list(self._foreign))).items():
                found[tp] = found[tp].succeeding(copy)
        if missing := [tp for tp in partitions if tp not in found]:
            found |= await self._details.in_full(await self._from_copy(missing))
        for tp in (tp for tp in partitions if tp.topic == replayed_topic):
            if tp not in found or found[tp].topic_id not in ("", checks.sources[tp.topic].id):
                found[tp] = Position(0)
        for tp, offset in (await self._starts([tp for tp in found if found[tp].is_reset])).items():
            found[tp] = found[tp].moved_to(offset)
        if missing := [tp for tp in partitions if tp not in found]:
            found |= await self._first_positions(missing)
        known = {tp: found[tp] for tp in partitions if tp in found}
        positions = await checks.tied_to_logs(known, self._from_copy)
        for tp, at in positions.items() if self._to_kafka else ():
            self._producer.ends[self._at_home(tp)] = at.target_offset
            self._producer.epochs[self._at_home(tp)] = at.target_epoch
        if unsaved := {tp: at for tp, at in positions.items() if at != in_group.get(tp)}:
            await self.save(unsaved)
        return positions

    async def _first_positions(
        self, partitions: list[TopicPartition]
    ) -> dict[TopicPartition, Position]:
        given = await self._link.first_positions(self._source, self._home, partitions)
        starts = await self._starts([tp for tp in partitions if tp not in given])
        positions = {tp: Position(offset) for tp, offset in starts.items()}
        for tp, first in given.items():
            if isinstance(first, Held):
                self._ends.hold(first)
            else:
                positions[tp] = first
        return positions

    async def _starts(self, fresh: list[TopicPartition]) -> dict[TopicPartition, int]:
        self.fresh.update(fresh)
        return await list_offsets(self._source, fresh, self._link.first_edge)

    async def save(self, positions: Mapping[TopicPartition, Position]) -> None:
        """For a Kafka target, this commits what has been written too."""
        producer = self._producer
        if self._to_kafka:
            await producer.flush()
        offsets, copies, now = {}, [], time.time()
        positions = await self._details.shortened(positions, now)
        for tp, position in positions.items():
            home = self._at_home(tp)
            if self._to_kafka:
                end, epoch = producer.ends[home], producer.epochs[home]
                position = replace(position, target_offset=end, target_epoch=epoch)
            fields = stored.position_fields(position)
            offsets[home] = Committed(
                self._group_offset(position), stored.encode(**fields).decode()
            )
            key = stored.position_key(self._link.group, home)
            copies.append((key, stored.encode(at=now, **fields)))
        in_group = self._offsets.commit(self._assignment, offsets, producer.transaction)
        if producer.transaction:
            await together(in_group, self._copy(copies))
            await producer.transaction.commit()
        else:
            await in_group
            await self._copy(copies)
            await self._details.note_stored(positions)

    async def keep_rules(self, plan: Plan) -> None:
        key = stored.rules_key(self._link.group, plan.rules_id)
        await self._copy([(key, stored.encode(at=time.time(), rules=plan.rules))])

    async def recall_rules(self, rules_id: str) -> dict[str, str]:
        key = stored.rules_key(self._link.group, rules_id)
        if not (copies := await self._read_copies({key})):
            raise Fatal(
                f"work was left unfinished under settings that {POSITIONS_TOPIC} no longer holds:"
                " restore the connector's earlier config until it has committed"
            )
        return dict(copies[key]["rules"])

    def _group_offset(self, position: Position) -> int:
        return position.target_offset if self._to_kafka else position.offset

    async def _in_full_from_group(
        self, partitions: Collection[TopicPartition]
    ) -> dict[TopicPartition, Position]:
        short = await self._from_group(partitions)
        try:
            return await self._details.in_full(short)
        except Fatal:
            if await self._from_group(partitions) == short:
                raise
            raise Transient("another task finished an upload while this one was starting") from None

    async def _from_group(
        self, partitions: Collection[TopicPartition]
    ) -> dict[TopicPartition, Position]:
        homes = {self._at_home(tp): tp for tp in partitions}
        found = {}
        for home, committed in (await self._offsets.read(homes)).items():
            position = stored.from_metadata(home, committed.metadata)
            if position and self._group_offset(position) == committed.offset:
                found[homes[home]] = position
            elif not self._to_kafka:
                found[homes[home]] = Position(committed.offset)
                self._foreign[homes[home]] = committed.offset
        return found

    async def _from_copy(self, partitions: list[TopicPartition]) -> dict[TopicPartition, Position]:
        keys = {stored.position_key(self._link.group, self._at_home(tp)): tp for tp in partitions}
        copies = await self._read_copies(keys)
        return {keys[key]: stored.position_from(fields) for key, fields in copies.items()}

    async def _copy(self, pairs: log.Pairs) -> None:
        await log.append(self._producer.send, POSITIONS_TOPIC, pairs)
        await self._producer.flush()

    async def _read_copies(self, keys: Collection[bytes]) -> dict[bytes, dict[str, Any]]:
        """A transaction's copies are in order. Otherwise a frozen owner may append its copy late,
        so the writer's clock decides."""
        in_order = self._producer.transaction is not None
        newest: dict[bytes, dict[str, Any]] = {}
        async for pairs in log.read_all(self._home, POSITIONS_TOPIC):
            for key, value in pairs:
                if key in keys and not value:
                    newest.pop(key, None)
                elif key in keys:
                    fields = stored.decode(f"a record of {POSITIONS_TOPIC}", value)
                    if in_order or fields["at"] >= newest.get(key, fields)["at"]:
                        newest[key] = fields
        return newest

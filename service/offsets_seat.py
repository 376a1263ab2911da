"""Storing positions in place of a connector's tasks.

It is done as the only member of their group, under a strategy that nobody else has. So the broker
admits it only once every task has left or been expelled, admits no task or second request until it
has left, and refuses its commit if it has lost its place. If its worker dies, its session ends.
"""

from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, closing
from uuid import uuid4

from tailrace.agents import stored
from tailrace.agents.checks import Ends
from tailrace.agents.mirror.saved import saved_positions
from tailrace.agents.mirror.settling import settle_others, start_epoch
from tailrace.agents.store import POSITIONS_TOPIC, PositionStore
from tailrace.core.holds import fail
from tailrace.core.positions import Position, TopicPartition
from tailrace.service.connectors import Conflict
from tailrace.service.offsets_site import Site
from tailrace.wire import log
from tailrace.wire.cluster import attempts
from tailrace.wire.group import Assignment, Member, Occupied
from tailrace.wire.offsets import GroupOffsets
from tailrace.wire.produce import Producer
from tailrace.wire.topics import ensure_own_topic
from tailrace.wire.transaction import Transaction

#: Longer than a task's drain. The session of a dead one comes on top.
DRAIN_SECONDS = 22.0


class Seat:
    def __init__(
        self, site: Site, offsets: GroupOffsets, assignment: Assignment, producer: Producer
    ) -> None:
        self._site = site
        self._offsets = offsets
        self._producer = producer
        self._foreign: dict[TopicPartition, int] = {}
        ends = Ends(site.source, site.home, fail, ())
        self._store = PositionStore(site.link, ends, offsets, assignment, producer)

    async def positions(
        self, partitions: Collection[TopicPartition]
    ) -> dict[TopicPartition, Position]:
        """Once no open transaction could change them."""
        site, at_home = self._site, self._site.link.at_home
        committed = await self._offsets.read([*map(at_home, partitions)])
        found = await site.positions(partitions)
        if not site.is_mirror:
            self._foreign = {
                tp: each.offset
                for tp, each in committed.items()
                if not stored.from_metadata(tp, each.metadata)
            }
            copies = await saved_positions(site.home, site.link.group) if self._foreign else {}
            for tp in self._foreign.keys() & copies.keys():
                found[tp] = found[tp].succeeding(copies[tp])
        return found

    async def save(self, positions: Mapping[TopicPartition, Position]) -> None:
        link = self._site.link
        if foreign := {tp: at for tp, at in self._foreign.items() if tp in positions}:
            # What a Java sink has left unfinished is looked for only while its offsets stand.
            await link.inherited_positions(foreign)
        for tp, at in positions.items():
            self._producer.ends[link.at_home(tp)] = at.target_offset
            self._producer.epochs[link.at_home(tp)] = at.target_epoch
        await self._store.save(positions)


@asynccontextmanager
async def take_seat(site: Site) -> AsyncIterator[Seat]:
    link, home = site.link, site.home
    timing = link.session_timeout_ms, min(link.heartbeat_interval_ms, link.session_timeout_ms // 3)
    member = Member(home, link.group, f"tailrace-offsets-{uuid4()}", *timing, link.home_topic)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(member.leave)
        assignment = await _join(site, member)
        await ensure_own_topic(home, POSITIONS_TOPIC, log.COMPACTED)
        transaction = None
        if link.transactional_prefix:
            await settle_others(link, home, everyone=False)
            first = Transaction(home, f"{link.transactional_prefix}0", link.transaction_timeout_ms)
            await stack.enter_async_context(first)
            transaction = None if await start_epoch(link, home, first) else first
        producer = await stack.enter_async_context(Producer(home, transaction))
        offsets = stack.enter_context(closing(GroupOffsets(home, link.group)))
        yield Seat(site, offsets, assignment, producer)


async def _join(site: Site, member: Member) -> Assignment:
    async for _ in attempts(DRAIN_SECONDS + site.link.session_timeout_ms / 1000):
        try:
            return await member.join(site.topics)
        except Occupied:
            continue
    raise Conflict(
        f"Group {member.group} still has members, so no offset was changed. Does Kafka Connect or"
        " another consumer use it, or was the connector resumed?"
    )
